//! Lets the filters and scans below a limit stop early.
//!
//! The limit itself stays. DataFusion's rule takes it out, and can put it back with another OFFSET.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;

pub(super) fn stop_early(node: Plan) -> Result<Transformed<Plan>> {
    let skip = match node.downcast_ref::<GlobalLimitExec>() {
        Some(limit) => Some(limit.skip()),
        None => node.is::<LocalLimitExec>().then_some(0),
    };
    match skip.zip(node.fetch()).and_then(|(skip, fetch)| skip.checked_add(fetch)) {
        Some(rows) => node.map_children(|input| stop_after(input, rows)),
        None => Ok(Transformed::no(node)),
    }
}

fn stop_after(node: Plan, rows: usize) -> Result<Transformed<Plan>> {
    if node.is::<ProjectionExec>() || node.is::<CoalescePartitionsExec>() {
        return node.map_children(|input| stop_after(input, rows));
    }
    let can_stop = (node.is::<FilterExec>() || node.children().is_empty())
        && node.fetch().is_none_or(|own| own > rows);
    let stopped = can_stop.then(|| node.with_fetch(Some(rows))).flatten();
    Ok(stopped.map_or(Transformed::no(node), Transformed::yes))
}
