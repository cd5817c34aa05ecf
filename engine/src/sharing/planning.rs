//! Checks an agreement's terms, and plans its SQL. Every party does so for itself, from the agreement
//! alone, and must get the plan that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use veilql_cryptoboxes::{MasterKey, random_id};
use veilql_dialect::syntax::ParameterTypes;
use veilql_dialect::walk::is_volatile;
use veilql_enclave_ops::job::{Job, Source};
use veilql_enclave_ops::joint::{Plan, settings, values};
use veilql_planner::{Allowed, Guarded, HostShare, Placed, StoredTable, drop_small_groups};
use veilql_protocol::agreement::{self, Agreement, Groups, Parameter, SourceColumn, SourceTable};
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::manifest::{Column, Protection, Table};
use veilql_protocol::{Digest, Id};

use crate::error::OrError;
use crate::options::ENCLAVE_MEMORY_MIB;
use crate::sql::{SqlPlanner, number_parameters, plan_over, result_schema};
use crate::{Error, Result};

pub(super) const MOST_THREADS: u32 = 16;
const LEAST_MEMORY_MIB: u32 = 16;
const RESERVED: [&str; 4] = ["information_schema", "main", "public", "veilql_write"];

pub(super) struct Planned {
    /// A [`Plan`], as CBOR.
    pub bytes: Vec<u8>,
    pub result: SchemaRef,
    /// As `source.table`.
    pub tables_read: BTreeSet<String>,
    /// As `source.table.column`.
    pub columns_read: BTreeSet<String>,
    /// The aggregates that give one subject's own value.
    pub picking: BTreeSet<String>,
}

/// As [`plan`], for an agreement that names its plan already.
pub(super) async fn plan_as_agreed(agreement: &Agreement) -> Result<Planned> {
    let planned = plan(agreement).await?;
    if Digest::of(&planned.bytes).0 != agreement.plan {
        return Err(Error::integrity(
            "the agreement's SQL does not give its plan: it was changed, or proposed with another release",
        ));
    }
    Ok(planned)
}

pub(super) async fn plan(agreement: &Agreement) -> Result<Planned> {
    check(agreement)?;
    let (sql, names) = number_parameters(&agreement.sql)?;
    if !names.iter().eq(agreement.parameters.iter().map(|it| &it.name)) {
        return Err(Error::invalid("the agreement's parameters are not those of its SQL"));
    }
    let types = agreement.parameters.iter().map(|it| data_type(&it.data_type));
    let types = ParameterTypes(types.collect::<Result<_>>()?);
    let tables = agreement.tables().map(|(source, table)| {
        Ok(((source.name.clone(), table.name.clone()), Arc::new(stored(source, table)?) as _))
    });
    let now = humantime::parse_rfc3339(&agreement.proposed).map_err(Error::rejected)?;
    let (plan, state) =
        plan_over(&SqlPlanner::new(1), &sql, tables.collect::<Result<_>>()?, types, now).await?;
    let result = result_schema(&state, &plan)?;
    if is_volatile(&plan) {
        return Err(Error::invalid("with random() or a sample, each run would show other rows"));
    }
    let Guarded { plan, picking } = match &agreement.groups {
        Some(Groups { subjects, at_least }) => {
            drop_small_groups(plan, subjects, *at_least).or_error()?
        }
        None => Guarded { plan, picking: BTreeSet::new() },
    };

    // The tables have no splits, so no key is asked for.
    let (master, none) = (MasterKey::generate(random_id()), BTreeMap::new());
    // A search shows the host how many rows match, which one owner must not learn of another.
    let indexes = agreement.sources.len() == 1;
    let allowed = Allowed { host: HostShare::Nothing, indexes, host_order: false };
    let placed = Placed::new(&plan, &state, master.keys_in(&none), allowed).or_error()?;
    let settings = settings(agreement.threads, agreement.memory_mib);
    let assembled = placed.assemble(&state, master.keys_in(&none), settings).await.or_error()?;
    let Job { plan, shared, mut sources, .. } = assembled.job;
    for source in &mut sources {
        if let Source::Sealed { table, .. } = source {
            let name = &assembled.tables_opened[*table as usize];
            let found =
                (0..).zip(agreement.tables()).find(|(_, (a, b))| table_label(a, b) == *name);
            *table = found.ok_or_else(|| Error::no_table(name))?.0;
        }
    }
    Ok(Planned {
        bytes: to_cbor(&Plan { plan, shared, sources }).or_error()?,
        result,
        tables_read: assembled.tables_read,
        columns_read: assembled.columns_read,
        picking,
    })
}

pub(super) fn table_label(source: &agreement::Source, table: &SourceTable) -> String {
    format!("{}.{}", source.name, table.name)
}

/// Each as `source.table.column`.
pub(super) fn column_labels(agreement: &Agreement) -> impl Iterator<Item = String> {
    agreement.tables().flat_map(|(source, table)| {
        table.columns.iter().map(move |it| format!("{}.{}", table_label(source, table), it.name))
    })
}

fn stored(source: &agreement::Source, table: &SourceTable) -> Result<StoredTable> {
    let column = |it: &SourceColumn| {
        Ok(Column {
            id: it.id,
            field: Arc::new(Field::new(&it.name, data_type(&it.data_type)?, true)),
            max_characters: None,
            key: Id([0; 16]),
            protection: it.keywords.map_or(Protection::Sealed, Protection::Keywords),
            default: None,
        })
    };
    let columns = table.columns.iter().map(column).collect::<Result<_>>()?;
    Ok(StoredTable::unlisted(Table {
        columns,
        ..Table::new(Id([0; 16]), table_label(source, table))
    }))
}

pub(super) fn data_type(name: &str) -> Result<DataType> {
    name.parse().map_err(Error::rejected)
}

pub(super) fn check_source_name(name: &str) -> Result<()> {
    let is_plain = |it: u8| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_';
    let starts_well = name.starts_with(|it: char| it.is_ascii_lowercase());
    if !starts_well || !name.bytes().all(is_plain) || RESERVED.contains(&name) {
        return Err(Error::invalid(format!(
            "a source cannot be named {name:?}: use a word such as north, of letters, digits and _"
        )));
    }
    Ok(())
}

fn check(agreement: &Agreement) -> Result<()> {
    let require = |holds: bool, why: &str| if holds { Ok(()) } else { Err(Error::invalid(why)) };
    let Agreement { sources, recipients, groups, threads, memory_mib, .. } = agreement;
    require(!sources.is_empty(), "an agreement needs a source")?;
    require(!recipients.is_empty(), "an agreement needs a recipient")?;
    sources.iter().try_for_each(|source| check_source_name(&source.name))?;
    require(all_differ(sources.iter().map(|it| &it.name)), "two sources have one name")?;
    let databases = sources.iter().map(|it| it.pin.split(':').next());
    require(all_differ(databases), "two sources are of one database: name all its columns in one")?;
    require(
        all_differ(agreement.tables().map(|(source, table)| table_label(source, table)))
            && all_differ(column_labels(agreement))
            && agreement
                .tables()
                .all(|(_, table)| all_differ(table.columns.iter().map(|it| it.id))),
        "a source lists a table or a column twice",
    )?;
    if let Some(Groups { subjects, at_least }) = groups {
        let is_there = |subject: &String| column_labels(agreement).any(|it| it == *subject);
        let is_sound = *at_least > 1 && !subjects.is_empty() && subjects.iter().all(is_there);
        require(is_sound, "a group size must be 2 or more, and count columns of the sources")?;
    }
    require((1..=MOST_THREADS).contains(threads), "an enclave has from 1 to 16 threads")?;
    let is_usable = (LEAST_MEMORY_MIB..=ENCLAVE_MEMORY_MIB).contains(memory_mib);
    require(is_usable, "an enclave's memory is from 16 to 2048 MiB")?;
    agreement.parameters.iter().try_for_each(check_allowed_values)?;
    // An owner decides by what it is shown. In JSON a line break is an escape.
    let shown = String::from_utf8_lossy(&agreement.to_bytes()).replace(r"\\", "");
    let reorders = |it| matches!(it, '\u{7f}'..='\u{9f}' | '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_plain = !shown.contains(reorders)
        && ![r"\u", r"\b", r"\f", r"\n", r"\r"].iter().any(|it| shown.contains(it));
    require(is_plain, "the agreement has a control character, which could hide a part of it")
}

fn check_allowed_values(parameter: &Parameter) -> Result<()> {
    let alone = [Parameter { one_of: None, ..parameter.clone() }];
    let mut allowed = parameter.one_of.iter().flatten();
    allowed
        .try_for_each(|it| values(&alone, &[(parameter.name.clone(), it.clone())].into()).map(drop))
        .or_error()
}

fn all_differ<T: Ord>(mut items: impl Iterator<Item = T>) -> bool {
    let mut seen = BTreeSet::new();
    items.all(|item| seen.insert(item))
}
