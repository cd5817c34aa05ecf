//! What becomes of a row that cannot be loaded.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use veilql_protocol::lock;

use super::lines::Place;
use crate::write::{Csv, OutputFile};
use crate::{Error, Result};

pub(super) struct BadRow<'a> {
    pub place: Place<'a>,
    pub fault: &'a RowFault,
    pub text: String,
}

#[derive(Clone)]
pub(super) struct RowFault {
    pub column: Option<String>,
    /// With no column, it follows the row's name, as in `has 3 fields`.
    pub reason: String,
}

/// How many bad rows a load may set aside. It parses from text such as `10` or `0.5%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RejectLimit {
    Rows(u64),
    /// Of all the input's rows.
    Percent(f64),
}

impl FromStr for RejectLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let limit = match text.strip_suffix('%') {
            Some(share) => {
                share.parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Rows),
        };
        limit.ok_or_else(|| {
            Error::invalid(format!(
                "give a number of rows, or a share such as 5%, and not {text:?}"
            ))
        })
    }
}

impl RejectLimit {
    fn check(self, bad: u64, all: u64) -> Result<()> {
        let limit = match self {
            Self::Rows(most) if bad <= most => return Ok(()),
            Self::Percent(most) if bad as f64 * 100.0 <= most * all as f64 => return Ok(()),
            Self::Rows(most) => most.to_string(),
            Self::Percent(most) => format!("{most}%"),
        };
        Err(Error::invalid(format!(
            "{bad} of {all} rows are bad, and option `max_rejects` allows {limit}, so nothing was loaded"
        )))
    }
}

/// By default, a bad row is an error.
#[derive(Clone, Default)]
pub struct Rejects(Option<Arc<Mutex<SetAside>>>);

struct SetAside {
    path: PathBuf,
    file: OutputFile,
    rows: u64,
}

impl Rejects {
    pub fn to_file(path: &Path) -> Result<Self> {
        let file = OutputFile::create(path).map_err(|error| Error::file(path, error))?;
        let mut aside = SetAside { path: path.to_owned(), file, rows: 0 };
        aside.write(["file", "line", "column", "reason", "row"])?;
        Ok(Self(Some(Arc::new(Mutex::new(aside)))))
    }

    /// Makes the file durable, and says what is in it. `loaded` is the number of good rows.
    pub fn finish(&self, loaded: u64, limit: Option<RejectLimit>) -> Result<Option<String>> {
        let Some(mut aside) = self.0.as_deref().map(lock) else { return Ok(None) };
        let SetAside { path, file, rows } = &mut *aside;
        file.commit().map_err(|error| Error::file(path, error))?;
        let rows = *rows;
        if rows == 0 {
            return Ok(None);
        }
        if loaded == 0 {
            return Err(Error::invalid(format!("every row is bad: {} says why", path.display())));
        }
        let checked = limit.map_or(Ok(()), |limit| limit.check(rows, rows + loaded));
        checked.map_err(|error| error.with_remedy(format!("{} lists them", path.display())))?;
        Ok(Some(format!("rows set aside in {}: {rows}", path.display())))
    }

    pub(super) fn take(&self, row: BadRow) -> Result<()> {
        let BadRow {
            place: Place { file, unit, number },
            fault: RowFault { column, reason },
            text,
        } = row;
        let Some(aside) = &self.0 else {
            let column = column.as_ref().map(|it| format!(", column {it}:")).unwrap_or_default();
            let error = Error::invalid(format!("{unit} {number}{column} {reason}"));
            return Err(error.with_remedy("a load with option `rejects` FILE sets such rows aside"));
        };
        let mut aside = lock(aside);
        aside.rows += 1;
        let column = column.as_deref().unwrap_or_default();
        aside.write([file, &number.to_string(), column, reason, &text])
    }
}

impl SetAside {
    fn write(&mut self, fields: [&str; 5]) -> Result<()> {
        let line =
            Csv::default().line(fields.map(|text| (!text.is_empty()).then_some((text, true))));
        self.file.write_all(line.as_bytes()).map_err(|error| Error::file(&self.path, error))
    }
}
