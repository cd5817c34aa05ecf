//! The tables and views of a snapshot, as DataFusion finds them by name.

use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider,
    TableProvider,
};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};
use veilql_exec::raise;
use veilql_planner::StoredTable;
use veilql_protocol::manifest::{Manifest, View};
use veilql_protocol::{Fault, FaultKind, lock};

use super::{GrantedReads, plan_view, result_schema};
use crate::access::Role;
use crate::error::OrError;
use crate::transaction::without_temporary;
use crate::{Error, Result};

const MAX_NESTED_VIEWS: usize = 100;

/// The tables and views as a role sees them. What it may not read has no name here, so no part of a
/// statement can refer to it.
#[derive(Clone, Debug)]
pub(crate) struct Relations {
    pub(super) template: Arc<SessionState>,
    pub(super) manifest: Arc<Manifest>,
    pub(super) role: Arc<Role>,
    /// How many views deep this is.
    pub(super) nesting: usize,
    pub(super) granted: Arc<Mutex<GrantedReads>>,
}

/// A table or a view, with the columns that a role sees.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Relation {
    /// Exactly as it is stored.
    pub name: String,
    /// Whether it is a view.
    pub is_view: bool,
    /// Its columns.
    pub schema: SchemaRef,
    /// The key's name, and those of its columns.
    pub primary_key: Option<(String, Vec<String>)>,
}

impl Relations {
    pub fn noting_in(self, granted: Arc<Mutex<GrantedReads>>) -> Self {
        Self { granted, ..self }
    }

    pub async fn list(&self) -> Result<Vec<Relation>> {
        let mut relations = Vec::new();
        for name in self.names() {
            let is_view = self.manifest.view(&name).is_some();
            // A view from an older release may be refused, and then has no columns to list.
            let schema = self.schema(&name).await;
            let schema = schema.or_else(|error| if is_view { Ok(None) } else { Err(error) })?;
            let primary_key = self.primary_key(&name);
            relations.extend(schema.map(|schema| Relation { name, is_view, schema, primary_key }));
        }
        Ok(relations)
    }

    fn primary_key(&self, name: &str) -> Option<(String, Vec<String>)> {
        let table = self.manifest.table(name)?;
        let key = table.primary_key().filter(|key| self.role.sees_constraint(table, key))?;
        Some((key.name.clone(), table.names(&key.columns)))
    }

    /// A view among these may yet turn out to be hidden.
    pub fn names(&self) -> Vec<String> {
        let tables = self.manifest.tables.iter().map(|table| &table.name);
        let all = tables.chain(self.manifest.views.iter().map(|view| &view.name));
        all.filter(|name| self.role.lists(name) || self.is_granted(name)).cloned().collect()
    }

    fn is_granted(&self, name: &str) -> bool {
        self.role.views.contains(name) && self.manifest.view(name).is_some()
    }

    /// Those that the role sees for sure, with no view planned to find out.
    pub fn certain_names(&self) -> Vec<String> {
        let mut names = self.names();
        names.retain(|name| self.role.sees_all() || self.manifest.table(name).is_some());
        names
    }

    pub async fn schema(&self, name: &str) -> Result<Option<SchemaRef>> {
        let schema = |table: Arc<dyn TableProvider>| match table.get_logical_plan() {
            Some(plan) => result_schema(&self.template, &plan),
            None => Ok(table.schema()),
        };
        self.find(name).await?.map(schema).transpose()
    }

    pub async fn find(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(view) =
            self.manifest.view(name).filter(|_| self.role.lists(name) || self.is_granted(name))
        {
            return self.view(view).await;
        }
        let Some(stored) = StoredTable::find(&self.manifest, name) else { return Ok(None) };
        let Some(visible) = self.role.columns_of(stored.table()) else { return Ok(None) };
        if visible.len() == stored.table().columns.len() {
            return Ok(Some(Arc::new(stored)));
        }
        let source = provider_as_source(Arc::new(stored));
        let scan = LogicalPlanBuilder::scan(TableReference::bare(name), source, Some(visible));
        Ok(Some(Arc::new(ViewTable::new(scan.and_then(|it| it.build()).or_error()?, None))))
    }

    /// A view means the same to every role, and in every session. Unless it is granted, a role
    /// sees it only if it may read all that the view does.
    async fn view(&self, view: &View) -> Result<Option<Arc<dyn TableProvider>>> {
        if self.nesting == MAX_NESTED_VIEWS {
            return Err(Error::invalid(format!("views nest to a limit of {MAX_NESTED_VIEWS}")));
        }
        let (role, manifest) = (Arc::new(Role::owner()), without_temporary(&self.manifest));
        let inner = Self { role, manifest, nesting: self.nesting + 1, ..self.clone() };
        let state = inner.state()?;
        let plan = plan_view(view, &state).await;
        let hidden = |_| Error::invalid(format!("view {} cannot be planned", view.name));
        let plan = if self.role.sees_all() { plan? } else { plan.map_err(hidden)? };
        if self.role.sees_all() {
            return Ok(Some(Arc::new(ViewTable::new(plan, Some(view.query.clone())))));
        }
        if self.is_granted(&view.name) {
            let plan = lock(&self.granted).add(&view.name, plan).or_error()?;
            return Ok(Some(Arc::new(ViewTable::new(plan, None))));
        }
        let columns = plan.schema().columns().into_iter().map(Expr::from);
        let visible: Vec<_> = columns
            .filter(|it| self.role.sees_column(&view.name, &it.qualified_name().1))
            .collect();
        let plan = LogicalPlanBuilder::from(plan).project(visible).and_then(|it| it.build());
        let plan = plan.or_error()?;
        let is_readable = state.optimize(&plan).is_ok_and(|optimised| self.may_read(&optimised));
        Ok(is_readable.then(|| Arc::new(ViewTable::new(plan, None)) as _))
    }

    fn may_read(&self, plan: &LogicalPlan) -> bool {
        let is_hidden = |scan: &TableScan, stored: &StoredTable| {
            let table = &stored.table().name;
            !self.role.lists(table)
                || stored.scanned(scan).any(|it| !self.role.sees_column(table, it.field.name()))
        };
        let search = plan.apply_with_subqueries(|node| match node {
            LogicalPlan::TableScan(scan)
                if StoredTable::of(scan).is_some_and(|stored| is_hidden(scan, stored)) =>
            {
                Ok(TreeNodeRecursion::Stop)
            }
            _ => Ok(TreeNodeRecursion::Continue),
        });
        search.is_ok_and(|ended| ended != TreeNodeRecursion::Stop)
    }

    pub fn state(self) -> Result<SessionState> {
        let mut state = SessionState::clone(&self.template);
        let (names, catalog) =
            (state.config_options().catalog.clone(), MemoryCatalogProvider::new());
        catalog.register_schema(&names.default_schema, Arc::new(self)).or_error()?;
        state.register_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
        state.catalog_list().register_catalog(names.default_catalog, Arc::new(catalog));
        state.mark_start_execution();
        Ok(state)
    }
}

#[async_trait]
impl SchemaProvider for Relations {
    fn table_names(&self) -> Vec<String> {
        self.names()
    }

    async fn table(
        &self,
        name: &str,
    ) -> datafusion::common::Result<Option<Arc<dyn TableProvider>>> {
        self.find(name).await.map_err(|error| raise(Fault::new(FaultKind::Query, error)))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.names().iter().any(|own| own == name)
    }
}
