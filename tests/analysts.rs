//! What DuckDB's conveniences need of the engine. `dialect/tests/sql` has their rows.

use veilql::{ErrorKind, Integrity, Placement};

use crate::support::{MARK, Message, Scratch, TRUST_HOST, cells, leak, refused, rows};

const SETUP: &str = "CREATE TABLE t (k INT ENCRYPTED WITH DET, s TEXT PLAIN, n INT);
    INSERT INTO t VALUES (1, 'a', 10), (2, 'b', 20)";

#[tokio::test]
async fn a_column_is_headed_by_what_was_typed() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    for (query, headings) in [
        ("SELECT 2 + 3, sum(n), max(t.k)::TEXT, 0, 0 FROM t", "2 + 3|sum(n)|max(t.k)::TEXT|0|0"),
        ("SELECT n, * FROM t", "n|k|s|n"),
        ("SELECT k, t.k, n AS k FROM t UNION SELECT 1, 1, 1", "k|k|k"),
        ("SELECT x.k FROM (SELECT a.k, b.* FROM t a, (SELECT 1 AS j) b) x", "k"),
        ("PIVOT t ON k USING sum(n), count(*) AS c", "s|1_sum(n)|1_c|2_sum(n)|2_c"),
    ] {
        let schema = database.sql(query).await.unwrap().schema.unwrap();
        assert_eq!(
            Vec::from_iter(schema.fields().iter().map(|it| it.name().as_str())).join("|"),
            headings
        );
    }
}

#[tokio::test]
async fn an_error_has_its_place_and_sqls_words() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    for (query, message) in [
        ("SELECT k, sum(s) FROM t", "sum takes numbers or intervals, not TEXT (line 1, column 11)"),
        ("SELECT year(1, 2)", "year takes (x) (line 1, column 8)"),
        ("SELECT\n  age(k, s) FROM t", "age does not take (INT, TEXT) (line 2, column 3)"),
    ] {
        assert_eq!(database.sql(query).await.unwrap_err().to_string(), message);
    }
}

#[tokio::test]
async fn a_merges_star_goes_by_position_unless_the_names_say_otherwise() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    let merge = |columns| {
        format!(
            "SET veilql.allow_weakening = true;
            MERGE INTO t USING (VALUES (2, 'c', 21), (3, 'd', 30)) u({columns}) ON t.s = 'b' AND u.s = 'c'
            WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        )
    };
    let swapped = merge("n, s, k");
    refused(
        database.sql(swapped.split_once(';').unwrap().1).await,
        ErrorKind::Invalid,
        "goes by position",
    );
    rows(&database, &merge("id, s, amount")).await;
    assert_eq!(rows(&database, "FROM t ORDER BY ALL").await, ["1|a|10", "2|c|21", "3|d|30"]);
}

#[tokio::test]
async fn a_pivot_is_verified_only_if_its_values_are() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    rows(&database, TRUST_HOST).await;
    let pivot = "PIVOT (SELECT k, n FROM t) ON k USING sum(n)";
    let output = database.sql(pivot).await.unwrap();
    assert_eq!(
        (cells(&output.batches), output.receipt.integrity),
        (vec![vec!["10".into(), "20".into()]], Integrity::HostComputed)
    );
    rows(&database, "SET veilql.integrity = 'strict'").await;
    assert_eq!(database.sql(pivot).await.unwrap().receipt.integrity, Integrity::Verified);
    refused(database.sql(&format!("EXPLAIN {pivot}")).await, ErrorKind::Invalid, "list its values");
}

#[tokio::test]
async fn the_key_of_hmac_stays_from_the_host_even_for_a_plain_column() {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(Placement::Client).await;
    rows(&database, &format!("{SETUP}; {TRUST_HOST}")).await;
    for (function, is_sent) in
        [("concat(s, 'KEY')", true), ("encode(hmac(s, 'KEY', 'sha256'), 'hex')", false)]
    {
        let (note, noted) = std::sync::mpsc::channel();
        host.cheat(move |message| {
            if let Message::Plan(bytes) = message {
                note.send(leak(bytes).is_some()).unwrap();
            }
        });
        let test = function.replace("KEY", MARK);
        assert_eq!(
            rows(&database, &format!("SELECT s FROM t WHERE {test} > '0' ORDER BY k LIMIT 1"))
                .await,
            ["a"]
        );
        assert_eq!(noted.try_iter().any(|it| it), is_sent, "{function}");
    }
}

#[tokio::test]
async fn a_sample_of_a_join_is_not_taken_from_its_last_table() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    for tables in ["t CROSS JOIN t u", "t, t u"] {
        let outcome = database.sql(&format!("SELECT 1 FROM {tables} USING SAMPLE 1")).await;
        refused(outcome, ErrorKind::Invalid, "syntax error");
    }
}
