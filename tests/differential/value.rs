//! Values in a form that does not depend on the engine, and when two results are the same.

use std::fmt;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, Float64Type, Int64Type,
    IntervalMonthDayNanoType, IntervalUnit, TimeUnit, i256,
};
use arrow::temporal_conversions::timestamp_s_to_datetime;
use arrow::util::display::array_value_to_string;

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

pub type Row = Vec<Value>;

/// Times are in nanoseconds.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    /// An integer or a decimal, with no zeros at the end of its fraction.
    Exact(String),
    Real(f64),
    Double(f64),
    Text(String),
    /// In hexadecimal.
    Bytes(String),
    /// A timestamp, or a date's midnight, in UTC.
    Instant(i128),
    Time(i128),
    /// Months and the rest. In UTC every day has 24 hours.
    Interval(i128, i128),
    /// A list's items, a struct's fields or a map's entries.
    List(Vec<Value>),
}

/// What two results may differ in.
#[derive(Clone, Copy, Default)]
pub struct Leeway {
    pub is_ordered: bool,
    /// A float that should be zero may be this far from it, after terms that cancel.
    pub noise: f64,
}

impl Leeway {
    pub fn same_rows(self, ours: &[Row], theirs: &[Row]) -> bool {
        if ours.len() != theirs.len() {
            return false;
        }
        if self.is_ordered {
            return ours.iter().zip(theirs).all(|(a, b)| self.same_values(a, b));
        }
        let mut unmatched: Vec<_> = theirs.iter().collect();
        ours.iter().all(|row| {
            let found = unmatched.iter().position(|other| self.same_values(row, other));
            found.map(|index| unmatched.swap_remove(index)).is_some()
        })
    }

    fn same_values(self, ours: &[Value], theirs: &[Value]) -> bool {
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| self.same(a, b))
    }

    /// Only the oracle's type can excuse a REAL's precision.
    fn same(self, ours: &Value, theirs: &Value) -> bool {
        match (ours, theirs) {
            (Value::List(a), Value::List(b)) => self.same_values(a, b),
            (Value::Exact(a), Value::Exact(b)) => a == b,
            _ => match ours.as_float().zip(theirs.as_float()) {
                Some((a, b)) if a.is_finite() && b.is_finite() => {
                    let relative = if matches!(theirs, Value::Real(_)) { 1e-6 } else { 1e-10 };
                    (a - b).abs() <= self.noise.max(relative * b.abs())
                }
                Some((a, b)) => a == b || (a.is_nan() && b.is_nan()),
                None => ours == theirs,
            },
        }
    }
}

pub fn rows_of(batches: &[RecordBatch]) -> Vec<Row> {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| Value::of_arrow(column, row)).collect()
    };
    batches.iter().flat_map(|it| (0..it.num_rows()).map(move |index| row(it, index))).collect()
}

impl Value {
    /// As `oracles.py` writes it.
    pub fn of_json(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        let (kind, text) = match json {
            Json::Null => return Self::Null,
            Json::Bool(value) => return Self::Boolean(*value),
            Json::String(text) => return Self::Text(text.clone()),
            Json::Array(items) => return Self::List(items.iter().map(Self::of_json).collect()),
            _ => json.as_object().unwrap().iter().next().unwrap(),
        };
        let text = text.as_str().unwrap();
        match kind.as_str() {
            "exact" => Self::exact(text),
            "real" => Self::Real(text.parse().unwrap()),
            "double" => Self::Double(text.parse().unwrap()),
            "bytes" => Self::Bytes(text.to_owned()),
            "instant" => Self::Instant(text.parse().unwrap()),
            "time" => Self::Time(text.parse().unwrap()),
            _ => {
                let (months, rest) = text.split_once(' ').unwrap();
                Self::Interval(months.parse().unwrap(), rest.parse().unwrap())
            }
        }
    }

    pub fn exact(digits: &str) -> Self {
        let digits = match digits.contains('.') {
            true => digits.trim_end_matches('0').trim_end_matches('.'),
            false => digits,
        };
        Self::Exact(if digits == "-0" { "0" } else { digits }.to_owned())
    }

    fn of_arrow(array: &dyn Array, row: usize) -> Self {
        if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) {
            return Self::Null;
        }
        let to = |kind: &DataType| cast(&array.slice(row, 1), kind).unwrap();
        let text = || array_value_to_string(array, row).unwrap();
        let float = || to(&DataType::Float64).as_primitive::<Float64Type>().value(0);
        let whole = || i128::from(to(&DataType::Int64).as_primitive::<Int64Type>().value(0));
        let nanoseconds = |unit: &TimeUnit| match unit {
            TimeUnit::Second => whole() * SECOND,
            TimeUnit::Millisecond => whole() * 1_000_000,
            TimeUnit::Microsecond => whole() * 1_000,
            TimeUnit::Nanosecond => whole(),
        };
        let list = |items: &dyn Array| {
            Self::List((0..items.len()).map(|item| Self::of_arrow(items, item)).collect())
        };
        match array.data_type() {
            DataType::Boolean => Self::Boolean(array.as_boolean().value(row)),
            DataType::Float32 => Self::Real(float()),
            DataType::Float64 => Self::Double(float()),
            // Arrow would print no more digits than the type should have.
            DataType::Decimal128(_, scale) if *scale >= 0 => {
                let value = array.as_primitive::<Decimal128Type>().value(row);
                Self::exact(&Decimal256Type::format_decimal(i256::from_i128(value), 76, *scale))
            }
            kind if kind.is_numeric() => Self::exact(&text()),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Self::Bytes(text()),
            DataType::Date32 => Self::Instant(whole() * DAY),
            DataType::Date64 => Self::Instant(nanoseconds(&TimeUnit::Millisecond)),
            DataType::Timestamp(unit, _) => Self::Instant(nanoseconds(unit)),
            DataType::Time32(unit) | DataType::Time64(unit) => Self::Time(nanoseconds(unit)),
            DataType::Duration(unit) => Self::Interval(0, nanoseconds(unit)),
            DataType::Interval(_) => {
                let intervals = to(&DataType::Interval(IntervalUnit::MonthDayNano));
                let it = intervals.as_primitive::<IntervalMonthDayNanoType>().value(0);
                let rest = i128::from(it.days) * DAY + i128::from(it.nanoseconds);
                Self::Interval(it.months.into(), rest)
            }
            DataType::List(_) => list(&array.as_list::<i32>().value(row)),
            DataType::LargeList(_) => list(&array.as_list::<i64>().value(row)),
            DataType::FixedSizeList(..) => list(&array.as_fixed_size_list().value(row)),
            DataType::Map(..) => list(&array.as_map().value(row)),
            DataType::Struct(_) => {
                let fields = array.as_struct().columns().iter();
                Self::List(fields.map(|field| Self::of_arrow(field, row)).collect())
            }
            DataType::Dictionary(_, values) => Self::of_arrow(&to(values), 0),
            _ => Self::Text(text()),
        }
    }

    fn as_float(&self) -> Option<f64> {
        match self {
            Self::Exact(digits) => digits.parse().ok(),
            Self::Real(value) | Self::Double(value) => Some(*value),
            _ => None,
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let clock = |time: i128| {
            let (sign, seconds) = (if time < 0 { "-" } else { "" }, time.abs() / SECOND);
            let fraction = format!(".{:09}", time.abs() % SECOND);
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
            format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}")
        };
        match self {
            Self::Null => write!(out, "NULL"),
            Self::Boolean(value) => write!(out, "{value}"),
            Self::Exact(digits) => write!(out, "{digits}"),
            Self::Real(value) => write!(out, "{value:?}::REAL"),
            Self::Double(value) => write!(out, "{value:?}::DOUBLE"),
            Self::Text(text) => write!(out, "{text:?}"),
            Self::Bytes(digits) => write!(out, "x'{digits}'"),
            Self::Instant(time) => {
                let seconds = i64::try_from(time.div_euclid(SECOND)).ok();
                match seconds.and_then(timestamp_s_to_datetime) {
                    Some(it) => write!(out, "{} {}", it.date(), clock(time.rem_euclid(DAY))),
                    None => write!(out, "{time} ns after 1970"),
                }
            }
            Self::Time(time) => write!(out, "{}", clock(*time)),
            Self::Interval(months, rest) => {
                write!(out, "{months} months {} days {}", rest / DAY, clock(rest % DAY))
            }
            Self::List(items) => write!(out, "[{}]", joined(items, ", ")),
        }
    }
}

pub fn joined(values: &[Value], separator: &str) -> String {
    values.iter().map(Value::to_string).collect::<Vec<_>>().join(separator)
}

#[test]
fn numbers_are_compared_exactly_unless_one_is_a_float() {
    let same = |ours, theirs| Leeway::default().same(&ours, &theirs);
    assert!(same(Value::exact("1.50"), Value::exact("1.5")));
    assert!(!same(Value::exact("100"), Value::exact("1")));
    assert!(!same(Value::exact("9223372036854775807"), Value::exact("9223372036854775806")));
    assert!(same(Value::Double(2.0 / 3.0), Value::exact("0.66666666666666666667")));
    assert!(!same(Value::exact("0.666666"), Value::Double(2.0 / 3.0)));
    assert!(!same(Value::Real(0.1_f32.into()), Value::Double(0.1)));
    assert!(!same(Value::Double(f64::MAX), Value::Double(f64::INFINITY)));
    assert!(!same(Value::Double(f64::NAN), Value::Null));
}

#[test]
fn repeats_count_and_order_counts_where_it_is_defined() {
    let rows = |digits: [&str; 3]| digits.map(|it| vec![Value::exact(it)]);
    let (any, ordered) = (Leeway::default(), Leeway { is_ordered: true, noise: 0.0 });
    assert!(any.same_rows(&rows(["1", "1", "2"]), &rows(["2", "1", "1"])));
    assert!(!any.same_rows(&rows(["1", "1", "2"]), &rows(["1", "2", "2"])));
    assert!(!ordered.same_rows(&rows(["1", "1", "2"]), &rows(["2", "1", "1"])));
}
