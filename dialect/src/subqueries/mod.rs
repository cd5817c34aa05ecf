//! Leaves DataFusion only those subqueries that it turns into joins rightly, and refuses the rest.

mod correlation;
mod hoist;
mod join_conditions;
mod leftovers;
mod no_row;
mod truth;

use datafusion::common::Column;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::utils::find_out_reference_exprs;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};

pub(crate) use correlation::correlations;
pub(crate) use leftovers::join_leftovers;
pub(crate) use no_row::allow_null;
pub(crate) use truth::tests;

/// Any subquery but a scalar one that is the same for every row.
fn needs_join(part: &Expr) -> bool {
    is_test(part) || matches!(part, Expr::ScalarSubquery(it) if !it.outer_ref_columns.is_empty())
}

fn is_test(expression: &Expr) -> bool {
    matches!(expression, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_))
}

/// Whether `part` is a subquery that names a column which `rows` lack.
fn reaches_past(part: &Expr, rows: &LogicalPlan) -> bool {
    match part {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => {
            outer_columns(&subquery.subquery).iter().any(|it| !rows.schema().has_column(it))
        }
        _ => false,
    }
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !outer_columns(plan).is_empty()
}

/// What the rows depend on. What a nested subquery names is its own affair.
fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    if let LogicalPlan::Subquery(_) = plan {
        return Vec::new();
    }
    let own = plan.expressions().into_iter().flat_map(|it| find_out_reference_exprs(&it));
    let own = own.filter_map(|reference| match reference {
        Expr::OuterReferenceColumn(_, column) => Some(column),
        _ => None,
    });
    own.chain(plan.inputs().into_iter().flat_map(outer_columns)).collect()
}

/// An aggregate with no groups. It has a row even if no row matches, which a join would lose.
struct Total<'a> {
    having: Option<&'a Expr>,
    aggregate: &'a Aggregate,
}

impl<'a> Total<'a> {
    fn of(plan: &'a LogicalPlan) -> Option<Self> {
        let (having, rows) = match unprojected(plan) {
            LogicalPlan::Filter(filter) => (Some(&filter.predicate), &*filter.input),
            other => (None, other),
        };
        match rows {
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                Some(Self { having, aggregate })
            }
            _ => None,
        }
    }
}

fn unprojected(plan: &LogicalPlan) -> &LogicalPlan {
    match plan {
        LogicalPlan::Projection(projection) => &projection.input,
        other => other,
    }
}
