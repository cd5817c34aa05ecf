//! Loads files and Arrow batches into a table, by column name.

mod batch;
mod upsert;

use std::sync::Arc;

use arrow::datatypes::Field;
use veilql_dialect::syntax::sql_type;
use veilql_files::read::{HAS_DEFAULT, Input, ReadOptions, Rejects, expand, position_of};
use veilql_protocol::manifest::{Column, Table};

use super::insert::spooled;
use super::keys::NewKeys;
use super::rules::Rules;
use super::{Context, Query, repeats, rows_for};
use crate::sql::definition::{ColumnDefinition, Declared, TableDefinition, check_new_name};
use crate::sql::parse::{Existing, Load, LoadMode, LoadOptions};
use crate::storage::{Note, Rows};
use crate::transaction::{DryRun, Transaction};
use crate::{Answer, Error, Result, runtime};
use batch::Batch;
use upsert::upsert;

pub(super) async fn load(
    context: &Context<'_>,
    transaction: &mut Transaction,
    load: Load,
) -> Result<Answer> {
    let (batch, Load { table: name, mut input, options, existing, .. }) = (load.batch(), load);
    options.check()?;
    let (engine, before) = (context.engine, transaction.manifest().clone());
    if before.view(&name).is_some() {
        return Err(Error::not_a_table(&name));
    }
    let is_new = before.table(&name).is_none();
    match existing {
        Existing::Required if is_new => Err(Error::no_table(&name)),
        Existing::Refused => check_new_name(&name, &before),
        _ if is_new && options.mode == LoadMode::Upsert => {
            let names = before.tables.iter().map(|table| table.name.as_str());
            let error = Error::invalid(format!("there is no table {name} to upsert into"));
            Err((error.with_remedy("a load without option `mode` creates one"))
                .suggesting(&name, names.filter(|name| context.role().lists(name))))
        }
        _ if options.is_temporary && before.table(&name).is_some_and(|it| !it.is_temporary) => {
            Err(Error::invalid(format!("table {name} exists already, and is not temporary")))
        }
        _ => Ok(()),
    }?;
    // A job may remove its files once they are loaded.
    if let Some(batch) = batch.as_ref().filter(|it| it.is_in(&before) && input.is_gone()) {
        return Ok(batch.skipped(engine, &before));
    }
    if let Some(rejects) = &options.rejects {
        let inputs =
            if let Input::Files(patterns, _) = &input { expand(patterns)? } else { vec![] };
        engine.own_files.check_output(rejects, &inputs)?;
    }
    if let Some(batch) = &batch {
        let (contents, progress) = (batch.contents.clone(), options.progress.clone());
        input = runtime::blocking(move || Ok(input.hashed_into(contents, &progress)?)).await?;
        if batch.recorded(&before).is_some() {
            runtime::blocking(move || Ok(input.discard()?)).await?;
            return batch.repeat(engine, &before);
        }
    }
    if options.is_dry_run {
        let has_keys =
            before.table(&name).is_some_and(|table| table.unique_keys().next().is_some());
        let is_queried = has_keys || options.mode == LoadMode::Upsert;
        transaction.dry_run = Some(if is_queried { DryRun::Keeping } else { DryRun::Discarding });
    } else if !before.table(&name).map_or(options.is_temporary, |table| table.is_temporary) {
        transaction.claim().await?;
    }
    let note = fill(context, transaction, &name, input, &options, batch.as_ref()).await?;
    let mut answer = transaction.end_statement(note).await?;
    if options.is_dry_run {
        transaction.undo(before);
        let rows = answer.rows_written.replace(0).unwrap_or_default();
        answer
            .notices
            .push(format!("dry run, so nothing was changed; rows that would be written: {rows}"));
    }
    Ok(answer)
}

async fn fill(
    context: &Context<'_>,
    transaction: &mut Transaction,
    name: &str,
    input: Input,
    options: &LoadOptions,
    batch: Option<&Batch>,
) -> Result<Note> {
    let is_new = transaction.table(name).is_err();
    let (mut rows, rejects, keys) = read(context, transaction, name, input, options).await?;
    if let Some(batch) = batch.filter(|batch| batch.is_in(transaction.manifest())) {
        return batch.confirm(transaction, rows).await;
    }
    let mut superseded = None;
    if options.last_wins {
        let (query, memory) = (Query::within(context, transaction)?, transaction.memory_bytes);
        let (table, key) = (query.table(name)?, key_of(query.table(name)?, options)?);
        let (_, all) =
            spooled(&query, table.columns.iter().map(|it| Field::clone(&it.field)).collect(), rows)
                .await?;
        superseded = Some(all.num_rows());
        rows = runtime::blocking(move || repeats::last_of_each(&all, key, memory)).await?;
    }
    let deleted = if options.mode == LoadMode::Replace { transaction.clear(name)? } else { 0 };
    let (verb, rows) = match options.mode {
        LoadMode::Append => ("append to", transaction.append(name, rows).await?),
        LoadMode::Replace => ("replace the rows of", transaction.append(name, rows).await?),
        LoadMode::Upsert => {
            let key = key_of(transaction.table(name)?, options)?;
            ("upsert into", upsert(context, transaction, name, rows, &key).await?)
        }
    };
    keys.check(context, transaction, name).await?;
    let superseded = superseded.map_or(0, |all| all - rows);
    transaction.notices.extend(
        (superseded > 0)
            .then(|| format!("rows left out for a later one with their key: {superseded}")),
    );
    transaction.notices.extend(rejects.finish(rows + superseded, options.reject_limit(deleted))?);
    // As a failed export would have it.
    if rows == 0 && deleted > 0 {
        let error = format!("the input has no rows, so a replace would leave {name} empty");
        return Err(Error::invalid(error).with_remedy("TRUNCATE empties a table"));
    }
    if let Some(batch) = batch {
        batch.record(transaction.table_mut(name)?);
    }
    let label = batch.map(Batch::label).unwrap_or_default();
    Ok(Note::of_rows(
        format!("{} {name}{label}", if is_new { "load new table" } else { verb }),
        rows,
    ))
}

/// The positions of the columns by which the load matches rows.
fn key_of(table: &Table, options: &LoadOptions) -> Result<Vec<usize>> {
    let mut positions = Vec::new();
    for given in &options.key {
        let position = position_of(given, table.columns.iter().map(|it| it.field.name().as_str()));
        let position = position.ok_or_else(|| Error::no_column(&table.name, given))?;
        positions.extend((!positions.contains(&position)).then_some(position));
    }
    match table.primary_key() {
        _ if !positions.is_empty() => Ok(positions),
        Some(key) => Ok(table.positions(&key.columns)),
        None => Err(Error::invalid(format!(
            "table {} has no primary key, so the load needs option `key`",
            table.name
        ))),
    }
}

/// The input's rows in the columns of the table, which is created if need be.
async fn read(
    context: &Context<'_>,
    transaction: &mut Transaction,
    name: &str,
    input: Input,
    options: &LoadOptions,
) -> Result<(Rows, Rejects, Arc<NewKeys>)> {
    let mut reading = ReadOptions::parse(&options.reading)?;
    reading.progress = options.progress.clone();
    transaction.table(name).iter().try_for_each(|table| reading.remember(&table.spelling))?;
    let field = |column: &Column| {
        let marks = column.default.iter().map(|_| (HAS_DEFAULT.to_owned(), String::new()));
        Field::clone(&column.field).with_metadata(marks.collect())
    };
    let existing =
        transaction.table(name).ok().map(|it| Vec::from_iter(it.columns.iter().map(field)));
    let is_new = existing.is_none();
    let surveyed =
        runtime::blocking(move || Ok(input.survey(&reading, existing.as_deref())?)).await?;
    transaction.notices = surveyed.notices();
    if is_new {
        create(context, transaction, definition(name, surveyed.fields(), options)?)?;
    }
    let (remembered, spelling) = (&mut transaction.table_mut(name)?.spelling, surveyed.spelling());
    // A century belongs to its pattern.
    remembered.retain(|option, _| option != "century" || !spelling.contains_key("date_format"));
    remembered.extend(spelling);
    let query = Query::within(context, transaction)?;
    let table = query.table(name)?;
    check_protections(table, options)?;

    let rejects = options.rejects.as_deref().map_or(Ok(Rejects::default()), Rejects::to_file)?;
    let keys =
        Arc::new(NewKeys::new(table, &Vec::from_iter(0..table.columns.len()), query.held_bytes()));
    let rules = Arc::new(Rules::of(table, &query.state).await?);
    let rows = rows_for(table, surveyed, |target| {
        (target.needs_all, target.rejects) = (options.mode == LoadMode::Upsert, rejects.clone());
        target.rules = Some(rules);
        target.lines = keys.is_needed().then(|| keys.lines.clone());
    });
    let (progress, noted) = (options.progress.clone(), keys.clone());
    progress.begin_again();
    let rows = rows.map(move |columns| {
        let columns = columns?;
        progress.add_rows(columns[0].len());
        noted.add(&columns).map(|()| columns)
    });
    Ok((Box::new(rows), rejects, keys))
}

fn create(context: &Context, transaction: &mut Transaction, table: TableDefinition) -> Result<()> {
    let (master, role) = (transaction.master(), context.role());
    table.add_to(transaction.manifest_mut(), &master, role)?;
    let described = transaction.table(&table.name)?.columns.iter().map(|column| {
        format!(
            "\n  {}  {}  {}",
            column.field.name(),
            sql_type(column.data_type()),
            column.protection
        )
    });
    let notice = format!("created table {}:{}", table.name, described.collect::<String>());
    transaction.notices.push(notice);
    Ok(())
}

fn definition(name: &str, fields: Vec<Field>, options: &LoadOptions) -> Result<TableDefinition> {
    let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
    let (protections, cluster_by) = (options.protections(&names)?, options.clustered(&names)?);
    let column = |(field, protection): (Field, Option<Declared>)| ColumnDefinition {
        protection: protection.unwrap_or_default(),
        ..ColumnDefinition::sealed(field)
    };
    let columns = fields.into_iter().zip(protections).map(column).collect();
    let is_temporary = options.is_temporary;
    Ok(TableDefinition {
        cluster_by,
        is_temporary,
        ..TableDefinition::new(name.to_owned(), columns)
    })
}

fn check_protections(table: &Table, options: &LoadOptions) -> Result<()> {
    let names: Vec<_> = table.columns.iter().map(|column| column.field.name().as_str()).collect();
    let clustered = options.clustered(&names)?;
    if !clustered.is_empty() && !table.clustered().map(|it| it.field.name()).eq(&clustered) {
        let error = Error::invalid("a load cannot change a table's CLUSTER BY");
        return Err(error.with_remedy(format!("ALTER TABLE {} CLUSTER BY (...) does", table.name)));
    }
    let mut asked = table.columns.iter().zip(options.protections(&names)?);
    match asked.find(|(column, asked)| {
        asked.as_ref().is_some_and(|asked| *asked != Declared::of(&column.protection))
    }) {
        Some((column, _)) => Err(Error::invalid(format!(
            "column {} is {}, and a load cannot change that",
            column.field.name(),
            column.protection
        ))),
        None => Ok(()),
    }
}
