//! What a job is told of a table's splits: where the columns that it reads lie, and the keys to those
//! alone.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use veilql_cryptoboxes::{ColumnKey, KeyAddress, Keys};
use veilql_enclave_ops::job::{KeyedColumn, KeyedIndex, SealedSplit, Settings};
use veilql_protocol::layout::stored_column_name;
use veilql_protocol::manifest::{Column, Protection, Split, Table};
use veilql_protocol::selection::{Comparison, TokenChunk, TokenSource, TokenSplit};
use veilql_protocol::{Fault, Id};

use crate::StoredTable;

/// One of the job's tables, and the ids of the columns that it needs keys for.
pub(crate) struct Opened {
    pub stored: StoredTable,
    pub columns: BTreeSet<u32>,
    /// Those whose indexes it searches.
    pub searched: BTreeSet<u32>,
    /// Those whose counts and tokens it selects by.
    pub selected: BTreeSet<u32>,
}

pub(crate) struct SplitKeys<'a> {
    keys: Keys<'a>,
    unwrapped: HashMap<Id, ColumnKey>,
    settings: Settings,
}

/// Whether statistics may decide what is done with the split.
pub(crate) fn uses_statistics(split: &Split, settings: Settings) -> bool {
    settings.pruning && split.rows as usize >= settings.small_split_rows
}

impl<'a> SplitKeys<'a> {
    pub fn new(keys: Keys<'a>, settings: Settings) -> Self {
        Self { keys, unwrapped: HashMap::new(), settings }
    }

    pub fn of_table(&mut self, opened: &Opened) -> Result<Vec<SealedSplit>, Fault> {
        opened.stored.table().splits.iter().map(|split| self.of_split(opened, split)).collect()
    }

    fn of_split(&mut self, opened: &Opened, split: &Split) -> Result<SealedSplit, Fault> {
        let (table, layout) = (opened.stored.table(), split.layout());
        let may_skip = uses_statistics(split, self.settings);
        let address = |column| KeyAddress { table: table.id, column, split: split.id };
        let footer = split
            .footer_key
            .zip(layout.footer)
            .map(|(key, extent)| Ok((self.unwrapped(key)?.extent_key(address(None)), extent)));
        let mut sealed = SealedSplit {
            id: split.id,
            rows: split.rows,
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
                && opened.searched.contains(&id)
                && index.is_usable()
            {
                let key = self.unwrapped(stored.key)?.index_key(address);
                sealed.indexes.insert(id, KeyedIndex { index, offset: place.start, key });
            }
            if opened.columns.contains(&id) {
                let is_selected = opened.selected.contains(&id);
                let keyed = KeyedColumn {
                    key: self.unwrapped(stored.key)?.extent_key(address),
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

    fn unwrapped(&mut self, key: Id) -> Result<&ColumnKey, Fault> {
        Ok(match self.unwrapped.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.keys.column_key(key)?),
        })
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
    Some(TokenSource { split: token_split(split, &[id]).ok()?, comparison })
}

/// What the host needs to read these columns' tokens.
pub(crate) fn token_split(split: &Split, columns: &[u32]) -> Result<TokenSplit, Fault> {
    let file = split.tokens.as_ref().ok_or_else(|| Fault::internal("a split has no tokens"))?;
    let read = file.columns.iter().filter(|stored| columns.contains(&stored.column));
    Ok(TokenSplit {
        id: split.id,
        rows: split.rows,
        columns: read
            .map(|stored| {
                let chunk = TokenChunk { part: stored.part.clone(), distinct: stored.distinct };
                (stored_column_name(stored.column), chunk)
            })
            .collect(),
        footer: file.footer.clone(),
    })
}
