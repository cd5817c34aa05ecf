//! Keeps a join's keys, and what each makes of NULL, while joins are put in order.
//!
//! DataFusion has one flag for all of a join's keys that says whether NULL equals NULL. It sets that
//! for `IS NOT DISTINCT FROM`, and then adds keys written with `=`, or moves keys to other joins. So
//! the former become keys only when all else is settled. It also drops a key such as `a.x + b.x`
//! if the new order does not bring `a` and `b` together first.

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan};
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{OptimizerConfig, OptimizerContext, OptimizerRule};

use super::Rewritten;

/// Makes keys of the conditions written with `=`.
pub(super) fn extract(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    plan.transform_up_with_subqueries(|node| {
        if !can_gain_keys(&node) {
            return Ok(Transformed::no(node));
        }
        let keyed = ExtractEquijoinPredicate::new().rewrite(node.clone(), config)?;
        Ok(match &keyed.data {
            LogicalPlan::Join(join) if !nulls_differ(join) => Transformed::no(node),
            _ => keyed,
        })
    })
}

pub(super) fn reorder(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
            Ok(without_wide_keys(join).update_data(LogicalPlan::Join))
        }
        other => Ok(Transformed::no(other)),
    })?;
    plan.transform_data(|plan| EliminateCrossJoin::new().rewrite(plan, config))
}

/// For the optimised plan: makes keys of all the conditions that can be.
pub(crate) fn finish(plan: LogicalPlan) -> Result<LogicalPlan> {
    let config = OptimizerContext::new();
    let keyed = plan.transform_up_with_subqueries(|node| match can_gain_keys(&node) {
        true => ExtractEquijoinPredicate::new().rewrite(node, &config),
        false => Ok(Transformed::no(node)),
    });
    keyed.data()
}

fn can_gain_keys(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Join(join) if join.filter.is_some() && nulls_differ(join))
}

fn nulls_differ(join: &Join) -> bool {
    join.null_equality == NullEquality::NullEqualsNothing
}

/// Turns the keys that may span several tables back into conditions.
fn without_wide_keys(mut join: Join) -> Transformed<Join> {
    let is_wide = |key: &Expr, side: &LogicalPlan| {
        matches!(side, LogicalPlan::Join(_)) && key.column_refs().len() > 1
    };
    let (wide, kept): (Vec<_>, Vec<_>) = std::mem::take(&mut join.on)
        .into_iter()
        .partition(|(left, right)| is_wide(left, &join.left) || is_wide(right, &join.right));
    let changed = !wide.is_empty();
    join.on = kept;
    let conditions = wide.into_iter().map(|(left, right)| left.eq(right));
    join.filter = conjunction(conditions.chain(join.filter.take()));
    Transformed::new_transformed(join, changed)
}
