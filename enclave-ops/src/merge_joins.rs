//! Replaces hash joins, which cannot spill, with sort-merge joins, which can.
//!
//! DataFusion's `prefer_hash_join` would do that only in a plan of several partitions.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use veilql_dialect::EachNode;
use veilql_dialect::Plan;

/// It comes first, since `rules` add the sorts.
pub(crate) fn add_to(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
    rules.insert(0, Arc::new(EachNode("MergeJoins", merge_join)));
}

fn merge_join(node: Plan) -> Result<Transformed<Plan>> {
    // A merge join ignores a filter that reads no column.
    let can_merge =
        |join: &&HashJoinExec| join.filter().is_none_or(|it| !it.column_indices().is_empty());
    let Some(join) = node.downcast_ref::<HashJoinExec>().filter(can_merge) else {
        return Ok(Transformed::no(node));
    };
    Ok(Transformed::yes(Arc::new(SortMergeJoinExec::try_new(
        join.left().clone(),
        join.right().clone(),
        join.on().to_vec(),
        join.filter().cloned(),
        *join.join_type(),
        vec![SortOptions::default(); join.on().len()],
        join.null_equality(),
    )?)))
}
