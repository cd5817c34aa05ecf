//! Failures, in the form in which they cross between client, host and enclave.

use serde::{Deserialize, Serialize};

/// A failure that can cross a boundary and keep its meaning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// Whose fault it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// Stored bytes or messages are not the ones that were written.
    Integrity,
    /// The store or the enclave could not be reached or used.
    Unavailable,
    /// The query cannot be evaluated. The message may quote values.
    Query,
    /// The query needs more memory than it may use.
    Memory,
    /// A bug in VeilQL.
    Internal,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn integrity(message: impl ToString) -> Self {
        Self::new(FaultKind::Integrity, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(FaultKind::Unavailable, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(FaultKind::Internal, message)
    }

    /// Finds the fault that other libraries' errors have wrapped.
    pub fn find<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |error| error.source())
            .find_map(|error| error.downcast_ref())
    }
}

/// An error and its causes. Those of a transport say little by themselves.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut texts: Vec<_> = std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect();
    texts.dedup();
    texts.join(": ")
}
