//! What a manifest says of one split. These types are [the stored format](crate::manifest) too.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::counts::Counts;
use crate::hash_tree::HashTree;
use crate::layout::{
    ColumnLayout, Extent, Format, HEADER_BYTES, IndexShape, PARQUET_MAGIC_BYTES, SplitLayout,
};
use crate::{Digest, Id, words};

use super::{Column, Protection};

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
    /// Its sealed object, if the client holds that and the store does not.
    #[serde(skip)]
    pub held: Option<Bytes>,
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
    /// Only format 1 stores them here.
    #[serde(default, skip_serializing)]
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnStatistics {
    pub nulls: u32,
    /// The least and greatest value, for types that Arrow holds as integers.
    pub bounds: Option<(i128, i128)>,
    /// An estimate of how many values differ. Absent in format 1.
    #[serde(default)]
    pub distinct: Option<u32>,
}

impl ColumnStatistics {
    /// Of one length, whatever the values.
    pub fn to_bytes(&self) -> [u8; 40] {
        let ((least, greatest), mut bytes) = (self.bounds.unwrap_or((1, 0)), [0; 40]);
        bytes[..16].copy_from_slice(&least.to_be_bytes());
        bytes[16..32].copy_from_slice(&greatest.to_be_bytes());
        bytes[32..36].copy_from_slice(&self.nulls.to_be_bytes());
        bytes[36..].copy_from_slice(&self.distinct.unwrap_or(u32::MAX).to_be_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8; 40]) -> Self {
        let (bounds, counts) = bytes.as_chunks();
        let [least, greatest] = [0, 1].map(|it| i128::from_be_bytes(bounds[it]));
        let [nulls, distinct] = [0, 1].map(|it| u32::from_be_bytes(counts.as_chunks().0[it]));
        let bounds = (least <= greatest).then_some((least, greatest));
        Self { nulls, bounds, distinct: (distinct != u32::MAX).then_some(distinct) }
    }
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
