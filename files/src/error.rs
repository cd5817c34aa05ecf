//! Why a file could not be read or written.

use std::path::Path;

use veilql_dialect::syntax::did_you_mean;
use veilql_protocol::FaultKind;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Its text may quote the file's values.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: FaultKind,
    pub message: String,
    pub remedy: Option<String>,
    pub source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Query, message: message.into(), remedy: None, source: None }
    }

    /// For what a decoder refused.
    pub(crate) fn rejected(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        let error = Self::invalid(cause.to_string());
        Self { source: Some(cause.into()), ..error }
    }

    pub(crate) fn file(path: &Path, cause: std::io::Error) -> Self {
        Self { kind: FaultKind::Unavailable, ..Self::rejected(cause).within(path.display()) }
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(crate) fn suggesting<'a>(
        self,
        written: &str,
        names: impl Iterator<Item = &'a str>,
    ) -> Self {
        Self { remedy: did_you_mean(written, names).or(self.remedy), ..self }
    }

    pub(crate) fn within(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}
