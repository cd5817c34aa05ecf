//! `BEGIN`, `COMMIT` and `ROLLBACK`, alone and beside other writers.

use std::time::Duration;

use futures::future::join_all;
use rand::prelude::*;
use veilql::ErrorKind::{Conflict, Invalid};
use veilql::{Database, Placement, VacuumOptions};

use crate::support::{Scratch, leak, refused, rows, seeds};

const SETUP: &str = "
    CREATE TABLE a (id INT PRIMARY KEY, v INT); INSERT INTO a VALUES (1, 0), (2, 0);
    CREATE TABLE b (v INT); CREATE TABLE log (v INT)";

async fn two() -> (Scratch, Database, Database) {
    let scratch = Scratch::new();
    let first = scratch.create_with(100, SETUP).await;
    let second = scratch.open().await;
    (scratch, first, second)
}

#[tokio::test]
async fn several_tables_and_definitions_are_one_commit() {
    let (scratch, writer, reader) = two().await;
    let before = scratch.manifests().len();
    let work =
        "BEGIN; UPDATE a SET v = 5; CREATE TABLE c AS SELECT sum(v) AS s FROM a; DROP TABLE b;
        CREATE VIEW w AS SELECT s FROM c; SELECT * FROM w";
    for end in ["ROLLBACK", "COMMIT"] {
        assert_eq!(rows(&writer, work).await, ["10"]);
        assert_eq!(rows(&reader, "SELECT sum(v) FROM a WHERE v NOT IN (FROM b)").await, ["0"]);
        assert_eq!(scratch.manifests().len(), before);
        writer.sql(end).await.unwrap();
    }
    assert_eq!(scratch.manifests().len(), before + 1);
    assert_eq!(rows(&reader, "SELECT * FROM w").await, ["10"]);
}

#[tokio::test]
async fn a_transaction_reads_one_snapshot() {
    let (_scratch, reader, writer) = two().await;
    rows(&reader, "BEGIN READ ONLY").await;
    rows(&writer, "UPDATE a SET v = 1; DROP TABLE b").await;
    assert_eq!(rows(&reader, "SELECT sum(v), (SELECT count(*) FROM b) FROM a").await, ["0|0"]);
    refused(reader.sql("DELETE FROM a").await, Invalid, "READ ONLY");
    assert_eq!(rows(&reader, "ROLLBACK; SELECT sum(v) FROM a").await, ["2"]);
}

#[tokio::test]
async fn after_a_failure_nothing_can_be_committed() {
    let (_scratch, database, _) = two().await;
    for failing in ["INSERT INTO a VALUES (1, 1)", "SELECT 1 / 0", "SELEC", "BEGIN"] {
        rows(&database, "BEGIN; INSERT INTO b VALUES (1)").await;
        database.sql(failing).await.unwrap_err();
        refused(database.sql("SELECT 1").await, Invalid, "ROLLBACK ends it");
        refused(database.sql("COMMIT").await, Invalid, "none of its changes is kept");
        assert_eq!(rows(&database, "SELECT count(*) FROM b").await, ["0"]);
    }
}

#[tokio::test]
async fn commits_are_serialisable() {
    let skew = "INSERT INTO log SELECT count(*) FROM b";
    for (first, second, conflicts) in [
        ("UPDATE a SET v = 1", "INSERT INTO b VALUES (1)", false),
        ("INSERT INTO b VALUES (1)", "INSERT INTO b VALUES (2)", false),
        ("CREATE TABLE c (v INT)", "CREATE TABLE d (v INT)", false),
        ("INSERT INTO b VALUES (1)", "SELECT * FROM b", false),
        ("UPDATE a SET v = v + 1", "UPDATE a SET v = v + 2", true),
        ("INSERT INTO a VALUES (3, 0)", "INSERT INTO a VALUES (3, 1)", true),
        ("INSERT INTO b SELECT count(*) FROM log", skew, true),
        ("INSERT INTO b VALUES (1)", "SELECT count(*) FROM b; INSERT INTO log VALUES (0)", true),
        ("INSERT INTO b VALUES (1)", "DELETE FROM b WHERE v = 1; INSERT INTO log VALUES (0)", true),
        ("ALTER TABLE b ADD UNIQUE (v)", "INSERT INTO b VALUES (1), (1)", true),
        ("INSERT INTO b VALUES (-1)", "ALTER TABLE b ADD CHECK (v > 0)", true),
        ("INSERT INTO b VALUES (NULL)", "ALTER TABLE b ALTER v SET NOT NULL", true),
        ("INSERT INTO b VALUES (1)", "ALTER TABLE b ALTER v TYPE TEXT", true),
        ("DROP TABLE b", "INSERT INTO b VALUES (1)", true),
        ("CREATE TABLE c (v INT)", "CREATE VIEW c AS SELECT 1", true),
    ] {
        let (_scratch, one, other) = two().await;
        rows(&other, &format!("BEGIN; {second}")).await;
        rows(&one, first).await;
        let outcome = other.sql("COMMIT").await.map(drop).map_err(|error| error.kind());
        assert_eq!(outcome, if conflicts { Err(Conflict) } else { Ok(()) }, "{first}; {second}");
        other.verify().await.unwrap();
    }
}

/// Each transfer also takes the next number, so a lost update would repeat a key or change the total.
#[tokio::test]
async fn eight_writers_move_money_and_the_total_never_changes() {
    const TOTALS: &str = "SELECT sum(balance), count(DISTINCT id) FROM accounts";
    let scratch = Scratch::new();
    let setup = "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT CHECK (balance >= 0));
        INSERT INTO accounts SELECT v, 1000 FROM range(200) r(v);
        CREATE TABLE transfers (n BIGINT PRIMARY KEY, payer INT, payee INT)";
    let owner = scratch.create_with(50, setup).await;
    let options = scratch
        .options(Placement::Client)
        .passphrase(owner.add_recovery_key("quick").await.unwrap());
    let transfers = seeds(0..3).count();
    let writer = async |seed| {
        let (database, mut random) =
            (Database::open(scratch.store(), &options).await.unwrap(), StdRng::seed_from_u64(seed));
        let (mut done, mut conflicts) = (0, 0);
        while done < transfers {
            let [payer, payee] = [0, 1].map(|_| random.random_range(0..200));
            let transfer = format!(
                "BEGIN; UPDATE accounts SET balance = balance - 1 WHERE id = {payer};
                UPDATE accounts SET balance = balance + 1 WHERE id = {payee};
                INSERT INTO transfers SELECT count(*), {payer}, {payee} FROM transfers"
            );
            rows(&database, &transfer).await;
            match database.sql("COMMIT").await {
                Ok(_) => done += 1,
                Err(error) if error.kind() == Conflict => conflicts += 1,
                Err(error) => panic!("{error}"),
            }
            assert_eq!(rows(&database, TOTALS).await, ["200000|200"]);
        }
        conflicts
    };
    assert!(join_all((0..8).map(writer)).await.into_iter().sum::<usize>() > 0);
    let count = 8 * transfers;
    assert_eq!(
        rows(&owner, "SELECT count(*), count(DISTINCT n) FROM transfers").await,
        [format!("{count}|{count}")]
    );
    let unexplained = "SELECT id FROM accounts WHERE balance <> 1000
        + (SELECT count(*) FROM transfers WHERE payee = id) - (SELECT count(*) FROM transfers WHERE payer = id)";
    assert_eq!(rows(&owner, unexplained).await, [""; 0]);
}

#[tokio::test]
async fn a_dropped_transaction_leaves_what_a_vacuum_clears() {
    let (scratch, dropped, other) = two().await;
    let purge = VacuumOptions::new().retain(Duration::ZERO).evict_writers();
    let before = scratch.objects_of_kind("sealed");
    rows(&dropped, "BEGIN; INSERT INTO b VALUES (1)").await;
    assert_ne!(scratch.objects_of_kind("sealed"), before);
    drop(dropped);
    other.vacuum(&purge).await.unwrap();
    assert_eq!(scratch.objects_of_kind("sealed"), before);
}

#[test]
fn a_script_is_all_or_nothing() {
    let scratch = Scratch::initialised();
    scratch.sql(SETUP).succeeded();
    scratch
        .sql("BEGIN; INSERT INTO b VALUES (1); INSERT INTO a VALUES (1, 1); COMMIT")
        .failed(1, "a_pkey");
    scratch.sql("BEGIN; INSERT INTO b VALUES (2)").failed(1, "COMMIT");
    scratch.sql("START TRANSACTION; INSERT INTO b VALUES (40); END").succeeded();
    assert!(scratch.sql("SELECT 'sum ' || sum(v) FROM b").succeeded().out.contains("sum 40"));
}

#[tokio::test]
async fn a_temporary_table_is_its_sessions_alone_and_never_reaches_the_store() {
    for placement in crate::support::PLACEMENTS {
        let scratch = Scratch::new();
        let (database, host) = scratch.create_watched(placement).await;
        let before = scratch.objects();
        let work = "CREATE TEMP TABLE zq9x_t (id INT PRIMARY KEY, v TEXT);
            INSERT INTO zq9x_t SELECT v, 'zq9x' FROM range(1000) r(v);
            DELETE FROM zq9x_t WHERE id = 3; UPDATE zq9x_t SET v = 'zq9x!' WHERE id < 500;
            BEGIN; DELETE FROM zq9x_t; ROLLBACK; SELECT v, count(*) FROM zq9x_t GROUP BY v ORDER BY v";
        assert_eq!(rows(&database, work).await, ["zq9x|500", "zq9x!|499"]);
        assert_eq!((scratch.objects(), leak(&host.take_seen())), (before, None));
        refused(scratch.open().await.sql("FROM zq9x_t").await, Invalid, "not found");
        refused(database.sql("CREATE VIEW w AS FROM zq9x_t").await, Invalid, "temporary");
    }
}
