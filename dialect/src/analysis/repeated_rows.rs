//! Makes `EXCEPT ALL` and `INTERSECT ALL` count repeated rows.
//!
//! DataFusion plans them as joins that keep all of a row's copies or none. With the copies on each
//! side numbered, and the number among the keys, each copy is matched by at most one.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Distinct, Expr, ExprFunctionExt, Join, JoinType, LogicalPlan, LogicalPlanBuilder,
};

/// Must run after type coercion, which decides what rows are equal.
pub(super) fn count(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) if keeps_repeats(&join) => by_copies(join).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// Until the optimiser runs, only a set operation's join takes NULL to equal NULL.
fn keeps_repeats(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(Distinct::All(_)))
}

fn by_copies(mut join: Join) -> Result<LogicalPlan> {
    let outputs = join.schema.columns().into_iter().map(Expr::from);
    let (left_keys, right_keys) = join.on.iter().cloned().unzip();
    let (left, left_copy) = numbered(join.left, left_keys, "#left_copy")?;
    let (right, right_copy) = numbered(join.right, right_keys, "#right_copy")?;
    join.on.push((left_copy, right_copy));
    let join = Join { schema: left.schema().clone(), left, right, ..join };
    LogicalPlanBuilder::from(LogicalPlan::Join(join)).project(outputs)?.build()
}

fn numbered(
    side: Arc<LogicalPlan>,
    keys: Vec<Expr>,
    name: &str,
) -> Result<(Arc<LogicalPlan>, Expr)> {
    let copy = row_number().partition_by(keys).build()?.alias(name);
    let side = LogicalPlanBuilder::from(side).window([copy])?.build()?;
    Ok((Arc::new(side), Column::from_name(name).into()))
}
