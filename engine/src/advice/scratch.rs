//! A database that lasts as long as the adviser, in a temporary folder, under a key that is thrown away.

use std::collections::BTreeMap;
use std::sync::Arc;

use tempfile::TempDir;
use veilql_protocol::layout::span;
use veilql_protocol::lock;
use veilql_protocol::manifest::{Manifest, Table};
use veilql_protocol::name::Directory;

use super::{Adviser, Choices, Inputs, label};
use crate::access::Role;
use crate::engine::Engine;
use crate::error::OrError;
use crate::keyring::Secret;
use crate::leakage::{Recovery, Tallies};
use crate::session::Session;
use crate::sql::rows_for;
use crate::storage::{Note, Rows, Snapshot, SplitReader};
use crate::transaction::Transaction;
use crate::{Error, Options, Result, runtime};

pub(super) struct Scratch {
    pub session: Session,
    snapshot: Snapshot,
    _folder: TempDir,
}

impl Scratch {
    /// With every column SEALED.
    pub async fn of_inputs(adviser: &Adviser, inputs: Inputs) -> Result<Self> {
        let mut inputs = inputs.into_iter();
        Self::new(adviser, &Choices::new(), |table| {
            let (_, input) = inputs.next().ok_or_else(|| Error::no_table(&table.name))?;
            Ok(rows_for(table, input, |_| {}))
        })
        .await
    }

    /// The same rows, under other protections.
    pub async fn with(&self, adviser: &Adviser, choices: &Choices) -> Result<Self> {
        Self::new(adviser, choices, |table| self.rows(&table.name)).await
    }

    /// What the attacks recover of the columns that have tokens in `manifest`, as OPE and as DET.
    pub async fn attack(&self, manifest: Arc<Manifest>) -> Result<BTreeMap<String, [Recovery; 2]>> {
        let mut recoveries = BTreeMap::new();
        for table in &manifest.tables {
            let (mut tallies, rows) =
                (Tallies::new(&table.columns, |_| true)?, self.rows(&table.name)?);
            if tallies.is_empty() {
                continue;
            }
            let each = runtime::blocking(move || {
                for columns in rows {
                    let columns = columns?;
                    tallies.add(|position| columns.get(position))?;
                }
                tallies.recoveries()
            });
            let each = each.await?.into_iter();
            recoveries.extend(each.map(|(column, both)| (label(&table.name, &column.field), both)));
        }
        Ok(recoveries)
    }

    pub fn row_count(&self, table: &str) -> u64 {
        self.snapshot.manifest.table(table).map_or(0, Table::rows)
    }

    pub async fn stored_bytes(&self) -> Result<u64> {
        let objects = self.session.engine.catalog.host.list(Directory::Data).await.or_error()?;
        Ok(objects.iter().map(|object| object.bytes).sum())
    }

    /// By column, what its tokens and counts, or its index, add to the store.
    pub fn added_bytes(&self) -> BTreeMap<String, u64> {
        let mut added = BTreeMap::new();
        for table in &self.snapshot.manifest.tables {
            for split in &table.splits {
                let tokens = split.tokens.iter().flat_map(|file| &file.columns);
                let tokens = tokens.map(|it| (it.column, it.part.range.clone()));
                let sealed =
                    split.columns.iter().zip(split.layout().columns).flat_map(|(it, at)| {
                        let counts = at.counts.map(|counts| counts.stored_whole());
                        counts.into_iter().chain(at.index).map(|range| (it.column, range))
                    });
                for (id, range) in tokens.chain(sealed) {
                    for column in table.columns.iter().filter(|column| column.id == id) {
                        *added.entry(label(&table.name, &column.field)).or_default() +=
                            span(&range) as u64;
                    }
                }
            }
        }
        added
    }

    async fn new(
        adviser: &Adviser,
        choices: &Choices,
        mut rows_of: impl FnMut(&Table) -> Result<Rows>,
    ) -> Result<Self> {
        let folder = tempfile::tempdir().map_err(|it| Error::file(&std::env::temp_dir(), it))?;
        let [store, keyring, state] =
            ["store", "keyring", "state"].map(|it| folder.path().join(it));
        let options = Options::new().passphrase(Secret::generate().1).keyring(keyring).state(state);
        let session = Session::of_owner(Engine::connect(store, options, true).await?);
        let catalog = &session.engine.catalog;
        *lock(&session.settings) = adviser.settings;

        let mut transaction =
            Transaction::begin(&session.engine, catalog.snapshot().await?).await?;
        let (master, definitions) =
            (transaction.master(), Vec::from_iter(adviser.definitions(choices)));
        for definition in definitions {
            definition.add_to(transaction.manifest_mut(), &master, &Role::owner())?;
            let rows = rows_of(transaction.table(&definition.name)?)?;
            transaction.append(&definition.name, rows).await?;
        }
        transaction.finish(Ok(Note::new("load"))).await?;
        Ok(Self { snapshot: catalog.snapshot().await?, session, _folder: folder })
    }

    fn rows(&self, name: &str) -> Result<Rows> {
        let Snapshot { manifest, master, .. } = self.snapshot.clone();
        let host = self.session.engine.catalog.host.clone();
        Ok(SplitReader::new(host, manifest, master, name)?.all_rows())
    }
}
