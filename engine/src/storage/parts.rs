//! Cuts a manifest into a root and parts, and puts it together again. A part that the snapshot before
//! had is neither stored nor fetched a second time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use veilql_cryptoboxes::parts::{open_part, open_splits, seal_part, seal_splits};
use veilql_cryptoboxes::{Keys, MasterKey};
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::host::Host;
use veilql_protocol::manifest::{Manifest, Split, Table};
use veilql_protocol::name::ObjectName;
use veilql_protocol::parts::{self, Contents, PartRef, Root, Schema, SplitList, Stored, ends_run};
use veilql_protocol::{Digest, Id};

use super::holder::Reader;
use crate::error::OrError;
use crate::{Error, Result};

/// Anything smaller stays where it is named.
const LEAST_PART_BYTES: usize = 1 << 10;
const DELETED_PER_RUN: usize = 256;
pub(super) const PARTS_AT_ONCE: usize = 32;

/// How one snapshot is stored, its history aside.
#[derive(Default)]
pub(crate) struct Parts {
    /// By the names that [`parts::runs`] gives.
    runs: BTreeMap<Digest, Arc<Run>>,
    /// By the hash of their CBOR.
    others: BTreeMap<Digest, (PartRef, Bytes)>,
}

struct Run {
    stored: Stored<SplitList>,
    splits: Vec<Arc<Split>>,
}

impl Parts {
    pub fn ids(&self) -> impl Iterator<Item = Id> {
        let runs = self.runs.values().filter_map(|run| run.stored.part());
        runs.chain(self.others.values().map(|(part, _)| part)).map(|part| part.id)
    }

    fn stored_runs(&self, names: impl Iterator<Item = Digest>) -> Arc<BTreeMap<Digest, PartRef>> {
        let part = |name| Some((name, self.runs.get(&name)?.stored.part()?.clone()));
        Arc::new(names.filter_map(part).collect())
    }
}

pub(super) struct PartWriter<'a> {
    pub base: &'a Parts,
    pub next_id: &'a (dyn Fn() -> Id + Sync),
    pub parts: Parts,
    /// Those that the store does not have yet.
    pub objects: Vec<(ObjectName, Bytes)>,
}

impl PartWriter<'_> {
    /// Also tells the tables where their splits are listed.
    pub fn root(&mut self, manifest: &mut Manifest, master: &MasterKey) -> Result<Root> {
        let Manifest { history, keys, tables, views, rotation, retention, policy, readers } =
            manifest;
        let definitions = tables.iter().map(Table::definition).collect();
        let schema = Schema {
            keys: keys.clone(),
            tables: definitions,
            views: views.clone(),
            readers: readers.clone(),
        };
        let contents = tables.iter_mut().map(|table| self.contents(table, master.keys_in(keys)));
        Ok(Root {
            contents: contents.collect::<Result<_>>()?,
            schema: self.shared(schema)?,
            history: history.clone(),
            rotation: rotation.clone(),
            retention: retention.clone(),
            policy: policy.clone(),
        })
    }

    pub fn new_part(&mut self, cbor: &[u8]) -> PartRef {
        let (part, stored) = seal_part((self.next_id)(), cbor);
        self.objects.push((ObjectName::Part(part.id), stored.into()));
        part
    }

    fn contents(&mut self, table: &mut Table, keys: Keys) -> Result<Stored<Contents>> {
        let runs = Vec::from_iter(parts::runs(&table.splits));
        let splits = runs.iter().map(|(name, splits)| self.run(*name, splits, keys));
        let splits = splits.collect::<Result<_>>()?;
        table.stored_runs = self.parts.stored_runs(runs.iter().map(|(name, _)| *name));

        let deleted = table.deleted.chunks(DELETED_PER_RUN).map(|rows| {
            let bytes =
                rows.iter().flat_map(|(split, row)| split.0.into_iter().chain(row.to_be_bytes()));
            self.shared(ByteBuf::from(Vec::from_iter(bytes)))
        });
        let deleted = deleted.collect::<Result<_>>()?;
        let batch = |id: &String| (id.clone(), table.batch_digests.get(id).copied());
        let batches = Vec::from_iter(table.batches.iter().map(batch));
        let batches = batches.split_inclusive(|(id, _)| ends_run(&Digest::of(id.as_bytes()).0));
        let batches = batches.map(|run| self.shared(run.to_vec())).collect::<Result<_>>()?;
        self.shared(Contents { revision: table.revision, splits, deleted, batches })
    }

    fn run(
        &mut self,
        name: Digest,
        splits: &[Arc<Split>],
        keys: Keys,
    ) -> Result<Stored<SplitList>> {
        let run = match self.base.runs.get(&name) {
            Some(run) => run.clone(),
            None => {
                let ids = splits.iter().flat_map(|split| &split.columns).map(|it| it.key);
                let list = seal_splits(splits, &keys.column_keys(ids).or_error()?);
                let stored = match to_cbor(&list).or_error()? {
                    cbor if cbor.len() < LEAST_PART_BYTES => Stored::Inline(list),
                    cbor => Stored::Part(self.new_part(&cbor)),
                };
                Arc::new(Run { stored, splits: splits.to_vec() })
            }
        };
        Ok(self.parts.runs.entry(name).or_insert(run).stored.clone())
    }

    fn shared<T: Serialize>(&mut self, value: T) -> Result<Stored<T>> {
        let cbor = to_cbor(&value).or_error()?;
        if cbor.len() < LEAST_PART_BYTES {
            return Ok(Stored::Inline(value));
        }
        let name = Digest::of(&cbor);
        let known = self.parts.others.get(&name).or(self.base.others.get(&name)).cloned();
        let known = known.unwrap_or_else(|| (self.new_part(&cbor), cbor.into()));
        Ok(Stored::Part(self.parts.others.entry(name).or_insert(known).0.clone()))
    }
}

/// A part's CBOR.
pub(super) async fn fetch(host: &dyn Host, part: &PartRef) -> Result<Bytes> {
    let name = ObjectName::Part(part.id);
    let stored = host.get(name).await.or_error()?;
    let stored = stored.ok_or_else(|| Error::integrity(format!("{name} is missing")))?;
    Ok(open_part(part, &stored).or_error()?.into())
}

pub(super) struct PartReader<'a> {
    host: &'a dyn Host,
    /// By the hashes of the stored parts.
    cbor: HashMap<[u8; 32], Bytes>,
    runs: HashMap<[u8; 32], Arc<Run>>,
    parts: Parts,
}

impl<'a> PartReader<'a> {
    pub fn new(host: &'a dyn Host, known: &Parts) -> Self {
        let cbor = known.others.values().map(|(part, cbor)| (part.digest.0, cbor.clone()));
        let runs =
            known.runs.values().filter_map(|it| Some((it.stored.part()?.digest.0, it.clone())));
        Self { host, cbor: cbor.collect(), runs: runs.collect(), parts: Parts::default() }
    }

    pub async fn manifest(
        mut self,
        root: Root,
        master: &MasterKey,
        reader: Option<&Reader>,
    ) -> Result<(Manifest, Parts)> {
        let Root { history, rotation, retention, policy, schema, contents } = root;
        self.fetch(contents.iter().filter_map(Stored::part).chain(schema.part()).collect()).await?;
        let Schema { mut keys, mut tables, mut views, mut readers } = self.value(schema)?;
        let mut contents =
            contents.into_iter().map(|it| self.value(it)).collect::<Result<Vec<_>>>()?;
        if contents.len() != tables.len() {
            return Err(Error::integrity("a manifest lacks a table's contents"));
        }
        if let Some(reader) = reader {
            let mut granted = Vec::new();
            for (mut table, contents) in tables.into_iter().zip(contents) {
                granted.extend(reader.narrow(&mut table)?.then_some((table, contents)));
            }
            (tables, contents) = granted.into_iter().unzip();
            (keys, views, readers) = (reader.wrapped.clone(), Vec::new(), BTreeMap::new());
        }
        let mut lists = Vec::new();
        for Contents { splits, deleted, batches, .. } in &contents {
            lists.extend(splits.iter().filter_map(Stored::part));
            lists.extend(deleted.iter().filter_map(Stored::part));
            lists.extend(batches.iter().filter_map(Stored::part));
        }
        self.fetch(lists).await?;
        for (table, contents) in tables.iter_mut().zip(contents) {
            self.fill(table, contents, master.keys_in(&keys))?;
        }
        Ok((
            Manifest { history, keys, tables, views, rotation, retention, policy, readers },
            self.parts,
        ))
    }

    async fn fetch(&mut self, mut parts: Vec<&PartRef>) -> Result<()> {
        parts.retain(|it| {
            !self.cbor.contains_key(&it.digest.0) && !self.runs.contains_key(&it.digest.0)
        });
        let each = Vec::from_iter(parts.iter().map(|part| fetch(self.host, part)));
        let fetched: Vec<_> = stream::iter(each).buffered(PARTS_AT_ONCE).try_collect().await?;
        self.cbor.extend(parts.iter().map(|part| part.digest.0).zip(fetched));
        Ok(())
    }

    fn fill(&mut self, table: &mut Table, contents: Contents, keys: Keys) -> Result<()> {
        let mut names = Vec::new();
        for stored in contents.splits {
            let run = self.run(stored, keys)?;
            table.splits.extend_from_slice(&run.splits);
            names.push(parts::name_of(&run.splits));
            self.parts.runs.insert(parts::name_of(&run.splits), run);
        }
        for stored in contents.deleted {
            let row = |bytes: &[u8; 20]| {
                Some((Id(*bytes.first_chunk()?), u32::from_be_bytes(*bytes.last_chunk()?)))
            };
            table.deleted.extend(self.value(stored)?.as_chunks().0.iter().filter_map(row));
        }
        for stored in contents.batches {
            for (id, digest) in self.value(stored)? {
                table.batch_digests.extend(digest.map(|digest| (id.clone(), digest)));
                table.batches.insert(id);
            }
        }
        (table.revision, table.stored_runs) =
            (contents.revision, self.parts.stored_runs(names.into_iter()));
        Ok(())
    }

    fn run(&mut self, stored: Stored<SplitList>, keys: Keys) -> Result<Arc<Run>> {
        let list: SplitList = match &stored {
            Stored::Inline(list) => list.clone(),
            Stored::Part(part) => match self.runs.get(&part.digest.0) {
                Some(run) => return Ok(run.clone()),
                None => {
                    from_cbor(&self.cbor.remove(&part.digest.0).unwrap_or_default()).or_error()?
                }
            },
        };
        let ids = list.splits.iter().flat_map(|split| &split.columns).map(|column| column.key);
        let keys = keys.column_keys(ids.filter(|id| keys.has(*id))).or_error()?;
        Ok(Arc::new(Run { stored, splits: open_splits(list, &keys).or_error()? }))
    }

    fn value<T: DeserializeOwned>(&mut self, stored: Stored<T>) -> Result<T> {
        let part = match stored {
            Stored::Inline(value) => return Ok(value),
            Stored::Part(part) => part,
        };
        let cbor = &self.cbor[&part.digest.0];
        self.parts.others.insert(Digest::of(cbor), (part, cbor.clone()));
        from_cbor(cbor).or_error()
    }
}
