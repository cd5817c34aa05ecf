//! Names and types, as SQL reads and writes them.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{Expr, Ident};
use datafusion::sql::sqlparser::keywords::{RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Grammar;

/// The words that start a constraint in CREATE TABLE, each with what it starts.
pub const CONSTRAINTS: [(&str, &str); 10] = [
    ("PRIMARY", "PRIMARY KEY"),
    ("UNIQUE", "UNIQUE"),
    ("CHECK", "CHECK"),
    ("CONSTRAINT", "CONSTRAINT"),
    ("FOREIGN", "FOREIGN KEY"),
    ("REFERENCES", "REFERENCES"),
    ("DEFAULT", "DEFAULT"),
    ("COLLATE", "COLLATE"),
    ("GENERATED", "a generated column"),
    ("AS", "a generated column"),
];

/// A name as SQL reads it: in lower case, unless it is in double quotes.
pub fn identifier(identifier: Ident) -> String {
    IdentNormalizer::default().normalize(identifier)
}

/// Reads a name as SQL would: in lower case, unless it is in double quotes.
pub fn parse_name(text: &str) -> String {
    text.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .map_or_else(|| text.to_ascii_lowercase(), str::to_owned)
}

/// In double quotes, if SQL would not read it as that name without them.
pub fn quoted(name: &str) -> String {
    let is_reserved = |token: Token| {
        matches!(token, Token::Word(word) if RESERVED_FOR_COLUMN_ALIAS.contains(&word.keyword)
            || RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword))
    };
    let is_bare = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !CONSTRAINTS.iter().any(|(keyword, _)| keyword.eq_ignore_ascii_case(name))
        && Parser::new(&Grammar::default()).try_with_sql(name).is_ok_and(|mut parser| {
            !is_reserved(parser.peek_token().token)
                && matches!(parser.parse_expr(), Ok(Expr::Identifier(read)) if read.value == name)
        });
    if is_bare { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// As a column's declaration has it.
pub fn sql_type(data_type: &DataType) -> String {
    match data_type {
        DataType::Timestamp(unit, zone) => {
            let digits = match unit {
                TimeUnit::Second => 0,
                TimeUnit::Millisecond => 3,
                TimeUnit::Microsecond => 6,
                TimeUnit::Nanosecond => 9,
            };
            format!("TIMESTAMP({digits}){}", zone.as_ref().map_or("", |_| " WITH TIME ZONE"))
        }
        DataType::List(item) | DataType::LargeList(item) => {
            format!("{}[]", sql_type(item.data_type()))
        }
        DataType::Struct(fields) => {
            let fields = fields
                .iter()
                .map(|it| format!("{} {}", quoted(it.name()), sql_type(it.data_type())));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        other => crate::types::name(other),
    }
}

/// A question that offers the one of `names` that `written` could be a slip for.
pub fn did_you_mean<'a>(written: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let written = written.to_lowercase();
    let slips = |name: &&str| strsim::osa_distance(&name.to_lowercase(), &written);
    let closest = names.min_by_key(slips).filter(|name| slips(name) <= (written.len() + 1) / 4);
    closest.map(|name| format!("did you mean {name}?"))
}
