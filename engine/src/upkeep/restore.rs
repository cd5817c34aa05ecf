//! Accepts a store that has been set back on purpose.

use std::path::Path;

use super::audit::audit;
use super::history::{Commit, includes};
use super::recovery::store_copies;
use crate::backend::Location;
use crate::error::OrError;
use crate::keyring::{Pin, Retired};
use crate::runtime::{self, Pending};
use crate::storage::{Catalog, Draft, Note, RESTORE, Snapshot, last_restore};
use crate::{Error, Options, Result};

/// What a store holds. It is authentic under a key of the keyring, and may be any earlier state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Backup {
    /// What accepts just this state.
    pub pin: String,
    /// Who last changed it, and when.
    pub last_commit: Commit,
    /// The newest snapshot that this client has seen.
    pub seen: Option<u64>,
    /// Whether it is from before a rotation of everything. Whoever has that old key could have
    /// forged it, and its rows are under keys that were replaced.
    pub is_under_retired_key: bool,
}

/// What [`Database::restore`](crate::Database::restore) did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Restored {
    /// The state that was accepted.
    pub backup: Backup,
    /// Of the commit that records the restore, for [`Database::trust_pin`](crate::Database::trust_pin) on other machines.
    pub pin: String,
}

pub(crate) async fn trust_pin(catalog: &Catalog, found: &Snapshot, pin: &str) -> Result<()> {
    includes(catalog, found, pin).await?;
    let database = catalog.database();
    let (trusted, own) = (Pin::parse(pin, database)?.number, catalog.pins.get(database)?);
    let commits = catalog.history.since(&found.manifest.history, 0).await?.commits;
    let restored = last_restore(commits.iter().filter(|it| it.0 <= trusted).map(|it| &it.1));
    let is_given_up = |held: &Pin| restored > held.restored;
    for held in own.into_iter().chain(catalog.keyring()?.floor()?) {
        if !is_given_up(&held) {
            catalog.history.check_descent(found, held).await?;
        }
    }
    if let Some(Pin { number, .. }) = own.filter(|it| it.number > trusted && !is_given_up(it)) {
        return Err(Error::invalid(format!(
            "that pin is of commit {trusted}, and this client has seen {number}: only a restore goes back"
        )));
    }
    lower_floor(catalog, found).await?;
    catalog.pins.reset(database, found.pin())?;
    catalog.pins.note_location(database)
}

/// Leaves a floor that `found` descends from alone: the keyring may be read-only.
async fn lower_floor(catalog: &Catalog, found: &Snapshot) -> Result<()> {
    match catalog.keyring()?.floor()? {
        Some(floor) if catalog.history.rollback(found, floor).await?.is_some() => {
            catalog.keyring()?.reset_floor(found.pin())
        }
        _ => Ok(()),
    }
}

pub(crate) fn unpinned(
    location: &Path,
    options: &Options,
    retired: Retired,
) -> Pending<(Catalog, Snapshot)> {
    let (location, options) = (location.to_owned(), options.clone());
    runtime::run(async move {
        let (host, keyring, pins) =
            Location::parse(&location, &options).await?.parts(false, &options)?;
        Catalog::unpinned(host, keyring, pins, options, retired).await
    })
}

pub(crate) fn restore(catalog: Catalog, found: Snapshot, accepted: String) -> Pending<Restored> {
    runtime::run(async move {
        let (database, backup) = (catalog.database(), describe(&catalog, &found)?);
        if Pin::parse(&accepted, database)?.text(database) != backup.pin {
            return Err(Error::integrity("the store does not hold the backup of that pin"));
        }
        audit(&catalog, &found).await?;

        lower_floor(&catalog, &found).await?;
        // The commit forks the history, so that the host cannot bring back what was given up.
        let note = Note::new(format!("{RESTORE}{}", found.manifest.number()));
        let change = |draft: &mut Draft| {
            // The keys of a rotation that was under way may since have been replaced as well.
            draft.manifest.rotation = None;
            if backup.is_under_retired_key {
                let master = catalog.keyring()?.current_master()?;
                draft.master.hand_over(&mut draft.manifest.keys, &master).or_error()?;
                draft.master = master;
            }
            catalog.keyring()?.end_transit()
        };
        let pin = catalog.fork(&found, &note, change).await?.pin().text(database);
        catalog.pins.note_location(database)?;
        // The backup has the copies of its day, which may lack the key that it is now under.
        store_copies(&catalog, None).await?;
        Ok(Restored { backup, pin })
    })
}

pub(crate) fn describe(catalog: &Catalog, found: &Snapshot) -> Result<Backup> {
    let database = catalog.database();
    Ok(Backup {
        pin: found.pin().text(database),
        last_commit: (found.manifest.history.recent.last())
            .map(|last| Commit::of(found.manifest.number(), last.clone()))
            .ok_or_else(|| Error::integrity("no history"))?,
        seen: catalog.pins.get(database)?.map(|pin| pin.number),
        is_under_retired_key: catalog.keyring()?.standing(&found.master)?.is_err(),
    })
}
