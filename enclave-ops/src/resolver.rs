//! Turns the host's row references into the sealed values that they stand for.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array, new_null_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use tokio::sync::{OnceCell, Semaphore};
use veilql_exec::raise;
use veilql_protocol::host::RowReference;
use veilql_protocol::{Fault, Id, lock};

use crate::sealed_file::SealedFile;

/// The first references into a split decode only their own rows, if those are one in this many.
const SPARSE: usize = 64;

/// Opens columns a split at a time, and keeps the most recently used within a budget.
#[derive(Debug)]
pub(crate) struct Resolver {
    budget: usize,
    /// Bounds the columns that are open and not yet counted in the cache.
    openers: Semaphore,
    cache: Mutex<Cache>,
}

#[derive(Debug, Default)]
struct Cache {
    columns: HashMap<(Id, u32), Cached>,
    met: HashSet<(Id, u32)>,
    bytes: usize,
    clock: u64,
}

#[derive(Debug, Default)]
struct Cached {
    values: Arc<OnceCell<ArrayRef>>,
    bytes: usize,
    used: u64,
}

/// References, checked and grouped by split.
pub(crate) struct Grouped {
    splits: Vec<(Arc<SealedFile>, UInt32Array)>,
    /// Each reference's place once the splits' rows are joined; `None` if that is its own place.
    places: Option<UInt32Array>,
}

impl Grouped {
    /// A NULL reference, as an outer join makes, stands for NULL values.
    pub fn new(references: &Int64Array, files: &[Arc<SealedFile>]) -> Result<Self, Fault> {
        let valid: Cow<[i64]> = match references.null_count() {
            0 => Cow::Borrowed(references.values()),
            _ => references.iter().flatten().collect(),
        };
        let split_of = |&packed: &i64| RowReference::unpack(packed).split as usize;
        let missing = || Fault::integrity("the host referred to a row that does not exist");
        let mut groups = vec![Vec::<u32>::new(); files.len()];
        for run in valid.chunk_by(|a, b| split_of(a) == split_of(b)) {
            let group = groups.get_mut(split_of(&run[0])).ok_or_else(missing)?;
            group.extend(run.iter().map(|&packed| RowReference::unpack(packed).row));
        }

        let in_order = references.null_count() == 0 && valid.iter().map(split_of).is_sorted();
        let places = (!in_order).then(|| {
            let starts = groups.iter().scan(0, |next, rows| {
                Some(std::mem::replace(next, *next + u32::try_from(rows.len()).ok()?))
            });
            let mut next: Vec<_> = starts.collect();
            let mut place = |packed| {
                let next = &mut next[split_of(&packed)];
                std::mem::replace(next, *next + 1)
            };
            match references.null_count() {
                0 => UInt32Array::from_iter_values(valid.iter().copied().map(place)),
                _ => references.iter().map(|packed| packed.map(&mut place)).collect(),
            }
        });

        let mut splits = Vec::new();
        for (file, rows) in files.iter().zip(groups) {
            match rows.iter().copied().max() {
                Some(last) if last >= file.split.rows => return Err(missing()),
                Some(_) => splits.push((file.clone(), rows.into())),
                None => {}
            }
        }
        Ok(Self { splits, places })
    }
}

impl Resolver {
    pub fn new(budget: usize, threads: usize) -> Self {
        Self { budget, openers: Semaphore::new(threads.max(1) * 2), cache: Mutex::default() }
    }

    /// One column's values for the references, in their order. A few references can touch every
    /// split of a table, so each split is opened by a task of its own, which starts at once.
    pub fn resolve(
        self: &Arc<Self>,
        references: &Grouped,
        column: u32,
        data_type: DataType,
    ) -> impl Future<Output = Result<ArrayRef>> + use<> {
        let open = |(file, rows): (Arc<SealedFile>, UInt32Array)| {
            let (resolver, data_type) = (self.clone(), data_type.clone());
            SpawnedTask::spawn(async move {
                if !file.split.columns.contains_key(&column) {
                    // The column was added after the split was written.
                    return Ok(new_null_array(&data_type, rows.len()));
                }
                let _turn = resolver.openers.acquire().await;
                resolver.values(&file, column, &rows).await
            })
        };
        let tasks: Vec<_> = references.splits.iter().cloned().map(open).collect();
        let places = references.places.clone();
        async move {
            let mut parts = Vec::new();
            for task in tasks {
                parts.push(
                    task.join_unwind().await.map_err(|error| raise(Fault::internal(error)))??,
                );
            }
            let joined = match parts.as_slice() {
                [] => new_null_array(&data_type, usize::from(places.is_some())),
                [only] => only.clone(),
                _ => concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
            };
            Ok(match places {
                Some(places) => take(&joined, &places, None)?,
                None => joined,
            })
        }
    }

    async fn values(
        &self,
        file: &Arc<SealedFile>,
        column: u32,
        rows: &UInt32Array,
    ) -> Result<ArrayRef> {
        let key = (file.split.id, column);
        if lock(&self.cache).met.insert(key) && rows.len() <= file.split.rows as usize / SPARSE {
            let mut wanted = rows.values().to_vec();
            wanted.sort_unstable();
            wanted.dedup();
            let values = file.column(column, Some(&wanted)).await?;
            let places =
                rows.values().iter().map(|row| wanted.partition_point(|other| other < row) as u64);
            return Ok(take(&values, &arrow::array::UInt64Array::from_iter_values(places), None)?);
        }
        let cell = lock(&self.cache).entry(key);
        let values = cell.get_or_try_init(|| file.column(column, None)).await?;
        lock(&self.cache).charge(key, values.get_array_memory_size(), self.budget);
        Ok(take(values, rows, None)?)
    }
}

impl Cache {
    fn entry(&mut self, key: (Id, u32)) -> Arc<OnceCell<ArrayRef>> {
        self.clock += 1;
        let cached = self.columns.entry(key).or_default();
        cached.used = self.clock;
        cached.values.clone()
    }

    fn charge(&mut self, key: (Id, u32), bytes: usize, budget: usize) {
        if let Some(cached) = self.columns.get_mut(&key) {
            self.bytes += bytes - std::mem::replace(&mut cached.bytes, bytes);
        }
        while self.bytes > budget {
            let oldest =
                self.columns.iter().min_by_key(|(_, cached)| cached.used).map(|(key, _)| *key);
            let Some(evicted) = oldest.and_then(|key| self.columns.remove(&key)) else { break };
            self.bytes -= evicted.bytes;
        }
    }
}
