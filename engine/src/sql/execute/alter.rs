//! ALTER TABLE. A change to what is stored writes every split again, in the same commit.

use std::sync::Arc;

use arrow::datatypes::Field;
use veilql_protocol::manifest::Protection;

use super::{Context, views};
use crate::access::Role;
use crate::sql::definition::{self, Declared, check_new_column_name, check_new_name, shows_more};
use crate::sql::parse::{Alter, Change};
use crate::storage::Note;
use crate::storage::policy::Scheme;
use crate::transaction::Transaction;
use crate::{Error, Result};

impl Alter {
    pub(super) async fn apply(
        self,
        context: &Context<'_>,
        transaction: &mut Transaction<'_>,
    ) -> Result<Note> {
        let described: Vec<_> = self.changes.iter().map(Change::to_string).collect();
        let note = Note::new(format!("alter table {}: {}", self.table, described.join(", ")));
        if self.if_exists && transaction.table(&self.table).is_err() {
            return Ok(note);
        }
        let (mut name, mut rewrite) = (self.table.clone(), false);
        for change in self.changes {
            rewrite |= change.apply(transaction, context.role(), &mut name)?;
        }
        views::check_all(context, transaction, false).await?;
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
    /// Changes the definition, and says whether the splits must follow.
    fn apply(self, transaction: &mut Transaction, role: &Role, name: &mut String) -> Result<bool> {
        let master = transaction.master();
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
