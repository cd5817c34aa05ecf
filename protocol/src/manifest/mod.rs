//! The manifest: all that a database holds at one commit. It is stored sealed, in parts.
//!
//! These types are the stored format, which `docs/format.md` specifies. No field or variant may be
//! renamed, removed or given a new meaning. A new field needs a default, and a new format number
//! unless it is safe for an older writer to drop it.

mod split;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use crate::canonical::Encoding;
use crate::canonical::{narrowest, widened};
use crate::counts::Keying;
use crate::history::History;
use crate::identity::PublicKey;
use crate::part_ref::PartRef;
use crate::{Digest, Id};
pub use split::{ColumnStatistics, Index, Part, SealedColumn, Split, TokenColumn, TokenFile};

#[derive(Clone, Debug, Default)]
pub struct Manifest {
    pub history: History,
    /// Every column and token key in use, wrapped by the master key.
    pub keys: BTreeMap<Id, ByteBuf>,
    pub tables: Vec<Table>,
    pub views: Vec<View>,
    /// What an unfinished rotation of some keys was asked for. That of all is marked in the keyring.
    pub rotation: Option<Rotating>,
    pub retention: Retention,
    pub policy: BTreeSet<Rule>,
    /// Those who have been granted columns, and not revoked.
    pub readers: BTreeMap<PublicKey, Vec<Columns>>,
}

/// Some columns of one table, by their ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Columns {
    pub table: Id,
    pub columns: BTreeSet<u32>,
}

/// Something that the owner has ruled out for every client of the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// Nor OPE, which shows all that DET does.
    NoDet,
    NoOpe,
    NoPlain,
    AlwaysStrict,
    NoHostFilters,
    NoPruning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rotating {
    Column { table: String, column: String },
    Domain(String),
}

/// What vacuums have done, and have still to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Retention {
    /// The oldest snapshot that is still whole.
    pub oldest: u64,
    /// Writers whose splits a vacuum took for garbage. They may no longer commit.
    pub evicted: BTreeSet<Id>,
}

impl Manifest {
    pub fn number(&self) -> u64 {
        (self.history.start() + self.history.recent.len() as u64).saturating_sub(1)
    }

    pub fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name == name)
    }

    pub fn table_mut(&mut self, name: &str) -> Option<&mut Table> {
        self.tables.iter_mut().find(|table| table.name == name)
    }

    pub fn view(&self, name: &str) -> Option<&View> {
        self.views.iter().find(|view| view.name == name)
    }

    pub fn splits(&self) -> impl Iterator<Item = &Split> {
        self.tables.iter().flat_map(|table| &table.splits).map(Arc::as_ref)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub name: String,
    /// New names for the first of the query's columns.
    pub columns: Vec<String>,
    /// As it was written.
    pub query: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub id: Id,
    pub name: String,
    pub columns: Vec<Column>,
    pub compressed: bool,
    /// The ids of the columns that new rows are sorted by, and whose statistics may decide what is read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_by: Vec<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<Constraint>,
    /// How its files have spelled dates and numbers, as the options of a load would say it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub spelling: BTreeMap<String, String>,

    /// The highest id that a dropped column had. None is given again, or a role for the new column would
    /// read the old one's past.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_dropped: Option<u32>,

    // Only format 1 stores these with the table.
    #[serde(default, skip_serializing, deserialize_with = "shared")]
    pub splits: Vec<Arc<Split>>,
    /// Raised when rows change, and not when they are only stored anew.
    #[serde(default, skip_serializing)]
    pub revision: u64,
    /// The batch ids that have been loaded.
    #[serde(default, skip_serializing)]
    pub batches: BTreeSet<String>,
    /// What each of those batches held. Format 1 has none.
    #[serde(skip)]
    pub batch_digests: BTreeMap<String, Digest>,
    /// Rows that are gone from the table and still in their splits, oldest first.
    #[serde(skip)]
    pub deleted: Vec<(Id, u32)>,

    /// The parts that list its splits, by the names of their runs.
    #[serde(skip)]
    pub stored_runs: Arc<BTreeMap<Digest, PartRef>>,
    /// Whether it is one session's own, and never stored.
    #[serde(skip)]
    pub is_temporary: bool,
}

fn shared<'de, D: serde::Deserializer<'de>>(stored: D) -> Result<Vec<Arc<Split>>, D::Error> {
    Ok(Vec::deserialize(stored)?.into_iter().map(Arc::new).collect())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    pub name: String,
    /// By id. Those of a key are in its order.
    pub columns: Vec<u32>,
    pub kind: ConstraintKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConstraintKind {
    PrimaryKey,
    Unique,
    /// A condition, in SQL.
    Check(String),
}

impl Table {
    /// With no columns.
    pub fn new(id: Id, name: String) -> Self {
        Self {
            id,
            name,
            columns: Vec::new(),
            compressed: true,
            cluster_by: Vec::new(),
            constraints: Vec::new(),
            spelling: BTreeMap::new(),
            last_dropped: None,
            splits: Vec::new(),
            revision: 0,
            batches: BTreeSet::new(),
            batch_digests: BTreeMap::new(),
            deleted: Vec::new(),
            stored_runs: Arc::default(),
            is_temporary: false,
        }
    }

    /// The table, as if it had never been written to.
    pub fn definition(&self) -> Self {
        Self {
            columns: self.columns.clone(),
            compressed: self.compressed,
            cluster_by: self.cluster_by.clone(),
            constraints: self.constraints.clone(),
            spelling: self.spelling.clone(),
            last_dropped: self.last_dropped,
            is_temporary: self.is_temporary,
            ..Self::new(self.id, self.name.clone())
        }
    }

    /// Its primary key and UNIQUE constraints.
    pub fn unique_keys(&self) -> impl Iterator<Item = &Constraint> {
        self.constraints.iter().filter(|it| !matches!(it.kind, ConstraintKind::Check(_)))
    }

    pub fn primary_key(&self) -> Option<&Constraint> {
        self.constraints.iter().find(|it| it.kind == ConstraintKind::PrimaryKey)
    }

    /// Of the columns with these ids.
    pub fn positions(&self, ids: &[u32]) -> Vec<usize> {
        ids.iter().filter_map(|id| self.columns.iter().position(|it| it.id == *id)).collect()
    }

    /// Of the columns with these ids.
    pub fn names(&self, ids: &[u32]) -> Vec<String> {
        self.positions(ids).into_iter().map(|it| self.columns[it].field.name().clone()).collect()
    }

    /// Ascending.
    pub fn deleted_by_split(&self) -> BTreeMap<Id, Vec<u32>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        self.deleted.iter().for_each(|(split, row)| all.entry(*split).or_default().push(*row));
        all.values_mut().for_each(|rows| rows.sort_unstable());
        all
    }

    pub fn schema(&self) -> Schema {
        Schema::new(self.columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>())
    }

    /// Of the column with that name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.field.name() == name)
    }

    /// The columns of its `CLUSTER BY` clause.
    pub fn clustered(&self) -> impl Iterator<Item = &Column> {
        self.cluster_by.iter().filter_map(|id| self.columns.iter().find(|column| column.id == *id))
    }

    pub fn rows(&self) -> u64 {
        self.stored_rows() - self.deleted.len() as u64
    }

    /// With the deleted ones that its splits still have.
    pub fn stored_rows(&self) -> u64 {
        self.splits.iter().map(|split| u64::from(split.rows)).sum()
    }

    /// Whether `split` is under the keys that a new one would be.
    pub fn is_current(&self, split: &Split) -> bool {
        let sealed = |stored: &SealedColumn| {
            self.columns.iter().any(|it| it.id == stored.column && it.key == stored.key)
        };
        split.columns.iter().all(sealed)
            && self.columns.iter().all(|column| split.has_tokens_of(column))
    }

    /// The keys that the table's present and future splits need.
    pub fn keys(&self) -> impl Iterator<Item = Id> {
        let declared = self.columns.iter().flat_map(|column| {
            std::iter::once(column.key).chain(column.protection.tokens().map(|tokens| tokens.key))
        });
        let stored = self.splits.iter().flat_map(|split| {
            let tokens = split.tokens.iter().flat_map(|file| &file.columns);
            let sealed = split.columns.iter().map(|column| column.key);
            sealed.chain(tokens.filter_map(|column| column.key)).chain(split.footer_key)
        });
        declared.chain(stored)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Unique in its table, and kept when the column is renamed.
    pub id: u32,
    #[serde(with = "crate::encoding::field")]
    pub field: FieldRef,
    /// The `n` of `VARCHAR(n)`.
    pub max_characters: Option<u64>,
    /// Seals the column in new splits.
    pub key: Id,
    pub protection: Protection,
    /// An expression, in SQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}

impl Column {
    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    /// How its values are counted, if the host can select by them.
    pub fn keying(&self) -> Option<Keying> {
        let (encoding, lower, ordered) = match &self.protection {
            Protection::Sealed | Protection::Keywords(_) => return None,
            Protection::Det(tokens) => (tokens.encoding, tokens.lower, false),
            Protection::Ope(tokens) => (tokens.encoding, tokens.lower, true),
            Protection::Ore(encoding) => (*encoding, false, true),
            Protection::Plain => (widened(narrowest(self.data_type())?), false, true),
        };
        Some(Keying { encoding, lower, ordered })
    }
}

/// What is stored for the host beside a column's sealed values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protection {
    Sealed,
    Keywords(Encoding),
    Ore(Encoding),
    Det(Tokens),
    Ope(Tokens),
    Plain,
}

impl Protection {
    /// Those that are the same in every split, so that the host can compare rows with each other.
    pub fn tokens(&self) -> Option<&Tokens> {
        match self {
            Self::Det(tokens) | Self::Ope(tokens) => Some(tokens),
            Self::Sealed | Self::Keywords(_) | Self::Ore(_) | Self::Plain => None,
        }
    }

    pub fn is_in_token_file(&self) -> bool {
        !matches!(self, Self::Sealed | Self::Keywords(_))
    }

    pub fn scheme(&self) -> &'static str {
        match self {
            Self::Sealed => "SEALED",
            Self::Keywords(_) => "KEYWORDS",
            Self::Ore(_) => "ORE",
            Self::Det(_) => "DET",
            Self::Ope(_) => "OPE",
            Self::Plain => "PLAIN",
        }
    }
}

/// As it is written in SQL.
impl std::fmt::Display for Protection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.scheme())?;
        let Some(tokens) = self.tokens() else { return Ok(()) };
        if let Some(domain) = &tokens.domain {
            write!(f, "({domain})")?;
        }
        f.write_str(if tokens.lower { " LOWER" } else { "" })
    }
}

/// How a column's tokens are made. The columns of a domain share `key` and `encoding`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub key: Id,
    pub encoding: Encoding,
    pub domain: Option<String>,
    /// The token is of `lower(value)`.
    pub lower: bool,
}
