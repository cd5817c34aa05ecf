//! Rows to change or delete, named by the references that a verified query gave.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::Int64Type;
use veilql_protocol::host::RowReference;
use veilql_protocol::manifest::Table;

use super::{Rows, SplitReader};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Edits {
    /// By the position of their split.
    rows: BTreeMap<usize, Vec<(usize, Edit)>>,
    updates: Vec<Update>,
}

#[derive(Clone, Copy, PartialEq)]
enum Edit {
    Delete,
    Update { update: usize, row: usize },
}

/// New values, by the position of their column.
type Update = BTreeMap<usize, ArrayRef>;

/// The positions of some splits, and the rows that take their place.
type Replacement = (Vec<usize>, Rows);

impl Edits {
    /// The first column of `batches` has the references.
    pub fn delete(&mut self, batches: &[RecordBatch]) {
        batches.iter().for_each(|batch| self.note(batch, |_| Edit::Delete));
    }

    /// After the references, `batches` have a value for each of `columns`.
    pub fn update(&mut self, columns: &[usize], batches: &[RecordBatch]) -> Result<()> {
        let Some(first) = batches.first() else { return Ok(()) };
        let batch = concat_batches(&first.schema(), batches).map_err(Error::rejected)?;
        let update = self.updates.len();
        self.note(&batch, |row| Edit::Update { update, row });
        self.updates.push(columns.iter().copied().zip(batch.columns()[1..].to_vec()).collect());
        Ok(())
    }

    /// The new values, each with the position of their column.
    pub fn new_values(&self) -> Vec<(usize, ArrayRef)> {
        self.updates.iter().flat_map(Update::clone).collect()
    }

    /// The number of rows that are named, and groups of splits with their rows afterwards.
    ///
    /// To replace a `small` split would single out its few rows. So if any row changes, all those are
    /// replaced, together.
    pub fn apply(
        mut self,
        table: &Table,
        reader: &SplitReader,
        small: Vec<usize>,
    ) -> Result<(u64, Vec<Replacement>)> {
        if self.rows.is_empty() {
            return Ok((0, Vec::new()));
        }
        small.iter().for_each(|&split| _ = self.rows.entry(split).or_default());
        let (updates, mut count, mut parts) = (Arc::new(self.updates), 0, Vec::new());
        let mut merged = Vec::new();
        for (split, mut edits) in self.rows {
            edits.sort_unstable_by_key(|(row, _)| *row);
            edits.dedup();
            if edits.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                return Err(Error::invalid(format!(
                    "a row of {} would be changed twice: more than one row of the source matches it",
                    table.name
                )));
            }
            let rows = table.splits.get(split).map_or(0, |split| split.rows as usize);
            if edits.last().is_some_and(|(last, _)| *last >= rows) {
                return Err(Error::internal("a write named a row that does not exist"));
            }
            count += edits.len() as u64;
            let is_emptied = edits.len() == rows && edits.iter().all(|it| it.1 == Edit::Delete);
            let mut editor = Editor { edits, updates: updates.clone(), done: 0 };
            let edited: Rows = Box::new(reader.rows(split).map(move |rows| editor.edit(&rows?)));
            match (small.binary_search(&split), is_emptied) {
                (Ok(_), _) => merged.push(edited),
                (_, true) => parts.push((vec![split], Box::new(std::iter::empty()) as Rows)),
                (_, false) => parts.push((vec![split], edited)),
            }
        }
        parts.push((small, Box::new(merged.into_iter().flatten())));
        Ok((count, parts))
    }

    fn note(&mut self, batch: &RecordBatch, edit: impl Fn(usize) -> Edit) {
        let references = batch.column(0).as_primitive::<Int64Type>().values();
        for (position, &packed) in references.iter().enumerate() {
            let RowReference { split, row } = RowReference::unpack(packed);
            self.rows.entry(split as usize).or_default().push((row as usize, edit(position)));
        }
    }
}

/// Edits one split's batches in turn.
struct Editor {
    edits: Vec<(usize, Edit)>,
    updates: Arc<Vec<Update>>,
    done: usize,
}

impl Editor {
    fn edit(&mut self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let (first, length) = (self.done, columns[0].len());
        self.done += length;
        let [start, end] =
            [first, self.done].map(|bound| self.edits.partition_point(|(row, _)| *row < bound));
        if start == end {
            return Ok(columns.to_vec());
        }
        let mut by_row = vec![None; length];
        self.edits[start..end].iter().for_each(|&(row, edit)| by_row[row - first] = Some(edit));

        let edited = |(position, old): (usize, &ArrayRef)| {
            let new: Vec<_> = self.updates.iter().map(|update| update.get(&position)).collect();
            let picks = by_row.iter().enumerate().filter_map(|(own, edit)| match *edit {
                Some(Edit::Delete) => None,
                Some(Edit::Update { update, row }) if new[update].is_some() => Some((update, row)),
                _ => Some((new.len(), own)),
            });
            let sources = new.iter().map(|values| values.unwrap_or(old)).chain([old]);
            let sources: Vec<&dyn Array> = sources.map(AsRef::as_ref).collect();
            interleave(&sources, &picks.collect::<Vec<_>>()).map_err(Error::rejected)
        };
        columns.iter().enumerate().map(edited).collect()
    }
}
