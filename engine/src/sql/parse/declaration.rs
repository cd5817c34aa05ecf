//! Parses CREATE TABLE, CREATE VIEW and protections. Whatever this grammar lacks is refused, so no constraint or
//! option is accepted and then left unenforced.

use arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::ast::{CharacterLength, DataType, ObjectName, Statement};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Token;
use veilql_dialect::syntax::{CONSTRAINTS, identifier};
use veilql_dialect::types::stored_type;
use veilql_files::columns::check_width;
use veilql_protocol::manifest::View;

use super::constraints::{constraint, default_value};
use super::{parse_query, script, with_parser};
use crate::error::OrError;
use crate::sql::definition::{ColumnDefinition, ConstraintDefinition, Declared, TableDefinition};
use crate::storage::policy::Scheme;
use crate::{Error, Result};

pub(crate) struct CreateTable {
    /// With no columns, it takes those of `query`.
    pub table: TableDefinition,
    pub on_existing: OnExisting,
    pub query: Option<Box<Statement>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnExisting {
    Fail,
    Keep,
    Replace,
}

impl OnExisting {
    /// `replace` says whether OR REPLACE came before.
    pub fn parse(parser: &mut Parser, replace: bool) -> Result<Self> {
        match (replace, parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS])) {
            (true, true) => Err(Error::invalid("give OR REPLACE or IF NOT EXISTS, not both")),
            (true, false) => Ok(Self::Replace),
            (false, true) => Ok(Self::Keep),
            (false, false) => Ok(Self::Fail),
        }
    }
}

impl CreateTable {
    /// Parses what follows `CREATE TABLE`.
    pub fn parse(parser: &mut Parser, replace: bool, state: &SessionState) -> Result<Self> {
        let on_existing = OnExisting::parse(parser, replace)?;
        let name = table_name(&parser.parse_object_name(false).or_error()?)?;
        let (mut columns, mut constraints) = (Vec::new(), Vec::new());
        if parser.peek_one_of_keywords(&[Keyword::AS, Keyword::WITH, Keyword::CLUSTER]).is_none() {
            parser.expect_token(&Token::LParen).or_error()?;
            while columns.len() + constraints.len() == 0 || parser.consume_token(&Token::Comma) {
                check_width(columns.len() + 1)?;
                match constraint(parser, None)? {
                    Some(constraint) => constraints.push(constraint),
                    None => columns.push(column(parser, state, &mut constraints)?),
                }
            }
            parser.expect_token(&Token::RParen).or_error()?;
        }

        let (mut clustered, mut compressed) = (cluster_by(parser)?, true);
        if parser.parse_keyword(Keyword::WITH) {
            let opened = parser.consume_token(&Token::LParen)
                && word(parser, "COMPRESSION")
                && parser.consume_token(&Token::Eq);
            compressed = word(parser, "TRUE");
            if !(opened
                && (compressed || word(parser, "FALSE"))
                && parser.consume_token(&Token::RParen))
            {
                return Err(Error::invalid("the only table option is WITH (compression = false)"));
            }
        }
        if clustered.is_none() {
            clustered = cluster_by(parser)?;
        }
        let cluster_by = clustered.unwrap_or_default();
        let query = parser.parse_keyword(Keyword::AS).then(|| parse_query(parser)).transpose()?;
        Ok(Self {
            table: TableDefinition {
                compressed,
                cluster_by,
                constraints,
                ..TableDefinition::new(name, columns)
            },
            on_existing,
            query,
        })
    }
}

pub(crate) struct CreateView {
    pub view: View,
    pub on_existing: OnExisting,
}

impl CreateView {
    /// Parses what follows `CREATE VIEW` in `text`.
    pub fn parse(parser: &mut Parser, replace: bool, text: &str) -> Result<Self> {
        let on_existing = OnExisting::parse(parser, replace)?;
        let name = table_name(&parser.parse_object_name(false).or_error()?)?;
        let columns = parser.parse_parenthesized_column_list(IsOptional::Optional, false);
        let columns = columns.or_error()?.into_iter().map(identifier).collect();
        parser.expect_keyword_is(Keyword::AS).or_error()?;
        let start = parser.peek_token_ref().span.start;
        parse_query(parser)?;
        let query = script::statement_at(text, start).to_owned();
        Ok(Self { view: View { name, columns, query }, on_existing })
    }
}

/// The columns of `CLUSTER BY (a, b)` or `CLUSTER BY NONE`, if that is next.
pub(super) fn cluster_by(parser: &mut Parser) -> Result<Option<Vec<String>>> {
    if !parser.parse_keywords(&[Keyword::CLUSTER, Keyword::BY]) {
        return Ok(None);
    }
    let names = match parser.parse_keyword(Keyword::NONE) {
        true => Vec::new(),
        false => parser.parse_parenthesized_column_list(IsOptional::Mandatory, false).or_error()?,
    };
    Ok(Some(names.into_iter().map(identifier).collect()))
}

/// With the `n` of a `VARCHAR(n)`.
pub(super) fn column_type(
    parser: &mut Parser,
    state: &SessionState,
) -> Result<(arrow::datatypes::DataType, Option<u64>)> {
    let sql_type = parser.parse_data_type().or_error()?;
    let typed_null =
        state.create_logical_expr(&format!("CAST(NULL AS {sql_type})"), &DFSchema::empty());
    let data_type = typed_null.and_then(|null| null.get_type(&DFSchema::empty())).or_error()?;
    let max_characters = match sql_type {
        DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. }))
        | DataType::Char(Some(CharacterLength::IntegerLength { length, .. })) => Some(length),
        _ => None,
    };
    Ok((stored_type(&data_type), max_characters))
}

/// Its own constraints are added to `constraints`.
pub(super) fn column(
    parser: &mut Parser,
    state: &SessionState,
    constraints: &mut Vec<ConstraintDefinition>,
) -> Result<ColumnDefinition> {
    refuse_unenforced(parser)?;
    let name = identifier(parser.parse_identifier().or_error()?);
    let (data_type, max_characters) = column_type(parser, state)?;
    let (mut nullable, mut declared, mut default) = (None, None, None);
    loop {
        let repeated = if parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]) {
            nullable.replace(false).is_some()
        } else if parser.parse_keyword(Keyword::NULL) {
            nullable.replace(true).is_some()
        } else if let Some(with) = declared_protection(parser, &name)? {
            declared.replace(with).is_some()
        } else if parser.parse_keyword(Keyword::DEFAULT) {
            default.replace(default_value(parser)?).is_some()
        } else if let Some(own) = constraint(parser, Some(&name))? {
            constraints.push(own);
            false
        } else {
            refuse_unenforced(parser)?;
            break;
        };
        if repeated {
            return Err(Error::invalid(format!(
                "column {name} has two protections or defaults, or says twice whether it takes NULL"
            )));
        }
    }
    Ok(ColumnDefinition {
        field: Field::new(name, data_type, nullable.unwrap_or(true)),
        max_characters,
        protection: declared.unwrap_or_default(),
        default,
    })
}

/// A protection as a column's declaration has it, if one is next.
pub(super) fn declared_protection(parser: &mut Parser, name: &str) -> Result<Option<Declared>> {
    if is_next(parser, "PLAIN") || is_next(parser, "SEALED") {
        return protection(parser).map(Some);
    }
    if let Some(scheme) = ["KEYWORDS", "ORE", "DET", "OPE"].iter().find(|it| is_next(parser, it)) {
        return Err(Error::invalid(format!("column {name}: write ENCRYPTED WITH {scheme}")));
    }
    if !word(parser, "ENCRYPTED") {
        return Ok(None);
    }
    let with = parser.parse_keyword(Keyword::WITH).then(|| protection(parser)).transpose()?;
    match with.unwrap_or_default() {
        Declared { scheme: Scheme::Plain, .. } => Err(Error::invalid(format!(
            "column {name}: PLAIN is not encrypted, so write it without ENCRYPTED WITH"
        ))),
        with => Ok(Some(with)),
    }
}

fn protection(parser: &mut Parser) -> Result<Declared> {
    let schemes = [
        ("SEALED", Scheme::Sealed),
        ("KEYWORDS", Scheme::Keywords),
        ("ORE", Scheme::Ore),
        ("DET", Scheme::Det),
        ("OPE", Scheme::Ope),
        ("PLAIN", Scheme::Plain),
    ];
    let Some((_, scheme)) = schemes.into_iter().find(|(name, _)| word(parser, name)) else {
        return Err(Error::invalid(format!(
            "{} is not a protection: they are SEALED, KEYWORDS, ORE, DET, OPE and PLAIN",
            parser.peek_token()
        )));
    };
    let mut declared = Declared { scheme, ..Declared::default() };
    if matches!(scheme, Scheme::Det | Scheme::Ope) {
        if parser.consume_token(&Token::LParen) {
            declared.domain = Some(identifier(parser.parse_identifier().or_error()?));
            parser.expect_token(&Token::RParen).or_error()?;
        }
        declared.lower = word(parser, "LOWER");
    } else if parser.peek_token_ref().token == Token::LParen || is_next(parser, "LOWER") {
        return Err(Error::invalid("only DET and OPE take a domain or LOWER"));
    }
    Ok(declared)
}

/// Parses a protection on its own, such as `det(person)`.
pub(super) fn parse_protection(text: &str) -> Result<Declared> {
    with_parser(text, |parser, _| {
        let declared = protection(parser)?;
        parser.expect_token(&Token::EOF).or_error().map(|_| declared)
    })
}

pub(super) fn table_name(name: &ObjectName) -> Result<String> {
    let parts = name
        .0
        .iter()
        .map(|part| part.as_ident().cloned().map(identifier))
        .collect::<Option<Vec<_>>>();
    match parts.as_deref() {
        Some([table]) => Ok(table.clone()),
        Some([schema, table]) if schema == "public" => Ok(table.clone()),
        Some([schema, _]) if schema == super::SCHEMA => {
            Err(Error::invalid("a file cannot be changed: load it into a table"))
        }
        _ => Err(Error::invalid(format!("{name}: a database has one schema, public"))),
    }
}

fn refuse_unenforced(parser: &Parser) -> Result<()> {
    match CONSTRAINTS.iter().find(|(keyword, _)| is_next(parser, keyword)) {
        Some((_, syntax)) => Err(Error::invalid(format!(
            "{syntax} is not supported here, and is refused rather than ignored"
        ))),
        None => Ok(()),
    }
}

fn is_next(parser: &Parser, expected: &str) -> bool {
    matches!(&parser.peek_token_ref().token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
}

/// Consumes the word if it is next.
pub(super) fn word(parser: &mut Parser, expected: &str) -> bool {
    let found = is_next(parser, expected);
    if found {
        parser.advance_token();
    }
    found
}
