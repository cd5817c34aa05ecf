//! `veilql._native`: the library's calls, made to block. `python/veilql` builds the package's API on them.

#![forbid(unsafe_code)]

mod answer;
mod options;
mod sharing;
mod waiting;

use std::ffi::OsString;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow_pyarrow::PyArrowType;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use veilql::Parameters;

use answer::Answer;
use sharing::{Identity, Review, borrowed, parsed, parts};
use waiting::wait;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::sharing::{Identity, Query, Review, document, propose, verify_receipt};
    #[pymodule_export]
    use super::{Answer, Database, run_command, statements};
}

#[pyclass(frozen)]
struct Database(veilql::Database, veilql::Options);

#[pymethods]
impl Database {
    #[new]
    fn new(py: Python, location: PathBuf, create: bool, options: &Bound<PyDict>) -> PyResult<Self> {
        let options = options::of_database(options)?;
        let database = match create {
            true => wait(py, veilql::Database::create(location, &options)),
            false => wait(py, veilql::Database::open(location, &options)),
        };
        database.map(|database| Self(database, options))
    }

    fn session(&self) -> Self {
        Self(self.0.session(), self.1.clone())
    }

    /// `values` has a column for each parameter, under its name or its number.
    fn sql(
        &self,
        py: Python,
        statement: &str,
        values: Option<PyArrowType<RecordBatch>>,
        by_name: bool,
    ) -> PyResult<Answer> {
        let parameters = match values {
            None => Parameters::new(),
            Some(PyArrowType(values)) if !by_name => values.into(),
            Some(PyArrowType(values)) => {
                (values.schema_ref().fields().iter().zip(values.columns()))
                    .fold(Parameters::new(), |all, (field, column)| {
                        all.named_column(field.name(), column.clone())
                    })
            }
        };
        wait(py, self.0.stream_with(statement, &parameters)).map(Answer)
    }

    fn load_files(
        &self,
        py: Python,
        table: &str,
        files: Vec<PathBuf>,
        options: &Bound<PyDict>,
    ) -> PyResult<Answer> {
        let options = options::of_load(options)?;
        wait(py, self.0.load(table, &files, &options)).map(|output| Answer(output.into()))
    }

    fn load_stream(
        &self,
        py: Python,
        table: &str,
        rows: PyArrowType<ArrowArrayStreamReader>,
        options: &Bound<PyDict>,
    ) -> PyResult<Answer> {
        let options = options::of_load(options)?;
        wait(py, self.0.load_batches(table, rows.0, &options)).map(|output| Answer(output.into()))
    }

    fn grant(&self, py: Python, reader: &str, columns: Option<&str>) -> PyResult<String> {
        wait(py, self.0.grant(parsed(py, reader)?, columns)).map(|grant| grant.to_string())
    }

    fn readers(&self, py: Python) -> PyResult<Vec<(String, String)>> {
        Ok(wait(py, self.0.readers())?
            .into_iter()
            .map(|it| (it.key.to_string(), it.columns))
            .collect())
    }

    fn revoke(&self, py: Python, reader: &str) -> PyResult<()> {
        wait(py, self.0.revoke(parsed(py, reader)?))
    }

    fn source(&self, py: Python, name: &str, columns: &str, owner: &Identity) -> PyResult<String> {
        wait(py, self.0.source(name, columns, owner.0.public_key()))
            .map(|source| source.to_string())
    }

    fn review(&self, py: Python, agreement: &str, owner: &Identity) -> PyResult<Review> {
        wait(py, self.0.review(&parsed(py, agreement)?, &owner.0))
            .map(|it| Review(it, self.1.clone()))
    }

    /// Also gives the signed receipt.
    fn sign(
        &self,
        py: Python,
        query: &str,
        values: Vec<(String, String)>,
        signer: &Identity,
    ) -> PyResult<(Answer, String)> {
        wait(py, self.0.sign(query, &borrowed(&values), &signer.0)).map(parts)
    }

    fn is_write(&self, py: Python, statement: &str) -> PyResult<bool> {
        wait(py, self.0.is_write(statement))
    }

    fn is_in_transaction(&self) -> bool {
        self.0.is_in_transaction()
    }

    fn trusted_on_first_use(&self) -> bool {
        self.0.trusted_on_first_use()
    }

    fn cancel(&self) {
        self.0.cancel();
    }
}

#[pyfunction]
fn statements(script: &str) -> Vec<String> {
    veilql::statements(script).into_iter().map(str::to_owned).collect()
}

/// Runs the `veilql` command, and returns its exit status.
#[pyfunction]
fn run_command(py: Python, arguments: Vec<OsString>) -> u8 {
    py.detach(|| veilql_cli::main(arguments))
}
