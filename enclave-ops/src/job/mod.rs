//! What the client seals to the trusted stage. It carries keys, so it is not in `veilql-protocol`.

mod opened_table;
mod search;

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use veilql_cryptoboxes::ExtentKey;
use veilql_cryptoboxes::keywords::IndexKey;
use veilql_cryptoboxes::stream::JobKey;
use veilql_protocol::Id;
use veilql_protocol::counts::{Counts, Keying};
use veilql_protocol::hash_tree::HashTree;
use veilql_protocol::layout::{ColumnLayout, Extent};
use veilql_protocol::manifest::{ColumnStatistics, Index};
use veilql_protocol::selection::{HostOperator, TokenSource};
use veilql_protocol::values::Values;

pub use opened_table::{OpenedTable, PartedTable, Run};
pub use search::{Search, Sought, position};

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub id: Id,
    pub key: JobKey,
    /// A logical plan whose tables are numbers into `sources`.
    pub plan: ByteBuf,
    /// Subplans that are computed once for several readers, each after those that it reads.
    pub shared: Vec<ByteBuf>,
    pub sources: Vec<Source>,
    pub tables: Vec<Vec<SealedSplit>>,
    /// By their numbers in `tables`, where they have no splits.
    pub parted: BTreeMap<u32, PartedTable>,
    pub settings: Settings,
    pub assignment: Option<Assignment>,
    /// The values of the plan's placeholders, which only an agreement's has.
    #[serde(skip)]
    pub parameters: Vec<ScalarValue>,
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
    /// For operators and the cache together.
    pub memory_bytes: u64,
    /// The largest result, as Arrow IPC.
    pub output_bytes: u64,
    /// Whether statistics are used at all.
    pub pruning: bool,
    /// A split with fewer rows is always read: to skip it would save little, and single out its rows.
    pub small_split_rows: usize,
    /// A table with more splits is given as a [`PartedTable`].
    pub listed_splits: usize,
    /// Whether the host is asked to select wherever it can, whatever that costs.
    pub always_selects: bool,
    pub distance: Distance,
    pub caching: Caching,
    /// Whether equal subplans may be computed once, which a cluster's tasks cannot do.
    pub shares_subplans: bool,
    /// Trades time for memory: one partition, joins that can spill, and small batches that share
    /// no buffers.
    pub frugal: bool,
    pub profile: bool,
}

/// What the trusted stage keeps for later jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Caching {
    Off,
    /// Not the pages and counts of a look-up, which would tell one user of a gateway what another has looked for.
    Scans,
    All,
}

/// Where a network lies between the trusted stage and the stored bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distance {
    /// Nowhere: the stage reads a folder, or runs on the host's machine.
    Beside,
    /// Sealed bytes cross it, and tokens stay with the host.
    FarFromHost,
    /// Both cross it, as from a bucket.
    FarFromStore,
}

/// In place of a column id: the row's own reference, by which a write names the rows to change.
pub const ROW_REFERENCE: u32 = u32::MAX;

/// Where the rows of one of the plan's scans come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// Every split of `tables[table]`. `columns` has a column id for each field of the scan.
    Sealed { table: u32, columns: Vec<u32>, search: Option<Search>, condition: Option<Condition> },
    /// A host subtree. `columns` has an entry for each field of the scan.
    Host { input: u32, columns: Vec<InputColumn>, order: Vec<SortKey> },
    /// The rows of one of the job's `shared` plans.
    Shared(u32),
    /// Rows from the client, as Arrow IPC.
    Inline(ByteBuf),
}

/// What a scan's row must meet to matter to the query, in terms that the host can select by and that
/// counts can check. `T` names a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition<T = u32> {
    In { tested: Tested, values: Values, tokens: Tokens },
    Joins(Box<SemiJoin<T>>),
    First(First),
    All(Vec<Self>),
    Any(Vec<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tested {
    pub column: u32,
    pub keying: Keying,
}

/// A test's values as the host takes them. It is shown them only if it is asked to select.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tokens {
    Shared(Values),
    /// Each split has its own ORE key.
    BySplit(BTreeMap<Id, Values>),
}

/// The row's value is that of `key` in a row of a small table that passes `filter`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SemiJoin<T = u32> {
    pub tested: Tested,
    pub table: T,
    pub key: u32,
    pub filter: Condition<T>,
}

/// The row is among the first so many in the column's order, or ties with one that is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct First {
    pub tested: Tested,
    pub rows: u32,
    pub greatest: bool,
    pub nulls_first: bool,
    pub operator: HostOperator,
}

impl<T> Condition<T> {
    /// Its parts that are neither AND nor OR, with the column that each tests.
    pub fn leaves(&self) -> Vec<(u32, &Self)> {
        match self {
            Self::In { tested, .. } => vec![(tested.column, self)],
            Self::Joins(join) => vec![(join.tested.column, self)],
            Self::First(first) => vec![(first.tested.column, self)],
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// `number` is given each semi-join, and names its table anew.
    pub fn numbered<E>(
        &self,
        number: &mut impl FnMut(&SemiJoin<T>) -> Result<u32, E>,
    ) -> Result<Condition, E> {
        let mut each =
            |parts: &[Self]| parts.iter().map(|it| it.numbered(number)).collect::<Result<_, E>>();
        Ok(match self {
            Self::In { tested, values, tokens } => {
                Condition::In { tested: *tested, values: values.clone(), tokens: tokens.clone() }
            }
            Self::First(first) => Condition::First(*first),
            Self::All(parts) => Condition::All(each(parts)?),
            Self::Any(parts) => Condition::Any(each(parts)?),
            Self::Joins(join) => Condition::Joins(Box::new(SemiJoin {
                tested: join.tested,
                table: number(join)?,
                key: join.key,
                filter: join.filter.numbered(number)?,
            })),
        })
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
    /// Those that are no longer in the table, ascending.
    pub deleted: Vec<u32>,
    /// Its sealed object, if the store does not have that.
    pub held: Option<ByteBuf>,
    /// Absent in format 1.
    pub tree: Option<HashTree>,
    /// Only in format 1.
    pub footer: Option<(ExtentKey, Extent)>,
    pub columns: BTreeMap<u32, KeyedColumn>,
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
pub struct KeyedColumn {
    pub key: ExtentKey,
    pub layout: ColumnLayout,
    pub statistics: ColumnStatistics,
    /// These two are given only for a column that the job selects by.
    pub counts: Option<Counts>,
    pub tokens: Option<TokenSource>,
}
