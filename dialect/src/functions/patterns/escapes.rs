//! Translates the patterns of LIKE with ESCAPE, and of SIMILAR TO (apache/datafusion#23188), by
//! functions that PostgreSQL has under the same names.

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::expression::class_length;
use crate::functions::define::Function;
use crate::functions::kinds::text;

pub(super) fn all() -> [Function; 2] {
    [translator("like_escape", like), translator("similar_to_escape", similar_to)]
}

fn translator(name: &'static str, translate: fn(&str, Option<char>) -> Result<String>) -> Function {
    Function::named(name).takes_optional(&[text], &[text]).gives(DataType::Utf8).runs(move |call| {
        let (pattern, escape) = (call.texts(0)?, call.texts_or(1, "\\")?);
        call.each::<StringArray, _>(|row| {
            let (pattern, mut escape) = (pattern(row)?, escape(row)?.chars());
            Some(match (escape.next(), escape.next()) {
                (escape, None) => translate(pattern, escape),
                _ => exec_err!("ESCAPE takes one character, or none"),
            })
        })
    })
}

/// The same pattern, with the backslash as its escape.
fn like(pattern: &str, escape: Option<char>) -> Result<String> {
    let (mut result, mut rest) = (String::new(), pattern.chars());
    while let Some(next) = rest.next() {
        match next {
            _ if Some(next) == escape => match rest.next() {
                Some(escaped) => result.extend(['\\', escaped]),
                None => return exec_err!("a LIKE pattern cannot end with its escape character"),
            },
            '\\' => result.push_str(r"\\"),
            other => result.push(other),
        }
    }
    Ok(result)
}

/// A regular expression that must match the whole text.
fn similar_to(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut escaped = String::new();
    let mut rest = pattern.chars();
    while let Some(next) = rest.next() {
        match next {
            _ if Some(next) == escape => {
                escaped.extend(rest.next().into_iter().flat_map(|it| ['\\', it]))
            }
            '\\' => escaped.push_str(r"\\"),
            other => escaped.push(other),
        }
    }

    let (mut result, mut rest, mut quotes) = (String::from("^(?:"), escaped.as_str(), 0);
    while let Some(next) = rest.chars().next() {
        let length = match next {
            '[' => class_length(rest)?,
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            _ => next.len_utf8(),
        };
        let part;
        (part, rest) = rest.split_at(length);
        quotes += usize::from(part == "\\\"");
        result.push_str(match part {
            "%" => ".*",
            "_" => ".",
            "(" => "(?:",
            "." => r"\.",
            "^" => r"\^",
            "$" => r"\$",
            // These mark the part that SUBSTRING would return.
            "\\\"" if quotes <= 2 => ")(?:",
            "\\\"" => return exec_err!("a SIMILAR TO pattern has at most two escaped quotes"),
            other => other,
        });
    }
    Ok(result + ")$")
}
