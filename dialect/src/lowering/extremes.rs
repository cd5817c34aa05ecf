//! Chooses the MIN and MAX that compare intervals, lists and structs as SQL does.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFunctionDefinition};

use crate::aggregates::compound_extreme;
use crate::walk::rewrite_expressions;

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_call =
        |part: &Expr| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_));
    rewrite_expressions(plan, is_call, choose)
}

fn choose(mut expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (function, arguments) = match &mut expression {
        Expr::AggregateFunction(call) => (&mut call.func, &call.params.args),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(expression)),
        },
        _ => return Ok(Transformed::no(expression)),
    };
    let is_compound = |value: &Expr| {
        value.get_type(schema).is_ok_and(|it| it.is_nested() || matches!(it, DataType::Interval(_)))
    };
    match compound_extreme(function.name()).filter(|_| arguments.iter().all(is_compound)) {
        Some(extreme) => {
            *function = extreme;
            Ok(Transformed::yes(expression))
        }
        None => Ok(Transformed::no(expression)),
    }
}
