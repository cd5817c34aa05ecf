//! A join and an aggregate over three owners' tables, beside the same query in one owner's enclave that
//! has all three. Both run on one `veilql host` with an emulated enclave, and take turns.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use arrow::util::display::array_value_to_string;
use veilql::joint::{Proposal, Query};
use veilql::{Database, Identity, Options, Output, Placement};

const TOKEN: &str = "only-for-made-up-data";
const RUNS: usize = 21;
/// Each owner's name and table, with its rows. Members come in another order in each.
const TABLES: [(&str, &str, &str); 3] = [
    ("clinic", "visits", "SELECT n AS member, 'dx' || (n * 31 % 500) AS dx"),
    ("lab", "results", "SELECT n * 7919 % 1000000 AS member, n % 200 AS level"),
    ("insurer", "claims", "SELECT n * 104729 % 1000000 AS member, n % 9000 AS paid"),
];
const JOIN: &str = "SELECT dx, count(*) AS n, sum(paid) AS paid FROM visits JOIN results USING (member) \
    JOIN claims USING (member) WHERE level > 50 GROUP BY dx";

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let options = |name: &str| {
        let keys = Options::new().passphrase(TOKEN).keyring(path(&format!("{name}.keys")));
        keys.state(path(&format!("{name}.pins")))
            .token(TOKEN)
            .joint_token(TOKEN)
            .danger_trust_emulated()
    };
    let creations = TABLES
        .map(|(_, table, rows)| format!("CREATE TABLE {table} AS {rows} FROM range(1000000) r(n)"));
    let (pooled, mut owners) =
        (Database::create(path("pooled"), &options("pooled")).await.unwrap(), Vec::new());
    for ((name, table, _), creation) in TABLES.into_iter().zip(&creations) {
        let database = Database::create(path(name), &options(name)).await.unwrap();
        database.sql(creation).await.unwrap();
        pooled.sql(creation).await.unwrap();
        owners.push((
            name,
            table,
            database,
            Identity::open_or_create(&options(name)).await.unwrap(),
        ));
    }
    let mut host = Command::new(env!("CARGO_BIN_EXE_veilql"));
    host.args(["host", "pooled", "--listen", "127.0.0.1:0", "--enclave", "emulated"]);
    host.args(TABLES.iter().flat_map(|(name, ..)| ["--also", name])).env("VEILQL_TOKEN", TOKEN);
    let mut host =
        host.current_dir(path("")).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let url = BufReader::new(host.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let alone =
        Database::open(&url, &options("pooled").placement(Placement::Emulated)).await.unwrap();
    // An agreement keeps nothing from one run to the next.
    alone.sql("SET veilql.cache = false").await.unwrap();

    let (sql, analyst) = (
        format!("{JOIN} ORDER BY dx"),
        Identity::open_or_create(&options("analyst")).await.unwrap(),
    );
    let mut proposal = Proposal::new(&sql).recipient(analyst.public_key()).host(&url);
    for (name, table, database, owner) in &owners {
        proposal = proposal.source(database.source(name, table, owner.public_key()).await.unwrap());
    }
    let agreement = proposal
        .subject("member")
        .min_group(10)
        .placement(Placement::Emulated)
        .agreement()
        .await
        .unwrap();
    let mut approvals = Vec::new();
    for (name, _, database, owner) in &owners {
        approvals.push(
            database
                .review(&agreement, owner)
                .await
                .unwrap()
                .approve(&options(name))
                .await
                .unwrap(),
        );
    }
    let query = Query::new(&agreement, &approvals, &analyst, &options("analyst")).await.unwrap();

    let counted = format!("{JOIN} HAVING count(DISTINCT member) >= 10 ORDER BY dx");
    let (expected, mut times) = (duckdb(&creations.join(";"), &counted), [const { Vec::new() }; 3]);
    for _ in 0..RUNS {
        times[0].push(timed(async { query.run(&[]).await.unwrap().output }, &expected).await);
        times[1].push(timed(async { alone.sql(&sql).await.unwrap() }, &expected).await);
        times[2].push(timed(async { alone.sql(&counted).await.unwrap() }, &expected).await);
    }
    let [joint, plain, with_sizes] =
        times.map(|mut all| *all.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1);
    println!("three owners: {joint:.0} ms, with DuckDB's {} rows", expected.len());
    println!("one owner, with no group size: {plain:.0} ms; ratio {:.2}", joint / plain);
    println!(
        "one owner, with HAVING count(DISTINCT): {with_sizes:.0} ms; ratio {:.2}",
        joint / with_sizes
    );
    host.kill().and_then(|()| host.wait()).unwrap();
}

/// In milliseconds.
async fn timed(query: impl Future<Output = Output>, expected: &[String]) -> f64 {
    let start = Instant::now();
    let (output, time) = (query.await, start.elapsed());
    let rows = output.batches.iter().flat_map(|batch| {
        let row = |at| batch.columns().iter().map(move |it| array_value_to_string(it, at).unwrap());
        (0..batch.num_rows()).map(move |at| Vec::from_iter(row(at)).join(" "))
    });
    assert_eq!(Vec::from_iter(rows), expected);
    time.as_secs_f64() * 1000.0
}

fn duckdb(setup: &str, query: &str) -> Vec<String> {
    let script = "import duckdb, sys\nduckdb.sql(sys.argv[1])\nfor row in duckdb.sql(sys.argv[2]).fetchall(): print(*row)";
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/python");
    let output =
        Command::new(python).args(["-c", script, setup, query]).stderr(Stdio::inherit()).output();
    String::from_utf8(output.unwrap().stdout).unwrap().lines().map(str::to_owned).collect()
}
