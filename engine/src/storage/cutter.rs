//! Checks rows against their columns' constraints, and gathers them into splits.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use veilql_cryptoboxes::Ore;
use veilql_files::columns::violations;
use veilql_protocol::layout::BLOCK_ROWS;
use veilql_protocol::manifest::{Column, Protection, Table};

use super::Rows;
use super::sorter::sorted;
use crate::{Error, Result};

/// A split ends at whichever of these it reaches first. A low memory limit lowers the second.
pub(crate) const SPLIT_ROWS: usize = 1 << 18;
pub(crate) const SPLIT_BYTES: usize = 128 << 20;
/// An index is built in memory, where it takes several times as much as its values.
const INDEXED_WEIGHT: usize = 6;
const MAX_VALUE_BYTES: usize = 64 << 20;
/// One value must not take an index past the size at which a split ends.
const MAX_INDEXED_VALUE_BYTES: usize = 16 << 20;

pub(crate) struct Cutter {
    /// No split has rows of two of these.
    parts: Vec<Rows>,
    part: usize,
    columns: Vec<Column>,
    schema: SchemaRef,
    split_rows: usize,
    split_bytes: usize,
    rest: Option<RecordBatch>,
}

impl Cutter {
    pub fn new(
        parts: Vec<Rows>,
        table: &Table,
        (split_rows, split_bytes): (usize, usize),
        sort_bytes: usize,
    ) -> Self {
        let parts = parts.into_iter().map(|rows| sorted(rows, table, sort_bytes)).collect();
        let (columns, schema) = (table.columns.clone(), Arc::new(table.schema()));
        Self { parts, part: 0, columns, schema, split_rows, split_bytes, rest: None }
    }

    /// The number of a part, and the next split's worth of its rows.
    pub fn next_split(&mut self) -> Result<Option<(usize, Vec<RecordBatch>)>> {
        while self.part < self.parts.len() {
            let batches = self.gather()?;
            if !batches.is_empty() {
                return Ok(Some((self.part, batches)));
            }
            self.part += 1;
        }
        Ok(None)
    }

    fn gather(&mut self) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < self.split_rows && bytes < self.split_bytes {
            let Some(batch) = self.next_batch()? else { break };
            let all = batch.num_rows();
            let row_bytes =
                self.columns.iter().zip(batch.columns()).map(weight).sum::<usize>() / all.max(1);
            let room =
                (self.split_rows - rows).min((self.split_bytes - bytes).div_ceil(row_bytes.max(1)));
            // Parquet can end a page only where a batch does, or a fixed way into one.
            let taken = all.min(room).min(BLOCK_ROWS - rows % BLOCK_ROWS);
            self.rest = (taken < all).then(|| batch.slice(taken, all - taken));
            rows += taken;
            bytes += row_bytes * taken;
            batches.extend((taken > 0).then(|| batch.slice(0, taken)));
        }
        Ok(batches)
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(rest) = self.rest.take() {
            return Ok(Some(rest));
        }
        let Some(arrays) = self.parts[self.part].next().transpose()? else {
            // Frees what it holds, and keeps it from being asked again.
            self.parts[self.part] = Box::new(std::iter::empty());
            return Ok(None);
        };
        self.columns.iter().zip(&arrays).try_for_each(|(column, values)| check(column, values))?;
        RecordBatch::try_new(self.schema.clone(), arrays).map(Some).map_err(Error::rejected)
    }
}

/// What the values count for in a split's size.
fn weight((column, values): (&Column, &ArrayRef)) -> usize {
    match column.protection {
        Protection::Keywords(_) => used_bytes(values) * INDEXED_WEIGHT,
        Protection::Ore(encoding) => {
            Ore::stored_length(encoding).unwrap_or_default() * values.len()
        }
        _ => used_bytes(values),
    }
}

/// The size of the values themselves: string views can share buffers with other batches.
pub(super) fn used_bytes(values: &ArrayRef) -> usize {
    match values.as_string_view_opt() {
        Some(views) => views.len() * 16 + views.total_buffer_bytes_used(),
        None => values
            .to_data()
            .get_slice_memory_size()
            .unwrap_or_else(|_| values.get_array_memory_size()),
    }
}

/// A slice of a list would still count the other rows' items.
fn alone(values: &ArrayRef, row: usize) -> ArrayRef {
    let taken = take(values, &UInt64Array::from(vec![row as u64]), None);
    taken.unwrap_or_else(|_| values.slice(row, 1))
}

fn check(column: &Column, values: &ArrayRef) -> Result<()> {
    let name = column.field.name();
    let limit = match column.protection {
        Protection::Keywords(_) => MAX_INDEXED_VALUE_BYTES,
        _ => MAX_VALUE_BYTES,
    };
    let is_too_large = |values: &ArrayRef| used_bytes(values) > limit;
    if is_too_large(values) && (0..values.len()).any(|row| is_too_large(&alone(values, row))) {
        return Err(Error::invalid(format!(
            "a value of column {name} exceeds the limit of {} MiB",
            limit >> 20
        )));
    }
    match violations(&column.field, column.max_characters, values)?.first() {
        Some((_, reason)) => Err(Error::violation(format!("column {name} {reason}"))),
        None => Ok(()),
    }
}
