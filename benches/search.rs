//! KEYWORDS and ORE through the library, each beside a SEALED table of the same rows in the same run.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

#[path = "../cryptoboxes/benches/cryptoboxes/text.rs"]
mod text;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use rand::prelude::*;
use veilql::{Database, LoadOptions, Options, Output};

use crate::text::{PLANTED, ROWS, WORDS_PER_ROW, word};

const BATCH_ROWS: i32 = 10_000;
const RUNS: usize = 7;

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    let options = Options::new()
        .passphrase("only for made-up data")
        .keyring(path("keys"))
        .state(path("pins"));
    let database = Database::create(path("db"), &options).await.unwrap();
    database.sql("SET veilql.cache = false").await.unwrap();
    let bench = Bench { database, folder: folder.path() };
    bench.keywords().await;
    bench.ore().await;
}

struct Bench<'a> {
    database: Database,
    folder: &'a Path,
}

impl Bench<'_> {
    async fn keywords(&self) {
        self.write(ROWS, text::column(ROWS));
        self.load(&["sealed", "keywords"], ROWS as usize * WORDS_PER_ROW, "pair").await;
        let search = |word| format!("matches(v, '{word}')");
        let planted = PLANTED.map(|rows| format!("planted{rows}"));
        let common = format!("{} {}", word(0), planted[0]);
        let tests = ["absent"].into_iter().chain(planted.iter().chain([&common]).map(|it| &**it));
        self.query(&["sealed", "keywords"], tests.map(search)).await;

        self.write(ROWS / 10, text::column(ROWS / 10));
        self.load(&["sealed", "keywords"], ROWS as usize / 10 * WORDS_PER_ROW, "pair").await;
        self.query(&["sealed", "keywords"], [search(&planted[0])].into_iter()).await;
    }

    async fn ore(&self) {
        let mut random = StdRng::seed_from_u64(0);
        self.write(1_000_000, |rows| {
            Arc::new(Int32Array::from_iter_values(rows.map(|_| random.random())))
        });
        self.load(&["sealed", "ope", "ore"], 1_000_000, "value").await;
        self.query(&["sealed", "ope", "ore"], ["v BETWEEN 0 AND 40000".to_owned()].into_iter())
            .await;
    }

    fn write(&self, rows: i32, mut values: impl FnMut(std::ops::Range<i32>) -> ArrayRef) {
        let mut writer = None;
        for rows in (0..rows / BATCH_ROWS).map(|batch| batch * BATCH_ROWS..(batch + 1) * BATCH_ROWS)
        {
            let ids = Arc::new(Int32Array::from_iter_values(rows.clone())) as _;
            let batch = RecordBatch::try_from_iter([("id", ids), ("v", values(rows))]).unwrap();
            let create = || {
                let file = File::create(self.folder.join("rows.parquet")).unwrap();
                ArrowWriter::try_new(file, batch.schema(), None).unwrap()
            };
            writer.get_or_insert_with(create).write(&batch).unwrap();
        }
        writer.unwrap().close().unwrap();
    }

    /// Makes a table for each protection, and names it after that. The first is the baseline.
    async fn load(&self, protections: &[&str], units: usize, unit: &str) {
        println!(
            "\n| Load of {units} {unit}s | CPU for each | Ratio | Wall | Peak memory | Bytes for each |"
        );
        println!("|---|---|---|---|---|---|");
        let mut baseline = None;
        for table in protections {
            self.database.sql(&format!("DROP TABLE IF EXISTS {table}")).await.unwrap();
            // Forgets the peak so far.
            fs::write("/proc/self/clear_refs", "5").unwrap();
            let (start, cpu, bytes) = (Instant::now(), cpu_seconds(), self.stored_bytes());
            let (file, options) =
                (self.folder.join("rows.parquet"), LoadOptions::new().protect("v", *table));
            self.database.load(table, &[file], &options).await.unwrap();
            let (wall, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu);
            println!(
                "| {table} | {:.3} µs | {:.1} | {wall:.1} s | {} MiB | {:.1} |",
                cpu * 1e6 / units as f64,
                cpu / *baseline.get_or_insert(cpu),
                peak_kib() >> 10,
                (self.stored_bytes() - bytes) as f64 / units as f64,
            );
        }
    }

    async fn query(&self, tables: &[&str], tests: impl Iterator<Item = String>) {
        println!("\n| WHERE | Rows | Table | Time | Times as fast | Bytes to the client |");
        println!("|---|---|---|---|---|---|");
        for test in tests {
            let mut runs: Vec<Vec<(f64, Output)>> = tables.iter().map(|_| Vec::new()).collect();
            for _ in 0..RUNS {
                for (table, runs) in tables.iter().zip(&mut runs) {
                    let (query, start) =
                        (format!("SELECT id, v FROM {table} WHERE {test}"), Instant::now());
                    let output = self.database.sql(&query).await.unwrap();
                    runs.push((start.elapsed().as_secs_f64(), output));
                }
            }
            runs.iter_mut().for_each(|runs| runs.sort_by(|a, b| a.0.total_cmp(&b.0)));
            let (baseline, expected) = &runs[0][RUNS / 2];
            for (table, (seconds, output)) in tables.iter().zip(runs.iter().map(|it| &it[RUNS / 2]))
            {
                let ids = ids(output);
                assert_eq!(ids, self::ids(expected));
                println!(
                    "| `{test}` | {} | {table} | {:.1} ms | {:.2} | {} |",
                    ids.len(),
                    seconds * 1e3,
                    baseline / seconds,
                    output.receipt.bytes_to_client
                );
            }
        }
    }

    fn stored_bytes(&self) -> u64 {
        let files = fs::read_dir(self.folder.join("db/data")).into_iter().flatten();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
    }
}

fn ids(output: &Output) -> Vec<i32> {
    let columns = output.batches.iter().map(|it| Int32Array::from(it.column(0).to_data()));
    let mut ids: Vec<_> = columns.flat_map(|column| column.values().to_vec()).collect();
    ids.sort_unstable();
    ids
}

/// Of all threads, the kernel's work for them included.
fn cpu_seconds() -> f64 {
    let status = fs::read_to_string("/proc/self/stat").unwrap();
    let fields = status.rsplit_once(')').unwrap().1.split_whitespace();
    fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
}

fn peak_kib() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
