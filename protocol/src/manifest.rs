//! The manifest: all that a database holds at one commit. It is stored sealed.
//!
//! These types are the stored format, which `docs/format.md` specifies. No field or variant may be
//! renamed, removed or given a new meaning. A new field needs a default, and a new format number
//! unless it is safe for an older writer to drop it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use arrow::datatypes::{DataType, FieldRef, Schema};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub use crate::canonical::Encoding;
use crate::canonical::{narrowest, widened};
use crate::counts::{Counts, Keying};
use crate::hash_tree::HashTree;
use crate::layout::{
    ColumnLayout, Extent, Format, HEADER_BYTES, IndexShape, PARQUET_MAGIC_BYTES, SplitLayout,
};
use crate::{Digest, Id, words};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The hash of each earlier manifest, oldest first; so the length is this one's number.
    pub ancestors: Vec<Digest>,
    /// Every commit, oldest first, ending with this one.
    pub history: Vec<Commit>,
    /// Every column and token key in use, wrapped by the master key.
    pub keys: BTreeMap<Id, ByteBuf>,
    pub tables: Vec<Table>,
    pub views: Vec<View>,
    /// What an unfinished rotation of some keys was asked for. That of all is marked in the keyring.
    pub rotation: Option<Rotating>,
    pub retention: Retention,
    #[serde(default)]
    pub policy: BTreeSet<Rule>,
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
    /// Splits that only earlier snapshots have, each with the commit that removed it.
    pub removed: BTreeMap<Id, u64>,
    /// Writers whose splits a vacuum took for garbage. They may no longer commit.
    pub evicted: BTreeSet<Id>,
}

impl Manifest {
    pub fn number(&self) -> u64 {
        self.ancestors.len() as u64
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
        self.tables.iter().flat_map(|table| &table.splits)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub id: Id,
    pub author: String,
    pub unix_millis: i64,
    pub action: String,
    /// How many rows it added, changed or deleted.
    pub rows: Option<u64>,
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
    pub splits: Vec<Split>,
    /// Raised when rows change, and not when they are only stored anew.
    pub revision: u64,
    /// The batch ids that have been loaded.
    pub batches: BTreeSet<String>,
    /// What each of those batches held. An older writer drops this, so any may be missing.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub batch_digests: BTreeMap<String, Digest>,
    /// The ids of the columns that new rows are sorted by, and whose statistics may decide what is read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_by: Vec<u32>,
}

impl Table {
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

/// A run of rows, whose columns are stored in one object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    pub id: Id,
    pub rows: u32,
    /// In file order. A SEALED column that was added later is absent, and NULL.
    pub columns: Vec<SealedColumn>,
    /// Absent in format 1.
    #[serde(default)]
    pub tree: Option<HashTree>,
    /// Only in format 1, whose columns share a footer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footer_key: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footer_length: Option<u64>,
    /// Absent when every column is SEALED or KEYWORDS.
    pub tokens: Option<TokenFile>,
    /// The ids of the columns that its rows ascend by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sorted_by: Vec<u32>,
}

impl Split {
    pub fn format(&self) -> Format {
        if self.tree.is_some() { Format::Two } else { Format::One }
    }

    /// Footers come first, so that one read gets them all. Then come pages, counts and indexes.
    pub fn layout(&self) -> SplitLayout {
        let mut end = HEADER_BYTES as u64;
        let mut place = |start: u64, length: u64| {
            let extent =
                Extent { plain: start..start + length, offset: end, format: self.format() };
            end = extent.stored_whole().end;
            extent
        };
        let all_pages: u64 = self.columns.iter().map(|column| column.length).sum();
        let footer = self.footer_length.map(|it| place(PARQUET_MAGIC_BYTES + all_pages, it));
        let own =
            |it: &SealedColumn| Some(place(PARQUET_MAGIC_BYTES + it.length, it.footer_length?));
        let footers = Vec::from_iter(self.columns.iter().map(own));

        let (mut columns, mut start) = (Vec::new(), PARQUET_MAGIC_BYTES);
        for (column, footer) in self.columns.iter().zip(footers) {
            let pages = place(start, column.length);
            start = pages.plain.end;
            columns.push(ColumnLayout { pages, footer, counts: None, index: None });
        }
        for (column, layout) in self.columns.iter().zip(&mut columns) {
            layout.counts = column.counts.map(|counts| place(0, counts.length()));
        }
        for (column, layout) in self.columns.iter().zip(&mut columns) {
            let Some(index) = &column.index else { continue };
            layout.index = Some(end..end + index.shape.stored_length());
            end += index.shape.stored_length();
        }
        SplitLayout { footer, columns, end }
    }

    /// The key that the column is sealed under here.
    pub fn key_of(&self, column: &Column) -> Option<Id> {
        self.columns.iter().find(|stored| stored.column == column.id).map(|stored| stored.key)
    }

    /// Whether it has all that the host is to get of `column`, under a key that a query can use.
    pub fn has_tokens_of(&self, column: &Column) -> bool {
        let key = match &column.protection {
            Protection::Ore(_) => self.key_of(column),
            other => other.tokens().map(|tokens| tokens.key),
        };
        let mut stored = self.tokens.iter().flat_map(|file| &file.columns);
        !column.protection.is_in_token_file()
            || stored.any(|stored| stored.column == column.id && stored.key == key)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SealedColumn {
    pub column: u32,
    pub key: Id,
    /// Of its pages.
    pub length: u64,
    /// Absent in format 1.
    #[serde(default)]
    pub footer_length: Option<u64>,
    pub statistics: ColumnStatistics,
    #[serde(default)]
    pub counts: Option<Counts>,
    #[serde(default)]
    pub index: Option<Index>,
}

/// The keyword index of one column of one split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    pub shape: IndexShape,
    /// For text, the [`words::rules`] that it was made under.
    pub word_rules: Option<String>,
}

impl Index {
    pub fn is_usable(&self) -> bool {
        self.word_rules.as_ref().is_none_or(|rules| *rules == words::rules())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnStatistics {
    pub nulls: u32,
    /// The least and greatest value, for types that Arrow holds as integers.
    pub bounds: Option<(i128, i128)>,
    /// An estimate of how many values differ. Absent in format 1.
    #[serde(default)]
    pub distinct: Option<u32>,
}

/// An ordinary Parquet file of tokens and PLAIN columns, hashed in parts so that the host can
/// check just what it reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenFile {
    /// In file order. The first part starts at the file's first byte.
    pub columns: Vec<TokenColumn>,
    pub footer: Part,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TokenColumn {
    pub column: u32,
    /// Absent for a PLAIN column.
    pub key: Option<Id>,
    /// How many different tokens there are. Absent for a PLAIN or ORE column.
    pub distinct: Option<u32>,
    pub part: Part,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub range: Range<u64>,
    pub digest: Digest,
}
