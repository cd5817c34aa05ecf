//! Columns that were checked for one job, kept for the next. They are known by their split's hash, so
//! none goes stale.
//!
//! The host sees what is missing, so the cache has two levels:
//!
//! - **Opened bytes** spare a read. Room for them is booked as a job starts, in the job's order and by
//!   padded sizes. So what is kept follows from which columns the jobs named, and from no value.
//! - **Decoded blocks** spare only decoding. They come and go with the memory that operators leave.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray};
use bytes::Bytes;
use veilql_protocol::layout::{Extent, index, span};
use veilql_protocol::lock;

use crate::footer::Footer;
use crate::job::{Caching, KeyedColumn, SealedSplit, Settings};

/// The two levels take up to one part in so many of the memory limit.
const OPENED_SHARE: usize = 4;
const DECODED_SHARE: usize = 2;
/// About how much larger a footer is once it has been parsed, and what the least one takes.
const FOOTER_GROWTH: usize = 4;
const ENTRY_BYTES: usize = 4 << 10;

/// A split's hash, and a column's id.
type Key = ([u8; 32], u32);

/// Each trusted stage has one.
#[derive(Default)]
pub(crate) struct Cache {
    entries: Mutex<Entries>,
    decoded_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Entries {
    /// By when they were last named, oldest first.
    by_age: BTreeMap<u64, Entry>,
    ages: HashMap<Key, u64>,
    clock: u64,
    booked_bytes: usize,
}

struct Entry {
    key: Key,
    bytes: usize,
    column: Arc<CachedColumn>,
}

impl Cache {
    /// Books room for as many of a job's columns as fit, at the cost of those that it does not name.
    pub fn lease(self: &Arc<Self>, tables: &[Vec<SealedSplit>], settings: Settings) -> Lease {
        let memory = index(settings.memory_bytes);
        let is_on = settings.caching != Caching::Off && !settings.frugal;
        let budget = if is_on { memory / OPENED_SHARE } else { 0 };
        let named = tables.iter().flatten().filter(|_| is_on).flat_map(|split| {
            let columns = split.columns.iter();
            columns.filter_map(|(&id, column)| Some((key_of(split, id)?, size(column))))
        });

        let mut entries = lock(&self.entries);
        let since = entries.clock;
        named.clone().for_each(|(key, _)| entries.renew(key));
        while entries.booked_bytes > budget && entries.evict_before(u64::MAX) {}
        let mut columns = HashMap::new();
        for (key, bytes) in named.filter(|(_, bytes)| *bytes <= budget) {
            if !entries.ages.contains_key(&key) {
                while entries.booked_bytes + bytes > budget && entries.evict_before(since) {}
                if entries.booked_bytes + bytes > budget {
                    continue;
                }
                let column = Arc::new(CachedColumn::new(Some(self.decoded_bytes.clone())));
                entries.insert(Entry { key, bytes, column });
            }
            columns.insert(key, entries.by_age[&entries.ages[&key]].column.clone());
        }
        let free_bytes = memory - entries.booked_bytes;
        drop(entries);
        let lease = Lease {
            cache: self.clone(),
            columns,
            since,
            cleared: Mutex::default(),
            keeps_lookups: settings.caching == Caching::All,
            free_bytes,
            most_decoded: memory / DECODED_SHARE,
            operator_bytes: AtomicUsize::new(0),
        };
        lease.leave_to_operators(0);
        lease
    }
}

/// A split of format 1 has no hash, and is not kept.
fn key_of(split: &SealedSplit, column: u32) -> Option<Key> {
    Some((split.tree?.root.0, column))
}

fn size(KeyedColumn { layout, .. }: &KeyedColumn) -> usize {
    let stored = |extent: &Extent| span(&extent.stored_whole());
    let [footer, counts] = [&layout.footer, &layout.counts].map(|it| it.as_ref().map_or(0, stored));
    ENTRY_BYTES + stored(&layout.pages) + counts + footer * FOOTER_GROWTH
}

impl Entries {
    fn insert(&mut self, entry: Entry) {
        self.booked_bytes += entry.bytes;
        self.ages.insert(entry.key, self.clock);
        self.by_age.insert(self.clock, entry);
        self.clock += 1;
    }

    fn remove(&mut self, age: u64) -> Option<Entry> {
        let entry = self.by_age.remove(&age)?;
        self.ages.remove(&entry.key);
        self.booked_bytes -= entry.bytes;
        Some(entry)
    }

    fn renew(&mut self, key: Key) {
        if let Some(entry) = self.ages.get(&key).copied().and_then(|age| self.remove(age)) {
            self.insert(entry);
        }
    }

    /// Drops the oldest, if it is older than `age`.
    fn evict_before(&mut self, age: u64) -> bool {
        let oldest = self.by_age.keys().next().copied().filter(|oldest| *oldest < age);
        oldest.and_then(|oldest| self.remove(oldest)).is_some()
    }
}

/// One job's use of the cache.
pub(crate) struct Lease {
    cache: Arc<Cache>,
    columns: HashMap<Key, Arc<CachedColumn>>,
    /// Older entries are of other jobs.
    since: u64,
    /// Older entries have had their decoded blocks dropped.
    cleared: Mutex<u64>,
    pub keeps_lookups: bool,
    /// What the opened bytes leave of the memory limit.
    pub free_bytes: usize,
    most_decoded: usize,
    operator_bytes: AtomicUsize,
}

impl Lease {
    /// A column without room keeps only its footer, until the job ends.
    pub fn column(&self, split: &SealedSplit, column: u32) -> Arc<CachedColumn> {
        let booked = key_of(split, column).and_then(|key| self.columns.get(&key));
        booked.cloned().unwrap_or_else(|| Arc::new(CachedColumn::new(None)))
    }

    /// A block is kept when it is decoded a second time, since fresh memory costs more than decoding
    /// does. It displaces only other jobs' blocks, so a scan that is too large keeps its first part.
    pub fn keep_block(&self, column: &CachedColumn, block: usize, values: &ArrayRef) {
        let Some(total) = &column.decoded_bytes else { return };
        if lock(&column.decoded_before).insert(block) {
            return;
        }
        let bytes = decoded_size(values);
        if self.clear_before(self.since, bytes) {
            let mut blocks = lock(&column.blocks);
            if blocks.values.insert(block, values.clone()).is_none() {
                blocks.bytes += bytes;
                total.fetch_add(bytes, Ordering::Relaxed);
            }
        }
    }

    /// Drops decoded blocks until operators can have `bytes` in all.
    pub fn leave_to_operators(&self, bytes: usize) {
        if self.operator_bytes.fetch_max(bytes, Ordering::Relaxed) <= bytes && !self.has_room(0) {
            *lock(&self.cleared) = 0;
            self.clear_before(u64::MAX, 0);
        }
    }

    fn has_room(&self, bytes: usize) -> bool {
        let left = self.free_bytes.saturating_sub(self.operator_bytes.load(Ordering::Relaxed));
        self.cache.decoded_bytes.load(Ordering::Relaxed) + bytes <= left.min(self.most_decoded)
    }

    /// Whether that made room for `bytes`.
    fn clear_before(&self, age: u64, bytes: usize) -> bool {
        while !self.has_room(bytes) {
            let (mut cleared, entries) = (lock(&self.cleared), lock(&self.cache.entries));
            let next = entries.by_age.range(*cleared..).next().filter(|(it, _)| **it < age);
            let Some((next, entry)) = next else { return false };
            entry.column.drop_blocks();
            *cleared = next + 1;
        }
        true
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Lease")
    }
}

/// The blocks of a text column share their dictionary, which would count in each.
fn decoded_size(values: &ArrayRef) -> usize {
    let all = values.get_array_memory_size();
    let views = values.as_string_view_opt();
    views.map_or(all, |it| all.min(it.len() * size_of::<u128>() + it.total_buffer_bytes_used()))
}

/// What is kept of one column of one split.
pub(crate) struct CachedColumn {
    pub footer: OnceLock<Arc<Footer>>,
    /// By their place in the stored object.
    opened: Mutex<BTreeMap<u64, Bytes>>,
    blocks: Mutex<Blocks>,
    decoded_before: Mutex<HashSet<usize>>,
    /// The whole cache's count. Absent if the column has no room there.
    decoded_bytes: Option<Arc<AtomicUsize>>,
}

#[derive(Default)]
struct Blocks {
    values: HashMap<usize, ArrayRef>,
    bytes: usize,
}

impl CachedColumn {
    fn new(decoded_bytes: Option<Arc<AtomicUsize>>) -> Self {
        let (footer, opened, blocks, decoded_before) = Default::default();
        Self { footer, opened, blocks, decoded_before, decoded_bytes }
    }

    /// Whether it has room in the cache, and has been read from before.
    pub fn is_warm(&self) -> bool {
        self.decoded_bytes.is_some() && self.footer.get().is_some()
    }

    pub fn opened(&self, extent: &Extent, range: &Range<u64>) -> Option<Bytes> {
        let (start, opened) = (place(extent, range), lock(&self.opened));
        let (first, bytes) = opened.range(..=start).next_back()?;
        let from = index(start - first);
        (from + span(range) <= bytes.len()).then(|| bytes.slice(from..from + span(range)))
    }

    /// It takes the place of the parts that start within it.
    pub fn keep_opened(&self, extent: &Extent, range: &Range<u64>, bytes: &Bytes) {
        if self.decoded_bytes.is_some() {
            let (start, mut opened) = (place(extent, range), lock(&self.opened));
            opened.extract_if(start..start + bytes.len() as u64, |_, _| true).for_each(drop);
            opened.insert(start, bytes.clone());
        }
    }

    pub fn block(&self, block: usize) -> Option<ArrayRef> {
        lock(&self.blocks).values.get(&block).cloned()
    }

    fn drop_blocks(&self) {
        let bytes = std::mem::take(&mut *lock(&self.blocks)).bytes;
        self.decoded_bytes.iter().for_each(|total| _ = total.fetch_sub(bytes, Ordering::Relaxed));
    }
}

impl Drop for CachedColumn {
    fn drop(&mut self) {
        self.drop_blocks();
    }
}

fn place(extent: &Extent, range: &Range<u64>) -> u64 {
    extent.offset + (range.start - extent.plain.start)
}
