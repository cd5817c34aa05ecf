//! Opening a database, and running statements and loads on it.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use futures::future::{Either, select};
use tokio::sync::Notify;
use veilql_dialect::syntax::parse_name;
use veilql_files::read::Input;

use crate::access::Action;
use crate::engine::Engine;
use crate::runtime::{self, Pending};
use crate::session::Session;
use crate::spool::local_files;
use crate::sql::number_parameters;
use crate::sql::{Existing, Load};
use crate::{Answer, Error, ErrorKind, LoadOptions, Options, Output, Parameters, Relation, Result};

/// An open database, and one session on it: `SET` and temporary tables last as long as this value.
///
/// It can run several statements at once. Each sees the newest commit at its start. Between `BEGIN` and
/// `COMMIT` they take turns, and all are a part of that transaction.
pub struct Database {
    pub(crate) session: Session,
    pub(super) cancelled: Arc<Notify>,
}

impl Database {
    /// Makes an empty database at `location`, and adds its key to the keyring.
    ///
    /// `location` is a folder, `s3://BUCKET/PREFIX`, or the `grpc://` or `grpc+tls://` address of a
    /// `veilql host`.
    pub async fn create(location: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::start(location.as_ref(), options, true).await
    }

    /// Opens the database at `location`, and checks it against the rollback pin.
    pub async fn open(location: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::start(location.as_ref(), options, false).await
    }

    /// Another session on this database, with the default settings and no temporary tables. It shares the
    /// keys, the cache and any enclave, so it costs nothing to start.
    pub fn session(&self) -> Self {
        Self::of(self.session.fresh())
    }

    /// Whether the client had no pin for this database, so that a rollback before now would have
    /// gone unnoticed.
    pub fn trusted_on_first_use(&self) -> bool {
        self.engine().trusted_on_first_use
    }

    /// Runs one statement; [`statements`](crate::statements) splits a script. A statement can read and
    /// write this machine's files, so serve other people's through `veilql serve`.
    pub async fn sql(&self, statement: &str) -> Result<Output> {
        self.stream(statement).await?.collect()
    }

    /// As [`Self::sql`], for a result that may not fit in memory. It is verified whole before any of it
    /// is given, and meanwhile waits in a sealed temporary file.
    pub async fn stream(&self, statement: &str) -> Result<Answer> {
        self.unless_cancelled(self.session.sql(statement, None)).await
    }

    /// As [`Self::sql`], with values for its `?`, `$1` or `$name`.
    ///
    /// ```
    /// # veilql::doc_example!(database {
    /// let values = veilql::Parameters::new().with(3);
    /// let output = database.sql_with("SELECT * FROM range(10) r(n) WHERE n < ?", &values).await?;
    /// assert_eq!(output.batches[0].num_rows(), 3);
    /// # });
    /// ```
    pub async fn sql_with(&self, statement: &str, parameters: &Parameters) -> Result<Output> {
        self.stream_with(statement, parameters).await?.collect()
    }

    /// As [`Self::stream`], with values for its parameters.
    pub async fn stream_with(&self, statement: &str, parameters: &Parameters) -> Result<Answer> {
        let (numbered, names) = number_parameters(statement)?;
        self.unless_cancelled(self.session.sql(&numbered, parameters.batch_for(&names)?)).await
    }

    /// Whether a statement would change a table, a view or the policy. It is parsed, and not run.
    pub async fn is_write(&self, statement: &str) -> Result<bool> {
        Ok(self.session.access(&number_parameters(statement)?.0).await?.action != Action::Read)
    }

    /// The tables and views, with their columns.
    pub async fn relations(&self) -> Result<Vec<Relation>> {
        self.session.relations().await
    }

    /// Stops the statements and loads that this session is running, as dropping their futures would. They
    /// fail with [`ErrorKind::Cancelled`], and so does a transaction around them. A write is committed
    /// whole or not at all, and [`Self::history`] says which.
    pub fn cancel(&self) {
        self.cancelled.notify_waiters();
    }

    /// Whether `BEGIN` has started a transaction that has not ended. If this value is dropped first, that
    /// is rolled back.
    pub fn is_in_transaction(&self) -> bool {
        self.session.is_in_transaction()
    }

    /// Loads CSV, JSON, Excel, Parquet or Arrow files into `table`, creating it if need be. A file may
    /// be gzipped or a pipe, and its name a pattern such as `in/*.csv`. All the rows are committed,
    /// or none.
    pub async fn load(
        &self,
        table: &str,
        files: &[impl AsRef<Path>],
        options: &LoadOptions,
    ) -> Result<Output> {
        let files = files.iter().map(|file| file.as_ref().to_owned()).collect();
        self.load_input(table, local_files(files), options).await
    }

    /// As [`Self::load`], from Arrow batches.
    ///
    /// ```
    /// # veilql::doc_example!(database {
    /// use veilql::arrow::array::{RecordBatchIterator, record_batch};
    /// # use veilql::arrow::datatypes as arrow_schema;
    ///
    /// let batch = record_batch!(("member", Int64, [17, 18]), ("dx", Utf8, ["J45", "E11"]))?;
    /// let batches = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
    /// let output = database.load_batches("visits", batches, &veilql::LoadOptions::new()).await?;
    /// assert_eq!(output.rows_written, Some(2));
    /// # });
    /// ```
    pub async fn load_batches(
        &self,
        table: &str,
        batches: impl RecordBatchReader + Send + 'static,
        options: &LoadOptions,
    ) -> Result<Output> {
        self.load_input(table, Input::Batches(Box::new(batches)), options).await
    }

    /// The database's id, in hexadecimal.
    pub fn id(&self) -> String {
        self.engine().catalog.database().to_string()
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.session.engine
    }

    async fn load_input(&self, table: &str, input: Input, options: &LoadOptions) -> Result<Output> {
        let (table, options) = (parse_name(table), options.clone());
        let load = self.session.load(Load::new(table, input, options, Existing::Either));
        self.unless_cancelled(load).await?.collect()
    }

    pub(super) async fn unless_cancelled<T>(&self, work: Pending<T>) -> Result<T> {
        match select(work, pin!(self.cancelled.notified())).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(_) => {
                Err(Error::new(ErrorKind::Cancelled, "the statement was cancelled"))
            }
        }
    }

    /// The same session with a transaction apart, which [`Self::cancel`] also stops.
    pub(super) fn beside(&self) -> Self {
        Self { session: self.session.beside(), cancelled: self.cancelled.clone() }
    }

    pub(crate) fn of(session: Session) -> Self {
        Self { session, cancelled: Arc::default() }
    }

    fn start(location: &Path, options: &Options, create: bool) -> Pending<Self> {
        let engine = Engine::connect(location.to_owned(), options.clone(), create);
        runtime::run(async { Ok(Self::of(Session::of_owner(engine.await?))) })
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Database({})", self.id())
    }
}
