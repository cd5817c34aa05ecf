//! Parses ALTER TABLE.

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use veilql_dialect::syntax::identifier;

use super::declaration::{cluster_by, column, declared_protection, table_name};
use crate::error::OrError;
use crate::sql::definition::{ColumnDefinition, Declared};
use crate::{Error, Result};

const FORMS: &str = "ALTER TABLE takes ADD COLUMN, DROP COLUMN, RENAME COLUMN, RENAME TO, CLUSTER \
    BY, or ALTER COLUMN with SET and a protection, such as SET SEALED or SET ENCRYPTED WITH DET";

pub(crate) struct Alter {
    pub table: String,
    pub if_exists: bool,
    pub changes: Vec<Change>,
}

pub(crate) enum Change {
    Add { column: ColumnDefinition, if_not_exists: bool },
    Drop { column: String, if_exists: bool },
    Rename { column: String, to: String },
    Protect { column: String, with: Declared },
    RenameTable(String),
    ClusterBy(Vec<String>),
}

impl Alter {
    /// Parses what follows `ALTER TABLE`.
    pub fn parse(parser: &mut Parser, state: &SessionState) -> Result<Self> {
        let if_exists = parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]);
        let table = table_name(&parser.parse_object_name(false).or_error()?)?;
        let mut changes = vec![Change::parse(parser, state)?];
        while parser.consume_token(&Token::Comma) {
            changes.push(Change::parse(parser, state)?);
        }
        Ok(Self { table, if_exists, changes })
    }

    /// The table's name, and any new one.
    pub fn names(&self) -> Vec<String> {
        let new = self.changes.iter().filter_map(|change| match change {
            Change::RenameTable(name) => Some(name),
            _ => None,
        });
        std::iter::once(&self.table).chain(new).cloned().collect()
    }
}

impl Change {
    fn parse(parser: &mut Parser, state: &SessionState) -> Result<Self> {
        use Keyword::{ADD, ALTER, COLUMN, DROP, EXISTS, IF, NOT, RENAME, SET, TO};
        let name = |parser: &mut Parser| parser.parse_identifier().map(identifier).or_error();
        if let Some(columns) = cluster_by(parser)? {
            return Ok(Self::ClusterBy(columns));
        }
        let verb = parser.parse_one_of_keywords(&[ADD, DROP, RENAME, ALTER]);
        if verb == Some(RENAME) && parser.parse_keyword(TO) {
            return table_name(&parser.parse_object_name(false).or_error()?).map(Self::RenameTable);
        }
        let _ = parser.parse_keyword(COLUMN);
        Ok(match verb {
            Some(ADD) => {
                let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
                Self::Add { column: column(parser, state)?, if_not_exists }
            }
            Some(DROP) => {
                let if_exists = parser.parse_keywords(&[IF, EXISTS]);
                Self::Drop { column: name(parser)?, if_exists }
            }
            Some(RENAME) => {
                let column = name(parser)?;
                parser.expect_keyword_is(TO).or_error()?;
                Self::Rename { column, to: name(parser)? }
            }
            Some(_) => {
                let (column, _) = (name(parser)?, parser.parse_keyword(SET));
                let with = declared_protection(parser, &column)?;
                Self::Protect { column, with: with.ok_or_else(|| Error::invalid(FORMS))? }
            }
            None => return Err(Error::invalid(FORMS)),
        })
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Add { column, .. } => write!(f, "add {}", column.field.name()),
            Self::Drop { column, .. } => write!(f, "drop {column}"),
            Self::Rename { column, to } => write!(f, "rename {column} to {to}"),
            Self::Protect { column, .. } => write!(f, "change the protection of {column}"),
            Self::RenameTable(to) => write!(f, "rename to {to}"),
            Self::ClusterBy(columns) => write!(f, "cluster by ({})", columns.join(", ")),
        }
    }
}
