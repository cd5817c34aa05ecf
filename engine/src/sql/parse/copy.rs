//! Parses COPY, to and from the client's own files.

use std::path::PathBuf;

use datafusion::sql::sqlparser::ast::{ObjectName, SetExpr, Statement, TableFactor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use veilql_files::write::{FileFormat, delimiter};

use super::declaration::table_name;
use super::{Existing, Kind, Load, LoadOptions, Purpose, parse_query, query_of};
use crate::error::OrError;
use crate::spool::local_files;
use crate::{Error, Result};

const FORMATS: &str = "csv, tsv, json, jsonl, parquet or arrow";

pub(crate) struct Export {
    pub path: PathBuf,
    pub format: FileFormat,
}

/// Parses what follows `COPY`.
pub(super) fn parse(parser: &mut Parser) -> Result<Kind> {
    let statement = if parser.consume_token(&Token::LParen) {
        let query = parse_query(parser)?;
        parser.expect_token(&Token::RParen).or_error().map(|_| query)?
    } else {
        let name = parser.parse_object_name(false).or_error()?;
        if parser.parse_keyword(Keyword::FROM) {
            let (table, input) = (table_name(&name)?, local_files(vec![path(parser)?.into()]));
            let (options, existing) = (load_options(options(parser)?)?, Existing::Required);
            return Ok(Kind::Load(Box::new(Load::new(table, input, options, existing))));
        }
        all_of(name)?
    };
    parser.expect_keyword_is(Keyword::TO).or_error()?;
    let export = Export::new(path(parser)?, options(parser)?)?;
    Ok(Kind::Query { statement, purpose: Purpose::Export(export) })
}

fn all_of(table: ObjectName) -> Result<Box<Statement>> {
    let mut statement = query_of("SELECT * FROM t")?;
    if let Statement::Query(query) = statement.as_mut()
        && let SetExpr::Select(select) = query.body.as_mut()
        && let TableFactor::Table { name, .. } = &mut select.from[0].relation
    {
        *name = table;
    }
    Ok(statement)
}

fn path(parser: &mut Parser) -> Result<String> {
    let token = parser.next_token();
    match token.token {
        Token::SingleQuotedString(path) => Ok(path),
        _ => parser.expected("a file's name in single quotes", token).or_error(),
    }
}

/// `STORED AS x`, and then `(name value, ...)`. A name alone is true.
fn options(parser: &mut Parser) -> Result<Vec<(String, String)>> {
    let mut options = Vec::new();
    if parser.parse_keywords(&[Keyword::STORED, Keyword::AS]) {
        options.push(("format".to_owned(), parser.parse_identifier().or_error()?.value));
    }
    let is_announced = parser.parse_keyword(Keyword::WITH);
    if is_announced || parser.peek_token().token == Token::LParen {
        parser.expect_token(&Token::LParen).or_error()?;
        let option = |parser: &mut Parser| {
            let name = parser.parse_identifier()?.value.to_lowercase();
            let _ = parser.consume_token(&Token::Eq);
            let value = match parser.peek_token().token {
                Token::Comma | Token::RParen => "true".to_owned(),
                Token::Number(..) => parser.next_token().to_string(),
                _ => parser.parse_identifier()?.value,
            };
            Ok((name, value))
        };
        options.extend(parser.parse_comma_separated(option).or_error()?);
        parser.expect_token(&Token::RParen).or_error()?;
    }
    Ok(options)
}

impl Export {
    fn new(path: String, options: Vec<(String, String)>) -> Result<Self> {
        let lower = path.to_lowercase();
        let extension = lower.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default();
        let named = options.iter().rfind(|(name, _)| name == "format").map(|it| it.1.as_str());
        let mut format = FileFormat::named(named.unwrap_or(extension)).ok_or_else(|| {
            Error::invalid(format!("the file's extension, or (FORMAT ...), must be {FORMATS}"))
        })?;
        for (name, value) in &options {
            let flag = || {
                let flag = value.to_lowercase().parse();
                flag.map_err(|_| Error::invalid(format!("{name} takes true or false")))
            };
            match (name.as_str(), &mut format) {
                ("format", _) => {}
                ("delimiter", FileFormat::Csv(csv)) => csv.delimiter = delimiter(value)?,
                ("header", FileFormat::Csv(csv)) => csv.header = flag()?,
                ("raw", FileFormat::Csv(csv)) => csv.raw = flag()?,
                _ => {
                    return Err(Error::invalid(format!(
                        "{name} is no option here: COPY TO takes FORMAT and, for CSV, DELIMITER, HEADER and RAW"
                    )));
                }
            }
        }
        Ok(Self { path: path.into(), format })
    }
}

fn load_options(given: Vec<(String, String)>) -> Result<LoadOptions> {
    given.into_iter().try_fold(LoadOptions::new(), |options, (name, value)| {
        Ok(match name.as_str() {
            "rejects" => options.rejects(value),
            "max_rejects" => options.max_rejects(value.parse()?),
            // Both are found from the file.
            "format" if FileFormat::named(&value).is_some() => options,
            "header" if value.eq_ignore_ascii_case("true") => options,
            _ => options.read_with(&name, value),
        })
    })
}
