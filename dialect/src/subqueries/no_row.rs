//! Lets a scalar subquery be NULL though its column never is: it may have no row.
//!
//! DataFusion gives it its column's nullability, and so finds `IS NULL` false
//! (apache/datafusion#24516).

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

use super::Total;
use crate::walk::rewrite_expressions;

/// Must run before type coercion, which works out the schemas again.
pub(crate) fn allow_null(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_expressions(plan, may_have_no_row, |part, _| {
        Ok(match may_have_no_row(&part) {
            true => Transformed::yes(nullable().call(vec![part])),
            false => Transformed::no(part),
        })
    })
}

fn may_have_no_row(part: &Expr) -> bool {
    let Expr::ScalarSubquery(value) = part else { return false };
    value.subquery.schema().fields().iter().any(|field| !field.is_nullable())
        && Total::of(&value.subquery).is_none_or(|total| total.having.is_some())
}

/// Its argument, declared to be possibly NULL.
pub(crate) fn nullable() -> Arc<ScalarUDF> {
    Arc::new(Nullable(Signature::any(1, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Nullable(Signature);

impl ScalarUDFImpl for Nullable {
    fn name(&self) -> &str {
        "nullable"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::clone(&arguments.arg_fields[0]).with_nullable(true)))
    }

    fn invoke_with_args(&self, mut arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(arguments.args.swap_remove(0))
    }
}
