//! Reads values from text, in the spellings on which PostgreSQL and DuckDB agree.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, Decimal128Array, Decimal256Array, IntervalMonthDayNanoArray,
    StringViewArray,
};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::{
    IntervalParseConfig, IntervalUnit, parse_interval_month_day_nano_config,
};
use arrow::datatypes::{
    ArrowNativeTypeOp, DataType, Decimal256Type, DecimalType, IntervalMonthDayNano, TimeUnit, i256,
};
use chrono::NaiveDate;
use datafusion::common::Result;

use super::nanoseconds::{self, DAY, MICROSECOND, SECOND};
use super::try_cast;
use super::{one_nan, zones};
use crate::types::{Family, digits};

const MINUTE: i128 = 60 * SECOND;
const HOUR: i128 = 60 * MINUTE;

/// Gives NULL for a text that is no value of the type.
pub(super) fn read(texts: &StringViewArray, to: &DataType) -> Result<ArrayRef> {
    let trimmed = || texts.iter().map(|text| text.map(str::trim_ascii));
    let counted = |read: &dyn Fn(&str) -> Option<i128>| {
        // Only a TIMESTAMP(9) keeps digits beyond the sixth.
        let unit = if matches!(to, DataType::Timestamp(TimeUnit::Nanosecond, _)) {
            1
        } else {
            MICROSECOND
        };
        let counts = trimmed().map(|text| read(text?).map(|count| count - count.rem_euclid(unit)));
        nanoseconds::try_into(&counts.collect::<Decimal128Array>(), to)
    };
    match (Family::of(to), to) {
        (Family::Moment, DataType::Timestamp(_, zone)) => {
            counted(&|text| moment(text, zone.is_some()))
        }
        (Family::Moment, _) => counted(&|text| moment(text, false).and(Some(date(text)?.0))),
        (Family::Time, _) => counted(&|text| clock(text).filter(|time| *time < DAY)),
        (Family::Interval, _) => {
            let intervals: IntervalMonthDayNanoArray =
                trimmed().map(|text| interval(text?)).collect();
            try_cast(&(Arc::new(intervals) as ArrayRef), to)
        }
        (_, DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) => {
            let fits = |it: &i256| Decimal256Type::is_valid_decimal_precision(*it, *precision);
            let decimals: Decimal256Array =
                trimmed().map(|text| decimal(text?, *scale).filter(fits)).collect();
            Ok(cast(&decimals.with_precision_and_scale(*precision, *scale)?, to)?)
        }
        (_, DataType::Binary | DataType::LargeBinary | DataType::BinaryView) => {
            Ok(cast(&texts.iter().map(|text| bytes(text?)).collect::<BinaryViewArray>(), to)?)
        }
        _ if digits(to).is_some() => {
            let integers: Decimal128Array = trimmed().map(|text| text?.parse().ok()).collect();
            Ok(cast(&integers.with_data_type(nanoseconds::TYPE), to)?)
        }
        _ => Ok(one_nan(cast(&trimmed().collect::<StringViewArray>(), to)?)),
    }
}

/// The digits down to `scale`, rounded half away from zero.
fn decimal(text: &str, scale: i8) -> Option<i256> {
    let (is_negative, text) = signed(text);
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    if !is_digits(&digits) {
        return None;
    }
    let kept = i64::try_from(whole.len()).ok()?
        + i64::from(exponent.parse::<i16>().ok()?)
        + i64::from(scale);
    let Ok(kept) = usize::try_from(kept) else { return Some(i256::ZERO) };
    let mut digits = digits.bytes().map(|digit| digit - b'0').chain(std::iter::repeat(0));
    let append =
        |value: i256, digit: u8| value.checked_mul(10.into())?.checked_add(i32::from(digit).into());
    let cut = digits.by_ref().take(kept).try_fold(i256::ZERO, append)?;
    let rounded = cut.checked_add(i32::from(digits.next()? >= 5).into())?;
    Some(if is_negative { -rounded } else { rounded })
}

/// Nanoseconds since 1970. Unless the type `is_zoned`, a zone in the text is ignored.
fn moment(text: &str, is_zoned: bool) -> Option<i128> {
    let (midnight, rest) = date(text)?;
    let rest = rest.strip_prefix(['T', 't']).unwrap_or(rest).trim_ascii_start();
    let (time, zone) = split_after(rest, |it| it.is_ascii_digit() || matches!(it, ':' | '.'));
    if rest.is_empty() {
        return Some(midnight);
    }
    let local = midnight + clock(time).filter(|time| *time <= DAY)?;
    let instant = match zone.trim_ascii_start() {
        "" | "Z" | "z" => local,
        zone if zone.starts_with(['+', '-']) => local - offset(zone)?,
        zone => zones::instant(zones::named(zone).ok()?, local)?,
    };
    Some(if is_zoned { instant } else { local })
}

/// Its midnight, and the text after it.
fn date(text: &str) -> Option<(i128, &str)> {
    let (date, rest) = split_after(text, |it| it.is_ascii_digit() || matches!(it, '-' | '/'));
    let (year, month, day) = match date.split(['-', '/']).collect::<Vec<_>>()[..] {
        [year, month, day] if year.len() >= 4 && month.len() <= 2 && day.len() <= 2 => {
            (year, month, day)
        }
        [all] if all.len() == 8 => (&all[..4], &all[4..6], &all[6..]),
        _ => return None,
    };
    let year = year.parse().ok().filter(|year| *year > 0)?;
    let date = NaiveDate::from_ymd_opt(year, month.parse().ok()?, day.parse().ok()?)?;
    Some((i128::from(date.to_epoch_days()) * DAY, rest))
}

/// `H:MM`, `H:MM:SS` or `H:MM:SS.fff`, with any number of hours.
fn clock(text: &str) -> Option<i128> {
    let (whole, fraction) =
        text.split_once('.').map_or((text, None), |(it, rest)| (it, Some(rest)));
    let (hours, minutes, seconds) = match whole.split(':').collect::<Vec<_>>()[..] {
        [hours, minutes] if fraction.is_none() => (hours, minutes, "0"),
        [hours, minutes, seconds] => (hours, minutes, seconds),
        _ => return None,
    };
    let fraction = fraction.or(Some("0")).filter(|it| is_digits(it))?;
    let fraction = number(&format!("{fraction:0<9.9}"), SECOND)?;
    Some(
        number(hours, SECOND)? * HOUR
            + number(minutes, 60)? * MINUTE
            + number(seconds, 60)? * SECOND
            + fraction,
    )
}

/// `+H`, `+HH`, `+HHMM` or `+HH:MM`.
fn offset(text: &str) -> Option<i128> {
    let (is_negative, text) = signed(text);
    let parts =
        text.split_once(':').or_else(|| text.split_at_checked(2).filter(|it| it.1.len() == 2));
    let (hours, minutes) = parts.unwrap_or((text, "0"));
    let offset = number(hours, 16)? * HOUR + number(minutes, 60)? * MINUTE;
    Some(if is_negative { -offset } else { offset })
}

/// Amounts with units, then perhaps a time such as `01:30:00`, then perhaps `ago`.
pub(crate) fn interval(text: &str) -> Option<IntervalMonthDayNano> {
    let text = text.to_ascii_lowercase();
    let mut words: Vec<_> = text.split_ascii_whitespace().collect();
    let is_past = words.pop_if(|word| *word == "ago").is_some();
    let time = words.pop_if(|word| word.contains(':'));
    let mut interval = match time {
        Some(_) if words.is_empty() => IntervalMonthDayNano::ZERO,
        // A last amount with no unit would be of days before a time, and else of seconds.
        Some(_) if words.last()?.ends_with(|it: char| it.is_ascii_digit()) => return None,
        _ => {
            let unsigned: Vec<_> = words.iter().map(|word| word.trim_start_matches('+')).collect();
            let units = IntervalParseConfig::new(IntervalUnit::Second);
            parse_interval_month_day_nano_config(&unsigned.join(" "), units)
                .ok()
                .filter(|_| !words.is_empty())?
        }
    };
    if let Some((is_negative, time)) = time.map(signed) {
        let time = i64::try_from(clock(time)?).ok()?;
        interval.nanoseconds =
            interval.nanoseconds.checked_add(if is_negative { -time } else { time })?;
    }
    if is_past { interval.neg_checked().ok() } else { Some(interval) }
}

/// A text's own bytes, unless it has a backslash. Then it must be in PostgreSQL's `\x` form.
fn bytes(text: &str) -> Option<Vec<u8>> {
    match text.contains('\\') {
        true => hex::decode(text.strip_prefix("\\x")?).ok(),
        false => Some(text.into()),
    }
}

fn signed(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}

fn number(digits: &str, limit: i128) -> Option<i128> {
    digits.parse().ok().filter(|number| is_digits(digits) && *number < limit)
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit())
}

fn split_after(text: &str, belongs: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|it| !belongs(it)).unwrap_or(text.len()))
}
