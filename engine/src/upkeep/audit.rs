//! Checks every stored byte that the newest snapshot rests on.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use veilql_protocol::Digest;
use veilql_protocol::name::{Directory, ObjectName};

use crate::error::OrError;
use crate::storage::{Catalog, HistoryReader, Snapshot};
use crate::storage::{open_split, tokens_are_whole};
use crate::{Error, ErrorKind, Result};

/// What [`Database::verify`](crate::Database::verify) found whole.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Audit {
    /// The number of the newest commit.
    pub snapshot: u64,
    /// How many tables that has.
    pub tables: u64,
    /// How many rows they have.
    pub rows: u64,
    /// How many of the store's objects were checked.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
}

/// Goes on past damage, so that the error names all of it.
pub(crate) async fn audit(catalog: &Catalog, snapshot: &Snapshot) -> Result<Audit> {
    let manifest = &snapshot.manifest;
    let audit = Audit { snapshot: manifest.number(), ..Audit::default() };
    let mut checker = Checker { catalog, audit, damage: Vec::new() };

    checker.check_manifests(snapshot).await?;
    let keys = snapshot.keys();
    for table in &manifest.tables {
        checker.audit.tables += 1;
        checker.audit.rows += table.rows();
        let owner = format!("table {}", table.name);
        for split in &table.splits {
            checker
                .check(ObjectName::Sealed(split.id), &owner, |bytes| {
                    Ok(open_split(bytes, table, split, keys)?.is_some())
                })
                .await?;
            if let Some(file) = &split.tokens {
                checker
                    .check(ObjectName::Tokens(split.id), &owner, |bytes| {
                        Ok(tokens_are_whole(bytes, file))
                    })
                    .await?;
            }
        }
    }
    if checker.damage.is_empty() {
        Ok(checker.audit)
    } else {
        Err(Error::integrity(checker.damage.join("\n")))
    }
}

struct Checker<'a> {
    catalog: &'a Catalog,
    audit: Audit,
    damage: Vec<String>,
}

impl Checker<'_> {
    /// With their parts and the history, all fetched afresh.
    async fn check_manifests(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (catalog, manifest, mut known) = (self.catalog, &snapshot.manifest, Arc::default());
        let history = HistoryReader::new(catalog.host.clone());
        let mut parts = BTreeSet::from_iter(history.since(&manifest.history, 0).await?.parts);
        for number in manifest.retention.oldest..=manifest.number() {
            let (digest, damaged) = (history.digest_of(snapshot, number).await?, self.damage.len());
            let is_whole = |bytes: &Bytes| Ok(Some(Digest::of(bytes)) == digest);
            self.check(ObjectName::Manifest(number), "history", is_whole).await?;
            if self.damage.len() > damaged {
                continue;
            }
            match catalog.earlier(snapshot, number, Arc::clone(&known)).await {
                Ok(opened) => {
                    parts.extend(opened.parts.ids());
                    known = opened.parts;
                }
                Err(error) if error.kind() == ErrorKind::Integrity => {
                    let found = error.to_string();
                    self.damage.extend((!self.damage.contains(&found)).then_some(found));
                }
                // Its key was forgotten, and so its parts are of no use.
                Err(error) if error.kind() == ErrorKind::Keys => {}
                Err(error) => return Err(error),
            }
        }
        for object in catalog.host.list(Directory::Data).await.or_error()? {
            if matches!(object.name, ObjectName::Part(id) if parts.contains(&id)) {
                self.audit.objects += 1;
                self.audit.bytes += object.bytes;
            }
        }
        Ok(())
    }

    async fn check(
        &mut self,
        name: ObjectName,
        owner: &str,
        is_whole: impl FnOnce(&Bytes) -> Result<bool>,
    ) -> Result<()> {
        match self.catalog.host.get(name).await.or_error()? {
            None => self.damage.push(format!("{name} ({owner}) is missing")),
            Some(bytes) if is_whole(&bytes)? => {
                self.audit.objects += 1;
                self.audit.bytes += bytes.len() as u64;
            }
            Some(_) => self.damage.push(format!("{name} ({owner}) is altered")),
        }
        Ok(())
    }
}
