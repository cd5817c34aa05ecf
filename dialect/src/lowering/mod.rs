//! Adapts the optimised plan to how DataFusion's operators work. These rewrites come last, because
//! the optimiser makes what they look for, or would undo them.

mod aggregate_calls;
mod float_equality;
mod guards;
mod interval_keys;
mod long_chains;
mod partition_keys;

use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;

pub(crate) use float_equality::zero_constants;
pub(crate) use long_chains::CHAIN;

const STEPS: &[fn(LogicalPlan) -> Result<LogicalPlan>] = &[
    crate::optimizer::finish_join_keys,
    long_chains::rewrite,
    guards::rewrite,
    aggregate_calls::rewrite,
    interval_keys::rewrite,
    // After the guards, since it adds the only arithmetic that is not checked.
    float_equality::rewrite,
    // Last, since the others add to the keys.
    partition_keys::rewrite,
];

pub(crate) fn lower(plan: LogicalPlan) -> Result<LogicalPlan> {
    STEPS.iter().try_fold(plan, |plan, step| step(plan))
}
