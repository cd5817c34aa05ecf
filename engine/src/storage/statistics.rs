//! What a writer notes of one column of one split.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use veilql_protocol::manifest::ColumnStatistics;

/// So few of the bits are then set that their count gives that of the values, to about 1%.
const BITS_PER_ROW: usize = 4;
const LEAST_BITS: usize = 1 << 12;

/// `counted` is the number of different values, if that is known.
pub(super) fn statistics(batches: &[ArrayRef], counted: Option<u32>) -> ColumnStatistics {
    let nulls = batches.iter().map(|values| values.logical_null_count()).sum::<usize>();
    let bounds = batches.iter().filter_map(bounds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    ColumnStatistics {
        nulls: nulls.try_into().unwrap_or(u32::MAX),
        bounds,
        distinct: counted.or_else(|| distinct(batches)),
    }
}

/// By linear counting (Whang et al., TODS 1990). NULL counts as a value.
#[expect(
    clippy::cast_possible_truncation,
    reason = "a hash is cut on purpose, and a split is small"
)]
fn distinct(batches: &[ArrayRef]) -> Option<u32> {
    let rows: usize = batches.iter().map(|values| values.len()).sum();
    let bits = (rows * BITS_PER_ROW).next_power_of_two().max(LEAST_BITS);
    let (mut words, mut hashes) = (vec![0_u64; bits / 64], Vec::new());
    for values in batches {
        hashes.clear();
        hashes.resize(values.len(), 0);
        for hash in create_hashes([values], &RandomState::default(), &mut hashes).ok()?.iter() {
            // Close integers would otherwise never collide, and be counted too high.
            let bit = ((hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize
                & (bits - 1);
            words[bit / 64] |= 1 << (bit % 64);
        }
    }
    let clear: u32 = words.iter().map(|word| word.count_zeros()).sum();
    let count = bits as f64 * (bits as f64 / f64::from(clear)).ln();
    Some(count.min(rows as f64).round() as u32)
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn different_values_are_counted_closely() {
        for count in [1_u32, 7, 900, 40_000, 100_000] {
            let values = (0..100_000).map(|row| row % i64::from(count));
            let counted = distinct(&[Arc::new(Int64Array::from_iter_values(values))]).unwrap();
            assert!(counted.abs_diff(count) <= count / 50, "{counted} for {count}");
        }
    }
}
