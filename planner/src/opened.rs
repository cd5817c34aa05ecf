//! The tables that a job opens, with the keys that it needs.

use std::collections::BTreeSet;

use veilql_cryptoboxes::Keys;
use veilql_cryptoboxes::parts::seal_splits;
use veilql_enclave_ops::job::{OpenedTable, PartedTable, Run, SealedSplit, Settings};
use veilql_protocol::Fault;
use veilql_protocol::parts::{Stored, runs};

use crate::StoredTable;

/// One of the job's tables. The sets are those of an [`OpenedTable`].
pub(crate) struct Opened {
    pub stored: StoredTable,
    pub columns: BTreeSet<u32>,
    pub searched: BTreeSet<u32>,
    pub selected: BTreeSet<u32>,
    /// Whether any task may want any of its splits.
    pub is_needed_whole: bool,
}

impl Opened {
    pub fn is_parted(&self, settings: Settings) -> bool {
        !self.is_needed_whole && self.stored.table().splits.len() > settings.listed_splits
    }

    /// Its column keys stay with the client.
    pub fn listed(&self, keys: Keys, settings: Settings) -> Result<Vec<SealedSplit>, Fault> {
        let opened = self.with_keys(keys)?;
        self.stored.table().splits.iter().map(|split| opened.split(split, settings)).collect()
    }

    pub fn parted(&self, keys: Keys) -> Result<PartedTable, Fault> {
        let (table, opened) = (self.stored.table(), self.with_keys(keys)?);
        let runs = runs(&table.splits).map(|(name, splits)| Run {
            splits: splits.len(),
            rows: splits.iter().map(|split| u64::from(split.rows)).sum(),
            list: match table.stored_runs.get(&name) {
                Some(part) => Stored::Part(part.clone()),
                None => Stored::Inline(seal_splits(splits, &opened.keys)),
            },
        });
        Ok(PartedTable { runs: runs.collect(), opened })
    }

    fn with_keys(&self, keys: Keys) -> Result<OpenedTable, Fault> {
        let table = self.stored.table();
        let is_read = |column| self.columns.contains(&column) || self.searched.contains(&column);
        let ids = table.splits.iter().flat_map(|split| {
            let read = split.columns.iter().filter(|it| is_read(it.column));
            read.map(|column| column.key).chain(split.footer_key)
        });
        let mut definition = table.definition();
        definition.columns.retain(|column| is_read(column.id));
        Ok(OpenedTable {
            definition,
            columns: self.columns.clone(),
            searched: self.searched.clone(),
            selected: self.selected.clone(),
            keys: keys.column_keys(ids)?,
            deleted: table.deleted_by_split(),
        })
    }
}
