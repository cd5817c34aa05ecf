//! Lifts the conditions that name the outer row to the top of a subquery, if that keeps its rows.
//!
//! What they need of the inner row travels up in columns with names of their own.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, not_impl_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder,
    Operator, build_join_schema,
};

use super::{is_correlated, needs_join};
use crate::walk::has;

pub(super) const OUTSIDE_WHERE: &str = "an outer column outside WHERE";

pub(super) fn refusal<T>(obstacle: &str) -> Result<T> {
    not_impl_err!("a subquery that names the outer row cannot have {obstacle}: write it as a join")
}

/// Whether it matters how many times a row comes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repeats {
    Counted,
    Ignored,
}

/// The same columns and rows, as a projection of a filter of rows that are not correlated.
pub(super) fn conditions(rows: &LogicalPlan, repeats: Repeats) -> Result<LogicalPlan> {
    let mut lifted = Hoister::default().lift(rows, repeats)?;
    if let Some(predicate) = conjunction(lifted.conditions) {
        lifted.rows = lifted.rows.filter(predicate)?;
    }
    lifted.rows.project(columns(rows))?.build()
}

pub(super) fn refuse_grouping_sets(aggregate: &Aggregate) -> Result<()> {
    match aggregate.group_expr.as_slice() {
        [Expr::GroupingSet(_), ..] => refusal("ROLLUP, CUBE or GROUPING SETS"),
        _ => Ok(()),
    }
}

struct Lifted {
    rows: LogicalPlanBuilder,
    /// The added columns, which are all that the conditions read of `rows`.
    keys: Vec<Expr>,
    conditions: Vec<Expr>,
}

#[derive(Default)]
struct Hoister {
    keys_made: usize,
}

impl Hoister {
    fn lift(&mut self, plan: &LogicalPlan, repeats: Repeats) -> Result<Lifted> {
        if !is_correlated(plan) {
            let rows = LogicalPlanBuilder::from(plan.clone());
            return Ok(Lifted { rows, keys: Vec::new(), conditions: Vec::new() });
        }
        match plan {
            LogicalPlan::Filter(filter) => {
                let below = self.lift(&filter.input, repeats)?;
                self.filter(below, filter.predicate.clone())
            }
            LogicalPlan::Join(join) => self.join(join, repeats),
            _ if plan.contains_outer_reference() => refusal(OUTSIDE_WHERE),
            LogicalPlan::Projection(projection) => {
                let below = self.lift(&projection.input, repeats)?;
                let outputs = [projection.expr.clone(), below.keys.clone()].concat();
                Ok(Lifted { rows: below.rows.project(outputs)?, ..below })
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let below = self.lift(&alias.input, repeats)?;
                Ok(Lifted { rows: below.rows.alias(alias.alias.clone())?, ..below })
            }
            LogicalPlan::Distinct(Distinct::All(input)) => match repeats {
                Repeats::Ignored => self.lift(input, repeats),
                Repeats::Counted => {
                    let below = self.by_key(input)?;
                    Ok(Lifted { rows: below.rows.distinct()?, ..below })
                }
            },
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                refusal("more steps after an aggregate with no GROUP BY")
            }
            LogicalPlan::Aggregate(aggregate) => {
                refuse_grouping_sets(aggregate)?;
                let below = match (repeats, aggregate.aggr_expr.as_slice()) {
                    (Repeats::Ignored, []) => self.lift(&aggregate.input, repeats)?,
                    _ => self.by_key(&aggregate.input)?,
                };
                let groups = [aggregate.group_expr.clone(), below.keys.clone()].concat();
                Ok(Lifted {
                    rows: below.rows.aggregate(groups, aggregate.aggr_expr.clone())?,
                    ..below
                })
            }
            LogicalPlan::Window(_) => refusal("a window function, EXCEPT ALL or INTERSECT ALL"),
            LogicalPlan::Limit(_) | LogicalPlan::Sort(_) => refusal("ORDER BY, LIMIT or OFFSET"),
            LogicalPlan::Distinct(Distinct::On(_)) => refusal("DISTINCT ON"),
            _ => refusal("UNION or UNNEST"),
        }
    }

    /// For an operator that works on sets of rows. An outer row must pick one value of each key.
    fn by_key(&mut self, input: &LogicalPlan) -> Result<Lifted> {
        let below = self.lift(input, Repeats::Counted)?;
        let picks_one = |condition: &Expr| match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
                let pins = |key: &Expr, value: &Expr| {
                    matches!(key, Expr::Column(_)) && !value.any_column_refs()
                };
                pins(left, right) || pins(right, left)
            }
            _ => false,
        };
        match below.conditions.iter().filter(|it| it.any_column_refs()).all(picks_one) {
            true => Ok(below),
            false => refusal("GROUP BY or DISTINCT, unless it matches that row by = alone"),
        }
    }

    fn filter(&mut self, mut below: Lifted, predicate: Expr) -> Result<Lifted> {
        let (correlated, local): (Vec<_>, Vec<_>) =
            split_conjunction_owned(predicate).into_iter().partition(Expr::contains_outer);
        if let Some(local) = conjunction(local) {
            below.rows = below.rows.filter(local)?;
        }
        let mut values: Vec<Expr> = Vec::new();
        let key_name = |index: usize| format!("#key{}", self.keys_made + index);
        for condition in correlated {
            if has(&condition, needs_join) {
                return refusal("an outer column and another subquery in one condition");
            }
            let keyed = condition.transform_down(|part| {
                if part.contains_outer() || !part.any_column_refs() {
                    return Ok(Transformed::no(part));
                }
                let index = values.iter().position(|it| *it == part).unwrap_or_else(|| {
                    values.push(part);
                    values.len() - 1
                });
                let key = Column::from_name(key_name(index)).into();
                Ok(Transformed::new(key, true, TreeNodeRecursion::Jump))
            });
            below.conditions.push(keyed.data()?);
        }
        let mut outputs = columns(below.rows.plan());
        let count = values.len();
        for (index, value) in values.into_iter().enumerate() {
            outputs.push(value.alias(key_name(index)));
            below.keys.push(Column::from_name(key_name(index)).into());
        }
        self.keys_made += count;
        Ok(Lifted { rows: below.rows.project(outputs)?, ..below })
    }

    fn join(&mut self, join: &Join, repeats: Repeats) -> Result<Lifted> {
        let on_names_outer = join.filter.as_ref().is_some_and(Expr::contains_outer);
        let keeps_rows = match join.join_type {
            JoinType::Inner => true,
            _ if on_names_outer => false,
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => !is_correlated(&join.right),
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => {
                !is_correlated(&join.left)
            }
            _ => false,
        };
        if !keeps_rows {
            return refusal("an outer column on that side of an outer join, EXCEPT or INTERSECT");
        }
        let (left, right) = (self.lift(&join.left, repeats)?, self.lift(&join.right, repeats)?);
        let mut join = Join {
            left: Arc::new(left.rows.build()?),
            right: Arc::new(right.rows.build()?),
            ..join.clone()
        };
        join.schema =
            build_join_schema(join.left.schema(), join.right.schema(), &join.join_type)?.into();
        let on = join.filter.take_if(|_| on_names_outer);
        let joined = Lifted {
            rows: LogicalPlan::Join(join).into(),
            keys: [left.keys, right.keys].concat(),
            conditions: [left.conditions, right.conditions].concat(),
        };
        match on {
            Some(on) => self.filter(joined, on),
            None => Ok(joined),
        }
    }
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::from).collect()
}
