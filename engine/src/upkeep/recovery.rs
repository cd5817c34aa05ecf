//! Keeps a copy of the keyring's entry in the store, sealed to each recovery key, so that the store
//! and that key are enough.

use std::path::PathBuf;

use veilql_cryptoboxes::{SlotKey, random_id};
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::{Digest, Id};
use zeroize::Zeroizing;

use crate::backend::Location;
use crate::error::OrError;
use crate::keyring::{RecoveryCopy, Secret, SlotKind};
use crate::runtime::{self, Pending};
use crate::storage::{Catalog, store_new};
use crate::{Options, Result};

/// A copy's id starts with this much of the hash of its slot's public key.
const SLOT_BYTES: usize = 8;

pub(crate) fn recover(
    location: PathBuf,
    options: Options,
    seed: Zeroizing<[u8; 32]>,
    passphrase: Option<Secret>,
) -> Pending<()> {
    runtime::run(async move {
        let (host, keyring, pins) =
            Location::parse(&location, &options).await?.parts(false, &options)?;
        let (newest, key) = (Catalog::find(host.as_ref(), &pins).await?, SlotKey::from_seed(&seed));
        pins.check_location(newest.database)?;
        let mut copies = Vec::new();
        for object in host.list(Directory::Keys).await.or_error()? {
            if is_copy_for(object.name, &key.public_key()) {
                copies.extend(host.get(object.name).await.or_error()?);
            }
        }
        runtime::blocking(move || {
            let keyring = keyring.recover(newest.database, &newest.commitment, key, &copies)?;
            // The recovery key has named the database.
            pins.note_location(newest.database)?;
            match passphrase {
                Some(secret) if !keyring.opens_with(&secret)? => {
                    let name = format!("recovered-{}", &random_id().to_string()[..4]);
                    let added = keyring.add_slot(&name, &secret);
                    added.map_err(|error| error.within("the keyring is back, but has no new slot"))
                }
                _ => Ok(()),
            }
        })
        .await
    })
}

/// Stores the entry as it now is, and deletes older copies and those of a `removed` slot.
pub(super) async fn store_copies(catalog: &Catalog, removed: Option<[u8; 32]>) -> Result<()> {
    let slots = catalog.keyring()?.slots()?;
    if removed.is_none() && slots.iter().all(|slot| slot.kind != SlotKind::Recovery) {
        return Ok(());
    }
    // Listed before the keyring is read, so that none of these is of a later entry than ours.
    let older = catalog.host.list(Directory::Keys).await.or_error()?;
    let mut replaced = Vec::from_iter(removed);
    for RecoveryCopy { public_key, sealed } in catalog.keyring()?.recovery_copies()? {
        let mut id = random_id();
        id.0[..SLOT_BYTES].copy_from_slice(&Digest::of(&public_key).0[..SLOT_BYTES]);
        store_new(catalog.host.as_ref(), ObjectName::Recovery(id), sealed.into()).await?;
        replaced.push(public_key);
    }
    for object in older.iter().filter(|it| replaced.iter().any(|slot| is_copy_for(it.name, slot))) {
        catalog.host.delete(object.name).await.or_error()?;
    }
    Ok(())
}

fn is_copy_for(name: ObjectName, public_key: &[u8; 32]) -> bool {
    matches!(name, ObjectName::Recovery(Id(id)) if id.starts_with(&Digest::of(public_key).0[..SLOT_BYTES]))
}

/// `removed` is the public key of a recovery slot that has just gone.
pub(crate) async fn refresh(catalog: &Catalog, removed: Option<[u8; 32]>) -> Result<()> {
    catalog.keyring()?.raise_floor(catalog.snapshot().await?.pin())?;
    store_copies(catalog, removed).await
}
