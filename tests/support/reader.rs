//! A reader of the stored format, from `docs/format.md` alone. The product shows no key's bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use aes::Aes256;
use aes::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};
use aes_gcm_siv::aead::{Aead, Payload};
use aes_gcm_siv::{Aes256GcmSiv, KeyInit};
use argon2::{Algorithm, Argon2, Params, Version};
use ciborium::Value;
use hkdf::Hkdf;
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use sha2::Sha256;
use veilql_protocol::manifest::{ColumnStatistics, Manifest, Split, Table};
use veilql_protocol::parts::{Contents, Root, SplitList, Stored};
use veilql_protocol::{Digest, Id};

use super::{PASSPHRASE, Scratch};

pub type Key = [u8; 32];

const PREAMBLE_BYTES: usize = 10 + 16 + 8 + 32;
const RECORD_BYTES: usize = 56;
const FRAME_BYTES: usize = 65_536;

/// Of the newest manifest.
pub struct Reader {
    pub master: Key,
    /// As format 1 has it: each table with its splits, and nothing in parts.
    pub body: Value,
    pub root: Value,
    database: Vec<u8>,
}

impl Reader {
    pub fn of(scratch: &Scratch) -> Self {
        let stored = std::fs::read(scratch.manifests().last().unwrap()).unwrap();
        let (database, commitment) = (&stored[10..26], &stored[34..PREAMBLE_BYTES]);
        let master = unlock(scratch, database, commitment);
        let (mut signed, mut key) = (&stored[..stored.len() - 32], master);
        if stored[7] >= 2 {
            let signature = signed.split_off(signed.len() - 64..).unwrap();
            let signer = UnparsedPublicKey::new(&ED25519, *signer(&master, database).public_key());
            signer.verify(&Digest::of(signed).0, signature).unwrap();
            key = derive(&master, "manifest key", &[database]);
        }
        let (preamble, sealed) = signed.split_at(PREAMBLE_BYTES);
        let root: Value =
            ciborium::from_reader(&open(&key, "manifest", preamble, sealed)[..]).unwrap();
        let body = if stored[7] >= 2 { joined(scratch, &master, &root) } else { root.clone() };
        Self { master, body, root, database: database.to_vec() }
    }

    /// The keys and tables in the product's own types, for tests that are not about the format.
    pub fn manifest(&self) -> Manifest {
        let (keys, tables) =
            (field(&self.body, "keys").deserialized(), field(&self.body, "tables").deserialized());
        Manifest { keys: keys.unwrap(), tables: tables.unwrap(), ..Manifest::default() }
    }

    /// All that the statistics of the first table have.
    pub fn bounds(&self, scratch: &Scratch) -> Vec<(i128, i128)> {
        let records = self
            .first_lists(scratch)
            .into_iter()
            .flat_map(|list| records(&self.master, &self.body, &list));
        let statistics =
            |record: Vec<u8>| ColumnStatistics::from_bytes(record.first_chunk().unwrap());
        records.filter_map(|record| statistics(record).bounds).collect()
    }

    /// The lengths of the first table's extents, as one who has no column's key sees them.
    pub fn listed_lengths(&self, scratch: &Scratch) -> Vec<u64> {
        let lists = self.first_lists(scratch);
        let columns = lists.iter().flat_map(columns_of);
        columns
            .flat_map(|column| ["length", "footer_length"].map(|it| number(field(column, it))))
            .collect()
    }

    fn first_lists(&self, scratch: &Scratch) -> Vec<Value> {
        let contents = stored_value(scratch, &field(&self.root, "contents").as_array().unwrap()[0]);
        field(&contents, "splits")
            .as_array()
            .unwrap()
            .iter()
            .map(|it| stored_value(scratch, it))
            .collect()
    }

    /// Puts in the newest manifest's place one of format 1, as a holder of the manifest key could make it.
    pub fn replace_unsigned(&self, scratch: &Scratch) {
        let path = scratch.manifests().pop().unwrap();
        let mut stored = std::fs::read(&path).unwrap()[..PREAMBLE_BYTES].to_vec();
        stored[7] = 1;
        let key = derive(&self.master, "manifest key", &[&self.database]);
        stored.extend(seal(&key, "manifest", &stored, &[0x80]));
        stored.extend(Digest::of(&stored).0);
        std::fs::write(path, stored).unwrap();
    }

    /// Stores the newest manifest again with the splits of `manifest`, and forgets the pin.
    pub fn replace(&self, scratch: &Scratch, manifest: &Manifest) {
        self.replace_as(&self.master, scratch, manifest);
    }

    /// The same, signed under `signing_master`.
    pub fn replace_as(&self, signing_master: &Key, scratch: &Scratch, manifest: &Manifest) {
        let path = scratch.manifests().pop().unwrap();
        let mut stored = std::fs::read(&path).unwrap()[..PREAMBLE_BYTES].to_vec();
        let (mut root, mut body) = (self.root.deserialized::<Root>().unwrap(), Vec::new());
        root.contents = manifest.tables.iter().map(|table| self.contents(table)).collect();
        ciborium::into_writer(&root, &mut body).unwrap();
        body.push(0x80);
        let key = derive(&self.master, "manifest key", &[&self.database]);
        stored.extend(seal(&key, "manifest", &stored, &body));
        stored.extend(signer(signing_master, &self.database).sign(&Digest::of(&stored).0).as_ref());
        stored.extend(Digest::of(&stored).0);
        std::fs::write(path, stored).unwrap();
        std::fs::remove_file(scratch.path("state")).unwrap();
    }

    /// With statistics that say nothing.
    fn contents(&self, table: &Table) -> Stored<Contents> {
        let list = |split: &Arc<Split>| {
            let unknown = [&ColumnStatistics::default().to_bytes()[..], &[0; 16]].concat();
            let sealed = |id: Id| {
                (id, seal(&self.key("column key", &id.0), "statistics", &[], &unknown).into())
            };
            let statistics = split.columns.iter().map(|column| sealed(column.key)).collect();
            Stored::Inline(SplitList { splits: vec![Split::clone(split)], statistics })
        };
        let (splits, deleted, batches) =
            (table.splits.iter().map(list).collect(), Vec::new(), Vec::new());
        Stored::Inline(Contents { revision: table.revision, splits, deleted, batches })
    }

    pub fn key(&self, purpose: &str, id: &[u8]) -> Key {
        unwrapped(&self.master, &self.body, purpose, id)
    }

    pub fn extent_key(&self, key: &[u8], table: &[u8], column: Option<u32>, split: &[u8]) -> Key {
        let column = column.map(|id| id.to_be_bytes().to_vec()).unwrap_or_default();
        derive(&self.key("column key", key), "frames", &[&self.database, table, &column, split])
    }

    /// The Parquet files in a sealed split: one for each column, or in format 1 one for all.
    pub fn parquet(&self, scratch: &Scratch, table: &Value, split: &Value) -> Vec<Vec<u8>> {
        let id = bytes(field(split, "id"));
        let stored = std::fs::read(scratch.path(&format!("db/data/{}.sealed", hex::encode(id))));
        let mut stored = stored.unwrap();
        if stored[7] == 1 {
            return vec![self.parquet_of_format_1(&stored, table, split)];
        }
        let tree = field(split, "tree");
        assert_eq!(
            Digest::of(&stored[..number(field(tree, "length"))]).0,
            bytes(field(tree, "root"))
        );
        let (columns, mut end) = (field(split, "columns").as_array().unwrap(), 10);
        let mut extent = |column: &Value, length: &str| {
            let (start, length) = (end, number(field(column, length)));
            end += padded(length);
            let (key, own) = (bytes(field(column, "key")), number(field(column, "column")));
            let key = self.extent_key(key, bytes(field(table, "id")), Some(own), id);
            apply_stream(&key, start, &mut stored[start..end]);
            stored[start..start + length].to_vec()
        };
        let footers = Vec::from_iter(columns.iter().map(|column| extent(column, "footer_length")));
        let file = |(column, footer)| [b"PAR1".to_vec(), extent(column, "length"), footer].concat();
        columns.iter().zip(footers).map(file).collect()
    }

    fn parquet_of_format_1(&self, stored: &[u8], table: &Value, split: &Value) -> Vec<u8> {
        let id = bytes(field(split, "id"));
        let (header, mut rest) = stored.split_at(10);
        let mut extent = |key, column, length| {
            let key = self.extent_key(bytes(key), bytes(field(table, "id")), column, id);
            let length: usize = number(length);
            let aad = &[header, &(length as u64).to_be_bytes()].concat();
            let mut plain = Vec::new();
            for frame in 0_u128.. {
                let size = FRAME_BYTES.min(padded(length) - plain.len());
                if size == 0 {
                    break;
                }
                let nonce: [u8; 12] = frame.to_be_bytes()[4..].try_into().unwrap();
                let payload = Payload { msg: rest.split_off(..size + 16).unwrap(), aad };
                plain.extend(
                    Aes256GcmSiv::new(&key.into()).decrypt(&nonce.into(), payload).unwrap(),
                );
            }
            plain[..length].to_vec()
        };
        let footer = extent(field(split, "footer_key"), None, field(split, "footer_length"));
        let columns = field(split, "columns").as_array().unwrap().iter().flat_map(|it| {
            extent(field(it, "key"), Some(number(field(it, "column"))), field(it, "length"))
        });
        b"PAR1".iter().copied().chain(columns).chain(footer).collect()
    }
}

fn joined(scratch: &Scratch, master: &Key, root: &Value) -> Value {
    let stored = stored_value(scratch, field(root, "schema"));
    let mut schema = stored.clone().into_map().unwrap();
    let tables = schema.iter_mut().find(|(key, _)| key.as_text() == Some("tables")).unwrap();
    let contents = field(root, "contents").as_array().unwrap();
    for (table, contents) in tables.1.as_array_mut().unwrap().iter_mut().zip(contents) {
        let runs = field(&stored_value(scratch, contents), "splits").as_array().unwrap().clone();
        let splits = |run| exact_splits(master, &stored, &stored_value(scratch, run));
        table
            .as_map_mut()
            .unwrap()
            .push(("splits".into(), Value::Array(runs.iter().flat_map(splits).collect())));
    }
    Value::Map(schema)
}

fn unwrapped(master: &Key, schema: &Value, purpose: &str, id: &[u8]) -> Key {
    let mut keys = field(schema, "keys").as_map().unwrap().iter();
    let (_, wrapped) = keys.find(|(own, _)| bytes(own) == id).unwrap();
    open(master, purpose, id, bytes(wrapped)).try_into().unwrap()
}

fn columns_of(list: &Value) -> impl Iterator<Item = &Value> {
    let splits = field(list, "splits").as_array().unwrap().iter();
    splits.flat_map(|split| field(split, "columns").as_array().unwrap())
}

/// That of each column of each split in the list.
fn records(master: &Key, schema: &Value, list: &Value) -> Vec<Vec<u8>> {
    let opened = |(id, sealed): &(Value, Value)| {
        let key = unwrapped(master, schema, "column key", bytes(id));
        (bytes(id).to_vec(), open(&key, "statistics", &[], bytes(sealed)))
    };
    let mut all =
        BTreeMap::from_iter(field(list, "statistics").as_map().unwrap().iter().map(opened));
    let next =
        |column| all.get_mut(bytes(field(column, "key"))).unwrap().drain(..RECORD_BYTES).collect();
    columns_of(list).map(next).collect()
}

/// The splits of a list, with their extents' exact lengths.
fn exact_splits(master: &Key, schema: &Value, list: &Value) -> Vec<Value> {
    let (mut splits, mut records) = (
        field(list, "splits").as_array().unwrap().clone(),
        records(master, schema, list).into_iter(),
    );
    let entries = splits.iter_mut().flat_map(|split| split.as_map_mut().unwrap());
    for (_, columns) in entries.filter(|(name, _)| name.as_text() == Some("columns")) {
        for (column, record) in columns.as_array_mut().unwrap().iter_mut().zip(&mut records) {
            for (name, length) in
                column.as_map_mut().unwrap().iter_mut().filter(|it| it.1.is_integer())
            {
                let at =
                    ["length", "footer_length"].iter().position(|it| name.as_text() == Some(it));
                let padding = at.map_or(0, |at| u64::from_be_bytes(record[40..].as_chunks().0[at]));
                *length = (number::<u64>(length) - padding).into();
            }
        }
    }
    splits
}

/// What is either inline or in a part.
fn stored_value(scratch: &Scratch, stored: &Value) -> Value {
    let (kind, value) = &stored.as_map().unwrap()[0];
    if kind.as_text() == Some("inline") {
        return value.clone();
    }
    let (id, key) = (bytes(field(value, "id")), bytes(field(value, "key")).try_into().unwrap());
    let object = std::fs::read(scratch.path(&format!("db/data/{}.part", hex::encode(id)))).unwrap();
    assert_eq!(Digest::of(&object).0, bytes(field(value, "digest")));
    ciborium::from_reader(&open(key, "part", id, &object[10..])[..]).unwrap()
}

/// Encrypts or decrypts the bytes that start at `position` in a sealed split.
pub fn apply_stream(extent_key: &Key, position: usize, bytes: &mut [u8]) {
    let key = derive(extent_key, "stream", &[]);
    let mut stream = ctr::Ctr128BE::<Aes256>::new(&key.into(), &[0; 16].into());
    stream.seek(position);
    stream.apply_keystream(bytes);
}

fn signer(master: &Key, database: &[u8]) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&derive(master, "manifest signer", &[database])).unwrap()
}

pub fn field<'a>(map: &'a Value, name: &str) -> &'a Value {
    &map.as_map().unwrap().iter().find(|(key, _)| key.as_text() == Some(name)).unwrap().1
}

fn bytes(value: &Value) -> &[u8] {
    value.as_bytes().unwrap()
}

fn number<T: TryFrom<i128>>(value: &Value) -> T {
    i128::from(value.as_integer().unwrap()).try_into().ok().unwrap()
}

fn padded(length: usize) -> usize {
    let exponent = length.max(256).ilog2();
    length.max(256).next_multiple_of(1 << (exponent - exponent.ilog2() - 1))
}

/// Through the first slot.
fn unlock(scratch: &Scratch, database: &[u8], commitment: &[u8]) -> Key {
    let keyring = std::fs::read(scratch.path("keyring")).unwrap();
    let keyring: serde_json::Value = serde_json::from_slice(&keyring).unwrap();
    let entry = &keyring["databases"][hex::encode(database)];
    let (slot, decoded) =
        (&entry["slots"][0], |it: &serde_json::Value| hex::decode(it.as_str().unwrap()).unwrap());
    let [memory, passes, lanes] = ["memory_kib", "passes", "lanes"]
        .map(|name| u32::try_from(slot["argon2id"][name].as_u64().unwrap()).unwrap());
    let cost = Params::new(memory, passes, lanes, None).unwrap();
    let (argon, mut seed) = (Argon2::new(Algorithm::Argon2id, Version::V0x13, cost), [0; 32]);
    let salt = decoded(&slot["argon2id"]["salt"]);
    argon.hash_password_into(PASSPHRASE.as_bytes(), &salt, &mut seed).unwrap();

    let mut keys = entry["keys"].as_array().unwrap().iter();
    let key = keys.find(|key| decoded(&key["commitment"]) == commitment).unwrap();
    let wrapped = decoded(&key["wrapped"][slot["name"].as_str().unwrap()]);
    let open = |info: &str| {
        hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, X25519>(
            &OpModeR::Base,
            &X25519::derive_keypair(&seed).0,
            &Deserializable::from_bytes(&wrapped[..32]).unwrap(),
            info.as_bytes(),
            &wrapped[32..],
            database,
        )
    };
    let master = open("VeilQL 2 slot").or_else(|_| open("VeilQL 1 slot"));
    let master = master.unwrap().try_into().unwrap();
    assert_eq!(derive(&master, "commitment", &[database]), commitment);
    master
}

fn derive(key: &Key, purpose: &str, context: &[&[u8]]) -> Key {
    let parts = [purpose.as_bytes()].into_iter().chain(context.iter().copied());
    let info = parts.flat_map(|part| [&(part.len() as u64).to_be_bytes(), part].concat());
    let (hkdf, mut derived) = (Hkdf::<Sha256>::new(Some(b"VeilQL 1"), key), [0; 32]);
    hkdf.expand(&info.collect::<Vec<_>>(), &mut derived).unwrap();
    derived
}

fn seal(key: &Key, purpose: &str, aad: &[u8], msg: &[u8]) -> Vec<u8> {
    let salt = [7; 32];
    let cipher = Aes256GcmSiv::new(&derive(key, purpose, &[&salt]).into());
    [&salt[..], &cipher.encrypt(&[0; 12].into(), Payload { msg, aad }).unwrap()].concat()
}

fn open(key: &Key, purpose: &str, aad: &[u8], sealed: &[u8]) -> Vec<u8> {
    let (salt, msg) = sealed.split_at(32);
    let cipher = Aes256GcmSiv::new(&derive(key, purpose, &[salt]).into());
    cipher.decrypt(&[0; 12].into(), Payload { msg, aad }).unwrap()
}
