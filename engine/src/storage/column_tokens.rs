//! Numbers the different values of one column of one split. Its tokens and counts are made from those.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use veilql_cryptoboxes::ExtentKey;
use veilql_protocol::canonical::{bits, lowered};
use veilql_protocol::counts::Counts;
use veilql_protocol::manifest::{Column, Protection};

use crate::error::OrError;
use crate::{Error, Result};

/// A column's different values, and for each row the number of its own.
pub(crate) struct Numbered {
    pub values: ArrayRef,
    pub numbers: UInt32Array,
}

impl Numbered {
    pub fn new(column: &Column, batches: &[ArrayRef]) -> Result<Self> {
        let mut distinct = Distinct::new(column)?;
        let numbers = batches.iter().map(|it| distinct.number(it)).collect::<Result<Vec<_>>>()?;
        let numbers = concat(&Vec::from_iter(numbers.iter().map(|it| it as &dyn Array)));
        let numbers = numbers.map_err(Error::unexpected)?.as_primitive().clone();
        Ok(Self { values: distinct.values()?, numbers })
    }

    /// NULL aside.
    pub fn distinct(&self) -> Option<u32> {
        (self.values.len() - self.values.null_count()).try_into().ok()
    }

    /// With the table to seal under `key`.
    pub fn counts(&self, column: &Column, key: &ExtentKey) -> Result<(Counts, Vec<u8>)> {
        let keying = column.keying().ok_or_else(|| Error::internal("a column has no counts"))?;
        let (mut rows_of, mut rows, mut runs, mut last) = (vec![0; self.values.len()], 0, 0, None);
        for &number in self.numbers.values() {
            rows_of[number as usize] += 1;
            rows += 1;
            runs += u32::from(last.replace(number) != Some(number));
        }
        let keys = keying.exact().keys(&self.values).or_error()?;
        let valid =
            rows_of.into_iter().enumerate().filter_map(|(it, rows)| Some((keys.get(it)?, rows)));
        let (mut tally, labels) = (Vec::from_iter(valid), &mut Vec::new());
        if !keying.ordered {
            *labels = key.labels(tally.iter().map(|(key, _)| *key));
            tally.iter_mut().zip(labels).for_each(|((key, _), label)| *key = label);
        }
        // ORE hides even how many values differ, and whether neighbours do.
        let (runs, fixed) = match column.protection {
            Protection::Ore(it) => (rows, bits(it).map(|bits| (rows, bits.div_ceil(8).into()))),
            _ => (runs, None),
        };
        Counts::build(keying, tally, runs, fixed).or_error()
    }
}

/// Numbers the different values that a column's tokens are made from.
pub(crate) struct Distinct {
    groups: Box<dyn GroupValues>,
    data_type: DataType,
    lower: bool,
}

impl Distinct {
    pub fn new(column: &Column) -> Result<Self> {
        let lower = column.protection.tokens().is_some_and(|tokens| tokens.lower);
        let data_type = if lower { DataType::Utf8View } else { column.data_type().clone() };
        let schema = Arc::new(Schema::new(vec![Field::new("value", data_type.clone(), true)]));
        Ok(Self {
            groups: new_group_values(schema, &GroupOrdering::None).or_error()?,
            data_type,
            lower,
        })
    }

    /// NULL for NULL, though that has a number too.
    #[expect(clippy::cast_possible_truncation, reason = "a split or a tally has far fewer values")]
    pub fn number(&mut self, values: &ArrayRef) -> Result<UInt32Array> {
        let (values, mut numbers) =
            ([if self.lower { lowered(values).or_error()? } else { values.clone() }], Vec::new());
        self.groups.intern(&values, &mut numbers).or_error()?;
        Ok(UInt32Array::new(
            numbers.iter().map(|&it| it as u32).collect(),
            values[0].logical_nulls(),
        ))
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn bytes(&self) -> usize {
        self.groups.size()
    }

    /// In the order of their numbers.
    pub fn values(mut self) -> Result<ArrayRef> {
        if self.groups.is_empty() {
            return Ok(new_empty_array(&self.data_type));
        }
        Ok(self.groups.emit(EmitTo::All).or_error()?.swap_remove(0))
    }
}
