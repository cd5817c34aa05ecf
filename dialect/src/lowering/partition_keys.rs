//! Computes a window's PARTITION BY keys in columns of their own.
//!
//! The operator must see that its input is sorted by them. DataFusion cannot for `abs(f(x))`, or for
//! `x % 2` where it knows that `x` equals another column.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::walk::with_columns;

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = (1..).map(|number| format!("#partition{number}"));
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
        let keys =
            window.window_expr.iter().flat_map(|call| match call.clone().unalias_nested().data {
                Expr::WindowFunction(call) => call.params.partition_by,
                _ => Vec::new(),
            });
        let computed: Vec<_> =
            keys.filter(|key| !matches!(key, Expr::Column(_) | Expr::Literal(..))).collect();
        match computed.is_empty() {
            true => Ok(Transformed::no(node)),
            false => {
                with_columns(node, |part| computed.contains(part), &mut names).map(Transformed::yes)
            }
        }
    });
    rewritten.data()
}
