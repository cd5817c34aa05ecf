//! What a piece of text looks like, and the narrowest type that loses nothing of a column of them.

use std::borrow::Cow;

use arrow::datatypes::{DataType, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveDateTime};

use super::number::Number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    Boolean,
    Number(Number),
    Date,
    /// `digits` is of the fraction of a second.
    Timestamp {
        digits: usize,
        zoned: bool,
    },
    Text,
}

impl Shape {
    pub fn of(text: &str) -> Self {
        if let Some(number) = Number::of(text) {
            return Self::Number(number);
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return Self::Boolean;
        }
        Self::temporal(text).unwrap_or(Self::Text)
    }

    fn temporal(text: &str) -> Option<Self> {
        let (date, time) = text.split_at_checked(10)?;
        date.parse::<NaiveDate>()
            .ok()
            .filter(|_| date.as_bytes()[4] == b'-' && date.as_bytes()[7] == b'-')?;
        if time.is_empty() {
            return Some(Self::Date);
        }
        let standard = format!("{date}T{}", time.strip_prefix(['T', ' '])?);
        let zoned = DateTime::parse_from_rfc3339(&standard).is_ok();
        let fraction = time.split_once('.').map_or("", |(_, rest)| {
            rest.split(|c: char| !c.is_ascii_digit()).next().unwrap_or(rest)
        });
        let digits = fraction.trim_end_matches('0').len();
        (digits <= 9 && (zoned || standard.parse::<NaiveDateTime>().is_ok()))
            .then_some(Self::Timestamp { digits, zoned })
    }

    /// The shape that covers both.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => Self::Number(a.and(b)),
            (Self::Timestamp { digits: a, zoned }, Self::Timestamp { digits: b, zoned: also })
                if zoned == also =>
            {
                Self::Timestamp { digits: a.max(b), zoned }
            }
            (Self::Date, both @ Self::Timestamp { zoned: false, .. })
            | (both @ Self::Timestamp { zoned: false, .. }, Self::Date) => both,
            _ if self == other => self,
            _ => Self::Text,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Number(number) => number.data_type().unwrap_or(DataType::Utf8View),
            Self::Date => DataType::Date32,
            Self::Timestamp { digits, zoned } => DataType::Timestamp(
                if digits > 6 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
                zoned.then(|| "+00:00".into()),
            ),
            Self::Text => DataType::Utf8View,
        }
    }

    /// As it is in a column that is known to hold no codes.
    pub fn as_quantity(self) -> Self {
        if let Self::Number(number) = self { Self::Number(number.as_quantity()) } else { self }
    }

    pub fn could_be_codes(self) -> bool {
        matches!(self, Self::Number(number) if number.could_be_codes())
    }

    pub fn has_rounded_identifiers(self) -> bool {
        matches!(self, Self::Number(number) if number.has_rounded_identifiers())
    }

    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp { .. })
    }

    /// `text`, which has this shape, in a form that Arrow reads as `data_type` with nothing lost: its
    /// parsers round and truncate without a word. The error is what to add to the message.
    pub fn exactly_as<'a>(
        self,
        text: Cow<'a, str>,
        data_type: &DataType,
    ) -> Result<Cow<'a, str>, &'static str> {
        let kept = |unit: &TimeUnit| match unit {
            TimeUnit::Second => 0,
            TimeUnit::Millisecond => 3,
            TimeUnit::Microsecond => 6,
            TimeUnit::Nanosecond => 9,
        };
        match (self, data_type) {
            (Self::Number(number), _) if data_type.is_numeric() => {
                number.exactly_as(text, data_type)
            }
            (Self::Date, _) if data_type.is_temporal() => Ok(text),
            (Self::Timestamp { zoned: true, .. }, DataType::Timestamp(_, None)) => {
                Err(", which has no time zone")
            }
            (Self::Timestamp { digits, .. }, DataType::Timestamp(unit, _))
                if digits <= kept(unit) =>
            {
                Ok(text)
            }
            (Self::Timestamp { digits: 0, zoned: false }, DataType::Date32 | DataType::Date64)
                if text[11..].starts_with("00:00:00") =>
            {
                Ok(text[..10].to_owned().into())
            }
            _ => Err(""),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_gets_a_type_that_loses_nothing() {
        let utc = DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()));
        for (values, expected) in [
            (&["1", "-20", "0"][..], DataType::Int64),
            (&["9223372036854775807"], DataType::Int64),
            (&["9223372036854775808"], DataType::Decimal128(38, 0)),
            (&["1", "12.50"], DataType::Decimal128(18, 2)),
            (&["1234567890123456.78"], DataType::Decimal128(38, 2)),
            (&["1", "1e-3", "NaN"], DataType::Float64),
            (&["10.357019999999999"], DataType::Float64),
            (&["1234567890123456789", "1e3"], DataType::Utf8View),
            (&["12", "007"], DataType::Utf8View),
            (&["+15551234"], DataType::Utf8View),
            (&["12E3", "1234"], DataType::Utf8View),
            (&["1E5", "1234"], DataType::Utf8View),
            (&["12e3", "1234"], DataType::Utf8View),
            (&["1.23457E+11", "123456789"], DataType::Utf8View),
            (&["1.23457e+15"], DataType::Utf8View),
            (&["1.23457E+11", "0.5"], DataType::Float64),
            (&["6.02e+23", "1e+05"], DataType::Float64),
            (&["0.12345678901234567", "0.12345678901234568"], DataType::Decimal128(38, 17)),
            (&["1.000000000000000056e-01", "0.10000000000000001"], DataType::Float64),
            (&["1.00000000000000000001", "1e-3"], DataType::Utf8View),
            (&["9007199254740993", "1e-3"], DataType::Utf8View),
            (&["1e-400"], DataType::Utf8View),
            (&["9999-12-31 00:00:00"], DataType::Timestamp(TimeUnit::Microsecond, None)),
            (&["+3", "-2"], DataType::Int64),
            (&["12", "twelve"], DataType::Utf8View),
            (&["-", "."], DataType::Utf8View),
            (&["TRUE", "false"], DataType::Boolean),
            (&["2024-02-29"], DataType::Date32),
            (&["2023-02-29"], DataType::Utf8View),
            (&["01/02/2024"], DataType::Utf8View),
            (
                &["2024-01-01", "2024-01-01 10:00:00.1234567"],
                DataType::Timestamp(TimeUnit::Nanosecond, None),
            ),
            (&["2013-01-01T10:00:00Z", "2013-01-01 10:00:00+02:00"], utc),
            (&["2013-01-01T10:00:00Z", "2013-01-01T10:00:00"], DataType::Utf8View),
        ] {
            let shape = values.iter().map(|text| Shape::of(text)).reduce(Shape::and).unwrap();
            assert_eq!(shape.data_type(), expected, "{values:?}");
        }
    }
}
