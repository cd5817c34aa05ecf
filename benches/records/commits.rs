//! One-row commits around the 10,000th, beside those around the 100th.

use std::time::Instant;

use tempfile::TempDir;
use veilql::Database;

use crate::{create_in, stored_bytes};

/// Means over so many commits take in the merges among them.
const WINDOW: u32 = 100;

struct Aged {
    folder: TempDir,
    database: Database,
    commits: u32,
}

impl Aged {
    async fn to(commits: u32) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let database = create_in(folder.path()).await;
        database.sql("CREATE TABLE t (id BIGINT, paid DECIMAL(10,2), note TEXT)").await.unwrap();
        database.sql("SET veilql.cache = false").await.unwrap();
        let mut aged = Self { folder, database, commits: 0 };
        while aged.commits < commits {
            aged.commit().await;
        }
        aged
    }

    async fn commit(&mut self) {
        self.commits += 1;
        let insert =
            format!("INSERT INTO t VALUES ({0}, {0} % 977 / 4.0, 'claim {0}')", self.commits);
        self.database.sql(&insert).await.unwrap();
    }
}

pub async fn compare() {
    let mut both = [Aged::to(100 - WINDOW / 2).await, Aged::to(10_000 - WINDOW / 2).await];
    let before = both.each_ref().map(|aged| stored_bytes(aged.folder.path()));
    let [mut commit_ms, mut query_ms, mut read_bytes] = [[0.0; 2]; 3];
    for _ in 0..WINDOW {
        for (at, aged) in both.iter_mut().enumerate() {
            let start = Instant::now();
            aged.commit().await;
            commit_ms[at] += start.elapsed().as_secs_f64() * 1e3;
            let start = Instant::now();
            let output = aged.database.sql("SELECT count(*), sum(paid) FROM t").await.unwrap();
            query_ms[at] += start.elapsed().as_secs_f64() * 1e3;
            read_bytes[at] += output.receipt.bytes_to_client as f64;
        }
    }
    let stored = [0, 1].map(|at| (stored_bytes(both[at].folder.path()) - before[at]) as f64);
    println!("| | Around the 100th | Around the 10,000th | Ratio |\n|---|---|---|---|");
    for (what, sums) in [
        ("a commit, ms", commit_ms),
        ("a commit, bytes stored", stored),
        ("a query, ms", query_ms),
        ("a query, bytes read", read_bytes),
    ] {
        let [early, late] = sums.map(|sum| sum / f64::from(WINDOW));
        println!("| {what} | {early:.2} | {late:.2} | {:.2} |", late / early);
    }
}
