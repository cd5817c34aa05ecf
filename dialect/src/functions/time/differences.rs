//! How far apart two moments are: `date_diff`, `date_sub` and `age`.

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use chrono::{Datelike, NaiveDateTime};
use datafusion::common::{Result, exec_datafusion_err};

use super::fields::Field;
use super::truncate::month_number;
use super::value::{
    self, DAY, SECOND, nanoseconds, out_of_range, read_nanoseconds, since_midnight,
};
use crate::functions::call::{Call, Compiled};
use crate::functions::define::Function;
use crate::functions::kinds::{text, time_of_day, timestamp};
use crate::types::INTERVAL;

type Count = fn(Field, NaiveDateTime, NaiveDateTime) -> Option<i128>;

pub(super) fn all() -> [Function; 3] {
    let counter = |name, count: Count| {
        let counter = Function::named(name).takes(&[text, timestamp, timestamp]);
        let counter = counter.takes(&[text, time_of_day, time_of_day]).gives(DataType::Int64);
        counter.runs(move |call| counted(call, count))
    };
    [
        counter("date_diff", boundaries),
        counter("date_sub", whole_units),
        Function::named("age").takes(&[timestamp, timestamp]).gives(INTERVAL).runs(|call| {
            let (ends, starts) = (moments(call, 0)?, moments(call, 1)?);
            call.each_value::<IntervalMonthDayNanoType>(|row| {
                Some(Ok(age(starts[row]?, ends[row]?)))
            })
        }),
    ]
}

pub(super) fn moments(call: &Call, argument: usize) -> Result<Vec<Option<NaiveDateTime>>> {
    let moment = |count| value::moment(count).ok_or_else(out_of_range);
    read_nanoseconds(&call.array(argument)?)?
        .into_iter()
        .map(|it| it.map(moment).transpose())
        .collect()
}

fn counted(call: &Call, count: Count) -> Result<ArrayRef> {
    let (name, starts, ends) = (call.texts(0)?, moments(call, 1)?, moments(call, 2)?);
    let (mut fields, has_date) =
        (Compiled::new(), matches!(call.type_of(1), DataType::Timestamp(..)));
    call.each::<Int64Array, _>(|row| {
        let (name, start, end) = (name(row)?, starts[row]?, ends[row]?);
        Some(fields.get(name, || Field::named(name)).and_then(|&field| {
            let count = count(field, start, end).filter(|_| has_date || field.length().is_some());
            let count = count.ok_or_else(|| {
                exec_datafusion_err!("{} cannot count these in '{name}'", call.name)
            })?;
            count.try_into().map_err(|_| out_of_range())
        }))
    })
}

/// In nanoseconds.
fn length(field: Field) -> Option<i128> {
    let length = match field {
        Field::Day | Field::DayOfWeek | Field::IsoDayOfWeek | Field::DayOfYear | Field::Julian => {
            DAY
        }
        Field::Week | Field::YearWeek => 7 * DAY,
        Field::Epoch => SECOND,
        other => other.length()?,
    };
    Some(length.into())
}

/// How many units begin after `start`, up to `end`. A week is any seven days.
fn boundaries(field: Field, start: NaiveDateTime, end: NaiveDateTime) -> Option<i128> {
    let number = |moment: NaiveDateTime| match (field, field.months()) {
        (Field::IsoYear, _) => Some(moment.iso_week().year().into()),
        (_, Some(months)) => Some(month_number(moment).div_euclid(months).into()),
        _ => Some(nanoseconds(moment).div_euclid(length(field)?.min(DAY.into()))),
    };
    let count: i128 = number(end)? - number(start)?;
    Some(if matches!(field, Field::Week | Field::YearWeek) { count / 7 } else { count })
}

/// A month from the 31st is whole on the last day of a shorter one.
fn whole_units(field: Field, start: NaiveDateTime, end: NaiveDateTime) -> Option<i128> {
    if start > end {
        return whole_units(field, end, start).map(|count| -count);
    }
    let Some(months) = field.months() else {
        return Some((nanoseconds(end) - nanoseconds(start)) / length(field)?);
    };
    let apart = month_number(end) - month_number(start);
    let is_short = value::add(start, IntervalMonthDayNano::new(apart, 0, 0))? > end;
    Some(((apart - i32::from(is_short)) / months).into())
}

/// Subtracts field by field. A borrowed month is as long as the earlier moment's.
fn age(start: NaiveDateTime, end: NaiveDateTime) -> IntervalMonthDayNano {
    if start > end {
        return age(end, start).wrapping_neg();
    }
    let time = since_midnight(end) - since_midnight(start);
    let days = end.day().cast_signed() - start.day().cast_signed() - i32::from(time < 0);
    let borrowed = if days < 0 { start.num_days_in_month().into() } else { 0 };
    let months = month_number(end) - month_number(start) - i32::from(days < 0);
    IntervalMonthDayNano::new(months, days + borrowed, time.rem_euclid(DAY))
}
