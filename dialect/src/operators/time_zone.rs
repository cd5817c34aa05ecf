//! `AT TIME ZONE`, which turns an instant into a zone's local time, and a local time into an instant.
//!
//! DataFusion only relabels an instant, so a cast of it gives UTC (apache/datafusion#25165).

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::datatypes::DataType::{self, Timestamp, Utf8View};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, exec_datafusion_err, plan_err};

use crate::casts::nanoseconds;
use crate::casts::zones::{instant, named, offset_at};
use crate::operation::{Nulls, Operand, Operation, Typing};
use crate::types::{self, Family, UTC, as_timestamp};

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
