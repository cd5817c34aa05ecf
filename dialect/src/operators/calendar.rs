//! Arithmetic on dates, times and intervals, with PostgreSQL's types.
//!
//! DataFusion keeps a date plus hours a date, and gives a difference of timestamps a type of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, IntervalMonthDayNanoArray};
use arrow::compute::kernels::numeric;
use arrow::compute::try_binary;
use arrow::datatypes::DataType::{self, Date32, Float64, Int64};
use arrow::datatypes::{IntervalMonthDayNano as Interval, IntervalMonthDayNanoType};
use arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion::logical_expr::Operator::{self, Divide, Minus, Multiply, Plus};

use super::arithmetic::{failure, out_of_range};
use crate::casts::nanoseconds::{self, DAY, MICROSECOND, SECOND};
use crate::operation::Operand;
use crate::types::{Family, INTERVAL, TIME, TIMESTAMP, as_timestamp, common};

/// The types of the operands and of the result, if there is such an operator.
pub(super) fn operand_types(
    operator: Operator,
    left: &DataType,
    right: &DataType,
) -> Option<(DataType, DataType, DataType)> {
    use Family::{Interval, Moment, Null, Number, Text, Time};
    let is_date = |it: &DataType| matches!(it, Date32 | DataType::Date64);
    Some(match (Family::of(left), operator, Family::of(right)) {
        (Moment, Plus | Minus, Number) if is_date(left) && right.is_integer() => {
            (Date32, Int64, Date32)
        }
        (Moment, Plus, Null) if is_date(left) => (Date32, Int64, Date32),
        (Moment, Minus, Moment | Text | Null) | (Text | Null, Minus, Moment) => {
            let moment = if Family::of(left) == Moment { left } else { right };
            match common(left, right).unwrap_or(moment.clone()) {
                date if is_date(&date) => (Date32, Date32, Int64),
                _ if Family::of(left) == Family::of(right) => {
                    (left.clone(), right.clone(), INTERVAL)
                }
                timestamp => (as_timestamp(&timestamp), as_timestamp(&timestamp), INTERVAL),
            }
        }
        (Moment, Plus, Time) if is_date(left) => (Date32, TIME, TIMESTAMP),
        (Moment, Plus, Text) if is_date(left) => return None,
        (Moment, Plus | Minus, Interval | Text | Null) => {
            (as_timestamp(left), INTERVAL, as_timestamp(left))
        }
        (Time, Minus, Time) => (TIME, TIME, INTERVAL),
        (Time, Plus | Minus, Interval | Null) => (TIME, INTERVAL, TIME),
        (Interval, Plus | Minus, Interval | Text | Null)
        | (Text | Null, Plus | Minus, Interval) => (INTERVAL, INTERVAL, INTERVAL),
        (Interval, Multiply | Divide, Number | Null) => (INTERVAL, Float64, INTERVAL),
        (first, Plus | Multiply, second) if is_reversed(first, second) => {
            let (right, left, result) = operand_types(operator, right, left)?;
            (left, right, result)
        }
        _ => return None,
    })
}

/// Whether an operator that commutes is defined with its operands the other way round.
fn is_reversed(left: Family, right: Family) -> bool {
    let rank = |family| {
        [Family::Interval, Family::Time, Family::Moment].iter().position(|it| *it == family)
    };
    rank(left) < rank(right)
}

pub(super) fn compute(
    operator: Operator,
    left: &Operand,
    right: &Operand,
    result: &DataType,
) -> Result<ArrayRef> {
    let families = (Family::of(left.values.data_type()), Family::of(right.values.data_type()));
    if is_reversed(families.0, families.1) {
        return compute(operator, right, left, result);
    }
    let sign = if operator == Minus { -1 } else { 1 };
    let exactly = |combine: &dyn Fn(i128, i128) -> i128| {
        let operands = Operand::spread(&[left.clone(), right.clone()])?;
        let (left, right) = (nanoseconds::of(&operands[0])?, nanoseconds::of(&operands[1])?);
        let combined = arrow::compute::binary(&left, &right, combine)?;
        nanoseconds::into(&combined, result).map_err(|_| out_of_range(result))
    };
    match families {
        (Family::Moment | Family::Interval, Family::Interval) => {
            let kernel = if operator == Plus { numeric::add } else { numeric::sub };
            kernel(left, right).map_err(|error| failure(error, result))
        }
        (Family::Interval, _) => {
            scale(operator, left, right).map_err(|error| failure(error, result))
        }
        (Family::Moment, Family::Number) => exactly(&|date, days| date + sign * days * DAY),
        (Family::Moment, Family::Moment) if *result == Int64 => {
            exactly(&|later, earlier| (later - earlier) / DAY)
        }
        // Whole days and months leave a time of day as it is.
        (Family::Time, Family::Interval) => {
            exactly(&|time, span| (time + sign * span).rem_euclid(DAY))
        }
        _ => exactly(&|left, right| left + sign * right),
    }
}

fn scale(
    operator: Operator,
    intervals: &Operand,
    factors: &Operand,
) -> Result<ArrayRef, ArrowError> {
    let operands = Operand::spread(&[intervals.clone(), factors.clone()])?;
    let intervals = operands[0].as_primitive::<IntervalMonthDayNanoType>();
    let factors: &Float64Array = operands[1].as_primitive();
    let scaled: IntervalMonthDayNanoArray = try_binary(intervals, factors, |interval, factor| {
        let scaled = match operator {
            Divide if factor == 0.0 => return Err(ArrowError::DivideByZero),
            Divide => scaled(interval, |field| field / factor),
            _ => scaled(interval, |field| field * factor),
        };
        scaled.ok_or_else(|| ArrowError::ArithmeticOverflow(String::new()))
    })?;
    Ok(Arc::new(scaled))
}

/// A fraction of a month becomes days, and one of a day becomes time. Both engines round the days
/// and the seconds that are carried to six places.
#[expect(clippy::cast_possible_truncation, reason = "the floats are whole, and are checked below")]
fn scaled(interval: Interval, scale: impl Fn(f64) -> f64) -> Option<Interval> {
    const SECONDS_IN_DAY: f64 = (DAY / SECOND) as f64;
    let to_six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let whole = |value: f64| value.is_finite().then_some(value as i128);
    let (months, days) = (scale(interval.months.into()), scale(interval.days.into()));
    let carried_days = to_six_places(months.fract() * 30.0);
    let seconds = to_six_places((days.fract() + carried_days.fract()) * SECONDS_IN_DAY);
    let days = days.trunc() + carried_days.trunc() + (seconds / SECONDS_IN_DAY).trunc();
    let microseconds = scale(interval.nanoseconds as f64 / 1e3) + seconds % SECONDS_IN_DAY * 1e6;
    Some(Interval::new(
        whole(months.trunc())?.try_into().ok()?,
        whole(days)?.try_into().ok()?,
        whole(microseconds.round_ties_even())?.checked_mul(MICROSECOND)?.try_into().ok()?,
    ))
}
