//! Scratch databases, and ways to look at what they return.

mod command;
mod file_tap;
mod host;
mod leaks;
mod nodes;
mod packages;
mod played_cluster;
mod reader;
mod reads;
mod server;
mod terminal;
mod usage;
mod wiretap;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tempfile::TempDir;
use veilql::{Database, ErrorKind, Options, Placement};

pub use command::Ran;
pub use file_tap::FileTap;
pub use host::{Call, Message, TestHost};
pub use leaks::{MARK, contains, keys_of, leak};
pub use nodes::Nodes;
pub use packages::{package_folder, packages};
pub use played_cluster::{Attempt, PlayedCluster, Run};
pub use reader::{Reader, apply_stream, field};
pub use reads::reads;
pub use server::{Server, eventually};
pub use terminal::Terminal;
pub use usage::Usage;
pub use wiretap::Wiretap;

pub const PLACEMENTS: [Placement; 2] = [Placement::Client, Placement::Emulated];
/// Test tables are too small for the host's work to pay.
pub const ALWAYS_SELECT: &str = "SET veilql.host_filters = 'always'";
pub const TRUST_HOST: &str = "SET veilql.integrity = 'trust-host'";
pub const BINARY: &str = env!("CARGO_BIN_EXE_veilql");
pub const PASSPHRASE: &str = "a passphrase for tests";
pub const HOST_TOKEN: &str = "a-token-for-the-host";
pub const GATEWAY_TOKEN: &str = "a-token-for-the-gateway";

/// Built on first use, unless `scripts/test` has done so.
pub static IMAGE: LazyLock<PathBuf> =
    LazyLock::new(|| match std::env::var_os("VEILQL_ENCLAVE_IMAGE") {
        Some(image) => image.into(),
        None => run_script("edp-runner/build-enclave", &["--quick"]).trim().into(),
    });

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Runs one of the repository's scripts, and returns its standard output.
pub fn run_script(script: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(repository().join(script));
    let output = command
        .args(arguments)
        .current_dir(repository())
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "{script} failed");
    String::from_utf8(output.stdout).unwrap()
}

/// The seeds of a random test: `usual`, or what `VEILQL_TEST_SEEDS` gives, such as `100..500`.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let chosen = std::env::var("VEILQL_TEST_SEEDS").ok();
    let chosen = chosen.as_ref().and_then(|seeds| seeds.split_once(".."));
    chosen.map_or(usual, |(start, end)| start.parse().unwrap()..end.parse().unwrap())
}

/// Puts a copy of `from` in the place of `to`.
pub fn copy_folder(from: &Path, to: &Path) {
    let _ = std::fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

/// Asserts the kind of a failure, and that its message has `reason`.
#[track_caller]
pub fn refused<T>(outcome: veilql::Result<T>, kind: ErrorKind, reason: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("no failure, where {reason:?} was due"));
    assert!(error.kind() == kind && error.to_string().contains(reason), "{error:?}");
}

/// A folder for a store, its keyring and its pins.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn copy_of(folder: &Path) -> Self {
        let scratch = Self::new();
        copy_folder(folder, scratch.0.path());
        scratch
    }

    pub fn copy(&self) -> Self {
        Self::copy_of(self.0.path())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn store(&self) -> PathBuf {
        self.path("db")
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn options(&self, placement: Placement) -> Options {
        let options = Options::new()
            .passphrase(PASSPHRASE)
            .keyring(self.path("keyring"))
            .state(self.path("state"));
        let options = options.token(HOST_TOKEN).placement(placement).threads(2);
        if placement == Placement::Client {
            options
        } else {
            options.enclave_image(&*IMAGE).enclave_runner(BINARY)
        }
    }

    pub async fn create(&self, placement: Placement) -> Database {
        Database::create(self.store(), &self.options(placement)).await.unwrap()
    }

    pub async fn open(&self) -> Database {
        Database::open(self.store(), &self.options(Placement::Client)).await.unwrap()
    }

    /// A database on which `script` has run, and whose splits have at most `split_rows`.
    pub async fn create_with(&self, split_rows: usize, script: &str) -> Database {
        let options = self.options(Placement::Client).split_rows(split_rows);
        let database = Database::create(self.store(), &options).await.unwrap();
        rows(&database, script).await;
        database
    }

    pub async fn open_watched(&self) -> (Database, TestHost) {
        let host = TestHost::default();
        let options = host.install(self.options(Placement::Client));
        (Database::open(self.store(), &options).await.unwrap(), host)
    }

    /// A database whose host is watched, and can be made to cheat.
    pub async fn create_watched(&self, placement: Placement) -> (Database, TestHost) {
        let host = TestHost::default();
        (
            Database::create(self.store(), &host.install(self.options(placement))).await.unwrap(),
            host,
        )
    }

    /// Every object in the store, in order of name.
    pub fn objects(&self) -> Vec<PathBuf> {
        let folders = std::fs::read_dir(self.store()).unwrap();
        let files = folders.flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap());
        let mut objects: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        objects.sort();
        objects
    }

    /// Oldest first.
    pub fn manifests(&self) -> Vec<PathBuf> {
        let folder = self.path("db/manifests");
        self.objects().into_iter().filter(|path| path.starts_with(&folder)).collect()
    }

    pub fn objects_of_kind(&self, extension: &str) -> Vec<PathBuf> {
        self.objects()
            .into_iter()
            .filter(|path| path.extension().is_some_and(|kind| kind == extension))
            .collect()
    }

    /// Every split's tokens, as the host can decode them, in no set order.
    pub fn stored_tokens(&self) -> Vec<RecordBatch> {
        let decode = |path| {
            let file = std::fs::File::open(path).unwrap();
            ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap()
        };
        self.objects_of_kind("tokens").into_iter().flat_map(decode).map(Result::unwrap).collect()
    }
}

/// Runs a script, and returns the rows of its last statement with their values joined by `|`.
pub async fn rows(database: &Database, script: &str) -> Vec<String> {
    let mut batches = Vec::new();
    for statement in veilql::statements(script) {
        batches = database
            .sql(statement)
            .await
            .unwrap_or_else(|error| panic!("{statement}: {error}"))
            .batches;
    }
    cells(&batches).iter().map(|row| row.join("|")).collect()
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
            .collect();
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()),
        );
    }
    rows
}
