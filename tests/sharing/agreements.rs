//! Joint queries among honest parties: their answers, the group size, and what an owner is shown.

use std::process::Command;

use veilql::joint::{Proposal, Query};
use veilql::{ErrorKind, Integrity, Placement};

use super::{LABS, STUDY, Study, VISITS, add_visit, lines};
use crate::support::{Ran, Server, refused, repository};

/// DuckDB's rows for each query, on the pooled tables.
fn pooled(queries: &[&str]) -> Vec<Vec<String>> {
    let script = "import duckdb, json, sys
duckdb.sql(sys.argv[1])
text = lambda row: '|'.join('NULL' if it is None else str(it) for it in row)
print(json.dumps([[text(row) for row in duckdb.sql(query).fetchall()] for query in sys.argv[2:]]))";
    let setup = format!("CREATE TABLE visits AS {VISITS}; CREATE TABLE labs AS {LABS}");
    let mut python = Command::new(repository().join("scripts/python"));
    serde_json::from_str(
        &Ran::of(python.args(["-c", script, &setup]).args(queries)).succeeded().out,
    )
    .unwrap()
}

#[tokio::test]
async fn an_answer_is_duckdbs_on_the_pooled_rows_without_the_small_groups() {
    // DuckDB reads the condition after the comment's mark.
    let queries = [
        // The rare diagnosis has 6 rows of 3 members.
        "SELECT dx, count(*), max(cost) FROM visits GROUP BY dx /*HAVING count(DISTINCT member) >= 5*/ ORDER BY dx",
        "SELECT dx, level, sum(cost) FROM visits v, labs l WHERE v.member = l.member GROUP BY 1, 2
         /*HAVING count(DISTINCT v.member) >= 5*/ ORDER BY 1, 2",
        "SELECT count(*), sum(cost) FROM visits WHERE member IN (SELECT member FROM labs WHERE level > (SELECT avg(level) FROM labs))",
        "SELECT count(*) FROM visits JOIN labs USING (member) WHERE cost < 5 /*HAVING false*/",
        "SELECT k, count(*) FROM (SELECT member, cost - cost % 5 AS k FROM visits WHERE cost < 33 UNION ALL SELECT member, level FROM labs WHERE member < 9)
         GROUP BY k /*HAVING count(DISTINCT member) >= 5*/ ORDER BY k",
        "SELECT visits, count(*) FROM (SELECT member, count(*) AS visits FROM visits JOIN labs USING (member) WHERE cost < 63 GROUP BY member)
         GROUP BY 1 /*HAVING count(*) >= 5*/ ORDER BY 1",
        "SELECT cost - cost % 6 AS k, count(*), sum(level) FROM visits v LEFT JOIN labs l ON v.member = l.member AND cost < 30 WHERE cost < 60 GROUP BY 1
         /*HAVING count(DISTINCT l.member) NOT BETWEEN 1 AND 4*/ ORDER BY 1",
    ];
    let with_conditions = queries.map(|it| it.replace("/*", "").replace("*/", ""));
    let expected = pooled(&with_conditions.each_ref().map(String::as_str));
    let study = Study::start().await;
    for ((query, expected), whole) in queries.into_iter().zip(expected).zip(pooled(&queries)) {
        assert_eq!(expected != whole, query.contains("/*"), "no group is small in {query}");
        assert_eq!(
            study.answer(&study.propose(query).await.unwrap()).await.unwrap(),
            expected,
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_query_that_would_get_round_the_group_size_is_not_proposed() {
    let study = Study::start().await;
    for (query, reason) in [
        ("SELECT dx FROM visits", "single subjects"),
        ("SELECT DISTINCT dx FROM visits", "single subjects"),
        ("SELECT member, count(*) FROM visits GROUP BY member", "single subjects"),
        ("SELECT count(*), (SELECT dx FROM visits LIMIT 1) FROM labs", "single subjects"),
        (
            "SELECT count(*) FROM labs HAVING 'dx1' IN (SELECT dx FROM visits WHERE member = 9)",
            "single subjects",
        ),
        ("SELECT count(*) FROM labs UNION ALL SELECT cost FROM visits", "single subjects"),
        ("SELECT n FROM range(9) r(n) WHERE n IN (SELECT cost FROM visits)", "single subjects"),
        (
            "SELECT max(dx) FROM (SELECT dx FROM visits WHERE member = 9), labs",
            "select north.visits.member",
        ),
        ("SELECT sum(cost) FROM (SELECT cost AS member, cost FROM visits)", "cannot count"),
        ("SELECT count(*) FROM (SELECT member + cost AS member FROM visits)", "cannot count"),
        (
            "SELECT count(*) FROM (SELECT member FROM visits UNION ALL SELECT n FROM range(9) r(n))",
            "cannot count",
        ),
        (
            "SELECT d, count(*) FROM (SELECT member, max(dx) OVER () AS d FROM visits) GROUP BY d",
            "PARTITION BY",
        ),
        ("SELECT dx, count(*) FROM visits GROUP BY ROLLUP (dx)", "totals"),
        ("SELECT array_agg(cost) FROM visits", "array_agg would give"),
        ("SELECT string_agg(dx, ',') FROM visits", "string_agg would give"),
        (
            "SELECT sum(c) FROM (SELECT member, (SELECT max(cost) FROM visits v WHERE v.member = l.member) AS c FROM labs l)",
            "correlated",
        ),
        ("SELECT sum(cost) FROM visits WHERE random() < 0.5", "random()"),
        ("SELECT count(name) FROM visits", "name"),
        ("SELECT count(*) FROM visits, 'labs.csv'", "local file"),
        ("DELETE FROM visits", "must be a query"),
        ("SELECT count(*) FROM visits -- \u{1b}[2K", "control character"),
        ("SELECT count(*) FROM visits -- \u{202e}", "control character"),
    ] {
        let error = study.propose(query).await.expect_err(query);
        assert!(error.to_string().contains(reason), "{query}: {error}");
    }
    let proposal = study.proposal(STUDY).await;
    let invalid = async |proposal: Proposal, reason| {
        refused(proposal.agreement().await, ErrorKind::Invalid, reason)
    };
    invalid(proposal.clone(), "option `min_group`").await;
    invalid(proposal.clone().min_group(5), "option `subject`").await;
    invalid(proposal.clone().min_group(5).subject("patient"), "no source has a column patient")
        .await;
    invalid(proposal.clone().min_group(1).placement(Placement::Client), "runs in an enclave").await;
    invalid(proposal.clone().min_group(1).allow("word", "x"), "no parameter $word").await;
    invalid(
        proposal.min_group(1).source(study.north.source("again", "visits").await),
        "of one database",
    )
    .await;
}

#[tokio::test]
async fn an_owner_sees_what_is_read_and_what_leaves() {
    let study = Study::start().await;
    let sql = "SELECT dx, max(level) AS highest FROM visits JOIN labs USING (member) GROUP BY dx";
    let agreement =
        study.proposal(sql).await.subject("visits.member").min_group(5).agreement().await.unwrap();
    add_visit(&study.north).await;
    let north = study.north.database.review(&agreement, &study.north.identity).await.unwrap();
    assert_eq!(north.columns_read, ["visits.dx", "visits.member"]);
    let south = study.south.database.review(&agreement, &study.south.identity).await.unwrap();
    let analyst = study.analyst.identity.public_key().to_string();
    for (review, words) in [
        (
            north,
            &[
                sql,
                &analyst,
                "north (you)",
                "highest BIGINT",
                "5 or more",
                "later commits: 1",
                "max can give",
            ][..],
        ),
        (south, &["south (you)", "your table labs has no subject column", "is emulated"]),
    ] {
        assert!(words.iter().all(|it| review.to_string().contains(it)), "{review}");
    }
}

#[tokio::test]
async fn approvals_outlast_the_host_and_later_commits() {
    let mut study = Study::start().await;
    let agreement = study.propose(STUDY).await.unwrap();
    let mut approvals = vec![study.north.approve(&agreement).await.unwrap()];
    add_visit(&study.north).await;

    let also = study.south.scratch.store().display().to_string();
    let again =
        ["host", "db", "--enclave", "emulated", "--also", &also, "--listen", study.host.address()];
    let again = study.north.scratch.command(&again);
    study.host.process.kill().and_then(|()| study.host.process.wait()).unwrap();
    study.host = Server::of(&study.north.scratch, again);
    approvals.push(study.south.approve(&agreement).await.unwrap());

    let signed = study.analyst.run(&agreement, &approvals).await.unwrap();
    let receipt = signed.output.receipt.clone();
    assert_eq!(
        lines(signed),
        pooled(&[&STUDY.replace("north.", "").replace("south.", "")])[0][..2]
    );
    assert_eq!((receipt.integrity, receipt.pins.len()), (Integrity::HostTrusted, 2));
    assert_eq!((receipt.rows_to_trusted_stage, receipt.splits_read), (0, 0));

    let (identity, options) =
        (&study.analyst.identity, study.analyst.scratch.options(Placement::Emulated));
    refused(
        Query::new(&agreement, &approvals, identity, &options).await,
        ErrorKind::Invalid,
        "danger_trust_emulated",
    );
    // The token of the party's own host is not sent to one that the proposer chose.
    let query =
        Query::new(&agreement, &approvals, identity, &options.danger_trust_emulated()).await;
    refused(query, ErrorKind::Invalid, "VEILQL_JOINT_TOKEN");
}
