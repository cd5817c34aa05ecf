//! Runs CREATE TABLE, DROP and ALTER DATABASE.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::sql::sqlparser::ast::Statement;
use veilql_dialect::types::stored_type;
use veilql_planner::StoredTable;
use veilql_protocol::manifest::Manifest;

use super::insert::Source;
use super::parameters::Values;
use super::rules::Rules;
use super::written::Returned;
use super::{Context, views};
use crate::sql::definition::ColumnDefinition;
use crate::sql::execute::Query;
use crate::sql::parse::{CreateTable, DropRelations, OnExisting, SCHEMA, TARGET, parse_standard};
use crate::sql::plan::{offer, plan, result_schema};
use crate::storage::Note;
use crate::storage::policy::{self, Policy};
use crate::transaction::Transaction;
use crate::{Error, Result};

pub(super) async fn create_table(
    context: &Context<'_>,
    transaction: &mut Transaction,
    CreateTable { mut table, on_existing, query: statement }: CreateTable,
    values: &Values,
    returned: &Returned,
) -> Result<Note> {
    let name = table.name.clone();
    let (exists, action) = (transaction.table(&name).is_ok(), format!("create table {name}"));
    if exists && on_existing == OnExisting::Keep {
        transaction.reads.definitions = true;
        return Ok(Note::new(action));
    }
    // It sees the table that is being replaced.
    let mut query = Query::within(context, transaction)?;
    if let Some(statement) = statement.clone().filter(|_| table.columns.is_empty()) {
        let planned = values.bind_only(plan(&query.state, statement, values.types()).await?)?;
        let schema = result_schema(&query.state, &planned)?;
        let fields = schema.fields().iter();
        let fields = fields.map(|it| Field::new(it.name(), stored_type(it.data_type()), true));
        table.columns = fields.map(ColumnDefinition::sealed).collect();
    }

    let (master, role) = (transaction.master(), context.role());
    let is_alike = transaction.table(&name).is_ok_and(|old| old.is_temporary == table.is_temporary);
    let replaces = is_alike && on_existing == OnExisting::Replace;
    if replaces {
        remove_table(transaction.manifest_mut(), &name);
    }
    table.add_to(transaction.manifest_mut(), &master, role)?;
    let created = transaction.table(&name)?.definition();
    Rules::tried(&created, &query.state).await?;
    if replaces {
        views::check_all(context, transaction, false).await?;
    }
    let Some(source) = statement else { return Ok(Note::new(action)) };
    offer(&query.state, TARGET, Arc::new(StoredTable::unlisted(created.clone())))?;
    let source =
        Source::new(&query, created, (insert_into_target(*source)?, Vec::new()), values).await?;
    let rows = source.append(transaction, &mut query, values, (None, returned), &[]).await?;
    Ok(Note::of_rows(action, rows))
}

/// A temporary table may hide another of its name, which stays.
fn remove_table(manifest: &mut Manifest, name: &str) {
    manifest.tables.extract_if(.., |table| table.name == name).next();
}

fn insert_into_target(source: Statement) -> Result<Box<Statement>> {
    let template = format!("INSERT INTO {SCHEMA}.{TARGET} SELECT 1");
    let mut statement = parse_standard(&template)?.0;
    if let (Statement::Insert(insert), Statement::Query(source)) = (&mut *statement, source) {
        insert.source = Some(source);
    }
    Ok(statement)
}

pub(super) async fn drop(
    context: &Context<'_>,
    transaction: &mut Transaction,
    drop: &DropRelations,
) -> Result<Note> {
    let (kind, other) = if drop.are_views { ("view", "table") } else { ("table", "view") };
    let manifest = transaction.manifest_mut();
    for name in &drop.names {
        let (is_table, is_view) = (manifest.table(name).is_some(), manifest.view(name).is_some());
        if (is_table || is_view) && is_view != drop.are_views {
            return Err(Error::invalid(format!("{name} is a {other}, and not a {kind}")));
        }
        if !(is_table || is_view || drop.if_exists) {
            return Err(Error::invalid(format!("there is no {kind} {name}")));
        }
    }
    drop.names.iter().for_each(|name| remove_table(manifest, name));
    manifest.views.retain(|view| !drop.names.contains(&view.name));
    views::check_all(context, transaction, drop.cascade).await?;
    Ok(Note::new(format!("drop {kind} {}", drop.names.join(", "))))
}

pub(super) fn set_policy(transaction: &mut Transaction, rules: Policy) -> Result<Note> {
    let names: Vec<_> = rules.iter().map(|&rule| policy::name(rule)).collect();
    let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
    transaction.reads.definitions = true;
    transaction.manifest_mut().policy = rules;
    policy::check(transaction.manifest()).map(|()| Note::new(format!("set policy: {names}")))
}
