//! Keeps the optimiser from removing a cast that rounds.
//!
//! DataFusion would simplify `CAST(price AS INT) = 5` to `price = 5.00`, and so lose 5.25. It does
//! not look through a 256-bit decimal, so the value is passed through one.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, cast};
use datafusion::optimizer::AnalyzerRule;

use crate::walk::rewrite_expressions;

/// Must run after DataFusion's type coercion.
#[derive(Debug)]
pub struct RoundingCasts;

impl AnalyzerRule for RoundingCasts {
    fn name(&self) -> &str {
        "rounding_casts"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        rewrite_expressions(plan, |part| target_scale(part).is_some(), rewrite)
    }
}

fn rewrite(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Some(kept) = target_scale(&expression) else { return Ok(Transformed::no(expression)) };
    expression.map_children(|operand| {
        Ok(match operand.get_type(schema).ok().as_ref().and_then(narrow_decimal) {
            Some((precision, scale)) if scale > kept => {
                Transformed::yes(cast(operand, DataType::Decimal256(precision, scale)))
            }
            _ => Transformed::no(operand),
        })
    })
}

/// The decimal places that a cast to an exact number keeps.
fn target_scale(expression: &Expr) -> Option<i8> {
    let (Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. })) = expression else {
        return None;
    };
    let target = field.data_type();
    if target.is_integer() { Some(0) } else { narrow_decimal(target).map(|(_, scale)| scale) }
}

fn narrow_decimal(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale) => Some((precision, scale)),
        _ => None,
    }
}
