//! What the `veilql` command needs beyond the API. Not part of it.

use std::collections::BTreeMap;
use std::path::Path;

use datafusion::common::ScalarValue;
use veilql_dialect::syntax::parse_name;
use veilql_files::read::{ReadOptions, value_of};

pub use veilql_dialect::syntax::quoted;
pub use veilql_files::read::STANDARD_INPUT;
pub use veilql_files::write::{Csv, FileFormat};

pub use crate::advice::{Advice, AdviceRequest, AdvisedColumn, Clustering, advise};
pub use crate::leakage::Recovery;
pub use crate::sql::{Word, culprit, words};

use crate::backend::Location;
use crate::joint::Agreement;
use crate::runtime::Pending;
use crate::sql::number_parameters;
use crate::storage::policy;
use crate::{Database, Error, Options, Output, Parameters, Result, keyring, leakage};

/// Adds `entry` to the shell's history, and returns all of that, oldest first.
pub fn remember(database: &Database, entry: Option<&str>) -> Result<Vec<String>> {
    let catalog = &database.engine().catalog;
    keyring::remember(catalog.own_keys(), &catalog.pins.state, entry)
}

/// With `short`, tokens are cut down to the part in which they differ.
pub fn inspect(database: &Database, table: &str, rows: usize, short: bool) -> Pending<Output> {
    leakage::inspect(database.engine().clone(), parse_name(table), rows, short)
}

pub fn check_policy(rules: &str) -> Result<()> {
    policy::parse(rules).map(drop)
}

/// What this process may use, in bytes.
pub fn machine_memory() -> u64 {
    *crate::machine::MEMORY_BYTES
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

/// The same for a recipient, who opens no database but may have the sources' folders.
pub fn check_joint_output(agreement: &Agreement, options: &Options, path: &Path) -> Result<()> {
    let named = agreement.0.sources.iter().map(|source| source.store.as_str().into());
    let mut stores = named.chain(options.stores.clone()).map(Location::Folder);
    stores.try_for_each(|store| store.own_files(options)?.check_output(path, &[]))
}

/// For a statement whose parameters are `$name`, `$1` or `?`. A value is text where the statement
/// expects text, and else has the type that it would in a CSV file.
pub async fn typed_parameters(
    database: &Database,
    statement: &str,
    texts: &BTreeMap<String, String>,
) -> Result<Parameters> {
    let (names, mut parameters) = (number_parameters(statement)?.1, Parameters::new());
    let prepared = if names.is_empty() { None } else { database.prepare(statement).await.ok() };
    for (position, name) in names.into_iter().enumerate() {
        let missing =
            || Error::invalid(format!("${name} has no value: give option `param` {name}=VALUE"));
        let text = texts.get(&name).ok_or_else(missing)?;
        let expected = prepared.as_ref().and_then(|it| it.parameters().fields().get(position));
        parameters = match expected.is_some_and(|field| field.data_type().is_string()) {
            true => parameters.named(name, ScalarValue::Utf8View(Some(text.clone()))),
            false => parameters.named_column(name, value_of(text)?),
        };
    }
    Ok(parameters)
}
