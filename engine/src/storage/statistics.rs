//! What a writer notes of one column of one split.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type};
use veilql_protocol::manifest::ColumnStatistics;

pub(super) fn statistics<'a>(
    parts: impl Iterator<Item = &'a ArrayRef> + Clone,
) -> ColumnStatistics {
    let nulls = parts.clone().map(|part| part.logical_null_count()).sum::<usize>();
    let bounds = parts.filter_map(bounds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    ColumnStatistics { nulls: nulls.try_into().unwrap_or(u32::MAX), bounds }
}

/// Whether its first batch and its last lie apart, so that the bounds of its pages will tell them apart.
pub(super) fn is_roughly_ordered(batches: &[ArrayRef]) -> bool {
    let [first, .., last] = batches else { return false };
    bounds(first).zip(bounds(last)).is_some_and(|(a, b)| a.1 < b.0 || b.1 < a.0)
}

fn bounds(values: &ArrayRef) -> Option<(i128, i128)> {
    macro_rules! of {
        ($values:expr, $kind:ty) => {{
            let values = $values.as_primitive::<$kind>();
            Some((min(values)?.into(), max(values)?.into()))
        }};
    }
    match values.data_type() {
        DataType::Decimal128(..) => of!(values, Decimal128Type),
        DataType::Int8
        | DataType::Int16
        | DataType::Int32
        | DataType::Date32
        | DataType::UInt8
        | DataType::UInt16 => {
            let values = cast(values, &DataType::Int32).ok()?;
            of!(values, Int32Type)
        }
        DataType::Int64 | DataType::UInt32 | DataType::Timestamp(..) => {
            let values = cast(values, &DataType::Int64).ok()?;
            of!(values, Int64Type)
        }
        _ => None,
    }
}

pub(super) fn has_nan(values: &ArrayRef) -> bool {
    let is_nan =
        |floats: ArrayRef| floats.as_primitive::<Float64Type>().iter().flatten().any(f64::is_nan);
    values.data_type().is_floating() && cast(values, &DataType::Float64).is_ok_and(is_nan)
}
