//! `CLUSTER BY`: how rows are sorted, what a scan then fetches, and when `advise` suggests it.

use serde_json::{Value, json};

use crate::support::{Scratch, rows};

const SHUFFLED: &str = "SELECT nullif(v * 7919 % 100, 50) AS day, v, md5(v::TEXT) AS note FROM range(100000) r(v) ORDER BY v";

#[tokio::test]
async fn each_write_sorts_and_equal_keys_keep_their_order() {
    let scratch = Scratch::new();
    let setup = "CREATE TABLE t (name TEXT, n INT) CLUSTER BY (name);
        INSERT INTO t VALUES ('one long name b', 3), (NULL, 0), ('one long name a', 9), ('one long name b', 1)";
    let database = scratch.create_with(100, setup).await;
    let order =
        async |script: &str| rows(&database, &format!("{script}; SELECT n FROM t")).await.concat();
    assert_eq!(order("SELECT 1").await, "9310");
    assert_eq!(order("UPDATE t SET name = 'a' WHERE n = 1").await, "1930");
    assert_eq!(order("ALTER TABLE t CLUSTER BY (n)").await, "1930");
    database.compact(None).await.unwrap();
    assert_eq!(order("SELECT 1").await, "0139");

    let objects = scratch.objects();
    database.compact(None).await.unwrap();
    assert_eq!(scratch.objects(), objects);
}

#[tokio::test]
async fn a_filter_or_a_joins_keys_fetch_only_their_blocks() {
    // The smaller limit sorts in several runs.
    for (limit, percent) in [("2G", 20), ("8M", 70)] {
        let scratch = Scratch::new();
        let setup = format!(
            "SET veilql.cache = false; SET veilql.memory_limit = '{limit}';
            CREATE TABLE t (day BIGINT, v BIGINT, note TEXT) CLUSTER BY (day); INSERT INTO t {SHUFFLED};
            CREATE TABLE days AS SELECT d, d % 90 AS rest FROM range(80) r(d)"
        );
        let database = scratch.create_with(50_000, &setup).await;
        let fetched = async |rest: &str, count: &str| {
            let query = format!("SELECT count(note) FROM t {rest}");
            assert_eq!(rows(&database, &query).await, [count]);
            database.sql(&query).await.unwrap().receipt.bytes_to_client
        };
        let all = fetched("WHERE v >= 0", "100000").await;
        for rest in ["WHERE day = 20", "WHERE day IS NULL", "JOIN days ON day = d WHERE rest = 70"]
        {
            assert!(fetched(rest, "1000").await * 100 < all * percent, "{limit}: {rest}");
        }
    }
}

#[test]
fn advise_suggests_it_only_where_it_spares_reads() {
    let scratch = Scratch::new();
    let row = |it: u64| {
        format!("{},{it},{:x}\n", it * 7919 % 100, it.wrapping_mul(0x9e37_79b9_7f4a_7c15))
    };
    scratch.write("t.csv", format!("day,v,note\n{}", String::from_iter((0..40_000).map(row))));
    let advise = |queries: &str, format| {
        scratch.write("queries.sql", queries);
        let policy = ["--policy", "no det, no ope"];
        let arguments = ["advise", "t.csv", "--queries", "queries.sql", "--format", format];
        scratch.run(&[&arguments[..], &policy].concat()).succeeded().out
    };
    let clusterings = |queries| {
        serde_json::from_str::<Value>(&advise(queries, "json")).unwrap()["clusterings"].clone()
    };
    assert_eq!(clusterings("SELECT max(note) FROM t WHERE day > 0"), json!([]));

    let sql = advise(
        "SELECT max(note) FROM t WHERE day < 9; SELECT min(v) FROM t WHERE day = 3 AND v > 5",
        "sql",
    );
    assert!(sql.contains("--   ALTER TABLE t CLUSTER BY (day);\n-- The host would learn"), "{sql}");
    assert!(sql.contains("With this, query 1, 2 would fetch"), "{sql}");
}
