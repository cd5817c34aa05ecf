use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatchReader;

use crate::catalog::Catalog;
use crate::input::Input;
use crate::location::{Location, OwnFiles};
use crate::options::Confirm;
use crate::runtime::Pending;
use crate::service::{Existing, Limits, Role, Session};
use crate::sql::{SqlPlanner, parse_name};
use crate::stage::{StageHandle, shows_keys_to_host};
use crate::write::SPLIT_ROWS;
use crate::{LoadOptions, Options, Output, Placement, Receipt, Result, runtime};

/// An open database, and one session on it: `SET` lasts as long as this value.
///
/// It can run several statements at once. Each sees the newest commit at its start.
pub struct Database {
    pub(crate) session: Session,
}

pub(crate) struct Engine {
    pub catalog: Catalog,
    pub stage: StageHandle,
    pub placement: Placement,
    pub threads: u32,
    pub split_rows: usize,
    pub planner: SqlPlanner,
    pub limits: Option<Limits>,
    pub own_files: OwnFiles,
    pub shows_keys_to_host: bool,
    pub confirm: Option<Arc<Confirm>>,
    trusted_on_first_use: bool,
}

/// A split is small below one part in this many of a full one.
const SMALL_SPLIT_SHARE: usize = 32;

impl Engine {
    /// For work that the client did alone.
    pub fn receipt(&self, snapshot: u64) -> Receipt {
        Receipt {
            trusted_on_first_use: self.trusted_on_first_use,
            ..Receipt::new(self.placement, snapshot)
        }
    }

    pub fn small_split_rows(&self) -> usize {
        self.split_rows / SMALL_SPLIT_SHARE
    }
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
        self.session.sql(statement, None).await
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
        self.load_input(table, Input::Files(files), options).await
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

    /// The database's id, in hexadecimal. Not part of the API.
    #[doc(hidden)]
    pub fn id(&self) -> String {
        self.engine().catalog.keyring.database().to_string()
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.session.engine
    }

    async fn load_input(&self, table: &str, input: Input, options: &LoadOptions) -> Result<Output> {
        self.session.load(parse_name(table), input, options.clone(), Existing::Either).await
    }

    fn start(location: &Path, options: &Options, create: bool) -> Pending<Self> {
        runtime::run(Self::connect(location.to_owned(), options.clone(), create))
    }

    async fn connect(location: PathBuf, options: Options, create: bool) -> Result<Self> {
        let location = Location::parse(&location, &options).await?;
        let stage = StageHandle::new(&location, &options).await?;
        let (host, keyring, pins) = location.parts(create, &options)?;
        let own_files = location.own_files(&options)?;
        let split_rows = options.split_rows.unwrap_or(SPLIT_ROWS);
        let (placement, threads, limits) =
            (options.placement, options.thread_count(), options.limits);
        let (shows_keys_to_host, confirm) =
            (shows_keys_to_host(&location, &options), options.confirm.clone());
        let (catalog, trusted_on_first_use) = if create {
            (Catalog::create(host, keyring, pins, options).await?, false)
        } else {
            Catalog::open(host, keyring, pins, options).await?
        };
        let engine = Engine {
            catalog,
            stage,
            placement,
            threads,
            split_rows,
            planner: SqlPlanner::new(threads),
            limits,
            own_files,
            shows_keys_to_host,
            confirm,
            trusted_on_first_use,
        };
        let session = Session::unlogged(Arc::new(engine), Arc::new(Role::owner()));
        Ok(Self { session })
    }
}

impl std::fmt::Debug for Database {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Database({})", self.id())
    }
}
