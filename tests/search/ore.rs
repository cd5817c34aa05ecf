//! ORE columns: their answers, and what the host sees of a comparison.

use std::collections::HashSet;

use arrow::array::AsArray;
use veilql::{Database, Integrity, Rotation};
use veilql_protocol::name::ObjectName;

use super::as_scanned;
use crate::support::{ALWAYS_SELECT, Call, Scratch, TRUST_HOST, rows};

const SETUP: &str = "
    CREATE TABLE t (n INT ENCRYPTED WITH ORE, k INT ENCRYPTED WITH DET(d))
        AS SELECT nullif(value % 100, 99) - 50, value % 4 FROM generate_series(1, 1000);
    CREATE TABLE u (k INT ENCRYPTED WITH DET(d), m DATE ENCRYPTED WITH ORE)
        AS VALUES (1, DATE '2024-02-29'), (2, DATE '1969-12-31');
    CREATE TABLE sealed AS SELECT * FROM t";

const SELECTED: &str = "filter: counted and rechecked";

/// The host's operators but the scan, and how many rows it sends.
async fn hosted(database: &Database, query: &str) -> (String, u64) {
    let (_, mut receipt) = as_scanned(database, query).await;
    receipt.host_operators.retain(|operator| operator != "scan");
    (receipt.host_operators.join(" "), receipt.rows_to_trusted_stage)
}

#[tokio::test]
async fn the_host_compares_with_constants_and_does_nothing_else() {
    let scratch = Scratch::new();
    let database = scratch.create_with(300, &format!("{SETUP}; {TRUST_HOST}")).await;
    for (test, sent) in [
        ("n = -1", 10),
        ("n <> -1", 980),
        ("n < -48", 20),
        ("-48.5 >= n", 20),
        ("n BETWEEN -2 AND 2", 50),
        ("n IN (-50, 0, 48, 49, 1000)", 30),
        ("n NOT IN (-50, 0, 48, 49, 1000)", 960),
        ("(n IN (1, 2, 3, 4, NULL)) IS NOT TRUE", 960),
        ("n + k > 0 AND n > 45", 30),
    ] {
        let query = format!("SELECT * FROM t WHERE {test}");
        assert_eq!(hosted(&database, &query).await, ("filter".into(), sent), "{test}");
    }
    for (query, operators) in [
        ("SELECT n, count(*) FROM t WHERE n > 45 GROUP BY n", "filter"),
        ("SELECT n FROM t WHERE n > 45 ORDER BY n LIMIT 3", "filter"),
        ("SELECT k, count(*) FILTER (WHERE n < 0) FROM t GROUP BY k", "aggregate"),
        (
            "SELECT n, m FROM t a LEFT JOIN u ON a.k = u.k WHERE n = 0 OR m < DATE '1970-01-01'",
            "filter join",
        ),
        ("SELECT max(n), count(n), count(DISTINCT n) FROM t WHERE n IS NOT NULL", ""),
        ("SELECT a.n FROM t a JOIN t b ON a.n = b.n LIMIT 0", ""),
        ("SELECT * FROM t WHERE n = k", ""),
    ] {
        assert_eq!(hosted(&database, query).await.0, operators, "{query}");
    }
    let plan = rows(&database, "EXPLAIN SELECT k FROM t WHERE n < 7").await.remove(0);
    assert!(plan.contains("Filter: ORE(t.n) < <token>"), "{plan}");
    for setting in ["host_filters = false", "integrity = 'strict'"] {
        let database = scratch.open().await;
        rows(&database, &format!("{TRUST_HOST}; SET veilql.{setting}")).await;
        let (_, receipt) = as_scanned(&database, "SELECT * FROM t WHERE n < 0").await;
        assert_eq!(receipt.integrity, Integrity::Verified);
    }
}

#[tokio::test]
async fn equal_values_and_nulls_are_stored_as_different_ciphertexts_of_one_size() {
    let scratch = Scratch::new();
    let script = "CREATE TABLE t (n INT ENCRYPTED WITH ORE) AS SELECT nullif(value % 2, 0) FROM generate_series(1, 200)";
    scratch.create_with(200, script).await;
    let batch = scratch.stored_tokens().remove(0);
    let stored: HashSet<_> = batch.column(0).as_binary_view().iter().flatten().collect();
    assert!(stored.len() == 200 && stored.iter().all(|ciphertext| ciphertext.len() == 272));
}

#[tokio::test]
async fn the_host_goes_on_comparing_during_a_rotation_and_after_writes() {
    let scratch = Scratch::new();
    let reader = scratch.create_with(100, &format!("{SETUP}; {ALWAYS_SELECT}")).await;
    let query = "SELECT * FROM t WHERE n BETWEEN -2 AND 2";
    let (rotator, host) = scratch.open_watched().await;
    // Four splits move in each commit, so some are then under the old key and some under the new.
    let stored = std::sync::atomic::AtomicUsize::new(0);
    let pause = host.pause_before(move |call| {
        matches!(call, Call::Create(ObjectName::Sealed(_)))
            && stored.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 5
    });
    let rotation = Rotation::Column("t".into(), "n".into());
    let (rotated, meanwhile) =
        pause.between(rotator.rotate_keys(&rotation), hosted(&reader, query)).await;
    assert_eq!((rotated.unwrap().splits, meanwhile), (10, (SELECTED.into(), 50)));

    for table in ["t", "sealed"] {
        rows(
            &reader,
            &format!("UPDATE {table} SET n = 0 WHERE n = 40; DELETE FROM {table} WHERE n < -1"),
        )
        .await;
    }
    reader.compact(None).await.unwrap();
    assert_eq!(hosted(&reader, query).await, (SELECTED.into(), 50));
}
