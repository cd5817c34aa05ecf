//! Keys by which values compare as SQL says, where Arrow would compare them otherwise.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int8Array, make_comparator};
use arrow::buffer::NullBuffer;
use arrow::compute::{SortOptions, interleave};
use arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow::error::ArrowError;
use datafusion::common::Result;

use super::arithmetic::failure;
use crate::casts::nanoseconds::{self, DAY, MONTH};
use crate::operation::{Nulls, Operand, Operation, Typing};
use crate::types::INTERVAL;

/// An interval of the same length, with as many months and days as there can be. Arrow compares
/// field by field, which is right only for these.
pub(crate) static INTERVAL_KEY: Operation = Operation {
    name: "interval_key",
    symbol: None,
    types: |_| Ok((vec![INTERVAL], INTERVAL)),
    nulls: Nulls::WithAnyOperand,
    run: |operands, result| {
        let justified = |length: i128| {
            let (months, days, rest) = (length / MONTH, length % MONTH / DAY, length % DAY);
            Some(IntervalMonthDayNano::new(
                months.try_into().ok()?,
                days.try_into().ok()?,
                rest.try_into().ok()?,
            ))
        };
        let keys = nanoseconds::of(&operands[0].values)?
            .try_unary::<_, IntervalMonthDayNanoType, _>(|length| {
                justified(length).ok_or_else(|| ArrowError::ArithmeticOverflow(String::new()))
            });
        Ok(Arc::new(keys.map_err(|error| failure(error, result))?))
    },
};

/// A date or a timestamp as a number. No timestamp type holds both nanoseconds and the year 9999.
pub(crate) static NANOSECONDS: Operation = Operation {
    name: "nanoseconds_since_1970",
    symbol: None,
    types: |operands| Ok((operands.iter().take(1).cloned().collect(), nanoseconds::TYPE)),
    nulls: Nulls::WithAnyOperand,
    run: |operands, _| Ok(Arc::new(nanoseconds::of(&operands[0].values)?)),
};

/// -1, 0 or 1 for two lists or structs. A NULL inside one is greater than any value, where DataFusion
/// takes it for the least.
pub(crate) static COMPARE_NESTED: Operation = Operation {
    name: "compare_nested",
    symbol: None,
    types: |operands| {
        Ok((operands.iter().take(1).cycle().take(2).cloned().collect(), DataType::Int8))
    },
    nulls: Nulls::WithAnyOperand,
    run: |operands, _| {
        let operands = Operand::spread(operands)?;
        let (left, right) = (&operands[0], &operands[1]);
        let compare = make_comparator(left, right, SortOptions::default().nulls_last())?;
        let signs = (0..left.len()).map(|row| compare(row, row) as i8);
        Ok(Arc::new(Int8Array::new(
            signs.collect(),
            NullBuffer::union(left.nulls(), right.nulls()),
        )))
    },
};

pub(crate) static LEAST_INTERVAL: Operation = Operation {
    name: "least_interval",
    symbol: None,
    types: all_intervals,
    nulls: Nulls::Anytime,
    run: |operands, _| extreme(operands, Ordering::Less),
};

pub(crate) static GREATEST_INTERVAL: Operation = Operation {
    name: "greatest_interval",
    run: |operands, _| extreme(operands, Ordering::Greater),
    ..LEAST_INTERVAL
};

fn all_intervals(operands: &[DataType]) -> Result<Typing> {
    Ok((vec![INTERVAL; operands.len().max(1)], INTERVAL))
}

fn extreme(operands: &[Operand], wins: Ordering) -> Result<ArrayRef> {
    let operands = Operand::spread(operands)?;
    let lengths = operands.iter().map(nanoseconds::of).collect::<Result<Vec<_>>>()?;
    let winner = |row: usize| {
        let present = (0..lengths.len()).filter(|&operand| lengths[operand].is_valid(row));
        let better = |best: usize, other: usize| {
            if lengths[other].value(row).cmp(&lengths[best].value(row)) == wins {
                other
            } else {
                best
            }
        };
        (present.reduce(better).unwrap_or(0), row)
    };
    let winners: Vec<_> = (0..operands[0].len()).map(winner).collect();
    Ok(interleave(&operands.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &winners)?)
}
