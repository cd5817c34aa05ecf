//! Checks that each operator gets its rows in the order and the partitions that it needs.
//!
//! DataFusion's own check blames the statement, and cannot see that a sort on `abs(f(x))` gives that
//! order, since it fails to work out the key's range.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, internal_err};
use datafusion::physical_plan::execution_plan::InvariantLevel;
use datafusion::physical_plan::{ChildSatisfactionOptions, ExecutionPlanProperties};

use super::Plan;
use super::sorts::certainly_has;

pub(super) fn inputs(node: Plan) -> Result<Transformed<Plan>> {
    let (partitions, orders) =
        (node.input_distribution_requirements(), node.required_input_ordering());
    for (position, (input, order)) in node.children().into_iter().zip(orders).enumerate() {
        if let Some(order) = order.map(|it| it.into_single())
            && !certainly_has(input, &order)
            && !input.equivalence_properties().ordering_satisfy_requirement(order)?
        {
            return internal_err!("the input of {} is not in order", node.name());
        }
        let options = ChildSatisfactionOptions::new().with_allow_subset(true);
        if !partitions.child_satisfaction(position, input.as_ref(), options)?.is_satisfied() {
            return internal_err!("the input of {} is not in its partitions", node.name());
        }
    }
    node.check_invariants(InvariantLevel::Executable)?;
    Ok(Transformed::no(node))
}
