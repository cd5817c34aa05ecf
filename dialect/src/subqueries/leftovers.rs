//! Refuses a subquery that DataFusion could not turn into a join.
//!
//! DataFusion would optimise it and try again. But that undoes the form that makes the join right.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::decorrelate_lateral_join::DecorrelateLateralJoin;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{Optimizer, OptimizerConfig};

use super::is_test;
use crate::walk::node_has;

/// Must come straight after the rules that make the joins.
pub(crate) fn join_leftovers(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let mut plan = Transformed::no(plan);
    while let Some(limit) = limit_met(&plan.data)? {
        // A pass makes only one join of a chain of LATERALs.
        let joins = Optimizer::with_rules(vec![
            Arc::new(DecorrelatePredicateSubquery::new()),
            Arc::new(ScalarSubqueryToJoin::new()),
            Arc::new(DecorrelateLateralJoin::new()),
        ]);
        let next = joins.optimize(plan.data.clone(), config, |_, _| {})?;
        if next == plan.data {
            return not_impl_err!("{limit}");
        }
        plan = Transformed::yes(next);
    }
    Ok(plan)
}

fn limit_met(plan: &LogicalPlan) -> Result<Option<&'static str>> {
    let mut limit = None;
    plan.apply_with_subqueries(|node| {
        if !matches!(node, LogicalPlan::Filter(_)) && node_has(node, is_test) {
            limit = Some("IN, EXISTS, ANY and ALL take a subquery only in WHERE, HAVING and ON");
        } else if node.contains_outer_reference() {
            limit = Some(
                "a subquery that aggregates must match the outer row by = alone, and cannot be in an aggregate or a window",
            );
        }
        Ok(if limit.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(limit)
}
