//! The tokens of one column of one split.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, UInt32Array, new_empty_array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use veilql_cryptoboxes::Cryptobox;

use veilql_protocol::manifest::Column;

use crate::error::OrError;
use crate::{Error, Result};

pub(crate) enum ColumnTokens {
    EachRow {
        cryptobox: Arc<dyn Cryptobox>,
        batches: Vec<ArrayRef>,
    },
    /// Equal values have equal tokens, so each different one is encrypted once.
    Shared {
        tokens: ArrayRef,
        batches: Vec<UInt32Array>,
    },
}

impl ColumnTokens {
    pub fn new(
        column: &Column,
        cryptobox: Arc<dyn Cryptobox>,
        batches: Vec<ArrayRef>,
    ) -> Result<Self> {
        if column.protection.tokens().is_none() {
            return Ok(Self::EachRow { cryptobox, batches });
        }
        let mut distinct = Distinct::new(column)?;
        let batches =
            batches.iter().map(|values| distinct.number(values)).collect::<Result<_>>()?;
        Ok(Self::Shared { tokens: cryptobox.tokens(&distinct.values()?).or_error()?, batches })
    }

    /// The tokens of the split's batch `index`.
    pub fn batch(&self, index: usize) -> Result<ArrayRef> {
        match self {
            Self::EachRow { cryptobox, batches } => cryptobox.tokens(&batches[index]).or_error(),
            Self::Shared { tokens, batches } => {
                take(tokens, &batches[index], None).map_err(Error::unexpected)
            }
        }
    }

    pub fn distinct(&self) -> Option<u32> {
        match self {
            Self::EachRow { .. } => None,
            Self::Shared { tokens, .. } => (tokens.len() - tokens.null_count()).try_into().ok(),
        }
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
            ([if self.lower { lowered(values)? } else { values.clone() }], Vec::new());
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

fn lowered(values: &ArrayRef) -> Result<ArrayRef> {
    let text = cast(values, &DataType::Utf8View).map_err(Error::unexpected)?;
    let lowered = text.as_string_view().iter().map(|text| text.map(str::to_lowercase));
    Ok(Arc::new(lowered.collect::<StringViewArray>()))
}
