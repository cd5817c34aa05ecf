//! KEYWORDS columns: their answers, and what the host sees of a search.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use veilql::{Database, ErrorKind, Integrity, Rotation};
use veilql_protocol::stage::Request;

use super::as_scanned;
use crate::support::{Message, Reader, Scratch, refused, rows};

const SETUP: &str = "
    CREATE TABLE t (id INT ENCRYPTED WITH KEYWORDS, body TEXT ENCRYPTED WITH KEYWORDS, k INT ENCRYPTED WITH DET)
        AS SELECT value, concat('all w', value % 10, ' r', value % 200), value % 3 FROM generate_series(1, 1000);
    CREATE TABLE sealed AS SELECT * FROM t";

/// How many rows pass, and how many the trusted stage reads to find them.
async fn search(database: &Database, test: &str) -> (u64, u64) {
    let (found, receipt) = as_scanned(database, &format!("SELECT * FROM t WHERE {test}")).await;
    assert_eq!(receipt.integrity, Integrity::Verified, "{test}");
    (found, receipt.rows_to_trusted_stage)
}

#[tokio::test]
async fn a_search_starts_from_its_rarest_keyword() {
    let scratch = Scratch::new();
    let database = scratch.create_with(400, SETUP).await;
    for (test, expected) in [
        ("matches(body, 'all')", (1000, 1000)),
        ("matches(body, 'all w7')", (100, 100)),
        ("matches(body, 'w7 r17 all')", (5, 5)),
        ("matches(body, 'w7 r18')", (0, 5)),
        ("matches(body, 'all') AND id IN (7, 8, 9) AND k = 1", (1, 3)),
        ("matches(body, 'r17') OR id = 17 OR id = 18", (6, 6)),
        ("id IN (1, 2, 3, 401, 5000, NULL)", (4, 4)),
        ("id = 7.0 OR id = 7.5 OR id = 3000000000", (1, 1)),
        ("CAST(id AS DECIMAL(20,2)) = 7 OR CAST(id AS DECIMAL(20,2)) = 8.5", (1, 1)),
        ("body = 'all w7 r17'", (5, 5)),
        ("matches(body, 'r17') IS TRUE", (5, 5)),
        ("matches(body, 'all') AND id IN (7, 407, 807) AND id < 400", (1, 3)),
        // The index cannot find all that these pass.
        ("matches(body, 'r17') OR k + id = 0", (5, 1000)),
        ("NOT matches(body, 'w7')", (900, 1000)),
        ("matches(upper(body), 'r17')", (5, 1000)),
    ] {
        assert_eq!(search(&database, test).await, expected, "{test}");
    }
    let absent = database.sql("SELECT * FROM t WHERE matches(body, 'all none')").await.unwrap();
    assert_eq!((absent.receipt.splits_pruned, absent.receipt.splits_read), (3, 0));
    // Each of four cells in each split may lie in two leaves, and comes with some nodes.
    assert!(absent.receipt.bytes_to_client <= 3 * 4 * (2 * 2048 + 256));

    let nested = (0..200).fold("id = 0".to_owned(), |inner, n| format!("{inner} OR id = {n}"));
    assert_eq!(search(&database, &nested).await, (199, 199));
    for (count, read) in [(1024, 1), (1025, 1000)] {
        let listed = Vec::from_iter((1..count).map(|n| format!("'none{n}'"))).join(", ");
        let test = format!("id = 1 OR body IN ({listed})");
        assert_eq!(search(&database, &test).await, (1, read));
    }
    let view = "CREATE VIEW v AS SELECT body AS words FROM t; SET veilql.integrity = 'strict'";
    rows(&database, view).await;
    let viewed = database.sql("SELECT * FROM v x WHERE matches(x.words, 'r17')").await.unwrap();
    assert_eq!(viewed.receipt.rows_to_trusted_stage, 5);
    rows(&database, "SET veilql.pruning = false").await;
    assert_eq!(search(&database, "matches(body, 'r17')").await, (5, 1000));
}

#[tokio::test]
async fn the_index_follows_every_change() {
    let scratch = Scratch::new();
    let database = scratch.create_with(400, SETUP).await;
    let expect = async |new, old| {
        assert_eq!(search(&database, "matches(body, 'new')").await, (new, new));
        assert_eq!(search(&database, "matches(body, 'r17')").await, (old, old));
        database.verify().await.unwrap();
    };
    for (change, new, old) in [
        ("INSERT INTO @ VALUES (2000, 'new r17', 0), (2001, NULL, 0)", 1, 6),
        ("UPDATE @ SET body = 'New' WHERE matches(body, 'r17') AND id BETWEEN 400 AND 700", 3, 4),
        ("DELETE FROM @ WHERE id IN (1, 2, 417, 817)", 2, 3),
        ("DELETE FROM @ WHERE matches(body, 'all') AND id > 300", 2, 3),
        (
            "MERGE INTO @ USING (VALUES (17), (3000)) s(n) ON id = n
                WHEN MATCHED THEN UPDATE SET body = 'new' WHEN NOT MATCHED THEN INSERT (id, body) VALUES (n, 'new')",
            4,
            2,
        ),
    ] {
        rows(&database, &["t", "sealed"].map(|table| change.replace('@', table)).join(";")).await;
        expect(new, old).await;
    }
    let compacted = database.compact(Some("t")).await.unwrap();
    assert!(compacted.splits_after < compacted.splits_before);
    expect(4, 2).await;
    for rotation in [Rotation::Column("t".into(), "body".into()), Rotation::Everything] {
        assert!(database.rotate_keys(&rotation).await.unwrap().splits > 0);
        expect(4, 2).await;
    }
    rows(&database, "ALTER TABLE t ALTER body SET SEALED").await;
    assert!(search(&database, "matches(body, 'new')").await.1 > 250);
    rows(&database, "ALTER TABLE t ALTER body SET ENCRYPTED WITH KEYWORDS").await;
    expect(4, 2).await;
    let created = rows(&database, "SHOW CREATE TABLE t").await.concat();
    assert!(created.contains("body TEXT ENCRYPTED WITH KEYWORDS"), "{created}");
}

#[tokio::test]
async fn splits_of_the_same_rows_share_nothing_that_a_search_shows() {
    let scratch = Scratch::new();
    let insert =
        "INSERT INTO t SELECT concat('w', value % 20, ' r', value) FROM generate_series(1, 2000)";
    let script = format!("CREATE TABLE t (body TEXT ENCRYPTED WITH KEYWORDS); {insert}; {insert}");
    scratch.create_with(2000, &script).await;
    let (database, host) = scratch.open_watched().await;
    let reads = Arc::new(Mutex::new(BTreeMap::<_, Vec<_>>::new()));
    let noted = reads.clone();
    host.cheat(move |message| {
        if let Message::Ask(Request::Read { split, ranges }) = message {
            noted.lock().unwrap().entry(*split).or_default().push(ranges.clone());
        }
    });
    assert_eq!(rows(&database, "SELECT count(*) FROM t WHERE matches(body, 'w3')").await, ["200"]);
    let reads: Vec<_> = reads.lock().unwrap().values().cloned().collect();
    // The dictionary's buckets, the blocks, and then the same footer and column.
    assert!(reads[0][..2] != reads[1][..2] && reads[0][2..] == reads[1][2..]);
}

#[tokio::test]
async fn stored_size_shows_only_the_classes_of_keywords_and_blocks() {
    let mut sizes = Vec::new();
    for value in ["value % 40", "CASE WHEN value < 40 THEN value ELSE 0 END", "value"] {
        let scratch = Scratch::new();
        let script = format!(
            "CREATE TABLE t (n INT ENCRYPTED WITH KEYWORDS) WITH (compression = false)
                AS SELECT {value} FROM generate_series(1, 2000)"
        );
        scratch.create_with(2000, &script).await;
        assert!(scratch.objects_of_kind("tokens").is_empty());
        sizes.push(scratch.objects_of_kind("sealed")[0].metadata().unwrap().len());
    }
    assert!(sizes[0] == sizes[1] && sizes[1] < sizes[2], "{sizes:?}");
}

#[tokio::test]
async fn an_index_of_another_unicode_version_is_passed_over_until_a_rotation() {
    let scratch = Scratch::new();
    scratch.create_with(400, SETUP).await;
    let reader = Reader::of(&scratch);
    let mut manifest = reader.manifest();
    let index = Arc::make_mut(&mut manifest.tables[0].splits[0]).columns[1].index.as_mut().unwrap();
    index.word_rules = Some("others".into());
    reader.replace(&scratch, &manifest);

    let database = scratch.open().await;
    assert_eq!(search(&database, "matches(body, 'r17')").await, (5, 400 + 3));
    assert_eq!(search(&database, "matches(body, 'r17') OR id = 1").await, (6, 400 + 3));
    assert_eq!(search(&database, "matches(body, 'r17') AND id = 17").await, (1, 1));
    database.rotate_keys(&Rotation::Column("t".into(), "body".into())).await.unwrap();
    assert_eq!(search(&database, "matches(body, 'r17')").await, (5, 5));
}

#[tokio::test]
async fn what_cannot_be_protected_so_is_refused() {
    let scratch = Scratch::new();
    let database = scratch.create_with(400, SETUP).await;
    let others = "CREATE TABLE others (n INT ENCRYPTED WITH ORE, name TEXT ENCRYPTED WITH DET);
        CREATE TABLE stronger (k INT ENCRYPTED WITH KEYWORDS) AS SELECT k FROM t";
    rows(&database, others).await;
    for (column, reason) in [
        ("INT[] ENCRYPTED WITH KEYWORDS", "leave it SEALED"),
        ("TEXT ENCRYPTED WITH ORE", "would show the length"),
        ("INT ENCRYPTED WITH ORE(d)", "only DET and OPE take a domain"),
        ("TEXT ENCRYPTED WITH KEYWORDS LOWER", "only DET and OPE take a domain or LOWER"),
        ("TEXT ENCRYPTED WITH KEYWORDS) AS (SELECT body FROM sealed", "allow_weakening"),
        ("INT ENCRYPTED WITH ORE) AS (SELECT k FROM t", "allow_weakening"),
        ("INT ENCRYPTED WITH DET) AS (SELECT id FROM t", "allow_weakening"),
        ("INT ENCRYPTED WITH KEYWORDS) AS (SELECT n FROM others", "allow_weakening"),
        ("TEXT ENCRYPTED WITH KEYWORDS) AS (SELECT name FROM others", "allow_weakening"),
        ("TEXT ENCRYPTED WITH KEYWORDS) AS (SELECT repeat('a', 17000000)", "limit of 16 MiB"),
        ("TEXT KEYWORDS", "write ENCRYPTED WITH KEYWORDS"),
    ] {
        refused(
            database.sql(&format!("CREATE TABLE u (x {column})")).await,
            ErrorKind::Invalid,
            reason,
        );
    }
}
