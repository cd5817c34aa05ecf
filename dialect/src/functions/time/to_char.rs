//! `to_char`, with PostgreSQL's patterns. DataFusion's knows only `%` directives, which still work,
//! and returns any other pattern as it is.

use std::fmt::Write;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{Datelike, NaiveDateTime};
use datafusion::common::{Result, exec_datafusion_err};

use super::fields::{Field, JULIAN_DAY_ZERO};
use super::value::{self, HOUR, MINUTE, SECOND, Value, since_midnight};
use crate::functions::call::{Call, Compiled};
use crate::functions::define::Function;
use crate::functions::kinds::{number, temporal, text};
use crate::functions::number_pattern;
use crate::functions::template::{self, DAYS, Keyword, MONTHS, Part};

const ROMAN: [&str; 12] =
    ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

pub(super) fn to_char() -> Function {
    let to_char = Function::named("to_char").takes(&[temporal, text]).takes(&[number, text]);
    to_char.gives(DataType::Utf8).runs(|call| match call.type_of(0).is_numeric() {
        true => number_pattern::format(call),
        false => format(call),
    })
}

fn format(call: &Call) -> Result<ArrayRef> {
    let (values, pattern) = (value::read(&call.array(0)?)?, call.texts(1)?);
    // PostgreSQL formats a date as a timestamp with a zone.
    let has_zone = !matches!(call.type_of(0), DataType::Timestamp(_, None));
    let mut compiled = Compiled::new();
    call.each::<StringArray, _>(|row| {
        let (value, pattern) = (values[row]?, pattern(row).filter(|it| !it.is_empty())?);
        let split = || Ok((!template::is_strftime(pattern)).then(|| template::parts(pattern)));
        Some(compiled.get(pattern, split).and_then(|parts| {
            let text = match parts {
                Some(parts) => by_parts(value, parts, has_zone),
                None => by_directives(value, pattern),
            };
            let source = call.type_of(0);
            text.ok_or_else(|| exec_datafusion_err!("to_char cannot write {source} as '{pattern}'"))
        }))
    })
}

fn by_directives(value: Value, pattern: &str) -> Option<String> {
    let mut text = String::new();
    match value {
        Value::Moment(moment) => write!(text, "{}", moment.and_utc().format(pattern)).ok()?,
        Value::Time(time) => {
            write!(text, "{}", value::moment(time.into())?.time().format(pattern)).ok()?;
        }
        Value::Interval(_) => return None,
    }
    Some(text)
}

fn by_parts(value: Value, parts: &[Part], has_zone: bool) -> Option<String> {
    let mut text = String::new();
    for part in parts {
        match part {
            Part::Character(it) | Part::Quoted(it) => text.push(*it),
            Part::Keyword(keyword) if keyword.name == "FX" => {}
            Part::Keyword(keyword) => {
                text += &match value {
                    Value::Moment(moment) => of_moment(keyword, moment, has_zone),
                    Value::Time(time) => {
                        of_interval(keyword, IntervalMonthDayNano::new(0, 0, time))
                    }
                    Value::Interval(interval) => of_interval(keyword, interval),
                }?;
            }
        }
    }
    Some(text)
}

fn of_moment(keyword: &Keyword, moment: NaiveDateTime, has_zone: bool) -> Option<String> {
    let field = |field: Field| field.of_moment(moment);
    // The year before 1 is 1 BC.
    let in_era = |year: i64| if year > 0 { year } else { 1 - year };
    let (year, month) = (in_era(moment.year().into()), moment.month0() as usize);
    let weekday = moment.weekday().num_days_from_sunday() as usize;
    let word = |word: &str, width: usize| {
        let width = if keyword.is_padded { width } else { 0 };
        Some(format!("{:width$}", keyword.case.of(word)))
    };
    let (number, width) = match keyword.name {
        "MONTH" => return word(MONTHS[month], 9),
        "MON" => return word(&MONTHS[month][..3], 0),
        "RM" => return word(ROMAN[month], 4),
        "DAY" => return word(DAYS[weekday], 9),
        "DY" => return word(&DAYS[weekday][..3], 0),
        "AD" | "BC" => return word(if moment.year() > 0 { "AD" } else { "BC" }, 0),
        "A.D." | "B.C." => return word(if moment.year() > 0 { "A.D." } else { "B.C." }, 0),
        "TZ" => return word(if has_zone { "UTC" } else { "" }, 0),
        "OF" if !keyword.is_padded => return word("+0", 0),
        "TZH" | "OF" => return word("+00", 0),
        "TZM" => return word("00", 0),
        "Y,YYY" => return Some(ordinal(keyword, format!("{},{:03}", year / 1000, year % 1000))),
        "YYYY" | "YYY" | "YY" | "Y" => last_digits(year, keyword.name),
        "IYYY" | "IYY" | "IY" | "I" => last_digits(in_era(field(Field::IsoYear)?), keyword.name),
        "CC" => (field(Field::Century)?, 2),
        "Q" => (field(Field::Quarter)?, 1),
        "MM" => (field(Field::Month)?, 2),
        "WW" => ((field(Field::DayOfYear)? - 1) / 7 + 1, 2),
        "IW" => (field(Field::Week)?, 2),
        "W" => ((field(Field::Day)? - 1) / 7 + 1, 1),
        "DDD" => (field(Field::DayOfYear)?, 3),
        "IDDD" => ((field(Field::Week)? - 1) * 7 + field(Field::IsoDayOfWeek)?, 3),
        "DD" => (field(Field::Day)?, 2),
        "D" => (field(Field::DayOfWeek)? + 1, 1),
        "ID" => (field(Field::IsoDayOfWeek)?, 1),
        "J" => (i64::from(moment.num_days_from_ce()) + JULIAN_DAY_ZERO, 1),
        _ => return of_clock(keyword, since_midnight(moment)),
    };
    Some(digits(keyword, number, width))
}

fn of_interval(keyword: &Keyword, interval: IntervalMonthDayNano) -> Option<String> {
    let months = i64::from(interval.months);
    let (number, width) = match keyword.name {
        "YYYY" | "YYY" | "YY" | "Y" => last_digits(months / 12, keyword.name),
        "MM" => (months % 12, 2),
        // The one field whose sign takes the place of a zero.
        "DD" => (interval.days.into(), if interval.days < 0 { 1 } else { 2 }),
        _ => return of_clock(keyword, interval.nanoseconds),
    };
    Some(digits(keyword, number, width))
}

fn of_clock(keyword: &Keyword, time: i64) -> Option<String> {
    let hours = time / HOUR;
    let half =
        |morning, later| Some(keyword.case.of(if hours % 24 < 12 { morning } else { later }));
    let fraction = |width: u32| {
        let digits = time % SECOND / 10_i64.pow(9 - width);
        Some(ordinal(keyword, format!("{digits:00$}", width as usize)))
    };
    let (number, width) = match keyword.name {
        "AM" | "PM" => return half("AM", "PM"),
        "A.M." | "P.M." => return half("A.M.", "P.M."),
        "MS" => return fraction(3),
        "US" => return fraction(6),
        "HH" | "HH12" if hours % 12 == 0 => (12, if hours < 0 { 3 } else { 2 }),
        "HH" | "HH12" => (hours % 12, 2),
        "HH24" => (hours, 2),
        "MI" => (time % HOUR / MINUTE, 2),
        "SS" => (time % MINUTE / SECOND, 2),
        "SSSS" | "SSSSS" => (time / SECOND, 1),
        other => return fraction(other.strip_prefix("FF")?.parse().ok()?),
    };
    Some(digits(keyword, number, width))
}

/// As many as the keyword has letters, but all of them for four.
fn last_digits(year: i64, keyword: &str) -> (i64, usize) {
    let limit = [10, 100, 1000].get(keyword.len() - 1);
    (limit.map_or(year, |limit| year % limit), keyword.len())
}

fn digits(keyword: &Keyword, number: i64, width: usize) -> String {
    let width = if keyword.is_padded { width + usize::from(number < 0) } else { 0 };
    ordinal(keyword, format!("{number:0width$}"))
}

fn ordinal(keyword: &Keyword, digits: String) -> String {
    let Some(case) = keyword.ordinal else { return digits };
    let suffix = match digits.as_bytes() {
        [.., b'1', _] => "TH",
        [.., b'1'] => "ST",
        [.., b'2'] => "ND",
        [.., b'3'] => "RD",
        _ => "TH",
    };
    digits + &case.of(suffix)
}
