//! Statements and tables that are large, and those that are too large.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchIterator, StringArray};
use veilql::{Database, ErrorKind, LoadOptions, Placement};

use crate::support::{Scratch, Server, cells, refused, rows};

const SETUP: &str = "CREATE TABLE t (k BIGINT ENCRYPTED WITH DET, v BIGINT);
    INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)";

fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (1..=count).map(item).collect::<Vec<_>>().join(separator)
}

fn ors(column: &str, count: usize) -> String {
    let tests = list(count, " OR ", |it| format!("({column} = {it} AND v > {it})"));
    format!("SELECT count(*) FROM t WHERE {tests}")
}

fn ctes(count: usize, step: impl Fn(usize) -> String) -> String {
    let steps = list(count, ", ", |it| format!("c{it} AS ({})", step(it - 1)));
    format!("WITH c0 AS (SELECT * FROM t), {steps} SELECT sum(v) FROM c{count}")
}

fn joins(count: usize) -> String {
    let others = list(count - 1, " ", |it| format!("JOIN t t{it} ON t{it}.k = t{}.k", it - 1));
    format!("SELECT sum(t0.v) FROM t t0 {others} WHERE t0.k <> 2")
}

#[tokio::test]
async fn large_plans_reach_a_server_and_its_enclave() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &["--enclave", "emulated"]);
    let database = server.create(&scratch, Placement::Emulated).await;
    rows(&database, SETUP).await;
    let items = list(100_000, ", ", |it| (it * 3).to_string());
    for (query, expected) in [
        (ctes(30, |it| format!("SELECT k, sum(v) + 1 AS v FROM c{it} GROUP BY k")), "150"),
        (joins(60), "40"),
        (joins(60).replace(".k", ".v"), "60"),
        (format!("SELECT sum(v) FROM t WHERE k IN ({items})"), "30"),
        (format!("SELECT sum(v) FROM t WHERE v IN ({items})"), "30"),
        (ors("k", 990), "3"),
        (format!("SELECT {} FROM t WHERE k = 1", list(1000, " + ", |_| "v".into())), "10000"),
        (format!("SELECT {}v{} FROM t WHERE k = 1", "abs(".repeat(90), ")".repeat(90)), "10"),
        (format!("SELECT max(v) FROM {}t{}", "(SELECT * FROM ".repeat(90), ")".repeat(90)), "30"),
    ] {
        let answer = database.sql(&query).await.map(|it| cells(&it.batches));
        assert_eq!(
            answer.map_err(|it| it.to_string()),
            Ok(vec![vec![expected.to_owned()]]),
            "{query:.100}"
        );
    }
}

#[tokio::test]
async fn what_is_past_a_limit_is_refused_by_name() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    let doubled =
        |name: &str, it| format!("SELECT * FROM {name}{it} UNION ALL SELECT * FROM {name}{it}");
    let longest_chain = "+1".repeat(999_990);
    for (statement, limit) in [
        (format!("SELECT '{}'", "x".repeat(8 << 20)), "8 MiB"),
        (format!("SELECT 1{}", ",1".repeat(1_000_000)), "2000000 words"),
        (format!("SELECT 1{longest_chain}"), "1000 levels"),
        (format!("CREATE VIEW w AS {}", ors("k", 1001)), "1000 levels"),
        (ors("k", 1001), "1000 levels"),
        (format!("UPDATE t SET v = 1{}", "+1".repeat(1001)), "1000 levels"),
        (format!("CREATE TABLE u AS {}", ors("v", 20_000)), "1000 levels"),
        (format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000)), "nested brackets"),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(20_000)), "1000 tables"),
        (format!("VALUES (1){}", " UNION VALUES (1)".repeat(20_000)), "1000 tables"),
        (format!("SELECT 1::{}INT", "Nullable(".repeat(30_000)), "nested brackets"),
        (format!("SELECT {}1", "[".repeat(30_000)), "nested brackets"),
        (format!("SELECT {}true", "NOT ".repeat(30_000)), "found: NOT"),
        (format!("SELECT {}'1 day'", "INTERVAL ".repeat(30_000)), "32 levels"),
        (format!("SELECT 1{}", "::INT".repeat(50_000)), "1000 levels"),
        (format!("SELECT 1 FROM t{}", " UNPIVOT (a FOR b IN (k))".repeat(5_000)), "1000 tables"),
        (joins(1000), "1000 tables"),
        (ctes(40, |it| doubled("c", it)), "1000 tables"),
        (format!("CREATE TABLE u (x INT{})", "[]".repeat(50_000)), "32 levels"),
        (
            format!("CREATE TABLE u (x {}INT{})", "ARRAY<".repeat(30_000), " >".repeat(30_000)),
            "32 levels",
        ),
        (
            format!("CREATE TABLE u ({})", list(4097, ", ", |it| format!("c{it} INT"))),
            "4096 columns",
        ),
    ] {
        refused(database.sql(&statement).await, ErrorKind::Invalid, limit);
    }

    let wide = [scratch.write("wide.csv", list(200_000, ",", |it| format!("c{it}")))];
    refused(
        database.load("u", &wide, &LoadOptions::new()).await,
        ErrorKind::Invalid,
        "4096 columns",
    );

    rows(&database, "CREATE VIEW w0 AS SELECT * FROM t").await;
    let view = |it| format!("CREATE VIEW w{} AS {}", it + 1, doubled("w", it));
    rows(&database, &(0..7).map(view).collect::<Vec<_>>().join(";")).await;
    refused(database.sql(&view(7)).await, ErrorKind::Invalid, "1000 tables");
}

#[tokio::test]
async fn a_value_may_have_64_mib() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    let load = async |bytes: usize| {
        let values = Arc::new(StringArray::from(vec!["short".to_owned(), "x".repeat(bytes)]));
        let batch = RecordBatch::try_from_iter([("s", values as ArrayRef)]).unwrap();
        let batches = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
        database.load_batches("t", batches, &LoadOptions::new()).await
    };
    refused(load((64 << 20) + 1).await, ErrorKind::Invalid, "limit of 64 MiB");
    load((64 << 20) - 16).await.unwrap();
    assert_eq!(rows(&database, "SELECT max(octet_length(s)) FROM t").await, ["67108848"]);
}

#[tokio::test]
async fn a_table_of_a_thousand_columns_is_usable() {
    let scratch = Scratch::new();
    let protections = ["", "ENCRYPTED WITH DET", "ENCRYPTED WITH OPE", "PLAIN"];
    let columns = list(1000, ", ", |it| format!("c{it} INT {}", protections[it % 4]));
    let row = list(1000, ", ", |it| it.to_string());
    let setup = format!("CREATE TABLE t ({columns}); INSERT INTO t VALUES ({row}), ({row})");
    let database = scratch.create_with(1, &setup).await;
    let script = "UPDATE t SET c1000 = 0 WHERE c1 = 1; SELECT * FROM t WHERE c997 = 997";
    let expected = list(999, "|", |it| it.to_string()) + "|0";
    assert_eq!(rows(&database, script).await, [expected.clone(), expected]);
}

#[tokio::test]
async fn a_table_of_ten_thousand_splits_is_usable() {
    let scratch = Scratch::new();
    let setup = "CREATE TABLE t (k BIGINT); INSERT INTO t SELECT * FROM generate_series(1, 10000)";
    scratch.create_with(1, setup).await;
    // To this client they are not small, so its DELETE does not merge them.
    let options = scratch.options(Placement::Client).split_rows(32);
    let database = Database::open(scratch.store(), &options).await.unwrap();
    let script = "DELETE FROM t WHERE k = 5000; SELECT sum(k) FROM t";
    assert_eq!(rows(&database, script).await, ["50000000"]);
    let done = scratch.open().await.compact(None).await.unwrap();
    assert!(done.splits_before > 9900 && done.splits_after == 1, "{done:?}");
}
