//! Rewrites numbers and dates, as people spell them, in the one form that `shape` knows.

use std::borrow::Cow;

use chrono::format::{Parsed, StrftimeItems};
use chrono::{Month, NaiveDate, NaiveTime};

use super::shape::Shape;
use crate::read::ReadOptions;

const CURRENCIES: [char; 5] = ['$', '€', '£', '¥', '₹'];
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
/// No number or date is longer.
const LONGEST: usize = 128;

/// One of the two ways to read `1,234` and `01/02/2024`. Numbers and dates each choose their own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::read) enum Convention {
    /// A decimal point, and the month first.
    #[default]
    American,
    /// A decimal comma, and the day first.
    European,
}

/// How one column of one file is spelled.
#[derive(Clone, Copy, Default)]
pub(super) struct Spelling<'a> {
    pub convention: Convention,
    /// A sign that its numbers may have.
    pub currency: Option<char>,
    /// Its dates follow this, or ISO 8601.
    pub pattern: Option<Pattern<'a>>,
}

/// A `--date-format`, with its `--century`.
#[derive(Clone, Copy)]
pub(super) struct Pattern<'a> {
    format: &'a str,
    century: Option<u16>,
}

impl<'a> Spelling<'a> {
    /// That of `--date-format`, if it gives a pattern.
    pub fn of_pattern(options: &'a ReadOptions) -> Option<Self> {
        let options = options.with_pattern();
        let pattern =
            Pattern { format: options.date_pattern.as_deref()?, century: options.century };
        Some(Self { pattern: Some(pattern), ..Self::default() })
    }

    /// `None` if it is no number, date or truth value, when read in this way.
    pub fn read<'t>(self, text: &'t str) -> Option<(Cow<'t, str>, Shape)> {
        let respelled = |text: String| {
            Some(Shape::of(&text)).filter(|it| *it != Shape::Text).map(|shape| (text.into(), shape))
        };
        if text.len() > LONGEST {
            return None;
        }
        if let Some(date) = self.pattern.and_then(|pattern| by_pattern(text, pattern)) {
            return respelled(date);
        }
        match Shape::of(text) {
            Shape::Number(_) if self.convention == Convention::European && text.contains('.') => {}
            Shape::Text if !text.bytes().any(|byte| byte.is_ascii_digit()) => return None,
            Shape::Text => {}
            shape => return Some((text.into(), shape)),
        }
        let date = || date(text, self.convention).filter(|_| self.pattern.is_none());
        self.number(text).or_else(date).and_then(respelled)
    }

    fn number(self, text: &str) -> Option<String> {
        let (mark, separators) = match self.convention {
            Convention::American => ('.', ",'’\u{a0}\u{202f}"),
            Convention::European => (',', ". '’\u{a0}\u{202f}"),
        };
        let (outer, amount) = without_sign(text, mark);
        let bare = |sign| amount.strip_prefix(sign).or_else(|| amount.strip_suffix(sign));
        let (inner, amount) =
            without_sign(self.currency.and_then(bare).unwrap_or(amount).trim(), mark);
        let (whole, fraction) = amount.split_once(mark).unzip();
        let whole = whole.unwrap_or(amount);

        let separator = whole.chars().find(|&it| !it.is_ascii_digit());
        let groups: Vec<_> = whole.split(|it| Some(it) == separator).collect();
        let is_grouped = |separator| {
            separators.contains(separator)
                && (1..=3).contains(&groups[0].len())
                && !whole.starts_with('0')
                && groups[1..].iter().all(|group| group.len() == 3)
        };
        let digits = groups.concat();
        let is_number = separator.is_none_or(is_grouped)
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && fraction.is_none_or(|it| it.starts_with(|first: char| first.is_ascii_digit()));
        let fraction = fraction.map(|it| format!(".{it}")).unwrap_or_default();
        is_number.then(|| format!("{outer}{inner}{digits}{fraction}"))
    }
}

/// Accounts put a negative amount in brackets, or its minus last.
fn without_sign(text: &str, mark: char) -> (&'static str, &str) {
    let in_accounts =
        || text.strip_prefix('(').map_or(text.strip_suffix('-'), |it| it.strip_suffix(')'));
    match text.strip_prefix(['-', '−']).or_else(|| in_accounts().filter(|it| it.contains(mark))) {
        Some(amount) => ("-", amount),
        None => text.strip_prefix('+').map_or(("", text), |amount| ("+", amount)),
    }
}

pub(super) fn currency(text: &str) -> Option<char> {
    text.chars().take(LONGEST).find(|sign| CURRENCIES.contains(sign))
}

/// Whether it is a number, a date or a truth value, in any spelling.
pub(super) fn is_value(text: &str) -> bool {
    shape_of(text).is_some()
}

/// Under the first convention that can read it.
pub(super) fn shape_of(text: &str) -> Option<Shape> {
    [Convention::American, Convention::European].into_iter().find_map(|convention| {
        Some(Spelling { convention, currency: currency(text), pattern: None }.read(text)?.1)
    })
}

/// Whether it would be a date, if its century were known.
pub(super) fn has_short_year(text: &str) -> bool {
    let day = text.split(' ').next().unwrap_or_default();
    let in_full = day.rfind(['/', '-', '.']).map(|last| day.split_at(last + 1));
    in_full.is_some_and(|(rest, year)| {
        let in_full = format!("{rest}20{year}");
        [Convention::American, Convention::European].iter().any(|it| date(&in_full, *it).is_some())
    })
}

fn date(text: &str, convention: Convention) -> Option<String> {
    let (first, after_first, rest) = part(text)?;
    let (second, after_second, rest) = part(rest)?;
    let (third, rest) =
        rest.split_at(rest.find(|it: char| !it.is_ascii_digit()).unwrap_or(rest.len()));
    let named = |part: &str| part.parse::<Month>().ok().map(|month| month.number_from_month());
    let small = |part: &str| part.parse::<u32>().ok().filter(|_| part.len() <= 2);
    let is_numeric = after_first == after_second && matches!(after_first, "/" | "-" | ".");

    let (year, month, day) = match (named(first), named(second)) {
        (Some(month), _) => (third, month, second),
        (_, Some(month)) if first.len() == 4 => (first, month, third),
        (_, Some(month)) => (third, month, first),
        _ if !is_numeric => return None,
        _ if first.len() == 4 => (first, small(second)?, third),
        _ if convention == Convention::American => (third, small(first)?, second),
        _ => (third, small(second)?, first),
    };
    let year = year.parse().ok().filter(|_| year.len() == 4)?;
    let date = NaiveDate::from_ymd_opt(year, month, small(day)?)?;
    match rest.strip_prefix(',').unwrap_or(rest).strip_prefix(['T', ' ']) {
        Some(rest) => Some(format!("{date}T{}", time(rest.trim_start())?)),
        None => rest.is_empty().then(|| date.to_string()),
    }
}

/// A run of digits or of letters, the separators after it, and the rest.
fn part(text: &str) -> Option<(&str, &str, &str)> {
    let is_number = text.starts_with(|it: char| it.is_ascii_digit());
    let belongs = |it: char| if is_number { it.is_ascii_digit() } else { it.is_ascii_alphabetic() };
    let (part, rest) = text.split_at(text.find(|it| !belongs(it))?);
    let (separators, rest) = rest.split_at(rest.find(|it| !"/-., ".contains(it))?);
    Some((part, separators, rest))
}

fn time(text: &str) -> Option<String> {
    // chrono would drop the digits after the ninth.
    if text.split(|it: char| !it.is_ascii_digit()).any(|digits| digits.len() > 9) {
        return None;
    }
    TIMES.iter().find_map(|pattern| {
        let (time, zone) = NaiveTime::parse_and_remainder(text, pattern).ok()?;
        let zone = match zone.trim().replace(':', "") {
            none if none.is_empty() => none,
            utc if ["Z", "UTC", "GMT"].contains(&utc.as_str()) => "Z".to_owned(),
            offset if offset.starts_with(['+', '-']) => {
                let (hours, minutes) = offset.split_at_checked(3)?;
                format!("{hours}:{}", if minutes.is_empty() { "00" } else { minutes })
            }
            _ => return None,
        };
        Some(format!("{time}{zone}"))
    })
}

fn by_pattern(text: &str, Pattern { format, century }: Pattern) -> Option<String> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let in_full = |year: Option<i32>| {
        let first = i64::from(century?);
        Some(first + (i64::from(year?) - first).rem_euclid(100))
    };
    if let Some(year) = in_full(parsed.year_mod_100()) {
        parsed.set_year(year).ok()?;
    }
    if let Some(year) = in_full(parsed.isoyear_mod_100()) {
        parsed.set_isoyear(year).ok()?;
    }
    // `%Y` would take `24` for the year 24.
    if parsed.year().is_some_and(|year| year < 1000) {
        return None;
    }
    if parsed.offset().is_some() {
        return parsed.to_datetime().ok().map(|time| format!("{:?}Z", time.naive_utc()));
    }
    let has_time = parsed.hour_mod_12().is_some() || parsed.timestamp().is_some();
    if parsed.timestamp().is_none() {
        // Neither replaces what is there.
        let _ = (parsed.set_minute(0), (!has_time).then(|| parsed.set_hour(0)));
    }
    let time = parsed.to_naive_datetime_with_offset(0).ok()?;
    // With no separators, a missing digit shifts every field.
    let is_unbroken = text.bytes().all(|byte| byte.is_ascii_digit());
    if is_unbroken && time.and_utc().format(format).to_string() != text {
        return None;
    }
    Some(if has_time { format!("{time:?}") } else { time.date().to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_convention_reads_what_it_should_and_no_more() {
        for (text, american, european) in [
            ("12", "12", "12"),
            ("1.50", "1.50", ""),
            ("1,50", "", "1.50"),
            ("1.234", "1.234", "1234"),
            ("1,234", "1234", "1.234"),
            ("0,125", "", "0.125"),
            ("-1,234,567.80", "-1234567.80", ""),
            ("−1.234,5", "", "-1234.5"),
            ("1 234,50 €", "", "1234.50"),
            ("(€1,200.00)", "-1200.00", ""),
            ("12,50-", "", "-12.50"),
            ("1,5E-3", "", "1.5E-3"),
            ("$5", "", ""),
            ("--5", "", ""),
            ("1,2,3", "", ""),
            ("12,34.5", "", ""),
            ("(12)", "", ""),
            ("01/02/2024", "2024-01-02", "2024-02-01"),
            ("29.2.2024", "", "2024-02-29"),
            ("2024/2/9 8:05", "2024-02-09T08:05:00", "2024-02-09T08:05:00"),
            ("2/29/2024 12:05:01 AM", "2024-02-29T00:05:01", ""),
            ("29-FEB-2024", "2024-02-29", "2024-02-29"),
            ("February 9, 2024", "2024-02-09", "2024-02-09"),
            ("2024-02-29 08:00:00+01", "2024-02-29T08:00:00+01:00", "2024-02-29T08:00:00+01:00"),
            ("2024-02-29 08:00:00 CET", "", ""),
            ("2024-02-29 08:00:00.1234567891", "", ""),
            ("30/02/2024", "", ""),
            ("01/02/24", "", ""),
            ("1-2/2024", "", ""),
        ] {
            let read = |convention| {
                let spelling = Spelling { convention, currency: Some('€'), pattern: None };
                spelling.read(text).map(|(text, _)| text.into_owned()).unwrap_or_default()
            };
            let both = [read(Convention::American), read(Convention::European)];
            assert_eq!(both, [american, european], "{text}");
        }
    }
}
