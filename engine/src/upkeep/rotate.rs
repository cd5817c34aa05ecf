//! Replaces keys. One commit declares the new ones, and further commits move the splits under them,
//! a few at a time. Each split names its own keys, so the database is whole at every commit.
//!
//! Manifests on the way hold old keys and new. So a rotation of everything makes two master keys:
//! one for those manifests, which whoever has the old master key cannot open, and a last one, which
//! never holds an old key.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use veilql_cryptoboxes::MasterKey;
use veilql_dialect::syntax::parse_name;
use veilql_protocol::manifest::{Column, Manifest, Protection, Rotating, Table};

use super::patiently;
use super::recovery::{refresh, store_copies};
use super::rewrite::Batch;
use crate::engine::Engine;
use crate::error::OrError;
use crate::keyring::KeyState;
use crate::runtime::{self, Pending};
use crate::storage::Claim;
use crate::storage::{Catalog, Draft, Note, Snapshot};
use crate::{Error, ErrorKind, Result};

/// Which keys [`Database::rotate_keys`](crate::Database::rotate_keys) replaces. Names are read as SQL reads them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rotation {
    /// The master key, and all the others.
    Everything,
    /// A table's name and a column's. If the column is in a domain, so is the rotation.
    Column(String, String),
    /// The keys of every column in the domain.
    Domain(String),
}

/// What [`Database::rotate_keys`](crate::Database::rotate_keys) did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rotated {
    /// Whether it finished an earlier rotation of the same keys, and so made no new ones.
    pub resumed: bool,
    /// How many splits were stored anew.
    pub splits: u64,
    /// The number of its last commit.
    pub snapshot: u64,
}

pub(crate) fn rotate(engine: Arc<Engine>, rotation: Rotation) -> Pending<Rotated> {
    runtime::run(async move {
        let catalog = &engine.catalog;
        let mut snapshot = catalog.snapshot().await?;
        let resumed = match rotation.marker() {
            None => is_in_transit(catalog, &snapshot)?,
            marker => snapshot.manifest.rotation == marker,
        };
        if !resumed {
            snapshot = declare(catalog, &snapshot, &rotation).await?;
        }
        catalog.keyring()?.retire_before(&snapshot.master)?;
        let mut splits = 0;
        loop {
            match patiently(|| advance(&engine)).await? {
                Step::Moved(more) => splits += more,
                Step::Done(snapshot) => return Ok(Rotated { resumed, splits, snapshot }),
            }
        }
    })
}

fn is_in_transit(catalog: &Catalog, snapshot: &Snapshot) -> Result<bool> {
    Ok(catalog.keyring()?.standing(&snapshot.master)?.is_ok_and(|state| state == KeyState::Transit))
}

async fn declare(catalog: &Catalog, base: &Snapshot, rotation: &Rotation) -> Result<Snapshot> {
    let change = |Draft { manifest, master }: &mut Draft| {
        manifest.rotation = rotation.marker();
        rotation.widened(manifest)?.replace_keys(manifest, master);
        Ok(())
    };
    let new_master = (*rotation == Rotation::Everything).then_some(KeyState::Transit);
    commit(catalog, base, format!("start to rotate {rotation}"), new_master, change).await
}

async fn close(catalog: &Catalog, base: &Snapshot) -> Result<Snapshot> {
    let change = |draft: &mut Draft| {
        draft.manifest.rotation = None;
        let restarted = |_| Err(Error::conflict("another rotation has begun"));
        next_to_move(&draft.manifest).map_or(Ok(()), restarted)
    };
    let new_master = is_in_transit(catalog, base)?.then_some(KeyState::Active);
    let closed =
        commit(catalog, base, "finish the rotation".to_owned(), new_master, change).await?;
    catalog.keyring()?.retire_before(&closed.master)?;
    if new_master.is_some() {
        refresh(catalog, None).await?;
    }
    Ok(closed)
}

/// With `new_master`, the commit is under a fresh master key, which the keyring has in that state.
async fn commit(
    catalog: &Catalog,
    base: &Snapshot,
    action: String,
    new_master: Option<KeyState>,
    change: impl Fn(&mut Draft) -> Result<()>,
) -> Result<Snapshot> {
    let note = Note::new(action);
    let Some(state) = new_master else {
        return Claim::take(catalog, base).await?.commit(catalog, &note, change).await;
    };
    // The key is stored first: a manifest without one could never be opened.
    let successor = Arc::new(MasterKey::generate(base.master.database()));
    catalog.keyring()?.add_master(successor.clone(), state)?;
    store_copies(catalog, None).await?;
    let under_successor = |draft: &mut Draft| {
        // The other rotation may have retired our key.
        if draft.master.commitment() != base.master.commitment() {
            return Err(Error::conflict("the master key was rotated meanwhile"));
        }
        draft.master.hand_over(&mut draft.manifest.keys, &successor).or_error()?;
        draft.master = successor.clone();
        change(draft)
    };
    let outcome = Claim::take(catalog, base).await?.commit(catalog, &note, under_successor).await;
    // The pinned history then lacks our commit for good.
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Conflict) {
        catalog.keyring()?.discard(&successor)?;
    }
    outcome
}

enum Step {
    Moved(u64),
    Done(u64),
}

async fn advance(engine: &Arc<Engine>) -> Result<Step> {
    let catalog = &engine.catalog;
    let base = catalog.snapshot().await?;
    match next_to_move(&base.manifest) {
        Some(batch) => batch.rewrite(engine, base, "rotate").await.map(Step::Moved),
        None => Ok(Step::Done(close(catalog, &base).await?.manifest.number())),
    }
}

fn next_to_move(manifest: &Manifest) -> Option<Batch> {
    Batch::next(manifest, |table, split| !table.is_current(split))
}

impl Rotation {
    pub(crate) fn normalised(&self) -> Self {
        match self {
            Self::Everything => Self::Everything,
            Self::Column(table, column) => Self::Column(parse_name(table), parse_name(column)),
            Self::Domain(domain) => Self::Domain(parse_name(domain)),
        }
    }

    /// How the manifest says that it is under way.
    fn marker(&self) -> Option<Rotating> {
        match self.clone() {
            Self::Everything => None,
            Self::Column(table, column) => Some(Rotating::Column { table, column }),
            Self::Domain(domain) => Some(Rotating::Domain(domain)),
        }
    }

    /// The columns of a domain have one token key between them.
    fn widened(&self, manifest: &Manifest) -> Result<Self> {
        let mut columns = (manifest.tables.iter())
            .flat_map(|table| table.columns.iter().filter(|column| self.covers(table, column)));
        match (self, columns.next()) {
            (Self::Everything, _) => Ok(Self::Everything),
            (_, None) => Err(Error::invalid(format!("there is no {self}"))),
            (_, Some(column)) => Ok(domain_of(column).cloned().map_or(self.clone(), Self::Domain)),
        }
    }

    fn covers(&self, table: &Table, column: &Column) -> bool {
        match self {
            Self::Everything => true,
            Self::Column(owner, name) => *owner == table.name && name == column.field.name(),
            Self::Domain(domain) => domain_of(column) == Some(domain),
        }
    }

    fn replace_keys(&self, Manifest { tables, keys, .. }: &mut Manifest, master: &MasterKey) {
        let mut token_keys = BTreeMap::new();
        for table in tables {
            let covered: Vec<_> = table.columns.iter().map(|it| self.covers(table, it)).collect();
            for (column, _) in table.columns.iter_mut().zip(covered).filter(|(_, it)| *it) {
                column.key = master.add_column_key(keys);
                if let Protection::Det(tokens) | Protection::Ope(tokens) = &mut column.protection {
                    let new = token_keys.entry(tokens.key);
                    tokens.key = *new.or_insert_with(|| master.add_token_key(keys));
                }
            }
        }
    }
}

impl fmt::Display for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Everything => f.write_str("everything"),
            Self::Column(table, column) => write!(f, "column {table}.{column}"),
            Self::Domain(domain) => write!(f, "domain {domain}"),
        }
    }
}

fn domain_of(column: &Column) -> Option<&String> {
    column.protection.tokens()?.domain.as_ref()
}
