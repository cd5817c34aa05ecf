//! What an owner offers to an agreement, and the input to the enclave that this commits it to.

use std::collections::BTreeSet;
use std::sync::Arc;

use veilql_cryptoboxes::joint::commitment;
use veilql_dialect::syntax::parse_name;
use veilql_enclave_ops::job::OpenedTable;
use veilql_enclave_ops::joint::{Input, settings};
use veilql_protocol::agreement::{self, SourceColumn, SourceTable};
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::manifest::{Column, Protection, Rule, Table};
use zeroize::Zeroizing;

use super::{PublicKey, columns, planning};
use crate::Result;
use crate::document::{Document, document};
use crate::engine::Engine;
use crate::error::OrError;
use crate::runtime::{self, Pending};
use crate::storage::Snapshot;

/// Some columns of one owner's database, at one commit. It has names and types, and no key or value.
#[derive(Clone, Debug)]
pub struct Source(pub(super) agreement::Source);

document!(Source);

impl Document for agreement::Source {
    const KIND: &str = "source";
}

impl Source {
    /// The schema in which an agreement's SQL finds its tables.
    pub fn name(&self) -> &str {
        &self.0.name
    }
}

pub(crate) fn source(
    engine: Arc<Engine>,
    owner: PublicKey,
    name: &str,
    text: &str,
) -> Pending<Source> {
    let (name, text) = (parse_name(name), text.to_owned());
    runtime::run(async move {
        planning::check_source_name(&name)?;
        engine.catalog.keyring()?;
        let (snapshot, mut chosen) = (engine.catalog.snapshot().await?, Vec::new());
        columns::add(&text, &snapshot.manifest, &mut chosen)?;
        let (tables, input) = offered(&snapshot, &columns::tables(&chosen, &snapshot.manifest))?;
        Ok(Source(agreement::Source {
            name,
            owner: owner.0,
            store: engine.catalog.pins.address().to_owned(),
            pin: snapshot.pin().text(engine.catalog.database()),
            tables,
            commitment: commitment(&input),
        }))
    })
}

/// How a source lists `tables`, and its [`Input`]. Both are the same each time.
pub(super) fn offered(
    snapshot: &Snapshot,
    tables: &[Table],
) -> Result<(Vec<SourceTable>, Zeroizing<Vec<u8>>)> {
    columns::check_format(tables)?;
    let has_indexes = !snapshot.manifest.policy.contains(&Rule::NoPruning);
    let (mut listed, mut input) = (Vec::new(), Input::new());
    for table in tables {
        let column = |Column { id, field, protection, .. }: &Column| SourceColumn {
            name: field.name().clone(),
            data_type: field.data_type().to_string(),
            id: *id,
            keywords: match protection {
                Protection::Keywords(encoding) if has_indexes => Some(*encoding),
                _ => None,
            },
        };
        let columns = Vec::from_iter(table.columns.iter().map(column));
        let opened = OpenedTable {
            definition: table.definition(),
            columns: columns.iter().map(|column| column.id).collect(),
            searched: columns.iter().filter(|it| it.keywords.is_some()).map(|it| it.id).collect(),
            selected: BTreeSet::new(),
            keys: snapshot.keys().column_keys(columns::key_ids(table)).or_error()?,
            deleted: table.deleted_by_split(),
        };
        let splits = table.splits.iter().map(|split| opened.split(split, settings(1, 0)));
        input.push(splits.collect::<Result<_, _>>().or_error()?);
        listed.push(SourceTable { name: table.name.clone(), columns });
    }
    Ok((listed, to_cbor(&input).or_error()?.into()))
}
