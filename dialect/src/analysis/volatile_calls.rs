//! Computes each call of a volatile function once for a row, in a column of its own.
//!
//! Rewrites copy an expression, as for `coalesce` and `IN` (apache/datafusion#25561), and operators
//! compute a key again each time they need it, as a top-k and a window do. A column can be copied.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder};

use crate::walk::node_has;

pub(super) fn compute_once(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut made = 0;
    let rewritten = plan.transform_up_with_subqueries(|node| match needs_columns(&node) {
        true => with_columns(steady_conditions_first(node)?, &mut made).map(Transformed::yes),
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

fn with_columns(node: LogicalPlan, made: &mut usize) -> Result<LogicalPlan> {
    let (outputs, names) = (node.schema().columns(), NamePreserver::new(&node));
    let mut columns = Vec::from_iter(node.inputs()[0].schema().iter().map(Expr::from));
    let node = node.map_expressions(|expression| {
        let name = names.save(&expression);
        let replaced = expression.transform_up(|part| {
            if !is_draw(&part) {
                return Ok(Transformed::no(part));
            }
            *made += 1;
            let column = format!("#draw{made}");
            columns.push(part.alias(&column));
            Ok(Transformed::yes(Column::from_name(column).into()))
        })?;
        Ok(replaced.update_data(|replaced| name.restore(replaced)))
    })?;
    let node = node.data.map_children(|input| {
        LogicalPlanBuilder::from(input).project(columns.clone())?.build().map(Transformed::yes)
    })?;
    let outputs = outputs.into_iter().map(Expr::from);
    LogicalPlanBuilder::from(node.data.recompute_schema()?).project(outputs)?.build()
}
