//! One split of a scan: what is fetched of it, and what is then decoded.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, new_null_array};
use arrow::compute::filter;
use datafusion::common::{Result, internal_datafusion_err};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection};
use veilql_exec::raise;
use veilql_protocol::Fault;
use veilql_protocol::host::RowReference;
use veilql_protocol::layout::{BLOCK_ROWS, LOOKUP_PAGE_ROWS, span};

use super::ledger::SplitRead;
use super::run::{Run, Scan};
use crate::bounds::Bounds;
use crate::job::ROW_REFERENCE;
use crate::sealed_file::{Opened, Part, SealedFile};

pub(super) struct Fetched {
    read: SplitRead,
    /// Whether each block's pages were.
    blocks: Vec<bool>,
    /// Of each of the scan's columns that the split has.
    pages: Vec<Opened>,
}

impl SplitRead {
    /// About the most that is fetched, by sizes that the host knows.
    pub(super) fn size(&self, scan: &Scan) -> usize {
        let split = &self.split.file.split;
        let stored = scan.columns.iter().filter_map(|column| split.columns.get(column));
        let bytes: usize = stored.map(|column| span(&column.layout.pages.stored_whole())).sum();
        let pages = split.rows.div_ceil(LOOKUP_PAGE_ROWS) as usize;
        self.rows.as_ref().map_or(bytes, |rows| bytes / pages * pages.min(rows.len()))
    }

    /// `None` if `CLUSTER BY` rules all of it out. Whatever is fetched is checked, needed or not: a host
    /// could otherwise damage a part to learn if it was.
    pub(super) async fn fetch(mut self, run: &Run) -> Result<Option<Fetched>, Fault> {
        let (scan, file) = (&run.scan, &self.split.file.clone());
        let (split, rows) = (&file.split, file.split.rows as usize);
        let stored = scan.columns.iter().copied().filter(|it| split.columns.contains_key(it));
        let (stored, mut blocks) = (Vec::from_iter(stored), vec![true; rows.div_ceil(BLOCK_ROWS)]);
        let is_prunable = |field: &usize| split.prunable.contains(&scan.columns[*field]);
        let prunable = Vec::from_iter(run.pruning.fields.iter().copied().filter(is_prunable));

        if !prunable.is_empty() {
            let of_split = Vec::from_iter(prunable.iter().filter_map(|&field| {
                let (column, kind) =
                    (split.columns.get(&scan.columns[field])?, scan.schema.field(field));
                Some((field, Bounds::of_split(&column.statistics, split.rows, kind.data_type())?))
            }));
            let of_split = Vec::from_iter(of_split.iter().map(|(field, bounds)| (*field, bounds)));
            if run.pruning.wanted(&of_split, 1)[0] {
                file.pages(&[], Part::All).await?;
                blocks = wanted_blocks(run, file, &prunable);
            } else {
                blocks.fill(false);
            }
            let is_wanted = |row: &u32| blocks[*row as usize / BLOCK_ROWS];
            self.rows = self.rows.map(|rows| rows.iter().copied().filter(is_wanted).collect());
            if !blocks.contains(&true) || self.rows.as_ref().is_some_and(|it| it.is_empty()) {
                run.blocks_skipped.add(blocks.len());
                return Ok(None);
            }
        }
        let pages = match &self.rows {
            _ if stored.is_empty() => {
                return Ok(Some(Fetched { read: self, blocks, pages: Vec::new() }));
            }
            Some(rows) => file.pages(&stored, Part::Lookup(&file.selection(rows))).await?,
            None if blocks.contains(&false) => {
                let ranges = pieces(&blocks, rows, BLOCK_ROWS);
                file.pages(
                    &stored,
                    Part::Blocks(&RowSelection::from_consecutive_ranges(ranges, rows)),
                )
                .await?
            }
            None => file.pages(&stored, Part::All).await?,
        };
        self.split.was_opened.store(true, Ordering::Relaxed);
        self.split.was_read.store(true, Ordering::Relaxed);
        Ok(Some(Fetched { read: self, blocks, pages }))
    }
}

fn wanted_blocks(run: &Run, file: &SealedFile, fields: &[usize]) -> Vec<bool> {
    let bounds =
        |&field: &usize| Some((field, file.footer(run.scan.columns[field]).ok()?.bounds()?));
    let blocks = (file.split.rows as usize).div_ceil(BLOCK_ROWS);
    run.pruning.wanted(&Vec::from_iter(fields.iter().filter_map(bounds)), blocks)
}

/// The rows of the wanted blocks, in runs of `size` but for the last.
fn pieces(blocks: &[bool], rows: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let wanted = blocks.iter().enumerate().filter(|(_, is_wanted)| **is_wanted);
    wanted.flat_map(move |(block, _)| {
        let end = rows.min((block + 1) * BLOCK_ROWS);
        (block * BLOCK_ROWS..end).step_by(size).map(move |start| start..end.min(start + size))
    })
}

/// A fetched split's rows, a batch at a time.
pub(super) struct SplitRows {
    run: Arc<Run>,
    read: SplitRead,
    /// Each batch's rows or, after a look-up, their places among those that were found.
    pieces: VecDeque<Range<usize>>,
    /// Whether each is a whole block, and so can be cached.
    are_blocks: bool,
    columns: Vec<ColumnRows>,
}

#[derive(Default)]
struct ColumnRows {
    /// For each piece.
    cached: VecDeque<Option<ArrayRef>>,
    /// Of the other pieces.
    reader: Option<ParquetRecordBatchReader>,
}

impl SplitRows {
    pub fn new(run: Arc<Run>, Fetched { read, mut blocks, pages }: Fetched) -> Result<Self> {
        let (file, scan) = (&read.split.file, &run.scan);
        // A reader's batches must not straddle two blocks.
        let (rows, size) = (file.split.rows as usize, 1 << scan.batch_rows.ilog2());
        let pieces: VecDeque<_> = match &read.rows {
            _ if run.is_unwanted.load(Ordering::Relaxed) => VecDeque::new(),
            Some(found) => {
                (0..found.len()).step_by(size).map(|it| it..found.len().min(it + size)).collect()
            }
            None => {
                if file.split.skips_decoding {
                    let wanted = wanted_blocks(&run, file, &run.pruning.fields);
                    blocks
                        .iter_mut()
                        .zip(wanted)
                        .for_each(|(block, is_wanted)| *block &= is_wanted);
                }
                run.blocks_skipped.add(blocks.iter().filter(|it| !**it).count());
                pieces(&blocks, rows, size).collect()
            }
        };
        let are_blocks = read.rows.is_none() && size == BLOCK_ROWS;
        let mut pages = pages.into_iter();
        let column = |&id: &u32| {
            let Some(kept) = file.cached(id) else { return Ok(ColumnRows::default()) };
            let block =
                |it: &Range<usize>| are_blocks.then(|| kept.block(it.start / BLOCK_ROWS))?;
            let (cached, pages) = (VecDeque::from_iter(pieces.iter().map(block)), pages.next());
            let missing =
                pieces.iter().zip(&cached).filter(|it| it.1.is_none()).map(|it| it.0.clone());
            let selection = match &read.rows {
                _ if cached.iter().all(Option::is_some) => {
                    return Ok(ColumnRows { cached, reader: None });
                }
                Some(found) => file.selection(found),
                None => RowSelection::from_consecutive_ranges(missing, rows),
            };
            let footer = file.footer(id).map_err(raise)?;
            Ok(ColumnRows {
                cached,
                reader: Some(footer.reader(pages.unwrap_or_default(), selection, size)?),
            })
        };
        let columns = scan.columns.iter().map(column).collect::<Result<_>>()?;
        Ok(Self { run, read, pieces, are_blocks, columns })
    }

    pub fn is_done(&self) -> bool {
        self.pieces.is_empty() || self.run.is_unwanted.load(Ordering::Relaxed)
    }

    /// The number of rows, and their columns, which are still to be [widened](crate::footer::widened).
    pub fn next(&mut self) -> Result<Option<(usize, Vec<ArrayRef>)>> {
        let is_done = self.is_done();
        let Some(piece) = self.pieces.pop_front().filter(|_| !is_done) else { return Ok(None) };
        let columns = (0..self.columns.len()).map(|field| self.values(field, &piece));
        let columns = columns.collect::<Result<_>>();
        // The columns would be out of step for another partition.
        let columns: Vec<_> = columns.inspect_err(|_| self.pieces.clear())?;
        let Some(live) = self.live(&piece) else { return Ok(Some((piece.len(), columns))) };
        let columns = columns.iter().map(|values| filter(values, &live));
        Ok(Some((live.true_count(), columns.collect::<Result<_, _>>()?)))
    }

    /// Which of the piece's rows are still in the table, unless it is clear that all are.
    fn live(&self, piece: &Range<usize>) -> Option<BooleanArray> {
        let row = |at: usize| self.read.rows.as_ref().map_or(at, |found| found[at] as usize);
        let deleted = &self.read.split.file.split.deleted;
        let [start, end] = [row(piece.start), row(piece.end - 1) + 1]
            .map(|bound| deleted.partition_point(|it| (*it as usize) < bound));
        let is_live = |at| deleted[start..end].binary_search_by_key(&row(at), |it| *it as usize);
        (start < end).then(|| piece.clone().map(|at| Some(is_live(at).is_err())).collect())
    }

    fn values(&mut self, field: usize, piece: &Range<usize>) -> Result<ArrayRef> {
        let (run, file, column) = (&self.run, &self.read.split.file, &mut self.columns[field]);
        let id = run.scan.columns[field];
        let Some(kept) = file.cached(id) else {
            return match id {
                ROW_REFERENCE => self.references(piece),
                _ => Ok(new_null_array(run.scan.schema.field(field).data_type(), piece.len())),
            };
        };
        if let Some(values) = column.cached.pop_front().flatten() {
            run.blocks_cached.add(1);
            return Ok(values);
        }
        let batch = column.reader.as_mut().and_then(Iterator::next).transpose()?;
        let batch = batch.filter(|it| it.num_rows() == piece.len());
        let batch = batch.ok_or_else(|| internal_datafusion_err!("a column is too short"))?;
        run.blocks_decoded.add(1);
        if self.are_blocks {
            file.lease.keep_block(kept, piece.start / BLOCK_ROWS, batch.column(0));
        }
        Ok(batch.column(0).clone())
    }

    fn references(&self, piece: &Range<usize>) -> Result<ArrayRef> {
        let narrow = |it: usize| u32::try_from(it).map_err(|it| raise(Fault::internal(it)));
        let split = narrow(self.read.split.position)?;
        let pack = |row| RowReference { split, row }.pack();
        Ok(Arc::new(match &self.read.rows {
            Some(found) => {
                Int64Array::from_iter_values(found[piece.clone()].iter().copied().map(pack))
            }
            None => {
                Int64Array::from_iter_values((narrow(piece.start)?..narrow(piece.end)?).map(pack))
            }
        }))
    }
}
