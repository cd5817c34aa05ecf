//! Turns every subquery that names an outer row into joins, by Neumann and Kemper's method
//! ("Unnesting Arbitrary Queries", BTW 2015). DataFusion sees only scalar subqueries that are the
//! same for every row.
//!
//! 1. `comparisons` writes IN, ANY and ALL with EXISTS.
//! 2. `unnest` takes the subqueries out of each node, the innermost first.
//! 3. `dependent_join` joins one subquery to the outer rows.
//! 4. `lift` rids that subquery of its outer columns. Where equalities do not suffice for that, it
//!    joins in the `domain`: the distinct values that those columns take.

mod comparisons;
mod dependent_join;
mod domain;
mod lift;
mod no_row;
mod plain_forms;
mod unnest;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema, Result, not_impl_err};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder};

pub(crate) use comparisons::{ROW, with_exists};
pub(crate) use no_row::allow_null;
pub(crate) use plain_forms::{WITH_TIES, WITHIN_LIMIT};
pub(crate) use unnest::{ONLY_ROW, unnest};

use crate::interrupt;

/// Names columns that no statement names, each once in a plan.
#[derive(Default)]
struct Names(usize);

impl Names {
    fn fresh(&mut self) -> String {
        self.0 += 1;
        format!("#u{}", self.0)
    }
}

/// Some rewrites copy a subquery or its outer rows, so nested ones could grow without bound.
struct SizeLimit(usize);

impl SizeLimit {
    fn of(plan: &LogicalPlan) -> Self {
        Self(4 * nodes(plan, usize::MAX) + 1_000)
    }

    fn check(&self, plan: &LogicalPlan) -> Result<()> {
        if nodes(plan, self.0) < self.0 {
            return interrupt::check();
        }
        not_impl_err!("these subqueries nest too deeply to be planned: write some as joins")
    }
}

fn nodes(plan: &LogicalPlan, most: usize) -> usize {
    let mut count = 0;
    let _ = plan.apply_with_subqueries(|_| {
        count += 1;
        Ok(if count < most { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    count
}

/// An aggregate with no groups. It has a row even if its input has none, which a join would lose.
fn as_total(plan: &LogicalPlan) -> Option<&Aggregate> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return None };
    aggregate.group_expr.is_empty().then_some(aggregate)
}

fn column(name: &str) -> Expr {
    Column::from_name(name).into()
}

fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.iter().map(Expr::from).collect()
}

/// Gives each value the name of the column of `schema` in its place.
fn named(values: impl IntoIterator<Item = Expr>, schema: &DFSchema) -> Vec<Expr> {
    let name = |(value, name): (Expr, Column)| match value.unalias() {
        Expr::Column(own) if own == name => own.into(),
        other => other.alias_qualified(name.relation, name.name),
    };
    values.into_iter().zip(schema.columns()).map(name).collect()
}

fn project(rows: LogicalPlan, outputs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(rows).project(outputs)?.build()
}

/// With more columns after its own.
fn extend(rows: LogicalPlan, more: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let own = columns(rows.schema());
    project(rows, own.into_iter().chain(more))
}

fn filter(rows: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(all) => LogicalPlanBuilder::from(rows).filter(all)?.build(),
        None => Ok(rows),
    }
}
