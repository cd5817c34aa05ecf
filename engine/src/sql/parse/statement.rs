//! A parsed statement. Authorisation, the audit log and execution all go by this one value.

use datafusion::sql::sqlparser::ast::{Set, Statement as Ast};
use veilql_files::read::{Contents, Input};
use veilql_protocol::manifest::Manifest;

use super::{
    Alter, CreateTable, CreateView, Export, Insertion, LoadOptions, Modification, Offered, Show,
};
use crate::access::{Access, Action};
use crate::storage::policy::Policy;

pub(crate) struct Statement {
    pub(in crate::sql) kind: Kind,
    pub(in crate::sql) parameters: usize,
    /// What its queries read beside the snapshot's tables.
    pub(in crate::sql) offered: Vec<Offered>,
}

pub(crate) enum Kind {
    Query { statement: Box<Ast>, purpose: Purpose },
    Write(Write),
    Load(Box<Load>),
    Show(Show),
    Set(Box<Set>),
    Control(Control),
}

#[derive(Clone, Copy)]
pub(crate) enum Control {
    Begin { is_read_only: bool },
    Commit,
    Rollback,
}

pub(crate) enum Purpose {
    Rows,
    Explain { analyze: bool },
    Leakage,
    Export(Export),
}

pub(crate) enum Write {
    Insert(Box<Insertion>),
    Modify(Box<Modification>),
    Truncate(Vec<String>),
    CreateTable(CreateTable),
    CreateView(CreateView),
    Alter(Alter),
    Drop(DropRelations),
    Policy(Policy),
}

pub(crate) struct DropRelations {
    pub names: Vec<String>,
    pub are_views: bool,
    pub if_exists: bool,
    /// Whether the views that need them go too.
    pub cascade: bool,
}

pub(crate) struct Load {
    /// An exact name.
    pub table: String,
    pub input: Input,
    pub options: LoadOptions,
    pub existing: Existing,
    /// The input's digest, once it has been read, if it has a batch id.
    pub contents: Contents,
}

impl Load {
    pub fn new(table: String, input: Input, options: LoadOptions, existing: Existing) -> Self {
        Self { table, input, options, existing, contents: Contents::default() }
    }
}

/// What a load expects of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Existing {
    Required,
    Refused,
    Either,
}

impl Statement {
    pub fn loading(load: Load) -> Self {
        Self { kind: Kind::Load(load.into()), parameters: 0, offered: Vec::new() }
    }

    pub fn control(&self) -> Option<Control> {
        if let Kind::Control(control) = self.kind { Some(control) } else { None }
    }

    /// What it changes, and whether it uses files. The tables and columns that it reads depend on
    /// views and on the optimiser, so each of its jobs states those in an access of its own.
    pub fn access(&self, manifest: &Manifest) -> Access {
        let ((action, tables), is_copy) = match &self.kind {
            Kind::Write(write) => (write.subject(), false),
            Kind::Load(load) => {
                let action = manifest.table(&load.table).map_or(Action::Create, |_| Action::Append);
                ((action, vec![load.table.clone()]), !matches!(load.input, Input::Batches(_)))
            }
            Kind::Query { purpose, .. } => {
                ((Action::Read, Vec::new()), matches!(purpose, Purpose::Export(_)))
            }
            Kind::Show(_) | Kind::Set(_) | Kind::Control(_) => ((Action::Read, Vec::new()), false),
        };
        let uses_files = is_copy || self.offered.iter().any(|it| matches!(it, Offered::File(_)));
        Access { action, tables, columns: Vec::new(), uses_files }
    }
}

impl Write {
    /// What it does, and to which tables or views.
    pub fn subject(&self) -> (Action, Vec<String>) {
        match self {
            Self::Insert(insertion) => (Action::Append, vec![insertion.table.clone()]),
            Self::Modify(modification) => (modification.action, vec![modification.table.clone()]),
            Self::Truncate(tables) => (Action::Delete, tables.clone()),
            Self::CreateTable(create) => (Action::Create, vec![create.table.name.clone()]),
            Self::CreateView(create) => (Action::Create, vec![create.view.name.clone()]),
            Self::Alter(alter) => (Action::Alter, alter.names()),
            Self::Drop(drop) => (Action::Drop, drop.names.clone()),
            Self::Policy(_) => (Action::SetPolicy, Vec::new()),
        }
    }
}
