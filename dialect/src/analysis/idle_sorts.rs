//! Drops a subquery's ORDER BY where nothing above can tell.
//!
//! DataFusion's own planner would drop it unless the subquery itself has a LIMIT. PostgreSQL and
//! DuckDB keep the order for an outer LIMIT, for `row_number() OVER ()` and for `string_agg`.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Distinct, LogicalPlan};

use crate::walk::{node_has, takes_input_order};

pub(super) fn drop(plan: LogicalPlan) -> Result<LogicalPlan> {
    let dropped = plan.transform_down_with_subqueries(|node| match ignores_order(&node) {
        true => node.map_children(unsorted),
        false => Ok(Transformed::no(node)),
    });
    dropped.data()
}

fn ignores_order(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Join(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Subquery(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => true,
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => !node_has(node, takes_input_order),
        _ => false,
    }
}

fn unsorted(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
            Ok(Transformed::yes(unsorted(Arc::unwrap_or_clone(sort.input))?.data))
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.map_children(unsorted)
        }
        other => Ok(Transformed::no(other)),
    }
}
