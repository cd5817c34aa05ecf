//! ALTER TABLE. A change to what is stored writes every split again, in the same commit.

use std::sync::Arc;

use arrow::datatypes::Field;
use veilql_planner::StoredTable;
use veilql_protocol::manifest::{ConstraintKind, Protection, Table};

use super::rules::Rules;
use super::{Context, Query, keys, views, weakening};
use crate::sql::definition::{self, Declared, check_new_column_name, check_new_name, shows_more};
use crate::sql::parse::{Alter, Change, NewType, SCHEMA, TARGET, query_of, with_column_renamed};
use crate::sql::plan::{RowType, offer, plan};
use crate::storage::policy::Scheme;
use crate::storage::{Note, Rows};
use crate::transaction::Transaction;
use crate::{Error, Result, runtime};

/// One statement's changes so far.
struct Altering<'a> {
    context: &'a Context<'a>,
    transaction: &'a mut Transaction,
    name: String,
    /// Whether the splits are yet to follow the definition.
    needs_rewrite: bool,
    /// The ids of the columns that have new values.
    refilled: Vec<u32>,
}

impl Alter {
    pub(super) async fn apply(
        self,
        context: &Context<'_>,
        transaction: &mut Transaction,
    ) -> Result<Note> {
        let described: Vec<_> = self.changes.iter().map(Change::to_string).collect();
        let note = Note::new(format!("alter table {}: {}", self.table, described.join(", ")));
        transaction.reads.definitions = true;
        if self.if_exists && transaction.table(&self.table).is_err() {
            return Ok(note);
        }
        let before = transaction.table(&self.table)?.definition();
        let mut altering = Altering {
            context,
            transaction,
            name: self.table,
            needs_rewrite: false,
            refilled: Vec::new(),
        };
        for change in self.changes {
            altering.apply(change).await?;
        }
        altering.finish(&before).await.map(|()| note)
    }
}

impl Altering<'_> {
    async fn apply(&mut self, change: Change) -> Result<()> {
        let (master, role, name) =
            (self.transaction.master(), self.context.role(), self.name.clone());
        let table = self.transaction.table_mut(&name)?;
        let find =
            |column: &str| table.position(column).ok_or_else(|| Error::no_column(&name, column));
        match change {
            Change::Add { column, if_not_exists: true, .. }
                if find(column.field.name()).is_ok() => {}
            Change::Add { column, constraints, .. } => {
                let position = table.columns.len();
                column.add_to(&name, self.transaction.manifest_mut(), &master, role)?;
                // A split that lacks such a column is read as having NULLs.
                self.needs_rewrite |=
                    column.protection.scheme != Scheme::Sealed || !column.field.is_nullable();
                if let Some(default) = &column.default {
                    self.refill(position, default, |_| Ok(())).await?;
                }
                constraints
                    .iter()
                    .try_for_each(|it| it.add_to(self.transaction.table_mut(&name)?))?;
            }
            Change::Drop { column, if_exists: true } if find(&column).is_err() => {}
            Change::Drop { column, .. } => {
                let dropped = table.columns.remove(find(&column)?);
                table.last_dropped = table.last_dropped.max(Some(dropped.id));
                table.cluster_by.retain(|id| *id != dropped.id);
                table.constraints.retain(|constraint| !constraint.columns.contains(&dropped.id));
                if table.columns.is_empty() {
                    return Err(Error::invalid("a table needs at least one column"));
                }
                self.needs_rewrite = true;
            }
            Change::Rename { column, to } => {
                let position = find(&column)?;
                check_new_column_name(&to, table)?;
                role.may_rename(table, &table.columns[position..=position])?;
                for constraint in &mut table.constraints {
                    if let ConstraintKind::Check(condition) = &mut constraint.kind {
                        *condition = with_column_renamed(condition, &column, &to)?;
                    }
                }
                let field = &mut table.columns[position].field;
                *field = Arc::new(Field::clone(field).with_name(to));
            }
            Change::Protect { column, with } => {
                let position = find(&column)?;
                self.protect(position, with)?;
            }
            Change::Type { column, to } => {
                let position = find(&column)?;
                self.retype(position, to).await?;
            }
            Change::Default { column, value } => {
                let position = find(&column)?;
                table.columns[position].default = value;
            }
            Change::Nullable { column, is_nullable } => {
                let position = find(&column)?;
                let id = table.columns[position].id;
                if is_nullable && table.primary_key().is_some_and(|key| key.columns.contains(&id)) {
                    return Err(Error::invalid(format!("column {column} is in the primary key")));
                }
                let field = &mut table.columns[position].field;
                *field = Arc::new(Field::clone(field).with_nullable(is_nullable));
            }
            Change::AddConstraint(constraint) => constraint.add_to(table)?,
            Change::DropConstraint { constraint, if_exists } => {
                if table.constraints.extract_if(.., |it| it.name == constraint).count() == 0
                    && !if_exists
                {
                    let error =
                        Error::invalid(format!("table {name} has no constraint {constraint}"));
                    return Err(error.with_remedy(format!("SHOW CREATE TABLE {name} lists them")));
                }
            }
            Change::ClusterBy(columns) => definition::cluster_by(table, &columns, role)?,
            Change::RenameTable(to) => {
                role.may_rename(table, &table.columns)?;
                check_new_name(&to, self.transaction.manifest())?;
                self.transaction.table_mut(&name)?.name.clone_from(&to);
                self.name = to;
            }
        }
        Ok(())
    }

    fn protect(&mut self, position: usize, with: Declared) -> Result<()> {
        let Self { context, transaction, name, .. } = self;
        let table = transaction.table_mut(name)?;
        with.check_for(table)?;
        let stored = &mut table.columns[position];
        if Declared::of(&stored.protection) == with {
            return Ok(());
        }
        context.role().may_protect()?;
        // It must not count as a member of its old domain.
        let was = std::mem::replace(&mut stored.protection, Protection::Sealed);
        let (id, field, master) = (stored.id, stored.field.clone(), transaction.master());
        let (protection, column) = (
            with.for_column(&field, transaction.manifest_mut(), &master, context.role())?,
            field.name(),
        );
        transaction.notices.push(match shows_more(&protection, &was) {
            true => format!("the host now learns more of column {column}, which is {protection}"),
            false => format!(
                "the host may remember what it saw of column {column}, and older snapshots show it until a vacuum"
            ),
        });
        transaction.table_mut(name)?.columns[position].protection = protection;
        transaction.reprotected.push(id);
        self.needs_rewrite = true;
        Ok(())
    }

    async fn retype(
        &mut self,
        position: usize,
        NewType { data_type, max_characters, using }: NewType,
    ) -> Result<()> {
        let (name, role, master) =
            (self.name.clone(), self.context.role(), self.transaction.master());
        let old = self.transaction.table(&name)?.columns[position].clone();
        let using = using.unwrap_or_else(|| veilql_dialect::syntax::quoted(old.field.name()));
        let field = Field::clone(&old.field).with_data_type(data_type);
        veilql_files::columns::check_storable(&field)?;
        self.refill(position, &using, |transaction| {
            // It must not count as a member of its old domain.
            transaction.table_mut(&name)?.columns[position].protection = Protection::Sealed;
            let protection = Declared::of(&old.protection).for_column(
                &field,
                transaction.manifest_mut(),
                &master,
                role,
            )?;
            let table = transaction.table_mut(&name)?;
            let column = &mut table.columns[position];
            (column.field, column.max_characters, column.protection) =
                (field.into(), max_characters, protection);
            definition::check_comparable(table)
        })
        .await
    }

    /// Stores the table again as `redefine` leaves it, with `value` of each old row in one column.
    async fn refill(
        &mut self,
        position: usize,
        value: &str,
        redefine: impl FnOnce(&mut Transaction) -> Result<()>,
    ) -> Result<()> {
        let (query, name) = (Query::within(self.context, self.transaction)?, &self.name.clone());
        let (old, stored) = (query.table(name)?, self.stored_rows()?);
        self.transaction.attack_reprotected(name).await?;
        redefine(self.transaction)?;
        let column = self.transaction.table(name)?.columns[position].clone();
        let within = {
            let column = format!("column {}", column.field.name());
            move |error: Error| error.within(&column)
        };
        let schema = old.schema();
        let row = RowType { state: &query.state, name, fields: schema.fields() };
        let computed = row.expression(value, Some(&column.field)).await.map_err(&within)?;
        offer(&query.state, TARGET, Arc::new(StoredTable::unlisted(old.definition())))?;
        let traced = format!(
            "SELECT ({value}) FROM {SCHEMA}.{TARGET} AS {}",
            veilql_dialect::syntax::quoted(name)
        );
        let traced = plan(&query.state, query_of(&traced)?, Default::default()).await?;
        weakening::check(&query, &traced, &Default::default(), [Some(&column)].into_iter())?;

        let rows = stored.map(move |columns| {
            let mut columns = columns?;
            columns[position] =
                computed.evaluate(&columns, columns[0].len()).map_err(&within)?.column(0).clone();
            Ok(columns)
        });
        self.transaction.clear(name)?;
        self.transaction.append(name, Box::new(rows)).await?;
        self.refilled.push(column.id);
        self.needs_rewrite = false;
        Ok(())
    }

    fn stored_rows(&self) -> Result<Rows> {
        Ok(self.transaction.reader(&self.name)?.all_rows())
    }

    /// Has the rows follow the definition, and holds them to the constraints that are new to them.
    async fn finish(self, before: &Table) -> Result<()> {
        let (table, name) = (self.transaction.table(&self.name)?.definition(), &self.name);
        let rules =
            Rules::tried(&table, &Query::within(self.context, self.transaction)?.state).await?;
        views::check_all(self.context, self.transaction, false).await?;
        let nullable = |of: &Table, id| {
            of.columns.iter().find(|it| it.id == id).map(|it| it.field.is_nullable())
        };
        let differs =
            |id| nullable(before, id).is_some_and(|was| Some(was) != nullable(&table, id));
        let is_added_to_key =
            |id| nullable(before, id).is_none() && nullable(&table, id) == Some(false);
        if self.needs_rewrite
            || table
                .columns
                .iter()
                .any(|it| differs(it.id) || is_added_to_key(it.id) && self.refilled.is_empty())
        {
            self.transaction.attack_reprotected(name).await?;
            self.transaction.rest_on(name);
            let splits = 0..self.transaction.table(name)?.splits.len();
            self.transaction.rewrite(name, splits.map(|split| vec![split]).collect()).await?;
        }
        let (checks, unique): (Vec<_>, Vec<_>) = (table.constraints.iter())
            .filter(|it| {
                !before.constraints.contains(it)
                    || it.columns.iter().any(|id| self.refilled.contains(id))
            })
            .partition(|it| matches!(it.kind, ConstraintKind::Check(_)));
        if !checks.is_empty() {
            self.transaction.rest_on(name);
            let mut rows = self.stored_rows()?;
            runtime::blocking(move || rows.try_for_each(|columns| rules.check(&columns?))).await?;
        }
        for key in unique {
            keys::check_all(self.context, self.transaction, name, key).await?;
        }
        Ok(())
    }
}
