//! Why a command stopped, as a message and an exit status.

use std::io;
use std::ops::Range;
use std::path::Path;

use console::{measure_text_width, truncate_str};
use veilql::ErrorKind;
use veilql::command::culprit;

use crate::terminal::{harmless, say, with_flags};

/// How much of a long line is shown on each side of an error.
const EXCERPT_SIDE: usize = 34;

/// Why a command stopped.
pub enum Failure {
    /// With the lines that show where in a script it is, if that is known.
    Engine(veilql::Error, Option<Box<str>>),
    Other(String),
    /// Other writers are in the way, and it is safe to try again.
    Busy(String),
    /// Whoever read the rows has had enough of them.
    ClosedPipe,
}

impl Failure {
    pub fn other(message: impl ToString) -> Self {
        Self::Other(message.to_string())
    }

    pub fn file(path: &Path, error: io::Error) -> Self {
        Self::Other(format!("{}: {error}", path.display()))
    }

    /// `statement` is a part of `script`, which was read from `file`.
    pub fn in_script(
        error: veilql::Error,
        statement: &str,
        script: &str,
        file: Option<&Path>,
    ) -> Self {
        let start = statement.as_ptr().addr() - script.as_ptr().addr();
        let place = culprit(&error, statement).map(|at| start + at.start..start + at.end);
        // In a file, at least say which statement.
        let place = place.or(file.map(|_| start..start));
        Self::Engine(error, place.map(|place| excerpt(script, place, file).into()))
    }

    /// Returns the exit status.
    pub fn report(self) -> u8 {
        let (error, excerpt) = match self {
            Self::Engine(error, excerpt) => (error, excerpt),
            Self::Other(message) => {
                say!("error: {}", with_flags(&message));
                return 1;
            }
            Self::Busy(message) => {
                say!("error: {message}");
                return 4;
            }
            // Later statements have not run, so this is no success; the shell's own status for it.
            Self::ClosedPipe => return 141,
        };
        let (status, kind) = match error.kind() {
            ErrorKind::Integrity => (3, "integrity check failed: "),
            ErrorKind::Conflict => (4, ""),
            _ => (1, ""),
        };
        match excerpt {
            Some(excerpt) => say!("error: {kind}{}\n{excerpt}", with_flags(error.message())),
            None => say!("error: {kind}{}", with_flags(&error.to_string())),
        }
        error.remedy().into_iter().for_each(|remedy| say!("help: {}", with_flags(remedy)));
        status
    }
}

/// The line that `place` starts in, cut down to the text around it, and a mark below.
fn excerpt(script: &str, place: Range<usize>, file: Option<&Path>) -> String {
    let (before, after) = script.split_at(place.start);
    let number = before.matches('\n').count() + 1;
    let before = before.rsplit('\n').next().unwrap_or_default();
    let after = after.lines().next().unwrap_or_default();
    let shown = |text: &str| harmless(&text.replace('\t', " "), &[]).into_owned();

    let start = before.char_indices().nth_back(EXCERPT_SIDE).map_or(0, |(start, _)| start);
    let label =
        file.map_or(format!("line {number}"), |file| format!("{}:{number}", file.display()));
    let lead = format!("{label}: {}{}", if start > 0 { "…" } else { "" }, shown(&before[start..]));
    let marked = measure_text_width(&shown(&after[..place.len().min(after.len())]));
    let marks = "^".repeat(marked.clamp(1, EXCERPT_SIDE));
    let rest = truncate_str(&shown(after), EXCERPT_SIDE, "…").into_owned();
    format!("{lead}{rest}\n{}{marks}", " ".repeat(measure_text_width(&lead)))
}

impl From<veilql::Error> for Failure {
    fn from(error: veilql::Error) -> Self {
        Self::Engine(error, None)
    }
}

#[cfg(feature = "tpcds")]
impl From<veilql_tpcds::Error> for Failure {
    fn from(error: veilql_tpcds::Error) -> Self {
        match error {
            veilql_tpcds::Error::Engine(error) => error.into(),
            veilql_tpcds::Error::Io(error) => error.into(),
            other => Self::other(other),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::ClosedPipe
        } else {
            Self::other(error)
        }
    }
}

impl From<arrow::error::ArrowError> for Failure {
    fn from(error: arrow::error::ArrowError) -> Self {
        match error {
            arrow::error::ArrowError::IoError(_, error) => error.into(),
            other => Self::other(other),
        }
    }
}
