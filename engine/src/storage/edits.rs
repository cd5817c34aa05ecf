//! Rows to change or delete, named by the references that verified queries gave.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::Int64Type;
use veilql_protocol::host::RowReference;
use veilql_protocol::lock;
use veilql_protocol::manifest::Table;

use super::{Rows, SplitReader};
use crate::spool::Batches;
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Edits {
    pub steps: Vec<Edit>,
}

#[derive(Clone)]
pub(crate) struct Edit {
    /// They ascend by their first column, which has the references. An update's other columns are the
    /// whole new row.
    pub rows: Batches,
    /// The positions of the columns that an update sets. `None` for a delete.
    pub assigned: Option<Vec<usize>>,
}

/// How many rows of one split are named.
#[derive(Clone, Copy, Default)]
pub(crate) struct Named {
    pub deleted: usize,
    pub updated: usize,
}

impl Edits {
    /// By the position of each split. It blocks, and fails if a row would be changed twice.
    pub fn survey(&self, table: &Table) -> Result<BTreeMap<usize, Named>> {
        let (mut cursors, mut all) = (self.cursors(), BTreeMap::new());
        while let Some(split) = cursors.next_split()? {
            let rows = table.splits.get(split).map_or(0, |split| split.rows as usize);
            let (mut is_update_of, mut named) = (vec![None; rows], Named::default());
            cursors.take(split, 0..u32::MAX as usize, |is_update, batch| {
                for row in rows_named(&batch) {
                    let missing = || Error::internal("a write named a row that does not exist");
                    match (is_update_of.get_mut(row).ok_or_else(missing)?.replace(is_update), is_update) {
                        (None, true) => named.updated += 1,
                        (None, false) => named.deleted += 1,
                        (Some(false), false) => {}
                        _ => return Err(Error::invalid(format!(
                            "a row of {} would be changed twice: more than one row of the source matches it",
                            table.name
                        ))),
                    }
                }
                Ok(())
            })?;
            all.insert(split, named);
        }
        Ok(all)
    }

    /// Each different row once.
    pub fn references(&self) -> Result<Vec<RowReference>> {
        let mut packed = Vec::new();
        for batch in self.steps.iter().flat_map(|step| step.rows.iter()) {
            packed.extend_from_slice(references(&batch?));
            packed.dedup();
        }
        packed.sort_unstable();
        packed.dedup();
        Ok(packed.into_iter().map(RowReference::unpack).collect())
    }

    /// The updated rows, whole, each batch with the columns that were set in it.
    pub fn updated(&self) -> impl Iterator<Item = Result<(Vec<usize>, Vec<ArrayRef>)>> + use<> {
        self.steps.clone().into_iter().flat_map(|Edit { rows, assigned }| {
            assigned.into_iter().flat_map(move |assigned| {
                rows.iter().map(move |batch| Ok((assigned.clone(), batch?.columns()[1..].to_vec())))
            })
        })
    }

    /// Gives a split's rows as they are afterwards. The splits must be read in ascending order.
    pub fn editor(&self, reader: &SplitReader) -> impl Fn(usize) -> Rows + use<> {
        let (cursors, reader) = (Arc::new(Mutex::new(self.cursors())), reader.clone());
        move |split| {
            let (cursors, deleted, mut done) = (cursors.clone(), reader.deleted(split), 0);
            Box::new(reader.stored_rows(split).map(move |columns| {
                let columns = columns?;
                let rows = done..done + columns[0].len();
                done = rows.end;
                edited(&columns, (split, rows), &deleted, &mut lock(&cursors))
            }))
        }
    }

    fn cursors(&self) -> Cursors {
        let cursor = |step: &Edit| {
            (step.assigned.is_some(), (Box::new(step.rows.iter()) as Stream).peekable())
        };
        Cursors(self.steps.iter().map(cursor).collect())
    }
}

type Stream = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// What is left of each step, and whether that is an update.
struct Cursors(Vec<(bool, Peekable<Stream>)>);

impl Cursors {
    fn next_split(&mut self) -> Result<Option<usize>> {
        let next = self.0.iter_mut().filter_map(|(_, rest)| rest.peek().cloned());
        let splits =
            next.map(|batch| Ok(RowReference::unpack(references(&batch?)[0]).split as usize));
        Ok(splits.collect::<Result<Vec<_>>>()?.into_iter().min())
    }

    /// Gives `each` the edits of these rows, and passes over any before them.
    fn take(
        &mut self,
        split: usize,
        rows: Range<usize>,
        mut each: impl FnMut(bool, RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for (is_update, rest) in &mut self.0 {
            while let Some(next) = rest.peek_mut() {
                let batch = next.clone()?;
                let [start, end] = [rows.start, rows.end].map(|bound| {
                    references(&batch).partition_point(|&packed| {
                        let own = RowReference::unpack(packed);
                        (own.split as usize, own.row as usize) < (split, bound)
                    })
                });
                if start < end {
                    each(*is_update, batch.slice(start, end - start))?;
                }
                if end < batch.num_rows() {
                    *next = Ok(batch.slice(end, batch.num_rows() - end));
                    break;
                }
                rest.next();
            }
        }
        Ok(())
    }
}

fn edited(
    columns: &[ArrayRef],
    (split, rows): (usize, Range<usize>),
    deleted: &[u32],
    cursors: &mut Cursors,
) -> Result<Vec<ArrayRef>> {
    let mut picks = Vec::from_iter(rows.clone().map(|row| {
        deleted
            .binary_search_by_key(&row, |it| *it as usize)
            .is_err()
            .then_some((0, row - rows.start))
    }));
    let mut sources = vec![columns.to_vec()];
    cursors.take(split, rows.clone(), |is_update, batch| {
        for (own, row) in rows_named(&batch).enumerate() {
            picks[row - rows.start] = is_update.then_some((sources.len(), own));
        }
        sources.extend(is_update.then(|| batch.columns()[1..].to_vec()));
        Ok(())
    })?;
    let picks = Vec::from_iter(picks.into_iter().flatten());
    if sources.len() == 1 && picks.len() == rows.len() {
        return Ok(columns.to_vec());
    }
    let column = |position: usize| {
        let parts = Vec::from_iter(sources.iter().map(|source| source[position].as_ref()));
        interleave(&parts, &picks).map_err(Error::rejected)
    };
    (0..columns.len()).map(column).collect()
}

fn references(batch: &RecordBatch) -> &[i64] {
    batch.column(0).as_primitive::<Int64Type>().values()
}

fn rows_named(batch: &RecordBatch) -> impl Iterator<Item = usize> {
    references(batch).iter().map(|&packed| RowReference::unpack(packed).row as usize)
}
