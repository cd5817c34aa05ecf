//! Runs the files in `sql/` under every protection and placement, with the same expected rows.
//!
//! In those files `PROTECTED` and `PROTECTED(domain)` stand for the protection under test.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use veilql::{Database, ErrorKind, Integrity, Placement};

use crate::support::{
    ALWAYS_SELECT, Nodes, Scratch, Server, TRUST_HOST, TestHost, cells, repository, rows,
};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The host selects wherever it can, and is checked.
    Checked,
    Trusted,
    Strict,
    /// Each query runs as it would after running out of memory.
    Retried,
    /// The host is a server.
    Served,
    /// On a scheduler and two executors, with this shuffle, and trusted or not.
    Cluster(&'static str, bool),
}

#[derive(Clone)]
struct Connection {
    database: Arc<Database>,
    host: TestHost,
    mode: Mode,
    hosted: Arc<AtomicUsize>,
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = veilql::Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> veilql::Result<DBOutput<DefaultColumnType>> {
        if self.mode == Mode::Retried {
            self.host.force_retry();
        }
        let output = self.database.sql(sql).await.inspect_err(|error| {
            assert_ne!(error.kind(), ErrorKind::Internal, "{sql}: {error}");
        })?;
        let is_trusted = matches!(self.mode, Mode::Trusted | Mode::Cluster(_, true));
        assert!(is_trusted || output.receipt.integrity != Integrity::HostComputed, "{sql}");
        self.hosted
            .fetch_add(usize::from(!output.receipt.host_operators.is_empty()), Ordering::Relaxed);
        let Some(schema) = output.schema else {
            return Ok(DBOutput::StatementComplete(output.rows_written.unwrap_or(0)));
        };
        let visible = |cell: String| {
            if cell.is_empty() { "(empty)".to_owned() } else { cell.replace(' ', "·") }
        };
        let rows =
            cells(&output.batches).into_iter().map(|row| row.into_iter().map(visible).collect());
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; schema.fields().len()],
            rows: rows.collect(),
        })
    }

    async fn shutdown(&mut self) {}
}

impl Connection {
    async fn failures(&self, file: &Path, schemes: &[&str]) -> Vec<String> {
        let script = protected(&std::fs::read_to_string(file).unwrap(), schemes);
        let mut runner = Runner::new(|| async { Ok(self.clone()) });
        let mut failures = Vec::new();
        for record in sqllogictest::parse_with_name(&script, file.to_str().unwrap()).unwrap() {
            let outcome = runner.run_async(record).await;
            failures.extend(outcome.err().map(|error| error.display(false).to_string()));
        }
        failures
    }
}

/// Gives the columns `schemes` in turn. The columns of one domain must agree, so they get the first.
/// Text and binary columns cannot be ORE, and get KEYWORDS for it.
fn protected(script: &str, schemes: &[&str]) -> String {
    let mut pieces = script.split("PROTECTED");
    let mut script = pieces.next().unwrap().to_owned();
    for (piece, scheme) in pieces.zip(schemes.iter().cycle()) {
        let (scheme, piece) = match (piece.starts_with('('), schemes[0]) {
            (true, first @ ("DET" | "OPE")) => (first, piece),
            (true, first) => (first, piece.split_once(')').unwrap().1),
            (false, _) => (*scheme, piece),
        };
        let has_lengths = ["TEXT ", "VARCHAR(3) ", "BYTEA "].iter().any(|it| script.ends_with(it));
        let scheme = if scheme == "ORE" && has_lengths { "KEYWORDS" } else { scheme };
        script +=
            &format!("{}{scheme}{piece}", if scheme == "PLAIN" { "" } else { "ENCRYPTED WITH " });
    }
    script
}

/// Returns how many of the queries ran operators on the host.
async fn run(placement: Placement, schemes: &[&str], mode: Mode) -> usize {
    let scratch = Scratch::new();
    let server =
        (mode == Mode::Served).then(|| Server::start(&scratch, &["--enclave", "emulated"]));
    let nodes = matches!(mode, Mode::Cluster(..)).then(|| Nodes::start(&scratch, &[]));
    let (database, host) = match (&server, &nodes) {
        (Some(server), _) => (server.create(&scratch, placement).await, TestHost::default()),
        (_, Some(nodes)) => (nodes.create(&scratch, 2).await, TestHost::default()),
        _ => scratch.create_watched(placement).await,
    };
    let mut connection =
        Connection { database: Arc::new(database), host, mode, hosted: Arc::default() };
    let settings = match mode {
        Mode::Strict => "SET veilql.integrity = 'strict'",
        Mode::Trusted | Mode::Cluster(_, true) => TRUST_HOST,
        _ => ALWAYS_SELECT,
    };
    rows(&connection.database, settings).await;

    let mut failures = Vec::new();
    for file in std::fs::read_dir(repository().join("tests/sql")).unwrap() {
        let path = file.unwrap().path();
        if let (Mode::Cluster(shuffle, _), Some(nodes)) = (mode, &nodes) {
            // These two have many rows.
            let options = nodes.options(&scratch).split_rows(
                if ["numbers.slt", "listed_rows.slt"].iter().any(|it| path.ends_with(it)) {
                    8192
                } else {
                    2
                },
            );
            connection.database = Database::open(scratch.store(), &options).await.unwrap().into();
            rows(&connection.database, &format!("SET veilql.shuffle = '{shuffle}'; {settings}"))
                .await;
        }
        failures.extend(connection.failures(&path, schemes).await);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    connection.hosted.load(Ordering::Relaxed)
}

/// Each test is run in a placement and a mode, and so many of its queries must use the host.
macro_rules! suites {
    ($($name:ident $schemes:tt { $($test:ident: $placement:ident, $mode:ident, $hosted:expr;)* })*) => {$(
        mod $name {$(
            #[tokio::test]
            async fn $test() {
                let count = super::run(veilql::Placement::$placement, &$schemes, super::Mode::$mode).await;
                assert!(($hosted).contains(&count), "{count} queries used the host");
            }
        )*}
    )*};
}

// One write reads a column that is always DET.
suites! {
    sealed ["SEALED"] { client: Client, Checked, 1..=1; emulated: Emulated, Checked, 1..=1; }
    keywords ["KEYWORDS"] { client: Client, Checked, 1..=1; emulated: Emulated, Checked, 1..=1; }
    det ["DET"] { emulated: Emulated, Checked, 20..; trusted: Client, Trusted, 40..; }
    ope ["OPE"] { client: Client, Checked, 40..; trusted: Emulated, Trusted, 70..; }
    ore ["ORE"] { emulated: Emulated, Checked, 20..; trusted: Client, Trusted, 30..; }
    plain ["PLAIN"] { client: Client, Checked, 40..; trusted: Emulated, Trusted, 70..; }
    mixed ["DET", "PLAIN", "OPE", "SEALED", "ORE", "KEYWORDS"] {
        client: Client, Checked, 20..;
        trusted: Client, Trusted, 40..;
    }
    strict ["OPE", "PLAIN", "DET"] { client: Client, Strict, 0..=0; }
    served ["OPE", "PLAIN", "DET", "SEALED", "KEYWORDS", "ORE"] {
        client: Client, Served, 20..;
        emulated: Emulated, Served, 20..;
    }
    // Only a statement's first job is run again, and not the check of its keys.
    retried ["OPE", "KEYWORDS"] { client: Client, Retried, 0..=6; emulated: Emulated, Retried, 0..=6; }
}

#[tokio::test]
async fn on_a_cluster() {
    let schemes = ["OPE", "PLAIN", "DET", "SEALED", "KEYWORDS", "ORE"];
    for (is_trusted, least) in [(true, 40), (false, 20)] {
        let count = run(Placement::Emulated, &schemes, Mode::Cluster("ordinary", is_trusted)).await;
        assert!(count >= least, "{count} queries used the host");
    }
}

#[tokio::test]
async fn on_a_cluster_with_the_private_shuffle() {
    assert_eq!(run(Placement::Emulated, &["SEALED"], Mode::Cluster("private", false)).await, 1);
}

/// The dialect's own files, which it can run only on plaintext.
async fn run_corrections(placement: Placement, schemes: &[&str], mode: Mode) {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(placement).await;
    let settings = if mode == Mode::Trusted { TRUST_HOST } else { ALWAYS_SELECT };
    let database = Arc::new(database);
    let connection = Connection { database, host, mode, hosted: Arc::default() };
    rows(&connection.database, &format!("SET veilql.allow_weakening = true; {settings}")).await;
    let mut failures = Vec::new();
    for file in std::fs::read_dir(repository().join("dialect/tests/sql")).unwrap() {
        failures.extend(connection.failures(&file.unwrap().path(), schemes).await);
        for row in cells(&connection.database.sql("SHOW TABLES").await.unwrap().batches) {
            let drop = format!("DROP TABLE IF EXISTS {} CASCADE", row[0]);
            connection.database.sql(&drop).await.unwrap();
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn corrections_hold_where_the_host_computes() {
    run_corrections(Placement::Client, &["OPE", "PLAIN", "DET"], Mode::Trusted).await;
}

#[tokio::test]
async fn corrections_hold_where_the_host_selects() {
    run_corrections(Placement::Client, &["OPE", "PLAIN", "DET"], Mode::Checked).await;
}

#[tokio::test]
async fn corrections_hold_in_the_enclave() {
    run_corrections(Placement::Emulated, &["SEALED"], Mode::Checked).await;
}
