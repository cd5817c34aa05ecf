//! Spells values as DuckDB's casts to text do. For dates and times that is PostgreSQL's way too.

use std::fmt::{LowerExp, Write};

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType};
use chrono::Datelike;
use datafusion::common::Result;

use super::nanoseconds::{self, DAY, SECOND};
use crate::types::INTERVAL;

pub(super) fn spell(values: &ArrayRef) -> Result<StringViewArray> {
    let counted = |spell: &dyn Fn(i128) -> Option<String>| {
        Ok(nanoseconds::of(values)?.iter().map(|count| spell(count?)).collect())
    };
    match values.data_type() {
        Float32 => {
            Ok(values.as_primitive::<Float32Type>().iter().map(|it| it.map(float)).collect())
        }
        Float64 => {
            Ok(values.as_primitive::<Float64Type>().iter().map(|it| it.map(float)).collect())
        }
        Date32 | Date64 => counted(&date),
        Time32(_) | Time64(_) => counted(&|time| Some(clock(time))),
        Timestamp(_, zone) => counted(&|moment| {
            let offset = if zone.is_some() { "+00" } else { "" };
            Some(format!("{} {}{offset}", date(moment)?, clock(moment.rem_euclid(DAY))))
        }),
        Interval(_) | Duration(_) => {
            let intervals = super::cast(values, &INTERVAL)?;
            Ok(intervals
                .as_primitive::<IntervalMonthDayNanoType>()
                .iter()
                .map(|it| it.map(interval))
                .collect())
        }
        Binary | LargeBinary | BinaryView => {
            Ok(cast(values, &BinaryView)?.as_binary_view().iter().map(|it| it.map(bytes)).collect())
        }
        List(item) => {
            let lists = values.as_list::<i32>().iter();
            lists
                .map(|items| items.map(|items| list(&items, item.data_type())).transpose())
                .collect()
        }
        _ => Ok(cast(values, &Utf8View)?.as_string_view().clone()),
    }
}

/// The fewest digits that give the float back.
fn float(value: impl LowerExp + std::fmt::Display) -> String {
    let scientific = format!("{value:e}");
    let parts =
        scientific.split_once('e').and_then(|(digits, it)| Some((digits, it.parse::<i32>().ok()?)));
    match parts {
        None => scientific,
        Some((_, -4..16)) => {
            let plain = value.to_string();
            if plain.contains('.') { plain } else { plain + ".0" }
        }
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
    }
}

fn date(moment: i128) -> Option<String> {
    let date = nanoseconds::to_datetime(moment)?;
    let (is_ad, year) = date.year_ce();
    Some(format!(
        "{year:04}-{:02}-{:02}{}",
        date.month(),
        date.day(),
        if is_ad { "" } else { " (BC)" }
    ))
}

fn clock(time: i128) -> String {
    let (sign, seconds, fraction) =
        (if time < 0 { "-" } else { "" }, time.abs() / SECOND, time.abs() % SECOND);
    let fraction = format!(".{fraction:09}");
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn interval(interval: IntervalMonthDayNano) -> String {
    let fields =
        [(interval.months / 12, "year"), (interval.months % 12, "month"), (interval.days, "day")];
    let spell = |(count, unit): (i32, &str)| {
        format!("{count} {unit}{}", if count.unsigned_abs() == 1 { "" } else { "s" })
    };
    let mut parts: Vec<_> =
        fields.into_iter().filter(|(count, _)| *count != 0).map(spell).collect();
    if interval.nanoseconds != 0 || parts.is_empty() {
        parts.push(clock(interval.nanoseconds.into()));
    }
    parts.join(" ")
}

fn bytes(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, &byte| {
        match byte {
            b' '..=b'~' if !b"\\'\"".contains(&byte) => text.push(byte.into()),
            _ => _ = write!(text, "\\x{byte:02X}"),
        }
        text
    })
}

fn list(items: &ArrayRef, item_type: &DataType) -> Result<String> {
    let needs_quotes = |text: &str| {
        text.is_empty()
            || text.eq_ignore_ascii_case("null")
            || text.trim_ascii() != text
            || text.contains(['[', ']', '{', '}', '(', ')', ',', ':', '=', '\'', '"', '\\'])
    };
    let item = |text: Option<&str>| match text {
        Some(text) if !item_type.is_nested() && needs_quotes(text) => {
            format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
        }
        other => other.unwrap_or("NULL").to_owned(),
    };
    Ok(format!("[{}]", spell(items)?.iter().map(item).collect::<Vec<_>>().join(", ")))
}
