//! Stores rows. Every new row reaches the store through here, so none gets there before `leakage` has
//! attacked it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::channel::mpsc;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use veilql_cryptoboxes::random_id;
use veilql_protocol::manifest::{Column, Protection, Split, Table};
use veilql_protocol::name::ObjectName;
use veilql_protocol::{Id, lock};

use super::Transaction;
use crate::leakage::Watch;
use crate::storage::{Cutter, EncodedSplit, Rows, SPLIT_BYTES, SplitWriter};
use crate::{Error, ErrorKind, Result, runtime};

/// Each takes up to one part in this many of the memory limit: rows that are being sorted, splits that
/// are being written, and those that the client holds, which each job copies.
const SORT_SHARE: usize = 3;
const SPLITS_SHARE: usize = 4;
const HELD_SHARE: usize = 8;
const LEAST_SPLIT_BYTES: usize = 4 << 20;

/// A write that is to be undone. The host gets none of its tokens.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DryRun {
    Discarding,
    /// Its rows are to be queried. Those that the client cannot hold are stored for a while, SEALED.
    Keeping,
}

type Splits = Vec<Arc<Split>>;

impl Transaction {
    /// Returns the number of rows.
    pub async fn append(&mut self, name: &str, rows: Rows) -> Result<u64> {
        let splits = self.store_new(name, rows).await?;
        self.add_splits(name, splits)
    }

    pub fn add_splits(&mut self, name: &str, splits: Splits) -> Result<u64> {
        let rows = splits.iter().map(|split| u64::from(split.rows)).sum();
        let table = self.table_mut(name)?;
        table.revision += u64::from(rows > 0);
        table.splits.extend(splits);
        Ok(rows)
    }

    /// Stores new rows in splits that the table does not name yet.
    pub async fn store_new(&mut self, name: &str, rows: Rows) -> Result<Splits> {
        let watch = Arc::new(Mutex::new(self.watch(name, |_| true)?));
        let stored = self.store(name, vec![rows], Some(watch.clone())).await?;
        self.notices.append(&mut lock(&watch).notices);
        Ok(stored.concat())
    }

    /// Fills a SEALED table that no commit will name, for a statement's own queries.
    pub async fn store_aside(&mut self, mut table: Table, rows: Rows) -> Result<Table> {
        table.splits = self.store_in(&table, vec![rows], None).await?.concat();
        Ok(table)
    }

    /// Stores the rows of each group of splits anew, in the table's present columns and keys.
    pub async fn rewrite(&mut self, name: &str, groups: Vec<Vec<usize>>) -> Result<()> {
        let reader = self.reader(name)?;
        let part = |group: Vec<usize>| {
            let reader = reader.clone();
            let rows = group.clone().into_iter().flat_map(move |split| reader.rows(split));
            (group, Box::new(rows) as Rows)
        };
        let parts = Vec::from_iter(groups.into_iter().map(part));
        drop(reader);
        if parts.is_empty() { Ok(()) } else { self.replace(name, parts).await }
    }

    /// Before the table is stored again with the tokens of the [`Self::reprotected`] columns.
    pub async fn attack_reprotected(&mut self, name: &str) -> Result<()> {
        let watch = self.watch(name, |column| self.reprotected.contains(&column.id))?;
        self.attack(watch, Watch::attack_table).await
    }

    pub(super) fn watch(&self, name: &str, is_watched: impl Fn(&Column) -> bool) -> Result<Watch> {
        let confirm =
            self.engine.confirm.clone().filter(|_| !self.has_consent && self.dry_run.is_none());
        Watch::new(self.table(name)?, self.reader(name)?, is_watched, confirm)
    }

    pub(super) async fn attack(
        &mut self,
        mut watch: Watch,
        attack: impl FnOnce(&mut Watch) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.notices
            .extend(runtime::blocking(move || attack(&mut watch).map(|()| watch.notices)).await?);
        Ok(())
    }

    /// Each part's rows take the place of its first split, and its other splits go.
    pub(super) async fn replace(
        &mut self,
        name: &str,
        parts: Vec<(Vec<usize>, Rows)>,
    ) -> Result<()> {
        let (groups, parts): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        let mut replacements = BTreeMap::new();
        for (group, mut stored) in groups.into_iter().zip(self.store(name, parts, None).await?) {
            replacements.extend(group.into_iter().map(|old| (old, std::mem::take(&mut stored))));
        }
        let Table { splits, deleted, .. } = self.table_mut(name)?;
        let gone = BTreeSet::from_iter(replacements.keys().map(|&old| splits[old].id));
        deleted.retain(|(split, _)| !gone.contains(split));
        *splits = (std::mem::take(splits).into_iter().enumerate())
            .flat_map(|(position, old)| replacements.remove(&position).unwrap_or_else(|| vec![old]))
            .collect();
        Ok(())
    }

    /// A write holds one split for each thread, one more, and a few encoded ones that wait for the store.
    pub(super) fn split_bytes(&self) -> usize {
        let each = self.memory_bytes / SPLITS_SHARE / (self.engine.threads as usize + 2);
        each.clamp(LEAST_SPLIT_BYTES, SPLIT_BYTES)
    }

    /// Stores each part's rows in splits of its own. `watch` sees each split before the host does.
    pub(super) async fn store(
        &mut self,
        name: &str,
        parts: Vec<Rows>,
        watch: Option<Arc<Mutex<Watch>>>,
    ) -> Result<Vec<Splits>> {
        self.store_in(&self.table(name)?.definition(), parts, watch).await
    }

    async fn store_in(
        &mut self,
        table: &Table,
        parts: Vec<Rows>,
        watch: Option<Arc<Mutex<Watch>>>,
    ) -> Result<Vec<Splits>> {
        let mut stored = vec![Splits::new(); parts.len()];
        let (size, threads) = ((self.engine.split_rows, self.split_bytes()), self.engine.threads);
        let cutter = Cutter::new(parts, table, size, self.memory_bytes / SORT_SHARE);
        let mut table = table.definition();
        if self.dry_run.is_some() {
            table.columns.iter_mut().for_each(|column| column.protection = Protection::Sealed);
        }
        let writer = Arc::new(SplitWriter::new(&table, self.base.master.keys(&self.manifest))?);
        let cuts = stream::try_unfold((cutter, watch), |(mut cutter, watch)| {
            runtime::blocking(move || {
                let Some(cut) = cutter.next_split()? else { return Ok(None) };
                watch.iter().try_for_each(|watch| lock(watch).appending(&cut.1))?;
                Ok(Some((cut, (cutter, watch))))
            })
        });
        let is_held = table.is_temporary || self.dry_run == Some(DryRun::Discarding);
        let next_id: Box<dyn Fn() -> Id + Send> =
            if is_held { Box::new(random_id) } else { Box::new(self.claim().await?.ids()) };
        let encode = move |(part, batches): (usize, Vec<_>)| {
            let (writer, id) = (writer.clone(), next_id());
            runtime::blocking(move || Ok((part, writer.encode(id, &batches)?)))
        };
        // Through a channel, so that encoding goes on while the store syncs.
        let (sender, mut encoded) = mpsc::channel::<Result<(usize, EncodedSplit)>>(1);
        let encoding = cuts.map_ok(encode).try_buffered(threads as usize + 1).boxed();
        let storing = async move {
            let mut room = self.room_to_hold();
            while let Some((part, encoded)) = encoded.next().await.transpose()? {
                stored[part].push(self.put(encoded, table.is_temporary, &mut room).await?.into());
            }
            Ok::<_, Error>(stored)
        };
        // Encoding fails only to send, once storing has failed.
        let (_, stored) =
            future::try_join(encoding.map(Ok).forward(sender).map(Ok), storing).await?;
        Ok(stored)
    }

    async fn put(
        &mut self,
        encoded: EncodedSplit,
        is_temporary: bool,
        room: &mut usize,
    ) -> Result<Split> {
        let EncodedSplit { split, sealed, tokens } = encoded;
        if self.dry_run == Some(DryRun::Discarding) {
            return Ok(split);
        }
        if (is_temporary || self.dry_run.is_some()) && sealed.len() <= *room {
            *room -= sealed.len();
            return Ok(Split { held: Some(sealed), ..split });
        }
        if is_temporary {
            let (mib, part) = (self.memory_bytes >> 20, HELD_SHARE);
            let why =
                format!("temporary tables may take 1/{part} of veilql.memory_limit, {mib} MiB");
            return Err(
                Error::new(ErrorKind::Memory, why).with_remedy("raise that, or use a table")
            );
        }
        let claim = self.claim().await?;
        claim.store(ObjectName::Sealed(split.id), sealed).await?;
        if let Some(tokens) = tokens {
            claim.store(ObjectName::Tokens(split.id), tokens).await?;
        }
        Ok(split)
    }

    fn room_to_hold(&self) -> usize {
        let tables = self.manifest.tables.iter().filter(|table| table.is_temporary);
        let held = tables.flat_map(|table| &table.splits).flat_map(|split| &split.held);
        (self.memory_bytes / HELD_SHARE).saturating_sub(held.map(|bytes| bytes.len()).sum())
    }
}
