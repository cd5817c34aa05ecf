//! Queries that are larger than the trusted stage's memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use veilql::{Database, ErrorKind, Placement};
use veilql_protocol::stage::Request;

use crate::support::{Message, PLACEMENTS, Scratch, Server, cells, rows};

/// About 100 MB once it is opened.
const SETUP: &str = "
    CREATE TABLE t (id BIGINT ENCRYPTED WITH DET, text TEXT);
    INSERT INTO t SELECT value, 'zq9x secret ' || (value * 7919 % 400000) || repeat('.', 220) FROM generate_series(1, 400000);
    SET veilql.memory_limit = '32M'";
const SORT: &str =
    "SELECT max(place) FROM (SELECT row_number() OVER (ORDER BY text) AS place FROM t)";

#[tokio::test]
async fn sorts_aggregates_and_joins_spill_sealed_frames() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let (database, host) = scratch.create_watched(placement).await;
        rows(&database, SETUP).await;
        for query in [
            SORT,
            "SELECT sum(n) FROM (SELECT text, count(*) AS n FROM t GROUP BY text)",
            "SELECT count(*) FROM t a JOIN t b ON a.text = b.text WHERE a.id IS NOT NULL",
        ] {
            let output =
                database.sql(query).await.unwrap_or_else(|error| panic!("{query}: {error}"));
            assert_eq!(cells(&output.batches), [["400000"]], "{query}");
            assert!(output.receipt.bytes_spilled > 32 << 20, "{query}");
            assert!(!String::from_utf8_lossy(&host.take_seen()).contains("zq9x secret"), "{query}");
        }
    }
}

#[tokio::test]
async fn a_window_holds_no_more_than_its_partition() {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(Placement::Client).await;
    rows(&database, &SETUP.replace("400000", "100000").replace("32M", "16M")).await;
    let jobs = Arc::new(AtomicU32::new(0));
    let counted = jobs.clone();
    host.cheat(move |message| {
        _ = counted.fetch_add(matches!(message, Message::Job(_)).into(), Ordering::Relaxed)
    });
    let over = |window| {
        format!("SELECT count(*) FROM (SELECT text, {window} AS other FROM t) WHERE other >= text")
    };
    assert_eq!(rows(&database, &over("lead(text) OVER (ORDER BY text)")).await, ["99999"]);
    assert_eq!(jobs.load(Ordering::Relaxed), 2);
    assert_eq!(rows(&database, &over("max(text) OVER (PARTITION BY id % 500)")).await, ["100000"]);
    assert_eq!(
        database.sql(&over("max(text) OVER ()")).await.unwrap_err().kind(),
        ErrorKind::Memory
    );
}

#[tokio::test]
async fn a_sort_spills_when_the_host_is_a_server() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let server = Server::start(&scratch, &["--enclave", "emulated"]);
        // With one partition, the job's own task does the spilling.
        let options = scratch.options(placement).danger_trust_emulated().threads(1);
        let database = Database::create(&server.url, &options).await.unwrap();
        rows(&database, &SETUP.replace("400000", "100000").replace("32M", "16M")).await;
        let output = database.sql(SORT).await.unwrap();
        assert_eq!(cells(&output.batches), [["100000"]]);
        assert!(output.receipt.bytes_spilled > 0);
    }
}

#[tokio::test]
async fn a_replayed_spill_frame_and_a_query_that_cannot_fit_both_fail() {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(Placement::Client).await;
    rows(&database, SETUP).await;

    let error = database.sql("SELECT length(string_agg(text, '')) FROM t").await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Memory
            && error.to_string().contains("veilql.memory_limit, 32 MiB"),
        "{error}"
    );

    let mut first = None;
    host.cheat(move |message| {
        if let Message::Reply(Request::Unspill { .. }, frame) = message {
            *frame = first.get_or_insert_with(|| frame.clone()).clone();
        }
    });
    assert_eq!(database.sql(SORT).await.unwrap_err().kind(), ErrorKind::Integrity);
}

/// DataFusion can deadlock once a repartitioning has spilled, so none may.
#[tokio::test]
async fn rows_that_pile_up_between_partitions_make_the_query_run_again() {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(Placement::Client).await;
    let setup = "
        CREATE TABLE t (text TEXT);
        INSERT INTO t SELECT value || repeat('.', 200) FROM generate_series(1, 20000);
        SET veilql.memory_limit = '1M'";
    rows(&database, setup).await;
    let jobs = Arc::new(AtomicU32::new(0));
    let counted = jobs.clone();
    host.cheat(move |message| match message {
        Message::Job(_) => _ = counted.fetch_add(1, Ordering::Relaxed),
        Message::Reply(Request::Spill { .. }, _) => panic!("a batch was spilled"),
        _ => {}
    });
    assert_eq!(rows(&database, "SELECT count(*) FROM t WHERE text LIKE '%7.%'").await, ["2000"]);
    assert_eq!(jobs.load(Ordering::Relaxed), 2);
}
