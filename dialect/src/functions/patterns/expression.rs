//! Compiles a regular expression with the meaning that it has in SQL. Rust's differs: its `\d` has
//! the digits of every script, and `&&` or `[` in brackets make set operations.

use std::ops::Range;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flavor {
    /// For what both engines have. As in DuckDB, `.` stops at a newline, `\b` is the edge of a
    /// word, and the first alternative that matches is taken.
    Shared,
    /// For what only DuckDB has. Its `\w` and `\s` are of ASCII.
    DuckDb,
    /// The same, but it must match all of the text.
    Whole,
    /// For what only PostgreSQL has. The longest match is taken.
    Postgres,
}

pub(super) struct Expression {
    first: Regex,
    /// Finds where the longest match ends, and then its groups.
    longest: Option<(Regex, Regex)>,
    pub is_global: bool,
}

impl Expression {
    pub fn new(pattern: &str, flags: &str, flavor: Flavor) -> Result<Self> {
        let mut config = syntax::Config::new().dot_matches_new_line(flavor == Flavor::Postgres);
        let (mut is_global, mut is_literal, mut by_lines) = (false, false, false);
        for flag in flags.chars() {
            match flag {
                'g' => is_global = true,
                'q' | 'l' => is_literal = true,
                'i' | 'c' => config = config.case_insensitive(flag == 'i'),
                'x' => config = config.ignore_whitespace(true),
                's' | 'm' | 'n' | 'p' | 'w' => {
                    by_lines = matches!(flag, 'm' | 'n' | 'p');
                    config = config.dot_matches_new_line(!by_lines);
                    config = config.multi_line(matches!(flag, 'm' | 'n' | 'w'));
                }
                _ => return exec_err!("'{flag}' is not a flag of regular expressions"),
            }
        }
        let source = match is_literal {
            true => pattern.chars().map(literal).collect(),
            false => translate(pattern, flavor, by_lines)?,
        };
        let source = if flavor == Flavor::Whole { format!(r"\A(?:{source})\z") } else { source };
        let build = |source: &str, kind| {
            let mut builder = Regex::builder();
            let built = builder.syntax(config).configure(Regex::config().match_kind(kind));
            built.build(source).map_err(|error| {
                let detail = error.syntax_error().map_or(error.to_string(), ToString::to_string);
                let reason = detail.rsplit("error: ").next().unwrap_or_default();
                exec_datafusion_err!("invalid regular expression '{pattern}': {reason}")
            })
        };
        let is_lazy = ["*?", "+?", "??", "}?"].iter().any(|it| source.contains(it));
        let first = build(&source, MatchKind::LeftmostFirst)?;
        let longest = if flavor == Flavor::Postgres && !is_lazy {
            let to_the_end = build(&format!(r"(?:{source})\z"), MatchKind::LeftmostFirst)?;
            Some((build(&source, MatchKind::All)?, to_the_end))
        } else {
            None
        };
        Ok(Self { first, longest, is_global })
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.first.is_match(text)
    }

    /// Not counting the whole match, which is group 0.
    pub fn groups(&self) -> usize {
        self.first.captures_len() - 1
    }

    /// As DuckDB finds them: an empty match cannot touch the one before it.
    pub fn separate_matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Captures> + 'a {
        self.first.captures_iter(text)
    }

    /// As PostgreSQL finds them, from the byte `start` on.
    pub fn matches<'a>(&'a self, text: &'a str, start: usize) -> impl Iterator<Item = Captures> {
        let mut next = Some(start);
        std::iter::from_fn(move || {
            let found = self.find(text, next?);
            let Range { start, end } = found.get_match()?.range();
            next = match start == end {
                true => text[end..].chars().next().map(|it| end + it.len_utf8()),
                false => Some(end),
            };
            Some(found)
        })
    }

    fn find(&self, text: &str, start: usize) -> Captures {
        let mut found = self.first.create_captures();
        self.first.captures(Input::new(text).range(start..), &mut found);
        if let (Some(first), Some((longest, to_the_end))) = (found.get_match(), &self.longest) {
            let at = |text| Input::new(text).range(first.start()..).anchored(Anchored::Yes);
            let end = longest.search_half(&at(text)).map_or(first.end(), |it| it.offset());
            if end > first.end() {
                found = to_the_end.create_captures();
                to_the_end.captures(at(&text[..end]), &mut found);
            }
        }
        found
    }
}

fn literal(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

fn translate(pattern: &str, flavor: Flavor, by_lines: bool) -> Result<String> {
    let (mut result, mut rest) = (String::new(), pattern);
    while let Some(next) = rest.chars().next() {
        let length = if next == '[' { class_length(rest)? } else { item_length(rest) };
        let part;
        (part, rest) = rest.split_at(length);
        match next {
            '[' if by_lines && part.starts_with("[^") => {
                result += &format!(r"[{}--\n]", class(part, flavor)?);
            }
            '[' => result += &class(part, flavor)?,
            '\\' => result += escape(part, flavor)?,
            '{' if !rest.starts_with(|it: char| it.is_ascii_digit()) => result += r"\{",
            _ => result += part,
        }
    }
    Ok(result)
}

/// The bytes of the character or the escape that starts `pattern`.
fn item_length(pattern: &str) -> usize {
    let is_braced = [r"\p{", r"\P{", r"\x{"].iter().any(|it| pattern.starts_with(it));
    let characters = if pattern.starts_with('\\') { 2 } else { 1 };
    let end = is_braced.then(|| pattern.find('}')).flatten();
    end.map_or_else(|| pattern.chars().take(characters).map(char::len_utf8).sum(), |end| end + 1)
}

/// As `item_length`, inside brackets, where `[:alpha:]` is one item.
fn member_length(members: &str) -> usize {
    let end = members.strip_prefix("[:").and_then(|name| name.find(":]"));
    end.map_or_else(|| item_length(members), |end| end + "[::]".len())
}

/// The bytes of the bracket expression that starts `pattern`.
pub(super) fn class_length(pattern: &str) -> Result<usize> {
    let first = if pattern.starts_with("[^") { 2 } else { 1 };
    let mut length = first;
    while length < pattern.len() {
        if length > first && pattern[length..].starts_with(']') {
            return Ok(length + 1);
        }
        length += member_length(&pattern[length..]);
    }
    exec_err!("a pattern has a [ that is not closed")
}

fn class(brackets: &str, flavor: Flavor) -> Result<String> {
    let (opening, rest) = brackets.split_at(if brackets.starts_with("[^") { 2 } else { 1 });
    let (mut result, mut rest) = (opening.to_owned(), &rest[..rest.len() - 1]);
    let is_postgres = flavor == Flavor::Postgres;
    while !rest.is_empty() {
        let member;
        (member, rest) = rest.split_at(member_length(rest).min(rest.len()));
        let ends_a_range = result.ends_with('-') && !result.ends_with(r"\-");
        match member {
            "[" if rest.starts_with(['.', '=']) && rest[1..].ends_with(['.', '=']) => {
                return exec_err!("collating elements in a pattern are not supported");
            }
            "-" if ends_a_range || result == opening => result += r"\-",
            "[" | "]" | "&" | "~" | " " | "#" => result.extend(member.chars().map(literal)),
            "[:alpha:]" if is_postgres => result += r"\p{Alphabetic}",
            "[:alnum:]" if is_postgres => result += r"[\p{Alphabetic}\p{Nd}]",
            "[:upper:]" if is_postgres => result += r"\p{Uppercase}",
            "[:lower:]" if is_postgres => result += r"\p{Lowercase}",
            "[:space:]" if is_postgres => result += escape(r"\s", flavor)?,
            "[:word:]" if is_postgres => result += r"\w",
            _ => result += escape(member, flavor)?,
        }
    }
    Ok(result + "]")
}

fn escape(item: &str, flavor: Flavor) -> Result<&str> {
    let is_ascii = matches!(flavor, Flavor::DuckDb | Flavor::Whole);
    Ok(match item {
        r"\w" if is_ascii => "[[:word:]]",
        r"\W" if is_ascii => "[[:^word:]]",
        r"\s" if is_ascii => r"[\t\n\f\r\x20]",
        r"\S" if is_ascii => r"[^\t\n\f\r\x20]",
        r"\d" => "[0-9]",
        r"\D" => "[^0-9]",
        // Neither engine counts the spaces that do not break.
        r"\s" => r"[\s--[\x85\xA0\u2007\u202F]]",
        r"\S" => r"[\S\x85\xA0\u2007\u202F]",
        r"\b" | r"\B" if flavor == Flavor::Postgres => {
            return exec_err!(r"{item} is not the edge of a word here: write \y or \Y");
        }
        r"\b" => r"(?-u:\b)",
        r"\y" => r"\b",
        r"\Y" => r"\B",
        r"\m" => r"\b{start}",
        r"\M" => r"\b{end}",
        r"\Z" => r"\z",
        r"\<" => "<",
        r"\>" => ">",
        _ => item.strip_prefix('\\').filter(|it| !it.is_ascii()).unwrap_or(item),
    })
}
