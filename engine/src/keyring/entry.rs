//! One database's part of a keyring, and its authentication.
//!
//! A rotation gives the new master key to every slot, so a slot must not be there unless a holder of
//! the keys put it there. Each master key therefore tags the whole entry, and every tag is checked.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::{LogKey, MasterKey, SlotKey, Tagging};
use veilql_protocol::Id;

use super::slot::Slot;
use super::{Hex, Pin, hexadecimal};
use crate::{Error, Result};

/// Whether a master key that a rotation has replaced may be used.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Retired {
    /// Whoever stole it could otherwise go on making manifests.
    Refused,
    Allowed,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeyState {
    Active,
    /// It serves while a rotation moves the splits. This is kept here, and not in the manifest, so
    /// that whoever stole an old key cannot pass that off as a rotation to be resumed.
    Transit,
    Retired,
}

/// The tags are of this very JSON, so a new field must be left out where it has its default.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    pub slots: Vec<Slot>,
    /// Oldest first.
    pub keys: Vec<Key>,
    /// The address at which the database was made, by which a person can tell it from others.
    pub made_at: Option<String>,
    /// No store is accepted whose history lacks this commit.
    pub floor: Option<Pin>,
    /// How often the entry has been changed.
    #[serde(default)]
    pub revision: u64,
    /// One for each of `keys`. An entry of format 1 has none.
    #[serde(default)]
    tags: Vec<Hex>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Key {
    #[serde(with = "hexadecimal")]
    pub commitment: [u8; 32],
    pub state: KeyState,
    /// For each slot, by its name.
    pub wrapped: BTreeMap<String, Hex>,
    /// Those of forgotten master keys, wrapped by this one.
    #[serde(default)]
    log_keys: Vec<Hex>,
}

/// An entry whose tags have been checked, with a master key for each of its keys.
#[derive(Clone)]
pub(super) struct OpenEntry {
    pub entry: Entry,
    pub masters: Vec<Arc<MasterKey>>,
}

impl Entry {
    pub fn json(&self) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }

    pub fn open(self, database: Id, slot: &SlotKey) -> io::Result<OpenEntry> {
        let name = &self.slot_of(slot)?.name;
        let open = |key: &Key| slot.open(&key.wrapped.get(name)?.0, database, &key.commitment);
        let opened: Option<Vec<_>> = self.keys.iter().map(open).collect();
        let (masters, tagging): (Vec<_>, Vec<_>) = opened.ok_or_else(altered)?.into_iter().unzip();

        if !self.tags.is_empty() || tagging.contains(&Tagging::Required) {
            let body = self.untagged()?;
            let mut tags = masters.iter().zip(&self.tags);
            if self.tags.len() != masters.len()
                || !tags.all(|(it, tag)| it.has_tagged(&body, &tag.0))
            {
                return Err(altered());
            }
        }
        Ok(OpenEntry { entry: self, masters: masters.into_iter().map(Arc::new).collect() })
    }

    pub fn slot_of(&self, key: &SlotKey) -> io::Result<&Slot> {
        let own = self.slots.iter().find(|slot| slot.public_key == key.public_key());
        own.ok_or_else(|| io::Error::other("the slot that opened it has been removed"))
    }

    /// Returns how many keys that changed.
    pub fn end_transit(&mut self) -> usize {
        let in_transit = self.keys.iter_mut().filter(|key| key.state == KeyState::Transit);
        in_transit.map(|key| key.state = KeyState::Active).count()
    }

    fn untagged(&self) -> io::Result<Vec<u8>> {
        Self { tags: Vec::new(), ..self.clone() }.json()
    }
}

impl OpenEntry {
    /// The key that a manifest names by its `commitment`.
    pub fn key(
        &self,
        commitment: &[u8; 32],
        retired: Retired,
    ) -> Result<(KeyState, &Arc<MasterKey>)> {
        match self.keys().find(|(key, _)| key.commitment == *commitment) {
            Some((key, _)) if key.state == KeyState::Retired && retired == Retired::Refused => {
                Err(Error::integrity(
                    "the store was rolled back, or forged: its newest manifest is under a retired key; if you restored a backup, run `veilql restore`",
                ))
            }
            Some((key, master)) => Ok((key.state, master)),
            None => Err(Error::integrity(
                "the newest manifest is not sealed under this database's key; if that was rotated on another machine, point option `keyring` at a copy of its keyring",
            )),
        }
    }

    /// The position of the key that the database was last known to be under.
    pub fn current(&self) -> io::Result<usize> {
        self.entry.keys.iter().position(|key| key.state != KeyState::Retired).ok_or_else(altered)
    }

    /// Oldest first, each with the state of its master key. A forgotten one counts as retired.
    pub fn log_keys(&self) -> io::Result<Vec<(LogKey, KeyState)>> {
        let mut all = Vec::new();
        for (key, master) in self.keys() {
            for wrapped in &key.log_keys {
                all.push((
                    master.unwrap_log_key(&wrapped.0).ok_or_else(altered)?,
                    KeyState::Retired,
                ));
            }
            all.push((master.log_key(), key.state));
        }
        Ok(all)
    }

    pub fn add_key(&mut self, master: Arc<MasterKey>, state: KeyState) -> io::Result<()> {
        let (wrapped, log_keys) = Default::default();
        let mut key = Key { commitment: master.commitment(), state, wrapped, log_keys };
        self.entry.slots.iter().try_for_each(|slot| key.wrap(&master, slot))?;
        self.entry.keys.push(key);
        self.masters.push(master);
        Ok(())
    }

    pub fn add_slot(&mut self, slot: Slot) -> io::Result<()> {
        self.fill(&slot).map(|()| self.entry.slots.push(slot))
    }

    /// Returns how many keys were removed.
    pub fn remove_keys(&mut self, is_removed: impl Fn(&Key) -> bool) -> usize {
        let (before, mut keys) = (self.masters.len(), self.entry.keys.iter());
        self.masters.retain(|_| !keys.next().is_some_and(&is_removed));
        self.entry.keys.retain(|key| !is_removed(key));
        before - self.masters.len()
    }

    /// Keeps their log keys. Returns how many there were.
    pub fn forget_retired(&mut self) -> io::Result<usize> {
        let (heir, mut kept) = (self.current()?, self.log_keys()?);
        kept.retain(|(_, state)| *state == KeyState::Retired);
        let wrapped = kept.iter().map(|(key, _)| Hex(self.masters[heir].wrap_log_key(key)));
        self.entry.keys[heir].log_keys = wrapped.collect();
        Ok(self.remove_keys(|key| key.state == KeyState::Retired))
    }

    /// After a change by the holder of `slot`.
    pub fn tag(&mut self, slot: &SlotKey) -> io::Result<()> {
        if self.entry.tags.is_empty() {
            // Only this slot: nothing shows yet that the others ever held the keys.
            self.fill(&self.entry.slot_of(slot)?.clone())?;
        }
        let is_empty = |slot: &&Slot| self.keys().any(|it| !it.0.wrapped.contains_key(&slot.name));
        if let Some(Slot { name, .. }) = self.entry.slots.iter().find(is_empty) {
            return Err(io::Error::other(format!(
                "slot {name} was never given the keys, and so is a stranger's: remove it"
            )));
        }
        self.entry.revision += 1;
        let body = self.entry.untagged()?;
        self.entry.tags = self.masters.iter().map(|master| Hex(master.tag(&body).into())).collect();
        Ok(())
    }

    fn fill(&mut self, slot: &Slot) -> io::Result<()> {
        self.entry.keys.iter_mut().zip(&self.masters).try_for_each(|(key, it)| key.wrap(it, slot))
    }

    fn keys(&self) -> impl Iterator<Item = (&Key, &Arc<MasterKey>)> {
        self.entry.keys.iter().zip(&self.masters)
    }
}

impl Key {
    fn wrap(&mut self, master: &MasterKey, slot: &Slot) -> io::Result<()> {
        let wrapped = master.wrap_for_slot(&slot.public_key).ok_or_else(altered)?;
        self.wrapped.insert(slot.name.clone(), Hex(wrapped));
        Ok(())
    }
}

pub(super) fn altered() -> io::Error {
    io::Error::other(
        "this database's entry is damaged, or was altered without its keys: put back a copy, or run `veilql keys recover` with a new keyring",
    )
}
