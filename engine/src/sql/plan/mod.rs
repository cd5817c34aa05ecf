//! Has DataFusion plan a query, in VeilQL's dialect, over the plaintext schema of one snapshot.

mod casts;
mod granted;
mod relations;
mod row_expressions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{CatalogProvider, MemorySchemaProvider, SchemaProvider, TableProvider};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::Statement;
use veilql_dialect::syntax::{self, ParameterTypes};
use veilql_protocol::manifest::{Manifest, View};

pub(crate) use casts::cast_outputs;
pub(crate) use granted::GrantedReads;
pub use relations::Relation;
pub(crate) use relations::Relations;
pub(crate) use row_expressions::{RowExpressions, RowType};

use super::parse::{SCHEMA, check_limits, parse_standard, query_of, refuse_files};
use super::with_remedy;
use crate::access::Role;
use crate::error::OrError;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct SqlPlanner {
    /// Has the functions and types, and no tables.
    pub template: Arc<SessionState>,
}

impl SqlPlanner {
    pub fn new(threads: u32) -> Self {
        let config = veilql_exec::session_config(threads)
            .with_information_schema(true)
            .set_bool("datafusion.sql_parser.collect_spans", true)
            .with_create_default_catalog_and_schema(false);
        let mut template = veilql_dialect::planning_session(config);
        template.register_udf(veilql_exec::matches()).expect("a session takes any function");
        Self { template: Arc::new(template) }
    }

    /// A session for one statement, which also fixes its `now()`.
    pub fn state(&self, manifest: &Arc<Manifest>, role: &Arc<Role>) -> Result<SessionState> {
        self.relations(manifest, role).state()
    }

    pub fn relations(&self, manifest: &Arc<Manifest>, role: &Arc<Role>) -> Relations {
        let (manifest, role) = (manifest.clone(), role.clone());
        Relations {
            template: self.template.clone(),
            manifest,
            role,
            nesting: 0,
            granted: Arc::default(),
        }
    }
}

pub(super) async fn plan(
    state: &SessionState,
    statement: Box<Statement>,
    types: ParameterTypes,
) -> Result<LogicalPlan> {
    syntax::plan(state, statement, types).await.map_err(Error::of_planning)
}

pub(super) async fn plan_view(view: &View, state: &SessionState) -> Result<LogicalPlan> {
    let mut query = query_of(&view.query)?;
    refuse_files(&mut query)?;
    let mut plan = plan(state, query, ParameterTypes::default()).await;
    // It would count from the start of the view's text.
    plan.as_mut().err().into_iter().for_each(|error| error.place = None);
    let plan = plan?;
    let outputs = plan.schema().columns();
    if view.columns.len() > outputs.len() {
        return Err(Error::invalid("the view names more columns than its query has"));
    }
    let named = outputs.into_iter().enumerate().map(|(position, output)| {
        let name = view.columns.get(position).unwrap_or(&output.name).clone();
        Expr::from(output).alias(name)
    });
    LogicalPlanBuilder::from(plan).project(named).and_then(|it| it.build()).or_error()
}

/// Plans a query on tables that no database has. `None` for any other kind of statement.
pub(crate) async fn plan_alone(
    text: &str,
    state: &SessionState,
    manifest: &Manifest,
) -> Result<Option<LogicalPlan>> {
    let planned = async {
        let (mut statement, parameters) = parse_standard(text)?;
        if !matches!(&*statement, Statement::Query(query) if !syntax::is_write(&query.body)) {
            return Ok(None);
        }
        if parameters > 0 {
            return Err(Error::invalid("put a typical constant in the place of each parameter"));
        }
        check_limits(&statement, manifest, None)?;
        refuse_files(&mut statement)?;
        plan(state, statement, ParameterTypes::default()).await.map(Some)
    };
    let tables = || manifest.tables.iter().map(|table| table.name.clone()).collect();
    planned.await.map_err(|error| with_remedy(error, text, tables))
}

/// Plans a query on `tables` alone, each by its schema and its name, as of the time `now`. One whose name
/// no other has needs no schema.
pub(crate) async fn plan_over(
    planner: &SqlPlanner,
    text: &str,
    tables: BTreeMap<(String, String), Arc<dyn TableProvider>>,
    types: ParameterTypes,
    now: SystemTime,
) -> Result<(LogicalPlan, SessionState)> {
    let mut state = planner.state(&Arc::default(), &Arc::new(Role::owner()))?;
    state.execution_props_mut().query_execution_start_time = Some(now.into());
    let usual = state.config_options().catalog.default_schema.clone();
    catalog(&state)?.register_schema(&usual, Arc::new(MemorySchemaProvider::new())).or_error()?;
    for ((schema, name), table) in &tables {
        register(&state, schema, name, table.clone())?;
        if tables.keys().filter(|(_, other)| other == name).count() == 1 {
            register(&state, &usual, name, table.clone())?;
        }
    }
    let (mut statement, _) = parse_standard(text)?;
    if !matches!(&*statement, Statement::Query(query) if !syntax::is_write(&query.body)) {
        return Err(Error::invalid("that must be a query"));
    }
    check_limits(&statement, &Manifest::default(), None)?;
    refuse_files(&mut statement)?;
    let plan = plan(&state, statement, types).await.map_err(|error| match error.remedy() {
        None if error.message().contains("table") => {
            let names =
                Vec::from_iter(tables.keys().map(|(schema, name)| format!("{schema}.{name}")));
            error.with_remedy(format!("the tables are {}", names.join(", ")))
        }
        _ => error,
    })?;
    Ok((plan, state))
}

/// The type that SQL means by `name`.
pub(crate) async fn type_named(name: &str) -> Result<DataType> {
    let (planner, cast) = (SqlPlanner::new(1), format!("SELECT CAST(NULL AS {name})"));
    let planned =
        plan_over(&planner, &cast, BTreeMap::new(), Default::default(), SystemTime::now()).await;
    let (plan, state) = planned.map_err(|_| Error::invalid(format!("there is no type {name}")))?;
    Ok(result_schema(&state, &plan)?.field(0).data_type().clone())
}

/// Coercion settles some of a plan's types, and finds those that do not fit.
pub(crate) fn result_schema(state: &SessionState, plan: &LogicalPlan) -> Result<SchemaRef> {
    Ok(veilql_dialect::analyze(plan.clone(), state).or_error()?.schema().inner().clone())
}

/// Lets this statement name `table` in [`SCHEMA`].
pub(super) fn offer(state: &SessionState, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
    register(state, SCHEMA, name, table)
}

fn register(
    state: &SessionState,
    schema_name: &str,
    name: &str,
    table: Arc<dyn TableProvider>,
) -> Result<()> {
    let new = || Arc::new(MemorySchemaProvider::new()) as Arc<dyn SchemaProvider>;
    let schema = catalog(state)?.schema(schema_name).unwrap_or_else(new);
    schema.deregister_table(name).or_error()?;
    schema.register_table(name.to_owned(), table).or_error()?;
    catalog(state)?.register_schema(schema_name, schema).map(drop).or_error()
}

fn catalog(state: &SessionState) -> Result<Arc<dyn CatalogProvider>> {
    let catalog = state.catalog_list().catalog(&state.config_options().catalog.default_catalog);
    catalog.ok_or_else(|| Error::internal("there is no catalog"))
}
