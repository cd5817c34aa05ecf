//! The chain of manifests: finds the newest, checks it against the pin, and adds to it.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::sync::Mutex;
use veilql_cryptoboxes::{MasterKey, random_id};
use veilql_protocol::Id;
use veilql_protocol::history::History;
use veilql_protocol::host::Host;
use veilql_protocol::manifest::Manifest;
use veilql_protocol::name::{Directory, ObjectName};

use super::holder::{Holder, Reader, ended};
use super::parts::PARTS_AT_ONCE;
use super::sealed_manifest::{Sealed, SealedManifest, seal};
use super::{Draft, HistoryReader, Note, Parts, Snapshot, policy};
use crate::error::OrError;
use crate::keyring::{Keyring, Pin, Pins, Retired, Unlocked};
use crate::{Error, ErrorKind, Options, Result, runtime};

/// How often a commit is redone on top of other writers' before it gives up.
const COMMIT_ATTEMPTS: usize = 50;

pub struct Catalog {
    pub(crate) host: Arc<dyn Host>,
    holder: Holder,
    pub(crate) pins: Pins,
    pub(crate) history: HistoryReader,
    author: String,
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
        if options.grant.is_some() {
            return Err(Error::invalid("a grant opens a database, and cannot make one"));
        }
        let exists = || Error::invalid("there is a database there already");
        if host.newest(0).await.or_error()?.is_some() || has_splits(host.as_ref()).await? {
            return Err(exists());
        }
        // In a later commit, the host could lift the policy by withholding that.
        let policy = options.policy.as_deref().map(policy::parse).transpose()?.unwrap_or_default();
        let author = options.author_name();
        let history =
            History { recent: vec![Note::new("init").commit(&author)], ..History::default() };
        let manifest = Manifest { history, policy, ..Manifest::default() };
        let master = Arc::new(MasterKey::generate(random_id()));
        let (draft, history) =
            (Draft { manifest, master: master.clone() }, HistoryReader::new(host.clone()));
        let Sealed { root: bytes, snapshot, .. } = seal(draft, None, &history, &random_id).await?;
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
        Ok(Self {
            host,
            holder: Holder::Owner(keyring),
            pins,
            history,
            author,
            newest: Mutex::new(snapshot),
        })
    }

    pub(crate) fn database(&self) -> Id {
        match &self.holder {
            Holder::Owner(keyring) => keyring.database(),
            Holder::Reader(reader) => reader.master.database(),
        }
    }

    /// The owner's. All that a reader may not do starts here.
    pub(crate) fn keyring(&self) -> Result<&Unlocked> {
        match &self.holder {
            Holder::Owner(keyring) => Ok(keyring),
            Holder::Reader(_) => {
                Err(Error::new(ErrorKind::Denied, "a grant allows queries, and nothing else"))
            }
        }
    }

    /// The database's, or a reader's identity.
    pub(crate) fn own_keys(&self) -> &Unlocked {
        match &self.holder {
            Holder::Owner(keyring) => keyring,
            Holder::Reader(reader) => &reader.keyring,
        }
    }

    /// Also says whether this client had no pin, and so trusted what it found.
    pub(crate) async fn open(
        host: Arc<dyn Host>,
        keyring: Keyring,
        pins: Pins,
        options: Options,
    ) -> Result<(Self, bool)> {
        let (catalog, _) = Self::unpinned(host, keyring, pins, options, Retired::Refused).await?;
        let database = catalog.database();
        if catalog.keyring().is_ok_and(|keyring| keyring.has_others)
            && !catalog.pins.knows_location()?
        {
            return Err(catalog.not_accepted()?);
        }
        let first_use = catalog.pins.get(database)?.is_none();
        catalog.snapshot().await?;
        catalog.pins.note_location(database)?;
        Ok((catalog, first_use))
    }

    /// The host could have put any of the keyring's databases at an address that is new.
    fn not_accepted(&self) -> Result<Error> {
        let (database, address) = (self.database(), self.pins.address());
        let mut places = self.pins.locations_of(database)?;
        places.extend(self.keyring()?.made_at()?.filter(|made_at| !places.contains(made_at)));
        let known = if places.is_empty() {
            String::new()
        } else {
            format!(", known from {}", places.join(" and "))
        };
        Ok(Error::integrity(format!(
            "this address is new, and the keyring has several databases. It holds {database}{known}; if that is the one that you expect, run `veilql accept {address} {database}`"
        )))
    }

    /// The newest manifest, unopened.
    pub(crate) async fn find(host: &dyn Host, pins: &Pins) -> Result<SealedManifest> {
        match SealedManifest::newest(host, 0, future::ok).await? {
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
        let (author, history) = (options.author_name(), HistoryReader::new(host.clone()));
        let unlock = move || match &options.grant {
            Some(grant) => Reader::open(grant, database, keyring, &options.credential())
                .map(|reader| Holder::Reader(Box::new(reader))),
            None => keyring.unlock(database, &options.credential()).map(Holder::Owner),
        };
        let holder = runtime::blocking(unlock).await?;

        let open = |sealed| open(host.as_ref(), &holder, sealed, retired, Arc::default());
        let found = match open(sealed).await {
            Ok(found) => found,
            Err(error) => SealedManifest::newest(host.as_ref(), next, open).await?.ok_or(error)?,
        };
        Ok((Self { host, holder, pins, history, author, newest: Mutex::new(found.clone()) }, found))
    }

    /// The newest snapshot, which descends from every one that this client has seen, and from the
    /// keyring's floor.
    pub(crate) async fn snapshot(&self) -> Result<Snapshot> {
        let mut newest = self.newest.lock().await;
        let database = self.database();
        loop {
            // The pin is read first. Were it read second, another process's commit could come between.
            let pin = self.pins.get(database)?;
            // So is the keyring: a key is retired only once a newer manifest is there.
            let (standing, floor) = match &self.holder {
                Holder::Owner(keyring) => {
                    (keyring.standing(&newest.master)?.map(drop), keyring.floor()?)
                }
                Holder::Reader(reader) => (Ok(()), Some(reader.floor)),
            };
            let next = newest.manifest.number() + 1;
            let (host, known) = (self.host.as_ref(), newest.parts.clone());
            let open = |sealed| open(host, &self.holder, sealed, Retired::Refused, known.clone());
            match SealedManifest::newest(host, next, open).await? {
                Some(found) => {
                    self.history.check_descent(&found, newest.pin()).await?;
                    *newest = found;
                }
                None => standing?,
            }
            if let Some(pin) = pin {
                self.history.check_descent(&newest, pin).await?;
            }
            if let Some(floor) = floor {
                self.history.check_descent(&newest, floor).await?;
            }
            if pin == Some(newest.pin()) || self.pins.advance(database, pin, newest.pin())? {
                return Ok(newest.clone());
            }
        }
    }

    /// An ancestor of `newest`. Its hash is in the history, so its key may be a retired one.
    pub(crate) async fn earlier(
        &self,
        newest: &Snapshot,
        number: u64,
        known: Arc<Parts>,
    ) -> Result<Snapshot> {
        let sealed = SealedManifest::fetch(self.host.as_ref(), number).await?;
        if self.history.digest_of(newest, number).await? != Some(sealed.digest) {
            return Err(Error::integrity(format!("{} is altered", ObjectName::Manifest(number))));
        }
        if let Holder::Owner(keyring) = &self.holder
            && keyring.masters()?.iter().all(|it| it.commitment() != sealed.commitment)
        {
            let why = format!("snapshot {number} is under a master key that has been forgotten");
            return Err(Error::new(ErrorKind::Keys, why));
        }
        open(self.host.as_ref(), &self.holder, sealed, Retired::Allowed, known).await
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

    /// Applies `change` to the newest manifest and stores the result, with one conditional put. The
    /// parts of each attempt are named by `next_id`, and added to `written`.
    pub(super) async fn commit(
        &self,
        note: &Note,
        (next_id, written): (&(dyn Fn() -> Id + Sync), &mut Vec<ObjectName>),
        change: impl Fn(&mut Draft) -> Result<()>,
    ) -> Result<Snapshot, CommitError> {
        use CommitError::{NotCommitted, Uncertain};
        for _ in 0..COMMIT_ATTEMPTS {
            let base = self.snapshot().await.map_err(NotCommitted)?;
            let draft = base.successor(note.commit(&self.author), &change).map_err(NotCommitted)?;
            let (bytes, ours) =
                self.prepare(draft, &base, next_id, written).await.map_err(NotCommitted)?;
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
        let draft = parent.successor(note.commit(&self.author), change)?;
        let (bytes, ours) = self.prepare(draft, parent, &random_id, &mut Vec::new()).await?;
        let name = ObjectName::Manifest(ours.manifest.number());
        if !self.host.create(name, bytes).await.or_error()? {
            return Err(Error::conflict("the store has changed since it was verified"));
        }
        self.pins.reset(self.database(), ours.pin())?;
        Ok(ours)
    }

    /// Stores the draft's new parts, and returns its root.
    async fn prepare(
        &self,
        draft: Draft,
        parent: &Snapshot,
        next_id: &(dyn Fn() -> Id + Sync),
        written: &mut Vec<ObjectName>,
    ) -> Result<(Bytes, Snapshot)> {
        let Sealed { new_parts, root, snapshot } =
            seal(draft, Some(parent), &self.history, next_id).await?;
        written.extend(new_parts.iter().map(|(name, _)| *name));
        let each =
            new_parts.into_iter().map(|(name, bytes)| store_new(self.host.as_ref(), name, bytes));
        stream::iter(Vec::from_iter(each))
            .buffer_unordered(PARTS_AT_ONCE)
            .try_collect::<()>()
            .await?;
        Ok((root, snapshot))
    }

    /// Whether the manifest became part of the pinned history, or lost its place to another. The
    /// host's word is not enough: even an honest file server can report a name that it has just
    /// given as taken, and a vacuum frees the names of old manifests.
    async fn publish(&self, bytes: Bytes, ours: Pin) -> Result<bool> {
        let created =
            self.host.create(ObjectName::Manifest(ours.number), bytes).await.or_error()?;
        let newest = self.snapshot().await?;
        let was_taken = !created || newest.manifest.retention.oldest > ours.number;
        match self.history.rollback(&newest, ours).await? {
            Some(_) if was_taken && newest.manifest.number() >= ours.number => Ok(false),
            rollback => rollback.map_or(Ok(true), Err),
        }
    }
}

async fn open(
    host: &dyn Host,
    holder: &Holder,
    sealed: SealedManifest,
    retired: Retired,
    known: Arc<Parts>,
) -> Result<Snapshot> {
    match holder {
        Holder::Owner(keyring) => {
            let master = keyring.master(&sealed.commitment, retired)?;
            sealed.open(host, master, None, &known).await
        }
        Holder::Reader(reader) if sealed.commitment == reader.keys.manifests.commitment => {
            sealed.open(host, reader.master.clone(), Some(reader), &known).await
        }
        Holder::Reader(_) => Err(ended("the store is under another master key")),
    }
}

/// For an object with a random name.
pub(crate) async fn store_new(host: &dyn Host, name: ObjectName, bytes: Bytes) -> Result<()> {
    match host.create(name, bytes).await.or_error()? {
        true => Ok(()),
        false => Err(Error::integrity(format!("the store claims to have {name} already"))),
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
