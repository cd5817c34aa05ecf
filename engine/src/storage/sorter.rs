//! Sorts new rows by their table's `CLUSTER BY` columns, as many at a time as fit in memory.
//!
//! The runs are not merged. Each is skipped through as well as the whole would be, and so no row is
//! written to a temporary file.

use std::collections::VecDeque;

use arrow::array::ArrayRef;
use arrow::compute::{SortOptions, interleave};
use arrow::row::{RowConverter, SortField};
use veilql_protocol::layout::BLOCK_ROWS;
use veilql_protocol::manifest::Table;

use super::Rows;
use super::cutter::used_bytes;
use crate::{Error, Result};

/// What a row takes while it is sorted, beside its values and its key.
const ROW_BYTES: usize = 32;

/// NULLs come last. Rows with equal keys keep their order, so that no other value shows in it.
pub(super) fn sorted(rows: Rows, table: &Table, run_bytes: usize) -> Rows {
    let position = |id: &u32| table.columns.iter().position(|column| column.id == *id);
    let keys = Vec::from_iter(table.cluster_by.iter().filter_map(position));
    if keys.is_empty() {
        return rows;
    }
    let (batches, order) = Default::default();
    let mut sorter = Sorter { input: rows.fuse(), keys, run_bytes, batches, order };
    Box::new(std::iter::from_fn(move || sorter.next().transpose()))
}

struct Sorter {
    input: std::iter::Fuse<Rows>,
    keys: Vec<usize>,
    run_bytes: usize,
    /// Of this run.
    batches: Vec<Vec<ArrayRef>>,
    /// Its rows that are still to be given, by batch and row.
    order: VecDeque<(usize, usize)>,
}

impl Sorter {
    fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        if self.order.is_empty() {
            self.read_run()?;
        }
        let picks = Vec::from_iter(self.order.drain(..self.order.len().min(BLOCK_ROWS)));
        let Some(first) = self.batches.first() else { return Ok(None) };
        let column = |position: usize| {
            let parts = Vec::from_iter(self.batches.iter().map(|batch| batch[position].as_ref()));
            interleave(&parts, &picks).map_err(Error::rejected)
        };
        (0..first.len()).map(column).collect::<Result<_>>().map(Some)
    }

    fn read_run(&mut self) -> Result<()> {
        self.batches.clear();
        let mut bytes = 0;
        while bytes < self.run_bytes
            && let Some(batch) = self.input.next().transpose()?
        {
            let keys = self.keys.iter().map(|&key| &batch[key]);
            bytes += batch.iter().chain(keys).map(used_bytes).sum::<usize>();
            bytes += batch[0].len() * ROW_BYTES;
            self.batches.extend((!batch[0].is_empty()).then_some(batch));
        }
        let Some(first) = self.batches.first() else { return Ok(()) };

        let options = SortOptions { descending: false, nulls_first: false };
        let field =
            |&key: &usize| SortField::new_with_options(first[key].data_type().clone(), options);
        let converter =
            RowConverter::new(self.keys.iter().map(field).collect()).map_err(Error::rejected)?;
        let keys = self.batches.iter().map(|batch| {
            converter
                .convert_columns(&Vec::from_iter(self.keys.iter().map(|&it| batch[it].clone())))
        });
        let keys = keys.collect::<Result<Vec<_>, _>>().map_err(Error::rejected)?;
        let mut order = Vec::new();
        for (batch, keys) in keys.iter().enumerate() {
            order.extend(
                keys.iter().enumerate().map(|(row, key)| (prefix(key.data()), (batch, row))),
            );
        }
        order.sort_by_key(|(prefix, _)| *prefix);
        for ties in order.chunk_by_mut(|a, b| a.0 == b.0) {
            ties.sort_by_key(|&(_, (batch, row))| keys[batch].row(row));
        }
        self.order = order.into_iter().map(|(_, place)| place).collect();
        Ok(())
    }
}

/// Orders most keys without a look at their bytes.
fn prefix(key: &[u8]) -> u64 {
    let mut first = [0; 8];
    first.iter_mut().zip(key).for_each(|(slot, byte)| *slot = *byte);
    u64::from_be_bytes(first)
}
