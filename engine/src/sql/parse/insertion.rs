//! INSERT, with the clauses that DataFusion lacks taken out of it.

use datafusion::sql::sqlparser::ast::{
    ConflictTarget, DoUpdate, Ident, Insert, OnConflict, OnConflictAction, OnInsert, SetExpr,
    Statement, TableObject, With,
};
use veilql_dialect::syntax::identifier;
use veilql_protocol::manifest::{Constraint, Table};

use super::constraints::write_out_default;
use super::declaration::table_name;
use super::modification::{Returning, last_part};
use super::{Modification, query_of};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct Insertion {
    pub table: String,
    pub returning: Option<Returning>,
    on_conflict: Option<OnConflict>,
    /// What the other clauses call the table.
    alias: Ident,
    insert: Insert,
}

/// What becomes of a new row whose key the table has.
pub(crate) enum Conflicts {
    Fail,
    /// Under any of these keys.
    Skip(Vec<Constraint>),
    /// A MERGE of the new rows, which are its source.
    Update(Box<Modification>, Constraint),
}

impl Insertion {
    pub fn new(mut insert: Insert, with: Option<With>) -> Result<Self> {
        let TableObject::TableName(name) = &insert.table else { return Err(super::unsupported()) };
        let alias = insert.table_alias.take().map(|it| it.alias).or_else(|| last_part(name));
        let (table, alias) = (table_name(name)?, alias.ok_or_else(super::unsupported)?);
        match (with, &mut insert.source) {
            (None, _) => {}
            (with, Some(source)) if source.with.is_none() => source.with = with,
            _ => return Err(Error::invalid("put the WITH of an INSERT before its SELECT")),
        }
        let on_conflict = match insert.on.take() {
            Some(OnInsert::OnConflict(clause)) => Some(clause),
            Some(_) => return Err(Error::invalid("write ON CONFLICT (...) DO UPDATE SET ...")),
            None => None,
        };
        let returning = insert.returning.take().map(|items| Returning::new(&alias, &items));
        Ok(Self { table, returning, on_conflict, alias, insert })
    }

    /// As DataFusion can plan it, and the positions of the columns that it gives no values.
    pub fn statement(&self, table: &Table) -> Result<(Box<Statement>, Vec<usize>)> {
        let mut insert = self.insert.clone();
        if insert.source.is_none() && insert.assignments.is_empty() && insert.columns.is_empty() {
            let Statement::Query(defaults) = *query_of("VALUES (DEFAULT)")? else {
                return Err(super::unsupported());
            };
            insert.source = Some(defaults);
            insert.columns = vec![Ident::with_quote('"', table.columns[0].field.name()).into()];
        }
        let named = insert.columns.iter().map(|name| table.position(&identifier(last_part(name)?)));
        let mut given = Vec::from_iter(named);
        if given.is_empty() {
            given.extend((0..table.columns.len()).map(Some));
        }
        if let Some(SetExpr::Values(values)) = insert.source.as_mut().map(|it| it.body.as_mut()) {
            for (value, position) in
                values.rows.iter_mut().flat_map(|row| row.content.iter_mut().zip(&given))
            {
                position.iter().try_for_each(|&it| write_out_default(value, &table.columns[it]))?;
            }
        }
        let absent = (0..table.columns.len()).filter(|it| !given.contains(&Some(*it))).collect();
        Ok((Statement::Insert(insert).into(), absent))
    }

    pub fn conflicts(&self, table: &Table) -> Result<Conflicts> {
        let Some(OnConflict { conflict_target, action }) = self.on_conflict.clone() else {
            return Ok(Conflicts::Fail);
        };
        let is_meant = |key: &&Constraint| match &conflict_target {
            None => true,
            Some(ConflictTarget::OnConstraint(name)) => {
                last_part(name).map(identifier).as_ref() == Some(&key.name)
            }
            Some(ConflictTarget::Columns(names)) => {
                let own = table.positions(&key.columns);
                let named =
                    Vec::from_iter(names.iter().map(|it| table.position(&identifier(it.clone()))));
                own.iter().all(|it| named.contains(&Some(*it)))
                    && named.iter().all(|it| it.is_some_and(|it| own.contains(&it)))
            }
        };
        let keys = Vec::from_iter(table.unique_keys().filter(is_meant).cloned());
        match (action, &keys[..], &conflict_target) {
            (_, [], Some(_)) | (OnConflictAction::DoUpdate(_), [], _) => {
                Err(Error::invalid(format!(
                    "table {} has no PRIMARY KEY or UNIQUE constraint that matches ON CONFLICT",
                    table.name
                )))
            }
            (OnConflictAction::DoNothing, ..) => Ok(Conflicts::Skip(keys)),
            (_, [_, _, ..], None) => {
                Err(Error::invalid("the table has several keys: write ON CONFLICT (columns)"))
            }
            (OnConflictAction::DoUpdate(DoUpdate { assignments, selection }), [key, ..], _) => {
                let merge =
                    Modification::on_conflict(table, &self.alias, key, assignments, selection)?;
                Ok(Conflicts::Update(merge.into(), key.clone()))
            }
        }
    }
}
