//! Moves a join's conditions that have subqueries into filters, where those can become joins.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Filter, Join, JoinType, LogicalPlan, lit};

use super::{needs_join, reaches_past};
use crate::walk::has;

pub(super) fn into_filters(mut join: Join) -> Result<Transformed<LogicalPlan>> {
    let (moved, kept): (Vec<_>, Vec<_>) =
        join.filter.iter().flat_map(split_conjunction).partition(|it| has(it, needs_join));
    let Some(moved) = conjunction(moved.into_iter().cloned()) else {
        return Ok(Transformed::no(LogicalPlan::Join(join)));
    };
    join.filter = conjunction(kept.into_iter().cloned()).or_else(|| Some(lit(true)));
    let optional = match join.join_type {
        JoinType::Inner => {
            let filter = Filter::try_new(moved, Arc::new(LogicalPlan::Join(join)))?;
            return Ok(Transformed::yes(LogicalPlan::Filter(filter)));
        }
        JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => Some(&mut join.right),
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => Some(&mut join.left),
        _ => None,
    };
    let has_all = |side: &LogicalPlan| {
        moved.column_refs().into_iter().all(|column| side.schema().has_column(column))
            && !has(&moved, |part| reaches_past(part, side))
    };
    let Some(side) = optional.filter(|side| has_all(side)) else {
        return not_impl_err!(
            "in an outer join's ON, a condition with a subquery can name only the side that may be missing"
        );
    };
    *side = Arc::new(LogicalPlan::Filter(Filter::try_new(moved, side.clone())?));
    Ok(Transformed::yes(LogicalPlan::Join(join)))
}
