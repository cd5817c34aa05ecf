//! What the host learns of SEALED values from the bytes that are read and written.

use veilql::{Database, ErrorKind, Placement};
use veilql_protocol::stage::Request;

use crate::support::{ALWAYS_SELECT, Message, PLACEMENTS, Scratch, TestHost, reads, rows};

async fn twenty_small_splits(database: &Database, clause: &str) {
    rows(database, &format!("CREATE TABLE p (id INT, dx TEXT) {clause}")).await;
    for id in 0..20 {
        rows(database, &format!("INSERT INTO p VALUES ({id}, 'd{}')", id % 5)).await;
    }
}

#[tokio::test]
async fn small_splits_are_all_read_and_all_replaced() {
    for clause in ["", "CLUSTER BY (id, dx)"] {
        let scratch = Scratch::new();
        let (database, host) = scratch.create_watched(Placement::Client).await;
        twenty_small_splits(&database, clause).await;
        let matching = async |test| {
            reads(&database, &host, &format!("SELECT id, dx FROM p WHERE {test}")).await
        };
        let all = matching("true").await;
        for test in ["dx = 'd3'", "dx = 'none'", "id < 3", "dx IS NULL"] {
            assert_eq!(matching(test).await, all, "{test}");
        }

        for write in ["DELETE FROM p WHERE dx = 'd3'", "UPDATE p SET id = 0 WHERE dx = 'd3'"] {
            let copy = scratch.copy();
            let database = copy.open().await;
            assert_eq!(database.sql(write).await.unwrap().rows_written, Some(4));
            assert_eq!(database.sql("SELECT dx FROM p").await.unwrap().receipt.splits_read, 1);
        }
    }
}

/// Its values are in order, so statistics could skip most of its splits and pages.
const LARGE: &str = "
    CREATE TABLE t AS SELECT v, md5(v::TEXT) AS text FROM range(120000) r(v);
    CREATE TABLE wanted AS SELECT v AS w FROM range(3) r(v)";

#[tokio::test]
async fn without_cluster_by_the_same_bytes_are_read_whatever_the_values() {
    let scratch = Scratch::new();
    scratch.create_with(40_000, LARGE).await;
    for placement in PLACEMENTS {
        let host = TestHost::default();
        let options = host.install(scratch.options(placement));
        let database = Database::open(scratch.store(), &options).await.unwrap();
        for query in [
            "SELECT text FROM t WHERE v = @",
            "SELECT max(text) FROM t WHERE v < @",
            "SELECT text FROM t WHERE v >= @ LIMIT 1",
            "SELECT text FROM t WHERE v >= @ ORDER BY v LIMIT 1",
            "SELECT text FROM t JOIN wanted ON v = w + @",
            "SELECT text FROM t JOIN wanted ON v = w WHERE w + 1 > @",
            "SELECT w FROM wanted WHERE EXISTS (SELECT 1 FROM t WHERE v > @ AND text > '0')",
            "SELECT text FROM t WHERE v = (SELECT max(w) + @ FROM wanted)",
        ] {
            let with = async |value| reads(&database, &host, &query.replace('@', value)).await;
            let first = with("0").await;
            assert!(first.len() >= 3, "{query}");
            for value in ["70000", "999999"] {
                assert_eq!(with(value).await, first, "{query}, {value}");
            }
        }
    }
}

/// A top-k that has only NULLs, or a join with an empty side, needs no statistics to rule a split out.
#[tokio::test]
async fn a_filter_that_turns_false_as_the_query_runs_skips_no_read() {
    let scratch = Scratch::new();
    let setup = "CREATE TABLE t (v BIGINT, k BIGINT ENCRYPTED WITH DET) AS SELECT v, v % 2 FROM range(800) r(v)";
    scratch.create_with(100, setup).await;
    rows(&scratch.open().await, "CREATE TABLE wide AS SELECT v AS w FROM range(140000) r(v)").await;
    let (database, host) = scratch.open_watched().await;
    rows(&database, ALWAYS_SELECT).await;
    for query in [
        "SELECT v FROM t ORDER BY nullif(v, @) DESC LIMIT 1",
        "SELECT v FROM t WHERE k = 1 ORDER BY nullif(v, @) DESC LIMIT 1",
        "SELECT v FROM t ORDER BY nullif(v, @) DESC, nullif(v + 1, @ + 1) NULLS FIRST LIMIT 1",
        "SELECT count(*) FROM t JOIN (SELECT w FROM wide WHERE w + @ < 9) ON v = w WHERE k = 1",
    ] {
        let with = async |value| reads(&database, &host, &query.replace('@', value)).await;
        assert_eq!(with("1").await, with("999999").await, "{query}");
    }
}

#[tokio::test]
async fn damage_to_a_split_that_no_row_of_matches_fails_the_query_all_the_same() {
    let (scratch, host) = (Scratch::new(), TestHost::default());
    scratch.create_with(40_000, LARGE).await;
    let options = host.install(scratch.options(Placement::Client));
    let database = Database::open(scratch.store(), &options).await.unwrap();
    let query = "SELECT text FROM t WHERE v < 0";
    let plan = rows(&database, &format!("EXPLAIN ANALYZE {query}")).await.concat();
    assert!(plan.contains("blocks_decoded=0, blocks_skipped=15"), "{plan}");

    host.cheat(|message| {
        if let Message::Reply(Request::Read { .. }, bytes) = message
            && bytes.len() > 100_000
        {
            let mut damaged = bytes.to_vec();
            damaged[50_000] ^= 1;
            *bytes = damaged.into();
        }
    });
    assert_eq!(database.sql(query).await.unwrap_err().kind(), ErrorKind::Integrity);
}

#[tokio::test]
async fn cluster_by_lets_its_columns_alone_skip_splits_and_the_report_says_so() {
    let scratch = Scratch::initialised();
    let lines: String = (0..30_000).map(|it| format!("{it},{it}\n")).collect();
    scratch.write("t.csv", format!("Day,pay\n{lines}"));
    let load = |column| scratch.run(&["load", "db", "t", "t.csv", "--cluster-by", column]);
    load("absent").failed(1, "cannot cluster by absent");
    load("day").succeeded();
    load("pay").failed(1, "cannot change a table's CLUSTER BY");

    let database = scratch.open().await;
    let skips = async |column: &str| {
        let query = format!("SELECT * FROM t WHERE {column} > 40000");
        let report = rows(&database, &format!("EXPLAIN LEAKAGE {query}")).await;
        let is_told =
            report.iter().any(|it| it.starts_with(&format!("t.{column}|stored|CLUSTER BY")));
        let skips = database.sql(&query).await.unwrap().receipt.splits_pruned > 0;
        assert_eq!(is_told, skips, "{report:?}");
        skips
    };
    assert_eq!([skips("day").await, skips("pay").await], [true, false]);
    rows(&database, "ALTER TABLE t CLUSTER BY (pay)").await;
    assert_eq!([skips("day").await, skips("pay").await], [false, true]);
    assert!(rows(&database, "SHOW CREATE TABLE t").await[0].contains(") CLUSTER BY (pay);"));
    rows(&database, "ALTER TABLE t CLUSTER BY NONE").await;
    assert!(!skips("pay").await);
}

#[tokio::test]
async fn a_sort_does_not_fetch_splits_in_the_order_of_their_values() {
    let (scratch, host) = (Scratch::new(), TestHost::default());
    let options = host.install(scratch.options(Placement::Client).threads(1));
    let database = Database::create(scratch.store(), &options).await.unwrap();
    rows(&database, "CREATE TABLE t (v INT)").await;
    for value in [3, 1, 4, 0, 2] {
        rows(&database, &format!("INSERT INTO t VALUES ({value})")).await;
    }
    let fetched = async |query| {
        let (note, noted) = std::sync::mpsc::channel();
        host.cheat(move |message| {
            if let Message::Reply(Request::Read { split, .. }, _) = message {
                note.send(*split).unwrap();
            }
        });
        rows(&database, query).await;
        noted.try_iter().collect::<Vec<_>>()
    };
    let unsorted = fetched("SELECT v FROM t").await;
    assert!(unsorted.len() >= 5);
    assert_eq!(fetched("SELECT v FROM t ORDER BY v").await, unsorted);
    assert_eq!(fetched("SELECT v FROM t ORDER BY v DESC").await, unsorted);
}
