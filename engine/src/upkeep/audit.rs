//! Checks every stored byte that the newest snapshot rests on.

use bytes::Bytes;
use veilql_protocol::Digest;
use veilql_protocol::name::ObjectName;

use crate::error::OrError;
use crate::storage::{Catalog, Snapshot};
use crate::storage::{open_split, tokens_are_whole};
use crate::{Error, Result};

/// What [`Database::verify`](crate::Database::verify) found whole.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Audit {
    pub snapshot: u64,
    pub tables: u64,
    pub rows: u64,
    pub objects: u64,
    pub bytes: u64,
}

/// Goes on past damage, so that the error names all of it.
pub(crate) async fn audit(catalog: &Catalog, snapshot: &Snapshot) -> Result<Audit> {
    let manifest = &snapshot.manifest;
    let audit = Audit { snapshot: manifest.number(), ..Audit::default() };
    let mut auditor = Auditor { catalog, audit, damage: Vec::new() };

    for number in manifest.retention.oldest..=manifest.number() {
        auditor
            .check(ObjectName::Manifest(number), "history", |bytes| {
                Ok(Some(Digest::of(bytes)) == snapshot.digest_of(number))
            })
            .await?;
    }
    let keys = snapshot.keys();
    for table in &manifest.tables {
        auditor.audit.tables += 1;
        auditor.audit.rows += table.rows();
        let owner = format!("table {}", table.name);
        for split in &table.splits {
            auditor
                .check(ObjectName::Sealed(split.id), &owner, |bytes| {
                    Ok(open_split(bytes, table, split, keys)?.is_some())
                })
                .await?;
            if let Some(file) = &split.tokens {
                auditor
                    .check(ObjectName::Tokens(split.id), &owner, |bytes| {
                        Ok(tokens_are_whole(bytes, file))
                    })
                    .await?;
            }
        }
    }
    if auditor.damage.is_empty() {
        Ok(auditor.audit)
    } else {
        Err(Error::integrity(auditor.damage.join("\n")))
    }
}

struct Auditor<'a> {
    catalog: &'a Catalog,
    audit: Audit,
    damage: Vec<String>,
}

impl Auditor<'_> {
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
