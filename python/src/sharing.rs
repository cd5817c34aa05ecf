//! Identities, agreements and receipts. The documents cross as the text of their files.

use std::path::PathBuf;
use std::time::SystemTime;

use arrow::array::{RecordBatchIterator, RecordBatchReader};
use arrow_pyarrow::PyArrowType;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use veilql::joint::{self, Agreement, Approval, Proposal, Source};
use veilql::{Grant, Options, PublicKey, SignedReceipt};

use crate::answer::Answer;
use crate::options::{of_database, placement};
use crate::waiting::{raised, wait};

#[pyclass(frozen)]
pub(crate) struct Identity(pub veilql::Identity);

#[pymethods]
impl Identity {
    #[new]
    fn new(py: Python, options: &Bound<PyDict>) -> PyResult<Self> {
        wait(py, veilql::Identity::open_or_create(&of_database(options)?)).map(Self)
    }

    #[staticmethod]
    fn exists(py: Python, options: &Bound<PyDict>) -> PyResult<bool> {
        veilql::Identity::exists(&of_database(options)?).map_err(|error| raised(py, &error))
    }

    fn public_key(&self) -> String {
        self.0.public_key().to_string()
    }
}

#[pyclass(frozen)]
pub(crate) struct Review(pub joint::Review, pub Options);

#[pymethods]
impl Review {
    fn text(&self) -> String {
        self.0.to_string()
    }

    fn columns_read(&self) -> Vec<String> {
        self.0.columns_read.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings.clone()
    }

    fn approve(&self, py: Python, danger_trust_emulated: bool) -> PyResult<String> {
        let options = self.1.clone();
        let options = if danger_trust_emulated { options.danger_trust_emulated() } else { options };
        wait(py, self.0.approve(&options)).map(|approval| approval.to_string())
    }
}

#[pyclass(frozen)]
pub(crate) struct Query(joint::Query);

#[pymethods]
impl Query {
    #[new]
    fn new(
        py: Python,
        agreement: &str,
        approvals: Vec<String>,
        identity: &Identity,
        options: &Bound<PyDict>,
    ) -> PyResult<Self> {
        let approvals = approvals.iter().map(|it| parsed(py, it)).collect::<PyResult<Vec<_>>>()?;
        let (agreement, options) = (parsed(py, agreement)?, of_database(options)?);
        wait(py, joint::Query::new(&agreement, &approvals, &identity.0, &options)).map(Self)
    }

    /// Also gives the signed receipt.
    fn run(&self, py: Python, values: Vec<(String, String)>) -> PyResult<(Answer, String)> {
        wait(py, self.0.run(&borrowed(&values))).map(parts)
    }
}

pub(crate) fn borrowed(values: &[(String, String)]) -> Vec<(&str, &str)> {
    values.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
}

pub(crate) fn parts(signed: veilql::Signed) -> (Answer, String) {
    (Answer(signed.output.into()), signed.receipt.to_string())
}

pub(crate) fn parsed<T: std::str::FromStr<Err = veilql::Error>>(
    py: Python,
    text: &str,
) -> PyResult<T> {
    text.parse().map_err(|error| raised(py, &error))
}

#[pyfunction]
pub(crate) fn propose(py: Python, sql: &str, terms: &Bound<PyDict>) -> PyResult<String> {
    let mut proposal = Proposal::new(sql);
    for (name, value) in terms.iter().filter(|(_, value)| !value.is_none()) {
        let (texts, pairs) =
            (|| value.extract::<Vec<String>>(), || value.extract::<Vec<(String, String)>>());
        proposal = match name.extract::<String>()?.as_str() {
            "sources" => texts()?
                .iter()
                .try_fold(proposal, |all, it| parsed(py, it).map(|it| all.source(it)))?,
            "to" => texts()?
                .iter()
                .try_fold(proposal, |all, it| parsed(py, it).map(|it| all.recipient(it)))?,
            "subject" => texts()?.iter().fold(proposal, |all, column| all.subject(column)),
            "types" => {
                pairs()?.into_iter().fold(proposal, |all, (name, it)| all.parameter(&name, it))
            }
            "allow" => pairs()?.into_iter().fold(proposal, |all, (name, it)| all.allow(&name, it)),
            "min_group" => proposal.min_group(value.extract()?),
            "max_rows" => proposal.max_rows(value.extract()?),
            "expires" => proposal.expires(value.extract::<SystemTime>()?),
            "enclave" => proposal.placement(placement(&value.extract::<String>()?)?),
            "host" => proposal.host(value.extract::<String>()?),
            "threads" => proposal.threads(value.extract()?),
            "memory_mib" => proposal.memory_mib(value.extract()?),
            "allow_spills" if value.extract()? => proposal.allow_spills(),
            "allow_spills" => proposal,
            other => return Err(PyTypeError::new_err(format!("propose has no option {other}"))),
        };
    }
    wait(py, proposal.agreement()).map(|agreement| agreement.to_string())
}

/// What it has shown: as text, its SQL, its pins and its rows.
type Checked = (String, String, Vec<String>, PyArrowType<Box<dyn RecordBatchReader + Send>>);

#[pyfunction]
pub(crate) fn verify_receipt(
    py: Python,
    receipt: &str,
    owners: Vec<String>,
    options: &Bound<PyDict>,
) -> PyResult<Checked> {
    let owners = owners.iter().map(|it| parsed(py, it)).collect::<PyResult<Vec<PublicKey>>>()?;
    let checked =
        wait(py, parsed::<SignedReceipt>(py, receipt)?.verify(&owners, &of_database(options)?))?;
    let text = checked.to_string();
    let rows = RecordBatchIterator::new(checked.batches.into_iter().map(Ok), checked.schema);
    Ok((text, checked.sql, checked.pins, PyArrowType(Box::new(rows))))
}

/// Writes `text` to the file if it is given, and else reads that.
#[pyfunction]
pub(crate) fn document(
    py: Python,
    kind: &str,
    path: PathBuf,
    text: Option<String>,
) -> PyResult<String> {
    macro_rules! of {
        ($kind:ty) => {
            match text {
                Some(text) => text.parse::<$kind>().and_then(|it| it.write(path)).map(|()| text),
                None => <$kind>::read(path).map(|it| it.to_string()),
            }
        };
    }
    let outcome = match kind {
        "Agreement" => of!(Agreement),
        "Approval" => of!(Approval),
        "Grant" => of!(Grant),
        "SignedReceipt" => of!(SignedReceipt),
        "Source" => of!(Source),
        other => return Err(PyTypeError::new_err(format!("{other} is no kind of document"))),
    };
    outcome.map_err(|error| raised(py, &error))
}
