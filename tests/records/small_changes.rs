//! A small change stores little, however large the table and however long its history.

use std::fs;
use std::time::Duration;

use veilql::{Database, ErrorKind, Placement, VacuumOptions};

use crate::support::{PlayedCluster, Scratch, cells, rows};

async fn bytes_stored_by(scratch: &Scratch, database: &Database, script: &str) -> u64 {
    let bytes = || scratch.objects().iter().map(|it| it.metadata().unwrap().len()).sum::<u64>();
    let before = bytes();
    rows(database, script).await;
    bytes() - before
}

#[tokio::test]
async fn late_commits_cost_what_early_ones_did() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    rows(&database, "CREATE TABLE t (v INT)").await;
    let mut costs = Vec::new();
    for _ in 0..4 {
        costs.push(
            bytes_stored_by(&scratch, &database, &"INSERT INTO t VALUES (1);".repeat(100)).await,
        );
    }
    assert!(costs[3] * 2 < costs[0] * 3, "{costs:?}");
    let output = scratch.open().await.sql("SELECT sum(v) FROM t").await.unwrap();
    assert_eq!(cells(&output.batches), [["400"]]);
    assert!(output.receipt.splits_read < 16, "{}", output.receipt.splits_read);
    assert_eq!(database.history().await.unwrap().len(), 402);
}

#[tokio::test]
async fn one_row_is_changed_without_its_split_and_a_vacuum_erases_it() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    let setup = "CREATE TABLE t AS SELECT v AS id, md5(v::TEXT) AS text FROM range(50000) r(v)";
    let whole = bytes_stored_by(&scratch, &database, setup).await;
    let first = scratch.objects_of_kind("sealed");
    for change in ["UPDATE t SET text = 'new' WHERE id = 7", "DELETE FROM t WHERE id = 8"] {
        assert!(bytes_stored_by(&scratch, &database, change).await * 100 < whole, "{change}");
    }
    assert_eq!(database.vacuum(&VacuumOptions::new()).await.unwrap().rows_for_later, 2);
    database.vacuum(&VacuumOptions::new().retain(Duration::ZERO)).await.unwrap();
    assert!(first.iter().any(|split| !split.exists()));
    let left = "SELECT count(*), max(text) FILTER (id IN (7, 8)) FROM t";
    assert_eq!(rows(&database, left).await, ["49999|new"]);
}

const MANY_SPLITS: &str = "CREATE TABLE t (id BIGINT, v BIGINT); CREATE TABLE u (v INT);
    INSERT INTO t SELECT v, v % 7 FROM range(600) r(v); DELETE FROM t WHERE id = 599";

#[tokio::test]
async fn a_part_that_is_missing_altered_or_anothers_is_found() {
    let scratch = Scratch::new();
    let database = scratch.create_with(2, MANY_SPLITS).await;
    assert!(bytes_stored_by(&scratch, &database, "INSERT INTO u VALUES (1)").await < 8 << 10);
    database.vacuum(&VacuumOptions::new().retain(Duration::ZERO)).await.unwrap();
    let options = scratch
        .options(Placement::Client)
        .passphrase(database.add_recovery_key("quick").await.unwrap());
    let parts = scratch.objects_of_kind("part");
    assert!(parts.len() >= 2);
    for (at, part) in parts.iter().enumerate() {
        let whole = fs::read(part).unwrap();
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for forged in [Some(flipped), fs::read(&parts[(at + 1) % parts.len()]).ok(), None] {
            forged.map_or_else(|| fs::remove_file(part), |it| fs::write(part, it)).unwrap();
            assert_eq!(database.verify().await.unwrap_err().kind(), ErrorKind::Integrity);
            let read = async { Database::open(scratch.store(), &options).await?.history().await };
            assert_eq!(read.await.unwrap_err().kind(), ErrorKind::Integrity);
        }
        fs::write(part, whole).unwrap();
    }
}

#[tokio::test]
async fn a_cluster_job_names_parts_in_place_of_many_splits() {
    let scratch = Scratch::new();
    scratch.create_with(2, MANY_SPLITS).await;
    let mut job_bytes = Vec::new();
    for listed in [usize::MAX, 0] {
        let (database, cluster) =
            PlayedCluster::open_with(&scratch, |it| it.listed_splits(listed)).await;
        assert_eq!(rows(&database, "SELECT count(id), sum(v) FROM t").await, ["599|1791"]);
        job_bytes.push(cluster.runs()[0].job_bytes[0]);
    }
    assert!(job_bytes[1] * 4 < job_bytes[0], "{job_bytes:?}");
}
