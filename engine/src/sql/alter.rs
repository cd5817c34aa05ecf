//! ALTER TABLE. A change to what is stored writes every split again, in the same commit.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use veilql_protocol::manifest::Protection;

use super::declaration::{cluster_by, column, declared_protection, identifier, table_name};
use super::views;
use crate::catalog::Note;
use crate::definition::{
    self, ColumnDefinition, Declared, Scheme, check_new_column_name, check_new_name, shows_more,
};
use crate::error::OrError;
use crate::write::Transaction;
use crate::{Error, Result};

const FORMS: &str = "ALTER TABLE takes ADD COLUMN, DROP COLUMN, RENAME COLUMN, RENAME TO, CLUSTER \
    BY, or ALTER COLUMN with SET and a protection, such as SET SEALED or SET ENCRYPTED WITH DET";

pub(super) struct Alter {
    table: String,
    if_exists: bool,
    changes: Vec<Change>,
}

enum Change {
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

    pub async fn apply(self, transaction: &mut Transaction<'_>) -> Result<Note> {
        let described: Vec<_> = self.changes.iter().map(Change::to_string).collect();
        let note = Note::new(format!("alter table {}: {}", self.table, described.join(", ")));
        if self.if_exists && transaction.table(&self.table).is_err() {
            return Ok(note);
        }
        let (mut name, mut rewrite) = (self.table.clone(), false);
        for change in self.changes {
            rewrite |= change.apply(transaction, &mut name)?;
        }
        views::check_all(transaction, false).await?;
        if rewrite {
            transaction.attack_reprotected(&name).await?;
            transaction.reads.tables.insert(self.table);
            let splits = 0..transaction.table(&name)?.splits.len();
            transaction.rewrite(&name, splits.map(|split| vec![split]).collect()).await?;
        }
        Ok(note)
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

    /// Changes the definition, and says whether the splits must follow.
    fn apply(self, transaction: &mut Transaction, name: &mut String) -> Result<bool> {
        let (master, role) = (transaction.master(), &transaction.session.role);
        let table = transaction.table_mut(name)?;
        let find =
            |column: &str| table.position(column).ok_or_else(|| Error::no_column(name, column));
        match self {
            Self::Add { column, if_not_exists: true } if find(column.field.name()).is_ok() => {}
            Self::Add { column, .. } => {
                column.add_to(name, transaction.manifest_mut(), &master, role)?;
                // A split that lacks such a column is read as having NULLs.
                return Ok(
                    column.protection.scheme != Scheme::Sealed || !column.field.is_nullable()
                );
            }
            Self::Drop { column, if_exists: true } if find(&column).is_err() => {}
            Self::Drop { column, .. } => {
                let dropped = table.columns.remove(find(&column)?);
                table.cluster_by.retain(|id| *id != dropped.id);
                if table.columns.is_empty() {
                    return Err(Error::invalid("a table needs at least one column"));
                }
                return Ok(true);
            }
            Self::Rename { column, to } => {
                let position = find(&column)?;
                check_new_column_name(&to, table)?;
                role.may_rename(table, &table.columns[position..=position])?;
                let field = &mut table.columns[position].field;
                *field = Arc::new(Field::clone(field).with_name(to));
            }
            Self::Protect { column, with } => {
                let position = find(&column)?;
                let stored = &mut table.columns[position];
                if Declared::of(&stored.protection) == with {
                    return Ok(false);
                }
                role.may_protect()?;
                // It must not count as a member of its old domain.
                let was = std::mem::replace(&mut stored.protection, Protection::Sealed);
                let field = stored.field.clone();
                let protection =
                    with.for_column(&field, transaction.manifest_mut(), &master, role)?;
                transaction.notices.push(match shows_more(&protection, &was) {
                    true => format!("the host now learns more of column {column}, which is {protection}"),
                    false => format!(
                        "the host may remember what it saw of column {column}, and older snapshots show it until a vacuum"
                    ),
                });
                let stored = &mut transaction.table_mut(name)?.columns[position];
                stored.protection = protection;
                let id = stored.id;
                transaction.reprotected.push(id);
                return Ok(true);
            }
            Self::ClusterBy(columns) => definition::cluster_by(table, &columns, role)?,
            Self::RenameTable(to) => {
                role.may_rename(table, &table.columns)?;
                check_new_name(&to, transaction.manifest())?;
                transaction.table_mut(name)?.name.clone_from(&to);
                *name = to;
            }
        }
        Ok(false)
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
