//! Runs DataFusion's rules without its beliefs about which columns are unique.
//!
//! It infers those from GROUP BY, and keeps them through joins and UNNEST, and for a cast of the
//! column (apache/datafusion#23918, #25892, #26150, #26220). It then drops the other keys of a sort
//! or a group, a DISTINCT, or a join's repeated rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, FunctionalDependencies, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::eliminate_duplicated_expr::EliminateDuplicatedExpr;
use datafusion::optimizer::eliminate_join::EliminateJoin;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::replace_distinct_aggregate::ReplaceDistinctWithAggregate;
use datafusion::optimizer::{OptimizerConfig, OptimizerContext, OptimizerRule};

use super::Rewritten;
use crate::walk::is_volatile;

/// Drops the columns that nothing reads.
pub fn prune_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    prune(plan, &OptimizerContext::new()).data()
}

pub(super) fn prune(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    OptimizeProjections::new().rewrite(forget_everywhere(plan)?, config)
}

/// Makes a semi-join of a join whose repeated rows do not count.
pub(super) fn narrow_joins(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    // A volatile function tells those rows apart.
    if is_volatile(&plan) {
        return Ok(Transformed::no(plan));
    }
    EliminateJoin::new().rewrite(forget_everywhere(plan)?, config)
}

/// Makes an aggregate of each DISTINCT, and drops a group's key that is written twice.
pub(super) fn plain_groups(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Distinct(_) => {
            ReplaceDistinctWithAggregate::new().rewrite(node.map_children(forget)?.data, config)
        }
        LogicalPlan::Aggregate(_) => EliminateDuplicatedExpr::new().rewrite(node, config),
        other => Ok(Transformed::no(other)),
    })
}

fn forget_everywhere(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(forget).data()
}

/// The same plan, with no column of its output taken to be unique.
pub(crate) fn forget(mut plan: LogicalPlan) -> Rewritten {
    if plan.schema().functional_dependencies().is_empty() {
        return Ok(Transformed::no(plan));
    }
    let schema = match &mut plan {
        LogicalPlan::Projection(node) => &mut node.schema,
        LogicalPlan::Aggregate(node) => &mut node.schema,
        LogicalPlan::Window(node) => &mut node.schema,
        LogicalPlan::Join(node) => &mut node.schema,
        LogicalPlan::Union(node) => &mut node.schema,
        LogicalPlan::Unnest(node) => &mut node.schema,
        LogicalPlan::SubqueryAlias(node) => &mut node.schema,
        LogicalPlan::EmptyRelation(node) => &mut node.schema,
        // The others have their input's schema.
        _ => return plan.map_children(forget),
    };
    let forgotten =
        DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?;
    *schema = Arc::new(forgotten);
    Ok(Transformed::yes(plan))
}
