//! All that VeilQL reads out of other libraries' messages, where they offer no type to match on.
//! `tests/errors.rs` holds each pattern to the library that writes it, so an upgrade cannot break
//! one unseen.

use datafusion::error::DataFusionError;
use veilql_protocol::FaultKind;

/// In a statement's text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    /// A line and a column, counted from one.
    At(u64, u64),
    End,
}

/// What is wrong at a [`Position`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Syntax,
    UnknownTable,
    /// With `has_guess`, the message offers another name.
    UnknownColumn {
        has_guess: bool,
    },
    Other,
}

/// The parser's message without its position, and that position.
pub fn syntax(text: &str) -> (&str, Option<Position>) {
    let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        Some((message, Some(Position::At(line.parse().ok()?, column.parse().ok()?))))
    });
    located.unwrap_or((text, text.ends_with("found: EOF").then_some(Position::End)))
}

/// Of an error of the SQL planner.
pub fn subject(error: &DataFusionError) -> Subject {
    match error.diagnostic().map(|it| &it.message).filter(|it| it.contains("' not found")) {
        Some(message) if message.starts_with("table '") => Subject::UnknownTable,
        Some(_) => Subject::UnknownColumn { has_guess: error.to_string().contains("Did you mean") },
        None => Subject::Other,
    }
}

/// Users know of no catalog or schema before a table's name.
pub fn without_catalog(message: &str) -> String {
    message.replace("datafusion.public.", "")
}

/// Whether DataFusion refused a subquery because it cannot make a join of it.
pub fn is_unplanned_subquery(message: &str) -> bool {
    message.contains("Correlated scalar subquery")
}

/// Ballista gives a task's error only as text, which is its `Debug` form. The kind only decides whether
/// the job is tried again, so a host that lies here gains nothing.
pub fn kind_of_cluster_failure(text: &str) -> FaultKind {
    let kinds = [
        ("kind: Integrity", FaultKind::Integrity),
        ("kind: Unavailable", FaultKind::Unavailable),
        ("ResourcesExhausted", FaultKind::Memory),
        ("Null-aware anti join", FaultKind::Memory),
        ("runtime execution error", FaultKind::Query),
    ];
    kinds
        .into_iter()
        .find(|(sign, _)| text.contains(sign))
        .map_or(FaultKind::Unavailable, |it| it.1)
}
