//! Who has opened a database: its owner, with the keyring, or a reader, with a grant.
//!
//! A reader sees each manifest as if it had only the granted columns, under a master key of the reader's
//! own. So it runs queries with the owner's code, and has nothing to write with.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use veilql_cryptoboxes::{GrantedKeys, Identity, MasterKey};
use veilql_protocol::Id;
use veilql_protocol::encoding::hexadecimal;
use veilql_protocol::identity::PublicKey;
use veilql_protocol::manifest::{Column, Protection, Table};

use crate::document::Document;
use crate::keyring::{Credential, Keyring, Pin, Unlocked};
use crate::{Error, ErrorKind, Result};

pub(crate) enum Holder {
    Owner(Unlocked),
    Reader(Box<Reader>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct GrantFile {
    pub reader: PublicKey,
    /// For people. The sealed keys have the columns' ids.
    pub columns: String,
    pub pin: String,
    #[serde(with = "hexadecimal")]
    pub keys: Vec<u8>,
}

impl Document for GrantFile {
    const KIND: &str = "grant";
}

impl GrantFile {
    /// What is authenticated with the keys.
    pub fn terms(&self) -> Vec<u8> {
        format!("{} {}", self.pin, self.columns).into_bytes()
    }
}

pub(crate) struct Reader {
    pub keys: GrantedKeys,
    pub master: Arc<MasterKey>,
    /// The column keys, under `master`.
    pub wrapped: BTreeMap<Id, ByteBuf>,
    pub floor: Pin,
    /// The part of the keyring that has the reader's identity.
    pub keyring: Unlocked,
}

impl Reader {
    /// `database` is the one that the store holds.
    pub fn open(
        grant: &Path,
        database: Id,
        keyring: Keyring,
        credential: &Credential,
    ) -> Result<Self> {
        let file = GrantFile::read(grant)?;
        let floor = Pin::parse(&file.pin, database).map_err(|error| error.within("the grant"))?;
        let keyring = keyring.identity(credential)?;
        let identity = Identity::of(&*keyring.current_master()?);
        if identity.public_key() != file.reader {
            return Err(Error::new(
                ErrorKind::Keys,
                "the grant is for another identity than yours",
            ));
        }
        let keys = GrantedKeys::open(&identity, &file.terms(), &file.keys);
        let keys = keys.ok_or_else(|| Error::new(ErrorKind::Keys, "the grant was altered"))?;
        let (master, wrapped) = keys.rewrapped(&identity, database);
        Ok(Self { keys, master: master.into(), wrapped, floor, keyring })
    }

    /// Leaves a table its granted columns, and says whether it has any. With no token keys, a reader
    /// treats them as SEALED.
    pub fn narrow(&self, table: &mut Table) -> Result<bool> {
        let granted = self.keys.tables.iter().find(|it| it.table == table.id);
        let is_granted = |id: &u32| granted.is_some_and(|it| it.columns.contains(id));
        table.columns.retain(|column| is_granted(&column.id));
        table.constraints.retain(|it| it.columns.iter().all(is_granted));
        table.cluster_by = table.cluster_by.iter().copied().take_while(is_granted).collect();
        for Column { protection, key, field, .. } in &mut table.columns {
            if !self.wrapped.contains_key(key) {
                return Err(ended(&format!("{}.{} has a new key", table.name, field.name())));
            }
            if !matches!(protection, Protection::Keywords(_)) {
                *protection = Protection::Sealed;
            }
        }
        Ok(!table.columns.is_empty())
    }
}

pub(super) fn ended(why: &str) -> Error {
    Error::new(ErrorKind::Keys, format!("the grant has ended, or is not for this snapshot: {why}"))
        .with_remedy("ask the owner for a new one")
}
