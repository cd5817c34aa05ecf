//! Carries out a statement that has been admitted: its queries on the backend, its changes in a transaction.

mod alter;
mod describe;
mod explain;
mod files;
mod insert;
mod keys;
mod load;
mod modify;
mod parameters;
mod past;
mod query;
mod repeats;
mod rules;
mod schema;
mod show;
mod views;
mod weakening;
mod written;

use std::sync::{Arc, Mutex};
use std::time::Instant;

use arrow::array::RecordBatch;
use datafusion::catalog::TableProvider;
use datafusion::sql::sqlparser::ast::Statement as Ast;
use veilql_dialect::syntax::{list_pivot_values, pivot_values_query};
use veilql_protocol::layout::index;
use veilql_protocol::lock;
use veilql_protocol::manifest::Manifest;

pub use describe::Description;
pub(crate) use describe::describe;
pub(crate) use files::rows_for;

use super::SessionSettings;
use super::parse::{Kind, Offered, Purpose, Statement, Write};
use super::plan::{GrantedReads, Relations, SqlPlanner, plan};
use crate::access::{Access, Action, Caller, Record, Role};
use crate::engine::Engine;
use crate::error::OrError;
use crate::storage::Note;
use crate::transaction::Transaction;
use crate::{Answer, Error, Result, runtime};
use modify::Changes;
use parameters::Values;
use query::Query;
use written::Returned;

/// What one statement has of its session.
pub(crate) struct Context<'a> {
    pub engine: &'a Engine,
    pub planner: &'a SqlPlanner,
    pub caller: &'a Caller,
    /// For a gateway's client.
    pub record: Option<&'a Record>,
    pub settings: &'a Mutex<SessionSettings>,
    /// Its local files and past tables, each found once however often the statement is planned.
    pub offered: Vec<Arc<dyn TableProvider>>,
    pub past: past::Past,
    pub granted: Arc<Mutex<GrantedReads>>,
    /// For its queries. What it then stores is not cut short, lest it commit and yet fail.
    pub deadline: Option<Instant>,
}

impl<'a> Context<'a> {
    pub fn relations(&self, manifest: &Arc<Manifest>) -> Relations {
        self.planner.relations(manifest, self.role()).noting_in(self.granted.clone())
    }

    /// Authorises `access`, and logs it. What cannot be logged does not run.
    pub async fn admit(&self, access: Access, manifest: &Manifest) -> Result<()> {
        self.authorise(&access, manifest)?;
        match self.record.filter(|_| !access.tables.is_empty()) {
            Some(record) => record.opening(access).await,
            None => Ok(()),
        }
    }

    /// What a granted view reads is its owner's affair.
    fn authorise(&self, access: &Access, manifest: &Manifest) -> Result<()> {
        self.caller.authorise(&lock(&self.granted).apart(access), manifest)
    }

    fn role(&self) -> &'a Arc<Role> {
        self.caller.role()
    }

    /// Returns what was assumed in reading the files.
    async fn find(
        &mut self,
        offered: Vec<Offered>,
        transaction: &Transaction,
        values: Option<&Values>,
    ) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        for one in offered {
            let table = match one {
                Offered::Past(table) => self.past_table(transaction, table, values).await?,
                Offered::File(file) => {
                    let (table, assumed) = runtime::blocking(move || files::read(file)).await?;
                    notices.extend(assumed);
                    Arc::new(table)
                }
            };
            self.offered.push(table);
        }
        Ok(notices)
    }
}

pub(crate) async fn execute(
    context: &mut Context<'_>,
    transaction: &mut Transaction,
    Statement { kind, parameters, offered }: Statement,
    values: Option<RecordBatch>,
) -> Result<Answer> {
    let values = Values::new(values, parameters)?;
    let (notices, context) = (context.find(offered, transaction, Some(&values)).await?, &*context);
    let settings = *lock(context.settings);
    transaction.has_consent = settings.allow_weakening && context.role().protect;
    transaction.memory_bytes = index(settings.memory_bytes);
    let mut answer = match kind {
        Kind::Query { statement, purpose } => {
            let query = Query::on(context, transaction)?;
            let answer = read(&query, statement, purpose, &values).await?;
            query.note_reads(transaction);
            transaction.note_query(&answer.receipt);
            answer
        }
        Kind::Write(write) => {
            let returned = Returned::new(context.held_bytes());
            let note = change(context, transaction, write, &values, &returned).await?;
            let (schema, batches) = returned.finish();
            Answer { schema, batches, ..transaction.end_statement(note).await? }
        }
        Kind::Load(load) => load::load(context, transaction, *load).await?,
        Kind::Show(show) => show.run(context, transaction).await?,
        Kind::Set(set) => {
            lock(context.settings).apply(
                &set,
                context.engine,
                context.role(),
                &transaction.manifest().policy,
            )?;
            Answer::empty(transaction.receipt.clone())
        }
        Kind::Control(_) => return Err(Error::internal("a session ends its own transactions")),
    };
    answer.notices.splice(..0, notices);
    Ok(answer)
}

async fn read(
    query: &Query<'_>,
    mut statement: Box<Ast>,
    purpose: Purpose,
    values: &Values,
) -> Result<Answer> {
    let mut earlier = query.receipt();
    // A PIVOT's columns may depend on the rows, which an EXPLAIN must not read.
    while matches!(purpose, Purpose::Rows | Purpose::Export(_))
        && let Some(first) = pivot_values_query(&mut statement).or_error()?
    {
        let found =
            query.run(&values.bind_only(plan(&query.state, first, values.types()).await?)?).await?;
        list_pivot_values(&mut statement, &found.batches.to_vec()?).or_error()?;
        earlier = found.receipt.after(&earlier);
    }
    let plan = values.bind_only(plan(&query.state, statement, values.types()).await?)?;
    let answer = match purpose {
        Purpose::Rows => query.run(&plan).await,
        Purpose::Explain { analyze } => query.explain(&plan, analyze).await,
        Purpose::Leakage => query.explain_leakage(&plan).await,
        Purpose::Export(export) => files::export(export, query, &plan).await,
    }?;
    Ok(Answer { receipt: answer.receipt.after(&earlier), ..answer })
}

async fn change(
    context: &Context<'_>,
    transaction: &mut Transaction,
    write: Write,
    values: &Values,
    returned: &Returned,
) -> Result<Note> {
    let (action, names) = write.subject();
    let manifest = transaction.manifest();
    if let Some(view) = names.iter().find_map(|name| manifest.view(name))
        && !matches!(action, Action::Create | Action::Drop)
    {
        return Err(Error::not_a_table(&view.name));
    }
    let is_temporary = |name: &String| manifest.table(name).is_some_and(|table| table.is_temporary);
    if !names.first().is_some_and(is_temporary)
        && !matches!(&write, Write::CreateTable(it) if it.table.is_temporary)
    {
        transaction.claim().await?;
    }
    match write {
        Write::Insert(insertion) => {
            let query = Query::within(context, transaction)?;
            let rows = insert::insert(transaction, query, &insertion, values, returned).await?;
            Ok(Note::of_rows(format!("insert into {}", insertion.table), rows))
        }
        Write::Modify(modification) => {
            let changes = Changes {
                modification: &modification,
                returning: modification.returning.as_ref(),
                values,
                returned,
            };
            let rows = changes.run(context, transaction, None).await?;
            let preposition = match action {
                Action::Delete => " from",
                Action::Merge => " into",
                _ => "",
            };
            Ok(Note::of_rows(
                format!("{}{preposition} {}", action.name(), modification.table),
                rows,
            ))
        }
        Write::Truncate(tables) => {
            let rows = tables.iter().map(|table| transaction.clear(table)).sum::<Result<_>>()?;
            Ok(Note::of_rows(format!("delete all from {}", tables.join(", ")), rows))
        }
        Write::CreateTable(create) => {
            schema::create_table(context, transaction, create, values, returned).await
        }
        Write::CreateView(create) => views::create(context, transaction, create).await,
        Write::Alter(alter) => alter.apply(context, transaction).await,
        Write::Drop(drop) => schema::drop(context, transaction, &drop).await,
        Write::Policy(rules) => schema::set_policy(transaction, rules),
    }
}
