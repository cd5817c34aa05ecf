//! Turns a table's declaration into its entry in the manifest, with fresh keys.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use veilql_cryptoboxes::{MasterKey, Ore, random_id};
use veilql_files::columns::{check_storable, check_width};
use veilql_protocol::canonical::{holds, narrowest, widened};
use veilql_protocol::manifest::{
    Column, Constraint, ConstraintKind, Encoding, Manifest, Protection, Table, Tokens,
};

use crate::access::Role;
use crate::storage::policy::{self, Scheme};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct TableDefinition {
    pub name: String,
    pub columns: Vec<ColumnDefinition>,
    pub compressed: bool,
    pub cluster_by: Vec<String>,
    pub constraints: Vec<ConstraintDefinition>,
    pub is_temporary: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct ConstraintDefinition {
    pub name: Option<String>,
    /// For a CHECK, the names in it, which need not all be columns.
    pub columns: Vec<String>,
    pub kind: ConstraintKind,
}

#[derive(Clone, Debug)]
pub(crate) struct ColumnDefinition {
    pub field: Field,
    pub max_characters: Option<u64>,
    pub protection: Declared,
    pub default: Option<String>,
}

/// A protection as the user wrote it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Declared {
    pub scheme: Scheme,
    pub domain: Option<String>,
    pub lower: bool,
}

impl TableDefinition {
    /// With the usual options.
    pub fn new(name: String, columns: Vec<ColumnDefinition>) -> Self {
        let (cluster_by, constraints, is_temporary) = Default::default();
        Self { name, columns, compressed: true, cluster_by, constraints, is_temporary }
    }

    /// Adds the table, empty, to `manifest`.
    pub fn add_to(&self, manifest: &mut Manifest, master: &MasterKey, role: &Role) -> Result<()> {
        check_new_name(&self.name, manifest)?;
        if self.columns.is_empty() {
            return Err(Error::invalid("a table needs at least one column"));
        }
        let (compressed, is_temporary) = (self.compressed, self.is_temporary);
        manifest.tables.push(Table {
            compressed,
            is_temporary,
            ..Table::new(random_id(), self.name.clone())
        });
        check_width(self.columns.len())?;
        self.columns.iter().try_for_each(|it| it.add_to(&self.name, manifest, master, role))?;
        let table = manifest.table_mut(&self.name).ok_or_else(|| Error::no_table(&self.name))?;
        self.constraints.iter().try_for_each(|constraint| constraint.add_to(table))?;
        cluster_by(table, &self.cluster_by, role)
    }
}

impl ConstraintDefinition {
    /// The table's rows are yet to be held to it. Without a name, it gets the one that PostgreSQL gives.
    pub fn add_to(&self, table: &mut Table) -> Result<()> {
        let mut columns = Vec::new();
        for name in &self.columns {
            match (table.position(name).map(|it| table.columns[it].id), &self.kind) {
                (Some(id), _) if !columns.contains(&id) => columns.push(id),
                (_, ConstraintKind::Check(_)) => {}
                (None, _) => return Err(Error::no_column(&table.name, name)),
                _ => return Err(Error::invalid(format!("a key names {name} twice"))),
            }
        }
        let usual = match (&self.kind, &table.names(&columns)[..]) {
            (ConstraintKind::PrimaryKey, _) => format!("{}_pkey", table.name),
            (ConstraintKind::Unique, names) => format!("{}_{}_key", table.name, names.join("_")),
            (_, [only]) => format!("{}_{only}_check", table.name),
            _ => format!("{}_check", table.name),
        };
        let is_free = |name: &String| table.constraints.iter().all(|other| other.name != *name);
        let mut numbered =
            [usual.clone()].into_iter().chain((1..).map(|it| format!("{usual}{it}")));
        let name = self.name.clone().or_else(|| numbered.find(is_free)).unwrap_or_default();
        if !is_free(&name) {
            return Err(Error::invalid(format!(
                "table {} has a constraint {name} already",
                table.name
            )));
        }
        if self.kind == ConstraintKind::PrimaryKey {
            if table.primary_key().is_some() {
                return Err(Error::invalid(format!(
                    "table {} can have only one primary key",
                    table.name
                )));
            }
            for Column { field, .. } in
                table.columns.iter_mut().filter(|it| columns.contains(&it.id))
            {
                *field = Field::clone(field).with_nullable(false).into();
            }
        }
        table.constraints.push(Constraint { name, columns, kind: self.kind.clone() });
        check_comparable(table)
    }
}

/// Of the columns that rows are told apart or sorted by.
pub(crate) fn check_comparable(table: &Table) -> Result<()> {
    let keys = table.unique_keys().map(|key| ("a key", &key.columns));
    for (clause, ids) in keys.chain([("CLUSTER BY", &table.cluster_by)]) {
        let mut columns = table.positions(ids).into_iter().map(|it| &table.columns[it]);
        if let Some(name) = columns.find(|it| it.data_type().is_nested()).map(|it| it.field.name())
        {
            return Err(Error::invalid(format!("{clause} takes no list or struct, as {name} is")));
        }
    }
    Ok(())
}

/// Gives the table this `CLUSTER BY` clause, or none.
pub(crate) fn cluster_by(table: &mut Table, columns: &[String], role: &Role) -> Result<()> {
    let mut ids = Vec::new();
    for name in columns {
        let position = table.position(name).ok_or_else(|| Error::no_column(&table.name, name))?;
        let column = &table.columns[position];
        if ids.contains(&column.id) {
            return Err(Error::invalid(format!("CLUSTER BY names {name} twice")));
        }
        ids.push(column.id);
    }
    if ids != table.cluster_by {
        role.may_protect()?;
    }
    table.cluster_by = ids;
    check_comparable(table)
}

/// For a table or a view.
pub(crate) fn check_new_name(name: &str, manifest: &Manifest) -> Result<()> {
    // A serialised plan cannot tell a dot in a table's name from one between names.
    if name.is_empty() || name.contains(['.', '"']) {
        return Err(Error::invalid(
            "a table's name cannot be empty, or hold a dot or a double quote",
        ));
    }
    match (manifest.table(name), manifest.view(name)) {
        (Some(_), _) => Err(Error::invalid(format!("table {name} exists already"))),
        (_, Some(_)) => Err(Error::invalid(format!("view {name} exists already"))),
        _ => Ok(()),
    }
}

pub(crate) fn check_new_column_name(name: &str, table: &Table) -> Result<()> {
    match table.position(name) {
        Some(_) => Err(Error::invalid(format!("there are two columns named {name}"))),
        None => Ok(()),
    }
}

impl ColumnDefinition {
    /// One whose protection and length nobody has declared.
    pub fn sealed(field: Field) -> Self {
        Self { field, max_characters: None, protection: Declared::default(), default: None }
    }

    /// Makes it the last column of the table `owner`.
    pub fn add_to(
        &self,
        owner: &str,
        manifest: &mut Manifest,
        master: &MasterKey,
        role: &Role,
    ) -> Result<()> {
        check_storable(&self.field)?;
        manifest.table(owner).into_iter().try_for_each(|table| self.protection.check_for(table))?;
        let protection = self.protection.for_column(&self.field, manifest, master, role)?;
        let key = master.add_column_key(&mut manifest.keys);
        let table = manifest.table_mut(owner).ok_or_else(|| Error::no_table(owner))?;
        check_new_column_name(self.field.name(), table)?;
        check_width(table.columns.len() + 1)?;
        // A column that was just dropped is still in the splits.
        let stored = table.splits.iter().flat_map(|split| &split.columns).map(|it| it.column);
        let ids =
            table.columns.iter().map(|column| column.id).chain(stored).chain(table.last_dropped);
        table.columns.push(Column {
            id: ids.max().map_or(0, |last| last + 1),
            field: Arc::new(self.field.clone()),
            max_characters: self.max_characters,
            key,
            protection,
            default: self.default.clone(),
        });
        Ok(())
    }
}

impl Declared {
    pub fn of(protection: &Protection) -> Self {
        let tokens = protection.tokens();
        Self {
            scheme: Scheme::of(protection),
            domain: tokens.and_then(|tokens| tokens.domain.clone()),
            lower: tokens.is_some_and(|tokens| tokens.lower),
        }
    }

    pub fn check_for(&self, table: &Table) -> Result<()> {
        if table.is_temporary && self.scheme != Scheme::Sealed {
            return Err(Error::invalid(
                "the host has nothing of a temporary table, so its columns are SEALED",
            ));
        }
        Ok(())
    }

    /// With its domain's token key, or a fresh one.
    pub fn for_column(
        &self,
        field: &Field,
        manifest: &mut Manifest,
        master: &MasterKey,
        role: &Role,
    ) -> Result<Protection> {
        // The commit would refuse it too, but only once the host had the tokens.
        if let Some(rule) = policy::rule_against(self.scheme, &manifest.policy) {
            return Err(policy::refusal(
                rule,
                &format!("that protection for column {}", field.name()),
            ));
        }
        if self.scheme != Scheme::Sealed {
            role.may_protect()?;
        }
        self.domain.iter().try_for_each(|domain| role.may_join_domain(domain, manifest))?;
        let protection = self.protect(field.data_type(), manifest, master);
        protection.map_err(|error| error.within(format!("column {}", field.name())))
    }

    fn protect(
        &self,
        data_type: &DataType,
        manifest: &mut Manifest,
        master: &MasterKey,
    ) -> Result<Protection> {
        let Declared { scheme, domain, lower } = self.clone();
        let own = || {
            narrowest(data_type).ok_or_else(|| {
                Error::invalid(format!(
                    "{data_type} cannot be DET or OPE, nor ORE or KEYWORDS: leave it SEALED"
                ))
            })
        };
        let with_tokens = match scheme {
            Scheme::Sealed => return Ok(Protection::Sealed),
            Scheme::Plain => return Ok(Protection::Plain),
            Scheme::Keywords => return own().map(Protection::Keywords),
            Scheme::Ore if Ore::stored_length(own()?).is_none() => {
                return Err(Error::invalid(
                    "ORE would show the length of each text or binary value: KEYWORDS serves = and IN, and OPE ranges",
                ));
            }
            Scheme::Ore => return own().map(Protection::Ore),
            Scheme::Det => Protection::Det,
            Scheme::Ope => Protection::Ope,
        };
        let own = own()?;
        if lower && own != Encoding::Text {
            return Err(Error::invalid("LOWER is for text"));
        }

        let others = manifest.tables.iter().flat_map(|table| &table.columns);
        let mut members = others.filter_map(|other| Some((other, other.protection.tokens()?)));
        if let Some((member, tokens)) =
            members.find(|(_, tokens)| domain.is_some() && tokens.domain == domain)
        {
            if Self::of(&member.protection).scheme != scheme || !holds(tokens.encoding, own) {
                return Err(Error::invalid(format!(
                    "it cannot share a domain with {} ({}, {}): a domain has one scheme, one kind of type and one scale",
                    member.field.name(),
                    member.data_type(),
                    member.protection
                )));
            }
            return Ok(with_tokens(Tokens { lower, ..tokens.clone() }));
        }
        let encoding = if domain.is_some() { widened(own) } else { own };
        Ok(with_tokens(Tokens {
            key: master.add_token_key(&mut manifest.keys),
            encoding,
            domain,
            lower,
        }))
    }
}

/// Whether the host learns something from a value stored under `one` that `other` hides.
pub(crate) fn shows_more(one: &Protection, other: &Protection) -> bool {
    let has_words = *one == Protection::Keywords(Encoding::Text);
    let (one, other) = (Declared::of(one), Declared::of(other));
    match (one.scheme, other.scheme) {
        // Queries on ORE show order, which DET never does.
        (Scheme::Ore, Scheme::Det) => true,
        // An index's size shows about how many different values there are.
        (Scheme::Keywords, Scheme::Ore) => true,
        // A token is of a whole text, and an index is of its words.
        (Scheme::Keywords, Scheme::Det | Scheme::Ope) => has_words,
        (Scheme::Sealed, _) => false,
        _ => one.scheme > other.scheme || other.lower && !one.lower,
    }
}
