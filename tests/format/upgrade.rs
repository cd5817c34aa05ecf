//! `veilql upgrade`, on every protection and type as release 0.1.0 stored them.
//! `1-types.rows` has the rows that the release printed.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use veilql::{Database, ErrorKind, Integrity, Placement, VacuumOptions};
use veilql_protocol::Fault;

use super::format_1;
use crate::support::{
    ALWAYS_SELECT, Call, Message, PLACEMENTS, Scratch, TestHost, refused, repository, rows,
};

const TABLES: [&str; 6] = ["t_sealed", "t_plain", "t_det", "t_ope", "t_ore", "t_keywords"];
const SPLITS: u64 = 14;

fn every_type() -> Scratch {
    Scratch::copy_of(&repository().join("tests/format/1-types"))
}

/// Returns how many splits are still in format 1.
async fn check_whole(database: &Database) -> u64 {
    let expected = std::fs::read_to_string(repository().join("tests/format/1-types.rows")).unwrap();
    let mut old = 0;
    for table in TABLES {
        let found = rows(database, &format!("SELECT * FROM {table} ORDER BY id")).await;
        assert_eq!(found, Vec::from_iter(expected.lines()), "{table}");
    }
    assert_eq!(rows(database, "SELECT count(*), sum(n) FROM long").await, ["9000|40504500"]);
    for table in TABLES.into_iter().chain(["long"]) {
        old += database
            .sql(&format!("SELECT count(*) FROM {table}"))
            .await
            .unwrap()
            .receipt
            .format_1_splits;
    }
    database.verify().await.unwrap();
    old
}

#[tokio::test]
async fn every_type_is_the_same_before_and_after() {
    for placement in PLACEMENTS {
        let scratch = every_type();
        let database = Database::open(scratch.store(), &scratch.options(placement)).await.unwrap();
        rows(&database, ALWAYS_SELECT).await;
        let selected = async |table: &str| {
            let output =
                database.sql(&format!("SELECT id FROM {table} WHERE int4 = -7")).await.unwrap();
            assert_eq!(
                (output.batches[0].num_rows(), output.receipt.integrity),
                (1, Integrity::Verified)
            );
            (output.receipt.host_operators.len(), output.receipt.to_string().contains("format 1"))
        };
        let history = database.history().await.unwrap();
        assert!(history.iter().any(|commit| commit.action.contains("rotate")));
        assert_eq!((check_whole(&database).await, selected("t_det").await), (SPLITS, (0, true)));

        let steps = Arc::new(AtomicUsize::new(0));
        let counted = steps.clone();
        let done = database.upgrade(move |so_far| {
            assert_eq!(so_far.splits + so_far.splits_left, SPLITS);
            counted.fetch_add(1, Ordering::Relaxed);
        });
        assert_eq!((done.await.unwrap().splits, steps.load(Ordering::Relaxed)), (SPLITS, 8));
        database.vacuum(&VacuumOptions::new().retain(Duration::ZERO)).await.unwrap();
        assert_eq!(check_whole(&database).await, 0);
        for table in &TABLES[1..5] {
            assert_eq!(selected(table).await, (1, false), "{table}");
        }
        let kept = database.history().await.unwrap().into_iter().take(history.len());
        assert!(kept.map(|it| it.action).eq(history.into_iter().map(|it| it.action)));
        assert!(
            scratch.objects_of_kind("sealed").iter().all(|it| std::fs::read(it).unwrap()[7] == 2)
        );
        assert!(scratch.run(&["upgrade", "db"]).succeeded().err.contains("in the newest format"));
    }
}

#[tokio::test]
async fn a_table_can_have_splits_of_both_formats() {
    let scratch = every_type();
    let database = scratch.open().await;
    rows(
        &database,
        &format!("INSERT INTO t_ope (id, int4) VALUES (8, -7), (9, -8); {ALWAYS_SELECT}"),
    )
    .await;
    assert_eq!(
        rows(&database, "SELECT id FROM t_ope WHERE int4 = -7 ORDER BY 1").await,
        ["2", "8"]
    );
    assert_eq!(rows(&database, "SELECT min(int4), max(int4) FROM t_ope").await, ["-8|2147483647"]);
}

#[tokio::test]
async fn an_altered_split_of_format_1_is_neither_read_nor_upgraded() {
    let scratch = every_type();
    let database = scratch.open().await;
    let mut splits = scratch.objects_of_kind("sealed").into_iter();
    let long = splits.find(|it| it.metadata().unwrap().len() > 70_000).unwrap();
    let whole = std::fs::read(&long).unwrap();
    let flipped =
        [3, 100, 70_000].map(|at| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat());
    for altered in flipped {
        std::fs::write(&long, altered).unwrap();
        refused(database.sql("SELECT sum(n) FROM long").await, ErrorKind::Integrity, ".sealed: ");
        refused(database.upgrade(drop).await, ErrorKind::Integrity, "is altered");
    }
    std::fs::write(&long, [&whole[..], &[0]].concat()).unwrap();
    refused(database.upgrade(drop).await, ErrorKind::Integrity, "is altered");
}

/// Some of them end in a keyword index.
#[tokio::test]
async fn verify_reads_each_split_of_format_1_to_its_end() {
    let scratch = every_type();
    for object in scratch.objects_of_kind("sealed") {
        let mut altered = std::fs::read(&object).unwrap();
        *altered.last_mut().unwrap() ^= 1;
        std::fs::write(object, altered).unwrap();
    }
    let damage = scratch.open().await.verify().await.unwrap_err().to_string();
    assert_eq!(damage.matches("is altered").count() as u64, SPLITS);
}

/// From one call on, none reaches the store, as if the process had died there.
#[tokio::test]
async fn it_can_be_cut_short_at_every_call() {
    for turn in 0.. {
        let (scratch, host) = (format_1(), TestHost::default());
        let options = scratch.options(Placement::Client).passphrase(super::RECOVERY_KEY);
        let database =
            Database::open(scratch.store(), &host.install(options.clone())).await.unwrap();
        let mut calls = 0..;
        host.cheat(move |message| {
            // A call that changes nothing leaves what the next one does.
            if let Message::Before(Call::Create(_) | Call::Delete, answer) = message
                && calls.next() >= Some(turn)
            {
                *answer = Err(Fault::unavailable("the store failed"));
            }
        });
        let outcome = database.upgrade(drop).await;
        let database = Database::open(scratch.store(), &options).await.unwrap();
        for _ in 0..2 {
            assert_eq!(database.verify().await.unwrap().rows, 9, "call {turn}");
            assert_eq!(rows(&database, "SELECT * FROM people ORDER BY id").await, super::PEOPLE);
            database.upgrade(drop).await.unwrap();
        }
        if outcome.is_ok() {
            return assert!(turn > 10);
        }
    }
}

#[tokio::test]
async fn it_survives_being_killed() {
    let (scratch, mut kills) = (every_type(), 0);
    let newest = || scratch.manifests().pop();
    loop {
        let (before, mut child) =
            (newest(), scratch.command(&["upgrade", "db"]).stderr(Stdio::null()).spawn().unwrap());
        let start = Instant::now();
        while newest() == before && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        // Somewhere in the next commit.
        std::thread::sleep(start.elapsed().mul_f64(rand::random_range(0.0..0.05)));
        child.kill().unwrap();
        kills += usize::from(child.wait().unwrap().code().is_none());
        if check_whole(&scratch.open().await).await == 0 {
            return assert!(kills > 0);
        }
    }
}
