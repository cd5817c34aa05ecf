//! Respells DuckDB's syntax that sqlparser lacks, as syntax that it has. A name that starts with `#`
//! tells a later step what was meant.

use std::ops::Range;

use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::Grammar;
use crate::aggregates::EXCLUSIONS;

/// The column that MERGE's `UPDATE SET *` and `INSERT *` name.
pub const ALL_COLUMNS: &str = "#all";
/// The alias of the rows to summarise.
pub(super) const SUMMARIZED: &str = "#summarize";
/// A function of a pivot's GROUP BY, in the place of its default.
pub(super) const GROUPS: &str = "#groups";

/// Each moves the tokens after it.
const MOST_CHANGES: usize = 1000;

type Tokens = Vec<TokenWithSpan>;

/// The tokens to parse. They must be within the limits on brackets.
pub fn respell(tokens: Tokens) -> Result<Tokens, ParserError> {
    let is_word = |it: &&TokenWithSpan| !matches!(it.token, Token::Whitespace(_));
    let (mut words, mut changes) = (Words(tokens.iter().filter(is_word).cloned().collect()), 0);
    // From the end, so that what is nested is done first.
    for at in (0..words.0.len()).rev() {
        changes += usize::from(words.respell(at)?);
        if changes > MOST_CHANGES {
            return Err(
                words.error(at, "the statement has too many clauses such as ASOF and EXCLUDE")
            );
        }
    }
    Ok(if changes > 0 { words.0 } else { tokens })
}

struct Words(Tokens);

impl Words {
    fn respell(&mut self, at: usize) -> Result<bool, ParserError> {
        let follows = |words: &[&str]| at.checked_sub(1).is_some_and(|it| self.is_any(it, words));
        let joins = || self.is_any(at + 1, &["JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS"]);
        let starts_query = at == 0 || follows(&["(", ")", "AS", "EXPLAIN", "ANALYZE", "LEAKAGE"]);
        let (replaced, template, parts) = match &*self.word(at).to_ascii_uppercase() {
            "GLOBAL" if joins() => return Err(self.error(at, "GLOBAL JOIN is not supported")),
            "ASOF" if joins() => (at..at + 1, "GLOBAL".to_owned(), vec![]),
            "SEMI" | "ANTI" if self.is(at + 1, "JOIN") && !follows(&["LEFT", "RIGHT"]) => {
                (at..at, "LEFT".to_owned(), vec![])
            }
            "FILTER" if follows(&[")"]) && self.is(at + 1, "(") && !self.is(at + 2, "WHERE") => {
                (at + 2..at + 2, "WHERE".to_owned(), vec![])
            }
            "*" if self.is(at + 1, "*") && self.0[at].span.end == self.0[at + 1].span.start => {
                (at..at + 2, "^".to_owned(), vec![])
            }
            "*" if follows(&["SET"]) => (at..at + 1, format!("\"{ALL_COLUMNS}\" = NULL"), vec![]),
            "*" if follows(&["INSERT"]) => {
                (at..at + 1, format!("(\"{ALL_COLUMNS}\") VALUES (NULL)"), vec![])
            }
            // A hint, which changes no answer.
            "MATERIALIZED" if follows(&["AS", "NOT"]) && self.is(at + 1, "(") => {
                (at..at + 1, String::new(), vec![])
            }
            "NOT" if follows(&["AS"]) && self.is(at + 1, "(") => {
                (at..at + 1, String::new(), vec![])
            }
            "USING" if self.samples_one_table(at) => (at..at + 2, "TABLESAMPLE".to_owned(), vec![]),
            "RESERVOIR" if follows(&["TABLESAMPLE"]) => (at..at + 1, String::new(), vec![]),
            "%" if self.is_sample_size(at) => (at..at + 1, "PERCENT".to_owned(), vec![]),
            "ROWS" | "RANGE" | "GROUPS" => {
                let Some((frame, end, mark)) = self.exclusion(at) else { return Ok(false) };
                let call = mark.map(|mark| format!("ROWS \"{mark}\"() OVER ($1) PRECEDING"));
                (at..end, call.unwrap_or("$1".to_owned()), vec![frame])
            }
            "SUMMARIZE" if at == 0 || at > 1 && follows(&["("]) && self.is(at - 2, "FROM") => {
                let rows = at + 1..self.find(at + 1, &[]);
                let from = if self.is_any(at + 1, &["SELECT", "WITH", "FROM", "VALUES"]) {
                    ""
                } else {
                    "FROM"
                };
                (at..rows.end, format!("SELECT * FROM ({from} $1) AS \"{SUMMARIZED}\""), vec![rows])
            }
            "PIVOT" | "UNPIVOT" if starts_query && self.has_source(at) => self.reshaping(at),
            "PIVOT" if self.is(at + 1, "(") && self.is(self.find(at + 2, &["GROUP"]), "GROUP") => {
                let group = self.find(at + 2, &["GROUP"]);
                let end = self.find(group, &[]);
                (
                    group..end,
                    format!("DEFAULT ON NULL (\"{GROUPS}\"($1))"),
                    Vec::from_iter(Some(end.min(group + 2)..end)),
                )
            }
            _ => return Ok(false),
        };
        let mut new = Tokens::new();
        for token in Tokenizer::new(&Grammar::default(), &template).tokenize()? {
            match &token {
                Token::Placeholder(name) => {
                    let part = super::parameter_position(name).and_then(|it| parts.get(it));
                    new.extend_from_slice(
                        part.and_then(|it| self.0.get(it.clone())).unwrap_or_default(),
                    );
                }
                Token::Whitespace(_) => {}
                _ => new.push(TokenWithSpan::new(token, self.0[at].span)),
            }
        }
        self.0.splice(replaced, new);
        Ok(true)
    }

    /// Of a frame with EXCLUDE: the frame without it, the end of the window, and what is excluded.
    fn exclusion(&self, units: usize) -> Option<(Range<usize>, usize, Option<&'static str>)> {
        let exclude = self.find(units + 1, &["EXCLUDE", "ROWS", "RANGE", "GROUPS", ",", "FROM"]);
        let is_frame = self.is(exclude, "EXCLUDE")
            && self.is_any(exclude - 1, &["ROW", "PRECEDING", "FOLLOWING"]);
        let end = is_frame.then(|| self.find(exclude, &[]))?;
        let what =
            Vec::from_iter((exclude..end).map(|at| self.word(at).to_ascii_lowercase())).join(" ");
        let mark = EXCLUSIONS.into_iter().find(|mark| mark[1..] == what);
        (mark.is_some() || what == "exclude no others").then_some((units..exclude, end, mark))
    }

    /// Whether a `%` ends the size of a TABLESAMPLE.
    fn is_sample_size(&self, at: usize) -> bool {
        let has_keyword = (at.saturating_sub(4)..at).any(|it| self.is(it, "TABLESAMPLE"))
            || at > 2 && self.samples_one_table(at - 3);
        has_keyword && self.is_number(at - 1) && !self.is_number(at + 1)
    }

    /// Whether `USING SAMPLE 10` follows FROM, a table and at most its alias. After more it would
    /// sample their join.
    fn samples_one_table(&self, at: usize) -> bool {
        let is_name = |at: usize| matches!(self.0[at].token, Token::Word(_));
        let before = || (0..at).rev().take(4).take_while(|&it| is_name(it) && !self.is(it, "JOIN"));
        self.is(at, "USING")
            && self.is(at + 1, "SAMPLE")
            && self.is_number(at + 2)
            && before().any(|it| self.is(it, "FROM"))
    }

    fn is_number(&self, at: usize) -> bool {
        matches!(self.0.get(at).map(|it| &it.token), Some(Token::Number(..)))
    }

    /// Whether PIVOT or UNPIVOT has its table after it, and not before.
    fn has_source(&self, at: usize) -> bool {
        match self.is(at + 1, "(") {
            true => self.is_any(at + 2, &["SELECT", "WITH", "FROM", "VALUES"]),
            false => {
                (at + 2..at + 5).any(|it| self.is(it, "ON"))
                    && !self.is_any(at + 1, &["ON", "JOIN"])
            }
        }
    }

    /// `PIVOT t ON a USING sum(b) GROUP BY c`, or `UNPIVOT t ON a, b INTO NAME n VALUE v`.
    fn reshaping(&self, at: usize) -> (Range<usize>, String, Vec<Range<usize>>) {
        const CLAUSES: [&str; 9] =
            ["ON", "IN", "USING", "GROUP", "INTO", "NAME", "VALUE", "ORDER", "LIMIT"];
        let is_pivot = self.is(at, "PIVOT");
        let mut next = self.find(at + 1, &["ON"]);
        let mut parts = Vec::from_iter(std::iter::once(at + 1..next));
        let mut clause = |word: &str, skipped: usize, ends: &[&str], given: &str, default: &str| {
            if !self.is(next, word) {
                return default.to_owned();
            }
            let start = (next + skipped).min(self.0.len());
            next = self.find(start + 1, ends);
            parts.push(start..next);
            given.replace('$', &format!("${}", parts.len()))
        };
        let (ends, last) = ([&CLAUSES[..5], &CLAUSES[7..]].concat(), &CLAUSES[7..]);
        let on = clause("ON", 1, &ends, "$", "");
        let template = if is_pivot {
            let values = clause("IN", 1, &ends, "$", "(ANY)");
            let calls = clause("USING", 1, &ends, "$", "count(*)");
            let groups =
                clause("GROUP", 2, last, &format!("DEFAULT ON NULL (\"{GROUPS}\"($))"), "");
            format!("SELECT * FROM $1 PIVOT ({calls} FOR {on} IN {values} {groups})")
        } else {
            let name = clause("INTO", 2, &CLAUSES[6..], "$", "name");
            let value = clause("VALUE", 1, last, "$", "\"value\"");
            format!("SELECT * FROM $1 UNPIVOT ({value} FOR {name} IN ({on}))")
        };
        (at..next, template, parts)
    }

    /// The first of `words` from `start` on that is in no further brackets, or else where the query ends.
    fn find(&self, start: usize, words: &[&str]) -> usize {
        let mut depth = 0_usize;
        let found = (start..self.0.len()).find(|&at| {
            let is_it = depth == 0 && (self.is_any(at, &[")", ";"]) || self.is_any(at, words));
            depth = (depth + usize::from(self.is(at, "("))).saturating_sub(self.is(at, ")").into());
            is_it
        });
        found.unwrap_or(self.0.len())
    }

    /// Empty for a token that no respelling looks for.
    fn word(&self, at: usize) -> &str {
        match self.0.get(at).map(|it| &it.token) {
            Some(Token::Word(word)) if word.quote_style.is_none() => &word.value,
            Some(Token::LParen) => "(",
            Some(Token::RParen) => ")",
            Some(Token::Comma) => ",",
            Some(Token::SemiColon) => ";",
            Some(Token::Mul) => "*",
            Some(Token::Mod) => "%",
            _ => "",
        }
    }

    fn is(&self, at: usize, word: &str) -> bool {
        self.word(at).eq_ignore_ascii_case(word)
    }

    fn is_any(&self, at: usize, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(at, word))
    }

    fn error(&self, at: usize, message: &str) -> ParserError {
        ParserError::ParserError(format!(
            "{message}{}",
            self.0[at.min(self.0.len() - 1)].span.start
        ))
    }
}
