//! Replaces hash joins, which cannot spill, with sort-merge joins, which can.
//!
//! DataFusion's `prefer_hash_join` would do that only in a plan of several partitions.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_expr::{LexOrdering, OrderingRequirements};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use veilql_dialect::EachNode;

type Plan = Arc<dyn ExecutionPlan>;

/// `rules` are DataFusion's, which add the sorts, and end with a check of the plan.
pub(crate) fn add_to(rules: &mut Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>) {
    rules.insert(0, Arc::new(EachNode("MergeJoins", merge_join)));
    rules.insert(rules.len() - 1, Arc::new(EachNode("RestoreSorts", restore_sorts)));
}

fn merge_join(node: Plan) -> Result<Transformed<Plan>> {
    // Only a hash join knows what NOT IN makes of a NULL.
    let Some(join) = node.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) else {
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

/// DataFusion can push a sort through a merge join, lose it there, and then refuse its own plan.
fn restore_sorts(node: Plan) -> Result<Transformed<Plan>> {
    let sorted = |(input, order): (&Plan, Option<OrderingRequirements>)| -> Result<Plan> {
        let Some(order) = order.map(OrderingRequirements::into_single) else {
            return Ok(input.clone());
        };
        if input.properties().eq_properties.ordering_satisfy_requirement(order.clone())? {
            return Ok(input.clone());
        }
        let sort = SortExec::new(LexOrdering::from(order), input.clone());
        Ok(Arc::new(sort.with_preserve_partitioning(true)))
    };
    let inputs = node.children().into_iter().zip(node.required_input_ordering());
    let inputs = inputs.map(sorted).collect::<Result<Vec<_>>>()?;
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}
