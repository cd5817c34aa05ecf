//! Merges the small splits at the end of a table as they pile up, by sizes that the host knows.
//!
//! A split is merged only with later ones that are together as large. So a row is stored again only
//! when its split doubles, and a table's small splits number about the logarithm of their size.

use std::collections::BTreeSet;

use veilql_protocol::manifest::{Split, Table};

use super::Transaction;
use crate::Result;

/// Fewer are left as they are.
const LEAST_MERGED: usize = 8;
/// A merged split has up to one part in this many of a full one's bytes, which are counted uncompressed.
const STORED_SHARE: usize = 4;

impl Transaction {
    /// Only those that no other writer can have merged: the transaction's own. The commit follows any other
    /// statement at once, and merges more.
    pub(super) async fn merge_own_splits(&mut self) -> Result<()> {
        for name in self.written() {
            if !self.is_explicit && !self.table(&name)?.is_temporary {
                continue;
            }
            let (table, tables) = (self.table(&name)?, &self.base.manifest.tables);
            let stored = tables.iter().filter(|old| old.id == table.id).flat_map(|old| &old.splits);
            let stored = BTreeSet::from_iter(stored.map(|split| split.id));
            let group = self.group(table, |split| !stored.contains(&split.id));
            self.rewrite(&name, Vec::from_iter(group)).await?;
        }
        Ok(())
    }

    pub(super) async fn merge_small_splits(&mut self) -> Result<()> {
        for name in self.written() {
            let group = self.group(self.table(&name)?, |_| true);
            self.rewrite(&name, Vec::from_iter(group)).await?;
        }
        Ok(())
    }

    /// The tables whose rows have changed.
    fn written(&self) -> Vec<String> {
        let tables = self.manifest.tables.iter().filter(|table| {
            let mut old = self.base.manifest.tables.iter();
            self.dry_run.is_none()
                && !old.any(|old| (old.id, old.revision) == (table.id, table.revision))
        });
        tables.map(|table| table.name.clone()).collect()
    }

    fn group(&self, table: &Table, may_merge: impl Fn(&Split) -> bool) -> Option<Vec<usize>> {
        let most_bytes = (self.split_bytes() / STORED_SHARE) as u64;
        let (mut first, mut rows, mut bytes) = (table.splits.len(), 0, 0);
        for split in table.splits.iter().rev().take_while(|split| may_merge(split)) {
            let size = split.layout().end;
            // Among the last few, one may be a little larger than those after it.
            let slack = if table.splits.len() - first < LEAST_MERGED { 4 } else { 1 };
            let is_alike = bytes == 0 || size <= bytes * slack;
            (rows, bytes) = (rows + split.rows as usize, bytes + size);
            if !is_alike || rows > self.engine.split_rows || bytes > most_bytes {
                break;
            }
            first -= 1;
        }
        (table.splits.len() - first >= LEAST_MERGED).then(|| (first..table.splits.len()).collect())
    }
}
