//! Matches a file's columns with a table's, by name, and keeps bad rows out of it.

use std::path::Path;

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::compute::filter;
use arrow::datatypes::Field;

use super::rejects::{BadRow, Rejects, RowFault};
use crate::columns::violations;
use crate::{Error, Result};

/// The columns that are being loaded into.
#[derive(Clone)]
pub struct Target {
    columns: Vec<(Field, Option<u64>)>,
    pub needs_all: bool,
    pub rejects: Rejects,
}

impl Target {
    /// Each field comes with the `n` of its `VARCHAR(n)`.
    pub fn new(columns: impl Iterator<Item = (Field, Option<u64>)>) -> Self {
        Self { columns: columns.collect(), needs_all: false, rejects: Rejects::default() }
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
    let names = table.iter().map(Field::name);
    (names.filter(|name| position_of(name, headers.iter().copied()).is_none()))
        .map(|name| format!("{file} has no column {name}, so that is NULL in its rows"))
        .collect()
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

    fn describe<'a>(&'a self, row: usize, fault: &'a RowFault) -> BadRow<'a>;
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

    /// The good rows, in the table's columns. Those that the file lacks are NULL.
    pub fn arrange(&self, batch: &impl Batch) -> Result<Vec<ArrayRef>> {
        let of_row = |reason: &str| RowFault { column: None, reason: reason.to_owned() };
        let mut faults: Vec<_> = (0..batch.len()).map(|row| batch.fault(row).map(of_row)).collect();
        let mut columns = Vec::new();
        for (position, (field, max_characters)) in self.positions.iter().zip(&self.target.columns) {
            let Some(position) = position else {
                columns.push(new_null_array(field.data_type(), batch.len()));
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
        if faults.iter().all(Option::is_none) {
            return Ok(columns);
        }
        for (row, fault) in faults.iter().enumerate() {
            fault.iter().try_for_each(|it| self.target.rejects.take(batch.describe(row, it)))?;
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
