//! Gives `IN`, `EXISTS`, `ANY` and `ALL` subqueries their SQL meaning where DataFusion would not.
//!
//! It plans most `IN`s as a join that says false where SQL says NULL. That is harmless until the
//! answer is negated, and then a DELETE would take rows that it must keep.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err, plan_datafusion_err};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::can_hash;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Operator,
    binary_expr, exists, lit, scalar_subquery,
};

use super::{Total, is_correlated, is_test, join_conditions, unprojected};
use crate::walk::{has, is_volatile};

/// Must run before DataFusion's type coercion. It first moves the subqueries out of joins.
pub(crate) fn tests(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(join) => join_conditions::into_filters(join),
        other => Ok(Transformed::no(other)),
    })?;
    let plan = plan.data.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Filter(Filter { predicate, input, .. }) if has(&predicate, is_test) => {
            let predicate = rewrite(predicate, Place::Conjunct, input.schema())?.data;
            Filter::try_new(predicate, input).map(LogicalPlan::Filter).map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    });
    plan.data()
}

/// Where a test stands in its filter. In the first two, NULL and false come to the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Conjunct,
    UnderOr,
    Elsewhere,
}

fn rewrite(test: Expr, place: Place, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (truth, negated) = match test {
        Expr::InSubquery(test) if !is_planned_rightly(&test, place) => {
            (any(*test.expr, Operator::Eq, test.subquery.subquery, schema)?, test.negated)
        }
        // DataFusion confuses the value with the subquery's column if they are of one table.
        Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
            let all = quantifier == SetQuantifier::All;
            let op = if all { op.negate() } else { Some(op) };
            let op = op.ok_or_else(|| plan_datafusion_err!("ALL takes a comparison"))?;
            (any(*expr, op, subquery.subquery, schema)?, all)
        }
        Expr::Exists(Exists { subquery, negated }) if is_total(&subquery.subquery) => {
            (has_its_row(&subquery.subquery)?, negated)
        }
        other => {
            let below = match other {
                Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => place,
                Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) => place.max(Place::UnderOr),
                _ => Place::Elsewhere,
            };
            return other.map_children(|operand| rewrite(operand, below, schema));
        }
    };
    Ok(Transformed::yes(if negated { !truth } else { truth }))
}

fn is_planned_rightly(test: &InSubquery, place: Place) -> bool {
    match test.negated {
        _ if is_total(&test.subquery.subquery) => false,
        false => place != Place::Elsewhere,
        // It minds NULLs only in a hash join, which a constant does not make, and only if a column
        // is declared to have them (apache/datafusion#25348).
        true => {
            place == Place::Conjunct
                && test.subquery.outer_ref_columns.is_empty()
                && test.expr.try_as_col().is_some()
                && test
                    .subquery
                    .subquery
                    .schema()
                    .fields()
                    .iter()
                    .all(|it| can_hash(it.data_type()))
        }
    }
}

/// DataFusion restores the row that a join loses only for a scalar subquery.
fn is_total(rows: &LogicalPlan) -> bool {
    Total::of(rows).is_some_and(|total| is_correlated(&total.aggregate.input))
}

fn has_its_row(total: &LogicalPlan) -> Result<Expr> {
    let having @ LogicalPlan::Filter(_) = unprojected(total) else { return Ok(lit(true)) };
    let row = LogicalPlanBuilder::from(having.clone()).project([lit(true)])?.build()?;
    Ok(scalar_subquery(Arc::new(row)).is_not_null())
}

/// True on a match; else NULL if a NULL on either side might have been one; else false.
fn any(value: Expr, op: Operator, rows: Arc<LogicalPlan>, schema: &DFSchema) -> Result<Expr> {
    let value = rewrite(value, Place::Elsewhere, schema)?.data;
    if is_volatile(&rows) {
        return not_impl_err!(
            "this subquery would be evaluated more than once, so it cannot call a volatile function, such as random(): write it as a join"
        );
    }
    if is_total(&rows) {
        return Ok(has_its_row(&rows)?.and(binary_expr(value, op, scalar_subquery(rows))));
    }
    // Under a name of its own, which no outer column has.
    let item = Expr::from(rows.schema().qualified_field(0)).alias("#item");
    let items = LogicalPlanBuilder::from(rows).project([item])?;
    let item = Expr::from(items.schema().qualified_field(0));
    let any_where =
        |test: Expr| Result::<_>::Ok(exists(Arc::new(items.clone().filter(test)?.build()?)));

    let outer = value.clone().transform_up(|part| match &part {
        Expr::Column(column) => {
            let field = part.to_field(schema)?.1;
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column.clone())))
        }
        _ => Ok(Transformed::no(part)),
    });
    let unknown = any_where(item.clone().is_null())?.or(value.is_null().and(any_where(lit(true))?));
    let matched = any_where(binary_expr(outer.data()?, op, item))?;
    Ok(matched.or(unknown.and(lit(ScalarValue::Boolean(None)))))
}
