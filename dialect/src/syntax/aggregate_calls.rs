//! Calls of aggregate and window functions, as they were written: refuses the clauses that
//! DataFusion would ignore, and settles the types that depend on spelling.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr,
};
use datafusion::logical_expr::{Expr, WindowFunctionDefinition, cast};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Statement,
    WindowFrame, WindowType,
};

use super::walk::visit_expressions_mut;

/// The one aggregate whose result is unsigned.
const ESTIMATE: &str = "approx_distinct";

/// For what an [`ExprPlanner`] is not shown. Named windows must have been written out.
pub(super) fn prepare(statement: &mut Statement) -> Result<()> {
    let outcome = visit_expressions_mut(statement, |expression| {
        let ast::Expr::Function(call) = expression else { return ControlFlow::Continue(()) };
        // DataFusion leaves a row's peers out of the default frame if it believes the key unique,
        // as it still does after UNNEST.
        if let Some(WindowType::WindowSpec(window)) = &mut call.over
            && !window.order_by.is_empty()
        {
            window.window_frame.get_or_insert_with(WindowFrame::default);
        }
        match is_percentile_by_another_key(call) {
            true => ControlFlow::Break(call.name.to_string()),
            false => ControlFlow::Continue(()),
        }
    });
    outcome
        .break_value()
        .map_or(Ok(()), |name| plan_err!("{name} can be ordered only by its value"))
}

/// DataFusion would take the percentile of the key.
fn is_percentile_by_another_key(call: &ast::Function) -> bool {
    let FunctionArguments::List(list) = &call.args else { return false };
    let [FunctionArg::Unnamed(FunctionArgExpr::Expr(value)), _, ..] = list.args.as_slice() else {
        return false;
    };
    let differs = |clause: &_| matches!(clause, FunctionArgumentClause::OrderBy(keys) if keys.iter().any(|key| key.expr != *value));
    let is_percentile =
        |name: String| name.contains("percentile_cont") || name.contains("quantile_cont");
    list.clauses.iter().any(differs) && is_percentile(call.name.to_string().to_lowercase())
}

#[derive(Debug)]
pub(super) struct AggregateCalls;

impl ExprPlanner for AggregateCalls {
    fn plan_aggregate(
        &self,
        mut call: RawAggregateExpr,
    ) -> Result<PlannerResult<RawAggregateExpr>> {
        let name = call.func.name();
        if call.distinct && !call.order_by.iter().all(|key| call.args.contains(&key.expr)) {
            return plan_err!("with DISTINCT, each ORDER BY key of {name} must be an argument");
        }
        // Order is nothing to these, and DataFusion fails on it (apache/datafusion#25401).
        if matches!(name, "count" | "min" | "max") {
            call.order_by.clear();
        }
        settle_arguments(name, &mut call.args)?;
        if name != ESTIMATE {
            return Ok(PlannerResult::Original(call));
        }
        let RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment } = call;
        let call =
            AggregateFunction::new_udf(func, args, distinct, filter, order_by, null_treatment);
        Ok(PlannerResult::Planned(cast(Expr::AggregateFunction(call), DataType::Int64)))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        let name = call.func_def.name();
        if matches!(call.func_def, WindowFunctionDefinition::WindowUDF(_))
            && (call.distinct || call.filter.is_some())
        {
            return not_impl_err!(
                "{name} takes no DISTINCT or FILTER, since it is not an aggregate"
            );
        }
        settle_arguments(name, &mut call.args)?;
        if name != ESTIMATE {
            return Ok(PlannerResult::Original(call));
        }
        let params = WindowFunctionParams {
            args: call.args,
            partition_by: call.partition_by,
            order_by: call.order_by,
            window_frame: call.window_frame,
            filter: call.filter,
            null_treatment: call.null_treatment,
            distinct: call.distinct,
        };
        let call = WindowFunction { fun: call.func_def, params };
        Ok(PlannerResult::Planned(cast(call.into(), DataType::Int64)))
    }
}

fn settle_arguments(function: &str, arguments: &mut [Expr]) -> Result<()> {
    if matches!(function, "count" | "first_value" | "last_value") && arguments.len() != 1 {
        return plan_err!("{function} takes one argument");
    }
    if function == "sum" {
        arguments.iter_mut().for_each(narrow_constants);
    }
    Ok(())
}

/// A constant is a BIGINT, whose sum is a decimal. So that `sum(CASE ... THEN 1 ELSE 0 END)` is a
/// whole number, as in PostgreSQL, each constant that is the value becomes an INT.
fn narrow_constants(value: &mut Expr) {
    if whole_constant(value).is_some_and(|constant| i32::try_from(constant).is_ok()) {
        // A cast leaves the column's name as it is.
        *value = cast(std::mem::take(value), DataType::Int32);
        return;
    }
    match value {
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, result)| result);
            results.chain(&mut case.else_expr).for_each(|result| narrow_constants(result));
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), "coalesce" | "nvl" | "nullif" | "greatest" | "least") =>
        {
            call.args.iter_mut().for_each(narrow_constants);
        }
        Expr::Alias(alias) => narrow_constants(&mut alias.expr),
        _ => {}
    }
}

fn whole_constant(value: &Expr) -> Option<i64> {
    match value {
        Expr::Literal(ScalarValue::Int64(constant), _) => *constant,
        Expr::Negative(value) => whole_constant(value)?.checked_neg(),
        _ => None,
    }
}
