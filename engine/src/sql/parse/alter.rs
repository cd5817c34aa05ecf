//! Parses ALTER TABLE.

use arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use veilql_dialect::syntax::identifier;

use super::constraints::{constraint, default_value};
use super::declaration::{cluster_by, column, column_type, declared_protection, table_name};
use crate::error::OrError;
use crate::sql::definition::{ColumnDefinition, ConstraintDefinition, Declared};
use crate::{Error, Result};

const FORMS: &str = "ALTER TABLE takes ADD or DROP of a COLUMN or a CONSTRAINT, RENAME COLUMN, RENAME TO, \
    CLUSTER BY, or ALTER COLUMN with TYPE, with SET or DROP of DEFAULT or NOT NULL, or with SET and a \
    protection, such as SET SEALED or SET ENCRYPTED WITH DET";

pub(crate) struct Alter {
    pub table: String,
    pub if_exists: bool,
    pub changes: Vec<Change>,
}

pub(crate) enum Change {
    Add { column: ColumnDefinition, constraints: Vec<ConstraintDefinition>, if_not_exists: bool },
    Drop { column: String, if_exists: bool },
    Rename { column: String, to: String },
    Protect { column: String, with: Declared },
    Type { column: String, to: NewType },
    Default { column: String, value: Option<String> },
    Nullable { column: String, is_nullable: bool },
    AddConstraint(ConstraintDefinition),
    DropConstraint { constraint: String, if_exists: bool },
    RenameTable(String),
    ClusterBy(Vec<String>),
}

pub(crate) struct NewType {
    pub data_type: DataType,
    pub max_characters: Option<u64>,
    /// Gives the new values from the old row, in SQL.
    pub using: Option<String>,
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
        use Keyword::{ADD, ALTER, COLUMN, CONSTRAINT, DROP, EXISTS, IF, NOT, RENAME, TO};
        let name = |parser: &mut Parser| parser.parse_identifier().map(identifier).or_error();
        if let Some(columns) = cluster_by(parser)? {
            return Ok(Self::ClusterBy(columns));
        }
        let verb = parser.parse_one_of_keywords(&[ADD, DROP, RENAME, ALTER]);
        if verb == Some(RENAME) && parser.parse_keyword(TO) {
            return table_name(&parser.parse_object_name(false).or_error()?).map(Self::RenameTable);
        }
        if verb == Some(ADD)
            && let Some(constraint) = constraint(parser, None)?
        {
            return Ok(Self::AddConstraint(constraint));
        }
        if verb == Some(DROP) && parser.parse_keyword(CONSTRAINT) {
            let if_exists = parser.parse_keywords(&[IF, EXISTS]);
            return Ok(Self::DropConstraint { constraint: name(parser)?, if_exists });
        }
        let _ = parser.parse_keyword(COLUMN);
        Ok(match verb {
            Some(ADD) => {
                let if_not_exists = parser.parse_keywords(&[IF, NOT, EXISTS]);
                let mut constraints = Vec::new();
                Self::Add {
                    column: column(parser, state, &mut constraints)?,
                    constraints,
                    if_not_exists,
                }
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
                let column = name(parser)?;
                Self::of_column(column, parser, state)?
            }
            None => return Err(Error::invalid(FORMS)),
        })
    }

    /// Parses what follows `ALTER COLUMN name`.
    fn of_column(column: String, parser: &mut Parser, state: &SessionState) -> Result<Self> {
        use Keyword::{DATA, DEFAULT, DROP, NOT, NULL, SET, TYPE, USING};
        let is_dropped = parser.parse_one_of_keywords(&[SET, DROP]) == Some(DROP);
        Ok(if parser.parse_keyword(DEFAULT) {
            Self::Default {
                column,
                value: (!is_dropped).then(|| default_value(parser)).transpose()?,
            }
        } else if parser.parse_keywords(&[NOT, NULL]) {
            Self::Nullable { column, is_nullable: is_dropped }
        } else if is_dropped {
            return Err(Error::invalid(FORMS));
        } else if parser.parse_keyword(TYPE) || parser.parse_keywords(&[DATA, TYPE]) {
            let (data_type, max_characters) = column_type(parser, state)?;
            let using =
                parser.parse_keyword(USING).then(|| parser.parse_expr()).transpose().or_error()?;
            Self::Type {
                column,
                to: NewType { data_type, max_characters, using: using.map(|it| it.to_string()) },
            }
        } else {
            let with = declared_protection(parser, &column)?;
            Self::Protect { column, with: with.ok_or_else(|| Error::invalid(FORMS))? }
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
            Self::Type { column, .. } => write!(f, "change the type of {column}"),
            Self::Default { column, .. } => write!(f, "change the default of {column}"),
            Self::Nullable { column, .. } => write!(f, "change whether {column} takes NULL"),
            Self::AddConstraint(_) => write!(f, "add a constraint"),
            Self::DropConstraint { constraint, .. } => write!(f, "drop constraint {constraint}"),
            Self::RenameTable(to) => write!(f, "rename to {to}"),
            Self::ClusterBy(columns) => write!(f, "cluster by ({})", columns.join(", ")),
        }
    }
}
