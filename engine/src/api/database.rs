//! Opening a database, and running statements and loads on it.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatchReader;
use veilql_dialect::syntax::parse_name;
use veilql_files::read::Input;

use crate::engine::Engine;
use crate::runtime::{self, Pending};
use crate::session::Session;
use crate::spool::local_files;
use crate::sql::{Existing, Load};
use crate::{Answer, LoadOptions, Options, Output, Result};

/// An open database, and one session on it: `SET` and temporary tables last as long as this value.
///
/// It can run several statements at once. Each sees the newest commit at its start. Between `BEGIN` and
/// `COMMIT` they take turns, and all are a part of that transaction.
pub struct Database {
    pub(crate) session: Session,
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
        self.session.sql(statement, None).await
    }

    /// Whether `BEGIN` has started a transaction that has not ended. If this value is dropped first, that
    /// is rolled back.
    pub fn is_in_transaction(&self) -> bool {
        self.session.is_in_transaction()
    }

    /// Loads CSV, JSON Lines, Parquet or Arrow files into `table`, creating it if need be. A file may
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
        self.engine().catalog.keyring.database().to_string()
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.session.engine
    }

    async fn load_input(&self, table: &str, input: Input, options: &LoadOptions) -> Result<Output> {
        let (table, options) = (parse_name(table), options.clone());
        self.session.load(Load::new(table, input, options, Existing::Either)).await?.collect()
    }

    fn start(location: &Path, options: &Options, create: bool) -> Pending<Self> {
        let engine = Engine::connect(location.to_owned(), options.clone(), create);
        runtime::run(async { Ok(Self { session: Session::of_owner(engine.await?) }) })
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Database({})", self.id())
    }
}
