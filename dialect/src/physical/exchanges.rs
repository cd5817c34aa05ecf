//! Adds the exchanges between partitions. DataFusion does the work, with one exception.
//!
//! Rows that a subquery has sorted stay in one partition, so that a LIMIT, an OFFSET or an aggregate
//! above sees them in order.

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_optimizer::ensure_requirements::enforce_distribution::{
    DistributionContext, PlanWithKeyRequirements, adjust_input_keys_ordering, ensure_distribution,
};
use datafusion::physical_plan::sorts::sort::SortExec;

use super::forget::ForgetExec;
use super::{Plan, partitions};

pub(super) fn add(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let mut config = config.clone();
    // A union that interleaves its inputs' partitions fails if a later rule changes one of them.
    config.optimizer.prefer_existing_union = true;
    let mut serial = config.clone();
    serial.optimizer.enable_round_robin_repartition = false;
    let keyed =
        PlanWithKeyRequirements::new_default(plan).transform_down(adjust_input_keys_ordering)?;
    let exchanged = DistributionContext::new_default(keyed.data.plan).transform_up(|node| {
        let is_ordered = matches!(node.plan.children().as_slice(), [input] if follows_sort(input));
        ensure_distribution(node, if is_ordered { &serial } else { &config })
    })?;
    Ok(exchanged.data.plan)
}

fn follows_sort(plan: &Plan) -> bool {
    let plan = ForgetExec::under(plan);
    match plan.children().as_slice() {
        _ if partitions(plan) > 1 => false,
        _ if plan.is::<SortExec>() => true,
        [input] => plan.maintains_input_order()[0] && follows_sort(input),
        _ => false,
    }
}
