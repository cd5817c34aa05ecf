//! One caller's use of a database. Every statement and load takes the same three steps here: it is
//! parsed, admitted and executed, in the open transaction or in one of its own.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use arrow::array::{RecordBatch, RecordBatchReader};
use veilql_dialect::interrupt::Interrupt;
use veilql_files::read::Input;
use veilql_protocol::lock;
use veilql_protocol::manifest::Manifest;

use crate::access::{Access, Action, AuditLog, Caller, Record, Role};
use crate::engine::Engine;
use crate::runtime::{self, Pending};
use crate::sql::{
    self, Context, Control, Description, Existing, Load, Relation, SessionSettings, SqlPlanner,
    Statement,
};
use crate::transaction::{Committed, Temporary, Transaction};
use crate::{Answer, Error, ErrorKind, LoadOptions, Result};

/// Outside a transaction, a statement that meets a conflict is run again, on the newest snapshot.
const ATTEMPTS: usize = 8;

/// Its clones share its settings, its temporary tables and its transaction.
#[derive(Clone)]
pub struct Session {
    pub(crate) engine: Arc<Engine>,
    pub(crate) settings: Arc<Mutex<SessionSettings>>,
    temporary: Arc<tokio::sync::Mutex<Temporary>>,
    /// A transaction's statements take turns.
    open: Arc<tokio::sync::Mutex<Open>>,
    planner: SqlPlanner,
    caller: Caller,
}

#[derive(Default)]
enum Open {
    #[default]
    None,
    Active {
        transaction: Box<Transaction>,
        is_read_only: bool,
    },
    /// Also while a statement runs in it, so that one that is cancelled leaves it so.
    Failed,
}

/// One statement or load, on its way.
struct Call<'a> {
    context: Context<'a>,
    parameters: Option<RecordBatch>,
    /// Whether it had a transaction to itself.
    was_alone: bool,
}

/// Whether one is a clone of the other.
impl PartialEq for Session {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.open, &other.open)
    }
}

#[doc(hidden)]
impl Session {
    pub(crate) fn of_owner(engine: Engine) -> Self {
        let planner = SqlPlanner::new(engine.threads);
        Self::new(engine.into(), planner, Caller::Owner)
    }

    /// Another on the same database, with the default settings.
    pub(crate) fn of_client(&self, role: Arc<Role>, log: Arc<AuditLog>) -> Self {
        Self::new(self.engine.clone(), self.planner.clone(), Caller::Client(role, log))
    }

    /// Another for the same caller, with the default settings.
    pub(crate) fn fresh(&self) -> Self {
        Self::new(self.engine.clone(), self.planner.clone(), self.caller.clone())
    }

    fn new(engine: Arc<Engine>, planner: SqlPlanner, caller: Caller) -> Self {
        let settings = Arc::new(SessionSettings::within(engine.limits, engine.memory_bytes).into());
        Self { engine, settings, temporary: Arc::default(), open: Arc::default(), planner, caller }
    }

    /// The same session, for a client whose role may have changed.
    pub fn under(&self, role: Arc<Role>, log: Arc<AuditLog>) -> Self {
        Self { caller: Caller::Client(role, log), ..self.clone() }
    }

    /// With the same settings and temporary tables, and a transaction apart.
    pub fn beside(&self) -> Self {
        Self { open: Arc::default(), ..self.clone() }
    }

    /// Whether `SET` has changed anything.
    pub fn has_settings(&self) -> bool {
        *lock(&self.settings)
            != SessionSettings::within(self.engine.limits, self.engine.memory_bytes)
    }

    pub fn has_temporary_tables(&self) -> bool {
        !self.temporary.try_lock().is_ok_and(|tables| tables.is_empty())
    }

    pub fn is_in_transaction(&self) -> bool {
        !self.open.try_lock().is_ok_and(|open| matches!(*open, Open::None))
    }

    /// Drops the temporary tables, and fails any transaction. A session that is at work is left alone.
    pub fn expire(&self) {
        if let (Ok(mut open), Ok(mut temporary)) = (self.open.try_lock(), self.temporary.try_lock())
        {
            *temporary = Temporary::default();
            if let Open::Active { .. } = *open {
                *open = Open::Failed;
            }
        }
    }

    /// `parameters` has a column for each `?`. A write runs for each of its rows, in one commit.
    pub fn sql(&self, text: &str, parameters: Option<RecordBatch>) -> Pending<Answer> {
        let (session, text) = (self.clone(), text.to_owned());
        runtime::run(async move {
            let record = session.record(&text, parameters.as_ref()).await;
            let deadline = session.deadline();
            let attempts = async {
                let mut attempts = 1..;
                loop {
                    let context = Context { deadline, ..session.context(record.as_ref()) };
                    let mut call =
                        Call { context, parameters: parameters.clone(), was_alone: false };
                    match session.attempt(&text, &mut call).await {
                        Err(error)
                            if error.kind() == ErrorKind::Conflict
                                && call.was_alone
                                && attempts.next() < Some(ATTEMPTS) => {}
                        outcome => return outcome,
                    }
                }
            };
            let outcome = Interrupt::at(deadline).applied_to(attempts).await;
            closed(record, outcome).await
        })
    }

    /// A statement that is refused here is logged, since its client will never send it to be run.
    pub fn describe(&self, text: &str) -> Pending<Description> {
        let (session, text) = (self.clone(), text.to_owned());
        runtime::run(async move {
            let description = async {
                let view = session.view().await?;
                let statement = session.parse(&text, view.manifest())?;
                session.caller.authorise(&statement.access(view.manifest()), view.manifest())?;
                sql::describe(session.context(None), &view, statement).await
            };
            let description = Interrupt::at(session.deadline()).applied_to(description).await;
            if let Err(error) = &description {
                closed(session.record(&text, None).await, Err(error.clone())).await?;
            }
            description
        })
    }

    /// What a statement would change. It is parsed, and not run.
    pub(crate) fn access(&self, text: &str) -> Pending<Access> {
        let (session, text) = (self.clone(), text.to_owned());
        runtime::run(async move {
            let manifest = session.view().await?.manifest().clone();
            Ok(session.parse(&text, &manifest)?.access(&manifest))
        })
    }

    /// The tables and views that the role sees, with the columns that it sees.
    pub fn relations(&self) -> Pending<Vec<Relation>> {
        let session = self.clone();
        runtime::run(async move {
            let view = session.view().await?;
            session.context(None).relations(view.manifest()).list().await
        })
    }

    /// `table` is an exact name.
    pub fn ingest(
        &self,
        table: String,
        batches: impl RecordBatchReader + Send + 'static,
        existing: Existing,
        options: LoadOptions,
    ) -> Pending<Answer> {
        self.load(Load::new(table, Input::Batches(Box::new(batches)), options, existing))
    }

    /// It is tried once, since its input may not be there to read again.
    pub(crate) fn load(&self, load: Load) -> Pending<Answer> {
        let session = self.clone();
        runtime::run(async move {
            let record = session.record(&format!("load into {}", load.table), None).await;
            let context = session.context(record.as_ref());
            let (mut call, batch) =
                (Call { context, parameters: None, was_alone: false }, load.batch());
            let outcome =
                match (session.run(|_| Ok(Statement::loading(load)), &mut call).await, batch) {
                    // The other writer may have been this same job.
                    (Err(error), Some(batch))
                        if error.kind() == ErrorKind::Conflict && call.was_alone =>
                    {
                        let newest = session.engine.catalog.snapshot().await;
                        newest
                            .and_then(|it| batch.repeat(&session.engine, &it.manifest))
                            .or(Err(error))
                    }
                    (outcome, _) => outcome,
                };
            drop(call);
            closed(record, outcome).await
        })
    }

    async fn attempt(&self, text: &str, call: &mut Call<'_>) -> Result<Answer> {
        let mut seen = Arc::default();
        let parse = |manifest: &Arc<Manifest>| {
            seen = manifest.clone();
            self.parse(text, manifest)
        };
        let outcome = self.run(parse, call).await;
        outcome.map_err(|error| {
            sql::with_remedy(error, text, || call.context.relations(&seen).certain_names())
        })
    }

    fn parse(&self, text: &str, manifest: &Manifest) -> Result<Statement> {
        sql::parse(text, &self.planner.template, manifest, self.engine.limits)
    }

    async fn run(
        &self,
        parse: impl FnOnce(&Arc<Manifest>) -> Result<Statement>,
        call: &mut Call<'_>,
    ) -> Result<Answer> {
        let mut open = self.open.lock().await;
        if let Open::None = *open {
            let mut transaction = self.begin().await?;
            let statement = parse(transaction.manifest())?;
            let nothing = Answer::empty(transaction.receipt.clone());
            return match statement.control() {
                Some(Control::Begin { is_read_only }) => {
                    transaction.is_explicit = true;
                    *open = Open::Active { transaction: transaction.into(), is_read_only };
                    Ok(nothing)
                }
                Some(Control::Commit | Control::Rollback) => Ok(Answer {
                    notices: vec!["warning: no transaction is open".to_owned()],
                    ..nothing
                }),
                None => {
                    drop(open);
                    call.was_alone = true;
                    self.run_alone(transaction, statement, call).await
                }
            };
        }
        let Open::Active { mut transaction, is_read_only } =
            std::mem::replace(&mut *open, Open::Failed)
        else {
            let control = parse(&Arc::default()).ok().and_then(|statement| statement.control());
            return self.after_failure(&mut open, control).await;
        };
        let outcome = match parse(transaction.manifest()).map(|it| (it.control(), it)) {
            Ok((Some(Control::Commit), _)) => {
                *open = Open::None;
                return self.commit(*transaction).await;
            }
            Ok((Some(Control::Rollback), _)) => {
                *open = Open::None;
                let receipt = transaction.receipt.clone();
                transaction.roll_back().await;
                return Ok(Answer::empty(receipt));
            }
            Ok((Some(Control::Begin { .. }), _)) => {
                Err(Error::invalid("a transaction is open already"))
            }
            Ok((_, it))
                if is_read_only && it.access(transaction.manifest()).action != Action::Read =>
            {
                Err(Error::invalid("the transaction is READ ONLY"))
            }
            Ok((None, statement)) => self.execute(&mut transaction, statement, call).await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(_) => *open = Open::Active { transaction, is_read_only },
            Err(error) => return Err(transaction.abandon(error).await),
        }
        outcome
    }

    async fn after_failure(&self, open: &mut Open, control: Option<Control>) -> Result<Answer> {
        let failed = "the transaction has failed or expired, and none of its changes is kept";
        if !matches!(control, Some(Control::Commit | Control::Rollback)) {
            return Err(Error::invalid(format!("{failed}: ROLLBACK ends it")));
        }
        *open = Open::None;
        match control {
            Some(Control::Rollback) => Ok(Answer::empty(self.begin().await?.receipt)),
            _ => Err(Error::invalid(failed)),
        }
    }

    async fn run_alone(
        &self,
        mut transaction: Transaction,
        statement: Statement,
        call: &mut Call<'_>,
    ) -> Result<Answer> {
        let mut answer = match self.execute(&mut transaction, statement, call).await {
            Ok(answer) => answer,
            Err(error) => return Err(transaction.abandon(error).await),
        };
        let mut committed = self.commit(transaction).await?;
        answer.receipt.snapshot = committed.receipt.snapshot;
        answer.notices.append(&mut committed.notices);
        Ok(answer)
    }

    async fn execute(
        &self,
        transaction: &mut Transaction,
        statement: Statement,
        call: &mut Call<'_>,
    ) -> Result<Answer> {
        let manifest = transaction.manifest().clone();
        call.context.record.into_iter().for_each(|record| record.at_snapshot(manifest.number()));
        call.context.admit(statement.access(&manifest), &manifest).await?;
        drop(manifest);
        sql::execute(&mut call.context, transaction, statement, call.parameters.take()).await
    }

    async fn begin(&self) -> Result<Transaction> {
        let (snapshot, temporary) =
            (self.engine.catalog.snapshot().await?, self.temporary.lock().await);
        let mut transaction = Transaction::new(&self.engine, snapshot, &temporary)?;
        transaction.author = self.caller.author();
        Ok(transaction)
    }

    async fn commit(&self, transaction: Transaction) -> Result<Answer> {
        let Some(before) = transaction.temporary_if_changed() else {
            return Ok(transaction.commit().await?.answer);
        };
        let mut current = self.temporary.lock().await;
        if *current != before {
            transaction.roll_back().await;
            return Err(Error::conflict(
                "another statement changed this session's temporary tables",
            ));
        }
        let Committed { answer, temporary } = transaction.commit().await?;
        *current = temporary;
        Ok(answer)
    }

    /// What the next statement would see.
    async fn view(&self) -> Result<Transaction> {
        match &*self.open.lock().await {
            Open::Active { transaction, .. } => transaction.view(),
            Open::None | Open::Failed => self.begin().await,
        }
    }

    async fn record(&self, statement: &str, parameters: Option<&RecordBatch>) -> Option<Record> {
        let Caller::Client(role, log) = &self.caller else { return None };
        Some(Record::new(
            (log.clone(), self.engine.catalog.master().await),
            &role.name,
            statement,
            parameters,
        ))
    }

    fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(lock(&self.settings).timeout?)
    }

    fn context<'a>(&'a self, record: Option<&'a Record>) -> Context<'a> {
        let Self { engine, settings, planner, caller, .. } = self;
        let (offered, past, granted, deadline) = Default::default();
        Context { engine, planner, caller, record, settings, offered, past, granted, deadline }
    }
}

async fn closed(record: Option<Record>, outcome: Result<Answer>) -> Result<Answer> {
    match record {
        Some(record) => record.close(outcome).await,
        None => outcome,
    }
}
