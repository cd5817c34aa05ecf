//! Which type values of two types have in common, and which conversions lose nothing.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, IntervalUnit, TimeUnit,
};
use datafusion::logical_expr::binary::binary_numeric_coercion;

/// The session's zone, and that of every TIMESTAMP WITH TIME ZONE that a statement makes.
pub const UTC: &str = "+00:00";
pub const TIMESTAMP: DataType = Timestamp(TimeUnit::Microsecond, None);
pub const TIME: DataType = Time64(TimeUnit::Nanosecond);
pub const INTERVAL: DataType = Interval(IntervalUnit::MonthDayNano);

/// Types of one family convert to each other without being asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Null,
    Boolean,
    Number,
    Text,
    /// Dates and timestamps.
    Moment,
    Time,
    Interval,
    Other,
}

impl Family {
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            Null => Self::Null,
            Boolean => Self::Boolean,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Date32 | Date64 | Timestamp(..) => Self::Moment,
            Time32(_) | Time64(_) => Self::Time,
            Interval(_) | Duration(_) => Self::Interval,
            number if number.is_numeric() => Self::Number,
            _ => Self::Other,
        }
    }

    pub fn is_temporal(self) -> bool {
        matches!(self, Self::Moment | Self::Time | Self::Interval)
    }
}

/// The type that holds the values of both. `None` unless they are of one family, or lists of such.
///
/// A decimal in it may have more than 38 digits: see [`at_most_38_digits`].
pub(crate) fn common(left: &DataType, right: &DataType) -> Option<DataType> {
    match (left, right) {
        (Null, other) | (other, Null) => return Some(other.clone()),
        _ if left == right => return Some(left.clone()),
        (List(left), List(right)) => {
            let item = common(left.data_type(), right.data_type())?;
            return Some(List(Arc::new(
                left.as_ref().clone().with_data_type(item).with_nullable(true),
            )));
        }
        _ if Family::of(left) != Family::of(right) => return None,
        _ => {}
    }
    Some(match Family::of(left) {
        Family::Number => common_number(left, right)?,
        Family::Text => Utf8View,
        Family::Moment => common_moment(left, right),
        Family::Time => TIME,
        Family::Interval => INTERVAL,
        _ => return None,
    })
}

fn common_number(left: &DataType, right: &DataType) -> Option<DataType> {
    if left.is_floating() || right.is_floating() {
        return Some(if *left == Float64 || *right == Float64 { Float64 } else { Float32 });
    }
    if left.is_integer() && right.is_integer() {
        return binary_numeric_coercion(left, right);
    }
    let ((left_whole, left_scale), (right_whole, right_scale)) = (digits(left)?, digits(right)?);
    Some(decimal(left_whole.max(right_whole), left_scale.max(right_scale)))
}

fn common_moment(left: &DataType, right: &DataType) -> DataType {
    let parts = |moment: &DataType| match moment {
        Timestamp(unit, zone) => (Some(*unit), zone.is_some()),
        _ => (None, false),
    };
    let ((left_unit, left_zoned), (right_unit, right_zoned)) = (parts(left), parts(right));
    match left_unit.max(right_unit) {
        Some(unit) => Timestamp(unit, (left_zoned || right_zoned).then(|| UTC.into())),
        None => Date32,
    }
}

/// A timestamp that holds any date, and all of `moment`'s digits.
pub(crate) fn as_timestamp(moment: &DataType) -> DataType {
    common_moment(moment, &TIMESTAMP)
}

pub(crate) fn is_in_nanoseconds(data_type: &DataType) -> bool {
    matches!(data_type, Timestamp(TimeUnit::Nanosecond, _))
}

pub(crate) fn in_microseconds(timestamp: &DataType) -> DataType {
    match timestamp {
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
        other => other.clone(),
    }
}

/// How many digits an exact number has before its point, and after.
pub(crate) fn digits(number: &DataType) -> Option<(i16, i8)> {
    Some(match *number {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 | UInt64 => (20, 0),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => (i16::from(precision) - i16::from(scale), scale),
        _ => return None,
    })
}

/// The decimal type with these digits, or with as many as there can be.
pub(crate) fn decimal(whole: i16, scale: i8) -> DataType {
    match u8::try_from((whole + i16::from(scale)).max(1)) {
        Ok(precision @ ..=DECIMAL128_MAX_PRECISION) => Decimal128(precision, scale),
        Ok(precision @ ..=DECIMAL256_MAX_PRECISION) => Decimal256(precision, scale),
        _ => Decimal256(DECIMAL256_MAX_PRECISION, scale),
    }
}

/// For a value that is kept, and not only compared. One that does not fit is then an error.
pub(crate) fn at_most_38_digits(common: DataType) -> DataType {
    match common {
        Decimal256(_, scale @ ..=38) => Decimal128(DECIMAL128_MAX_PRECISION, scale),
        other => other,
    }
}

/// Whether a cast keeps every value, and so their equality and order. The one way for it to fail is
/// that a timestamp of a finer unit does not reach so far.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (Null, _) | (Float16 | Float32, Float64) | (Date32, Timestamp(_, None)) => true,
        (Date32, Timestamp(_, Some(zone))) => &**zone == UTC,
        (Timestamp(unit, zone), Timestamp(finer, other)) => {
            unit <= finer && (zone.is_some() || other.as_deref().is_none_or(|it| it == UTC))
        }
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => true,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => true,
        _ if to.is_integer() => from.is_integer() && common_number(from, to).as_ref() == Some(to),
        _ => match (digits(from), digits(to)) {
            (Some((whole, scale)), Some((more_whole, more_scale))) => {
                whole <= more_whole && scale <= more_scale
            }
            _ => from == to,
        },
    }
}

/// The type's name in SQL, or Arrow's if SQL has none.
pub fn name(data_type: &DataType) -> String {
    let name = match data_type {
        Null => "NULL",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INT",
        Int64 => "BIGINT",
        UInt8 => "TINYINT UNSIGNED",
        UInt16 => "SMALLINT UNSIGNED",
        UInt32 => "INT UNSIGNED",
        UInt64 => "BIGINT UNSIGNED",
        Float32 => "REAL",
        Float64 => "DOUBLE",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(_, None) => "TIMESTAMP",
        Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        Interval(_) | Duration(_) => "INTERVAL",
        Utf8 | LargeUtf8 | Utf8View => "TEXT",
        Binary | LargeBinary | BinaryView => "BYTEA",
        Decimal128(precision, scale) | Decimal256(precision, scale) => {
            return format!("DECIMAL({precision},{scale})");
        }
        List(item) | LargeList(item) => return format!("{}[]", name(item.data_type())),
        Struct(fields) => {
            let fields = fields.iter().map(|it| format!("{} {}", it.name(), name(it.data_type())));
            return format!("STRUCT({})", Vec::from_iter(fields).join(", "));
        }
        Map(entries, _) if let Struct(pair) = entries.data_type() => {
            return format!(
                "MAP({})",
                Vec::from_iter(pair.iter().map(|it| name(it.data_type()))).join(", ")
            );
        }
        FixedSizeList(item, length) => return format!("{}[{length}]", name(item.data_type())),
        Dictionary(_, values) => return name(values),
        other => return other.to_string(),
    };
    name.to_owned()
}

/// The type in which a new column stores values of `data_type`: Arrow's several layouts of one SQL
/// type all become the one that SQL declares.
pub fn stored_type(data_type: &DataType) -> DataType {
    match data_type {
        Dictionary(_, values) => stored_type(values),
        RunEndEncoded(_, values) => stored_type(values.data_type()),
        Null | Utf8 | LargeUtf8 => Utf8View,
        // Parquet has no interval of this kind.
        Interval(IntervalUnit::MonthDayNano) => Duration(TimeUnit::Microsecond),
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        other => other.clone(),
    }
}
