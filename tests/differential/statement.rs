//! A generated statement, and the ways to make it smaller.

use super::spelling::{Engine, spell};
use super::value::Leeway;

#[derive(Clone, Default, PartialEq)]
pub enum Kind {
    /// Every expression is evaluated on every row, so an error cannot be avoided.
    Total,
    /// A filter, a limit, AND or OR may spare a value that would fail.
    #[default]
    Partial,
    /// As `Partial`, over the tables on which the host should have work to do.
    Relational,
    /// Changes table `t`.
    Write,
    /// The statement's rows are loaded into table `t`, in place of those with the same key.
    Upsert { key: Vec<String> },
}

#[derive(Clone, Default)]
pub struct Statement {
    /// With the marks of [`shrinkable`], and not yet spelled for an engine.
    pub marked: String,
    pub kind: Kind,
    pub leeway: Leeway,
    /// The line of the grammar that it came from, if any.
    pub template: &'static str,
    /// What makes the tables that it reads.
    pub setup: Vec<String>,
    /// The same statement for each of its rows alone, so that one row's error hides no other row.
    pub parts: Vec<Statement>,
}

/// Marks `text` as something that `simpler` can replace, with the result still well defined.
pub fn shrinkable(text: &str, simpler: &str) -> String {
    if text == simpler { text.to_owned() } else { format!("«{text}¦{simpler}»") }
}

/// Takes the text at each mark, and not its replacement.
pub fn unmarked(marked: &str) -> String {
    let mut text = marked.to_owned();
    while let Some((before, full, _, after)) = split_at_mark(&text, 0) {
        text = [before, full, after].concat();
    }
    text
}

impl Statement {
    pub fn text(&self) -> String {
        unmarked(&self.marked)
    }

    /// As VeilQL gets it.
    pub fn sql(&self) -> String {
        spell(&self.text(), Engine::Ours)
    }

    /// With the replacement at one mark, if there are that many.
    pub fn simpler(&self, mark: usize) -> Option<Self> {
        let (before, _, simpler, after) = split_at_mark(&self.marked, mark)?;
        Some(Self { marked: [before, simpler, after].concat(), parts: Vec::new(), ..self.clone() })
    }
}

/// What is before a mark, its text, its replacement, and what is after it.
fn split_at_mark(marked: &str, mark: usize) -> Option<(&str, &str, &str, &str)> {
    let (start, _) = marked.match_indices('«').nth(mark)?;
    let inside = &marked[start + '«'.len_utf8()..];
    let (mut depth, mut middle) = (0, 0);
    for (at, symbol) in inside.match_indices(['«', '¦', '»']) {
        match (symbol, depth) {
            ("«", _) => depth += 1,
            ("¦", 0) => middle = at,
            ("»", 0) => {
                let simpler = &inside[middle + '¦'.len_utf8()..at];
                let after = &inside[at + symbol.len()..];
                return Some((&marked[..start], &inside[..middle], simpler, after));
            }
            ("»", _) => depth -= 1,
            _ => {}
        }
    }
    None
}
