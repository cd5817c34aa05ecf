//! What a gateway's token allows.

use std::collections::{BTreeMap, BTreeSet};

use veilql_protocol::manifest::{Column, Constraint, Manifest, Protection, Table};

use super::Access;
use crate::{Error, ErrorKind, Result};

/// What a caller may do.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Role {
    /// As the audit log gives it.
    pub name: String,
    pub write: bool,
    /// Whether it may decide what the host sees.
    pub protect: bool,
    /// For each table, its columns.
    pub tables: Allowed<BTreeMap<String, Allowed<BTreeSet<String>>>>,
    /// Those that it may read though it may not read their tables.
    pub views: BTreeSet<String>,
}

#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum Allowed<T> {
    All,
    Only(T),
}

#[doc(hidden)]
impl Role {
    pub fn owner() -> Self {
        Self {
            name: "owner".to_owned(),
            write: true,
            protect: true,
            tables: Allowed::All,
            views: BTreeSet::new(),
        }
    }

    /// The positions of the columns that the role sees; `None` if it sees no such table.
    pub(crate) fn columns_of(&self, table: &Table) -> Option<Vec<usize>> {
        self.allowed_in(&table.name)?;
        Some((0..table.columns.len()).filter(|&at| self.sees(table, &table.columns[at])).collect())
    }

    pub(crate) fn sees_all(&self) -> bool {
        matches!(self.tables, Allowed::All)
    }

    /// Whether the role has this table or view among its own.
    pub(crate) fn lists(&self, name: &str) -> bool {
        self.allowed_in(name).is_some()
    }

    pub(crate) fn sees_column(&self, table: &str, column: &str) -> bool {
        self.allowed_in(table).is_some_and(|allowed| match allowed {
            Allowed::All => true,
            Allowed::Only(names) => names.contains(column),
        })
    }

    pub(crate) fn sees_constraint(&self, table: &Table, constraint: &Constraint) -> bool {
        table.names(&constraint.columns).iter().all(|column| self.sees_column(&table.name, column))
    }

    /// Whoever writes to a table must be allowed all of it.
    pub(crate) fn may_write(&self, table: &str) -> Result<()> {
        match (self.write, self.allowed_in(table)) {
            (true, Some(Allowed::All)) => Ok(()),
            (true, _) => Err(self.denial(&format!("may not change table {table}"))),
            (false, _) => Err(self.denial("is read-only")),
        }
    }

    pub(crate) fn may_protect(&self) -> Result<()> {
        match self.protect {
            true => Ok(()),
            false => {
                Err(self.denial("may not choose or change protections: that takes \"protect\""))
            }
        }
    }

    /// Under a SEALED column's name, a weaker one would get the values that others write to that.
    pub(crate) fn may_rename(&self, table: &Table, columns: &[Column]) -> Result<()> {
        let is_weak =
            |it: &Column| it.protection != Protection::Sealed || table.cluster_by.contains(&it.id);
        if columns.iter().any(is_weak) { self.may_protect() } else { Ok(()) }
    }

    /// Whoever can write tokens of a domain could have any value of its other columns encrypted.
    pub(crate) fn may_join_domain(&self, domain: &str, manifest: &Manifest) -> Result<()> {
        let mut tokens = self.hidden(manifest).filter_map(|(_, column)| column.protection.tokens());
        match tokens.any(|tokens| tokens.domain.as_deref() == Some(domain)) {
            true => Err(self.denial(&format!("may not use the domain {domain}"))),
            false => Ok(()),
        }
    }

    /// The planner is shown only the role's columns. This holds the finished job to the same.
    pub(super) fn may_read(&self, job: &Access, manifest: &Manifest) -> Result<()> {
        let is_read = |(table, column): (&Table, &Column)| {
            job.columns.contains(&format!("{}.{}", table.name, column.field.name()))
        };
        if job.tables.iter().any(|table| !self.lists(table)) || self.hidden(manifest).any(is_read) {
            return Err(self.denial("may not read all that the query needs"));
        }
        Ok(())
    }

    fn hidden<'a>(&self, manifest: &'a Manifest) -> impl Iterator<Item = (&'a Table, &'a Column)> {
        let columns = |table: &'a Table| table.columns.iter().map(move |column| (table, column));
        manifest.tables.iter().flat_map(columns).filter(|(table, column)| !self.sees(table, column))
    }

    fn sees(&self, table: &Table, column: &Column) -> bool {
        self.sees_column(&table.name, column.field.name())
    }

    fn allowed_in(&self, table: &str) -> Option<&Allowed<BTreeSet<String>>> {
        match &self.tables {
            Allowed::All => Some(&Allowed::All),
            Allowed::Only(tables) => tables.get(table),
        }
    }

    fn denial(&self, why: &str) -> Error {
        Error::new(ErrorKind::Denied, format!("the token of {} {why}", self.name))
    }
}
