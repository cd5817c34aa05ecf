//! COPY, to and from the client's own files.

use std::io::Write;
use std::path::PathBuf;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{ObjectName, SetExpr, Statement, TableFactor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use flate2::write::GzEncoder;

use super::declaration::table_name;
use super::statement::{self, Parsed, Purpose, parse_query};
use crate::error::OrError;
use crate::export::{FileFormat, OutputFile, delimiter};
use crate::input::Input;
use crate::query::Query;
use crate::service::{Existing, Session};
use crate::{Error, LoadOptions, Output, Result, runtime};

const FORMATS: &str = "csv, tsv, json, jsonl, parquet or arrow";

pub(super) struct Export {
    path: PathBuf,
    format: FileFormat,
    is_gzipped: bool,
}

pub(super) struct Import {
    table: String,
    pattern: PathBuf,
    options: Box<LoadOptions>,
}

/// Parses what follows `COPY`.
pub(super) fn parse(parser: &mut Parser) -> Result<Parsed> {
    let statement = if parser.consume_token(&Token::LParen) {
        let query = parse_query(parser)?;
        parser.expect_token(&Token::RParen).or_error().map(|_| query)?
    } else {
        let name = parser.parse_object_name(false).or_error()?;
        if parser.parse_keyword(Keyword::FROM) {
            return Import::new(table_name(&name)?, path(parser)?, options(parser)?)
                .map(Parsed::Import);
        }
        all_of(name)?
    };
    parser.expect_keyword_is(Keyword::TO).or_error()?;
    let export = Export::new(path(parser)?, options(parser)?)?;
    Ok(Parsed::Query { statement, purpose: Purpose::Export(export) })
}

fn all_of(table: ObjectName) -> Result<Box<Statement>> {
    let mut statement = parse_query(&mut statement::parser("SELECT * FROM t")?.0)?;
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
        Ok(Self { path: path.into(), format, is_gzipped: lower.ends_with(".gz") })
    }

    /// The file is replaced only once the rows are verified, encoded and on disk.
    pub async fn run(self, query: &Query<'_>, plan: &LogicalPlan) -> Result<Output> {
        query.engine().own_files.check_output(&self.path, &[])?;
        let Output { schema, batches, mut notices, receipt, .. } = query.run(plan).await?;
        let schema = schema.unwrap_or_else(|| plan.schema().inner().clone());
        let rows: usize = batches.iter().map(|batch| batch.num_rows()).sum();
        notices.push(format!("rows written to {}, in the clear: {rows}", self.path.display()));
        let guarded = runtime::blocking(move || {
            let mut bytes = Vec::new();
            let guarded =
                self.format.write(&schema, &batches, &mut bytes).map_err(Error::invalid)?;
            let written = OutputFile::create(&self.path).and_then(|mut file| {
                if self.is_gzipped {
                    let mut gzip = GzEncoder::new(&mut file, flate2::Compression::default());
                    gzip.write_all(&bytes).and_then(|()| gzip.try_finish())?;
                } else {
                    file.write_all(&bytes)?;
                }
                file.commit()
            });
            written.map(|()| guarded).map_err(|error| Error::file(&self.path, error))
        });
        let guarded = guarded.await?;
        notices.extend((guarded > 0).then(|| {
            format!("values given a leading ', so that no spreadsheet runs them: {guarded}; (RAW) leaves it out")
        }));
        Ok(Output { notices, ..Output::empty(receipt) })
    }
}

impl Import {
    fn new(table: String, pattern: String, given: Vec<(String, String)>) -> Result<Self> {
        let mut options = LoadOptions::new();
        for (name, value) in given {
            options = match name.as_str() {
                "rejects" => options.rejects(value),
                "max_rejects" => options.max_rejects(value.parse()?),
                // Both are found from the file.
                "format" if FileFormat::named(&value).is_some() => options,
                "header" if value.eq_ignore_ascii_case("true") => options,
                _ => options.read_with(&name, value),
            };
        }
        Ok(Self { table, pattern: pattern.into(), options: Box::new(options) })
    }

    pub async fn run(self, session: &Session) -> Result<Output> {
        let files = Input::Files(vec![self.pattern]);
        session.load(self.table, files, *self.options, Existing::Required).await
    }
}
