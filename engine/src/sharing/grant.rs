//! Gives a reader the keys to some columns, and closes them to it again.

use std::sync::Arc;

use veilql_cryptoboxes::GrantedKeys;

use super::{PublicKey, columns};
use crate::document::document;
use crate::engine::Engine;
use crate::error::OrError;
use crate::runtime::{self, Pending};
use crate::storage::{Catalog, Claim, Draft, GrantFile, Note, Snapshot};
use crate::upkeep::rotate;
use crate::{Error, Result, Rotation};

/// Some columns' keys, sealed to one reader, who gives its file to [`Options::grant`](crate::Options::grant).
#[derive(Clone, Debug)]
pub struct Grant(GrantFile);

document!(Grant);

impl Grant {
    /// As in `visits(day, dx)`.
    pub fn columns(&self) -> &str {
        &self.0.columns
    }
}

/// Someone who has been granted columns, and not revoked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reader {
    /// Its identity's.
    pub key: PublicKey,
    /// As in `visits(day, dx)`.
    pub columns: String,
}

/// A key that was given cannot be taken back, so the columns are added to any that the reader has.
pub(crate) fn grant(
    engine: Arc<Engine>,
    reader: PublicKey,
    added: Option<String>,
) -> Pending<Grant> {
    runtime::run(async move {
        let PublicKey(reader) = reader;
        let record = |Draft { manifest, .. }: &mut Draft| {
            let mut chosen = manifest.readers.get(&reader).cloned().unwrap_or_default();
            added.iter().try_for_each(|text| columns::add(text, manifest, &mut chosen))?;
            let tables = columns::tables(&chosen, manifest);
            if tables.is_empty() {
                return Err(Error::invalid(
                    "that reader has no columns yet: give option `columns`",
                ));
            }
            columns::check_format(&tables)?;
            manifest.readers.insert(reader, chosen);
            Ok(())
        };
        let snapshot = commit(&engine.catalog, format!("grant to {reader}"), record).await?;
        let chosen = snapshot.manifest.readers[&reader].clone();
        let tables = columns::tables(&chosen, &snapshot.manifest);
        let keys =
            snapshot.keys().column_keys(tables.iter().flat_map(columns::key_ids)).or_error()?;
        let pin = snapshot.pin().text(engine.catalog.database());
        let terms = GrantFile { reader, columns: columns::text(&tables), pin, keys: Vec::new() };
        let keys = GrantedKeys::new(&snapshot.master, chosen, keys).seal(&reader, &terms.terms());
        Ok(Grant(GrantFile { keys: keys.or_error()?, ..terms }))
    })
}

/// The reader stays listed until its keys are of no more use, so this can be run again after a failure.
pub(crate) fn revoke(engine: Arc<Engine>, PublicKey(reader): PublicKey) -> Pending<()> {
    runtime::run(async move {
        if readers(engine.clone()).await?.iter().all(|it| it.key.0 != reader) {
            return Err(Error::invalid("that key is not a reader's")
                .with_remedy("`veilql grant --list` shows them"));
        }
        // One that was under way may have made its keys before the grant.
        while rotate(engine.clone(), Rotation::Everything).await?.resumed {}
        let forget = |draft: &mut Draft| Ok(_ = draft.manifest.readers.remove(&reader));
        commit(&engine.catalog, format!("revoke {reader}"), forget).await.map(drop)
    })
}

pub(crate) fn readers(engine: Arc<Engine>) -> Pending<Vec<Reader>> {
    runtime::run(async move {
        engine.catalog.keyring()?;
        let Snapshot { manifest, .. } = engine.catalog.snapshot().await?;
        let each = manifest.readers.iter().map(|(key, chosen)| Reader {
            key: PublicKey(*key),
            columns: columns::text(&columns::tables(chosen, &manifest)),
        });
        Ok(each.collect())
    })
}

async fn commit(
    catalog: &Catalog,
    action: String,
    change: impl Fn(&mut Draft) -> Result<()>,
) -> Result<Snapshot> {
    let claim = Claim::take(catalog, &catalog.snapshot().await?).await?;
    claim.commit(catalog, &Note::new(action), change).await
}
