//! The functions of regular expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use regex_automata::util::captures::Captures;

use super::expression::{Expression, Flavor};
use crate::functions::call::{Call, Compiled};
use crate::functions::define::Function;
use crate::functions::kinds::{integer, text};

pub(super) fn all() -> [Function; 11] {
    let test = |name, flavor| {
        let test = Function::named(name).takes_optional(&[text, text], &[text]);
        test.gives(DataType::Boolean).runs(move |call| {
            let found = search(call, 2, flavor, |it, text, _| Some(Ok(it.is_in(text))))?;
            Ok(Arc::new(BooleanArray::from(found)))
        })
    };
    [
        // What `~` calls.
        test("has_match", Flavor::Shared),
        test("regexp_like", Flavor::Postgres),
        // DuckDB's. PostgreSQL's gives rows.
        test("regexp_matches", Flavor::DuckDb),
        test("regexp_full_match", Flavor::Whole),
        Function::named("regexp_extract")
            .takes_optional(&[text, text], &[integer, text])
            .gives(DataType::Utf8)
            .runs(extract),
        Function::named("regexp_extract_all")
            .takes_optional(&[text, text], &[integer, text])
            .gives(DataType::new_list(DataType::Utf8, true))
            .runs(extract_all),
        Function::named("string_split_regex")
            .takes(&[text, text])
            .gives(DataType::new_list(DataType::Utf8, true))
            .runs(split),
        Function::named("regexp_replace")
            .takes_optional(&[text, text, text], &[text])
            .gives(DataType::Utf8)
            .runs(replace),
        Function::named("regexp_match")
            .takes_optional(&[text, text], &[text])
            .gives(DataType::new_list(DataType::Utf8, true))
            .runs(first_match),
        Function::named("regexp_count")
            .takes_optional(&[text, text], &[integer, text])
            .gives(DataType::Int64)
            .runs(count),
        Function::named("regexp_instr")
            // DataFusion's form lacks the choice between the match's start and its end.
            .takes_optional(&[text, text], &[integer, integer, text, integer])
            .takes_optional(&[text, text], &[integer, integer, integer, text, integer])
            .gives(DataType::Int64)
            .runs(position),
    ]
}

/// For a call whose first arguments are the text and the pattern.
fn search<'a, T>(
    call: &'a Call,
    flags_at: usize,
    flavor: Flavor,
    value: impl Fn(&Expression, &'a str, usize) -> Option<Result<T>>,
) -> Result<Vec<Option<T>>> {
    let (text, pattern, flags) = (call.texts(0)?, call.texts(1)?, call.texts_or(flags_at, "")?);
    let mut compiled = Compiled::new();
    call.collect(|row| {
        let (text, pattern, flags) = (text(row), pattern(row)?, flags(row)?);
        // DuckDB refuses a bad constant whatever the text is.
        if text.is_none() && !call.is_constant(1) {
            return None;
        }
        match compiled.get((pattern, flags), || Expression::new(pattern, flags, flavor)) {
            Ok(it) if it.is_global && call.name != "regexp_replace" => {
                Some(exec_err!("{} does not take the flag 'g'", call.name))
            }
            Ok(it) => value(it, text?, row),
            Err(error) => Some(Err(error)),
        }
    })
}

fn group<'a>(found: &Captures, number: usize, text: &'a str) -> Option<&'a str> {
    found.get_group(number).map(|span| &text[span.range()])
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let (replacement, earlier) = (call.texts(2)?, std::cell::Cell::new(0));
    let replaced = search(call, 3, Flavor::Shared, |expression, text, row| {
        let (replacement, mut result, mut copied) = (replacement(row)?, String::new(), 0);
        let most = if expression.is_global { usize::MAX } else { 1 };
        // The engines differ on empty matches, and only PostgreSQL takes some replacements.
        let names = replacement.split(r"\\").flat_map(|part| part.split('\\').skip(1));
        let is_only_postgres = names.filter_map(|it| it.chars().next()).any(|name| {
            name == '&' || name.to_digit(10).is_some_and(|it| it as usize > expression.groups())
        });
        let all: Box<dyn Iterator<Item = Captures>> = match is_only_postgres {
            true => Box::new(expression.matches(text, 0)),
            false => Box::new(expression.separate_matches(text)),
        };
        for found in all.take(most) {
            let span = found.get_match()?.range();
            result += &text[copied..span.start];
            expand(replacement, &found, text, &mut result);
            copied = span.end;
            if let Err(error) = call.check_size(earlier.get() + result.len()) {
                return Some(Err(error));
            }
        }
        earlier.set(earlier.get() + result.len());
        Some(Ok(result + &text[copied..]))
    })?;
    Ok(Arc::new(StringArray::from(replaced)))
}

/// `\1` to `\9` are groups, and `\0` or `\&` is the whole match. `$` means nothing.
fn expand(replacement: &str, found: &Captures, text: &str, result: &mut String) {
    let mut rest = replacement.chars().peekable();
    while let Some(next) = rest.next() {
        match rest.next_if(|it| next == '\\' && matches!(it, '0'..='9' | '&' | '\\')) {
            None | Some('\\') => result.push(next),
            Some(name) => {
                result.extend(group(found, name.to_digit(10).unwrap_or(0) as usize, text));
            }
        }
    }
}

fn first_match(call: &Call) -> Result<ArrayRef> {
    let rows = search(call, 2, Flavor::Postgres, |expression, text, _| {
        let found = expression.matches(text, 0).next()?;
        let numbers = expression.groups().min(1)..=expression.groups();
        Some(Ok(numbers.map(|number| group(&found, number, text)).collect::<Vec<_>>()))
    });
    rows.map(lists)
}

fn lists(rows: Vec<Option<Vec<Option<&str>>>>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    lists.extend(rows);
    Arc::new(lists.finish())
}

/// Empty where nothing matches.
fn extract(call: &Call) -> Result<ArrayRef> {
    let number = call.integers_or(2, 0)?;
    let texts = search(call, 3, Flavor::DuckDb, |expression, text, row| {
        let found = expression.matches(text, 0).next();
        let number = at_least(0, number(row)?, "the number of a group");
        Some(number.map(|number| found.and_then(|it| group(&it, number, text)).unwrap_or_default()))
    })?;
    Ok(Arc::new(StringArray::from(texts)))
}

fn extract_all(call: &Call) -> Result<ArrayRef> {
    let number = call.integers_or(2, 0)?;
    let rows = search(call, 3, Flavor::DuckDb, |expression, text, row| {
        Some(match usize::try_from(number(row)?).ok().filter(|it| *it <= expression.groups()) {
            Some(number) => {
                Ok(expression.matches(text, 0).map(|it| group(&it, number, text)).collect())
            }
            None => exec_err!("the pattern has no group of that number"),
        })
    });
    rows.map(lists)
}

fn split(call: &Call) -> Result<ArrayRef> {
    let rows = search(call, 2, Flavor::DuckDb, |expression, text, _| {
        let (mut parts, mut start) = (Vec::new(), 0);
        for found in expression.matches(text, 0) {
            let span = found.get_match()?.range();
            // The engines differ on those.
            if span.is_empty() {
                return Some(exec_err!("a pattern that splits a text must not match an empty one"));
            }
            parts.push(Some(&text[std::mem::replace(&mut start, span.end)..span.start]));
        }
        parts.push(Some(&text[start..]));
        Some(Ok(parts))
    });
    rows.map(lists)
}

fn at_least(least: i64, value: i64, what: &str) -> Result<usize> {
    match value >= least {
        true => Ok(usize::try_from(value - least).unwrap_or(usize::MAX)),
        false => exec_err!("{what} must be at least {least}, and is {value}"),
    }
}

/// The matches from the character `start` on, counted from 1.
fn matches_from<'a>(
    expression: &'a Expression,
    text: &'a str,
    start: i64,
) -> Result<impl Iterator<Item = Captures>> {
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let offset = offsets.nth(at_least(1, start, "the start of a search")?);
    Ok(offset.into_iter().flat_map(|offset| expression.matches(text, offset)))
}

fn count(call: &Call) -> Result<ArrayRef> {
    let start = call.integers_or(2, 1)?;
    let counts = search(call, 3, Flavor::Postgres, |expression, text, row| {
        Some(matches_from(expression, text, start(row)?).map(|all| all.count() as i64))
    })?;
    Ok(Arc::new(Int64Array::from(counts)))
}

fn position(call: &Call) -> Result<ArrayRef> {
    let has_side = call.count() > 4 && call.type_of(4).is_integer();
    let flags_at = 4 + usize::from(has_side);
    let (start, nth) = (call.integers_or(2, 1)?, call.integers_or(3, 1)?);
    let side = call.integers_or(if has_side { 4 } else { usize::MAX }, 0)?;
    let number = call.integers_or(flags_at + 1, 0)?;
    let positions = search(call, flags_at, Flavor::Postgres, |expression, text, row| {
        let (start, nth, side, number) = (start(row)?, nth(row)?, side(row)?, number(row)?);
        let find = || {
            let skipped = at_least(1, nth, "the number of a match")?;
            let number = at_least(0, number, "the number of a group")?;
            // A pattern without groups is its own first group.
            let number = if expression.groups() == 0 && number == 1 { 0 } else { number };
            let found = matches_from(expression, text, start)?.nth(skipped);
            let span = found.filter(|_| number <= expression.groups());
            let span = span.and_then(|it| it.get_group(number));
            let offset = match side {
                0 => span.map(|it| it.start),
                1 => span.map(|it| it.end),
                _ => {
                    return exec_err!("regexp_instr takes 0 for a match's start, or 1 for its end");
                }
            };
            Ok(offset.map_or(0, |offset| text[..offset].chars().count() as i64 + 1))
        };
        Some(find())
    })?;
    Ok(Arc::new(Int64Array::from(positions)))
}
