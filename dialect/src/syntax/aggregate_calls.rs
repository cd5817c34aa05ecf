//! Calls of aggregate and window functions, as they were written: refuses the clauses that
//! DataFusion would ignore, and settles the types that depend on spelling.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr,
};
use datafusion::logical_expr::{Expr, WindowFunctionDefinition, cast};

/// The one aggregate whose result is unsigned.
const ESTIMATE: &str = "approx_distinct";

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
        if name == "nth_value" && call.args.get(1).and_then(whole_constant) == Some(0) {
            return plan_err!("nth_value counts from 1");
        }
        settle_arguments(name, &mut call.args);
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
        if let WindowFunctionDefinition::WindowUDF(_) = call.func_def {
            check_window_function(&call)?;
        }
        settle_arguments(name, &mut call.args);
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

fn check_window_function(call: &RawWindowExpr) -> Result<()> {
    let name = call.func_def.name();
    if call.distinct || call.filter.is_some() {
        return not_impl_err!("{name} takes no DISTINCT or FILTER, since it is not an aggregate");
    }
    match (name, call.args.as_slice()) {
        ("first_value" | "last_value", [] | [_, _, ..]) => plan_err!("{name} takes one argument"),
        // DataFusion would count from the frame's end.
        ("nth_value", [_, place]) if whole_constant(place).is_some_and(i64::is_negative) => {
            plan_err!("nth_value counts from 1")
        }
        _ => Ok(()),
    }
}

fn settle_arguments(function: &str, arguments: &mut [Expr]) {
    if function == "sum" {
        arguments.iter_mut().for_each(narrow_constants);
    }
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
