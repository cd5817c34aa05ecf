//! Computes each call of a volatile function once for a row, in a column of its own.
//!
//! Rewrites copy an expression, as for `coalesce` and `IN` (apache/datafusion#25561), and operators
//! compute a key again each time they need it, as a top-k and a window do. A column can be copied.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan};

use crate::walk::{node_has, with_columns};

pub(super) fn compute_once(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = (1..).map(|number| format!("#draw{number}"));
    let rewritten = plan.transform_up_with_subqueries(|node| match needs_columns(&node) {
        true => {
            with_columns(steady_conditions_first(node)?, is_draw, &mut names).map(Transformed::yes)
        }
        false => Ok(Transformed::no(node)),
    });
    rewritten.data()
}

/// A call with arguments may fail, so it must stay under the CASE that guards it.
fn is_draw(part: &Expr) -> bool {
    part.is_volatile_node() && matches!(part, Expr::ScalarFunction(call) if call.args.is_empty())
}

fn needs_columns(node: &LogicalPlan) -> bool {
    use LogicalPlan::{Aggregate, Filter, Projection, Sort, Window};
    matches!(node, Aggregate(_) | Filter(_) | Projection(_) | Sort(_) | Window(_))
        && node_has(node, is_draw)
        && !node.contains_outer_reference()
        // Its keys cannot keep their names.
        && !node_has(node, |part| matches!(part, Expr::GroupingSet(_)))
}

/// Leaves a filter's other conditions next to its input, where they may be the keys of joins.
fn steady_conditions_first(node: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(Filter { predicate, input, .. }) = node else { return Ok(node) };
    let (volatile, steady): (Vec<_>, Vec<_>) =
        split_conjunction_owned(predicate).into_iter().partition(Expr::is_volatile);
    let mut layers = [steady, volatile].into_iter().filter_map(conjunction);
    layers.try_fold(Arc::unwrap_or_clone(input), |input, predicate| {
        Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter)
    })
}
