//! What the line editor asks of the shell: colours, completions, and whether the input has ended.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum;
use console::Style;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};
use veilql::Relation;
use veilql::command::{Word, quoted, words};

use super::commands::{COMMANDS, with_its_dot};
use crate::render::Format;
use crate::sql::next_command;
use crate::terminal::harmless;

const KEYWORDS: &str = "ADD ALL ALTER ANALYZE AND AS ASC BETWEEN BIGINT BOOLEAN BY CASCADE CASE CAST \
    COLUMN COLUMNS COPY CREATE CROSS DATABASE DATE DECIMAL DELETE DESC DESCRIBE DET DISTINCT DOUBLE \
    DROP ELSE ENCRYPTED END EXCEPT EXISTS EXPLAIN FALSE FILTER FROM FULL GROUP HAVING IF ILIKE IN \
    INNER INSERT INT INTERSECT INTERVAL INTO IS JOIN KEYWORDS LEAKAGE LEFT LIKE LIMIT MATCHED MERGE NOT NULL \
    NULLS OFFSET ON OPE OR ORDER ORE OUTER OVER PARTITION PLAIN POLICY RECURSIVE RENAME REPLACE RIGHT \
    SEALED SELECT SET SETTINGS SHOW TABLE TABLES TEXT THEN TIMESTAMP TO TRUE TRUNCATE UNION UPDATE \
    USING VALUES VARCHAR VIEW WHEN WHERE WITH";
const BEFORE_A_TABLE: [&str; 9] =
    ["FROM", "JOIN", "INTO", "UPDATE", "TABLE", "VIEW", "DESCRIBE", "COPY", "SCHEMA"];

#[derive(Default)]
pub struct Editing {
    /// Each table's columns, all as SQL writes them.
    tables: BTreeMap<String, Vec<String>>,
}

impl Editing {
    pub fn for_relations(relations: &[Relation]) -> Self {
        let written = |name: &str| (harmless(name, &[]) == name).then(|| quoted(name));
        let table = |relation: &Relation| {
            let columns = relation.schema.fields().iter().filter_map(|field| written(field.name()));
            Some((written(&relation.name)?, columns.collect()))
        };
        Self { tables: relations.iter().filter_map(table).collect() }
    }

    /// For a word that starts with `typed`, and follows `before`.
    fn candidates(&self, input: &str, before: &str, typed: &str) -> BTreeSet<String> {
        if before.trim() == "." {
            return COMMANDS.iter().map(|command| command.0[1..].to_owned()).collect();
        }
        if before.trim_start().starts_with(".mode") {
            let formats = Format::value_variants().iter().filter_map(Format::to_possible_value);
            return formats.map(|format| format.get_name().to_owned()).collect();
        }
        let previous = before.trim_end().rsplit(|it| !is_in_word(it)).next().unwrap_or_default();
        if BEFORE_A_TABLE.iter().any(|keyword| keyword.eq_ignore_ascii_case(previous)) {
            return self.tables.keys().cloned().collect();
        }
        let is_named = |table: &str| {
            words(input).into_iter().any(|(range, _)| input[range].eq_ignore_ascii_case(table))
        };
        let any_is_named = self.tables.keys().any(|table| is_named(table));
        let in_scope = self.tables.iter().filter(|(table, _)| !any_is_named || is_named(table));
        let mut candidates: BTreeSet<_> =
            in_scope.flat_map(|(_, columns)| columns).cloned().collect();
        if !before.ends_with('.') && !typed.is_empty() {
            let in_typed_case = |keyword: &str| match typed == typed.to_lowercase() {
                true => keyword.to_lowercase(),
                false => keyword.to_owned(),
            };
            candidates
                .extend(KEYWORDS.split(' ').map(in_typed_case).chain(self.tables.keys().cloned()));
        }
        candidates
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '"')
}

impl Completer for Editing {
    type Candidate = Pair;

    fn complete(
        &self,
        input: &str,
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let up_to = &input[..cursor];
        let in_quotes = words(up_to).last().is_some_and(|(range, word)| {
            *word == Word::Unfinished && up_to[range.start..].starts_with('\'')
        });
        if in_quotes || up_to.trim_start().starts_with(".read ") {
            let (start, mut files) = FilenameCompleter::new().complete_path(input, cursor)?;
            files.retain(|file| harmless(&file.replacement, &[]) == file.replacement);
            return Ok((start, files));
        }
        let (before, typed) = up_to.split_at(up_to.trim_end_matches(is_in_word).len());
        let bare = |text: &str| text.trim_start_matches('"').to_lowercase();
        let matching = self.candidates(input, before, typed).into_iter();
        let matching = matching.filter(|candidate| bare(candidate).starts_with(&bare(typed)));
        Ok((
            before.len(),
            matching.map(|it| Pair { display: it.clone(), replacement: it }).collect(),
        ))
    }
}

impl Highlighter for Editing {
    fn highlight<'l>(&self, input: &'l str, _: usize) -> Cow<'l, str> {
        let (mut coloured, mut copied) = (String::new(), 0);
        for (range, word) in words(input) {
            let text = &input[range.clone()];
            let style = match word {
                Word::Bare if KEYWORDS.split(' ').any(|it| it.eq_ignore_ascii_case(text)) => {
                    Style::new().green()
                }
                Word::Text | Word::Unfinished => Style::new().yellow(),
                Word::Number | Word::Parameter => Style::new().cyan(),
                Word::Comment => Style::new().dim(),
                _ => continue,
            };
            coloured +=
                &format!("{}{}", &input[copied..range.start], style.for_stderr().apply_to(text));
            copied = range.end;
        }
        (coloured + &input[copied..]).into()
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        Style::new().dim().for_stderr().apply_to(hint).to_string().into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}

impl Validator for Editing {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let mut rest = with_its_dot(context.input());
        while let Some(command) = next_command(rest) {
            rest = rest[command..].split_once('\n').map_or("", |(_, after)| after);
        }
        let last = words(rest).into_iter().rfind(|(_, word)| *word != Word::Comment);
        Ok(match last {
            None | Some((_, Word::Semicolon)) => ValidationResult::Valid(None),
            Some(_) => ValidationResult::Incomplete,
        })
    }
}

/// The editor has no prompt for further lines.
impl Hinter for Editing {
    type Hint = Reminder;

    fn hint(&self, input: &str, cursor: usize, _: &Context) -> Option<Reminder> {
        (cursor == input.len() && input.ends_with('\n')).then_some(Reminder)
    }
}

pub struct Reminder;

impl Hint for Reminder {
    fn display(&self) -> &str {
        "   -- go on, or end with ;"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Helper for Editing {}
