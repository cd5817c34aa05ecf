//! Writes definitions back as SQL.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::keywords::{RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::tokenizer::Token;
use veilql_protocol::manifest::{Column, Protection, Table};

use super::declaration::UNENFORCED;
use super::statement::parser;

/// `comment` gives the lines to put above a column.
pub(crate) fn create_table(table: &Table, comment: impl Fn(&Column) -> Vec<String>) -> String {
    let line = |column: &Column| {
        let comment: String = comment(column).iter().map(|line| format!("  -- {line}\n")).collect();
        let data_type = match column.max_characters {
            Some(limit) => format!("VARCHAR({limit})"),
            None => sql_type(column.data_type()),
        };
        let required = if column.field.is_nullable() { "" } else { " NOT NULL" };
        let (name, protection) = (quoted(column.field.name()), declared(&column.protection));
        format!("{comment}  {name} {data_type}{required} {protection}")
    };
    let columns = table.columns.iter().map(line).collect::<Vec<_>>().join(",\n");
    let options = if table.compressed { "" } else { " WITH (compression = false)" };
    let keys: Vec<_> = table.clustered().map(|column| quoted(column.field.name())).collect();
    let cluster_by =
        if keys.is_empty() { String::new() } else { format!(" CLUSTER BY ({})", keys.join(", ")) };
    format!("CREATE TABLE {} (\n{columns}\n){cluster_by}{options};", quoted(&table.name))
}

fn declared(protection: &Protection) -> String {
    let tokens = match protection {
        Protection::Sealed | Protection::Plain => return protection.to_string(),
        Protection::Keywords(_) | Protection::Ore(_) => {
            return format!("ENCRYPTED WITH {protection}");
        }
        Protection::Det(tokens) | Protection::Ope(tokens) => tokens,
    };
    let domain = tokens.domain.as_ref().map(|it| format!("({})", quoted(it))).unwrap_or_default();
    let lower = if tokens.lower { " LOWER" } else { "" };
    format!("ENCRYPTED WITH {}{domain}{lower}", protection.scheme())
}

/// As a column's declaration has it.
pub(crate) fn sql_type(data_type: &DataType) -> String {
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
        other => veilql_dialect::types::name(other),
    }
}

/// In double quotes, if SQL would not read it as that name without them.
pub fn quoted(name: &str) -> String {
    let is_reserved = |token: Token| {
        matches!(token, Token::Word(word) if RESERVED_FOR_COLUMN_ALIAS.contains(&word.keyword)
            || RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword))
    };
    let is_bare = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !UNENFORCED.iter().any(|(keyword, _)| keyword.eq_ignore_ascii_case(name))
        && parser(name).is_ok_and(|(mut parser, _)| {
            !is_reserved(parser.peek_token().token)
                && matches!(parser.parse_expr(), Ok(Expr::Identifier(read)) if read.value == name)
        });
    if is_bare { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}
