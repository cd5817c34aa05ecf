//! What the client seals to the trusted stage. It carries keys, so it is not in `veilql-protocol`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use veilql_cryptoboxes::FrameKey;
use veilql_cryptoboxes::keywords::{IndexKey, Keyword};
use veilql_cryptoboxes::stream::JobKey;
use veilql_protocol::Id;
use veilql_protocol::layout::Extent;
use veilql_protocol::manifest::{ColumnStatistics, Index};

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub id: Id,
    pub key: JobKey,
    /// A logical plan whose tables are numbers into `sources`.
    pub plan: ByteBuf,
    pub sources: Vec<Source>,
    pub tables: Vec<Vec<SealedSplit>>,
    pub settings: Settings,
    pub assignment: Option<Assignment>,
}

/// What an enclave needs to run a job's tasks as one of a cluster's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Assignment {
    /// The client's number for this enclave, which its reports repeat.
    pub executor: u32,
    /// A guess at the rows of each of the host's inputs.
    pub estimates: Vec<Option<u64>>,
    /// Present if the shuffle is private.
    pub padding: Option<Padding>,
}

/// What a private shuffle's bounds are made from, beside the plan. The host can work these out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Padding {
    /// How many groups an aggregate is taken to have.
    pub groups: u64,
    /// By stage, how often the bound on its streams has been doubled.
    pub doublings: BTreeMap<u32, u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub partitions: u32,
    /// For operators and opened columns together.
    pub memory_bytes: u64,
    /// The largest result, as Arrow IPC.
    pub output_bytes: u64,
    /// Whether statistics are used at all.
    pub pruning: bool,
    /// A split with fewer rows is always read: to skip it would save little, and single out its rows.
    pub small_split_rows: usize,
    /// Trades time for memory: one partition, joins that can spill, and small batches that share
    /// no buffers.
    pub frugal: bool,
    pub profile: bool,
}

/// In place of a column id: the row's own reference, by which a write names the rows to change.
pub const ROW_REFERENCE: u32 = u32::MAX;

/// Where the rows of one of the plan's scans come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// Every split of `tables[table]`. `columns` has a column id for each field of the scan.
    Sealed { table: u32, columns: Vec<u32>, search: Option<Search> },
    /// A host subtree. `columns` has an entry for each field of the scan.
    Host { input: u32, columns: Vec<InputColumn>, order: Vec<SortKey> },
    /// Rows from the client, as Arrow IPC.
    Inline(ByteBuf),
}

/// What a row must have to pass the filter above a scan. That filter still tests each row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Search {
    Keyword { column: u32, keyword: Keyword },
    All(Vec<Self>),
    Any(Vec<Self>),
}

impl Search {
    /// By column.
    pub fn keywords(&self) -> BTreeMap<u32, HashSet<&Keyword>> {
        let (mut keywords, mut pending) = (BTreeMap::<_, HashSet<_>>::new(), vec![self]);
        while let Some(search) = pending.pop() {
            match search {
                Self::Keyword { column, keyword } => {
                    keywords.entry(*column).or_default().insert(keyword);
                }
                Self::All(parts) | Self::Any(parts) => pending.extend(parts),
            }
        }
        keywords
    }
}

/// How a column comes out of the host's batches.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum InputColumn {
    /// The host's column `position` holds references to the rows whose `column` is wanted.
    /// Only if they are `nullable`, as after an outer join, may one be to no row.
    Referenced { position: usize, nullable: bool, table: u32, column: u32 },
    /// The host computed the value, as it does a count.
    Computed { position: usize },
}

/// An order that the host was asked to sort by, and that the stage checks.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SortKey {
    pub field: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A split, with keys to just the columns that the job reads.
#[derive(Serialize, Deserialize)]
pub struct SealedSplit {
    pub id: Id,
    pub rows: u32,
    pub footer: KeyedExtent,
    pub columns: BTreeMap<u32, (KeyedExtent, ColumnStatistics)>,
    pub indexes: BTreeMap<u32, KeyedIndex>,
    /// The columns whose statistics may decide which of its bytes are read, as the host can see.
    pub prunable: BTreeSet<u32>,
    /// Whether any statistic may decide which of the bytes that were read are decoded.
    pub skips_decoding: bool,
}

#[derive(Serialize, Deserialize)]
pub struct KeyedIndex {
    pub index: Index,
    /// Where it starts in the stored object.
    pub offset: u64,
    pub key: IndexKey,
}

#[derive(Serialize, Deserialize)]
pub struct KeyedExtent {
    pub extent: Extent,
    pub key: FrameKey,
}
