//! Reads a timestamp by a pattern: PostgreSQL's, or one with `%` directives.

use std::collections::HashMap;

use arrow::array::timezone::Tz;
use chrono::format::{Parsed, StrftimeItems};
use chrono::{NaiveDate, NaiveDateTime, TimeDelta, TimeZone};
use datafusion::common::{Result, not_impl_err};

use crate::functions::template::{self, DAYS, Keyword, MONTHS, NAMES, Part};

const READABLE: [&str; 29] = [
    "YYYY", "YYY", "YY", "Y", "MONTH", "MON", "MM", "DDD", "DD", "DAY", "DY", "HH24", "HH12", "HH",
    "MI", "SS", "MS", "US", "FF3", "FF6", "AM", "PM", "A.M.", "P.M.", "TZH", "TZM", "SSSS",
    "SSSSS", "AD",
];

pub(super) enum Pattern<'a> {
    Parts(Vec<Part>),
    Directives(&'a str),
}

/// The time as it was written, and how far that is ahead of UTC.
pub(super) type Written = (NaiveDateTime, TimeDelta);

impl<'a> Pattern<'a> {
    pub fn new(source: &'a str) -> Result<Self> {
        if template::is_strftime(source) {
            return Ok(Self::Directives(source));
        }
        let parts = template::parts(source);
        for part in &parts {
            if let Part::Keyword(Keyword { name, .. }) = part
                && !READABLE.contains(name)
            {
                return not_impl_err!("reading a date by {name}, in '{source}', is not supported");
            }
        }
        Ok(Self::Parts(parts))
    }

    pub fn read(&self, text: &str) -> Option<Written> {
        match self {
            Self::Parts(parts) => Reading { rest: text, found: HashMap::new() }.by_parts(parts),
            Self::Directives(pattern) => by_directives(text, pattern),
        }
    }
}

/// Gives UTC.
fn by_directives(text: &str, pattern: &str) -> Option<Written> {
    // `chrono` would skip the name of a zone.
    let (text, pattern, zone) = match pattern.trim_end().strip_suffix(" %Z") {
        Some(pattern) => {
            text.trim_end().rsplit_once(' ').map(|(text, zone)| (text, pattern, zone))?
        }
        None if pattern.contains("%Z") => return None,
        None => (text, pattern, "+00:00"),
    };
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(pattern)).ok()?;
    if let Ok(zoned) = parsed.to_datetime() {
        return Some((zoned.naive_utc(), TimeDelta::zero()));
    }
    if parsed.timestamp().is_none() {
        // These fail, and change nothing, if the text had the field.
        if parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok();
        }
        parsed.set_minute(0).ok();
    }
    let local = parsed.to_naive_datetime_with_offset(0).ok()?;
    let zoned = zone.parse::<Tz>().ok()?.from_local_datetime(&local).single()?;
    let offset = TimeDelta::seconds(parsed.offset().unwrap_or(0).into());
    Some((zoned.naive_utc().checked_sub_signed(offset)?, TimeDelta::zero()))
}

struct Reading<'a> {
    rest: &'a str,
    /// By the field's usual keyword.
    found: HashMap<&'static str, u32>,
}

impl Reading<'_> {
    /// As in PostgreSQL, the text may end before the pattern does, or go on after it.
    fn by_parts(mut self, parts: &[Part]) -> Option<Written> {
        let is_separator = |it: char| it.is_ascii_punctuation() || it.is_ascii_whitespace();
        for (index, part) in parts.iter().enumerate() {
            let next = parts.get(index + 1);
            if self.rest.is_empty() {
                break;
            }
            match part {
                Part::Keyword(keyword) => {
                    self.rest = self.rest.trim_ascii_start();
                    self.field(keyword, next)?;
                    self.rest = self.rest.trim_ascii_start();
                }
                // What follows may be the sign of the zone.
                Part::Character(' ') if matches!(next, Some(Part::Keyword(it)) if it.name == "TZH") =>
                    {}
                Part::Character(it) if is_separator(*it) => {
                    self.rest = self.rest.strip_prefix(is_separator).unwrap_or(self.rest);
                }
                Part::Quoted(' ') => self.rest = self.rest.strip_prefix(' ').unwrap_or(self.rest),
                Part::Character(it) | Part::Quoted(it) => {
                    self.rest =
                        self.rest.strip_prefix(|given: char| given.eq_ignore_ascii_case(it))?;
                }
            }
        }
        self.written()
    }

    fn field(&mut self, keyword: &Keyword, next: Option<&Part>) -> Option<()> {
        let is_numeric = |name: &str| !NAMES.contains(&name) && !name.starts_with(['A', 'P']);
        let runs_on = match next {
            Some(Part::Keyword(next)) => is_numeric(next.name) && next.name != "TZH",
            Some(Part::Character(next) | Part::Quoted(next)) => next.is_ascii_digit(),
            None => false,
        };
        let is_fixed = runs_on && keyword.is_padded && keyword.ordinal.is_none();
        let width = |width| is_fixed.then_some(width);
        let (field, value) = match keyword.name {
            "MONTH" => ("MM", self.word(MONTHS)? + 1),
            "MON" => ("MM", self.word(MONTHS.map(|it| &it[..3]))? + 1),
            "DAY" => ("DAY", self.word(DAYS)?),
            "DY" => ("DAY", self.word(DAYS.map(|it| &it[..3]))?),
            "AM" | "PM" => ("PM", self.word(["AM", "PM"])?),
            "A.M." | "P.M." => ("PM", self.word(["A.M.", "P.M."])?),
            "AD" => ("AD", self.word(["AD"])?),
            "YYYY" => ("YYYY", self.number(width(4))?.0),
            "YYY" | "YY" | "Y" => ("YYYY", near_2020(self.number(width(keyword.name.len()))?)),
            "MS" | "US" | "FF3" | "FF6" => {
                let most = if matches!(keyword.name, "MS" | "FF3") { 3 } else { 6 };
                let (value, digits) = self.number(width(most)).filter(|it| it.1 <= most)?;
                ("US", value * 10_u32.pow((6 - digits).try_into().ok()?))
            }
            "TZH" => {
                let is_behind = self.word(["+", "-"]).unwrap_or(0);
                self.found.insert("-", is_behind);
                ("TZH", self.number(width(2))?.0)
            }
            "HH" | "HH12" => ("HH", self.number(width(2))?.0),
            "SSSS" | "SSSSS" => ("SSSS", self.number(width(keyword.name.len()))?.0),
            "DDD" => ("DDD", self.number(width(3))?.0),
            other => (other, self.number(width(2))?.0),
        };
        if keyword.ordinal.is_some() && is_numeric(keyword.name) {
            self.word(["ST", "ND", "RD", "TH"])?;
        }
        (*self.found.entry(field).or_insert(value) == value).then_some(())
    }

    /// Which of the words comes next.
    fn word<const N: usize>(&mut self, words: [&str; N]) -> Option<u32> {
        let is_next = |word: &str| {
            self.rest.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word))
        };
        let (index, word) = (0..).zip(words).find(|(_, word)| is_next(word))?;
        self.rest = &self.rest[word.len()..];
        Some(index)
    }

    /// With the count of its digits.
    fn number(&mut self, width: Option<usize>) -> Option<(u32, usize)> {
        let all = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let digits;
        (digits, self.rest) =
            self.rest.split_at(Some(width.unwrap_or(all)).filter(|it| *it <= all)?);
        Some((digits.parse().ok()?, digits.len()))
    }

    fn written(&self) -> Option<Written> {
        let get = |field: &str| self.found.get(field).copied();
        let or_zero = |field| get(field).unwrap_or(0);
        let year = or_zero("YYYY").try_into().ok()?;
        let date = match (get("DDD"), get("MM"), get("DD")) {
            (None, month, day) => {
                NaiveDate::from_ymd_opt(year, month.unwrap_or(1), day.unwrap_or(1))
            }
            (Some(day), None, None) if year > 0 => NaiveDate::from_yo_opt(year, day),
            _ => None,
        };
        let (hour, minute, second) = match (get("SSSS"), get("HH"), get("HH24"), get("PM")) {
            (Some(all), None, None, None) => (all / 3600, all / 60 % 60, all % 60),
            (None, None, hour, None) => (hour.unwrap_or(0), or_zero("MI"), or_zero("SS")),
            (None, Some(hour @ 1..=12), None, half) | (None, None, Some(hour @ 1..=12), half) => {
                (hour % 12 + 12 * half.unwrap_or(0), or_zero("MI"), or_zero("SS"))
            }
            _ => return None,
        };
        let has_both = get("SSSS").is_some() && get("MI").or(get("SS")).is_some();
        let (zone_hours, zone_minutes) = (or_zero("TZH"), or_zero("TZM"));
        if has_both || zone_hours > 15 || zone_minutes > 59 {
            return None;
        }
        let offset = TimeDelta::minutes((zone_hours * 60 + zone_minutes).into());
        let moment = date?.and_hms_micro_opt(hour, minute, second, or_zero("US"))?;
        Some((moment, if or_zero("-") == 1 { -offset } else { offset }))
    }
}

/// PostgreSQL's century for a year that was written with fewer than four digits.
fn near_2020((year, digits): (u32, usize)) -> u32 {
    match year {
        _ if digits >= 4 => year,
        70..100 => year + 1900,
        520.. => year + 1000,
        _ => year + 2000,
    }
}
