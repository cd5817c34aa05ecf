//! Chooses the MIN and MAX that a call needs, and checks the arguments that are now constants.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition,
};

use crate::aggregates::{extreme, is_compound};
use crate::walk::rewrite_expressions;

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_call =
        |part: &Expr| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_));
    rewrite_expressions(plan, is_call, lower)
}

fn lower(mut expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_awkward = |value: &Expr| {
        value.get_type(schema).is_ok_and(|values| values.is_floating() || is_compound(&values))
    };
    let changed = match &mut expression {
        Expr::AggregateFunction(call) => {
            if nth_place(call.func.name(), &call.params.args) == Some(0) {
                return plan_err!("nth_value counts from 1");
            }
            call.params.args.iter().all(is_awkward)
                && replace_extreme(&mut call.func, &mut call.params.distinct)
        }
        Expr::WindowFunction(call) => {
            // DataFusion would count from the frame's end.
            if nth_place(call.fun.name(), &call.params.args).is_some_and(i64::is_negative) {
                return plan_err!("nth_value counts from 1");
            }
            match &mut call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => {
                    replace_extreme(function, &mut call.params.distinct)
                }
                WindowFunctionDefinition::WindowUDF(_) => false,
            }
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expression, changed))
}

/// Returns whether the function was MIN or MAX, to which DISTINCT makes no difference.
fn replace_extreme(function: &mut Arc<AggregateUDF>, is_distinct: &mut bool) -> bool {
    let Some(extreme) = extreme(function.name()) else { return false };
    (*function, *is_distinct) = (extreme, false);
    true
}

fn nth_place(function: &str, arguments: &[Expr]) -> Option<i64> {
    let place = arguments.get(1).filter(|_| function == "nth_value")?.as_literal()?;
    match place.cast_to(&DataType::Int64) {
        Ok(ScalarValue::Int64(place)) => place,
        _ => None,
    }
}
