//! Arithmetic that fails where DataFusion's wraps round (apache/datafusion#13784, #24683).
//!
//! A division of decimals gives a DOUBLE, as in DuckDB. DataFusion's cuts off after four more digits.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, Decimal128Type, Decimal256Type,
    Float64Type, Int64Type,
};
use arrow::error::ArrowError;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::Operator;

use super::calendar;
use crate::casts::{cast, one_nan};
use crate::operation::{Nulls, Operand, Operation, Typing};
use crate::types::{self, Family, at_most_38_digits, common, digits};

macro_rules! binary {
    ($($item:ident: $name:literal, $symbol:literal, $operator:ident, $types:ident, $run:ident;)*) => {$(
        pub(crate) static $item: Operation = Operation {
            name: $name,
            symbol: Some($symbol),
            types: |operands| {
                let [left, right] = take_function_args($name, operands)?;
                $types(Operator::$operator, left, right)
            },
            nulls: Nulls::WithAnyOperand,
            run: |operands, result| $run(Operator::$operator, &operands[0], &operands[1], result),
        };
    )*

        pub(crate) static ALL: &[(Operator, &Operation)] = &[$((Operator::$operator, &$item),)*];
    };
}

binary! {
    ADD: "checked_add", "+", Plus, operand_types, compute;
    SUBTRACT: "checked_subtract", "-", Minus, operand_types, compute;
    MULTIPLY: "checked_multiply", "*", Multiply, operand_types, compute;
    DIVIDE: "checked_divide", "/", Divide, operand_types, compute;
    REMAINDER: "checked_remainder", "%", Modulo, operand_types, compute;
    SHIFT_LEFT: "checked_shift_left", "<<", BitwiseShiftLeft, shift_types, shift;
    SHIFT_RIGHT: "checked_shift_right", ">>", BitwiseShiftRight, shift_types, shift;
}

/// The function for an operator, if it has one.
pub(crate) fn of(operator: Operator) -> Option<&'static Operation> {
    ALL.iter().find(|(it, _)| *it == operator).map(|(_, operation)| *operation)
}

pub(crate) static NEGATE: Operation = Operation {
    name: "checked_negate",
    symbol: None,
    types: |operands| {
        let [operand] = take_function_args("-", operands)?;
        let operand = match Family::of(operand) {
            Family::Null => Int64,
            Family::Number => operand.clone(),
            Family::Interval => types::INTERVAL,
            _ => return plan_err!("a {} has no negative", types::name(operand)),
        };
        Ok((vec![operand.clone()], operand))
    },
    nulls: Nulls::WithAnyOperand,
    run: |operands, result| {
        numeric::neg(&operands[0].values).map(one_nan).map_err(|error| failure(error, result))
    },
};

/// Whether DataFusion would give the operation another type than ours, or none.
pub(crate) fn is_retyped(operator: Operator, left: &DataType, right: &DataType) -> bool {
    let either = |is_it: fn(&DataType) -> bool| is_it(left) || is_it(right);
    operator.is_numerical_operators()
        && (either(|it| Family::of(it).is_temporal())
            || operator == Operator::Divide
                && common(left, right).is_some_and(|it| it.is_decimal()))
}

fn operand_types(operator: Operator, left: &DataType, right: &DataType) -> Result<Typing> {
    let numbers = match common(left, right) {
        Some(Null) => Some((Int64, Int64, Int64)),
        Some(both) if both.is_numeric() => number_types(operator, left, right, both),
        _ => None,
    };
    match numbers.or_else(|| calendar::operand_types(operator, left, right)) {
        Some((left, right, result)) => Ok((vec![left, right], result)),
        None => no_such_operator(operator, left, right),
    }
}

fn no_such_operator<T>(operator: Operator, left: &DataType, right: &DataType) -> Result<T> {
    plan_err!("there is no operator {} {operator} {}", types::name(left), types::name(right))
}

fn number_types(
    operator: Operator,
    left: &DataType,
    right: &DataType,
    both: DataType,
) -> Option<(DataType, DataType, DataType)> {
    if !both.is_decimal() {
        // As in PostgreSQL, which has no remainder of floats.
        let widens = (left.is_decimal() || right.is_decimal()) && operator != Operator::Modulo;
        let both = if widens { Float64 } else { both };
        return Some((both.clone(), both.clone(), both));
    }
    let of = |operand: &DataType| digits(operand).or(digits(&both));
    let ((left_whole, left_scale), (right_whole, right_scale)) = (of(left)?, of(right)?);
    let (left, right) =
        (types::decimal(left_whole, left_scale), types::decimal(right_whole, right_scale));
    let exact = match operator {
        Operator::Divide => return Some((left, right, Float64)),
        Operator::Multiply => {
            let scale = left_scale.checked_add(right_scale).filter(|scale| *scale <= 76)?;
            types::decimal(left_whole + right_whole + 1, scale)
        }
        Operator::Modulo => {
            types::decimal(left_whole.min(right_whole), left_scale.max(right_scale))
        }
        _ => types::decimal(left_whole.max(right_whole) + 1, left_scale.max(right_scale)),
    };
    let is_wide = |operand: &DataType| matches!(operand, Decimal256(..));
    let result = if is_wide(&left) || is_wide(&right) { exact } else { at_most_38_digits(exact) };
    Some((left, right, result))
}

fn compute(
    operator: Operator,
    left: &Operand,
    right: &Operand,
    result: &DataType,
) -> Result<ArrayRef> {
    let (left_type, right_type) = (left.values.data_type(), right.values.data_type());
    if !(left_type.is_numeric() && right_type.is_numeric()) {
        return calendar::compute(operator, left, right, result);
    }
    if left_type.is_decimal() {
        return match operator {
            Operator::Divide => divide_decimals(left, right),
            _ => compute_decimals(operator, left, right, result),
        };
    }
    kernel(operator, left, right).map(one_nan).map_err(|error| failure(error, result))
}

fn kernel(operator: Operator, left: &Operand, right: &Operand) -> Result<ArrayRef, ArrowError> {
    match operator {
        Operator::Plus => numeric::add(left, right),
        Operator::Minus => numeric::sub(left, right),
        Operator::Multiply => numeric::mul(left, right),
        Operator::Divide => numeric::div(left, right),
        _ => numeric::rem(left, right),
    }
}

fn compute_decimals(
    operator: Operator,
    left: &Operand,
    right: &Operand,
    result: &DataType,
) -> Result<ArrayRef> {
    let is_narrow = |it: &DataType| matches!(it, Decimal128(..));
    let are_narrow =
        [left.values.data_type(), right.values.data_type(), result].into_iter().all(is_narrow);
    // A step on the way may overflow 128 bits although the result does not.
    let values = match are_narrow.then(|| kernel(operator, left, right)) {
        Some(Ok(values)) => Ok(values),
        _ => kernel(operator, &widened(left)?, &widened(right)?),
    };
    let values = values.map_err(|error| failure(error, result))?;
    // Arrow checks only that a value fits its bits, and would print one of 39 digits with 38.
    let checked = match values.data_type() {
        Decimal128(DECIMAL128_MAX_PRECISION, _) => values
            .as_primitive::<Decimal128Type>()
            .validate_decimal_precision(DECIMAL128_MAX_PRECISION),
        Decimal256(DECIMAL256_MAX_PRECISION, _) => values
            .as_primitive::<Decimal256Type>()
            .validate_decimal_precision(DECIMAL256_MAX_PRECISION),
        _ => Ok(()),
    };
    checked.map_err(|error| failure(error, result))?;
    cast(&values, result).map_err(|_| out_of_range(result))
}

fn widened(decimals: &Operand) -> Result<Operand> {
    Ok(match *decimals.values.data_type() {
        Decimal128(precision, scale) => {
            decimals.with(cast(&decimals.values, &Decimal256(precision, scale))?)
        }
        _ => decimals.clone(),
    })
}

fn divide_decimals(left: &Operand, right: &Operand) -> Result<ArrayRef> {
    let as_float = |it: &Operand| cast(&it.values, &Float64).map(|floats| it.with(floats));
    let quotients = numeric::div(&as_float(left)?, &as_float(right)?)?;
    // No quotient of decimals is too large for a float, so only a zero gives one that is not finite.
    let floats = quotients.as_primitive::<Float64Type>();
    match floats.iter().flatten().all(f64::is_finite) {
        true => Ok(quotients),
        false => exec_err!("division by zero"),
    }
}

fn shift_types(operator: Operator, left: &DataType, right: &DataType) -> Result<Typing> {
    match common(left, right) {
        Some(Null) => Ok((vec![Int64; 2], Int64)),
        Some(both) if both.is_integer() => Ok((vec![both.clone(); 2], both)),
        _ => no_such_operator(operator, left, right),
    }
}

/// Refuses the shifts on which PostgreSQL and DuckDB disagree.
fn shift(
    operator: Operator,
    left: &Operand,
    right: &Operand,
    result: &DataType,
) -> Result<ArrayRef> {
    let bits = result.primitive_width().unwrap_or_default() as i64 * 8;
    let operands = Operand::spread(&[left.clone(), right.clone()])?;
    let (values, counts) = (cast(&operands[0], &Int64)?, cast(&operands[1], &Int64)?);
    let (values, counts) = (values.as_primitive::<Int64Type>(), counts.as_primitive::<Int64Type>());
    let shifted: Result<Int64Array, _> = try_binary(values, counts, |value, count| {
        let shifted = match operator {
            _ if !(0..bits).contains(&count) => None,
            Operator::BitwiseShiftLeft => i64::try_from(i128::from(value) << count).ok(),
            _ => Some(value >> count),
        };
        shifted.ok_or_else(|| ArrowError::ArithmeticOverflow(String::new()))
    });
    let shifted: ArrayRef = Arc::new(shifted.map_err(|error| failure(error, result))?);
    cast(&shifted, result).map_err(|_| out_of_range(result))
}

pub(super) fn failure(error: ArrowError, result: &DataType) -> DataFusionError {
    match error {
        ArrowError::DivideByZero => exec_datafusion_err!("division by zero"),
        _ => out_of_range(result),
    }
}

pub(super) fn out_of_range(result: &DataType) -> DataFusionError {
    exec_datafusion_err!("overflow: the result is out of range for {}", types::name(result))
}
