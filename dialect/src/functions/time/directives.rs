//! `strftime` and `strptime`, with DuckDB's `%` directives, which `chrono` spells a little otherwise.

use std::fmt::Write;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeDelta};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ReturnFieldArgs;

use super::differences::moments;
use super::value::{nanoseconds, write_nanoseconds};
use crate::functions::call::{Call, Compiled};
use crate::functions::define::Function;
use crate::functions::kinds::{text, timestamp, zoned_timestamp};
use crate::types::TIMESTAMP;

pub(super) fn all() -> [Function; 3] {
    let result = |call: &ReturnFieldArgs| {
        let pattern = call.scalar_arguments[1].and_then(|it| it.try_as_str()?);
        Ok(if pattern.is_some_and(|it| it.contains("%z")) { zoned_timestamp() } else { TIMESTAMP })
    };
    let reader = |name| Function::named(name).takes(&[text, text]).gives_by(result).runs(read);
    let moment = |given: &DataType| timestamp(given).filter(|_| !given.is_string());
    let writer = Function::named("strftime").takes(&[moment, text]).takes(&[text, moment]);
    [writer.gives(DataType::Utf8).runs(write), reader("strptime"), reader("try_strptime")]
}

/// `zone` is what `%Z` writes, or `None` to read.
fn for_chrono(pattern: &str, zone: Option<&str>) -> Result<String> {
    let (mut result, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        let end = after.ceil_char_boundary(1 + usize::from(after.starts_with('-')));
        let directive;
        (directive, rest) = after.split_at(end);
        result += before;
        match (directive, zone) {
            ("c", _) => result += "%Y-%m-%d %H:%M:%S",
            ("x", _) => result += "%Y-%m-%d",
            ("X" | "T", _) => result += "%H:%M:%S",
            ("f" | "g" | "n", None) if result.pop() == Some('.') => result += "%.f",
            ("f", Some(_)) => result += "%6f",
            ("g", Some(_)) => result += "%3f",
            ("n", Some(_)) => result += "%9f",
            ("z", _) => result += zone.map_or("%#z", |_| "+00"),
            ("Z", Some(zone)) => result += zone,
            // Either reads a name in full or in short.
            ("a", None) => result += "%A",
            ("b" | "h", None) => result += "%B",
            ("G" | "U" | "V" | "W" | "u" | "w", Some(_))
            | ("%" | "A" | "B" | "Y" | "a" | "b" | "h" | "p", _) => result.extend(["%", directive]),
            _ if ["H", "I", "M", "S", "d", "j", "m", "y"]
                .contains(&directive.trim_start_matches('-')) =>
            {
                result.extend(["%", directive]);
            }
            _ => return exec_err!("%{directive} cannot be used in the pattern '{pattern}'"),
        }
    }
    if pattern.is_empty() { exec_err!("the pattern is empty") } else { Ok(result + rest) }
}

fn write(call: &Call) -> Result<ArrayRef> {
    let at = usize::from(call.type_of(0).is_string());
    let (values, pattern, mut compiled) =
        (moments(call, at)?, call.texts(1 - at)?, Compiled::new());
    let zone = if matches!(call.type_of(at), DataType::Timestamp(_, Some(_))) { "UTC" } else { "" };
    call.each::<StringArray, _>(|row| {
        let (value, pattern) = (values[row]?, pattern(row)?);
        Some(compiled.get(pattern, || for_chrono(pattern, Some(zone))).and_then(|pattern| {
            let mut text = String::new();
            match (1..=9999).contains(&value.year())
                && write!(text, "{}", value.format(pattern)).is_ok()
            {
                true => Ok(text),
                false => exec_err!("strftime writes the years 1 to 9999"),
            }
        }))
    })
}

fn read(call: &Call) -> Result<ArrayRef> {
    let (text, pattern, mut compiled) = (call.texts(0)?, call.texts(1)?, Compiled::new());
    let values = call.collect(|row| {
        let (text, pattern) = (text(row)?, pattern(row)?);
        let moment = compiled.get(pattern, || for_chrono(pattern, None)).map(|it| moment(text, it));
        let unread = || exec_datafusion_err!("strptime cannot read '{text}' as '{pattern}'");
        match moment {
            Ok(None) if call.name == "try_strptime" => None,
            other => Some(other.and_then(|it| it.map(nanoseconds).ok_or_else(unread))),
        }
    })?;
    write_nanoseconds(values, call.result_type())
}

/// What the text leaves out is as in 1900-01-01 00:00.
fn moment(text: &str, pattern: &str) -> Option<NaiveDateTime> {
    let mut found = Parsed::new();
    chrono::format::parse(&mut found, text.trim(), StrftimeItems::new(pattern.trim())).ok()?;
    let in_century = found.year_mod_100().map(|year| year + if year < 69 { 2000 } else { 1900 });
    let year = found.year().or(in_century).unwrap_or(1900);
    let date = match found.ordinal() {
        Some(day) => NaiveDate::from_yo_opt(year, day),
        None => NaiveDate::from_ymd_opt(year, found.month().unwrap_or(1), found.day().unwrap_or(1)),
    };
    let hour = found.hour_div_12().unwrap_or(0) * 12 + found.hour_mod_12().unwrap_or(0);
    let fraction = if pattern.contains("%.f") { found.nanosecond()? } else { 0 };
    let (minute, second) = (found.minute().unwrap_or(0), found.second().unwrap_or(0));
    let local = date?.and_hms_nano_opt(hour, minute, second, fraction)?;
    local.checked_sub_signed(TimeDelta::seconds(found.offset().unwrap_or(0).into()))
}
