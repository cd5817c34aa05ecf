//! ASOF JOIN, which pairs each left row with the nearest right row on one side of it.
//!
//! That is the right row which passes the inequality, while the next of its key does not.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, Result, plan_err};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Join, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr,
};

use crate::aggregates::window_call;
use crate::operation::{AS_WRITTEN, Operation};

/// Marks the ON of such a join. It is never run.
pub(crate) static ASOF: Operation = Operation { name: "#asof", ..AS_WRITTEN };

/// Must run once types are settled, since they decide what is equal and what is next.
pub(super) fn bound(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| {
        if let LogicalPlan::Join(join) = &node
            && let Some([on]) = join.filter.as_ref().and_then(|it| ASOF.operands(it))
        {
            return with_next(join, on).map(Transformed::yes);
        }
        Ok(Transformed::no(node))
    });
    plan.data()
}

fn with_next(join: &Join, on: &Expr) -> Result<LogicalPlan> {
    use Operator::{Eq, Gt, GtEq, IsNotDistinctFrom, Lt, LtEq};
    let (mut keys, mut inequalities) = (Vec::new(), Vec::new());
    for condition in split_conjunction(on) {
        match sides(condition, join) {
            Some((_, Eq | IsNotDistinctFrom, right)) => keys.push(right.clone()),
            Some(inequality @ (_, Gt | GtEq | Lt | LtEq, _)) => inequalities.push(Some(inequality)),
            _ => inequalities.push(None),
        }
    }
    let [Some((left, op, right))] = inequalities[..] else {
        return plan_err!("ASOF JOIN takes one inequality between its sides, and else equalities");
    };
    let order = vec![right.clone().sort(matches!(op, Gt | GtEq), false)];
    let next = window_call("lead", vec![right.clone()], keys, order).alias("#next");
    let right = Arc::new(LogicalPlanBuilder::from(join.right.clone()).window([next])?.build()?);
    let is_nearest = binary_expr(left.clone(), op, Column::from_name("#next").into()).is_not_true();
    let bounded = Join { right, filter: Some(on.clone().and(is_nearest)), ..join.clone() };
    let bounded = LogicalPlanBuilder::from(LogicalPlan::Join(bounded).recompute_schema()?);
    bounded.project(join.schema.iter().map(Expr::from))?.build()
}

/// A comparison of the join's sides, with the left one first.
fn sides<'a>(condition: &'a Expr, join: &Join) -> Option<(&'a Expr, Operator, &'a Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let is_of = |value: &Expr, side: &LogicalPlan| {
        value.any_column_refs() && value.column_refs().iter().all(|it| side.schema().has_column(it))
    };
    let mut ways = [(&**left, *op, &**right), (&**right, op.swap()?, &**left)].into_iter();
    ways.find(|(left, _, right)| is_of(left, &join.left) && is_of(right, &join.right))
}
