//! Makes every operator agree with `=` that the two zeros are one value.
//!
//! Some of DataFusion's compare floats by their bits, so their answers would depend on which zero a
//! group or a MIN happened to keep. They are given `x + 0.0`, which is never the negative zero.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr, lit,
};

use crate::walk::rewrite_expressions;

/// Keeps the optimiser from finding `x = 0.0 AND x = -0.0` false. Must run after type coercion.
pub(crate) fn zero_constants(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_float = |part: &Expr| match part {
        Expr::Literal(constant, _) => constant.data_type().is_floating(),
        Expr::Cast(cast) => cast.field.data_type().is_floating(),
        _ => false,
    };
    rewrite_expressions(plan, is_float, |test, schema| match test {
        Expr::InList(_)
        | Expr::BinaryExpr(BinaryExpr { op: Operator::Eq | Operator::NotEq, .. }) => test
            .map_children(|mut operand| {
                let varies = |part: &Expr| {
                    Ok(matches!(
                        part,
                        Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_)
                    ))
                };
                let changed = !operand.exists(varies)? && unsign_zero([&mut operand], schema);
                Ok(Transformed::new_transformed(operand, changed))
            }),
        // Those of constants are folded before `rewrite` sees them.
        Expr::Case(_) | Expr::ScalarFunction(_) => expression(test, schema),
        _ => Ok(Transformed::no(test)),
    })
}

/// For the optimised plan, since the optimiser itself makes IN lists and ordered aggregates.
pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let compares = |part: &Expr| match part {
        Expr::ScalarFunction(call) => call.name() == "nullif",
        Expr::Case(case) => case.expr.is_some(),
        _ => matches!(part, Expr::InList(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_)),
    };
    let keys = |mut node: LogicalPlan| {
        let changed = match &mut node {
            LogicalPlan::Sort(sort) => unsign_zero(leading(&mut sort.expr), sort.input.schema()),
            // For the filter that a join makes of one side's keys, and gives to the other.
            LogicalPlan::Join(join) => {
                let (left, right): (Vec<_>, Vec<_>) =
                    join.on.iter_mut().map(|(a, b)| (a, b)).unzip();
                unsign_zero(left, join.left.schema()) | unsign_zero(right, join.right.schema())
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(node, changed))
    };
    rewrite_expressions(plan, compares, expression)?.transform_up_with_subqueries(keys).data()
}

fn expression(mut expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let changed = match &mut expression {
        Expr::InList(InList { expr, list, .. }) if list.iter().any(may_be_zero) => {
            unsign_zero(list.iter_mut().chain([expr.as_mut()]), schema)
        }
        Expr::Case(Case { expr: Some(tested), when_then_expr, .. }) => {
            let whens = when_then_expr.iter_mut().map(|(when, _)| when);
            unsign_zero(whens.chain([tested]).map(AsMut::as_mut), schema)
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) if func.name() == "nullif" => {
            unsign_zero(args, schema)
        }
        Expr::AggregateFunction(call) if call.params.distinct => {
            let keys = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            unsign_zero(call.params.args.iter_mut().chain(keys), schema)
        }
        Expr::AggregateFunction(call) => unsign_zero(leading(&mut call.params.order_by), schema),
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let distinct = params.args.iter_mut().filter(|_| params.distinct);
            let keys = params.order_by.iter_mut().map(|key| &mut key.expr);
            unsign_zero(distinct.chain(keys).chain(&mut params.partition_by), schema)
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expression, changed))
}

/// All keys but the last, whose ties may come in any order.
fn leading(keys: &mut [SortExpr]) -> impl Iterator<Item = &mut Expr> {
    keys.iter_mut().rev().skip(1).map(|key| &mut key.expr)
}

/// Returns whether it changed any.
fn unsign_zero<'a>(operands: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let mut changed = false;
    for operand in operands.into_iter().filter(|operand| may_be_zero(operand)) {
        let Some(zero) = zero_of(operand, schema) else { continue };
        *operand = match std::mem::take(operand) {
            Expr::Literal(..) => lit(zero),
            other => other + lit(zero),
        };
        changed = true;
    }
    changed
}

fn may_be_zero(operand: &Expr) -> bool {
    match operand.as_literal() {
        Some(ScalarValue::Float16(value)) => value.is_some_and(|value| value.to_f32() == 0.0),
        Some(ScalarValue::Float32(value)) => *value == Some(0.0),
        Some(ScalarValue::Float64(value)) => *value == Some(0.0),
        other => other.is_none(),
    }
}

/// `None` unless the operand is a float.
fn zero_of(operand: &Expr, schema: &DFSchema) -> Option<ScalarValue> {
    ScalarValue::new_zero(&operand.get_type(schema).ok().filter(|kind| kind.is_floating())?).ok()
}
