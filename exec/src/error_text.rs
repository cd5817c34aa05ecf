//! All that VeilQL reads out of other libraries' messages, where they offer no type to match on.
//! `tests/errors.rs` holds each pattern to the library that writes it, so an upgrade cannot break
//! one unseen.

use arrow::datatypes::DataType;
use datafusion::error::DataFusionError;
use veilql_dialect::types;
use veilql_protocol::{Fault, FaultKind};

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

/// With SQL's names for Arrow's types, constants as they are written, and no dump of a syntax tree.
pub fn in_sql_terms(message: &str) -> String {
    let is_word = |it: char| it.is_alphanumeric() || it == '_';
    // A function's own words come wrapped in a list of its signatures.
    let own = message.split_once("coercion failed with: Error during planning: ");
    let own = own.and_then(|(_, rest)| rest.split(". No function matches").next());
    let message = own.unwrap_or(message).split("\n\tCandidate functions").next().unwrap_or(message);
    let message = misfit_call(message).unwrap_or_else(|| without_dump(message));
    let (mut result, mut rest) = (String::new(), message.as_str());
    while let Some(start) = rest.find(is_word) {
        let end = rest[start..].find(|it| !is_word(it)).map_or(rest.len(), |it| start + it);
        let (word, inside) = (&rest[start..end], bracketed(&rest[end..]));
        let after = end + inside.map_or(0, |it| it.len() + "()".len());
        result += &rest[..start];
        let named = |text: &str| text.parse::<DataType>().ok().map(|it| types::name(&it));
        // One in quotes is a value, or the user's own name.
        let is_arrows = word.starts_with(char::is_uppercase) && !result.ends_with(['\'', '"']);
        let (text, end) = match (is_arrows.then(|| named(&rest[start..after])).flatten(), inside) {
            (Some(name), _) => (name, after),
            (None, Some(constant)) if named(word).is_some() => (constant.replace('"', "'"), after),
            (None, Some(constant)) if word.starts_with("Decimal") => {
                (constant.split(',').next().unwrap_or(constant).to_owned(), after)
            }
            (None, _) => (word.to_owned(), end),
        };
        result += &text;
        rest = &rest[end..];
    }
    result + rest
}

/// A call that fits no signature, which DataFusion would print as a Rust value.
fn misfit_call(message: &str) -> Option<String> {
    let (name, rest) = message.split_once("satisfy a call to '")?.1.split_once('\'')?;
    let (types, _) = rest.split_once("coercion from ")?.1.split_once(" to the signature ")?;
    Some(format!("{name} does not take ({types})"))
}

/// Keeps only the first word of a syntax tree.
fn without_dump(message: &str) -> String {
    let message = message.replace("Unsupported ast node in sqltorel: ", "");
    let Some(at) = message.find(" { ").filter(|_| message.contains("span: Span(")) else {
        return message;
    };
    let start = message[..at].rfind(' ').unwrap_or(0);
    message[..message[start..at].find('(').map_or(at, |it| start + it)].to_owned()
}

/// What is inside the brackets that `text` starts with, if they are short enough for a type.
fn bracketed(text: &str) -> Option<&str> {
    let mut depth = 0;
    let end = text.strip_prefix('(')?.bytes().take(200).position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth < 0
    });
    Some(&text[1..=end?])
}

/// The function or the keyword that a planner's message opens with, or names in quotes.
pub fn culprit(message: &str) -> Option<&str> {
    let message = message.strip_prefix("This feature is not implemented: ").unwrap_or(message);
    let message = message.strip_prefix("Function '").unwrap_or(message);
    message.split([' ', '\'', ',']).next()
}

/// Arrow says so, in an error or in a panic, when a column of one batch would pass 2 GiB.
pub fn of_oversized_batch(message: &str) -> Option<Fault> {
    let text = "the values of one column would take over 1 GiB for one batch of rows";
    message.to_lowercase().contains("offset overflow").then(|| Fault::new(FaultKind::Query, text))
}

/// Ballista gives a task's error only as text, which is its `Debug` form. The kind only decides whether
/// the job is tried again, so a host that lies here gains nothing.
pub fn kind_of_cluster_failure(text: &str) -> FaultKind {
    let kinds = [
        ("kind: Integrity", FaultKind::Integrity),
        ("kind: Unavailable", FaultKind::Unavailable),
        ("ResourcesExhausted", FaultKind::Memory),
        ("runtime execution error", FaultKind::Query),
    ];
    kinds
        .into_iter()
        .find(|(sign, _)| text.contains(sign))
        .map_or(FaultKind::Unavailable, |it| it.1)
}
