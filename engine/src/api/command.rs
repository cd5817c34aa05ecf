//! What the `veilql` command needs beyond the API. Not part of it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use veilql_dialect::syntax::parse_name;
use veilql_files::read::{ReadOptions, value_of};

pub use veilql_dialect::syntax::quoted;
pub use veilql_files::read::{Progress, STANDARD_INPUT};
pub use veilql_files::write::{Csv, FileFormat};

pub use crate::advice::{Advice, AdviceRequest, AdvisedColumn, Clustering, advise};
pub use crate::leakage::Recovery;
pub use crate::sql::{Word, culprit, words};

use crate::runtime::Pending;
use crate::sql::{MIXED_PARAMETERS, Relation};
use crate::storage::policy;
use crate::{Answer, Database, Error, Output, Result, keyring, leakage};

/// Adds `entry` to the shell's history, and returns all of that, oldest first.
pub fn remember(database: &Database, entry: Option<&str>) -> Result<Vec<String>> {
    let catalog = &database.engine().catalog;
    keyring::remember(&catalog.keyring, &catalog.pins.state, entry)
}

/// With `short`, tokens are cut down to the part in which they differ.
pub fn inspect(database: &Database, table: &str, rows: usize, short: bool) -> Pending<Output> {
    leakage::inspect(database.engine().clone(), parse_name(table), rows, short)
}

pub fn check_policy(rules: &str) -> Result<()> {
    policy::parse(rules).map(drop)
}

/// A bearer token, for a server that was given none.
pub fn random_token() -> String {
    veilql_cryptoboxes::random_id().to_string()
}

pub fn check_reading(option: &str, value: &str) -> Result<()> {
    Ok(ReadOptions::parse(&[(option.to_owned(), value.to_owned())]).map(drop)?)
}

/// Refuses a path in the store, or that of the keyring or the state file.
pub fn check_output(database: &Database, path: &Path) -> Result<()> {
    database.engine().own_files.check_output(path, &[])
}

pub fn relations(database: &Database) -> Pending<Vec<Relation>> {
    database.session.relations()
}

/// Runs a statement whose parameters are `$name`, `$1` or `?`. A value is text where the statement
/// expects text, and else has the type that it would in a CSV file.
pub async fn sql_with(
    database: &Database,
    statement: &str,
    values: &BTreeMap<String, String>,
) -> Result<Answer> {
    let (numbered, names) = number_parameters(statement)?;
    if names.is_empty() {
        return database.stream(statement).await;
    }
    let described = database.session.describe(&numbered).await.ok();
    let column = |(position, name): (usize, &String)| {
        let missing =
            || Error::invalid(format!("${name} has no value: give option `param` {name}=VALUE"));
        let text = values.get(name).ok_or_else(missing)?;
        let expected = described.as_ref().and_then(|it| it.parameters.fields().get(position));
        let value = match expected.is_some_and(|field| field.data_type().is_string()) {
            true => Arc::new(StringViewArray::from(vec![text.as_str()])) as ArrayRef,
            false => value_of(text)?,
        };
        Ok((name.clone(), value))
    };
    let columns = names.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
    let parameters = RecordBatch::try_from_iter(columns).map_err(Error::unexpected)?;
    database.session.sql(&numbered, Some(parameters)).await
}

/// Each is padded to its old length, so that an error's place holds for both texts.
fn number_parameters(statement: &str) -> Result<(String, Vec<String>)> {
    let (mut numbered, mut names, mut copied, mut anonymous) = (String::new(), Vec::new(), 0, 0);
    let mut has_numbers = false;
    for (range, _) in words(statement).into_iter().filter(|(_, word)| *word == Word::Parameter) {
        let written = &statement[range.clone()];
        anonymous += usize::from(written == "?");
        has_numbers |= written[1..].parse::<u64>().is_ok();
        let name = if written == "?" { anonymous.to_string() } else { written[1..].to_owned() };
        let position = names.iter().position(|known| *known == name).unwrap_or_else(|| {
            names.push(name);
            names.len() - 1
        });
        let width = written.chars().count() - 1;
        numbered += &format!("{}${:<width$}", &statement[copied..range.start], position + 1);
        copied = range.end;
    }
    if anonymous > 0 && has_numbers {
        return Err(Error::invalid(MIXED_PARAMETERS));
    }
    Ok((numbered + &statement[copied..], names))
}
