//! `AT TIME ZONE`, which turns an instant into a zone's local time, and a local time into an instant.
//!
//! DataFusion only relabels an instant, so a cast of it gives UTC (apache/datafusion#25165).

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::DataType::{self, Timestamp, Utf8View};
use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};

use super::{Nulls, Operand, Operation, Typing};
use crate::casts::nanoseconds::{self, SECOND};
use crate::types::{self, Family, UTC, as_timestamp};

/// The zone database lists changes of offset up to this year.
const LAST_LISTED_YEAR: i32 = 2099;

/// Both engines have it under this name too, with the zone first.
pub(crate) static AT_TIME_ZONE: Operation = Operation {
    name: "timezone",
    symbol: None,
    types: operand_types,
    nulls: Nulls::WithAnyOperand,
    run,
};

fn operand_types(operands: &[DataType]) -> Result<Typing> {
    let [zone, moment] = take_function_args("timezone", operands)?;
    match (Family::of(zone), Family::of(moment), as_timestamp(moment)) {
        (Family::Text | Family::Null, Family::Moment | Family::Null, Timestamp(unit, given)) => {
            let result = Timestamp(unit, given.is_none().then(|| UTC.into()));
            Ok((vec![Utf8View, Timestamp(unit, given)], result))
        }
        _ => plan_err!(
            "AT TIME ZONE takes a timestamp and a zone's name, and not {} and {}",
            types::name(moment),
            types::name(zone)
        ),
    }
}

fn run(operands: &[Operand], result: &DataType) -> Result<ArrayRef> {
    let operands = Operand::spread(operands)?;
    let (names, moments) = (operands[0].as_string_view(), nanoseconds::of(&operands[1])?);
    let mut last: Option<(&str, Tz)> = None;
    let converted = names.iter().zip(&moments).map(|(name, moment)| {
        let Some((name, moment)) = name.zip(moment) else { return Ok(None) };
        let zone = match last {
            Some((same, zone)) if same == name => zone,
            _ => last.insert((name, named(name)?)).1,
        };
        let converted = match result {
            Timestamp(_, None) => offset_at(zone, moment).map(|offset| moment + offset),
            _ => instant(zone, moment),
        };
        converted.map(Some).ok_or_else(|| exec_datafusion_err!("the timestamp is out of range"))
    });
    nanoseconds::into(&converted.collect::<Result<Decimal128Array>>()?, result)
}

/// The zone of a name such as `Europe/Berlin`.
pub(crate) fn named(name: &str) -> Result<Tz> {
    if name.starts_with(['+', '-']) && name.contains(|digit| ('1'..='9').contains(&digit)) {
        return exec_err!(
            "the zone '{name}' is ambiguous, as PostgreSQL reads its sign the other way: give a name such as 'Europe/Berlin'"
        );
    }
    let zone = name.parse().or_else(|_| name.to_ascii_uppercase().parse());
    zone.map_err(|_| {
        exec_datafusion_err!("there is no time zone '{name}': give a name such as 'Europe/Berlin'")
    })
}

/// A local time that was skipped is read with the offset before, and one that came twice with the
/// offset after, as both engines do.
pub(crate) fn instant(zone: Tz, local: i128) -> Option<i128> {
    let listed = in_a_listed_year(nanoseconds::to_datetime(local)?)?;
    let offset = zone.offset_from_local_datetime(&listed).latest();
    let offset =
        offset.unwrap_or_else(|| zone.offset_from_utc_datetime(&(listed - TimeDelta::days(1))));
    Some(local - i128::from(offset.fix().local_minus_utc()) * SECOND)
}

fn offset_at(zone: Tz, instant: i128) -> Option<i128> {
    let listed = in_a_listed_year(nanoseconds::to_datetime(instant)?)?;
    Some(i128::from(zone.offset_from_utc_datetime(&listed).fix().local_minus_utc()) * SECOND)
}

/// A later year follows the rules of the last listed year that has its calendar.
fn in_a_listed_year(moment: NaiveDateTime) -> Option<NaiveDateTime> {
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|it| (it.weekday(), it.leap_year()));
    match moment.year() {
        ..=LAST_LISTED_YEAR => Some(moment),
        year => {
            moment.with_year((0..=LAST_LISTED_YEAR).rfind(|it| calendar(*it) == calendar(year))?)
        }
    }
}
