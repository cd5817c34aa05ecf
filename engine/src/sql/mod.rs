//! From a statement's text to its output.

mod alter;
mod copy;
mod ddl;
mod declaration;
mod diagnosis;
mod limits;
mod local_files;
mod modification;
mod modify;
mod parameters;
mod planner;
mod schema;
mod script;
mod settings;
mod show;
mod statement;
mod views;
mod weakening;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Statement;
use veilql_dialect::syntax;
use veilql_protocol::lock;
use veilql_protocol::manifest::Manifest;

pub use ddl::quoted;
pub(crate) use ddl::{create_table, sql_type};
pub(crate) use declaration::{parse_name, parse_protection};
pub use diagnosis::culprit;
pub(crate) use local_files::{LocalFiles, stem};
pub(crate) use parameters::MIXED_PARAMETERS;
pub(crate) use planner::SqlPlanner;
pub use script::{Word, statements, words};
pub(crate) use settings::SessionSettings;

use crate::catalog::{Note, Snapshot, despite_conflicts};
use crate::error::OrError;
use crate::query::{EXPLAIN_COLUMNS, Query, text_schema};
use crate::service::{Description, Relation, Session};
use crate::write::Transaction;
use crate::{Error, Output, Result, leakage};
use parameters::{Types, Values};
use statement::{Parsed, Purpose, Write, parse};

/// A conflict changes nothing, so the statement is run again, on the newest snapshot.
const ATTEMPTS: usize = 4;

pub(crate) async fn execute(
    session: &Session,
    text: &str,
    parameters: Option<RecordBatch>,
) -> Result<Output> {
    despite_conflicts(ATTEMPTS, || async {
        let snapshot = session.engine.catalog.snapshot().await?;
        let query = Query::on(session, &snapshot)?;
        let outcome = attempt(&query, snapshot, text, parameters.clone()).await;
        let tables =
            || session.engine.planner.relations(&query.manifest, &session.role).certain_names();
        outcome.map_err(|error| diagnosis::with_remedy(error, text, tables))
    })
    .await
}

async fn attempt(
    query: &Query<'_>,
    snapshot: Snapshot,
    text: &str,
    parameters: Option<RecordBatch>,
) -> Result<Output> {
    let (session, catalog) = (query.session, &query.engine().catalog);
    let (parsed, count) = parse(text, query)?;
    let values = Values::new(parameters, count)?;
    match parsed {
        Parsed::Query { statement, purpose } => {
            let plan = values.bind_only(plan(&query.state, statement, values.types()).await?)?;
            let outcome = match purpose {
                Purpose::Rows => query.run(&plan).await,
                Purpose::Explain { analyze } => query.explain(&plan, analyze).await,
                Purpose::Leakage => query.explain_leakage(&plan).await,
                Purpose::Export(export) => export.run(query, &plan).await,
            };
            match outcome {
                Err(error) => Err(catalog.unless_vacuumed(error, snapshot.manifest.number()).await),
                rows => rows,
            }
        }
        Parsed::Write(write) => {
            let (action, names) = write.subject();
            session.begin_write(action, &names, &snapshot.manifest).await?;
            let mut transaction = Transaction::begin(session, snapshot).await?;
            let work = change(&mut transaction, write, &values).await;
            transaction.finish(work).await
        }
        Parsed::Import(import) => import.run(session).await,
        Parsed::Show(show) => show.run(query).await,
        Parsed::Set(set) => {
            lock(&session.settings).apply(&set, session, &query.manifest.policy)?;
            Ok(Output::empty(query.receipt()))
        }
    }
}

/// Plans a query on tables that no database has. `None` for any other kind of statement.
pub(crate) async fn plan_alone(
    text: &str,
    state: &SessionState,
    manifest: &Manifest,
) -> Result<Option<LogicalPlan>> {
    let planned = async {
        let (statement, parameters) = statement::parse_standard(text)?;
        if !matches!(&*statement, Statement::Query(query) if !syntax::is_write(&query.body)) {
            return Ok(None);
        }
        if parameters > 0 {
            return Err(Error::invalid("put a typical constant in the place of each parameter"));
        }
        limits::check(&statement, manifest, None)?;
        plan(state, statement, Types::default()).await.map(Some)
    };
    let tables = || manifest.tables.iter().map(|table| table.name.clone()).collect();
    planned.await.map_err(|error| diagnosis::with_remedy(error, text, tables))
}

async fn change(transaction: &mut Transaction<'_>, write: Write, values: &Values) -> Result<Note> {
    let is_for_tables =
        !matches!(write, Write::CreateTable(_) | Write::CreateView(_) | Write::Drop(_));
    if let Some(view) = write.subject().1.iter().find_map(|name| transaction.manifest().view(name))
        && is_for_tables
    {
        return Err(Error::not_a_table(&view.name));
    }
    match write {
        Write::Insert { table, statement } => {
            let query = Query::within(transaction)?;
            let rows = modify::insert(transaction, &query, &table, statement, values).await?;
            Ok(Note::of_rows(format!("insert into {table}"), rows))
        }
        Write::Modify(modification) => modify::modify(transaction, &modification, values).await,
        Write::Truncate(tables) => {
            let rows = tables.iter().map(|table| transaction.clear(table)).sum::<Result<_>>()?;
            Ok(Note::of_rows(format!("delete all from {}", tables.join(", ")), rows))
        }
        Write::CreateTable(create) => schema::create_table(transaction, create, values).await,
        Write::CreateView(create) => views::create(transaction, create).await,
        Write::Alter(alter) => alter.apply(transaction).await,
        Write::Drop(drop) => schema::drop(transaction, &drop).await,
        Write::Policy(rules) => schema::set_policy(transaction, rules),
    }
}

/// Runs nothing, and reads no table.
pub(crate) async fn describe(session: &Session, text: &str) -> Result<Description> {
    let query = Query::on(session, &session.engine.catalog.snapshot().await?)?;
    let (parsed, count) = parse(text, &query)?;
    let untyped = |statement: Box<Statement>| {
        let state = &query.state;
        with_guessed_types(count, move |types| plan(state, statement.clone(), types))
    };
    let (result, plans) = match parsed {
        Parsed::Query { statement, purpose: Purpose::Rows } => {
            let plan = untyped(statement).await?;
            // Coercion may need the types of the parameters.
            let schema =
                result_schema(&query.state, &plan).unwrap_or(plan.schema().inner().clone());
            (Some(schema), vec![plan])
        }
        Parsed::Query { statement, purpose } => {
            let columns: Option<&[&str]> = match purpose {
                Purpose::Leakage => Some(&leakage::COLUMNS),
                Purpose::Export(_) => None,
                _ => Some(&EXPLAIN_COLUMNS),
            };
            (columns.map(text_schema), vec![untyped(statement).await?])
        }
        Parsed::Write(Write::Insert { statement, .. }) => (None, vec![untyped(statement).await?]),
        Parsed::Write(Write::Modify(modification)) => {
            let steps = |types| modify::plan_steps(&query, &modification, types);
            let steps = with_guessed_types(count, steps).await?;
            (None, steps.into_iter().map(|step| step.plan).collect())
        }
        Parsed::Show(show) => (Some(text_schema(show.columns())), Vec::new()),
        Parsed::Write(_) | Parsed::Import(_) | Parsed::Set(_) => (None, Vec::new()),
    };
    Ok(Description { result, parameters: parameters::inferred(&plans, count) })
}

pub(crate) async fn relations(session: &Session) -> Result<Vec<Relation>> {
    let manifest = session.engine.catalog.snapshot().await?.manifest;
    let visible = session.engine.planner.relations(&manifest, &session.role);
    let mut relations = Vec::new();
    for name in visible.names() {
        let is_view = manifest.view(&name).is_some();
        // A view from an older release may be refused, and then has no columns to list.
        let schema = visible
            .schema(&name)
            .await
            .or_else(|error| if is_view { Ok(None) } else { Err(error) })?;
        relations.extend(schema.map(|schema| Relation { name, is_view, schema }));
    }
    Ok(relations)
}

async fn plan(
    state: &SessionState,
    mut statement: Box<Statement>,
    types: Types,
) -> Result<LogicalPlan> {
    local_files::attach(state, &mut statement).await?;
    let planned = syntax::plan(statement, |statement| types.plan(state, statement)).await;
    planned.map_err(|error| Error::of_planning(&error))
}

/// Coercion settles some of a plan's types, and finds those that do not fit.
fn result_schema(state: &SessionState, plan: &LogicalPlan) -> Result<SchemaRef> {
    Ok(veilql_dialect::analyze(plan.clone(), state).or_error()?.schema().inner().clone())
}

/// Some functions cannot be planned on an argument of no type, so the commonest are tried as well.
async fn with_guessed_types<T, F: Future<Output = Result<T>>>(
    parameters: usize,
    plan: impl Fn(Types) -> F,
) -> Result<T> {
    let untyped = plan(Types::default()).await;
    if untyped.is_err() && parameters > 0 {
        for guess in [DataType::Int64, DataType::Utf8] {
            if let Ok(planned) = plan(Types(vec![guess; parameters])).await {
                return Ok(planned);
            }
        }
    }
    untyped
}
