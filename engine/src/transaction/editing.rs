//! Deletes and changes rows. A few are listed as deleted, with any new values appended. For more, their
//! splits are stored again.

use std::collections::{BTreeMap, BTreeSet};

use veilql_protocol::manifest::{Split, Table};

use super::Transaction;
use crate::leakage::Watch;
use crate::storage::{Edits, Named, Rows};
use crate::{Result, runtime};

/// A split of few rows counts as small only below this, or every write would store large values again.
const SMALL_SPLIT_BYTES: u64 = 4 << 20;
/// Every job carries its tables' deleted rows, so these bound what one statement and one table may list.
const MOST_LISTED_AT_ONCE: usize = 4096;
const MOST_LISTED: usize = 1 << 16;
const LISTED_SHARE: usize = 64;

impl Transaction {
    /// Deletes every row, and returns their number.
    pub fn clear(&mut self, name: &str) -> Result<u64> {
        self.rest_on(name);
        let table = self.table_mut(name)?;
        let rows = table.rows();
        table.revision += u64::from(!table.splits.is_empty());
        (table.splits, table.deleted) = Default::default();
        Ok(rows)
    }

    /// Returns the number of rows that `edits` name. Unless `may_move`, updated rows keep their places,
    /// since their tokens in a split of their own would show which they are.
    pub async fn edit(&mut self, name: &str, edits: Edits, may_move: bool) -> Result<u64> {
        let updated = edits.updated();
        self.attack(self.watch(name, |_| true)?, move |it: &mut Watch| it.updating(updated))
            .await?;
        let (table, own) = (self.table(name)?.clone(), edits.clone());
        let named = runtime::blocking(move || own.survey(&table)).await?;
        let rows: usize = named.values().map(|it| it.deleted + it.updated).sum();
        if rows == 0 || self.dry_run.is_some() {
            return self.drop_unseen(name, &edits).map(|()| rows as u64);
        }
        let table = self.table(name)?;
        let room = most_listed(table).saturating_sub(table.deleted.len()).min(MOST_LISTED_AT_ONCE);
        if rows <= room && (may_move || named.values().all(|it| it.updated == 0)) {
            let updated: Rows = Box::new(edits.updated().map(|batch| Ok(batch?.1)));
            let splits = self.store(name, vec![updated], None).await?.concat();
            self.list_as_deleted(name, &edits)?;
            self.table_mut(name)?.splits.extend(splits);
        } else {
            self.edit_in_place(name, &edits, named).await?;
        }
        self.table_mut(name)?.revision += 1;
        Ok(rows as u64)
    }

    /// Stores again each split that has deleted rows, so that a vacuum can erase those.
    pub async fn purge(&mut self, name: &str) -> Result<()> {
        let groups = with_deleted_rows(self.table(name)?).map(|split| vec![split]).collect();
        self.rewrite(name, groups).await
    }

    /// A dry run's later checks must not find the rows.
    fn drop_unseen(&mut self, name: &str, edits: &Edits) -> Result<()> {
        if self.dry_run.is_some() { self.list_as_deleted(name, edits) } else { Ok(()) }
    }

    fn list_as_deleted(&mut self, name: &str, edits: &Edits) -> Result<()> {
        let Table { splits, deleted, .. } = self.table_mut(name)?;
        deleted.extend(edits.references()?.iter().map(|it| (splits[it.split as usize].id, it.row)));
        Ok(())
    }

    async fn edit_in_place(
        &mut self,
        name: &str,
        edits: &Edits,
        mut named: BTreeMap<usize, Named>,
    ) -> Result<()> {
        let (table, reader) = (self.table(name)?, self.reader(name)?);
        if table.deleted.len() * 2 > most_listed(table) {
            with_deleted_rows(table).for_each(|split| _ = named.entry(split).or_default());
        }
        // To replace a small split would single out its few rows, so all those are replaced together.
        let is_small = |split: &Split| {
            let bytes: u64 = split.columns.iter().map(|column| column.length).sum();
            (split.rows as usize) < self.engine.small_split_rows() && bytes < SMALL_SPLIT_BYTES
        };
        let small =
            Vec::from_iter((0..table.splits.len()).filter(|&it| is_small(&table.splits[it])));
        named.retain(|split, _| small.binary_search(split).is_err());

        let edited = edits.editor(&reader);
        let mut parts = Vec::from_iter(named.into_iter().map(|(split, Named { deleted, .. })| {
            let is_emptied =
                deleted + reader.deleted(split).len() == table.splits[split].rows as usize;
            (vec![split], if is_emptied { Box::new(std::iter::empty()) } else { edited(split) })
        }));
        parts.push((small.clone(), Box::new(small.into_iter().flat_map(edits.editor(&reader)))));
        self.replace(name, parts).await
    }
}

fn most_listed(table: &Table) -> usize {
    usize::try_from(table.stored_rows())
        .map_or(MOST_LISTED, |rows| MOST_LISTED.min(rows / LISTED_SHARE))
}

fn with_deleted_rows(table: &Table) -> impl Iterator<Item = usize> {
    let ids = BTreeSet::from_iter(table.deleted.iter().map(|(split, _)| *split));
    (0..table.splits.len()).filter(move |&split| ids.contains(&table.splits[split].id))
}
