//! Finds the word that an error is about, and what the user may have meant.

use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::Location;
use veilql_dialect::syntax::quoted;
use veilql_exec::error_text::{self, Position, Subject};

use super::parse::{Word, location, offset, words};
use crate::error::Place;
use crate::{Error, ErrorKind};

/// Those that are long enough for a slip to be told from a name.
const KEYWORDS: [&str; 25] = [
    "SELECT",
    "FROM",
    "WHERE",
    "GROUP",
    "ORDER",
    "HAVING",
    "LIMIT",
    "JOIN",
    "INSERT",
    "INTO",
    "VALUES",
    "UPDATE",
    "DELETE",
    "CREATE",
    "TABLE",
    "TABLES",
    "DISTINCT",
    "BETWEEN",
    "EXPLAIN",
    "LEAKAGE",
    "ENCRYPTED",
    "DESCRIBE",
    "SHOW",
    "ALTER",
    "UNION",
];

/// The bytes of `statement` that `error` points at.
pub fn culprit(error: &Error, statement: &str) -> Option<Range<usize>> {
    let Position::At(line, column) = error.place?.position else {
        return Some(statement.len()..statement.len());
    };
    let start = offset(statement, Location::new(line, column))?;
    let word = words(statement).into_iter().find(|(range, _)| range.contains(&start));
    Some(word.map_or(start..start, |(range, _)| range))
}

/// Where the statement has the function or the keyword that `message` is about, if just once.
fn named_place(message: &str, statement: &str) -> Option<Place> {
    let name = error_text::culprit(message)?;
    let is_keyword = name.len() > 2 && !name.contains(char::is_lowercase);
    let mut places = words(statement).into_iter().map(|(range, _)| range).filter(|range| {
        statement[range.clone()].eq_ignore_ascii_case(name)
            && (is_keyword || statement[range.end..].starts_with('('))
    });
    let start = places.next().filter(|_| places.next().is_none())?.start;
    let Location { line, column } = location(statement, start)?;
    Some(Place { position: Position::At(line, column), subject: Subject::Other })
}

/// `tables` gives the names that the statement could have used.
pub(crate) fn with_remedy(
    mut error: Error,
    statement: &str,
    tables: impl Fn() -> Vec<String>,
) -> Error {
    if error.place.is_none() && error.kind() == ErrorKind::Invalid {
        error.place = named_place(error.message(), statement);
    }
    let Some(range) = culprit(&error, statement).filter(|_| error.remedy().is_none()) else {
        return error;
    };
    let mut up_to = words(statement);
    up_to.retain(|(word, kind)| word.start <= range.start && *kind != Word::Comment);
    let recent = || up_to.iter().rev().map(|(word, kind)| (&statement[word.clone()], *kind));
    let Some((written, kind)) = recent().next() else { return error };
    match error.place.map_or(Subject::Syntax, |place| place.subject) {
        Subject::UnknownTable => {
            let names: Vec<_> = tables().iter().map(|name| quoted(name)).collect();
            (error.with_remedy("SHOW TABLES lists the tables; a file's name takes single quotes"))
                .suggesting(written, names.iter().map(String::as_str))
        }
        Subject::UnknownColumn { .. } if kind == Word::QuotedName => {
            error.with_remedy("double quotes name a column: for text, use single quotes")
        }
        Subject::UnknownColumn { has_guess: false } => {
            error.with_remedy("DESCRIBE lists a table's columns")
        }
        Subject::Syntax if kind == Word::Unfinished => {
            error.with_remedy("close it, and write a quote inside quotes twice")
        }
        Subject::Syntax => {
            let error = match recent().nth(usize::from(!range.is_empty())) {
                Some((",", _)) => error.with_remedy("the comma before it may be one too many"),
                _ if range.is_empty() => error.with_remedy("the statement ends too early"),
                _ => error.with_remedy("look for a missing comma, bracket or keyword before it"),
            };
            // The parser takes a misspelled keyword for an alias, and stops at the word after.
            let is_keyword = |word: &str| KEYWORDS.iter().any(|it| it.eq_ignore_ascii_case(word));
            let suspects =
                recent().take(2).filter(|(word, kind)| *kind == Word::Bare && !is_keyword(word));
            suspects.fold(error, |error, (word, _)| error.suggesting(word, KEYWORDS.into_iter()))
        }
        Subject::UnknownColumn { .. } | Subject::Other => error,
    }
}
