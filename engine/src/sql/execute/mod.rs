//! Carries out a statement that has been admitted: a query on the backend, a write in a transaction.

mod alter;
mod describe;
mod files;
mod load;
mod modify;
mod parameters;
mod query;
mod schema;
mod show;
mod views;
mod weakening;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use arrow::array::RecordBatch;
use datafusion::datasource::MemTable;
use veilql_dialect::syntax::{list_pivot_values, pivot_values_query};
use veilql_protocol::layout::index;
use veilql_protocol::lock;
use veilql_protocol::manifest::Manifest;

pub use describe::Description;
pub(crate) use describe::describe;
pub(crate) use files::rows_for;

use super::SessionSettings;
use super::parse::{Kind, Purpose, Statement, Write};
use super::plan::{Relations, SqlPlanner, plan};
use crate::access::{Action, Caller, Role};
use crate::engine::Engine;
use crate::error::OrError;
use crate::storage::{Note, Snapshot};
use crate::transaction::Transaction;
use crate::{Error, Output, Result};
use parameters::Values;
use query::Query;

/// What one statement has of its session.
pub(crate) struct Context<'a> {
    pub engine: &'a Engine,
    pub planner: &'a SqlPlanner,
    pub caller: &'a Caller,
    pub settings: &'a Mutex<SessionSettings>,
    /// The rows of its local files, each read once however often the statement is planned.
    pub files: Vec<Arc<MemTable>>,
    /// For its queries. What it then stores is not cut short, lest it commit and yet fail.
    pub deadline: Option<Instant>,
}

impl<'a> Context<'a> {
    pub fn relations(&self, manifest: &Arc<Manifest>) -> Relations {
        self.planner.relations(manifest, self.role())
    }

    fn role(&self) -> &'a Arc<Role> {
        self.caller.role()
    }

    async fn begin(&self, base: Snapshot) -> Result<Transaction<'a>> {
        let mut transaction = Transaction::begin(self.engine, base).await?;
        transaction.author = self.caller.author();
        transaction.has_consent = lock(self.settings).allow_weakening;
        transaction.memory_bytes = index(lock(self.settings).memory_bytes);
        Ok(transaction)
    }
}

pub(crate) async fn execute(
    mut context: Context<'_>,
    snapshot: Snapshot,
    Statement { kind, parameters, files }: Statement,
    values: Option<RecordBatch>,
) -> Result<Output> {
    let values = Values::new(values, parameters)?;
    let (notices, context) = (context.read_files(files).await?, &context);
    let (engine, number) = (context.engine, snapshot.manifest.number());
    let mut output = match kind {
        Kind::Query { mut statement, purpose } => {
            let query = Query::on(context, &snapshot)?;
            let mut earlier = query.receipt();
            // A PIVOT's columns may depend on the rows, which an EXPLAIN must not read.
            while matches!(purpose, Purpose::Rows | Purpose::Export(_))
                && let Some(first) = pivot_values_query(&mut statement).or_error()?
            {
                let found = query
                    .run(&values.bind_only(plan(&query.state, first, values.types()).await?)?)
                    .await?;
                list_pivot_values(&mut statement, &found.batches).or_error()?;
                earlier = found.receipt.after(&earlier);
            }
            let plan = values.bind_only(plan(&query.state, statement, values.types()).await?)?;
            let outcome = match purpose {
                Purpose::Rows => query.run(&plan).await,
                Purpose::Explain { analyze } => query.explain(&plan, analyze).await,
                Purpose::Leakage => query.explain_leakage(&plan).await,
                Purpose::Export(export) => files::export(export, &query, &plan).await,
            };
            match outcome {
                Err(error) => return Err(engine.catalog.unless_vacuumed(error, number).await),
                Ok(output) => Output { receipt: output.receipt.after(&earlier), ..output },
            }
        }
        Kind::Write(write) => {
            let mut transaction = context.begin(snapshot).await?;
            let work = change(context, &mut transaction, write, &values).await;
            transaction.finish(work).await?
        }
        Kind::Load(load) => load::load(context, snapshot, *load).await?,
        Kind::Show(show) => show.run(&Query::on(context, &snapshot)?).await?,
        Kind::Set(set) => {
            lock(context.settings).apply(
                &set,
                engine,
                context.role(),
                &snapshot.manifest.policy,
            )?;
            Output::empty(engine.receipt(number))
        }
    };
    output.notices.splice(..0, notices);
    Ok(output)
}

async fn change(
    context: &Context<'_>,
    transaction: &mut Transaction<'_>,
    write: Write,
    values: &Values,
) -> Result<Note> {
    let (action, names) = write.subject();
    if let Some(view) = names.iter().find_map(|name| transaction.manifest().view(name))
        && !matches!(action, Action::Create | Action::Drop)
    {
        return Err(Error::not_a_table(&view.name));
    }
    match write {
        Write::Insert { table, statement } => {
            let query = Query::within(context, transaction)?;
            let rows = modify::insert(transaction, &query, &table, statement, values).await?;
            Ok(Note::of_rows(format!("insert into {table}"), rows))
        }
        Write::Modify(modification) => {
            modify::modify(context, transaction, &modification, values).await
        }
        Write::Truncate(tables) => {
            let rows = tables.iter().map(|table| transaction.clear(table)).sum::<Result<_>>()?;
            Ok(Note::of_rows(format!("delete all from {}", tables.join(", ")), rows))
        }
        Write::CreateTable(create) => {
            schema::create_table(context, transaction, create, values).await
        }
        Write::CreateView(create) => views::create(context, transaction, create).await,
        Write::Alter(alter) => alter.apply(context, transaction).await,
        Write::Drop(drop) => schema::drop(context, transaction, &drop).await,
        Write::Policy(rules) => schema::set_policy(transaction, rules),
    }
}
