//! `veilql._native`: the library's calls, made to block. `python/veilql` builds the package's API on them.

#![forbid(unsafe_code)]

mod options;
mod waiting;

use std::ffi::OsString;
use std::path::PathBuf;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::ffi_stream::ArrowArrayStreamReader;
use arrow_pyarrow::PyArrowType;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use veilql::Parameters;

use waiting::wait;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Answer, Database, run_command, statements};
}

#[pyclass(frozen)]
struct Database(veilql::Database);

#[pymethods]
impl Database {
    #[new]
    fn new(py: Python, location: PathBuf, create: bool, options: &Bound<PyDict>) -> PyResult<Self> {
        let options = options::of_database(options)?;
        let database = match create {
            true => wait(py, veilql::Database::create(location, &options)),
            false => wait(py, veilql::Database::open(location, &options)),
        };
        database.map(Self)
    }

    fn session(&self) -> Self {
        Self(self.0.session())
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

#[pyclass(frozen)]
struct Answer(veilql::Answer);

#[pymethods]
impl Answer {
    /// The batches cross by the Arrow C stream interface, and are not copied.
    fn reader(&self) -> PyArrowType<Box<dyn RecordBatchReader + Send>> {
        PyArrowType(Box::new(self.0.reader()))
    }

    /// `None` for a statement that returns no rows.
    fn num_rows(&self) -> Option<u64> {
        self.0.schema.as_ref().map(|_| self.0.batches.num_rows())
    }

    fn rows_written(&self) -> Option<u64> {
        self.0.rows_written
    }

    fn notices(&self) -> Vec<String> {
        self.0.notices.clone()
    }

    /// As JSON, and as one line.
    fn receipt(&self) -> PyResult<(String, String)> {
        let json = serde_json::to_string(&self.0.receipt);
        Ok((
            json.map_err(|error| PyRuntimeError::new_err(error.to_string()))?,
            self.0.receipt.to_string(),
        ))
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
