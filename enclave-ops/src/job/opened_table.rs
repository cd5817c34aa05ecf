//! What a job is told of a table's splits: where the columns that it reads lie, and the keys to those
//! alone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::parts::ColumnKeys;
use veilql_cryptoboxes::{ColumnKey, KeyAddress};
use veilql_protocol::manifest::{Column, Protection, Split, Table};
use veilql_protocol::parts::{SplitList, Stored};
use veilql_protocol::selection::{Comparison, TokenSource};
use veilql_protocol::{Fault, Id};

use super::{KeyedColumn, KeyedIndex, SealedSplit, Settings};

/// A table, and the ids of the columns that a job needs keys for.
#[derive(Serialize, Deserialize)]
pub struct OpenedTable {
    pub definition: Table,
    pub columns: BTreeSet<u32>,
    /// Those whose indexes it searches.
    pub searched: BTreeSet<u32>,
    /// Those whose counts and tokens it selects by.
    pub selected: BTreeSet<u32>,
    pub keys: ColumnKeys,
    /// By split.
    pub deleted: BTreeMap<Id, Vec<u32>>,
}

/// A table with too many splits to list in a cluster's job. Each task reads the parts of the manifest
/// that list its own.
#[derive(Serialize, Deserialize)]
pub struct PartedTable {
    pub opened: OpenedTable,
    pub runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub splits: usize,
    pub rows: u64,
    pub list: Stored<SplitList>,
}

impl PartedTable {
    pub fn splits(&self) -> usize {
        self.runs.iter().map(|run| run.splits).sum()
    }
}

impl Settings {
    /// Whether statistics may decide what is done with the split.
    pub fn uses_statistics(self, split: &Split) -> bool {
        self.pruning && split.rows as usize >= self.small_split_rows
    }
}

impl OpenedTable {
    pub fn split(&self, split: &Split, settings: Settings) -> Result<SealedSplit, Fault> {
        let (table, layout) = (&self.definition, split.layout());
        let may_skip = settings.uses_statistics(split);
        let address = |column| KeyAddress { table: table.id, column, split: split.id };
        let footer = (split.footer_key.zip(layout.footer))
            .map(|(key, extent)| Ok((self.key(key)?.extent_key(address(None)), extent)));
        let mut sealed = SealedSplit {
            id: split.id,
            rows: split.rows,
            deleted: self.deleted.get(&split.id).cloned().unwrap_or_default(),
            held: split.held.as_ref().map(|bytes| bytes.to_vec().into()),
            tree: split.tree,
            footer: footer.transpose()?,
            columns: BTreeMap::new(),
            indexes: BTreeMap::new(),
            prunable: table.cluster_by.iter().copied().filter(|_| may_skip).collect(),
            skips_decoding: may_skip,
        };
        for (stored, layout) in split.columns.iter().zip(layout.columns) {
            let (id, address) = (stored.column, address(Some(stored.column)));
            if let Some((index, place)) = stored.index.clone().zip(layout.index.clone())
                && self.searched.contains(&id)
                && index.is_usable()
            {
                let key = self.key(stored.key)?.index_key(address);
                sealed.indexes.insert(id, KeyedIndex { index, offset: place.start, key });
            }
            if self.columns.contains(&id) {
                let is_selected = self.selected.contains(&id);
                let keyed = KeyedColumn {
                    key: self.key(stored.key)?.extent_key(address),
                    layout,
                    statistics: stored.statistics.clone(),
                    counts: stored.counts.filter(|_| is_selected),
                    tokens: is_selected.then(|| token_source(table, split, id)).flatten(),
                };
                sealed.columns.insert(id, keyed);
            }
        }
        Ok(sealed)
    }

    fn key(&self, id: Id) -> Result<&ColumnKey, Fault> {
        self.keys.get(&id).ok_or_else(|| Fault::internal("the job lacks a column's key"))
    }
}

/// `None` during a rotation, while the split's tokens are under another key than a constant's.
fn token_source(table: &Table, split: &Split, id: u32) -> Option<TokenSource> {
    let is_it = |column: &&Column| column.id == id && split.has_tokens_of(column);
    let column = table.columns.iter().find(is_it)?;
    let comparison = match column.protection {
        Protection::Ore(_) => Comparison::Ore,
        Protection::Plain => Comparison::Keys(column.keying()?),
        _ => Comparison::Bytes,
    };
    Some(TokenSource { split: split.token_split(&[id]).ok()?, comparison })
}
