//! Matches a file's columns with a table's, by name, and keeps bad rows out of it.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::compute::filter;
use arrow::datatypes::Field;

use super::lines::{Lines, Place};
use super::rejects::{BadRow, Rejects, RowFault};
use crate::columns::violations;
use crate::{Error, Result};

/// The columns that are being loaded into.
#[derive(Clone)]
pub struct Target {
    columns: Vec<(Field, Option<u64>)>,
    pub needs_all: bool,
    pub rejects: Rejects,
    pub rules: Option<Arc<dyn Rules>>,
    /// Told of each good row.
    pub lines: Option<Lines>,
}

/// A key in the metadata of an existing table's field.
pub const HAS_DEFAULT: &str = "has default";

/// What a table asks of its rows, beyond their types.
pub trait Rules: Send + Sync {
    /// Values for the column at `position`, which a file lacks.
    fn defaults(&self, position: usize, rows: usize) -> Result<ArrayRef>;

    /// The rows that break a rule, each with words to follow the row's name.
    fn violations(&self, columns: &[ArrayRef]) -> Result<Vec<(usize, String)>>;
}

impl Target {
    /// Each field comes with the `n` of its `VARCHAR(n)`.
    pub fn new(columns: impl Iterator<Item = (Field, Option<u64>)>) -> Self {
        let (needs_all, rejects, rules, lines) = Default::default();
        Self { columns: columns.collect(), needs_all, rejects, rules, lines }
    }

    pub fn fields(fields: &[Field]) -> Self {
        Self::new(fields.iter().map(|field| (field.clone(), None)))
    }
}

/// A header in lower case and without spaces: `First Name` becomes `first_name`.
pub fn column_name(header: &str) -> String {
    let visible = header.replace(['\u{feff}', '\u{200b}'], "");
    visible.split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}

pub fn position_of<'a>(
    header: &str,
    mut columns: impl Iterator<Item = &'a str> + Clone,
) -> Option<usize> {
    let name = column_name(header);
    (columns.clone().position(|column| column == header))
        .or_else(|| columns.position(|column| column_name(column) == name))
}

/// Says which of the table's columns a file lacks.
pub(super) fn absent(file: &str, headers: &[&str], table: &[Field]) -> Vec<String> {
    let lacking =
        table.iter().filter(|it| position_of(it.name(), headers.iter().copied()).is_none());
    let notice = |field: &Field| {
        let value = if field.metadata().contains_key(HAS_DEFAULT) { "its default" } else { "NULL" };
        format!("{file} has no column {}, so that is {value} in its rows", field.name())
    };
    lacking.map(notice).collect()
}

pub(super) struct Mapping {
    target: Target,
    /// For each of the table's columns, its position in the file, if it is there.
    positions: Vec<Option<usize>>,
}

/// A batch of a file's rows, on its way to the table.
pub(super) trait Batch {
    fn len(&self) -> usize;

    /// The file's column `position`, in the type of `field`. It tells `bad` of rows that do not fit.
    fn convert(
        &self,
        position: usize,
        field: &Field,
        bad: &mut dyn FnMut(usize, String),
    ) -> Result<ArrayRef>;

    /// What is wrong with a row as a whole.
    fn fault(&self, _row: usize) -> Option<&str> {
        None
    }

    fn place(&self, row: usize) -> Place<'_>;

    /// As the file has it.
    fn raw(&self, row: usize) -> String;
}

impl Mapping {
    /// A header of `None` stands for a column that is left out.
    pub fn new<'a>(headers: impl Iterator<Item = Option<&'a str>>, target: Target) -> Result<Self> {
        let names = || target.columns.iter().map(|(field, _)| field.name().as_str());
        let mut positions = vec![None; target.columns.len()];
        for (position, header) in headers.enumerate() {
            let Some(header) = header else { continue };
            let column = position_of(header, names()).ok_or_else(|| {
                let error = Error::invalid(format!("the table has no column {header:?}"));
                (error.with_remedy("ALTER TABLE ... ADD COLUMN makes one"))
                    .suggesting(&column_name(header), names())
            })?;
            if positions[column].replace(position).is_some() {
                let error = Error::invalid(format!("there are two columns named {header:?}"));
                return Err(error.with_remedy(
                    "for CSV, option `skip` 1 and option `columns` give other names",
                ));
            }
        }
        let absent = names().zip(&positions).find(|(_, position)| position.is_none());
        if let Some((absent, _)) = absent.filter(|_| target.needs_all) {
            return Err(Error::invalid(format!(
                "it has no column {absent}, whose values an upsert would lose: give every column, or use MERGE"
            )));
        }
        Ok(Self { target, positions })
    }

    /// The good rows, in the table's columns. Those that the file lacks have their defaults.
    pub fn arrange(&self, batch: &impl Batch) -> Result<Vec<ArrayRef>> {
        let of_row = |reason: &str| RowFault { column: None, reason: reason.to_owned() };
        let mut faults: Vec<_> = (0..batch.len()).map(|row| batch.fault(row).map(of_row)).collect();
        let mut columns = Vec::new();
        for (position, (field, max_characters)) in self.positions.iter().zip(&self.target.columns) {
            let Some(position) = position else {
                columns.push(match &self.target.rules {
                    Some(rules) => rules.defaults(columns.len(), batch.len())?,
                    None => new_null_array(field.data_type(), batch.len()),
                });
                continue;
            };
            let mut bad = |row: usize, reason| {
                faults[row].get_or_insert(RowFault { column: Some(field.name().clone()), reason });
            };
            let values = (batch.convert(*position, field, &mut bad))
                .map_err(|error| error.within(format!("column {}", field.name())))?;
            for (row, reason) in violations(field, *max_characters, &values)? {
                bad(row, format!("it {reason}"));
            }
            columns.push(veilql_dialect::one_nan(values));
        }
        if let Some(rules) = &self.target.rules {
            for (row, reason) in rules.violations(&columns)? {
                faults[row].get_or_insert(of_row(&reason));
            }
        }
        if let Some(lines) = &self.target.lines {
            lines.extend(
                (0..batch.len()).filter(|&row| faults[row].is_none()).map(|it| batch.place(it)),
            );
        }
        if faults.iter().all(Option::is_none) {
            return Ok(columns);
        }
        for (row, fault) in faults.iter().enumerate() {
            let bad = |fault| BadRow { place: batch.place(row), fault, text: batch.raw(row) };
            fault.iter().try_for_each(|fault| self.target.rejects.take(bad(fault)))?;
        }
        let good: BooleanArray = faults.iter().map(|fault| Some(fault.is_none())).collect();
        columns.iter().map(|values| filter(values, &good).map_err(Error::rejected)).collect()
    }
}

/// The name that a file's table goes by.
pub fn stem(path: &Path) -> String {
    let name = column_name(&path.file_prefix().unwrap_or_default().to_string_lossy());
    let name = name.replace(|it: char| !it.is_alphanumeric(), "_");
    Some(name.trim_matches('_')).filter(|name| !name.is_empty()).unwrap_or("file").to_owned()
}
