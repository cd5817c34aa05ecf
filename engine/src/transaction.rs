//! One atomic change: made on a copy of a snapshot, and committed whole or not at all.
//!
//! Every new row reaches the store through here, so none gets there before `leakage` has attacked it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::channel::mpsc;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use veilql_cryptoboxes::MasterKey;
use veilql_protocol::layout::index;
use veilql_protocol::lock;
use veilql_protocol::manifest::{Column, Manifest, Split, Table};
use veilql_protocol::name::ObjectName;

use crate::engine::Engine;
use crate::leakage::Watch;
use crate::storage::{
    Claim, Cutter, Draft, Edits, EncodedSplit, Note, Reads, Rows, Snapshot, SplitReader,
    SplitWriter, is_unchanged, rebase,
};
use crate::{Error, Output, Receipt, Result, runtime};

/// A split of few rows counts as small only below this, or every write would store large values again.
const SMALL_SPLIT_BYTES: u64 = 4 << 20;
/// Rows that are being sorted take up to one part in this many of the memory limit.
const SORT_SHARE: usize = 2;

pub(crate) struct Transaction<'a> {
    pub engine: &'a Engine,
    /// Whom the history names, if not the user who runs this process.
    pub author: Option<String>,
    /// Whether tokens that give a column away may be sent without asking.
    pub has_consent: bool,
    /// The limit that sorting for `CLUSTER BY` keeps to.
    pub memory_bytes: usize,
    pub reads: Reads,
    /// Of its jobs so far.
    pub receipt: Receipt,
    pub notices: Vec<String>,
    /// The ids of columns that are getting other tokens.
    pub reprotected: Vec<u32>,
    base: Snapshot,
    manifest: Arc<Manifest>,
    claim: Claim,
}

impl<'a> Transaction<'a> {
    pub async fn begin(engine: &'a Engine, base: Snapshot) -> Result<Self> {
        let claim = Claim::take(&engine.catalog, &base).await?;
        Ok(Self {
            engine,
            author: None,
            has_consent: false,
            memory_bytes: index(engine.memory_bytes),
            reads: Reads::default(),
            receipt: engine.receipt(base.manifest.number()),
            notices: Vec::new(),
            reprotected: Vec::new(),
            manifest: base.manifest.clone(),
            base,
            claim,
        })
    }

    /// Without the changes.
    pub fn base(&self) -> &Arc<Manifest> {
        &self.base.manifest
    }

    /// With the changes so far.
    pub fn manifest(&self) -> &Arc<Manifest> {
        &self.manifest
    }

    pub fn manifest_mut(&mut self) -> &mut Manifest {
        Arc::make_mut(&mut self.manifest)
    }

    pub fn master(&self) -> Arc<MasterKey> {
        self.base.master.clone()
    }

    pub fn table(&self, name: &str) -> Result<&Table> {
        self.manifest.table(name).ok_or_else(|| Error::no_table(name))
    }

    pub fn table_mut(&mut self, name: &str) -> Result<&mut Table> {
        self.manifest_mut().table_mut(name).ok_or_else(|| Error::no_table(name))
    }

    /// Returns the number of rows.
    pub async fn append(&mut self, name: &str, rows: Rows) -> Result<u64> {
        let splits = self.store_new(name, rows).await?;
        self.add_splits(name, splits)
    }

    pub fn add_splits(&mut self, name: &str, splits: Vec<Split>) -> Result<u64> {
        let rows = splits.iter().map(|split| u64::from(split.rows)).sum();
        let table = self.table_mut(name)?;
        table.revision += u64::from(rows > 0);
        table.splits.extend(splits);
        Ok(rows)
    }

    /// Deletes every row, and returns their number.
    pub fn clear(&mut self, name: &str) -> Result<u64> {
        self.reads.tables.insert(name.to_owned());
        let table = self.table_mut(name)?;
        let rows = table.rows();
        table.revision += u64::from(rows > 0);
        table.splits.clear();
        Ok(rows)
    }

    /// Writes again each split that `edits` touch, and returns the number of rows that they name.
    pub async fn edit(&mut self, name: &str, edits: Edits) -> Result<u64> {
        let values = edits.new_values();
        let updating =
            move |watch: &mut Watch| watch.updating(values.iter().map(|(at, it)| (*at, it)));
        self.attack(self.watch(name, |_| true)?, updating).await?;

        let (table, few) = (self.table(name)?, self.engine.small_split_rows());
        let is_small = |split: &Split| {
            let bytes: u64 = split.columns.iter().map(|column| column.length).sum();
            (split.rows as usize) < few && bytes < SMALL_SPLIT_BYTES
        };
        let small = (0..table.splits.len()).filter(|&it| is_small(&table.splits[it])).collect();
        let (rows, parts) = edits.apply(table, &self.reader(name)?, small)?;
        self.replace(name, parts.into_iter()).await?;
        self.table_mut(name)?.revision += u64::from(rows > 0);
        Ok(rows)
    }

    /// Stores the rows of each group of splits anew, in the table's present columns and keys.
    pub async fn rewrite(&mut self, name: &str, groups: Vec<Vec<usize>>) -> Result<()> {
        let reader = self.reader(name)?;
        let part = |group: Vec<usize>| {
            let reader = reader.clone();
            let rows = group.clone().into_iter().flat_map(move |split| reader.rows(split));
            (group, Box::new(rows) as Rows)
        };
        self.replace(name, groups.into_iter().map(part)).await
    }

    /// Before the table is stored again with the tokens of the [`Self::reprotected`] columns.
    pub async fn attack_reprotected(&mut self, name: &str) -> Result<()> {
        let watch = self.watch(name, |column| self.reprotected.contains(&column.id))?;
        self.attack(watch, Watch::attack_table).await
    }

    /// Stores new rows in splits that the table does not name yet.
    pub async fn store_new(&mut self, name: &str, rows: Rows) -> Result<Vec<Split>> {
        let watch = Arc::new(Mutex::new(self.watch(name, |_| true)?));
        let stored = self.store(name, vec![rows], Some(watch.clone())).await?;
        self.notices.append(&mut lock(&watch).notices);
        Ok(stored.concat())
    }

    fn watch(&self, name: &str, is_watched: impl Fn(&Column) -> bool) -> Result<Watch> {
        let confirm = self.engine.confirm.clone().filter(|_| !self.has_consent);
        Watch::new(self.table(name)?, self.reader(name)?, is_watched, confirm)
    }

    async fn attack(
        &mut self,
        mut watch: Watch,
        attack: impl FnOnce(&mut Watch) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.notices
            .extend(runtime::blocking(move || attack(&mut watch).map(|()| watch.notices)).await?);
        Ok(())
    }

    /// Stores each part's rows in splits of its own. `watch` sees each split before the host does.
    async fn store(
        &mut self,
        name: &str,
        parts: Vec<Rows>,
        watch: Option<Arc<Mutex<Watch>>>,
    ) -> Result<Vec<Vec<Split>>> {
        let (engine, table) = (self.engine, self.table(name)?);
        let mut stored = vec![Vec::<Split>::new(); parts.len()];
        let writer = Arc::new(SplitWriter::new(table, self.base.master.keys(&self.manifest))?);
        let cutter = Cutter::new(parts, table, engine.split_rows, self.memory_bytes / SORT_SHARE);
        let cuts = stream::try_unfold((cutter, watch), |(mut cutter, watch)| {
            runtime::blocking(move || {
                let Some(cut) = cutter.next_split()? else { return Ok(None) };
                watch.iter().try_for_each(|watch| lock(watch).appending(&cut.1))?;
                Ok(Some((cut, (cutter, watch))))
            })
        });
        let next_id = self.claim.split_ids();
        let encode = move |(part, batches): (usize, Vec<_>)| {
            let (writer, id) = (writer.clone(), next_id());
            runtime::blocking(move || Ok((part, writer.encode(id, &batches)?)))
        };
        // Through a channel, so that encoding goes on while the store syncs.
        let (sender, mut encoded) = mpsc::channel::<Result<(usize, EncodedSplit)>>(1);
        let encoding = cuts.map_ok(encode).try_buffered(engine.threads as usize + 1).boxed();
        let claim = &mut self.claim;
        let storing = async move {
            while let Some((part, encoded)) = encoded.next().await.transpose()? {
                let EncodedSplit { split, sealed, tokens } = encoded;
                claim.store(ObjectName::Sealed(split.id), sealed).await?;
                if let Some(tokens) = tokens {
                    claim.store(ObjectName::Tokens(split.id), tokens).await?;
                }
                stored[part].push(split);
            }
            Ok::<_, Error>(stored)
        };
        // Encoding fails only to send, once storing has failed.
        let (_, stored) =
            future::try_join(encoding.map(Ok).forward(sender).map(Ok), storing).await?;
        Ok(stored)
    }

    /// Commits if the work went well and changed something, and cleans up if not.
    pub async fn finish(self, work: Result<Note>) -> Result<Output> {
        let Self {
            engine,
            author,
            reads,
            mut receipt,
            mut notices,
            reprotected,
            base,
            manifest,
            claim,
            ..
        } = self;
        let catalog = &engine.catalog;
        let note = match work {
            Ok(note) => Note { author, ..note },
            Err(error) => {
                claim.release().await;
                return Err(catalog.unless_vacuumed(error, base.manifest.number()).await);
            }
        };
        if is_unchanged(&base.manifest, &manifest) {
            claim.release().await;
        } else {
            let change = |newest: &mut Draft| {
                if newest.master.commitment() != base.master.commitment() {
                    return Err(Error::conflict("the master key was rotated meanwhile"));
                }
                rebase(&base.manifest, &manifest, &reads, &mut newest.manifest)
            };
            let pin = claim.commit(catalog, &note, change).await?.pin();
            receipt.snapshot = pin.number;
            // A new machine that was shown an earlier state would write under the earlier rules.
            if (manifest.policy != base.manifest.policy || !reprotected.is_empty())
                && let Err(error) = catalog.keyring.raise_floor(pin)
            {
                notices.push(format!("warning: {error}; `veilql keys refresh` raises its floor"));
            }
        }
        Ok(Output { rows_written: note.rows, notices, ..Output::empty(receipt) })
    }

    /// Each part's rows take the place of its first split, and its other splits go.
    async fn replace(
        &mut self,
        name: &str,
        parts: impl Iterator<Item = (Vec<usize>, Rows)>,
    ) -> Result<()> {
        let (groups, parts): (Vec<_>, Vec<_>) = parts.unzip();
        let mut replacements = BTreeMap::new();
        for (group, mut stored) in groups.into_iter().zip(self.store(name, parts, None).await?) {
            replacements.extend(group.into_iter().map(|old| (old, std::mem::take(&mut stored))));
        }
        let splits = &mut self.table_mut(name)?.splits;
        *splits = (std::mem::take(splits).into_iter().enumerate())
            .flat_map(|(position, old)| replacements.remove(&position).unwrap_or_else(|| vec![old]))
            .collect();
        Ok(())
    }

    pub fn reader(&self, name: &str) -> Result<SplitReader> {
        let host = self.engine.catalog.host.clone();
        SplitReader::new(host, self.manifest.clone(), self.master(), name)
    }
}
