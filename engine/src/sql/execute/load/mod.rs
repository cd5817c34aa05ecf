//! Loads files and Arrow batches into a table, by column name.

mod batch;
mod upsert;

use arrow::datatypes::Field;
use veilql_dialect::syntax::sql_type;
use veilql_files::read::{Contents, Input, ReadOptions, Rejects, expand};
use veilql_protocol::manifest::Table;

use super::{Context, rows_for};
use crate::sql::definition::{ColumnDefinition, Declared, TableDefinition, check_new_name};
use crate::sql::parse::{Existing, Load, LoadMode, LoadOptions};
use crate::storage::{Note, Rows, Snapshot};
use crate::transaction::Transaction;
use crate::{Error, ErrorKind, Output, Result, runtime};
use batch::Batch;
use upsert::upsert;

pub(super) async fn load(
    context: &Context<'_>,
    base: Snapshot,
    Load { table: name, mut input, options, existing }: Load,
) -> Result<Output> {
    options.check()?;
    let engine = context.engine;
    if base.manifest.view(&name).is_some() {
        return Err(Error::not_a_table(&name));
    }
    let is_new = base.manifest.table(&name).is_none();
    match existing {
        Existing::Required if is_new => Err(Error::no_table(&name)),
        Existing::Refused => check_new_name(&name, &base.manifest),
        _ if is_new && options.mode == LoadMode::Upsert => {
            let names = base.manifest.tables.iter().map(|table| table.name.as_str());
            let error = Error::invalid(format!("there is no table {name} to upsert into"));
            Err((error.with_remedy("a load without option `mode` creates one"))
                .suggesting(&name, names.filter(|name| context.role().lists(name))))
        }
        _ => Ok(()),
    }?;
    let batch = options.batch_id.as_deref().map(|id| Batch {
        id,
        table: &name,
        contents: Contents::default(),
    });
    // A job may remove its files once they are loaded.
    if let Some(batch) = batch.as_ref().filter(|it| it.is_in(&base.manifest) && input.is_gone()) {
        return Ok(batch.skipped(engine, &base.manifest));
    }
    if let Some(rejects) = &options.rejects {
        let inputs =
            if let Input::Files(patterns, _) = &input { expand(patterns)? } else { vec![] };
        engine.own_files.check_output(rejects, &inputs)?;
    }
    if let Some(batch) = &batch {
        let (contents, progress) = (batch.contents.clone(), options.progress.clone());
        input = runtime::blocking(move || Ok(input.hashed_into(contents, &progress)?)).await?;
        if batch.recorded(&base.manifest).is_some() {
            runtime::blocking(move || Ok(input.discard()?)).await?;
            return batch.repeat(engine, &base.manifest);
        }
    }
    let mut transaction = context.begin(base).await?;
    let work = fill(context, &mut transaction, &name, input, &options, batch.as_ref()).await;
    match (transaction.finish(work).await, batch) {
        // The other writer may have been this same job.
        (Err(error), Some(batch)) if error.kind() == ErrorKind::Conflict => {
            batch.repeat(engine, &engine.catalog.snapshot().await?.manifest).or(Err(error))
        }
        (outcome, _) => outcome,
    }
}

async fn fill(
    context: &Context<'_>,
    transaction: &mut Transaction<'_>,
    name: &str,
    input: Input,
    options: &LoadOptions,
    batch: Option<&Batch<'_>>,
) -> Result<Note> {
    let is_new = transaction.table(name).is_err();
    let (rows, rejects) = read(context, transaction, name, input, options).await?;
    if let Some(batch) = batch.filter(|batch| batch.is_in(transaction.manifest())) {
        return batch.confirm(transaction, rows).await;
    }
    let deleted = if options.mode == LoadMode::Replace { transaction.clear(name)? } else { 0 };
    let (verb, rows) = match options.mode {
        LoadMode::Append => ("append to", transaction.append(name, rows).await?),
        LoadMode::Replace => ("replace the rows of", transaction.append(name, rows).await?),
        LoadMode::Upsert => {
            ("upsert into", upsert(context, transaction, name, rows, &options.key).await?)
        }
    };
    transaction.notices.extend(rejects.finish(rows, options.reject_limit(deleted))?);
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

/// The input's rows in the columns of the table, which is created if need be.
async fn read(
    context: &Context<'_>,
    transaction: &mut Transaction<'_>,
    name: &str,
    input: Input,
    options: &LoadOptions,
) -> Result<(Rows, Rejects)> {
    let mut reading = ReadOptions::parse(&options.reading)?;
    reading.progress = options.progress.clone();
    let fields = |table: &Table| table.columns.iter().map(|it| Field::clone(&it.field)).collect();
    let existing: Option<Vec<_>> = transaction.table(name).ok().map(fields);
    let is_new = existing.is_none();
    let surveyed =
        runtime::blocking(move || Ok(input.survey(&reading, existing.as_deref())?)).await?;
    transaction.notices = surveyed.notices();
    if is_new {
        create(context, transaction, definition(name, surveyed.fields(), options)?)?;
    }
    let table = transaction.table(name)?;
    check_protections(table, options)?;

    let rejects = options.rejects.as_deref().map_or(Ok(Rejects::default()), Rejects::to_file)?;
    let progress = options.progress.clone();
    progress.begin_again();
    let rows = rows_for(table, surveyed, options.mode == LoadMode::Upsert, rejects.clone());
    let rows = rows.inspect(move |columns| {
        progress.add_rows(columns.iter().flat_map(|it| it.first()).map(|it| it.len()).sum());
    });
    Ok((Box::new(rows), rejects))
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
    Ok(TableDefinition {
        name: name.to_owned(),
        columns: fields.into_iter().zip(protections).map(column).collect(),
        compressed: true,
        cluster_by,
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
