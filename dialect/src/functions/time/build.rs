//! The functions that make a date, a time or a timestamp out of text or numbers.

use arrow::array::ArrayRef;
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, Time64NanosecondType, TimeUnit, TimestampMicrosecondType,
};
use datafusion::common::{Result, exec_err};

use super::parse::Pattern;
use super::value::{self, HOUR, MINUTE, out_of_range, write_nanoseconds};
use crate::functions::call::{Call, Compiled};
use crate::functions::define::Function;
use crate::functions::kinds::{double, integer, text, timestamp, zoned_timestamp};
use crate::types::TIMESTAMP;

pub(super) fn all() -> Vec<Function> {
    let instant = |given: &DataType| timestamp(given).map(|_| zoned_timestamp());
    let written = |given: &DataType| text(given).map(|_| zoned_timestamp());
    let any = |given: &DataType| Some(given.clone());
    let small = |given: &DataType| integer(given).map(|_| DataType::Int32);
    let reader = |name| {
        let reader = Function::named(name).takes_many(&[text, text]);
        reader.runs(|call| if call.count() > 1 { by_patterns(call) } else { call.stock() })
    };
    let mut all = vec![
        reader("to_timestamp")
            .takes(&[instant])
            .takes(&[double])
            .gives(zoned_timestamp())
            .runs(to_timestamp),
        reader("to_date").takes(&[any]),
        reader("to_timestamp_nanos").takes(&[any]),
        Function::named("epoch_us")
            .takes(&[timestamp])
            .gives(DataType::Int64)
            .runs(|call| since_1970(call, 1_000)),
        Function::named("epoch_ms")
            .takes(&[timestamp])
            .takes(&[integer])
            .gives_by(|call| {
                Ok(if call.arg_fields[0].data_type().is_numeric() {
                    TIMESTAMP
                } else {
                    DataType::Int64
                })
            })
            .runs(|call| since_1970(call, 1_000_000)),
        Function::named("make_date").takes(&[small, small, small]),
        Function::named("make_time")
            .takes(&[integer, integer, double])
            .gives(DataType::Time64(TimeUnit::Nanosecond))
            .runs(make_time),
    ];
    let coarse =
        ["to_timestamp_seconds", "to_timestamp_millis", "to_timestamp_micros", "to_unixtime"];
    all.extend(coarse.map(|name| reader(name).takes(&[written]).takes(&[any])));
    all
}

/// The first of the patterns that fits is used.
fn by_patterns(call: &Call) -> Result<ArrayRef> {
    let text = call.texts(0)?;
    let patterns = (1..call.count()).map(|index| call.texts(index)).collect::<Result<Vec<_>>>()?;
    let mut compiled = Compiled::new();
    let values = call.collect(|row| {
        let (text, mut tried) = (text(row)?, None);
        for source in patterns.iter().filter_map(|pattern| pattern(row)) {
            match compiled.get(source, || Pattern::new(source)).map(|it| it.read(text)) {
                Ok(Some((moment, _))) if *call.result_type() == DataType::Date32 => {
                    return Some(Ok(value::nanoseconds(moment)));
                }
                Ok(Some((moment, offset))) => {
                    let moment = moment.checked_sub_signed(offset).ok_or_else(out_of_range);
                    return Some(moment.map(value::nanoseconds));
                }
                Ok(None) => tried = Some(source),
                Err(error) => return Some(Err(error)),
            }
        }
        tried.map(|pattern| exec_err!("{} cannot read '{text}' as '{pattern}'", call.name))
    })?;
    write_nanoseconds(values, call.result_type())
}

/// Makes a number of `unit`s of a timestamp, or a timestamp of such a number.
fn since_1970(call: &Call, unit: i128) -> Result<ArrayRef> {
    if let Ok(count) = call.values::<Int64Type>(0) {
        let counts = (0..call.rows).map(|row| Some(i128::from(count(row)?) * unit));
        return write_nanoseconds(counts.collect(), &TIMESTAMP);
    }
    let values = value::read_nanoseconds(&call.array(0)?)?;
    call.each_value::<Int64Type>(|row| {
        // It rounds a half away from zero.
        let count = (values[row]? + values[row]?.signum() * unit / 2) / unit;
        Some(count.try_into().map_err(|_| out_of_range()))
    })
}

fn to_timestamp(call: &Call) -> Result<ArrayRef> {
    match call.type_of(0) {
        DataType::Timestamp(..) => call.array(0),
        DataType::Float64 => {
            let seconds = call.values::<Float64Type>(0)?;
            call.each_value::<TimestampMicrosecondType>(|row| Some(microseconds(seconds(row)?)))
        }
        _ => by_patterns(call),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "it is whole, and in range")]
fn microseconds(seconds: f64) -> Result<i64> {
    let count = (seconds * 1e6).round_ties_even();
    if count.abs() < 8e18 { Ok(count as i64) } else { Err(out_of_range()) }
}

fn make_time(call: &Call) -> Result<ArrayRef> {
    let (hour, minute) = (call.values::<Int64Type>(0)?, call.values::<Int64Type>(1)?);
    let second = call.values::<Float64Type>(2)?;
    call.each_value::<Time64NanosecondType>(|row| {
        let (hour, minute, second) = (hour(row)?, minute(row)?, second(row)?);
        Some(match (hour, minute, microseconds(second)) {
            (0..24, 0..60, Ok(microseconds @ 0..60_000_000)) => {
                Ok(hour * HOUR + minute * MINUTE + microseconds * 1000)
            }
            _ => exec_err!("{hour}:{minute}:{second} is not a time of day"),
        })
    })
}
