//! Waits for the library without the GIL, and turns its errors into exceptions.

use std::sync::OnceLock;
use std::time::Duration;

use pyo3::prelude::*;
use veilql::{Error, ErrorKind};

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);

/// Ctrl-C drops the work, which cancels it.
pub(crate) fn wait<T: Send>(
    py: Python,
    work: impl Future<Output = veilql::Result<T>> + Send,
) -> PyResult<T> {
    // A child of `fork` has none of the library's threads, and would wait for ever.
    static PROCESS: OnceLock<u32> = OnceLock::new();
    if *PROCESS.get_or_init(std::process::id) != std::process::id() {
        let why = "VeilQL was used before this process was forked: use multiprocessing's `spawn`";
        return Err(exception(py, "InterfaceError", why));
    }
    let outcome = py.detach(|| {
        tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
            tokio::select! {
                outcome = work => Ok(outcome),
                signal = signal() => Err(signal),
            }
        })
    });
    outcome?.map_err(|error| raised(py, &error))
}

async fn signal() -> PyErr {
    loop {
        tokio::time::sleep(BETWEEN_SIGNAL_CHECKS).await;
        if let Some(Err(raised)) = Python::try_attach(|py| py.check_signals()) {
            return raised;
        }
    }
}

pub(crate) fn raised(py: Python, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::Invalid if error.breaks_constraint() => "IntegrityError",
        ErrorKind::Invalid | ErrorKind::Denied => "ProgrammingError",
        ErrorKind::Integrity => "VerificationError",
        ErrorKind::Conflict => "ConflictError",
        ErrorKind::Keys => "KeyringError",
        ErrorKind::Cancelled => "CancelledError",
        ErrorKind::Memory | ErrorKind::Unavailable => "OperationalError",
        _ => "InternalError",
    };
    let remedy = error.remedy().map(|remedy| format!("\nhelp: {remedy}"));
    exception(py, class, &format!("{error}{}", remedy.unwrap_or_default()))
}

fn exception(py: Python, class: &str, message: &str) -> PyErr {
    let made =
        py.import("veilql._errors").and_then(|errors| errors.call_method1(class, (message,)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
