//! Statements that would take too long or never end.

use std::time::Duration;

use veilql::{ErrorKind, Placement};

use crate::support::{PLACEMENTS, Scratch, refused, rows};

/// Far longer than any of these needs. Each would take years if it were not linear, or not stopped.
const HANG: Duration = Duration::from_secs(300);
const SETUP: &str =
    "CREATE TABLE t AS SELECT 1 AS k; CREATE TABLE big AS SELECT v FROM range(300000) r(v)";

/// `template` inside itself, at its `@`.
fn nested(template: &str, levels: usize, innermost: &str) -> String {
    (0..levels).fold(innermost.to_owned(), |inner, _| template.replace('@', &inner))
}

#[tokio::test]
async fn nesting_is_planned_or_refused_in_good_time() {
    let scratch = Scratch::new();
    let database = scratch.create_with(100_000, SETUP).await;
    let value = |template| format!("SELECT {} FROM t", nested(template, 45, "k"));
    let test = |template| format!("SELECT k FROM t WHERE {}", nested(template, 45, "k > 0"));
    let step = "SELECT CASE WHEN k > 0 THEN k + 1 WHEN k < 0 THEN k - 1 ELSE k END AS k FROM (@)";
    let broken = |template| format!("SELECT {}", nested(template, 45, "1 +"));
    for (statement, expected) in [
        (nested(step, 45, "FROM t") + " WHERE k > 1", Ok("46")),
        (value("(SELECT max(k) + @ FROM t)").replace("+ k", "+ 0"), Ok("45")),
        (test("k IN (SELECT k FROM t WHERE @)"), Ok("1")),
        (test("EXISTS (SELECT 1 FROM t u WHERE u.k = t.k AND @)"), Ok("1")),
        (value("coalesce(@ + 1, 0)"), Ok("46")),
        (value("coalesce(NULL, @)"), Ok("1")),
        (test("k NOT IN (SELECT k FROM t WHERE @)"), Err("nest too deeply")),
        (value("nullif(@, 0.5)"), Err("too large an expression")),
        (value("isinf(weighted_avg(@, 1))"), Err("too large an expression")),
        (value("abs(CASE WHEN k > 0 THEN @ END)"), Err("nest to a limit")),
        (broken("CAST(@ AS INT)"), Err("syntax error")),
        (broken("ceil(floor(@))"), Err("syntax error")),
    ] {
        match (tokio::time::timeout(HANG, database.sql(&statement)).await.unwrap(), expected) {
            (outcome, Err(reason)) => refused(outcome, ErrorKind::Invalid, reason),
            (outcome, Ok(row)) => {
                assert_eq!(crate::support::cells(&outcome.unwrap().batches), [[row]])
            }
        }
    }
}

#[tokio::test]
async fn an_enormous_value_is_an_error() {
    let scratch = Scratch::new();
    let database = scratch.create_with(100_000, SETUP).await;
    for value in [
        "repeat('x', 10000000000)",
        "lpad('x', 200000 + v, 'y')",
        "array_repeat(v, 2000000000)",
        "array_resize([v], 2000000000)",
        "replace(repeat('x', 1000) || v, 'x', repeat('y', 100000))",
        "range(10000000000)",
        "generate_series(v * 1000, 1, -1)",
        "array_to_string(range(100), repeat('x', 10000) || v)",
        "concat_ws(repeat('x', 50000), v, v, v, v, v, v, v, v)",
        "string_split(repeat('x', 10000) || v, 'x')",
    ] {
        let outcome = database.sql(&format!("SELECT {value} FROM big")).await;
        refused(outcome, ErrorKind::Invalid, "over 1 GiB");
    }
    let copied = "SELECT s || v FROM big, (SELECT repeat('x', 1000000) AS s)";
    refused(database.sql(copied).await, ErrorKind::Invalid, "over 1 GiB");
    let quoted = "SELECT CAST('offset overflow' || v AS INT) FROM big";
    refused(database.sql(quoted).await, ErrorKind::Invalid, "cannot cast");
}

#[tokio::test]
async fn an_endless_recursion_is_an_error() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    rows(&database, "SET veilql.memory_limit = '4M'").await;
    for step in ["'x'", "s || s"] {
        let endless = format!(
            "WITH RECURSIVE r(s) AS (SELECT 'x' UNION ALL SELECT {step} FROM r) SELECT count(*) FROM r"
        );
        refused(database.sql(&endless).await, ErrorKind::Invalid, "make sure that it ends");
    }
}

#[tokio::test]
async fn a_statement_stops_at_its_timeout_and_frees_its_threads() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let database = scratch.create(placement).await;
        rows(&database, SETUP).await;
        for statement in [
            "SELECT count(*) FROM big a, big b, big c WHERE a.v + b.v + c.v < 0",
            "SELECT count(*) FROM big a JOIN big b ON a.v % 2 = b.v % 2 AND a.v + b.v < 0",
            "DELETE FROM big WHERE NOT EXISTS (SELECT 1 FROM big b WHERE b.v + big.v < 0)",
        ] {
            rows(&database, "SET veilql.statement_timeout = '1s'").await;
            refused(database.sql(statement).await, ErrorKind::Invalid, "veilql.statement_timeout");
            rows(&database, "SET veilql.statement_timeout = 0").await;
            let next = tokio::time::timeout(HANG, rows(&database, "SELECT count(v) FROM big"));
            assert_eq!(next.await.unwrap(), ["300000"]);
        }
    }
}

#[tokio::test]
async fn planning_stops_at_the_timeout_too() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    refused(database.sql("SET veilql.statement_timeout = 30").await, ErrorKind::Invalid, "'30s'");
    rows(&database, "SET veilql.statement_timeout = '1ns'").await;
    refused(database.sql("EXPLAIN SELECT 1").await, ErrorKind::Invalid, "veilql.statement_timeout");
}
