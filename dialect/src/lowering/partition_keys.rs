//! Computes a window's nested PARTITION BY keys in columns of their own.
//!
//! The operator must see that its input is sorted by them, and DataFusion cannot for `abs(f(x))`.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::walk::{has, with_columns};

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = (1..).map(|number| format!("#partition{number}"));
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
        let keys =
            window.window_expr.iter().flat_map(|call| match call.clone().unalias_nested().data {
                Expr::WindowFunction(call) => call.params.partition_by,
                _ => Vec::new(),
            });
        let nested: Vec<_> = keys.filter(is_nested).collect();
        match nested.is_empty() {
            true => Ok(Transformed::no(node)),
            false => {
                with_columns(node, |part| nested.contains(part), &mut names).map(Transformed::yes)
            }
        }
    });
    rewritten.data()
}

fn is_nested(key: &Expr) -> bool {
    has(key, |part| {
        !std::ptr::eq(part, key) && !matches!(part, Expr::Column(_) | Expr::Literal(..))
    })
}
