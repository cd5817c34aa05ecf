//! The chain of manifests: finds the newest, checks it against the pin, and adds to it.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Mutex;
use veilql_cryptoboxes::{MasterKey, random_id};
use veilql_protocol::host::Host;
use veilql_protocol::manifest::Manifest;
use veilql_protocol::name::{Directory, ObjectName};

use super::sealed_manifest::{SealedManifest, seal};
use super::{Draft, Note, Snapshot, policy};
use crate::error::OrError;
use crate::keyring::{Keyring, Pin, Pins, Retired, Unlocked};
use crate::{Error, ErrorKind, Options, Result, runtime};

/// How often a commit is redone on top of other writers' before it gives up.
const COMMIT_ATTEMPTS: usize = 50;

pub struct Catalog {
    pub(crate) host: Arc<dyn Host>,
    pub(crate) keyring: Unlocked,
    pub(crate) pins: Pins,
    newest: Mutex<Snapshot>,
}

/// Why a commit failed.
pub(crate) enum CommitError {
    /// Nothing refers to the splits that were written for it.
    NotCommitted(Error),
    /// It landed, or may have.
    Uncertain(Error),
}

impl From<CommitError> for Error {
    fn from(error: CommitError) -> Self {
        let (CommitError::NotCommitted(error) | CommitError::Uncertain(error)) = error;
        error
    }
}

impl Catalog {
    pub(crate) async fn create(
        host: Arc<dyn Host>,
        keyring: Keyring,
        pins: Pins,
        options: Options,
    ) -> Result<Self> {
        let exists = || Error::invalid("there is a database there already");
        if host.newest(0).await.or_error()?.is_some() || has_splits(host.as_ref()).await? {
            return Err(exists());
        }
        // In a later commit, the host could lift the policy by withholding that.
        let policy = options.policy.as_deref().map(policy::parse).transpose()?.unwrap_or_default();
        let manifest =
            Manifest { history: vec![Note::new("init").commit()], policy, ..Manifest::default() };
        let master = Arc::new(MasterKey::generate(random_id()));
        let (bytes, snapshot) = seal(Draft { manifest, master: master.clone() })?;
        // The key is stored first: a database without one could never be opened.
        let (database, first, here) =
            (master.database(), snapshot.pin(), pins.location().to_owned());
        let keyring =
            runtime::blocking(move || keyring.start(master, first, here, &options.credential()))
                .await?;
        if !host.create(ObjectName::Manifest(0), bytes).await.or_error()? {
            return Err(exists());
        }
        pins.advance(database, None, snapshot.pin())?;
        pins.note_location(database)?;
        Ok(Self { host, keyring, pins, newest: Mutex::new(snapshot) })
    }

    /// Also says whether this client had no pin, and so trusted what it found.
    pub(crate) async fn open(
        host: Arc<dyn Host>,
        keyring: Keyring,
        pins: Pins,
        options: Options,
    ) -> Result<(Self, bool)> {
        let (catalog, _) = Self::unpinned(host, keyring, pins, options, Retired::Refused).await?;
        let database = catalog.keyring.database();
        if catalog.keyring.has_others && !catalog.pins.knows_location()? {
            return Err(catalog.not_accepted()?);
        }
        let first_use = catalog.pins.get(database)?.is_none();
        catalog.snapshot().await?;
        catalog.pins.note_location(database)?;
        Ok((catalog, first_use))
    }

    /// The host could have put any of the keyring's databases at an address that is new.
    fn not_accepted(&self) -> Result<Error> {
        let (database, here) = (self.keyring.database(), self.pins.location());
        let mut places = self.pins.locations_of(database)?;
        places.extend(self.keyring.made_at()?.filter(|made_at| !places.contains(made_at)));
        let known = if places.is_empty() {
            String::new()
        } else {
            format!(", known from {}", places.join(" and "))
        };
        // A bucket's name has its server after it.
        let address = here.split_once(" at http").map_or(here, |(bucket, _)| bucket);
        Ok(Error::integrity(format!(
            "this address is new, and the keyring has several databases. It holds {database}{known}; if that is the one that you expect, run `veilql accept {address} {database}`"
        )))
    }

    /// The newest manifest, unopened.
    pub(crate) async fn find(host: &dyn Host, pins: &Pins) -> Result<SealedManifest> {
        match SealedManifest::newest(host, 0, Ok).await? {
            Some(sealed) => Ok(sealed),
            None if pins.knows_location()? || has_splits(host).await? => {
                Err(Error::integrity("the database's manifests are missing"))
            }
            None => Err(Error::invalid("there is no database there: make one with `veilql init`")),
        }
    }

    /// The snapshot is authentic, and has not been checked against the pin.
    pub(crate) async fn unpinned(
        host: Arc<dyn Host>,
        keyring: Keyring,
        pins: Pins,
        options: Options,
        retired: Retired,
    ) -> Result<(Self, Snapshot)> {
        let sealed = Self::find(host.as_ref(), &pins).await?;
        let (database, next) = (sealed.database, sealed.number.saturating_add(1));
        pins.check_location(database)?;
        let keyring =
            runtime::blocking(move || keyring.unlock(database, &options.credential())).await?;

        let open = |sealed: SealedManifest| {
            let master = keyring.master(&sealed.commitment, retired)?;
            sealed.open(master)
        };
        let found = match open(sealed) {
            Ok(found) => found,
            Err(error) => SealedManifest::newest(host.as_ref(), next, open).await?.ok_or(error)?,
        };
        Ok((Self { host, keyring, pins, newest: Mutex::new(found.clone()) }, found))
    }

    /// The newest snapshot, which descends from every one that this client has seen, and from the
    /// keyring's floor.
    pub(crate) async fn snapshot(&self) -> Result<Snapshot> {
        let mut newest = self.newest.lock().await;
        let database = self.keyring.database();
        let open = |sealed: SealedManifest| {
            let master = self.keyring.master(&sealed.commitment, Retired::Refused)?;
            sealed.open(master)
        };
        loop {
            // The pin is read first. Were it read second, another process's commit could come between.
            let pin = self.pins.get(database)?;
            // So is the keyring: a key is retired only once a newer manifest is there.
            let standing = self.keyring.standing(&newest.master)?;
            let floor = self.keyring.floor()?;
            let next = newest.manifest.number() + 1;
            match SealedManifest::newest(self.host.as_ref(), next, open).await? {
                Some(found) => {
                    found.descends_from(newest.pin())?;
                    *newest = found;
                }
                None => standing.map(drop)?,
            }
            pin.map_or(Ok(()), |pin| newest.descends_from(pin))?;
            floor.map_or(Ok(()), |floor| newest.descends_from(floor))?;
            if pin == Some(newest.pin()) || self.pins.advance(database, pin, newest.pin())? {
                return Ok(newest.clone());
            }
        }
    }

    /// That of the newest snapshot seen. The host is not asked.
    pub(crate) async fn master(&self) -> Arc<MasterKey> {
        self.newest.lock().await.master.clone()
    }

    /// An object that is missing is no sign of tampering if the owner has had it removed.
    pub(crate) async fn unless_vacuumed(&self, error: Error, snapshot: u64) -> Error {
        let is_gone = |newest: Snapshot| newest.manifest.retention.oldest > snapshot;
        if error.kind() == ErrorKind::Integrity && self.snapshot().await.is_ok_and(is_gone) {
            return Error::conflict(format!("a vacuum removed snapshot {snapshot} as it was read"));
        }
        error
    }

    /// Applies `change` to the newest manifest and stores the result, with one conditional put.
    pub(crate) async fn commit(
        &self,
        note: &Note,
        change: impl Fn(&mut Draft) -> Result<()>,
    ) -> Result<Snapshot, CommitError> {
        use CommitError::{NotCommitted, Uncertain};
        for _ in 0..COMMIT_ATTEMPTS {
            let base = self.snapshot().await.map_err(NotCommitted)?;
            let (bytes, ours) =
                base.successor(note.commit(), &change).and_then(seal).map_err(NotCommitted)?;
            let landed = self.publish(bytes, ours.pin()).await.map_err(|error| {
                Uncertain(error.within("the change may or may not have been committed"))
            })?;
            if landed {
                return Ok(ours);
            }
        }
        Err(NotCommitted(Error::conflict("other writers kept committing first")))
    }

    /// Commits after `parent` and no other, and makes that the pin, whatever the pin was.
    pub(crate) async fn fork(
        &self,
        parent: &Snapshot,
        note: &Note,
        change: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Snapshot> {
        let (bytes, ours) = parent.successor(note.commit(), change).and_then(seal)?;
        let name = ObjectName::Manifest(ours.manifest.number());
        if !self.host.create(name, bytes).await.or_error()? {
            return Err(Error::conflict("the store has changed since it was verified"));
        }
        self.pins.reset(self.keyring.database(), ours.pin())?;
        Ok(ours)
    }

    /// Whether the manifest became part of the pinned history, or lost its place to another. The
    /// host's word is not enough: even an honest file server can report a name that it has just
    /// given as taken, and a vacuum frees the names of old manifests.
    async fn publish(&self, bytes: Bytes, ours: Pin) -> Result<bool> {
        let created =
            self.host.create(ObjectName::Manifest(ours.number), bytes).await.or_error()?;
        let newest = self.snapshot().await?;
        let was_taken = !created || newest.manifest.retention.oldest > ours.number;
        match newest.descends_from(ours) {
            Err(_) if was_taken && newest.manifest.number() >= ours.number => Ok(false),
            descent => descent.map(|()| true),
        }
    }
}

/// Runs `step` until it ends in something other than a conflict, or has had its `attempts`.
pub(crate) async fn despite_conflicts<T, F: Future<Output = Result<T>>>(
    attempts: usize,
    step: impl Fn() -> F,
) -> Result<T> {
    for _ in 1..attempts {
        match step().await {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            outcome => return outcome,
        }
    }
    step().await
}

async fn has_splits(host: &dyn Host) -> Result<bool> {
    Ok(!host.list(Directory::Data).await.or_error()?.is_empty())
}
