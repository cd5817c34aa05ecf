//! Checked selection in 10 million rows, beside a SEALED table of the same rows in the same run:
//! behind `veilql host` over a slow link, and in a folder.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod link;

use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{
    ArrayRef, Decimal128Array, Int32Array, Int64Array, RecordBatch, RecordBatchIterator,
    StringArray,
};
use arrow::util::display::array_value_to_string;
use rand::prelude::*;
use veilql::{Database, Integrity, LoadOptions, Options, Output};
use veilql_protocol::Digest;

const ROWS: i32 = 10_000_000;
const BATCH_ROWS: usize = 8192;
const RUNS: usize = 3;
const TOKEN: &str = "a-token-for-the-benchmark";

/// Each table, with its protections. The first is the baseline.
const TABLES: [(&str, &[(&str, &str)]); 3] = [
    ("sealed", &[]),
    ("tokens", &[("customer", "det(customer)"), ("serial", "ope"), ("moment", "ope")]),
    ("ore", &[("serial", "ore")]),
];
/// Each is run on those tables in which the column that it names has tokens.
const QUERIES: [(&str, &str); 8] = [
    ("customer", "* FROM $ WHERE customer = 5000"),
    ("serial", "* FROM $ WHERE serial BETWEEN 7000 AND 7099"),
    ("moment", "* FROM $ WHERE moment BETWEEN 7000000 AND 7099000"),
    ("customer", "t.* FROM $ t JOIN customers c ON t.customer = c.id WHERE c.name = 'c5000'"),
    ("serial", "* FROM $ ORDER BY serial DESC LIMIT 10"),
    ("serial", "max(serial) FROM $"),
    ("serial", "max(note), sum(amount) FROM $ WHERE serial < 10000"),
    ("serial", "max(note), sum(amount) FROM $ WHERE serial < 5000000"),
];

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let options = Options::new().passphrase("only for made-up data").token(TOKEN);
    let options = options.keyring(path("keys")).state(path("pins"));
    let local = Database::create(path("db"), &options).await.unwrap();
    load(&local).await;

    let mut host = Command::new(env!("CARGO_BIN_EXE_veilql"));
    host.arg("host").arg(path("db")).args(["--listen", "127.0.0.1:0"]).env("VEILQL_TOKEN", TOKEN);
    let mut host = host.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let url = BufReader::new(host.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let slow = link::before(url.trim_start_matches("grpc://").to_owned());
    let remote = Database::open(format!("grpc://{slow}"), &options).await.unwrap();

    compare("Behind a host, over 1 Gbit/s and 2 ms", &remote).await;
    compare("In a folder", &local).await;
    hashing(&local).await;
    host.kill().unwrap();
    host.wait().unwrap();
}

async fn load(database: &Database) {
    let mut random = StdRng::seed_from_u64(0);
    let mut shuffled = || {
        let mut numbers = Vec::from_iter(0..ROWS);
        numbers.shuffle(&mut random);
        numbers.into_iter()
    };
    let wide = |each: &mut dyn Iterator<Item = i32>, scale: fn(i64) -> i64| {
        Arc::new(Int64Array::from_iter_values(each.map(|it| scale(it.into())))) as ArrayRef
    };
    let amounts = Decimal128Array::from_iter_values(shuffled().map(i128::from));
    let notes = shuffled().map(|it| hex::encode(&Digest::of(&it.to_be_bytes()).0[..16]));
    let all = RecordBatch::try_from_iter([
        ("id", wide(&mut (0..ROWS), |it| it)),
        ("customer", wide(&mut shuffled(), |it| it / 100)),
        ("serial", Arc::new(Int32Array::from_iter_values(shuffled()))),
        ("moment", wide(&mut shuffled(), |it| it * 1000)),
        ("amount", Arc::new(amounts.with_precision_and_scale(12, 2).unwrap())),
        ("note", Arc::new(StringArray::from_iter_values(notes))),
    ]);
    let all = all.unwrap();
    for (table, protections) in TABLES {
        let starts = (0..all.num_rows()).step_by(BATCH_ROWS);
        let batches = starts.map(|it| Ok(all.slice(it, BATCH_ROWS.min(all.num_rows() - it))));
        let batches = RecordBatchIterator::new(Vec::from_iter(batches), all.schema());
        let options =
            protections.iter().fold(LoadOptions::new(), |all, it| all.protect(it.0, it.1));
        database.load_batches(table, batches, &options).await.unwrap();
    }
    let customers = "CREATE TABLE customers (id BIGINT ENCRYPTED WITH DET(customer), name TEXT ENCRYPTED WITH DET)
        AS SELECT value, concat('c', value) FROM generate_series(0, 99999)";
    database.sql(customers).await.unwrap();
}

async fn compare(title: &str, database: &Database) {
    database.sql("SET veilql.cache = false").await.unwrap();
    println!("\n{title}:\n");
    println!("| SELECT | Table | Time | Times as fast | Bytes | Times fewer | On the host |");
    println!("|---|---|---|---|---|---|---|");
    for (column, query) in QUERIES {
        let mut baseline = None;
        for (table, protections) in TABLES {
            if baseline.is_some() && protections.iter().all(|it| it.0 != column) {
                continue;
            }
            let (seconds, output) = timed(database, &query.replace('$', table)).await;
            let (receipt, rows) = (&output.receipt, sorted_rows(&output));
            let (slow, many, expected) =
                &*baseline.get_or_insert((seconds, receipt.bytes_to_client, rows.clone()));
            assert_eq!((receipt.integrity, &rows), (Integrity::Verified, expected));
            println!(
                "| `{query}` | {table} | {:.0} ms | {:.2} | {:.1} MB | {:.1} | {} |",
                seconds * 1e3,
                slow / seconds,
                receipt.bytes_to_client as f64 / 1e6,
                *many as f64 / receipt.bytes_to_client as f64,
                receipt.host_operators.join(", "),
            );
        }
    }
}

/// The time to hash a scan's bytes on one core, against that of the scan on all of them.
async fn hashing(database: &Database) {
    println!("\n| SEALED scan | Time | Share of it that hashing takes |\n|---|---|---|");
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    let column = vec![7; 1 << 20];
    for outputs in
        ["sum(amount)", "max(note), sum(id), sum(customer), sum(serial), sum(moment), sum(amount)"]
    {
        let (seconds, output) = timed(database, &format!("{outputs} FROM sealed")).await;
        let start = Instant::now();
        (0..output.receipt.bytes_to_client >> 20).for_each(|_| _ = black_box(Digest::of(&column)));
        let share = start.elapsed().as_secs_f64() / cores / seconds;
        println!("| `{outputs}` | {:.0} ms | {:.1}% |", seconds * 1e3, share * 100.0);
    }
}

/// The median run.
async fn timed(database: &Database, query: &str) -> (f64, Output) {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        let start = Instant::now();
        let output = database.sql(&format!("SELECT {query}")).await.unwrap();
        runs.push((start.elapsed().as_secs_f64(), output));
    }
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    runs.swap_remove(RUNS / 2)
}

fn sorted_rows(output: &Output) -> Vec<Vec<String>> {
    let rows = output.batches.iter().flat_map(|batch| {
        let cells =
            |row| batch.columns().iter().map(move |it| array_value_to_string(it, row).unwrap());
        (0..batch.num_rows()).map(move |row| cells(row).collect())
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}
