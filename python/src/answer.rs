//! What a statement gave.

use arrow::array::RecordBatchReader;
use arrow_pyarrow::PyArrowType;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

#[pyclass(frozen)]
pub(crate) struct Answer(pub veilql::Answer);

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
