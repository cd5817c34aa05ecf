//! `date_trunc`, `date_bin` and `time_bucket`. Each gives the type that it was given, though the first
//! two give a timestamp for a date.

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use chrono::{Datelike, NaiveDate, NaiveDateTime};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ReturnFieldArgs;

use super::fields::Field;
use super::value::{self, DAY, out_of_range, read_nanoseconds, write_nanoseconds};
use crate::functions::call::{Call, Compiled};
use crate::functions::define::Function;
use crate::functions::kinds::{interval, text, time_of_day, timestamp};

/// 1970-01-05.
const A_MONDAY: i64 = 4 * DAY;
const MONDAY_OF_2000: i64 = 10_959 * DAY;

pub(super) fn all() -> [Function; 3] {
    let of_source = |call: &ReturnFieldArgs| Ok(call.arg_fields[1].data_type().clone());
    let date = |given: &DataType| (*given == DataType::Date32).then_some(DataType::Date32);
    [
        Function::named("date_trunc")
            .takes(&[text, timestamp])
            .takes(&[text, time_of_day])
            .takes(&[text, interval])
            .gives_by(of_source)
            .runs(truncate),
        Function::named("date_bin")
            .takes_optional(&[interval, timestamp], &[timestamp])
            .takes_optional(&[interval, time_of_day], &[time_of_day])
            .gives_by(of_source)
            .runs(bin),
        Function::named("time_bucket")
            .takes_optional(&[interval, date], &[date])
            .takes_optional(&[interval, timestamp], &[timestamp])
            .gives_by(of_source)
            .runs(bin),
    ]
}

fn truncate(call: &Call) -> Result<ArrayRef> {
    let (name, mut fields) = (call.texts(0)?, Compiled::new());
    let mut field = |name| fields.get(name, || Field::named(name)).copied();
    let source = call.type_of(1);
    let refusal = |name| exec_datafusion_err!("date_trunc cannot cut this {source} to '{name}'");
    if let DataType::Interval(_) = source {
        let value = call.values::<IntervalMonthDayNanoType>(1)?;
        return call.each_value::<IntervalMonthDayNanoType>(|row| {
            let (name, value) = (name(row)?, value(row)?);
            Some(field(name).and_then(|it| of_interval(it, value).ok_or_else(|| refusal(name))))
        });
    }
    let values = read_nanoseconds(&call.array(1)?)?;
    let has_date = matches!(source, DataType::Timestamp(..));
    let cut = call.collect(|row| {
        let (name, value) = (name(row)?, values[row]?);
        Some(field(name).and_then(|field| match field.length() {
            Some(length) => Ok(floor(value, length.into(), 0)),
            None => of_date(field, value).filter(|_| has_date).ok_or_else(|| refusal(name)),
        }))
    })?;
    write_nanoseconds(cut, source)
}

fn floor(value: i128, length: i128, origin: i128) -> i128 {
    value - (value - origin).rem_euclid(length)
}

fn of_date(field: Field, value: i128) -> Option<i128> {
    let months = match field {
        Field::Day => return Some(floor(value, DAY.into(), 0)),
        Field::Week => return Some(floor(value, (7 * DAY).into(), A_MONDAY.into())),
        _ => field.months()?,
    };
    let month = month_number(value::moment(value)?);
    let month = month - month.rem_euclid(months);
    let first =
        NaiveDate::from_ymd_opt(month.div_euclid(12), month.rem_euclid(12).unsigned_abs() + 1, 1);
    Some(value::nanoseconds(first?.into()))
}

pub(super) fn month_number(moment: NaiveDateTime) -> i32 {
    moment.year() * 12 + moment.month0().cast_signed()
}

fn of_interval(field: Field, value: IntervalMonthDayNano) -> Option<IntervalMonthDayNano> {
    if let Some(length) = field.months() {
        return Some(IntervalMonthDayNano::new(value.months / length * length, 0, 0));
    }
    let nanoseconds = match field {
        Field::Day => 0,
        _ => value.nanoseconds - value.nanoseconds % field.length()?,
    };
    Some(IntervalMonthDayNano { nanoseconds, ..value })
}

/// Without an origin, `date_bin` counts from 1970, or from midnight. `time_bucket` counts from the first
/// Monday of 2000, and its months start on the 1st.
fn bin(call: &Call) -> Result<ArrayRef> {
    let stride = call.values::<IntervalMonthDayNanoType>(0)?;
    let values = read_nanoseconds(&call.array(1)?)?;
    let is_bucket = call.name == "time_bucket";
    let origins = match call.count() {
        3 => read_nanoseconds(&call.array(2)?)?,
        _ => vec![Some(if is_bucket { MONDAY_OF_2000.into() } else { 0 }); call.rows],
    };
    let has_date = matches!(call.type_of(1), DataType::Timestamp(..) | DataType::Date32);
    let binned = call.collect(|row| {
        let (stride, value, origin) = (stride(row)?, values[row]?, origins[row]?);
        let length = i128::from(stride.days) * i128::from(DAY) + i128::from(stride.nanoseconds);
        Some(match (stride.months, length) {
            (0, 1..) if has_date => Ok(floor(value, length, origin)),
            (0, 1..) => Ok(floor(value, length, origin).rem_euclid(DAY.into())),
            (1.., 0) if has_date => {
                let origin = if is_bucket { of_date(Field::Month, origin) } else { Some(origin) };
                origin.and_then(|it| by_months(value, stride.months, it)).ok_or_else(out_of_range)
            }
            _ => {
                exec_err!(
                    "{} takes a positive stride: of days and time, or of months alone",
                    call.name
                )
            }
        })
    })?;
    write_nanoseconds(binned, call.type_of(1))
}

fn by_months(value: i128, months: i32, origin: i128) -> Option<i128> {
    let (value, origin) = (value::moment(value)?, value::moment(origin)?);
    let start = |months| value::add(origin, IntervalMonthDayNano::new(months, 0, 0));
    let apart = month_number(value) - month_number(origin);
    let apart = apart.checked_sub(apart.rem_euclid(months))?;
    let start =
        start(apart).filter(|it| *it <= value).or_else(|| start(apart.checked_sub(months)?));
    start.map(value::nanoseconds)
}
