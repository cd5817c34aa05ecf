//! Counts the values of DET and OPE columns as rows go by, for the attacks.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, sort_to_indices, take};
use arrow::datatypes::{DataType, Decimal128Type};
use veilql_protocol::manifest::Column;

use super::attacks::{Count, Recovery};
use crate::storage::Distinct;
use crate::{Error, Result};

/// A column's count stops with the batch that takes it past either, so that memory is bounded.
const MOST_VALUES: usize = 1 << 16;
const MOST_BYTES: usize = 16 << 20;

/// For one table.
pub(crate) struct Tallies(Vec<Tally>);

struct Tally {
    position: usize,
    column: Column,
    distinct: Distinct,
    counts: Vec<Count>,
    rows: u64,
    is_partial: bool,
}

impl Tallies {
    pub fn new(columns: &[Column], is_watched: impl Fn(&Column) -> bool) -> Result<Self> {
        let with_tokens = columns
            .iter()
            .enumerate()
            .filter(|(_, it)| it.protection.tokens().is_some() && is_watched(it));
        let tally = |(position, column): (usize, &Column)| {
            let (column, distinct) = (column.clone(), Distinct::new(column)?);
            Ok(Tally { position, column, distinct, counts: Vec::new(), rows: 0, is_partial: false })
        };
        with_tokens.map(tally).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `values_at` gives more values of the column at a position, if it has any.
    pub fn add<'a>(&mut self, values_at: impl Fn(usize) -> Option<&'a ArrayRef>) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|it| values_at(it.position).map_or(Ok(()), |new| it.add(new)))
    }

    /// Each column, and what the attacks would recover so far if it were `OPE` and if it were `DET`.
    pub fn recoveries(&mut self) -> Result<Vec<(Column, [Recovery; 2])>> {
        self.0.iter_mut().map(|tally| Ok((tally.column.clone(), tally.recoveries()?))).collect()
    }

    /// Stops counting a column.
    pub fn remove(&mut self, column: &Column) {
        self.0.retain(|tally| tally.column.id != column.id);
    }
}

impl Tally {
    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        self.is_partial |= self.counts.len() > MOST_VALUES || self.distinct.bytes() > MOST_BYTES;
        if self.is_partial {
            return Ok(());
        }
        let numbers = self.distinct.number(values)?;
        self.counts.resize(self.distinct.len(), Count::default());
        for number in numbers.iter().flatten() {
            let count = &mut self.counts[number as usize];
            self.rows += 1;
            *(if coin(self.rows) { &mut count.target } else { &mut count.sample }) += 1;
        }
        Ok(())
    }

    fn recoveries(&mut self) -> Result<[Recovery; 2]> {
        let values =
            std::mem::replace(&mut self.distinct, Distinct::new(&self.column)?).values()?;
        // They get the same numbers again, so that counting can go on.
        self.distinct.number(&values)?;
        let order = sort_to_indices(&values, None, None).map_err(Error::unexpected)?;
        // NULL comes first, and has no count.
        let order = order.slice(values.null_count(), values.len() - values.null_count());
        let counts: Vec<_> = order.values().iter().map(|&it| self.counts[it as usize]).collect();
        let numbers = whole_numbers(&take(&values, &order, None).map_err(Error::unexpected)?);
        let recovery = |shows_order| Recovery {
            is_partial: self.is_partial,
            ..Recovery::of(&counts, numbers.as_deref(), shows_order)
        };
        Ok([recovery(true), recovery(false)])
    }
}

/// SplitMix64, so that the same rows always get the same report.
fn coin(row: u64) -> bool {
    let state = row.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 63 == 1
}

/// As counts of the type's least step.
fn whole_numbers(values: &ArrayRef) -> Option<Vec<i128>> {
    let whole = DataType::Decimal128(38, 0);
    let decimals = match values.data_type() {
        DataType::Decimal128(..) => values.clone(),
        integer if integer.is_integer() => cast(values, &whole).ok()?,
        other if other.is_temporal() || *other == DataType::Boolean => {
            cast(&cast(values, &DataType::Int64).ok()?, &whole).ok()?
        }
        _ => return None,
    };
    Some(decimals.as_primitive::<Decimal128Type>().values().to_vec())
}
