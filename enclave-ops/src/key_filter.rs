//! The keys of a join's build side, with which scans on its other side drop rows that it would.
//!
//! A filter may pass too many rows, and never too few. The join still tests each.

use std::sync::{Arc, Mutex};
use std::task::Poll;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Scalar};
use arrow::compute::kernels::cmp::{gt, lt};
use arrow::compute::{SortOptions, cast, concat, max, min, or, sort_limit};
use arrow::datatypes::{DataType, Date32Type, Int8Type, Int16Type, Int32Type, Int64Type};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, stream};
use tokio::sync::SetOnce;
use veilql_dialect::{Plan, operator, shown_as};
use veilql_protocol::lock;

use crate::bounds::Bounds;

/// Keys that span no more than this get a bit each, however few they are.
const DENSE_BITS: u64 = 1 << 23;
/// Others share bits by a hash, which passes about one wrong row in this many.
const BITS_PER_KEY: u64 = 16;
const MOST_BITS: u64 = 1 << 26;
/// 2^64 over the golden ratio.
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Debug)]
pub(crate) struct KeyFilter {
    /// Whether NULL is a key like another.
    passes_nulls: bool,
    /// Whether the keys are sure to come, if any row of the other side is wanted.
    is_certain: bool,
    /// `None` if there will be none.
    keys: SetOnce<Option<Keys>>,
}

#[derive(Debug)]
enum Keys {
    None,
    Integers(Integers),
    /// The least and the greatest, which can rule out only whole blocks.
    Between(ArrayRef, ArrayRef),
}

/// Whether single rows of the type can be tested.
pub(crate) fn is_integer(data_type: &DataType) -> bool {
    data_type.is_signed_integer() || *data_type == DataType::Date32
}

impl KeyFilter {
    pub fn new(passes_nulls: bool, is_certain: bool) -> Self {
        Self { passes_nulls, is_certain, keys: SetOnce::new() }
    }

    /// Until the keys are known, if they are sure to come.
    pub async fn wait(&self) {
        if self.is_certain {
            self.keys.wait().await;
        }
    }

    /// Ends every wait.
    pub fn give_up(&self) {
        let _ = self.keys.set(None);
    }

    fn keys(&self) -> Option<&Keys> {
        self.keys.get()?.as_ref()
    }

    /// Clears `wanted` for each run of rows that has no key.
    pub fn rule_out(&self, Bounds { least, greatest, .. }: &Bounds, wanted: &mut [bool]) {
        let integers = |bounds| cast(bounds, &DataType::Int64).ok();
        let ruled_out: Option<BooleanArray> = match self.keys().filter(|_| !self.passes_nulls) {
            None => None,
            Some(Keys::None) => return wanted.fill(false),
            Some(Keys::Integers(keys)) => integers(least).zip(integers(greatest)).map(|(a, b)| {
                let runs = a.as_primitive::<Int64Type>().iter().zip(b.as_primitive::<Int64Type>());
                runs.map(|(least, greatest)| Some(!keys.has_any(least?, greatest?))).collect()
            }),
            Some(Keys::Between(first, last)) => {
                let below = lt(greatest, &Scalar::new(first)).ok();
                let above = gt(least, &Scalar::new(last)).ok();
                below.zip(above).and_then(|(a, b)| or(&a, &b).ok())
            }
        };
        for (wanted, is_out) in wanted.iter_mut().zip(ruled_out.iter().flatten()) {
            *wanted &= is_out != Some(true);
        }
    }

    /// Keeps those of `rows` that may have a key. `false` if it cannot tell.
    pub fn retain(&self, values: &ArrayRef, rows: &mut Vec<u32>) -> bool {
        let keys = match self.keys() {
            Some(Keys::Integers(keys)) if !self.passes_nulls || values.null_count() == 0 => keys,
            Some(Keys::None) if !self.passes_nulls => {
                rows.clear();
                return true;
            }
            _ => return false,
        };
        match values.data_type() {
            DataType::Int8 => keys.retain(values.as_primitive::<Int8Type>().values(), rows),
            DataType::Int16 => keys.retain(values.as_primitive::<Int16Type>().values(), rows),
            DataType::Int32 => keys.retain(values.as_primitive::<Int32Type>().values(), rows),
            DataType::Int64 => keys.retain(values.as_primitive::<Int64Type>().values(), rows),
            DataType::Date32 => keys.retain(values.as_primitive::<Date32Type>().values(), rows),
            _ => return false,
        }
        if let Some(nulls) = values.nulls().filter(|it| it.null_count() > 0) {
            keep(rows, |row| nulls.is_valid(row));
        }
        true
    }
}

/// As `retain`, with no branch to mispredict.
fn keep(rows: &mut Vec<u32>, passes: impl Fn(usize) -> bool) {
    let mut kept = 0;
    for at in 0..rows.len() {
        let row = rows[at];
        rows[kept] = row;
        kept += usize::from(passes(row as usize));
    }
    rows.truncate(kept);
}

impl Keys {
    fn of(parts: &[ArrayRef]) -> Result<Self> {
        let count: usize = parts.iter().map(|it| it.len() - it.null_count()).sum();
        if count == 0 {
            return Ok(Self::None);
        }
        if is_integer(parts[0].data_type()) {
            return Integers::of(parts, count as u64).map(Self::Integers);
        }
        let extreme = |descending| {
            let options = Some(SortOptions { descending, nulls_first: false });
            let each = parts.iter().map(|it| sort_limit(it, options, Some(1)));
            let each = each.collect::<Result<Vec<_>, _>>()?;
            sort_limit(&concat(&Vec::from_iter(each.iter().map(AsRef::as_ref)))?, options, Some(1))
        };
        Ok(Self::Between(extreme(false)?, extreme(true)?))
    }
}

/// A set of integers, or a little more.
#[derive(Debug)]
struct Integers {
    least: i64,
    greatest: i64,
    /// How far a hash is shifted to give its bit. Without it, a bit's number counts from `least`.
    shift: Option<u32>,
    words: Vec<u64>,
}

impl Integers {
    fn of(parts: &[ArrayRef], count: u64) -> Result<Self> {
        let wide = || parts.iter().map(|it| cast(it, &DataType::Int64));
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for part in wide() {
            let part = part?;
            least = least.min(min(part.as_primitive::<Int64Type>()).unwrap_or(least));
            greatest = greatest.max(max(part.as_primitive::<Int64Type>()).unwrap_or(greatest));
        }
        let (span, hashed) = (greatest.abs_diff(least), (count * BITS_PER_KEY).min(MOST_BITS));
        let (shift, bits) = match span < DENSE_BITS.max(hashed) {
            // One more stays clear, for all that lies outside.
            true => (None, span + 2),
            false => {
                (Some(u64::BITS - hashed.next_power_of_two().ilog2()), hashed.next_power_of_two())
            }
        };
        let mut set = Self { least, greatest, shift, words: vec![0; word(bits) + 1] };
        for part in wide() {
            for key in part?.as_primitive::<Int64Type>().iter().flatten() {
                let bit = shift.map_or_else(|| set.offset(key), |shift| hash(key, shift));
                set.words[word(bit)] |= 1 << (bit % 64);
            }
        }
        Ok(set)
    }

    fn offset(&self, key: i64) -> u64 {
        key.wrapping_sub(self.least).cast_unsigned().min(self.greatest.abs_diff(self.least) + 1)
    }

    fn is_set(&self, bit: u64) -> bool {
        self.words[word(bit)] >> (bit % 64) & 1 == 1
    }

    fn retain<T: Copy + Into<i64>>(&self, values: &[T], rows: &mut Vec<u32>) {
        match self.shift {
            None => keep(rows, |row| self.is_set(self.offset(values[row].into()))),
            Some(shift) => keep(rows, |row| self.is_set(hash(values[row].into(), shift))),
        }
    }

    /// It goes by whole words, so it too may say yes wrongly.
    fn has_any(&self, least: i64, greatest: i64) -> bool {
        let (least, greatest) = (least.max(self.least), greatest.min(self.greatest));
        let words = || &self.words[word(self.offset(least))..=word(self.offset(greatest))];
        least <= greatest && (self.shift.is_some() || words().iter().any(|it| *it != 0))
    }
}

fn hash(key: i64, shift: u32) -> u64 {
    key.cast_unsigned().wrapping_mul(MULTIPLIER) >> shift
}

fn word(bit: u64) -> usize {
    (bit / 64) as usize
}

/// Passes a build side's rows on, and gives each filter its keys once all have passed.
#[derive(Clone, Debug)]
pub(crate) struct CollectKeysExec {
    input: Plan,
    /// With the position of the column that has its keys.
    filters: Vec<(usize, Arc<KeyFilter>)>,
    /// Of each partition that has ended.
    ended: Arc<Mutex<Vec<Option<Collected>>>>,
}

/// For each filter, its column of each batch.
type Collected = Vec<Vec<ArrayRef>>;

impl CollectKeysExec {
    pub fn new(input: Plan, filters: Vec<(usize, Arc<KeyFilter>)>) -> Self {
        let ended = vec![None; input.output_partitioning().partition_count()];
        Self { input, filters, ended: Arc::new(Mutex::new(ended)) }
    }

    fn end(&self, partition: usize, keys: Collected) {
        let mut ended = lock(&self.ended);
        ended[partition] = Some(keys);
        if ended.iter().all(Option::is_some) {
            let all = Vec::from_iter(ended.iter_mut().filter_map(Option::take));
            for (position, (_, filter)) in self.filters.iter().enumerate() {
                let parts = Vec::from_iter(all.iter().flat_map(|it| it[position].clone()));
                let _ = filter.keys.set(Keys::of(&parts).ok());
            }
        }
    }
}

impl ExecutionPlan for CollectKeysExec {
    operator!(|self| self.input.properties(), vec![&self.input]);

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.filters.clone())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (mut batches, node) = (self.input.execute(partition, context)?, self.clone());
        let mut keys = Some(vec![Vec::new(); self.filters.len()]);
        let collected = stream::poll_fn(move |context| {
            let next = batches.poll_next_unpin(context);
            match &next {
                Poll::Ready(Some(Ok(batch))) => {
                    for (keys, (column, _)) in keys.iter_mut().flatten().zip(&node.filters) {
                        keys.push(batch.column(*column).clone());
                    }
                }
                Poll::Ready(Some(Err(_))) => keys = None,
                Poll::Ready(None) => keys.take().into_iter().for_each(|it| node.end(partition, it)),
                Poll::Pending => {}
            }
            next
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), collected)))
    }
}

shown_as!(CollectKeysExec, |self| "CollectKeysExec: filters={}", self.filters.len());

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn every_key_passes_and_few_others() {
        let far = Vec::from_iter((0..500).map(|it| it * 1_000_003_000));
        for keys in [vec![5, 70, 64], vec![i64::MAX, i64::MAX - 1], vec![i64::MIN, i64::MAX], far] {
            let filter = KeyFilter::new(false, true);
            let parts = [Arc::new(Int64Array::from(keys.clone())) as ArrayRef];
            filter.keys.set(Keys::of(&parts).ok()).unwrap();
            let others = (1000..2000).chain([i64::MIN + 1, -1, 4, 71]);
            let all = keys.iter().copied().chain(others).map(Some).chain([None]);
            let all: ArrayRef = Arc::new(Int64Array::from_iter(all));
            let mut rows = Vec::from_iter(0..u32::try_from(all.len()).unwrap());
            assert!(filter.retain(&all, &mut rows));
            assert!(rows.iter().map(|&it| it as usize).take(keys.len()).eq(0..keys.len()));
            assert!(rows.len() < keys.len() + 150 && all.is_valid(rows[rows.len() - 1] as usize));
        }
    }
}
