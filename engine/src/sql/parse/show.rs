//! Parses SHOW.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;

use super::declaration::{table_name, word};
use crate::Result;
use crate::error::OrError;

pub(crate) enum Show {
    Tables,
    Columns(String),
    Definition(String),
    Policy,
    /// Those whose names start so.
    Settings(String),
}

impl Show {
    /// Parses what follows `SHOW`.
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        use Keyword::{COLUMNS, CREATE, FROM, IN, TABLE, VIEW};
        let name = |parser: &mut Parser| table_name(&parser.parse_object_name(false).or_error()?);
        Ok(if word(parser, "TABLES") {
            Self::Tables
        } else if parser.parse_keyword(COLUMNS) {
            parser.expect_one_of_keywords(&[FROM, IN]).or_error()?;
            Self::Columns(name(parser)?)
        } else if parser.parse_keyword(CREATE) {
            parser.expect_one_of_keywords(&[TABLE, VIEW]).or_error()?;
            Self::Definition(name(parser)?)
        } else if word(parser, "POLICY") {
            Self::Policy
        } else if word(parser, "SETTINGS") || word(parser, "ALL") {
            Self::Settings(String::new())
        } else if parser.peek_token().to_string().eq_ignore_ascii_case("veilql") {
            Self::Settings(parser.parse_object_name(false).or_error()?.to_string().to_lowercase())
        } else {
            let forms = "TABLES, COLUMNS FROM, CREATE TABLE, POLICY or SETTINGS";
            return parser.expected(forms, parser.peek_token()).or_error();
        })
    }
}
