//! What the host selects under default settings, and what that saves. `tamper::selection` has it lie.

use std::sync::{Arc, Mutex};

use veilql::{Database, Integrity, Placement, Receipt};
use veilql_protocol::stage::Request;

use crate::support::{ALWAYS_SELECT, Message, Scratch, Server, cells, rows};

const CHECKED: &str = ": counted and rechecked";

/// Returns the receipt, once the answer is found to be that of a plain scan.
async fn checked(database: &Database, query: &str) -> (Receipt, Receipt) {
    let ours = database.sql(query).await.unwrap();
    rows(database, "SET veilql.integrity = 'strict'").await;
    let scanned = database.sql(query).await.unwrap();
    rows(database, "SET veilql.integrity = 'default'").await;
    assert_eq!(cells(&ours.batches), cells(&scanned.batches), "{query}");
    assert_eq!(ours.receipt.integrity, Integrity::Verified, "{query}");
    (ours.receipt, scanned.receipt)
}

fn operators(receipt: &Receipt) -> String {
    Vec::from_iter(receipt.host_operators.iter().map(|it| it.strip_suffix(CHECKED).unwrap()))
        .join(" ")
}

#[tokio::test]
async fn the_host_is_asked_where_that_pays() {
    let scratch = Scratch::new();
    let setup = "
        CREATE TABLE t (id BIGINT ENCRYPTED WITH DET(k), n INT ENCRYPTED WITH OPE, r SMALLINT ENCRYPTED WITH ORE, note TEXT)
            AS SELECT value, value * 7919 % 60000, value * 7 % 30000, md5(value::TEXT) FROM generate_series(1, 60000);
        CREATE TABLE u (id BIGINT ENCRYPTED WITH DET(k), name TEXT PLAIN)
            AS SELECT value, concat('u', value) FROM generate_series(1, 1000)";
    scratch.create_with(30_000, setup).await;
    let server = Server::start(&scratch, &[]);
    let database = Database::open(&server.url, &scratch.options(Placement::Client)).await.unwrap();
    rows(&database, "SET veilql.cache = false").await;
    for (query, on_host, times_fewer_bytes) in [
        ("* FROM t WHERE id = 31000", "filter", 15),
        ("* FROM t WHERE id = -1", "", 20),
        ("* FROM t WHERE n BETWEEN 10 AND 12 ORDER BY 1", "filter", 8),
        ("* FROM t WHERE n > 5 AND id IN (4, 5) ORDER BY 1", "filter", 8),
        ("note FROM t JOIN u USING (id) WHERE name = 'u7'", "semi-join", 10),
        ("* FROM t ORDER BY n DESC LIMIT 2", "top-k", 10),
        // Its ciphertexts are so large that the stage does better to read the column.
        ("* FROM t WHERE r = 9 ORDER BY 1", "", 5),
    ] {
        let (ours, scanned) = checked(&database, &format!("SELECT {query}")).await;
        assert_eq!(operators(&ours), on_host, "{query}");
        let bytes = [ours.bytes_to_client, scanned.bytes_to_client];
        assert!(bytes[0] * times_fewer_bytes < bytes[1], "{query}: {bytes:?}");
    }
    let (ours, scanned) = checked(&database, "SELECT max(note) FROM t WHERE n > 1000").await;
    assert!(
        ours.host_operators.is_empty() && ours.bytes_to_client < scanned.bytes_to_client * 21 / 20
    );

    rows(&database, "SET veilql.cache = true; SET veilql.integrity = 'default'; SELECT * FROM t")
        .await;
    let cached = database.sql("SELECT * FROM t WHERE id = 31000").await.unwrap().receipt;
    assert_eq!((operators(&cached).as_str(), cached.splits_pruned), ("", 1));
}

#[tokio::test]
async fn no_row_that_matters_is_left_out() {
    let long = "x".repeat(64);
    for scheme in ["ENCRYPTED WITH OPE", "PLAIN"] {
        let scratch = Scratch::new();
        let domain = if scheme == "PLAIN" { "" } else { "(k)" };
        let setup = format!(
            "CREATE TABLE t (k INT {scheme}{domain}, s TEXT {scheme}, f DOUBLE {scheme}, id INT);
            INSERT INTO t VALUES (1, '{long}b', 1, 1), (1, '{long}a', 'NaN', 2), (NULL, '', '-NaN', 3), (2, NULL, -0.0, 4),
                (3, 'x', NULL, 5), (NULL, '{long}c', '-inf', 6), (3, 'y', -'NaN'::DOUBLE, 7), (-4, '{long}', 0, 8);
            CREATE TABLE u (k BIGINT {scheme}{domain}, s TEXT {scheme}) AS VALUES (1, 'a'), (NULL, 'a'), (3, 'b'), (9, 'a');
            {ALWAYS_SELECT}"
        );
        let database = scratch.create_with(3, &setup).await;
        for (query, expected, on_host) in [
            ("id FROM t WHERE k NOT IN (1, 3, 5, 7) ORDER BY 1", "4 8", "filter"),
            ("id FROM t WHERE k IS NULL OR k > 2.5 ORDER BY 1", "3 5 6 7", "filter"),
            ("id FROM t WHERE k = 1 OR id = 4 ORDER BY 1", "1 2 4", ""),
            ("id FROM t WHERE k = 2 OR s = 'y' ORDER BY 1", "4 7", "filter"),
            ("id FROM t WHERE f > 0.5 ORDER BY 1", "1 2 3 7", "filter"),
            ("id FROM t WHERE f < 0.5 ORDER BY 1", "4 6 8", "filter"),
            ("id FROM t WHERE s > 'x' AND s < 'y' ORDER BY 1", "1 2 6 8", "filter"),
            (&format!("id FROM t WHERE s > '{long}a' ORDER BY 1"), "1 6 7", ""),
            ("id FROM t ORDER BY s LIMIT 4", "3 5 8 2", "top-k"),
            ("id FROM t ORDER BY s DESC NULLS LAST LIMIT 2", "7 6", "top-k"),
            ("id FROM t ORDER BY k NULLS FIRST, id DESC LIMIT 1", "6", "top-k"),
            ("id FROM t ORDER BY k DESC NULLS FIRST, id DESC LIMIT 2 OFFSET 1", "3 7", "top-k"),
            ("id FROM t ORDER BY k NULLS LAST, id LIMIT 7", "8 1 2 4 5 7 3", ""),
            ("id FROM t WHERE id > 1 AND id < 8 ORDER BY k NULLS LAST LIMIT 1", "2", ""),
            ("min(k), max(s) FROM t", "-4|y", "min-max"),
            ("min(k), count(*) FROM t", "-4|8", ""),
            (
                "id FROM t WHERE k IN (SELECT k FROM u WHERE s = 'a') ORDER BY 1",
                "1 2",
                "filter semi-join",
            ),
            (
                "id FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE s = 'a' AND k = t.k) ORDER BY 1",
                "3 4 5 6 7 8",
                "filter",
            ),
            ("count(*) FROM t LEFT JOIN u ON t.k = u.k AND u.s = 'b'", "8", "filter"),
            (
                "count(*) FROM t JOIN u ON t.k IS NOT DISTINCT FROM u.k WHERE u.s = 'a'",
                "4",
                "filter",
            ),
        ] {
            let query = format!("SELECT {query}");
            assert_eq!(rows(&database, &query).await.join(" "), expected, "{scheme}: {query}");
            assert_eq!(
                operators(&checked(&database, &query).await.0),
                on_host,
                "{scheme}: {query}"
            );
        }
    }
}

#[tokio::test]
async fn the_stage_finds_what_ore_cannot_show_the_host() {
    let scratch = Scratch::new();
    let setup = "CREATE TABLE t (r INT ENCRYPTED WITH ORE, id INT) AS VALUES (5, 1), (NULL, 2), (3, 3), (7, 4)";
    let database = scratch.create_with(2, &format!("{setup}; {ALWAYS_SELECT}")).await;
    for (rest, expected, on_host) in [
        ("WHERE r IS NULL", "2", ""),
        ("WHERE r IS NOT NULL ORDER BY 1", "1 3 4", ""),
        ("WHERE r IS NULL OR r > 5 ORDER BY 1", "2 4", "filter"),
        ("ORDER BY r LIMIT 1", "3", ""),
    ] {
        let query = format!("SELECT id FROM t {rest}");
        assert_eq!(rows(&database, &query).await.join(" "), expected, "{query}");
        let (ours, scanned) = checked(&database, &query).await;
        assert_eq!(operators(&ours), on_host, "{query}");
        assert!(ours.rows_to_trusted_stage < scanned.rows_to_trusted_stage, "{query}");
    }
}

#[tokio::test]
async fn no_sealed_value_steers_a_selection() {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(Placement::Client).await;
    let setup = "
        CREATE TABLE t (k INT ENCRYPTED WITH DET(k), other INT ENCRYPTED WITH DET) AS VALUES (1, 1), (2, 2), (3, 3);
        CREATE TABLE u (k INT ENCRYPTED WITH DET(k), g INT ENCRYPTED WITH DET, secret INT) AS VALUES (1, 0, 5), (2, 0, 6), (3, 1, 7)";
    rows(&database, &format!("{setup}; {ALWAYS_SELECT}")).await;
    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = asked.clone();
    host.cheat(move |message| {
        if let Message::Ask(request @ (Request::Select { .. } | Request::Tokens { .. })) = message {
            noted.lock().unwrap().push(format!("{request:?}"));
        }
    });
    let questions = async |rest: &str| {
        rows(&database, &format!("SELECT count(*) FROM t JOIN u ON {rest}")).await;
        let mut asked = std::mem::take(&mut *asked.lock().unwrap());
        asked.sort();
        asked
    };
    let usual = questions("t.k = u.k WHERE g = 0").await;
    assert_eq!(usual.len(), 3);
    for secret in [5, 6, 9] {
        assert_eq!(questions(&format!("t.k = u.k WHERE g = 0 AND secret = {secret}")).await, usual);
        assert_eq!(questions(&format!("t.k = u.k WHERE secret = {secret}")).await, [""; 0]);
    }
    // These two have different keys, so the host is not to learn which of their values are equal.
    assert_eq!(questions("t.other = u.k WHERE g = 0").await.len(), 1);
}

#[test]
fn an_answer_that_is_not_verified_says_so_in_every_format() {
    let scratch = Scratch::new();
    scratch.run(&["init", "db"]).succeeded();
    scratch.sql("CREATE TABLE t (k INT ENCRYPTED WITH DET) AS VALUES (1), (2)").succeeded();
    for format in ["table", "csv", "json", "jsonl", "line"] {
        for (integrity, says_so) in [("default", false), ("trust-host", true)] {
            let script =
                format!("SET veilql.integrity = '{integrity}'; SELECT k FROM t WHERE k = 1");
            let ran = scratch.run(&["sql", "db", "--format", format, "-c", &script]).succeeded();
            assert_eq!(ran.err.contains("host-computed"), says_so, "{format}: {}", ran.err);
        }
    }
}
