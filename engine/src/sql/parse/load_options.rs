//! What a caller can choose of a load.

use std::path::PathBuf;

use veilql_files::read::{Progress, RejectLimit, position_of};

use super::declaration::parse_protection;
use crate::sql::definition::Declared;
use crate::{Error, Result};

/// In a replace, each bad row is one that the table loses.
const REPLACE_LIMIT: RejectLimit = RejectLimit::Percent(1.0);

/// How to read what is loaded, and how to protect a new table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    protections: Vec<(String, String)>,
    cluster_by: Vec<String>,
    pub(in crate::sql) reading: Vec<(String, String)>,
    pub(in crate::sql) rejects: Option<PathBuf>,
    max_rejects: Option<RejectLimit>,
    pub(in crate::sql) progress: Progress,
    pub(in crate::sql) mode: LoadMode,
    pub(in crate::sql) key: Vec<String>,
    pub(in crate::sql) batch_id: Option<String>,
    pub(in crate::sql) last_wins: bool,
    pub(in crate::sql) is_dry_run: bool,
    pub(in crate::sql) is_temporary: bool,
}

/// What a load does with the rows that the table has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadMode {
    /// They stay.
    #[default]
    Append,
    /// They are deleted. The table's columns and protections stay. A load that would leave no rows
    /// is refused.
    Replace,
    /// All that have the [`LoadOptions::key`] of a new row are deleted. NULL matches NULL. The table
    /// must exist, and the new rows must have every column, and no key twice unless the
    /// [last wins](LoadOptions::last_wins).
    Upsert,
}

impl LoadOptions {
    /// Appends, finds how the files are written, and makes a new table's columns SEALED.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a column a protection as SQL writes it, such as `det(person)`, `ope` or `plain`. Others
    /// are SEALED. If the table exists, the column must have that protection already.
    pub fn protect(mut self, column: impl Into<String>, protection: impl Into<String>) -> Self {
        self.protections.push((column.into(), protection.into()));
        self
    }

    /// Adds a column to a new table's `CLUSTER BY` clause, so that queries can skip rows by its
    /// statistics, as the host can see. If the table exists, it must have that clause already.
    pub fn cluster_by(mut self, column: impl Into<String>) -> Self {
        self.cluster_by.push(column.into());
        self
    }

    /// The separator in CSV files, in ASCII. By default it is found from the first rows.
    pub fn delimiter(self, delimiter: u8) -> Self {
        self.read_with("delimiter", char::from(delimiter))
    }

    /// The text that means NULL in CSV files, besides an empty field. By default `NA`, `NULL` and
    /// the like do among numbers or dates, and never in a text column.
    pub fn null(self, marker: impl Into<String>) -> Self {
        self.read_with("null", marker)
    }

    /// Settles how text files are read, as the flag of `veilql load` with that name does:
    /// `sheet`, `delimiter`, `null`, `encoding`, `skip`, `skip_footer`, `columns`, `decimal`, `date_format`, `century`,
    /// `text` or `number`. The load checks the name and the value.
    pub fn read_with(mut self, option: &str, value: impl Into<String>) -> Self {
        self.reading.push((option.to_owned(), value.into()));
        self
    }

    /// Writes bad rows to this CSV file, in the clear, and loads the rest. By default a bad row is
    /// an error.
    pub fn rejects(mut self, file: impl Into<PathBuf>) -> Self {
        self.rejects = Some(file.into());
        self
    }

    /// Fails the load if [`Self::rejects`] gets more rows than this. The default is 1% for
    /// [`LoadMode::Replace`], and otherwise no limit.
    pub fn max_rejects(mut self, limit: RejectLimit) -> Self {
        self.max_rejects = Some(limit);
        self
    }

    /// Has the load count its bytes and rows there, where a clone can watch them.
    pub fn progress(mut self, progress: Progress) -> Self {
        self.progress = progress;
        self
    }

    /// What becomes of the rows that the table has.
    pub fn mode(mut self, mode: LoadMode) -> Self {
        self.mode = mode;
        self
    }

    /// Adds a column to the key of [`LoadMode::Upsert`]. By default that is the table's primary key.
    pub fn key(mut self, column: impl Into<String>) -> Self {
        self.key.push(column.into());
        self
    }

    /// Of the new rows that share a key, keeps only the last. The key is the upsert's, or else the
    /// table's primary key.
    pub fn last_wins(mut self) -> Self {
        self.last_wins = true;
        self
    }

    /// Reads and checks every row, says what would happen, and changes nothing in the database.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }

    /// Makes a new table a temporary one, which lasts as long as its session and is never stored.
    pub fn temporary(mut self) -> Self {
        self.is_temporary = true;
        self
    }

    /// Makes the load safe to repeat: if the table has had one with this id, the same input does
    /// nothing, and another is an error.
    pub fn batch_id(mut self, id: impl Into<String>) -> Self {
        self.batch_id = Some(id.into());
        self
    }

    pub(in crate::sql) fn check(&self) -> Result<()> {
        if self.mode != LoadMode::Upsert && !self.last_wins && !self.key.is_empty() {
            return Err(Error::invalid("a key is for an upsert, or for option `last_wins`"));
        }
        if self.max_rejects.is_some() && self.rejects.is_none() {
            return Err(Error::invalid("a limit on rejects needs a file for them"));
        }
        // Most likely an unset variable, with which every later load would be skipped.
        if self.batch_id.as_ref().is_some_and(|id| id.trim().is_empty()) {
            return Err(Error::invalid("the batch id is empty"));
        }
        Ok(())
    }

    /// `deleted` is the number of rows that a replace removes.
    pub(in crate::sql) fn reject_limit(&self, deleted: u64) -> Option<RejectLimit> {
        self.max_rejects.or((deleted > 0).then_some(REPLACE_LIMIT))
    }

    /// Those of `columns` that the table is to be clustered by.
    pub(in crate::sql) fn clustered(&self, columns: &[&str]) -> Result<Vec<String>> {
        let named = |column: &String| {
            Ok(columns[position_among(columns, column, "cluster by")?].to_owned())
        };
        self.cluster_by.iter().map(named).collect()
    }

    /// The protection asked for each of `columns`.
    pub(in crate::sql) fn protections(&self, columns: &[&str]) -> Result<Vec<Option<Declared>>> {
        let mut declared = vec![None; columns.len()];
        for (column, protection) in &self.protections {
            let position = position_among(columns, column, "protect")?;
            let protection = parse_protection(protection)
                .map_err(|error| error.within(format!("cannot protect {column}")))?;
            if declared[position].replace(protection).is_some() {
                return Err(Error::invalid(format!("column {column} is given two protections")));
            }
        }
        Ok(declared)
    }
}

fn position_among(columns: &[&str], column: &str, verb: &str) -> Result<usize> {
    position_of(column, columns.iter().copied()).ok_or_else(|| {
        Error::invalid(format!("cannot {verb} {column}: the columns are {}", columns.join(", ")))
    })
}
