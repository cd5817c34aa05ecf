//! One caller's use of a database. Every statement and load takes the same three steps here: it is
//! parsed, admitted and executed, all on one snapshot.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use arrow::array::{RecordBatch, RecordBatchReader};
use veilql_dialect::interrupt::Interrupt;
use veilql_files::read::Input;
use veilql_protocol::lock;

use crate::access::{AuditLog, Caller, Role};
use crate::engine::Engine;
use crate::runtime::{self, Pending};
use crate::sql::{
    self, Context, Description, Existing, Load, Relation, SessionSettings, SqlPlanner, Statement,
};
use crate::storage::{Snapshot, despite_conflicts};
use crate::{LoadOptions, Output, Result};

/// A conflict changes nothing, so the statement is run again, on the newest snapshot.
const ATTEMPTS: usize = 4;

/// Its clones share what `SET` has changed.
#[derive(Clone)]
pub struct Session {
    pub(crate) engine: Arc<Engine>,
    pub(crate) settings: Arc<Mutex<SessionSettings>>,
    planner: SqlPlanner,
    caller: Caller,
}

/// Whether one is a clone of the other.
impl PartialEq for Session {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.settings, &other.settings)
    }
}

impl Session {
    pub(crate) fn of_owner(engine: Engine) -> Self {
        let settings = Arc::new(SessionSettings::within(engine.limits, engine.memory_bytes).into());
        let planner = SqlPlanner::new(engine.threads);
        Self { engine: engine.into(), settings, planner, caller: Caller::Owner }
    }

    /// Another on the same database, with the default settings.
    pub(crate) fn of_client(&self, role: Arc<Role>, log: Arc<AuditLog>) -> Self {
        let settings =
            Arc::new(SessionSettings::within(self.engine.limits, self.engine.memory_bytes).into());
        Self { settings, caller: Caller::Client(role, log), ..self.clone() }
    }

    /// Whether `SET` has changed anything.
    pub fn has_settings(&self) -> bool {
        *lock(&self.settings)
            != SessionSettings::within(self.engine.limits, self.engine.memory_bytes)
    }

    /// `parameters` has a column for each `?`. A write runs for each of its rows, in one commit.
    pub fn sql(&self, text: &str, parameters: Option<RecordBatch>) -> Pending<Output> {
        let (session, text) = (self.clone(), text.to_owned());
        runtime::run(async move {
            let deadline = session.deadline();
            let attempts = despite_conflicts(ATTEMPTS, || {
                session.attempt(&text, parameters.clone(), deadline)
            });
            Interrupt::at(deadline).applied_to(attempts).await
        })
    }

    pub fn describe(&self, text: &str) -> Pending<Description> {
        let (session, text) = (self.clone(), text.to_owned());
        runtime::run(async move {
            let snapshot = session.engine.catalog.snapshot().await?;
            let statement = session.parse(&text, &snapshot)?;
            session.caller.authorise(&statement.access(&snapshot.manifest), &snapshot.manifest)?;
            let description = sql::describe(session.context(), &snapshot, statement);
            Interrupt::at(session.deadline()).applied_to(description).await
        })
    }

    /// The tables and views that the role sees, with the columns that it sees.
    pub fn relations(&self) -> Pending<Vec<Relation>> {
        let session = self.clone();
        runtime::run(async move {
            let manifest = session.engine.catalog.snapshot().await?.manifest;
            session.context().relations(&manifest).list().await
        })
    }

    /// `table` is an exact name.
    pub fn ingest(
        &self,
        table: String,
        batches: impl RecordBatchReader + Send + 'static,
        existing: Existing,
    ) -> Pending<Output> {
        let input = Input::Batches(Box::new(batches));
        self.load(Load { table, input, options: LoadOptions::new(), existing })
    }

    /// It is tried once, since its input may not be there to read again.
    pub(crate) fn load(&self, load: Load) -> Pending<Output> {
        let session = self.clone();
        runtime::run(async move {
            let snapshot = session.engine.catalog.snapshot().await?;
            session.run(Statement::loading(load), snapshot, None, None).await
        })
    }

    async fn attempt(
        &self,
        text: &str,
        parameters: Option<RecordBatch>,
        deadline: Option<Instant>,
    ) -> Result<Output> {
        let snapshot = self.engine.catalog.snapshot().await?;
        let relations = self.context().relations(&snapshot.manifest);
        let outcome =
            async { self.run(self.parse(text, &snapshot)?, snapshot, parameters, deadline).await };
        outcome.await.map_err(|error| sql::with_remedy(error, text, || relations.certain_names()))
    }

    fn parse(&self, text: &str, snapshot: &Snapshot) -> Result<Statement> {
        sql::parse(text, &self.planner.template, &snapshot.manifest, self.engine.limits)
    }

    async fn run(
        &self,
        statement: Statement,
        snapshot: Snapshot,
        parameters: Option<RecordBatch>,
        deadline: Option<Instant>,
    ) -> Result<Output> {
        let access = statement.access(&snapshot.manifest);
        self.caller.admit(access, &snapshot.manifest, &self.engine.catalog).await?;
        sql::execute(Context { deadline, ..self.context() }, snapshot, statement, parameters).await
    }

    fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(lock(&self.settings).timeout?)
    }

    fn context(&self) -> Context<'_> {
        let Self { engine, settings, planner, caller } = self;
        Context { engine, planner, caller, settings, files: Vec::new(), deadline: None }
    }
}
