//! Which joins can run on several machines, each with its own copy of the left side.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use veilql_dialect::Plan;

/// A join whose partitions all use the whole of its left side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedLeft {
    /// Each partition's rows depend on that partition of the right side alone.
    Copied,
    /// What becomes of a left row depends on every partition, so they must run in one process.
    Marked,
}

impl SharedLeft {
    pub fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
        let kind = match node.downcast_ref::<HashJoinExec>() {
            Some(join) if *join.partition_mode() == PartitionMode::Partitioned => return None,
            Some(join) => *join.join_type(),
            None if node.is::<CrossJoinExec>() => Inner,
            None => *node.downcast_ref::<NestedLoopJoinExec>()?.join_type(),
        };
        let is_copied = matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark);
        Some(if is_copied { Self::Copied } else { Self::Marked })
    }
}

/// Partitions a hash join by its keys, unless its left side can be copied and `is_small`.
pub fn partition_unless(node: Plan, is_small: fn(&Plan) -> bool) -> Result<Transformed<Plan>> {
    let Some(join) = node.downcast_ref::<HashJoinExec>() else {
        return Ok(Transformed::no(node));
    };
    if SharedLeft::of(join) == Some(SharedLeft::Copied) && is_small(join.left()) {
        return Ok(Transformed::no(node));
    }
    let partitioned = join.builder().with_partition_mode(PartitionMode::Partitioned);
    partitioned.recompute_properties().build_exec().map(Transformed::yes)
}
