//! One partition of a scan. It drops the rows that key filters rule out, before anything copies them.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use datafusion::common::Result;
use datafusion::physical_plan::metrics::Count;
use futures::{Stream, stream};
use veilql_protocol::lock;

use super::queue::Queue;
use super::split_rows::SplitRows;
use crate::footer::widened;

/// A filter that passes more is not worth its time, nor a batch that keeps more worth copying.
const USELESS_SHARE: f64 = 0.85;
/// Such a filter is tried again after so many batches, since ordered rows may change.
const PAUSE_BATCHES: usize = 15;

pub(super) fn batches(queue: Arc<Queue>, rows: Count) -> impl Stream<Item = Result<RecordBatch>> {
    let trial = |filter| Trial { filter, share: 0.0, pause: 0 };
    let trials = (0..queue.run.pruning.keys.len()).map(trial).collect();
    let partition = Partition { queue, split: None, trials, rows };
    stream::try_unfold(partition, |mut partition| async {
        Ok(partition.next().await?.map(|batch| (batch, partition)))
    })
}

struct Partition {
    queue: Arc<Queue>,
    split: Option<Arc<Mutex<SplitRows>>>,
    /// The filter that passed fewest comes first.
    trials: Vec<Trial>,
    rows: Count,
}

/// How one key filter has done.
struct Trial {
    filter: usize,
    share: f64,
    pause: usize,
}

impl Partition {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (scan, mut parts, mut rows) = (self.queue.run.scan.clone(), Vec::new(), 0);
        while rows < scan.batch_rows / 2 {
            tokio::task::coop::consume_budget().await;
            let next = self.split.as_ref().map(|split| lock(split).next()).transpose()?.flatten();
            match next {
                Some((count, columns)) => {
                    let batch = self.filtered(count, columns)?;
                    rows += batch.as_ref().map_or(0, RecordBatch::num_rows);
                    parts.extend(batch);
                }
                // Gathered across splits, the rows of a LIMIT would wait for reads that it has no use for.
                None if rows > 0 && self.trials.is_empty() => break,
                None => {
                    self.split = None;
                    self.split = self.queue.next().await?;
                    if self.split.is_none() {
                        break;
                    }
                }
            }
        }
        self.rows.add(rows);
        Ok(match parts.as_slice() {
            [] => None,
            [only] => Some(only.clone()),
            several => Some(concat_batches(&scan.schema, several)?),
        })
    }

    fn filtered(
        &mut self,
        count: usize,
        mut columns: Vec<ArrayRef>,
    ) -> Result<Option<RecordBatch>> {
        let (run, mut kept) = (&self.queue.run, None::<Vec<u32>>);
        for trial in &mut self.trials {
            if trial.pause > 0 {
                trial.pause -= 1;
                continue;
            }
            let rows = kept.get_or_insert_with(|| (0..).take(count).collect());
            let (before, (field, filter)) = (rows.len(), &run.pruning.keys[trial.filter]);
            if before > 0 && filter.retain(&columns[*field], rows) {
                trial.share = rows.len() as f64 / before as f64;
                trial.pause = if trial.share > USELESS_SHARE { PAUSE_BATCHES } else { 0 };
            }
        }
        self.trials.sort_by(|a, b| a.share.total_cmp(&b.share));

        let kept = kept.filter(|rows| rows.len() as f64 <= count as f64 * USELESS_SHARE);
        let count = kept.as_ref().map_or(count, Vec::len);
        match kept {
            Some(_) if count == 0 => return Ok(None),
            Some(rows) => columns = take_arrays(&columns, &UInt32Array::from(rows), None)?,
            None => {}
        }
        let schema = &run.scan.schema;
        let columns = columns.into_iter().zip(schema.fields());
        let columns = columns.map(|(values, field)| widened(values, field.data_type())).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(Some(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?))
    }
}
