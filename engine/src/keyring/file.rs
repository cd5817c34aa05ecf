//! The keyring file: wrapped master keys, found by database id.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::{LogKey, MasterKey, SlotKey, seal_for_recovery};
use veilql_protocol::{Id, lock};

use super::entry::{Entry, OpenEntry, altered};
use super::slot::Slot;
use super::{Credential, KeySlot, KeyState, Pin, Retired, Secret, SlotKind};
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(crate) struct Keyring {
    path: PathBuf,
}

/// One database's part of a keyring, with a slot open. It can follow a rotation with no prompt.
pub(crate) struct Unlocked {
    keyring: Keyring,
    database: Id,
    slot: SlotKey,
    /// Whether the keyring held other databases when it was opened.
    pub has_others: bool,
    /// Stands in for a keyring that came through a pipe, or has since been taken away.
    last_read: Mutex<Arc<OpenEntry>>,
}

/// The entry, sealed to one recovery slot.
pub(crate) struct RecoveryCopy {
    pub public_key: [u8; 32],
    pub sealed: Vec<u8>,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    databases: BTreeMap<String, Entry>,
    /// Its one key is kept as that of the database [`IDENTITY`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    identity: Option<Entry>,
}

const IDENTITY: Id = Id([0; 16]);

impl Keyring {
    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    /// Adds a new database, with one slot. `first` is the pin of its first commit.
    pub fn start(
        self,
        master: Arc<MasterKey>,
        first: Pin,
        location: String,
        credential: &Credential,
    ) -> Result<Unlocked> {
        self.start_entry(master, Some((first, location)), credential)
    }

    pub fn start_identity(self, credential: &Credential) -> Result<Unlocked> {
        self.start_entry(Arc::new(MasterKey::generate(IDENTITY)), None, credential)
    }

    pub fn has_identity(&self) -> Result<bool> {
        let contents: Option<Contents> =
            super::read(&self.path).map_err(|error| self.error(error))?;
        Ok(contents.is_some_and(|contents| contents.identity.is_some()))
    }

    pub fn identity(self, credential: &Credential) -> Result<Unlocked> {
        if !self.has_identity()? {
            return Err(self
                .error("it has no identity")
                .with_remedy("make one with `veilql identity`"));
        }
        self.unlock(IDENTITY, credential).map_err(|error| error.within("your identity"))
    }

    fn start_entry(
        self,
        master: Arc<MasterKey>,
        origin: Option<(Pin, String)>,
        credential: &Credential,
    ) -> Result<Unlocked> {
        let (secret, database) = (credential.secret()?, master.database());
        let (slot, key) = Slot::new(&secret.kind().to_string(), &secret)?;
        let mut open = OpenEntry { entry: Entry::default(), masters: Vec::new() };
        (open.entry.floor, open.entry.made_at) = origin.unzip();
        let filled = open.add_slot(slot).and_then(|()| open.add_key(master, KeyState::Active));
        filled.and_then(|()| open.tag(&key)).map_err(|error| self.error(error))?;
        self.add(database, key, open)
    }

    /// Adds the latest of the store's `copies` that opens with `key`, and has the master key of this
    /// `commitment`.
    pub fn recover(
        self,
        database: Id,
        commitment: &[u8; 32],
        key: SlotKey,
        copies: &[impl AsRef<[u8]>],
    ) -> Result<Unlocked> {
        let open = |copy: &[u8]| {
            let entry: Entry = serde_json::from_slice(&key.recover(database, copy)?).ok()?;
            entry.open(database, &key).ok()
        };
        let mut opened: Vec<_> = copies.iter().filter_map(|copy| open(copy.as_ref())).collect();
        if opened.is_empty() {
            let why = "the store has no keyring for that recovery key: it is another database's, its slot was removed, or it is from release 0.1.0 and `veilql keys refresh` was never run";
            return Err(Error::new(ErrorKind::Keys, why));
        }
        opened.retain(|it| it.key(commitment, Retired::Allowed).is_ok());
        let latest = opened.into_iter().max_by_key(|it| it.entry.revision).ok_or_else(|| {
            Error::integrity("the store's copy of the keyring is older than its master key")
        })?;
        self.add(database, key, latest)
    }

    pub fn unlock(self, database: Id, credential: &Credential) -> Result<Unlocked> {
        let (entry, has_others) = self.read(database)?;
        let secret = credential.secret()?;
        let key = slot_key(&entry, &secret).ok_or_else(|| {
            self.error(match secret.kind() {
                SlotKind::Passphrase => "wrong passphrase",
                SlotKind::Command => "what the key command prints opens no slot",
                SlotKind::Recovery => "wrong recovery key",
            })
        })?;
        let open = entry.open(database, &key).map_err(|error| self.error(error))?;
        Ok(self.unlocked(database, key, open, has_others))
    }

    fn add(self, database: Id, slot: SlotKey, open: OpenEntry) -> Result<Unlocked> {
        let added = super::update(&self.path, |Contents { databases, identity }| {
            let before = match database {
                IDENTITY => identity.replace(open.entry.clone()),
                _ => databases.insert(database.to_string(), open.entry.clone()),
            };
            match before {
                // It may have keys that the new one lacks.
                Some(_) => Err(io::Error::other(
                    "it has this database already: give option `keyring` another file",
                )),
                None => Ok(databases.len() > 1),
            }
        });
        let has_others = added.map_err(|error| self.error(error))?;
        Ok(self.unlocked(database, slot, open, has_others))
    }

    fn unlocked(self, database: Id, slot: SlotKey, open: OpenEntry, has_others: bool) -> Unlocked {
        Unlocked { keyring: self, database, slot, has_others, last_read: Mutex::new(open.into()) }
    }

    /// Also says whether there are other databases.
    fn read(&self, database: Id) -> Result<(Entry, bool)> {
        let contents = super::read(&self.path).map_err(|error| self.error(error))?;
        let mut contents: Contents = contents.ok_or_else(|| {
            let remedy = "point option `keyring` or VEILQL_KEYRING at the one that was made with the database, or run `veilql keys recover`";
            let missing = format!("the keyring {} is missing: {remedy}", self.path.display());
            Error::new(ErrorKind::Keys, missing)
        })?;
        let entry = contents.entry(database).cloned().map_err(|error| self.error(error))?;
        Ok((entry, contents.databases.len() > 1))
    }

    fn error(&self, why: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Keys,
            format!("cannot use the keyring {}: {why}", self.path.display()),
        )
    }
}

fn slot_key(entry: &Entry, secret: &Secret) -> Option<SlotKey> {
    let mut slots: Vec<_> = entry.slots.iter().collect();
    slots.sort_by_key(|slot| slot.kind != secret.kind());
    slots.into_iter().find_map(|slot| slot.open(secret))
}

impl Unlocked {
    pub fn database(&self) -> Id {
        self.database
    }

    pub fn made_at(&self) -> Result<Option<String>> {
        Ok(self.read()?.entry.made_at.clone())
    }

    pub fn floor(&self) -> Result<Option<Pin>> {
        Ok(self.read()?.entry.floor)
    }

    /// Leaves a floor that another process has raised further.
    pub fn raise_floor(&self, pin: Pin) -> Result<()> {
        self.update(|OpenEntry { entry, .. }| {
            entry.floor = entry.floor.filter(|floor| floor.number > pin.number).or(Some(pin));
            Ok(())
        })
    }

    /// Whatever history that leaves behind.
    pub fn reset_floor(&self, pin: Pin) -> Result<()> {
        self.update(|open| Ok(open.entry.floor.replace(pin))).map(drop)
    }

    /// The key that a manifest names by its `commitment`.
    pub fn master(&self, commitment: &[u8; 32], retired: Retired) -> Result<Arc<MasterKey>> {
        Ok(self.read()?.key(commitment, retired)?.1.clone())
    }

    /// The outer error is the keyring's; the inner says that `master` may no longer be used.
    pub fn standing(&self, master: &MasterKey) -> Result<Result<KeyState>> {
        Ok(self.read()?.key(&master.commitment(), Retired::Refused).map(|(state, _)| state))
    }

    /// The key that the database was last known to be under.
    pub fn current_master(&self) -> Result<Arc<MasterKey>> {
        let open = self.read()?;
        Ok(open.masters[open.current().map_err(|why| self.keyring.error(why))?].clone())
    }

    /// Oldest first, retired or not.
    pub fn masters(&self) -> Result<Vec<Arc<MasterKey>>> {
        Ok(self.read()?.masters.clone())
    }

    /// Those of every master key that there has been, oldest first.
    pub fn log_keys(&self) -> Result<Vec<(LogKey, KeyState)>> {
        self.read()?.log_keys().map_err(|error| self.keyring.error(error))
    }

    pub fn add_master(&self, master: Arc<MasterKey>, state: KeyState) -> Result<()> {
        self.update(|open| open.add_key(master, state))
    }

    /// For a key under which nothing was committed.
    pub fn discard(&self, master: &MasterKey) -> Result<()> {
        self.update(|open| Ok(open.remove_keys(|key| key.commitment == master.commitment())))
            .map(drop)
    }

    /// Leaves a keyring that needs no change alone: it may be read-only.
    pub fn retire_before(&self, master: &MasterKey) -> Result<()> {
        let commitment = master.commitment();
        self.update_if_changed(|entry| {
            let position = entry.keys.iter().position(|key| key.commitment == commitment);
            let earlier = entry.keys[..position.unwrap_or(0)].iter_mut();
            let before = earlier.map(|key| std::mem::replace(&mut key.state, KeyState::Retired));
            before.filter(|state| *state != KeyState::Retired).count()
        })
    }

    /// Makes the next rotation start afresh.
    pub fn end_transit(&self) -> Result<()> {
        self.update_if_changed(Entry::end_transit)
    }

    pub fn retired_keys(&self) -> Result<usize> {
        Ok(self.read()?.entry.keys.iter().filter(|key| key.state == KeyState::Retired).count())
    }

    /// Returns how many keys there were.
    pub fn forget_retired(&self) -> Result<usize> {
        self.update(OpenEntry::forget_retired)
    }

    pub fn slots(&self) -> Result<Vec<KeySlot>> {
        let listed = |slot: &Slot| KeySlot { name: slot.name.clone(), kind: slot.kind };
        Ok(self.read()?.entry.slots.iter().map(listed).collect())
    }

    pub fn opens_with(&self, secret: &Secret) -> Result<bool> {
        Ok(slot_key(&self.read()?.entry, secret).is_some())
    }

    pub fn add_slot(&self, name: &str, secret: &Secret) -> Result<()> {
        if name.trim().is_empty() || name.contains(char::is_control) {
            return Err(Error::invalid("a slot's name is one line of text"));
        }
        let (slot, _) = Slot::new(name, secret)?;
        self.update(|open| {
            if open.entry.slots.iter().any(|other| other.name == name) {
                return Err(io::Error::other(format!("it has a slot named {name} already")));
            }
            open.add_slot(slot)
        })
    }

    /// Refuses the slot that is open, so that one which is known to work always stays. Returns the
    /// public key of a recovery slot.
    pub fn remove_slot(&self, name: &str) -> Result<Option<[u8; 32]>> {
        self.update(|OpenEntry { entry, .. }| {
            if entry.slot_of(&self.slot)?.name == name {
                let remedy = "open the database with another slot's secret to remove it";
                return Err(io::Error::other(format!("slot {name} is in use: {remedy}")));
            }
            let position = entry.slots.iter().position(|slot| slot.name == name);
            let missing = || io::Error::other(format!("it has no slot named {name}"));
            let removed = entry.slots.remove(position.ok_or_else(missing)?);
            entry.keys.iter_mut().for_each(|key| _ = key.wrapped.remove(name));
            // The slot's holder has the transit key too.
            entry.end_transit();
            Ok((removed.kind == SlotKind::Recovery).then_some(removed.public_key))
        })
    }

    /// Leaves one slot, which `secret` opens. This value is then of no more use.
    pub fn replace_slots(&self, secret: &Secret) -> Result<()> {
        let (slot, _) = Slot::new(&secret.kind().to_string(), secret)?;
        self.update(|open| {
            open.entry.slots.clear();
            open.entry.keys.iter_mut().for_each(|key| key.wrapped.clear());
            open.add_slot(slot)
        })
    }

    pub fn recovery_copies(&self) -> Result<Vec<RecoveryCopy>> {
        let open = self.read()?;
        let copy = |&Slot { public_key, .. }: &Slot| {
            let sealed = seal_for_recovery(&public_key, self.database, &open.entry.json()?);
            Ok(RecoveryCopy { public_key, sealed: sealed.ok_or_else(altered)? })
        };
        let slots = open.entry.slots.iter().filter(|slot| slot.kind == SlotKind::Recovery);
        slots.map(copy).collect::<io::Result<_>>().map_err(|error| self.keyring.error(error))
    }

    fn read(&self) -> Result<Arc<OpenEntry>> {
        let mut last_read = lock(&self.last_read);
        if self.keyring.path.is_file() {
            let (entry, _) = self.keyring.read(self.database)?;
            if entry.json().ok() != last_read.entry.json().ok() {
                let open = entry.open(self.database, &self.slot);
                *last_read = Arc::new(open.map_err(|error| self.keyring.error(error))?);
            }
        }
        Ok(last_read.clone())
    }

    /// `change` returns how many things it changed.
    fn update_if_changed(&self, change: impl Fn(&mut Entry) -> usize) -> Result<()> {
        if change(&mut self.read()?.entry.clone()) > 0 {
            self.update(|open| Ok(change(&mut open.entry)))?;
        }
        Ok(())
    }

    fn update<R>(&self, change: impl FnOnce(&mut OpenEntry) -> io::Result<R>) -> Result<R> {
        let change = |contents: &mut Contents| {
            let stored = contents.entry(self.database)?;
            let mut open = stored.clone().open(self.database, &self.slot)?;
            let outcome = change(&mut open)?;
            open.tag(&self.slot)?;
            *stored = open.entry;
            Ok(outcome)
        };
        super::update(&self.keyring.path, change).map_err(|error| self.keyring.error(error))
    }
}

impl Contents {
    fn entry(&mut self, database: Id) -> io::Result<&mut Entry> {
        let none = || io::Error::other(format!("it has no key for database {database}"));
        match database {
            IDENTITY => self.identity.as_mut().ok_or_else(none),
            _ => self.databases.get_mut(&database.to_string()).ok_or_else(none),
        }
    }
}
