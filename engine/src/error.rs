//! The library's one error type, and how other crates' errors become it.

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use veilql_dialect::syntax::did_you_mean;
use veilql_exec::error_text::{self, Position, Subject};
use veilql_protocol::{Fault, FaultKind};

/// A value, or VeilQL's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A failure. Its text is for the data's owner, and may quote values.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    remedy: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
    pub(crate) place: Option<Place>,
    breaks_constraint: bool,
}

/// Where in a statement an error is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub position: Position,
    pub subject: Subject,
}

/// Whose fault an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement, file or option is wrong or unsupported, or a value cannot be computed.
    Invalid,
    /// The keyring is missing or damaged, lacks the key, or the passphrase is wrong.
    Keys,
    /// What the host holds or sent is not what was written: damage, tampering or a rollback.
    Integrity,
    /// Another writer got there first. Nothing was changed, and it is safe to try again.
    Conflict,
    /// The query does not fit in the memory that it may use.
    Memory,
    /// A file, the store or the enclave could not be used.
    Unavailable,
    /// The caller's role, grant or agreement does not allow it.
    Denied,
    /// [`Database::cancel`](crate::Database::cancel) stopped it.
    Cancelled,
    /// A bug in VeilQL.
    Internal,
}

impl Error {
    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether a statement's row broke a key, a CHECK, NOT NULL or a length. The kind is then
    /// [`ErrorKind::Invalid`].
    pub fn breaks_constraint(&self) -> bool {
        self.breaks_constraint
    }

    /// What might put it right, where that is known and the text does not say.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }

    /// The text without its place in the statement.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The host chooses some messages, so none may hold characters that drive a terminal.
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let message = message.to_string().replace('\t', " ");
        let message = message.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
        Self { kind, message, remedy: None, source: None, place: None, breaks_constraint: false }
    }

    fn caused_by(self, cause: impl Into<Cause>) -> Self {
        Self { source: Some(cause.into().into()), ..self }
    }

    /// For values or bytes that a library refused.
    pub(crate) fn rejected(cause: impl Into<Cause> + Display) -> Self {
        Self::invalid(cause.to_string()).caused_by(cause)
    }

    /// For a library's failure that only a bug can cause.
    pub(crate) fn unexpected(cause: impl Into<Cause> + Display) -> Self {
        Self::internal(cause.to_string()).caused_by(cause)
    }

    pub(crate) fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// Makes the one of `names` that `written` could be a slip for the remedy, if there is one.
    pub(crate) fn suggesting<'a>(
        self,
        written: &str,
        names: impl Iterator<Item = &'a str>,
    ) -> Self {
        Self { remedy: did_you_mean(written, names).or(self.remedy), ..self }
    }

    /// With the place that DataFusion's SQL planner gives.
    pub(crate) fn of_planning(error: DataFusionError) -> Self {
        let Fault { kind, message } = veilql_exec::fault_of(&error);
        let (diagnostic, subject) = (error.diagnostic(), error_text::subject(&error));
        let start = diagnostic.and_then(|it| it.span).map(|span| span.start);
        let position = start.filter(|it| it.line > 0).map(|it| Position::At(it.line, it.column));
        Self {
            place: position.map(|position| Place { position, subject }),
            remedy: diagnostic.and_then(|it| it.helps.first()).map(|help| help.message.clone()),
            ..Self::of_fault(kind, error_text::without_catalog(&message))
        }
        .caused_by(error)
    }

    fn of_fault(kind: FaultKind, message: String) -> Self {
        let kind = match kind {
            FaultKind::Integrity => ErrorKind::Integrity,
            FaultKind::Unavailable => ErrorKind::Unavailable,
            FaultKind::Query => ErrorKind::Invalid,
            FaultKind::Memory => ErrorKind::Memory,
            FaultKind::Internal => ErrorKind::Internal,
        };
        Self::new(kind, message)
    }

    fn of_syntax(text: &str) -> Self {
        let (message, position) = error_text::syntax(text);
        let place = position.map(|position| Place { position, subject: Subject::Syntax });
        Self { place, ..Self::invalid(format!("syntax error: {message}")) }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message.into())
    }

    pub(crate) fn violation(message: String) -> Self {
        Self { breaks_constraint: true, ..Self::invalid(message) }
    }

    pub(crate) fn no_table(name: &str) -> Self {
        Self::invalid(format!("there is no table {name}"))
    }

    pub(crate) fn not_a_table(view: &str) -> Self {
        Self::invalid(format!("{view} is a view, and not a table"))
    }

    pub(crate) fn no_column(table: &str, name: &str) -> Self {
        Self::invalid(format!("table {table} has no column {name}"))
    }

    pub(crate) fn integrity(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Integrity, message.into())
    }

    pub(crate) fn conflict(why: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, format!("{why}: try again"))
    }

    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, message.into())
    }

    pub(crate) fn file(path: &Path, cause: impl Into<Cause> + Display) -> Self {
        Self { kind: ErrorKind::Unavailable, ..Self::rejected(cause).within(path.display()) }
    }

    /// Puts `context` before the message. A place may be in another text, and is dropped.
    pub(crate) fn within(self, context: impl Display) -> Self {
        let Self { message, .. } = Self::new(self.kind, format!("{context}: {}", self.message));
        Self { message, place: None, ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match self.place.map(|place| place.position) {
            Some(Position::At(line, column)) => write!(f, " (line {line}, column {column})"),
            _ => Ok(()),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl From<veilql_files::Error> for Error {
    fn from(veilql_files::Error { kind, message, remedy, source }: veilql_files::Error) -> Self {
        Self { remedy, source: source.map(Arc::from), ..Self::of_fault(kind, message) }
    }
}

/// Converts other crates' errors. `From` would make their types part of this crate's API.
pub(crate) trait OrError<T> {
    fn or_error(self) -> Result<T>;
}

impl<T> OrError<T> for Result<T, Fault> {
    fn or_error(self) -> Result<T> {
        self.map_err(|fault| Error::of_fault(fault.kind, fault.message))
    }
}

impl<T> OrError<T> for Result<T, DataFusionError> {
    fn or_error(self) -> Result<T> {
        self.map_err(|error| {
            let Fault { kind, message } = veilql_exec::fault_of(&error);
            Error::of_fault(kind, message).caused_by(error)
        })
    }
}

impl<T> OrError<T> for Result<T, ParserError> {
    fn or_error(self) -> Result<T> {
        self.map_err(|error| {
            let own = match &error {
                ParserError::RecursionLimitExceeded => Error::invalid(
                    "the statement exceeds the limit on nested brackets and subqueries, or has a syntax error deep inside them",
                ),
                ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                    Error::of_syntax(text)
                }
            };
            own.caused_by(error)
        })
    }
}
