//! Chooses the type in which values meet, before DataFusion's coercion can choose a lossy one.
//!
//! That would read a float as a decimal, a date as a number, and any moment in nanoseconds. Types
//! for which there is no rule here are left to it.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::expr::{InList, ScalarFunction};
use datafusion::logical_expr::{
    Between, BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, Operator, cast, lit, try_cast,
    when,
};

use super::comparisons::{Comparison, Operand, compare};
use crate::operation::OR_ELSE;
use crate::operators::{arithmetic, ordering};
use crate::types::{INTERVAL, at_most_38_digits, in_microseconds, is_in_nanoseconds};
use crate::walk::{has, rewrite_and_retype, size};

pub(super) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_and_retype(plan, expression, super::column_types::settle)
}

fn expression(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let typed = |value: Expr| Operand::new(value, schema);
    let is_copied = matches!(&expression, Expr::Between(_) | Expr::InList(_))
        || matches!(&expression, Expr::ScalarFunction(call) if call.name() == "nullif");
    if is_copied
        && expression.apply_children(|first| Ok(too_large(first)))? == TreeNodeRecursion::Stop
    {
        return plan_err!(
            "BETWEEN, IN or nullif is given too large an expression: compute it in a subquery"
        );
    }
    Ok(Transformed::yes(match expression {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if Comparison::of(op).is_some() => {
            compare(typed(*left)?, op, typed(*right)?)?
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
            calculate(typed(*left)?, op, typed(*right)?)?
        }
        Expr::Between(Between { expr, negated, low, high }) => {
            let value = typed(*expr)?;
            let within = compare(value.clone(), Operator::GtEq, typed(*low)?)?.and(compare(
                value,
                Operator::LtEq,
                typed(*high)?,
            )?);
            if negated { !within } else { within }
        }
        Expr::InList(InList { expr, list, negated }) => {
            let operands = [*expr].into_iter().chain(list).map(typed).collect::<Result<_>>()?;
            let mut keys = Comparison::Equality.keys(operands)?;
            keys.remove(0).in_list(keys, negated)
        }
        Expr::Case(case) => Expr::Case(choose(case, schema)?),
        Expr::ScalarFunction(ScalarFunction { func, args }) => match func.name() {
            "coalesce" | "nvl" | "greatest" | "least" | "make_array" => {
                let (args, kind) =
                    unify(args.into_iter().map(typed).collect::<Result<_>>()?, func.name())?;
                match func.name() {
                    "greatest" if kind == Some(INTERVAL) => ordering::GREATEST_INTERVAL.call(args),
                    "least" if kind == Some(INTERVAL) => ordering::LEAST_INTERVAL.call(args),
                    "coalesce" | "nvl" => first_present(args),
                    _ => func.call(args),
                }
            }
            "nvl2" if let [test, then, otherwise] = &args[..] => {
                let branch = (test.clone().is_not_null().into(), then.clone().into());
                let case = Case::new(None, vec![branch], Some(otherwise.clone().into()));
                Expr::Case(choose(case, schema)?)
            }
            // DataFusion would make its own casts of these, after ours are in place.
            "cast_to_type" if let [value, model] = &args[..] => {
                cast(value.clone(), model.get_type(schema)?)
            }
            "try_cast_to_type" if let [value, model] = &args[..] => {
                try_cast(value.clone(), model.get_type(schema)?)
            }
            "nullif" if args.len() == 2 => {
                let (value, other) = (typed(args[0].clone())?, typed(args[1].clone())?);
                if value.data_type == other.data_type && value.data_type != INTERVAL {
                    return Ok(Transformed::no(func.call(args)));
                }
                let null = lit(ScalarValue::try_from(&value.data_type)?);
                when(compare(value.clone(), Operator::Eq, other)?, null).otherwise(value.value)?
            }
            _ => return Ok(Transformed::no(func.call(args))),
        },
        other => return Ok(Transformed::no(other)),
    }))
}

/// Some forms are written out with copies of an operand, which doubles at each level of nesting.
fn too_large(operand: &Expr) -> TreeNodeRecursion {
    const MOST_PARTS: usize = 5_000;
    match size(operand, MOST_PARTS) < MOST_PARTS {
        true => TreeNodeRecursion::Continue,
        false => TreeNodeRecursion::Stop,
    }
}

/// Numbers keep DataFusion's operator until `meanings`, as it finds their types much faster there.
fn calculate(left: Operand, operator: Operator, right: Operand) -> Result<Expr> {
    let Some(operation) = arithmetic::of(operator) else {
        return plan_err!("{operator} is not arithmetic");
    };
    let (wanted, result) = (operation.types)(&[left.data_type.clone(), right.data_type.clone()])?;
    let is_retyped = arithmetic::is_retyped(operator, &left.data_type, &right.data_type)
        || wanted.iter().chain([&result]).any(|it| matches!(it, DataType::Decimal256(..)));
    let (left, right) = (left.cast(&wanted[0])?, right.cast(&wanted[1])?);
    Ok(match is_retyped {
        true => operation.call(vec![left, right]),
        false => Expr::BinaryExpr(BinaryExpr::new(left.into(), operator, right.into())),
    })
}

/// DataFusion's `coalesce` becomes a CASE with two copies of each value. So a value that nests
/// others is computed once, along with what follows it.
fn first_present(mut values: Vec<Expr>) -> Expr {
    let is_coalesce =
        |it: &Expr| matches!(it, Expr::ScalarFunction(call) if call.name() == "coalesce");
    let is_large = |value: &Expr| {
        has(value, |it| {
            is_coalesce(it) && has(it, |inner| !std::ptr::eq(inner, it) && is_coalesce(inner))
        })
    };
    let Some(large) = values.iter().position(is_large).filter(|it| it + 1 < values.len()) else {
        return coalesce(values);
    };
    let rest = first_present(values.split_off(large + 1));
    let tail = OR_ELSE.call(values.pop().into_iter().chain([rest]).collect());
    coalesce(values.into_iter().chain([tail]).collect())
}

fn choose(Case { expr, when_then_expr, else_expr }: Case, schema: &DFSchema) -> Result<Case> {
    let typed = |values: Vec<Box<Expr>>| {
        values.into_iter().map(|it| Operand::new(*it, schema)).collect::<Result<_>>()
    };
    let (mut tests, mut results): (Vec<_>, Vec<_>) = when_then_expr.into_iter().unzip();
    let mut tested = None;
    if let Some(value) = expr {
        tests.insert(0, value);
        tests = Comparison::Equality.keys(typed(tests)?)?.into_iter().map(Box::new).collect();
        tested = Some(tests.remove(0));
    }
    results.extend(else_expr);
    let mut results = unify(typed(results)?, "CASE")?.0.into_iter().map(Box::new);
    let branches = tests.into_iter().zip(results.by_ref()).collect();
    Ok(Case::new(tested, branches, results.next()))
}

/// Casts values of which any one may be the result to one type, which it also returns.
pub(super) fn unify(
    values: Vec<Operand>,
    construct: &str,
) -> Result<(Vec<Expr>, Option<DataType>)> {
    let Some(kind) = kept_type(&values) else {
        if let Some((one, other)) = Operand::clash(&values) {
            return plan_err!("{construct} cannot mix {one} and {other}: cast one of them");
        }
        return Ok((values.into_iter().map(|it| it.value).collect(), None));
    };
    Ok((values.into_iter().map(|it| it.cast(&kind)).collect::<Result<_>>()?, Some(kind)))
}

pub(super) fn kept_type(values: &[Operand]) -> Option<DataType> {
    Some(match Operand::common_type(values)? {
        // A stored column of nanoseconds keeps them, unless a constant beside it is out of their reach.
        exact if is_in_nanoseconds(&exact) => {
            let fits = |value: &Operand| value.constant_as(&exact).is_none_or(|cast| cast.is_ok());
            if values.iter().all(fits) { exact } else { in_microseconds(&exact) }
        }
        wide if values.iter().any(|it| matches!(it.data_type, DataType::Decimal256(..))) => wide,
        other => at_most_38_digits(other),
    })
}
