//! The columns that an owner shares, as in `visits(day, dx), codes`.

use std::collections::BTreeSet;

use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use veilql_dialect::syntax::{Grammar, identifier, quoted};
use veilql_protocol::layout::Format;
use veilql_protocol::manifest::{Columns, Manifest, Table};

use crate::{Error, Result};

/// Adds those that `text` names to `chosen`. A table by itself stands for the columns that it has now.
pub(super) fn add(text: &str, manifest: &Manifest, chosen: &mut Vec<Columns>) -> Result<()> {
    let form =
        |_| Error::invalid(format!("write columns as in visits(day, dx), and not as {text}"));
    for (name, columns) in parse(text).map_err(form)? {
        let names = || manifest.tables.iter().map(|table| table.name.as_str());
        let missing = || match manifest.view(&name) {
            Some(_) => Error::not_a_table(&name),
            None => Error::no_table(&name).suggesting(&name, names()),
        };
        let table = manifest.table(&name).ok_or_else(missing)?;
        let mut ids = BTreeSet::new();
        ids.extend(table.columns.iter().filter(|_| columns.is_empty()).map(|column| column.id));
        for column in &columns {
            let names = table.columns.iter().map(|it| it.field.name().as_str());
            let missing = || Error::no_column(&name, column).suggesting(column, names);
            ids.insert(table.columns[table.position(column).ok_or_else(missing)?].id);
        }
        match chosen.iter_mut().find(|it| it.table == table.id) {
            Some(earlier) => earlier.columns.extend(ids),
            None => chosen.push(Columns { table: table.id, columns: ids }),
        }
    }
    Ok(())
}

fn parse(text: &str) -> Result<Vec<(String, Vec<String>)>, ParserError> {
    let grammar = Grammar::default();
    let mut parser = Parser::new(&grammar).try_with_sql(text)?;
    let tables = parser.parse_comma_separated(|parser| {
        let table = identifier(parser.parse_identifier()?);
        let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false)?;
        Ok((table, columns.into_iter().map(identifier).collect()))
    })?;
    parser.expect_token(&Token::EOF).map(|_| tables)
}

/// Each table that is still there, with only its chosen columns.
pub(super) fn tables(chosen: &[Columns], manifest: &Manifest) -> Vec<Table> {
    let narrowed = |chosen: &Columns| {
        let mut table = manifest.tables.iter().find(|table| table.id == chosen.table)?.clone();
        table.columns.retain(|column| chosen.columns.contains(&column.id));
        (!table.columns.is_empty()).then_some(table)
    };
    chosen.iter().filter_map(narrowed).collect()
}

/// As [`add`] reads them.
pub(super) fn text(tables: &[Table]) -> String {
    let each = tables.iter().map(|table| {
        let columns = Vec::from_iter(table.columns.iter().map(|it| quoted(it.field.name())));
        format!("{}({})", quoted(&table.name), columns.join(", "))
    });
    Vec::from_iter(each).join(", ")
}

/// In format 1 a column's key can forge it, and its footer shows the other columns' bounds.
pub(super) fn check_format(tables: &[Table]) -> Result<()> {
    match tables.iter().find(|table| table.splits.iter().any(|it| it.format() == Format::One)) {
        Some(Table { name, .. }) => {
            Err(Error::invalid(format!("table {name} has splits in format 1"))
                .with_remedy("run `veilql upgrade` first"))
        }
        None => Ok(()),
    }
}

/// The ids of the keys that the table's columns are under, in any split.
pub(super) fn key_ids(table: &Table) -> impl Iterator<Item = veilql_protocol::Id> {
    table.columns.iter().flat_map(|column| {
        table.splits.iter().filter_map(|split| split.key_of(column)).chain([column.key])
    })
}
