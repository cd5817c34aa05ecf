//! What a parameter accepts. Each gives the type to cast an argument to, or `None` to refuse it.
//! A bare NULL fits them all.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit;

use crate::types::{INTERVAL, TIMESTAMP, UTC};

pub(super) type Kind = fn(&DataType) -> Option<DataType>;

pub(super) fn zoned_timestamp() -> DataType {
    Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
}

/// The type of the values, whatever their encoding.
pub(super) fn plain(given: &DataType) -> &DataType {
    match given {
        Dictionary(_, values) => plain(values),
        RunEndEncoded(_, values) => plain(values.data_type()),
        other => other,
    }
}

pub(super) fn text(given: &DataType) -> Option<DataType> {
    match plain(given) {
        Null => Some(Utf8),
        other => other.is_string().then(|| other.clone()),
    }
}

/// Text, or a single value as a cast would spell it.
pub(super) fn spelled(given: &DataType) -> Option<DataType> {
    text(given).or_else(|| (!plain(given).is_nested()).then_some(Utf8))
}

pub(super) fn bytes(given: &DataType) -> Option<DataType> {
    plain(given).is_binary().then_some(Binary)
}

pub(super) fn list(given: &DataType) -> Option<DataType> {
    item(given).map(|item| DataType::new_list(item.clone(), true))
}

/// The type of a list's items.
pub(super) fn item(list: &DataType) -> Option<&DataType> {
    match list {
        List(item) | LargeList(item) | FixedSizeList(item, _) => Some(item.data_type()),
        Null => Some(&Null),
        _ => None,
    }
}

/// Never a number that may have a fraction, which the cast would lose.
pub(super) fn integer(given: &DataType) -> Option<DataType> {
    let given = plain(given);
    let is_whole = given.is_integer() || matches!(given, Decimal128(_, 0) | Decimal256(_, 0));
    (is_whole || text(given).is_some()).then_some(Int64)
}

pub(super) fn double(given: &DataType) -> Option<DataType> {
    (plain(given).is_numeric() || text(given).is_some()).then_some(Float64)
}

/// Any number, in a type that loses none of it.
pub(super) fn number(given: &DataType) -> Option<DataType> {
    match *plain(given) {
        Decimal32(precision, scale) | Decimal64(precision, scale) => {
            Some(Decimal128(precision, scale))
        }
        ref kept @ (Decimal128(..) | Decimal256(..) | Float32) => Some(kept.clone()),
        UInt64 => Some(Decimal128(20, 0)),
        ref other if other.is_integer() => Some(Int64),
        ref other => double(other),
    }
}

/// A date or a timestamp, as a timestamp.
pub(super) fn timestamp(given: &DataType) -> Option<DataType> {
    match plain(given) {
        kept @ Timestamp(..) => Some(kept.clone()),
        Date32 | Date64 => Some(TIMESTAMP),
        other => text(other).map(|_| TIMESTAMP),
    }
}

pub(super) fn time_of_day(given: &DataType) -> Option<DataType> {
    matches!(plain(given), Time32(_) | Time64(_)).then(|| plain(given).clone())
}

pub(super) fn interval(given: &DataType) -> Option<DataType> {
    let fits = matches!(plain(given), Interval(_) | Duration(_)) || text(given).is_some();
    fits.then_some(INTERVAL)
}

/// A date, a timestamp, a time of day or an interval. Text is read as a timestamp.
pub(super) fn temporal(given: &DataType) -> Option<DataType> {
    match plain(given) {
        kept @ (Date32 | Duration(_)) => Some(kept.clone()),
        other => timestamp(other).or_else(|| time_of_day(other)).or_else(|| interval(other)),
    }
}
