//! What the trusted stage asks of the host's tokens. The host sees all of it, and the stage believes
//! a reply only once it has counted its rows and tested their sealed values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::counts::Keying;
use crate::layout::stored_column_name;
use crate::manifest::{Part, Split};
use crate::values::Values;
use crate::{Fault, Id};

/// What the host is told of a split's token file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenSplit {
    pub id: Id,
    pub rows: u32,
    /// The columns that the plan reads, by their stored names.
    pub columns: BTreeMap<String, TokenChunk>,
    pub footer: Part,
}

impl Split {
    /// What the host needs to read these columns' tokens.
    pub fn token_split(&self, columns: &[u32]) -> Result<TokenSplit, Fault> {
        let file = self.tokens.as_ref().ok_or_else(|| Fault::internal("a split has no tokens"))?;
        let read = file.columns.iter().filter(|stored| columns.contains(&stored.column));
        let chunks = read.map(|stored| {
            let chunk = TokenChunk { part: stored.part.clone(), distinct: stored.distinct };
            (stored_column_name(stored.column), chunk)
        });
        let (id, rows, footer) = (self.id, self.rows, file.footer.clone());
        Ok(TokenSplit { id, rows, columns: chunks.collect(), footer })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenChunk {
    pub part: Part,
    /// How many different tokens it has, which the host could count for itself.
    pub distinct: Option<u32>,
}

/// One column of one token file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenSource {
    /// It lists that column alone.
    pub split: TokenSplit,
    pub comparison: Comparison,
}

/// How the host sets a row against a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    /// DET and OPE tokens, by their bytes.
    Bytes,
    /// A right ciphertext with a left one.
    Ore,
    /// PLAIN values, by their keys.
    Keys(Keying),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TokenTest {
    In(Values),
    /// So many rows with the least or greatest tokens, and perhaps those with NULL.
    First {
        rows: u32,
        greatest: bool,
        nulls: bool,
    },
}

/// The part of a query that a selection serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HostOperator {
    Filter,
    SemiJoin,
    TopK,
    MinMax,
}

impl HostOperator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::SemiJoin => "semi-join",
            Self::TopK => "top-k",
            Self::MinMax => "min-max",
        }
    }
}

/// Row numbers cross as 4 bytes each, big-endian.
pub fn pack_rows(rows: &[u32]) -> Vec<u8> {
    rows.iter().flat_map(|row| row.to_be_bytes()).collect()
}

pub fn unpack_rows(bytes: &[u8]) -> Option<Vec<u32>> {
    let (rows, []) = bytes.as_chunks() else { return None };
    Some(rows.iter().copied().map(u32::from_be_bytes).collect())
}
