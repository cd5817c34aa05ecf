//! Writes `IN`, `ANY` and `ALL` of a subquery with `EXISTS`.
//!
//! Such a test is true on a match, else NULL if a NULL on either side might have been one, and else
//! false. Where NULL and false come to the same, it is just the match.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err, plan_datafusion_err};
use datafusion::functions_aggregate::count::{count, count_all};
use datafusion::logical_expr::expr::{InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, exists, lit,
    scalar_subquery, when,
};

use super::{SizeLimit, column, filter, project};
use crate::operation::{AS_WRITTEN, Operation};
use crate::walk::{is_volatile, map_named, node_has, plan_has};

/// Makes one column of each side of `(a, b) IN (SELECT ...)`, for the SQL planner. It is never run.
pub(crate) static ROW: Operation = Operation {
    name: "#row",
    types: |values| Ok((values.to_vec(), DataType::Boolean)),
    ..AS_WRITTEN
};

/// Must run before types are settled.
pub(crate) fn with_exists(plan: LogicalPlan) -> Result<LogicalPlan> {
    let limit = SizeLimit::of(&plan);
    let plan = plan.transform_up_with_subqueries(|node| {
        if node_has(&node, aggregates_outer_rows) {
            return not_impl_err!(
                "an aggregate in a subquery names only outer columns: compute it in the outer query"
            );
        }
        if !node_has(&node, |it| matches!(it, Expr::InSubquery(_) | Expr::SetComparison(_))) {
            return Ok(Transformed::no(node));
        }
        let is_test = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let node = map_named(node, |whole, schema| rewrite(whole, is_test, schema))?;
        limit.check(&node.data).map(|()| node)
    });
    plan.data()
}

/// In SQL such a call belongs to the outer query.
fn aggregates_outer_rows(part: &Expr) -> bool {
    matches!(part, Expr::AggregateFunction(_)) && part.contains_outer() && !part.any_column_refs()
}

fn rewrite(expression: Expr, is_test: bool, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (value, op, rows, negated) = match expression {
        Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
            (expr, Operator::Eq, subquery, negated)
        }
        Expr::SetComparison(SetComparison { expr, subquery, op, quantifier }) => {
            let all = quantifier == SetQuantifier::All;
            let op = if all { op.negate() } else { Some(op) };
            (expr, op.ok_or_else(|| plan_datafusion_err!("ALL takes a comparison"))?, subquery, all)
        }
        Expr::Case(mut case) if case.expr.is_none() => {
            for (test, _) in &mut case.when_then_expr {
                **test = rewrite(std::mem::take(test), true, schema)?.data;
            }
            let case = Expr::Case(case).map_children(|part| rewrite(part, false, schema))?;
            return Ok(Transformed::yes(case.data));
        }
        other => {
            let connects =
                matches!(&other, Expr::BinaryExpr(BinaryExpr { op, .. }) if op.is_logic_operator());
            return other.map_children(|part| rewrite(part, is_test && connects, schema));
        }
    };
    let any = Any::new(rewrite(*value, false, schema)?.data, op, &rows.subquery, schema)?;
    let matched = any.exists(any.comparison.clone())?;
    Ok(Transformed::yes(match (is_test, negated) {
        (true, false) => matched,
        (true, true) => (!matched).and(!any.meets_null()?),
        (false, _) => {
            let truth = matched.or(any.meets_null()?.and(lit(ScalarValue::Boolean(None))));
            if negated { !truth } else { truth }
        }
    }))
}

struct Any {
    /// Their columns have names that no outer column has.
    items: LogicalPlan,
    values: Vec<Expr>,
    /// Of `values`, as they are named inside the subquery, with `items`.
    comparison: Expr,
}

impl Any {
    fn new(value: Expr, op: Operator, rows: &LogicalPlan, schema: &DFSchema) -> Result<Self> {
        let (values, rows, items) = match (ROW.operands(&value), rows) {
            (Some(values), LogicalPlan::Projection(row)) => {
                let items = ROW.operands(&row.expr[0]).unwrap_or_default();
                (values.to_vec(), &*row.input, items.to_vec())
            }
            _ => (vec![value], rows, vec![rows.schema().qualified_field(0).into()]),
        };
        let name = |position: usize| format!("#item{position}");
        let items = items.into_iter().enumerate().map(|(position, it)| it.alias(name(position)));
        let mut comparison = None;
        for (position, value) in values.iter().enumerate() {
            let pair =
                binary_expr(from_inside(value.clone(), schema)?, op, column(&name(position)));
            comparison = comparison.into_iter().chain([pair]).reduce(Expr::and);
        }
        let (items, comparison) = (project(rows.clone(), items)?, comparison.unwrap_or_default());
        Ok(Self { items, values, comparison })
    }

    fn exists(&self, condition: Expr) -> Result<Expr> {
        Ok(exists(Arc::new(filter(self.items.clone(), [condition])?)))
    }

    /// Whether some comparison is NULL. This is never NULL itself.
    fn meets_null(&self) -> Result<Expr> {
        if is_volatile(&self.items) {
            return not_impl_err!(
                "this subquery would be evaluated more than once, so it cannot call a volatile function, such as random(): write it as a join"
            );
        }
        let is_correlated =
            plan_has(&self.items, |it| matches!(it, Expr::OuterReferenceColumn(..)));
        let ([value], false) = (&self.values[..], is_correlated) else {
            return self.exists(self.comparison.clone().is_null());
        };
        // One pass tells whether the items are none (0), all present (1), or some NULL (2).
        let counts = [count_all().unalias().alias("#all"), count(column("#item0")).alias("#known")];
        let nulls = when(column("#known").lt(column("#all")), lit(2_i64))
            .when(column("#all").gt(lit(0_i64)), lit(1_i64))
            .otherwise(lit(0_i64))?;
        let counted = LogicalPlanBuilder::from(self.items.clone()).aggregate(None::<Expr>, counts);
        let nulls = scalar_subquery(Arc::new(counted?.project([nulls.alias("#nulls")])?.build()?));
        Ok(nulls.gt(when(value.clone().is_null(), lit(0_i64)).otherwise(lit(1_i64))?))
    }
}

/// Turns the columns of `schema` into outer columns.
pub(super) fn from_inside(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let outer = value.transform_up(|part| {
        let found = part.try_as_col().and_then(|it| schema.qualified_field_from_column(it).ok());
        Ok(match found {
            Some(found) => {
                Transformed::yes(Expr::OuterReferenceColumn(found.1.clone(), found.into()))
            }
            None => Transformed::no(part),
        })
    });
    outer.data()
}
