//! What opens a database's audit logs, and nothing else.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::LogKey;
use veilql_files::write::OutputFile;
use veilql_protocol::Id;
use veilql_protocol::encoding::hexadecimal;
use zeroize::Zeroizing;

use crate::keyring::{KeyState, LogHead, parse_id};
use crate::storage::Catalog;
use crate::{Error, Result};

/// The keys to the logs, and how far each log is known to have got.
pub struct Auditor {
    pub(super) database: Id,
    /// Oldest first.
    pub(super) keys: Vec<(LogKey, KeyState)>,
    /// The master keys, under which a log of format 1 is sealed. They are never exported.
    pub(super) format_1_keys: Vec<(LogKey, KeyState)>,
    /// By the log's id.
    pub(super) heads: BTreeMap<String, LogHead>,
}

#[derive(Serialize, Deserialize)]
struct KeyFile {
    audit_key_of: String,
    keys: Vec<Key>,
    heads: BTreeMap<String, LogHead>,
}

#[derive(Serialize, Deserialize)]
struct Key {
    #[serde(with = "hexadecimal")]
    key: [u8; 32],
    state: KeyState,
}

#[doc(hidden)]
impl Auditor {
    /// The owner, on this machine.
    pub fn of(catalog: &Catalog) -> Result<Self> {
        let (keyring, heads) = (catalog.keyring()?, catalog.pins.state.log_heads()?);
        let masters = keyring.masters()?;
        Ok(Self {
            database: keyring.database(),
            keys: keyring.log_keys()?,
            format_1_keys: masters
                .iter()
                .map(|it| (it.format_1_log_key(), KeyState::Active))
                .collect(),
            heads,
        })
    }

    pub fn export(&self, path: &Path) -> Result<()> {
        let keys = self.keys.iter().map(|(key, state)| Key { key: *key.expose(), state: *state });
        let heads =
            self.heads.iter().map(|(id, head)| (id.clone(), LogHead { path: None, ..*head }));
        let file = KeyFile {
            audit_key_of: self.database.to_string(),
            keys: keys.collect(),
            heads: heads.collect(),
        };
        let json = Zeroizing::new(serde_json::to_vec_pretty(&file).map_err(Error::unexpected)?);
        let written =
            OutputFile::create(path).and_then(|mut it| it.write_all(&json).and(it.commit()));
        written.map_err(|error| Error::file(path, error))
    }

    pub fn import(path: &Path) -> Result<Self> {
        let json = Zeroizing::new(std::fs::read(path).map_err(|error| Error::file(path, error))?);
        let read = |KeyFile { audit_key_of, keys, heads }| {
            let keys = keys.into_iter().map(|it| (LogKey::from_bytes(it.key), it.state)).collect();
            Some(Self {
                database: parse_id(&audit_key_of)?,
                keys,
                format_1_keys: Vec::new(),
                heads,
            })
        };
        // The parser's message could quote a key.
        let wrong = || Error::invalid(format!("{} is not an auditor's key", path.display()));
        serde_json::from_slice(&json).ok().and_then(read).ok_or_else(wrong)
    }
}
