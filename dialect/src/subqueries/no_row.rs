//! Lets a scalar subquery be NULL though its column never is: it may have no row.
//!
//! DataFusion gives it its column's nullability, and so finds `IS NULL` false
//! (apache/datafusion#24516).

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::as_total;
use crate::operation::NULLABLE;
use crate::walk::rewrite_expressions;

/// Must run before type coercion, which works out the schemas again.
pub(crate) fn allow_null(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_expressions(plan, may_have_no_row, |part, _| {
        Ok(match may_have_no_row(&part) {
            true => Transformed::yes(NULLABLE.call(vec![part])),
            false => Transformed::no(part),
        })
    })
}

fn may_have_no_row(part: &Expr) -> bool {
    let Expr::ScalarSubquery(value) = part else { return false };
    value.subquery.schema().fields().iter().any(|field| !field.is_nullable())
        && !matches!(&*value.subquery, LogicalPlan::Projection(it) if as_total(&it.input).is_some())
}
