//! Reads and writes temporal values, whatever their unit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use chrono::{DateTime, Months, NaiveDateTime, TimeDelta};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

/// In nanoseconds, as are the others.
pub(super) const SECOND: i64 = 1_000_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

#[derive(Clone, Copy)]
pub(super) enum Value {
    /// A date or a timestamp.
    Moment(NaiveDateTime),
    /// Nanoseconds since midnight.
    Time(i64),
    Interval(IntervalMonthDayNano),
}

pub(super) fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a date, a timestamp or an interval is out of range")
}

/// The nanoseconds in one step of the integer that holds a value of this type.
fn tick(data_type: &DataType) -> i64 {
    use DataType::{Date32, Duration, Time32, Time64, Timestamp};
    match data_type {
        Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => match unit {
            TimeUnit::Second => SECOND,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        },
        Date32 => DAY,
        // `to_unixtime` gives plain seconds.
        _ => SECOND,
    }
}

/// Since 1970 or since midnight. Not for intervals.
pub(super) fn read_nanoseconds(array: &ArrayRef) -> Result<Vec<Option<i128>>> {
    let (tick, ticks) = (i128::from(tick(array.data_type())), cast(array, &DataType::Int64)?);
    let ticks = ticks.as_primitive::<Int64Type>().iter();
    Ok(ticks.map(|count| Some(i128::from(count?) * tick)).collect())
}

/// Drops what is finer than the type's unit.
pub(super) fn write_nanoseconds(values: Vec<Option<i128>>, to: &DataType) -> Result<ArrayRef> {
    let tick = i128::from(tick(to));
    let count = |value: i128| i64::try_from(value.div_euclid(tick)).map_err(|_| out_of_range());
    let ticks = values.into_iter().map(|it| it.map(count).transpose());
    let mut ticks: ArrayRef = Arc::new(Int64Array::from(ticks.collect::<Result<Vec<_>>>()?));
    if matches!(to, DataType::Date32 | DataType::Time32(_)) {
        ticks = cast(&ticks, &DataType::Int32)?;
    }
    Ok(cast(&ticks, to)?)
}

pub(super) fn read(array: &ArrayRef) -> Result<Vec<Option<Value>>> {
    if let Some(intervals) = array.as_primitive_opt::<IntervalMonthDayNanoType>() {
        return Ok(intervals.iter().map(|it| it.map(Value::Interval)).collect());
    }
    let value = |nanoseconds: i128| match array.data_type() {
        DataType::Time32(_) | DataType::Time64(_) => nanoseconds.try_into().ok().map(Value::Time),
        DataType::Duration(_) => {
            let (days, time) = (nanoseconds / i128::from(DAY), nanoseconds % i128::from(DAY));
            let (days, time) = (days.try_into().ok()?, time.try_into().ok()?);
            Some(Value::Interval(IntervalMonthDayNano::new(0, days, time)))
        }
        _ => moment(nanoseconds).map(Value::Moment),
    };
    let values = read_nanoseconds(array)?.into_iter();
    values.map(|it| it.map(|it| value(it).ok_or_else(out_of_range)).transpose()).collect()
}

pub(super) fn moment(nanoseconds: i128) -> Option<NaiveDateTime> {
    let seconds = nanoseconds.div_euclid(SECOND.into()).try_into().ok()?;
    let fraction = nanoseconds.rem_euclid(SECOND.into()).try_into().ok()?;
    DateTime::from_timestamp(seconds, fraction).map(|it| it.naive_utc())
}

pub(super) fn nanoseconds(moment: NaiveDateTime) -> i128 {
    let moment = moment.and_utc();
    i128::from(moment.timestamp()) * i128::from(SECOND)
        + i128::from(moment.timestamp_subsec_nanos())
}

pub(super) fn since_midnight(moment: NaiveDateTime) -> i64 {
    let moment = moment.and_utc();
    moment.timestamp().rem_euclid(DAY / SECOND) * SECOND
        + i64::from(moment.timestamp_subsec_nanos())
}

/// Months first, then days, then time.
pub(super) fn add(moment: NaiveDateTime, interval: IntervalMonthDayNano) -> Option<NaiveDateTime> {
    let months = Months::new(interval.months.unsigned_abs());
    let moment = match interval.months < 0 {
        true => moment.checked_sub_months(months),
        false => moment.checked_add_months(months),
    };
    moment?
        .checked_add_signed(TimeDelta::try_days(interval.days.into())?)?
        .checked_add_signed(TimeDelta::nanoseconds(interval.nanoseconds))
}
