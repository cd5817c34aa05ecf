//! The keys that a reader is granted: some columns', and the one that opens manifests. It has none
//! that signs, and no token key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::identity::PublicKey;
use veilql_protocol::layout::Format;
use veilql_protocol::manifest::Columns;
use veilql_protocol::{Fault, Id};
use zeroize::Zeroizing;

use crate::keys::COLUMN_KEY;
use crate::parts::ColumnKeys;
use crate::slot::seal_to;
use crate::{Identity, ManifestKey, MasterKey};

const INFO: &[u8] = b"VeilQL 2 grant";

#[derive(Serialize, Deserialize)]
pub struct GrantedKeys {
    pub manifests: ManifestKey,
    pub tables: Vec<Columns>,
    columns: ColumnKeys,
}

impl GrantedKeys {
    pub fn new(master: &MasterKey, tables: Vec<Columns>, columns: ColumnKeys) -> Self {
        Self { manifests: master.manifest_key(Format::NEWEST), tables, columns }
    }

    /// `terms` is authenticated with them.
    pub fn seal(&self, reader: &PublicKey, terms: &[u8]) -> Result<Vec<u8>, Fault> {
        let sealed = seal_to(&reader.receiving, INFO, terms, &Zeroizing::new(to_cbor(self)?));
        sealed.ok_or_else(|| Fault::integrity("that public key is unusable"))
    }

    pub fn open(reader: &Identity, terms: &[u8], sealed: &[u8]) -> Option<Self> {
        from_cbor(&reader.receiving.open_as(INFO, terms, sealed)?).ok()
    }

    /// A master key that is the reader's alone, with the column keys wrapped under it. With these a
    /// reader plans and runs queries as an owner does.
    pub fn rewrapped(&self, reader: &Identity, database: Id) -> (MasterKey, BTreeMap<Id, ByteBuf>) {
        let secret = reader.secret.derive("reader's master key", &[&database.0]);
        let wrap = |id: &Id, key: &[u8]| secret.seal_once(COLUMN_KEY, &id.0, key).into();
        let wrapped = self.columns.iter().map(|(id, key)| (*id, wrap(id, &key.secret.0))).collect();
        (MasterKey { secret, database }, wrapped)
    }
}
