//! Dates, times and intervals as 128-bit counts of nanoseconds, in which none of them overflows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
};
use chrono::{DateTime, NaiveDateTime};
use datafusion::common::{Result, exec_err};

use crate::types::{self, INTERVAL};

pub(crate) const MICROSECOND: i128 = 1_000;
pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = 86_400 * SECOND;
/// As intervals are compared.
pub(crate) const MONTH: i128 = 30 * DAY;
/// From 1970 to about the year 260,000, beyond which no date can be printed.
const REACH: u128 = 94_000_000 * DAY.unsigned_abs();

pub(crate) const TYPE: DataType = Decimal128(38, 0);

/// Since 1970 or since midnight, or an interval's length. An integer is taken as it is.
pub(crate) fn of(values: &ArrayRef) -> Result<Decimal128Array> {
    let counts: Decimal128Array = match values.data_type() {
        Interval(_) => {
            cast(values, &INTERVAL)?.as_primitive::<IntervalMonthDayNanoType>().unary(|it| {
                i128::from(it.months) * MONTH
                    + i128::from(it.days) * DAY
                    + i128::from(it.nanoseconds)
            })
        }
        Date32 => values.as_primitive::<Date32Type>().unary(|days| i128::from(days) * DAY),
        other => {
            let (unit, counts) = (unit(other), cast(values, &Int64)?);
            counts.as_primitive::<Int64Type>().unary(|count| i128::from(count) * unit)
        }
    };
    Ok(counts.with_data_type(TYPE))
}

/// The reverse of [`of`]. A date is the day that holds the moment; other types are rounded. An
/// interval gets days and no months.
pub(crate) fn into(counts: &Decimal128Array, to: &DataType) -> Result<ArrayRef> {
    let values = try_into(counts, to)?;
    match values.null_count() == counts.null_count() {
        true => Ok(values),
        false => exec_err!("a value is out of range for {}", describe(to)),
    }
}

/// As [`into`], with NULL for what does not fit.
pub(super) fn try_into(counts: &Decimal128Array, to: &DataType) -> Result<ArrayRef> {
    let counts =
        counts.unary_opt::<_, Decimal128Type>(|it| (it.unsigned_abs() < REACH).then_some(it));
    Ok(match to {
        Date32 => {
            Arc::new(counts.unary_opt::<_, Date32Type>(|it| it.div_euclid(DAY).try_into().ok()))
        }
        Date64 => cast(&try_into(&counts, &Date32)?, to)?,
        Time32(_) => cast(&try_into(&counts, &types::TIME)?, to)?,
        Interval(_) => Arc::new(counts.unary_opt::<_, IntervalMonthDayNanoType>(|it| {
            Some(IntervalMonthDayNano::new(
                0,
                (it / DAY).try_into().ok()?,
                (it % DAY).try_into().ok()?,
            ))
        })),
        _ => {
            let unit = unit(to);
            let rounded =
                |count: i128| ((count + count.signum() * (unit / 2)) / unit).try_into().ok();
            cast(&counts.unary_opt::<_, Int64Type>(rounded), to)?
        }
    })
}

pub(crate) fn to_datetime(count: i128) -> Option<NaiveDateTime> {
    let (seconds, rest) = (count.div_euclid(SECOND), count.rem_euclid(SECOND));
    Some(DateTime::from_timestamp(seconds.try_into().ok()?, rest.try_into().ok()?)?.naive_utc())
}

/// How many nanoseconds the type counts in.
pub(super) fn unit(data_type: &DataType) -> i128 {
    match data_type {
        Timestamp(unit, _) | Time32(unit) | Time64(unit) | Duration(unit) => match unit {
            TimeUnit::Second => SECOND,
            TimeUnit::Millisecond => 1_000 * MICROSECOND,
            TimeUnit::Microsecond => MICROSECOND,
            TimeUnit::Nanosecond => 1,
        },
        Date64 => 1_000 * MICROSECOND,
        _ => 1,
    }
}

/// The type's name, and its range if that may surprise.
pub(super) fn describe(data_type: &DataType) -> String {
    match data_type {
        Timestamp(TimeUnit::Nanosecond, _) => {
            "TIMESTAMP(9), which holds the years 1678 to 2261".to_owned()
        }
        other => types::name(other),
    }
}
