//! The cluster as its users meet it. The SQL suite, the differential test, TPC-DS, attestation and
//! the tamper suite each have a run on it too.

mod access;
mod private_shuffle;

use std::time::Duration;

use serde_json::Value;
use veilql::{ErrorKind, Integrity};

use crate::support::{
    ALWAYS_SELECT, Nodes, Ran, Scratch, Server, TRUST_HOST, cells, eventually, refused, rows,
};

const TABLE: &str = "CREATE TABLE t (k INT ENCRYPTED WITH DET, v BIGINT);
    INSERT INTO t SELECT v % 7, v FROM range(4000) r(v)";
const ON_CLUSTER: [&str; 4] = ["--enclave", "emulated", "--danger-trust-emulated", "--cluster"];

#[tokio::test]
async fn the_command_and_the_gateway_run_on_both_executors() {
    let scratch = Scratch::new();
    scratch.create_with(500, TABLE).await;
    let nodes = Nodes::start(&scratch, &[]);
    let on_cluster = [&ON_CLUSTER[..], &[nodes.address()]].concat();
    let query = "SELECT sum(v) AS total FROM t GROUP BY v % 2 ORDER BY 1";
    let sql = ["sql", "db", "--format", "csv", "--receipt", "receipt", "-c", query];
    let ran = scratch.run(&[&sql, &on_cluster[..]].concat()).succeeded();
    assert_eq!(ran.out, "total\n3998000\n4000000\n");

    let receipt: Value =
        serde_json::from_slice(&std::fs::read(scratch.path("receipt")).unwrap()).unwrap();
    assert_eq!(
        (&receipt["integrity"], &receipt["splits_read"]),
        (&"host-trusted".into(), &8.into())
    );
    assert_eq!(receipt["danger_trust_emulated"], true);
    let logged = nodes.tasks_run();
    for (executor, &tasks) in nodes.executors.iter().zip(&logged) {
        let mut listed = receipt["cluster"]["executors"].as_array().unwrap().iter();
        assert!(
            tasks > 0 && listed.any(|it| it["address"] == executor.url && it["tasks"] == tasks),
            "{receipt}"
        );
    }

    let gateway = Server::gateway(&scratch, "db", &on_cluster);
    let mut client = crate::gateway::Client::without_id(&gateway).await;
    assert_eq!(client.rows(query).await, ["3998000", "4000000"]);
    assert!(nodes.tasks_run().iter().sum::<usize>() > logged.iter().sum());
}

#[tokio::test]
async fn explain_shows_the_stages_and_what_the_shuffle_leaks() {
    let scratch = Scratch::new();
    scratch.create_with(500, TABLE).await;
    let nodes = Nodes::start(&scratch, &[]);
    let database = nodes.open(&scratch).await;
    let query = "SELECT v % 5, avg(v) FROM t WHERE v > (SELECT avg(v) FROM t) GROUP BY 1";
    let explained = async |how: &str| rows(&database, &format!("{how} {query}")).await.join("\n");
    for (how, words) in [
        ("EXPLAIN", &["a constant of a later job", "dealt to 4, stream_bytes=", "mixed by"][..]),
        ("EXPLAIN LEAKAGE", &["shuffle|private:"]),
        ("SET veilql.shuffle = 'ordinary'; EXPLAIN", &["tasks=4, output=keyed by", "mode=Partial"]),
        ("EXPLAIN LEAKAGE", &["shuffle|ordinary:", "how long texts are"]),
    ] {
        let text = explained(how).await;
        assert!(words.iter().all(|it| text.contains(it)), "{text}");
    }
    assert_eq!(nodes.tasks_run(), [0, 0]);
    assert!(explained("EXPLAIN ANALYZE").await.contains("bytes_sent="));

    // The subquery's host operators count as the statement's.
    for (setting, operator) in
        [(ALWAYS_SELECT, "filter: counted and rechecked"), (TRUST_HOST, "filter")]
    {
        rows(&database, setting).await;
        let query = "SELECT count(*) FROM t WHERE v < (SELECT min(v) FROM t WHERE k = 5)";
        let output = database.sql(query).await.unwrap();
        assert_eq!(cells(&output.batches), [["5"]]);
        assert!(output.receipt.host_operators.contains(&operator.to_owned()));
    }
}

#[tokio::test]
async fn host_joins_that_mark_their_left_side_are_not_divided() {
    let scratch = Scratch::new();
    let table = |name: &str, keys: &str| {
        format!(
            "CREATE TABLE {name} (k INT ENCRYPTED WITH DET(keys), x INT PLAIN);
             INSERT INTO {name} SELECT v, v FROM range({keys}) r(v);"
        )
    };
    let tables = [table("a", "0, 40"), table("b", "2, 400"), table("c", "300, 600")];
    let alone = scratch.create_with(20, &tables.concat()).await;
    let nodes = Nodes::start(&scratch, &[]);
    let database = nodes.open(&scratch).await;
    rows(&database, TRUST_HOST).await;
    let both = "SELECT b.k, b.x FROM b LEFT JOIN c ON b.k = c.k";
    for query in [
        format!("SELECT x FROM a WHERE k NOT IN (SELECT k FROM ({both})) ORDER BY x"),
        format!("SELECT a.x, s.x FROM a LEFT JOIN ({both}) s ON a.x > s.x + 30 ORDER BY 1, 2"),
    ] {
        let output = database.sql(&query).await.unwrap();
        assert_eq!(cells(&output.batches), cells(&alone.sql(&query).await.unwrap().batches));
        assert!(output.receipt.host_operators.iter().any(|it| it == "join"), "{query}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_that_is_killed_in_a_query_costs_only_time() {
    let scratch = Scratch::new();
    scratch.create_with(500, TABLE).await;
    let mut nodes = Nodes::without_executors(&scratch, &["--executor-timeout", "8"]);
    for _ in 0..2 {
        nodes.add(&scratch, nodes.executor(&scratch, &[]));
    }
    let database = nodes.open(&scratch).await;
    rows(&database, "SET veilql.shuffle = 'ordinary'").await;
    // The first stages are quick. The executor is killed while it holds their output, and the other
    // has tasks that will fail to fetch that.
    let query = "SELECT count(*) FROM (SELECT DISTINCT v FROM t) a JOIN (SELECT DISTINCT v FROM t) b ON (a.v + b.v) % 4000 = 1";
    let running = tokio::spawn(async move { database.sql(query).await });
    eventually(|| nodes.tasks_run()[1] > 1);
    nodes.executors[1].process.kill().unwrap();
    let before = nodes.tasks_run()[0];
    assert!(!running.is_finished());

    let ended = tokio::time::timeout(Duration::from_secs(300), running).await;
    let output = ended.expect("the cluster is stuck").unwrap().unwrap();
    assert_eq!(cells(&output.batches), [["4000"]]);
    assert_eq!(output.receipt.integrity, Integrity::HostTrusted);
    assert!(nodes.tasks_run()[0] > before);
}

#[tokio::test]
async fn an_executor_waits_for_a_scheduler_that_is_away() {
    let scratch = Scratch::new();
    scratch.create_with(500, TABLE).await;
    let mut nodes = Nodes::without_executors(&scratch, &[]);
    nodes.add(&scratch, nodes.executor(&scratch, &[]));
    let again = scratch.command(&["cluster", "scheduler", "--listen", nodes.address()]);
    nodes.scheduler.process.kill().unwrap();
    eventually(|| nodes.executors[0].log().contains("lost the scheduler"));
    nodes.scheduler = Server::of(&scratch, again);
    eventually(|| nodes.executors[0].log().contains("joined the scheduler again"));
    assert_eq!(rows(&nodes.open(&scratch).await, "SELECT sum(v) FROM t").await, ["7998000"]);
}

#[tokio::test]
async fn a_damaged_store_is_an_integrity_error() {
    let scratch = Scratch::new();
    scratch.create_with(500, TABLE).await;
    let nodes = Nodes::start(&scratch, &[]);
    let database = nodes.open(&scratch).await;
    for object in scratch.objects().into_iter().filter(|it| it.starts_with(scratch.path("db/data")))
    {
        let bytes = std::fs::read(&object).unwrap();
        std::fs::write(object, Vec::from_iter(bytes.iter().map(|byte| !byte))).unwrap();
    }
    for query in ["SELECT sum(v) FROM t", "SELECT count(*) FROM t WHERE k = 1"] {
        refused(database.sql(query).await, ErrorKind::Integrity, "failed 3 times");
    }
}

#[test]
fn mistakes_are_named() {
    let scratch = Scratch::initialised();
    let nodes = Nodes::without_executors(&scratch, &[]);
    let sql =
        |arguments: &[&str]| scratch.run(&[&["sql", "db", "-c", "SELECT 1"], arguments].concat());
    let at = |address: &str| sql(&[&ON_CLUSTER[..], &[address]].concat());
    sql(&["--cluster", nodes.address()]).failed(1, "choose --enclave sgx or emulated");
    sql(&["--cluster", nodes.address(), "--enclave", "emulated"])
        .failed(1, "--danger-trust-emulated");
    at("no port").failed(1, "HOST:PORT");
    at(nodes.address()).failed(1, "the cluster has no executor");
    scratch.sql("SET veilql.shuffle = 'secret'").failed(1, "'private' or 'ordinary'");
    for groups in ["0", "-1", "1.5", "'many'"] {
        scratch.sql(&format!("SET veilql.shuffle_groups = {groups}")).failed(1, "a whole number");
    }

    scratch.run(&["cluster", "scheduler", "--listen", "192.0.2.1:0"]).failed(1, "takes TLS");
    scratch.run(&["cluster", "scheduler", "--listen", nodes.address()]).failed(1, "cannot listen");
    let executor = |arguments: &[&str]| Ran::of(&mut nodes.executor(&scratch, arguments));
    executor(&["--enclave-image", "absent"]).failed(1, "cannot read the enclave image");

    let gone = nodes.address().to_owned();
    drop(nodes);
    at(&gone).failed(1, &gone);
}
