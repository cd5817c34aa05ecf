//! Why the harness stopped.

use std::path::Path;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a benchmark could not be finished, or what it found wrong.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] veilql::Error),
    #[error("the baseline failed: {0}")]
    Baseline(#[from] datafusion::error::DataFusionError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub(crate) fn other(message: impl ToString) -> Self {
        Self::Other(message.to_string())
    }
}

pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: std::fmt::Display> AtPath<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Error::Other(format!("{}: {error}", path.display())))
    }
}
