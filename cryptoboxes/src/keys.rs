//! The key hierarchy.
//!
//! ```text
//! SlotKey --wraps--> MasterKey --seals--> shell history
//!                        |-----derives--> the keys that seal and sign manifests, LogKey, OwnerKey
//!                        |------wraps---> ColumnKey --derives--> ExtentKey, IndexKey, Ore (for each split)
//!                        '------wraps---> TokenKey  --derives--> the DET or OPE key
//! ```
//!
//! Token keys and the master key cannot be serialised, so they cannot travel in a job.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use subtle::ConstantTimeEq;
use veilql_protocol::layout::Format;
use veilql_protocol::manifest::{Column, Encoding, Manifest};
use veilql_protocol::{Digest, Fault, Id};

use crate::aead::{Secret, pad, random, unpadded_length};
use crate::keywords::IndexKey;
use crate::{Cryptobox, ExtentKey, KeyAddress, Ore, cryptobox};

pub(crate) const COLUMN_KEY: &str = "column key";
const HISTORY: &str = "shell history";
const LOG_ENTRY: &str = "audit log entry";
const LOG_KEY: &str = "audit log key";
const TOKEN_KEY: &str = "token key";

pub fn random_id() -> Id {
    Id(random())
}

/// The root of one database's keys.
pub struct MasterKey {
    pub(crate) secret: Secret,
    pub(crate) database: Id,
}

/// Opens the manifests that are under one master key.
#[derive(Clone, Serialize, Deserialize)]
pub struct ManifestKey {
    secret: Secret,
    /// The public key that signs them.
    #[serde(with = "serde_bytes")]
    pub signer: [u8; 32],
    /// That master key's.
    #[serde(with = "serde_bytes")]
    pub commitment: [u8; 32],
}

/// Seals one column, or in format 1 a table's footers.
#[derive(Serialize, Deserialize)]
pub struct ColumnKey {
    pub(crate) secret: Secret,
    database: Id,
}

/// Makes the tokens of one column or domain. It never leaves the client.
pub struct TokenKey(pub(crate) Secret);

/// Seals audit log entries. It opens nothing else, so it can be kept when its master key is forgotten.
pub struct LogKey(Secret);

impl MasterKey {
    pub fn generate(database: Id) -> Self {
        Self { secret: Secret::generate(), database }
    }

    pub fn database(&self) -> Id {
        self.database
    }

    /// A public value that only this key gives. It names the key in manifests, and lets a keyring
    /// commit to it, which AES-GCM-SIV alone would not.
    pub fn commitment(&self) -> [u8; 32] {
        self.secret.derive("commitment", &[&self.database.0]).0
    }

    /// `header` is authenticated with it.
    pub fn seal_manifest(&self, header: &[u8], manifest: &[u8]) -> Vec<u8> {
        self.manifest_key(Format::NEWEST).secret.seal_once("manifest", header, &pad(manifest))
    }

    /// Since format 2, the key that reads a manifest neither unwraps its keys nor signs another.
    pub fn manifest_key(&self, format: Format) -> ManifestKey {
        let secret = match format {
            Format::One => self.secret.clone(),
            Format::Two => self.secret.derive("manifest key", &[&self.database.0]),
        };
        ManifestKey { secret, signer: self.manifest_signer(), commitment: self.commitment() }
    }

    /// A message authentication code of a keyring's entry.
    pub fn tag(&self, entry: &[u8]) -> [u8; 32] {
        self.secret.derive("keyring entry", &[&self.database.0, entry]).0
    }

    pub fn has_tagged(&self, entry: &[u8], tag: &[u8]) -> bool {
        self.tag(entry)[..].ct_eq(tag).into()
    }

    pub fn log_key(&self) -> LogKey {
        LogKey(self.secret.derive(LOG_KEY, &[]))
    }

    /// An audit log of format 1 is sealed under the master key itself.
    pub fn format_1_log_key(&self) -> LogKey {
        LogKey(self.secret.clone())
    }

    pub fn wrap_log_key(&self, key: &LogKey) -> Vec<u8> {
        self.secret.seal_once(LOG_KEY, &[], &key.0.0)
    }

    pub fn unwrap_log_key(&self, wrapped: &[u8]) -> Option<LogKey> {
        Secret::from_slice(&self.secret.open_once(LOG_KEY, &[], wrapped)?).map(LogKey)
    }

    pub fn seal_history(&self, history: &[u8]) -> Vec<u8> {
        self.secret.seal_once(HISTORY, &[], &pad(history))
    }

    pub fn open_history(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        open_padded(&self.secret, HISTORY, &[], sealed)
    }

    /// Adds a fresh [`ColumnKey`] to `keys`, wrapped.
    pub fn add_column_key(&self, keys: &mut BTreeMap<Id, ByteBuf>) -> Id {
        self.add(COLUMN_KEY, keys)
    }

    /// Adds a fresh [`TokenKey`] to `keys`, wrapped.
    pub fn add_token_key(&self, keys: &mut BTreeMap<Id, ByteBuf>) -> Id {
        self.add(TOKEN_KEY, keys)
    }

    /// Moves `keys` from under this key to under `successor`.
    pub fn hand_over(
        &self,
        keys: &mut BTreeMap<Id, ByteBuf>,
        successor: &Self,
    ) -> Result<(), Fault> {
        for (id, wrapped) in keys {
            let rewrap = |purpose| {
                let key = self.secret.open_once(purpose, &id.0, wrapped)?;
                Some(successor.secret.seal_once(purpose, &id.0, &key))
            };
            let rewrapped = rewrap(COLUMN_KEY).or_else(|| rewrap(TOKEN_KEY));
            *wrapped =
                rewrapped.ok_or_else(|| Fault::internal(format!("key {id} does not open")))?.into();
        }
        Ok(())
    }

    pub fn keys<'a>(&'a self, manifest: &'a Manifest) -> Keys<'a> {
        self.keys_in(&manifest.keys)
    }

    pub fn keys_in<'a>(&'a self, wrapped: &'a BTreeMap<Id, ByteBuf>) -> Keys<'a> {
        Keys { master: self, wrapped }
    }

    fn add(&self, purpose: &str, keys: &mut BTreeMap<Id, ByteBuf>) -> Id {
        let id = random_id();
        keys.insert(id, self.secret.seal_once(purpose, &id.0, &Secret::generate().0).into());
        id
    }
}

impl ManifestKey {
    pub fn open(&self, header: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
        open_padded(&self.secret, "manifest", header, sealed)
    }
}

impl LogKey {
    /// For an auditor's file.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0.0
    }

    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Secret(bytes))
    }

    /// `previous` is the digest of the line before, which fixes the entry's place in its log.
    pub fn seal(&self, previous: Digest, entry: &[u8]) -> Vec<u8> {
        self.0.seal_once(LOG_ENTRY, &previous.0, &pad(entry))
    }

    pub fn open(&self, previous: Digest, sealed: &[u8]) -> Option<Vec<u8>> {
        open_padded(&self.0, LOG_ENTRY, &previous.0, sealed)
    }
}

pub(crate) fn open_padded(
    key: &Secret,
    purpose: &str,
    context: &[u8],
    sealed: &[u8],
) -> Option<Vec<u8>> {
    let padded = key.open_once(purpose, context, sealed)?;
    Some(padded[..unpadded_length(&padded)?].to_vec())
}

/// The keys that one manifest lists.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    master: &'a MasterKey,
    wrapped: &'a BTreeMap<Id, ByteBuf>,
}

impl Keys<'_> {
    /// A reader has only some of a manifest's.
    pub fn has(&self, id: Id) -> bool {
        self.wrapped.contains_key(&id)
    }

    pub fn column_key(&self, id: Id) -> Result<ColumnKey, Fault> {
        Ok(ColumnKey { secret: self.unwrap(COLUMN_KEY, id)?, database: self.master.database })
    }

    pub fn column_keys(
        &self,
        ids: impl Iterator<Item = Id>,
    ) -> Result<BTreeMap<Id, ColumnKey>, Fault> {
        let mut different = BTreeSet::new();
        different.extend(ids);
        different.into_iter().map(|id| Ok((id, self.column_key(id)?))).collect()
    }

    pub fn cryptobox(&self, column: &Column) -> Result<Box<dyn Cryptobox>, Fault> {
        cryptobox(column, |id| self.unwrap(TOKEN_KEY, id).map(TokenKey))
    }

    fn unwrap(&self, purpose: &str, id: Id) -> Result<Secret, Fault> {
        self.wrapped
            .get(&id)
            .and_then(|wrapped| self.master.secret.open_once(purpose, &id.0, wrapped))
            .and_then(|bytes| Secret::from_slice(&bytes))
            .ok_or_else(|| Fault::internal(format!("the manifest has no {purpose} {id}")))
    }
}

impl ColumnKey {
    pub fn extent_key(&self, address: KeyAddress) -> ExtentKey {
        ExtentKey(self.derive("frames", address))
    }

    pub fn index_key(&self, address: KeyAddress) -> IndexKey {
        IndexKey(self.derive("index", address))
    }

    pub fn ore(&self, address: KeyAddress, encoding: Encoding) -> Ore {
        Ore::new(&self.derive("ore", address), encoding)
    }

    fn derive(&self, purpose: &str, address: KeyAddress) -> Secret {
        let column = address.column.map(u32::to_be_bytes);
        let column = column.as_ref().map_or(&[][..], |column| column);
        let context = [&self.database.0, &address.table.0, column, &address.split.0];
        self.secret.derive(purpose, &context)
    }
}

impl TokenKey {
    /// A key that belongs to no database, for benchmarks.
    pub fn generate() -> Self {
        Self(Secret::generate())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_unwraps_only_as_its_kind_under_its_id_and_master() {
        let master = MasterKey::generate(random_id());
        let mut wrapped = BTreeMap::new();
        let column = master.add_column_key(&mut wrapped);
        let token = master.add_token_key(&mut wrapped);
        let moved = random_id();
        wrapped.insert(moved, wrapped[&column].clone());

        let keys = master.keys_in(&wrapped);
        assert!(keys.column_key(column).is_ok());
        assert!(keys.column_key(token).is_err());
        assert!(keys.column_key(moved).is_err());
        let other = MasterKey::generate(master.database);
        assert!(other.keys_in(&wrapped).column_key(column).is_err());

        wrapped.remove(&moved);
        let before = master.keys_in(&wrapped).column_key(column).unwrap().secret.0;
        master.hand_over(&mut wrapped, &other).unwrap();
        assert_eq!(other.keys_in(&wrapped).column_key(column).unwrap().secret.0, before);
        assert!(other.keys_in(&wrapped).column_key(token).is_err());
        assert!(master.keys_in(&wrapped).column_key(column).is_err());
    }

    #[test]
    fn extent_keys_differ_by_every_part_of_the_address() {
        let (a, b) = (Id([1; 16]), Id([2; 16]));
        let key = |database, table, column, split| {
            let key = ColumnKey { secret: Secret([3; 32]), database };
            key.extent_key(KeyAddress { table, column, split }).0.0
        };
        let keys = [
            key(a, a, Some(0), a),
            key(b, a, Some(0), a),
            key(a, b, Some(0), a),
            key(a, a, Some(1), a),
            key(a, a, None, a),
            key(a, a, Some(0), b),
        ];
        assert_eq!(std::collections::HashSet::from(keys).len(), keys.len());
    }
}
