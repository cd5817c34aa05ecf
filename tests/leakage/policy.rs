//! A database's policy.

use veilql::{Database, ErrorKind, Integrity, LoadOptions, Placement, Rotation};

use crate::support::{Call, Message, Scratch, TRUST_HOST, refused, rows};

const SETUP: &str = "CREATE TABLE t (k INT ENCRYPTED WITH DET, v INT) CLUSTER BY (v) AS SELECT value, value FROM range(30)";

#[tokio::test]
async fn no_statement_or_load_stores_what_it_forbids() {
    let scratch = Scratch::new();
    let owner = scratch.create_with(10, SETUP).await;
    let (database, host) = scratch.open_watched().await;
    rows(&owner, "ALTER DATABASE SET POLICY ' No  ope,no PLAIN'").await;
    owner.rotate_keys(&Rotation::Everything).await.unwrap();
    assert_eq!(
        rows(&database, "SHOW POLICY").await,
        ["no OPE|no column is OPE", "no PLAIN|no column is PLAIN"]
    );

    let before = scratch.objects();
    host.cheat(|message| {
        let is_split =
            |call| matches!(call, Call::Create(name) if name.to_string().starts_with("data"));
        assert!(!matches!(message, Message::Before(call, _) if is_split(call)));
    });
    for statement in [
        "CREATE TABLE u (a INT PLAIN)",
        "CREATE OR REPLACE TABLE t (a INT ENCRYPTED WITH OPE(d)) AS VALUES (1)",
        "ALTER TABLE t ADD COLUMN a INT ENCRYPTED WITH OPE",
        "ALTER TABLE t ALTER COLUMN v SET PLAIN",
    ] {
        refused(database.sql(statement).await, ErrorKind::Denied, "the database's policy");
    }
    let (file, options) =
        ([scratch.write("a.csv", "a\n1\n")], LoadOptions::new().protect("a", "ope"));
    refused(database.load("u", &file, &options).await, ErrorKind::Denied, "\"no OPE\", forbids");
    for (rules, reason) in
        [("no DET", "t.k is DET"), ("no ORE", "is not a rule"), ("", "is not a rule")]
    {
        let set = format!("ALTER DATABASE SET POLICY '{rules}'");
        refused(database.sql(&set).await, ErrorKind::Invalid, reason);
    }
    assert_eq!(scratch.objects(), before);

    rows(&owner, "DROP TABLE t; ALTER DATABASE SET POLICY 'no DET'").await;
    refused(database.load("u", &file, &options).await, ErrorKind::Denied, "\"no DET\", forbids");
    rows(&owner, "ALTER DATABASE SET POLICY 'none'").await;
    owner.load("u", &file, &options).await.unwrap();
    assert_eq!(
        owner.history().await.unwrap().iter().nth_back(1).unwrap().action,
        "set policy: none"
    );
}

#[tokio::test]
async fn the_planner_keeps_to_it_in_sessions_that_are_open_already() {
    let scratch = Scratch::new();
    let options = scratch.options(Placement::Client).split_rows(10);
    let (owner, database) = (
        scratch.create_with(10, SETUP).await,
        Database::open(scratch.store(), &options).await.unwrap(),
    );
    let receipt =
        async |test| database.sql(&format!("SELECT * FROM t WHERE {test}")).await.unwrap().receipt;
    rows(&database, TRUST_HOST).await;
    assert_eq!(receipt("k = 1").await.integrity, Integrity::HostComputed);
    assert_eq!(receipt("v = 1").await.splits_pruned, 2);

    for (rule, setting) in [
        ("always strict", "integrity = 'default'"),
        ("always strict", "integrity = 'trust-host'"),
        ("no host filters", "host_filters = 'always'"),
        ("no host filters", "host_filters = true"),
        ("no pruning", "pruning = TRUE"),
    ] {
        rows(&owner, &format!("ALTER DATABASE SET POLICY '{rule}'")).await;
        refused(database.sql(&format!("SET veilql.{setting}")).await, ErrorKind::Denied, rule);
        let is_pruning = rule != "no pruning";
        assert_eq!(receipt("k = 1").await.integrity == Integrity::Verified, is_pruning, "{rule}");
        assert_eq!(receipt("v = 1").await.splits_pruned > 0, is_pruning, "{rule}");
    }
    assert_eq!(rows(&database, "SHOW veilql.pruning").await, ["veilql.pruning|false"]);
}

#[tokio::test]
async fn a_race_cannot_leave_a_column_that_it_forbids() {
    let [set, create] = ["ALTER DATABASE SET POLICY 'no PLAIN'", "CREATE TABLE u (a INT PLAIN)"];
    for (slow, fast, kind) in [(create, set, ErrorKind::Denied), (set, create, ErrorKind::Invalid)]
    {
        let scratch = Scratch::new();
        let other = scratch.create_with(10, SETUP).await;
        let (database, host) = scratch.open_watched().await;
        let pause = host.pause_before(Call::is_commit);
        let (outcome, _) = pause.between(database.sql(slow), rows(&other, fast)).await;
        refused(outcome, kind, "no PLAIN");
    }
}

#[test]
fn init_takes_one_in_its_only_commit() {
    let scratch = Scratch::new();
    scratch.run(&["init", "db", "--policy", "no OPE'; --"]).failed(2, "is not a rule");
    scratch.run(&["init", "db", "--policy", "always strict"]).succeeded();
    assert_eq!(scratch.manifests().len(), 1);
    assert_eq!(
        scratch.sql("SHOW POLICY").out,
        "rule,meaning\nalways strict,nothing runs on the host\n"
    );
}
