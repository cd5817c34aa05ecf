//! Of two small inputs to a join, builds on the one that takes less reading.
//!
//! DataFusion builds on the one with fewer rows. But only the other side's scans can skip splits
//! that have no partner, and a few rows may come of a large scan.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use veilql_dialect::Plan;

use crate::selectivity::estimated_rows;

/// As many as DataFusion will gather in one hash table for all partitions.
const SMALL_ROWS: usize = 128 << 10;

pub(crate) fn build_on_less_reading(node: Plan) -> Result<Transformed<Plan>> {
    let should_swap = |join: &&HashJoinExec| {
        join.join_type().supports_swap()
            && largest_scan(join.right()) < largest_scan(join.left())
            && estimated_rows(join.right()).is_some_and(|rows| rows < SMALL_ROWS)
    };
    match node.downcast_ref::<HashJoinExec>().filter(should_swap) {
        Some(join) => join.swap_inputs(PartitionMode::CollectLeft).map(Transformed::yes),
        None => Ok(Transformed::no(node)),
    }
}

fn largest_scan(plan: &Plan) -> usize {
    let inputs = plan.children().into_iter().map(largest_scan);
    inputs.max().or_else(|| estimated_rows(plan)).unwrap_or(usize::MAX)
}
