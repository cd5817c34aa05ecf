//! `date_part`, which EXTRACT also calls. As in DuckDB, every field but `epoch` and `julian` is a
//! whole number, so `second` has no fraction.

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{Datelike, NaiveDateTime};
use datafusion::common::{Result, exec_datafusion_err, plan_err};

use super::value::{self, DAY, HOUR, MINUTE, SECOND, Value, since_midnight};
use crate::functions::call::Call;
use crate::functions::define::Function;
use crate::functions::kinds::{temporal, text};

/// The Julian day of 0000-12-31, from which `num_days_from_ce` counts.
pub(super) const JULIAN_DAY_ZERO: i64 = 1_721_425;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Millennium,
    Century,
    Decade,
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
    IsoYear,
    YearWeek,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    Era,
    Zone,
    Epoch,
    Julian,
}

impl Field {
    pub fn named(name: &str) -> Result<Self> {
        use Field::*;
        Ok(match name.trim_matches(['\'', '"']).to_ascii_lowercase().as_str() {
            "millennium" | "millenniums" | "millennia" | "millenium" | "mil" | "mils" => Millennium,
            "century" | "centuries" | "cent" | "c" => Century,
            "decade" | "decades" | "dec" | "decs" => Decade,
            "year" | "years" | "yr" | "yrs" | "y" => Year,
            "quarter" | "quarters" | "qtr" => Quarter,
            "month" | "months" | "mon" | "mons" => Month,
            "week" | "weeks" | "weekofyear" | "w" => Week,
            "day" | "days" | "dayofmonth" | "d" => Day,
            "hour" | "hours" | "hr" | "hrs" | "h" => Hour,
            "minute" | "minutes" | "min" | "mins" | "m" => Minute,
            "second" | "seconds" | "sec" | "secs" | "s" => Second,
            "millisecond" | "milliseconds" | "msecond" | "mseconds" | "msec" | "msecs" | "ms" => {
                Millisecond
            }
            "microsecond" | "microseconds" | "usecond" | "useconds" | "usec" | "usecs" | "us" => {
                Microsecond
            }
            "nanosecond" | "nanoseconds" => Nanosecond,
            "isoyear" => IsoYear,
            "yearweek" => YearWeek,
            "dow" | "dayofweek" | "weekday" => DayOfWeek,
            "isodow" => IsoDayOfWeek,
            "doy" | "dayofyear" => DayOfYear,
            "era" => Era,
            "timezone" | "timezone_hour" | "timezone_minute" => Zone,
            "epoch" => Epoch,
            "julian" | "jd" => Julian,
            _ => return plan_err!("'{name}' is not a field of a date or a time"),
        })
    }

    /// In nanoseconds, for the fields of a clock.
    pub fn length(self) -> Option<i64> {
        match self {
            Self::Hour => Some(HOUR),
            Self::Minute => Some(MINUTE),
            Self::Second => Some(SECOND),
            Self::Millisecond => Some(1_000_000),
            Self::Microsecond => Some(1_000),
            Self::Nanosecond => Some(1),
            _ => None,
        }
    }

    /// For the fields that are a number of months.
    pub fn months(self) -> Option<i32> {
        match self {
            Self::Millennium => Some(12_000),
            Self::Century => Some(1_200),
            Self::Decade => Some(120),
            Self::Year => Some(12),
            Self::Quarter => Some(3),
            Self::Month => Some(1),
            _ => None,
        }
    }

    pub fn of_moment(self, moment: NaiveDateTime) -> Option<i64> {
        let (year, week) = (i64::from(moment.year()), || moment.iso_week());
        // There is no century 0.
        let counted = |years| if year > 0 { (year - 1) / years + 1 } else { year / years - 1 };
        Some(match self {
            Self::Millennium => counted(1000),
            Self::Century => counted(100),
            Self::Decade => year / 10,
            Self::Year => year,
            Self::Quarter => moment.quarter().into(),
            Self::Month => moment.month().into(),
            Self::Week => week().week().into(),
            Self::Day => moment.day().into(),
            Self::IsoYear => week().year().into(),
            Self::YearWeek => i64::from(week().year()) * 100 + i64::from(week().week()),
            Self::DayOfWeek => moment.weekday().num_days_from_sunday().into(),
            Self::IsoDayOfWeek => moment.weekday().number_from_monday().into(),
            Self::DayOfYear => moment.ordinal().into(),
            Self::Era => (year > 0).into(),
            Self::Zone => 0,
            _ => self.of_clock(since_midnight(moment))?,
        })
    }

    fn of_interval(self, interval: IntervalMonthDayNano) -> Option<i64> {
        let months = i64::from(interval.months);
        match self {
            Self::Quarter => Some(months % 12 / 3 + 1),
            Self::Month => Some(months % 12),
            Self::Day => Some(interval.days.into()),
            _ => match self.months() {
                Some(length) => Some(months / i64::from(length)),
                None => self.of_clock(interval.nanoseconds),
            },
        }
    }

    /// The fields that are finer than a second include the seconds.
    fn of_clock(self, nanoseconds: i64) -> Option<i64> {
        let within = match self {
            Self::Hour => nanoseconds,
            Self::Minute => nanoseconds % HOUR,
            _ => nanoseconds % MINUTE,
        };
        Some(within / self.length()?)
    }

    fn whole(self, value: Value) -> Option<i64> {
        match value {
            Value::Moment(moment) => self.of_moment(moment),
            Value::Time(time) => self.of_clock(time),
            Value::Interval(interval) => self.of_interval(interval),
        }
    }

    fn fractional(self, value: Value) -> Option<f64> {
        let nanoseconds = match (self, value) {
            (Self::Julian, Value::Moment(moment)) => {
                let day = i64::from(moment.num_days_from_ce()) + JULIAN_DAY_ZERO;
                return Some(day as f64 + since_midnight(moment) as f64 / DAY as f64);
            }
            (Self::Julian, _) => return None,
            (_, Value::Moment(moment)) => value::nanoseconds(moment),
            (_, Value::Time(time)) => time.into(),
            // A year is 365.25 days.
            (_, Value::Interval(IntervalMonthDayNano { months, days, nanoseconds })) => {
                let days = i128::from(months % 12 * 30) + i128::from(days);
                let hours = i128::from(months / 12) * 8766 + days * 24;
                hours * i128::from(HOUR) + i128::from(nanoseconds)
            }
        };
        // Microseconds convert exactly for longer, so the quotient is the nearest float.
        Some(match nanoseconds % 1000 {
            0 => (nanoseconds / 1000) as f64 / 1e6,
            _ => nanoseconds as f64 / 1e9,
        })
    }
}

pub(super) fn date_part() -> Function {
    let date_part = Function::named("date_part").takes(&[text, temporal]).runs(extract);
    date_part.gives_by(|call| {
        let Some(name) = call.scalar_arguments[0] else {
            return plan_err!("the field of date_part must be a constant");
        };
        Ok(match name.try_as_str().flatten().map(Field::named).transpose()? {
            Some(Field::Epoch | Field::Julian) => DataType::Float64,
            _ => DataType::Int64,
        })
    })
}

fn extract(call: &Call) -> Result<ArrayRef> {
    let Some(name) = call.texts(0)?(0) else { return call.each::<Int64Array, i64>(|_| None) };
    let (field, values) = (Field::named(name)?, value::read(&call.array(1)?)?);
    let lacking = || exec_datafusion_err!("{} has no field '{name}'", call.type_of(1));
    match call.result_type() {
        DataType::Float64 => call.each::<Float64Array, _>(|row| {
            Some(field.fractional(values[row]?).ok_or_else(lacking))
        }),
        _ => call.each::<Int64Array, _>(|row| Some(field.whole(values[row]?).ok_or_else(lacking))),
    }
}
