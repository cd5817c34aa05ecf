//! Brings a subquery that names the outer row into a form that DataFusion joins rightly.
//!
//! That form is one filter over rows that do not depend on the outer row, and above it a projection
//! and, for a scalar or LATERAL subquery, an aggregate. DataFusion would lift the filter's
//! conditions past any other operator too, whether or not that changes the rows.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, not_impl_err, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, FetchType, Filter, Limit, LogicalPlan, LogicalPlanBuilder, Operator,
    Projection, SkipType, Subquery, lit, when,
};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, SimplifyContext};

use super::hoist::{self, Repeats, refusal};
use super::{Total, is_correlated, needs_join, outer_columns, reaches_past, unprojected};
use crate::walk::{has, node_has, rewrite_expressions};

/// Must run last: after the casts are in place, and the windows of `repeated_rows`.
pub(crate) fn correlations(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| match &node {
        LogicalPlan::Filter(Filter { input, .. })
        | LogicalPlan::Projection(Projection { input, .. })
            if node_has(&node, |part| reaches_past(part, input)) =>
        {
            not_impl_err!("a subquery can name only the row of the query just outside it")
        }
        LogicalPlan::Join(_) => node.map_children(in_lateral_join),
        _ => Ok(Transformed::no(node)),
    })?;
    rewrite_expressions(plan.data, needs_join, |part, _| in_expression(part))
}

fn in_lateral_join(side: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match side {
        LogicalPlan::SubqueryAlias(_) => side.map_children(in_lateral_join),
        LogicalPlan::Subquery(rows) => {
            Ok(Transformed::yes(LogicalPlan::Subquery(reformed(rows, lateral)?)))
        }
        other => Ok(Transformed::no(other)),
    }
}

fn in_expression(expression: Expr) -> Result<Transformed<Expr>> {
    Ok(Transformed::yes(match expression {
        Expr::Exists(test) => {
            Expr::Exists(Exists { subquery: reformed(test.subquery, existence)?, ..test })
        }
        Expr::InSubquery(test) => {
            let members = |rows: &_| selection(rows, Repeats::Ignored);
            Expr::InSubquery(InSubquery { subquery: reformed(test.subquery, members)?, ..test })
        }
        Expr::ScalarSubquery(value) => Expr::ScalarSubquery(reformed(value, scalar)?),
        other => return Ok(Transformed::no(other)),
    }))
}

fn reformed(
    subquery: Subquery,
    reform: impl Fn(&LogicalPlan) -> Result<LogicalPlan>,
) -> Result<Subquery> {
    if !is_correlated(&subquery.subquery) {
        return Ok(subquery);
    }
    let plan = reform(&subquery.subquery)?;
    Ok(Subquery { outer_ref_columns: plan.all_out_ref_exprs(), subquery: plan.into(), ..subquery })
}

/// Leaves out what cannot change whether there is a row.
fn existence(rows: &LogicalPlan) -> Result<LogicalPlan> {
    match rows {
        LogicalPlan::Projection(_) | LogicalPlan::Sort(_) | LogicalPlan::Distinct(_) => {
            existence(rows.inputs()[0])
        }
        LogicalPlan::Limit(limit) if keeps_first_row(limit)? => existence(&limit.input),
        _ => {
            let rows = LogicalPlanBuilder::from(rows.clone()).project([lit(true)])?.build()?;
            selection(&rows, Repeats::Ignored)
        }
    }
}

fn keeps_first_row(limit: &Limit) -> Result<bool> {
    // The optimiser has yet to fold the casts that coercion put on the counts.
    let uncast = |count: &Option<Box<Expr>>| match count.as_deref() {
        Some(Expr::Cast(cast)) => Some(cast.expr.clone()),
        _ => count.clone(),
    };
    let limit = Limit { skip: uncast(&limit.skip), fetch: uncast(&limit.fetch), ..limit.clone() };
    Ok(matches!(limit.get_skip_type()?, SkipType::Literal(0))
        && matches!(limit.get_fetch_type()?, FetchType::Literal(None | Some(1..))))
}

fn scalar(rows: &LogicalPlan) -> Result<LogicalPlan> {
    match (rows, Total::of(rows)) {
        // DataFusion loses the row of an empty total that only some kinds of HAVING would keep.
        (LogicalPlan::Projection(projection), Some(Total { having: Some(having), aggregate }))
            if is_correlated(&aggregate.input) =>
        {
            let value = when(having.clone(), projection.expr[0].clone().unalias()).end()?;
            let (table, field) = projection.schema.qualified_field(0);
            let value = value.alias_qualified(table.cloned(), field.name());
            let rows = LogicalPlanBuilder::from(LogicalPlan::Aggregate(aggregate.clone()));
            aggregation(&rows.project([value])?.build()?)
        }
        _ => match unprojected(rows) {
            LogicalPlan::Aggregate(_) => aggregation(rows),
            LogicalPlan::Filter(having) if matches!(*having.input, LogicalPlan::Aggregate(_)) => {
                aggregation(rows)
            }
            _ => selection(rows, Repeats::Counted),
        },
    }
}

fn lateral(rows: &LogicalPlan) -> Result<LogicalPlan> {
    match Total::of(rows) {
        Some(Total { having: None, .. }) => aggregation(rows),
        _ => selection(rows, Repeats::Counted),
    }
}

/// Keeps an aggregate, its HAVING and its projection where they are.
fn aggregation(rows: &LogicalPlan) -> Result<LogicalPlan> {
    let is_total = Total::of(rows).is_some();
    let kept = rows.clone().map_children(|input| {
        Ok(Transformed::yes(match rows {
            _ if !is_correlated(&input) => input,
            _ if rows.contains_outer_reference() => return refusal(hoist::OUTSIDE_WHERE),
            // It would be NULL where no row matches.
            LogicalPlan::Projection(projection) if is_total && has_constant(projection)? => {
                return refusal("a constant beside an aggregate");
            }
            LogicalPlan::Aggregate(aggregate) => {
                hoist::refuse_grouping_sets(aggregate)?;
                filter_on_top(&input, rows.schema(), Repeats::Counted)?
            }
            _ => aggregation(&input)?,
        }))
    });
    kept.data()
}

fn has_constant(projection: &Projection) -> Result<bool> {
    let context = SimplifyContext::builder().with_schema(projection.input.schema().clone());
    let simplifier = ExprSimplifier::new(context.build());
    projection.expr.iter().try_fold(false, |found, output| {
        Ok(found || !simplifier.simplify(output.clone())?.any_column_refs())
    })
}

/// Keeps a projection where it is.
fn selection(rows: &LogicalPlan, repeats: Repeats) -> Result<LogicalPlan> {
    match rows {
        LogicalPlan::Projection(_) if rows.contains_outer_reference() => {
            refusal(hoist::OUTSIDE_WHERE)
        }
        LogicalPlan::Projection(_) => {
            let reform =
                |input| filter_on_top(&input, rows.schema(), repeats).map(Transformed::yes);
            rows.clone().map_children(reform).data()
        }
        _ => filter_on_top(rows, rows.schema(), repeats),
    }
}

/// `outputs` are the columns of the operator above.
fn filter_on_top(rows: &LogicalPlan, outputs: &DFSchema, repeats: Repeats) -> Result<LogicalPlan> {
    let filtered = match rows {
        LogicalPlan::Filter(filter) if is_in_form(filter, outputs) => rows.clone(),
        _ => hoist::conditions(rows, repeats)?,
    };
    let inner = unprojected(&filtered);
    let is_shadowed = |it: &Column| it.relation.is_some() && inner.schema().has_column(it);
    match outer_columns(inner).into_iter().find(is_shadowed) {
        Some(column) => {
            plan_err!("a subquery and its outer query both have {column}: use an alias")
        }
        None => Ok(filtered),
    }
}

/// DataFusion finds a condition's columns again by name alone. It also groups by a column where
/// the condition compares a cast of it, which may make two values one.
fn is_in_form(filter: &Filter, outputs: &DFSchema) -> bool {
    let is_trap = |part: &Expr| match part {
        Expr::Column(column) => [filter.input.schema(), outputs]
            .iter()
            .flat_map(|schema| schema.columns_with_unqualified_name(&column.name))
            .any(|namesake| namesake != *column),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            [left, right].iter().any(|side| side.any_column_refs() && side.try_as_col().is_none())
        }
        other => needs_join(other),
    };
    let mut conditions = split_conjunction(&filter.predicate).into_iter();
    !is_correlated(&filter.input) && !conditions.any(|it| it.contains_outer() && has(it, is_trap))
}
