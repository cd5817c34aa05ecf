//! `AT (VERSION => …)` and `AT (TIMESTAMP => …)`.

use std::time::Duration;

use veilql::ErrorKind::{Integrity, Invalid};
use veilql::{Placement, Rotation, VacuumOptions};

use crate::support::{PLACEMENTS, Scratch, cells, refused, rows};

/// Commits 1 to 3.
const SETUP: &str = "CREATE TABLE t (k INT ENCRYPTED WITH DET, v TEXT);
    INSERT INTO t VALUES (1, 'old'), (2, 'gone'); DELETE FROM t WHERE k = 2";

#[tokio::test]
async fn the_query_behind_a_receipt_can_be_run_again() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let database = scratch.create(placement).await;
        let then = rows(&database, &format!("{SETUP}; SELECT now()")).await.remove(0);
        let snapshot = database.sql("FROM t").await.unwrap().receipt.snapshot;
        rows(&database, "UPDATE t SET v = 'new'; ALTER TABLE t RENAME v TO w").await;
        database.rotate_keys(&Rotation::Everything).await.unwrap();

        for at in [format!("VERSION => {snapshot}"), format!("TIMESTAMP => '{then}'")] {
            let query = format!("SELECT old.v, t.w FROM t AS old AT ({at}) JOIN t USING (k)");
            let output = database.sql(&query).await.unwrap();
            assert_eq!(cells(&output.batches), [["old", "new"]]);
            assert_eq!(output.receipt.integrity, veilql::Integrity::Verified);
            assert_eq!(output.receipt.earlier_snapshots, [snapshot]);
        }
        // Its keys have changed, and so it is taken for SEALED.
        rows(&database, "SET veilql.allow_weakening = true").await;
        let restore =
            "INSERT INTO t SELECT * FROM t AT (VERSION => 2) WHERE k = 2; FROM t ORDER BY k";
        assert_eq!(rows(&database, restore).await, ["1|new", "2|gone"]);
        assert_eq!(
            rows(&database, "DROP TABLE t; SELECT count(*) FROM t AT (VERSION => 1 + 1)").await,
            ["2"]
        );
    }
}

#[tokio::test]
async fn what_was_never_there_or_is_erased_is_refused() {
    let scratch = Scratch::new();
    let database = scratch.create_with(100, SETUP).await;
    for (at, reason) in [
        ("VERSION => 0", "no table t at snapshot 0"),
        ("VERSION => 4", "from 0 to 3"),
        ("VERSION => -1", "from 0 to 3"),
        ("VERSION => NULL", "not NULL"),
        ("TIMESTAMP => '2001-01-01'", "no such snapshot"),
    ] {
        refused(database.sql(&format!("FROM t AT ({at})")).await, Invalid, reason);
    }
    database.sql("DELETE FROM t AT (VERSION => 2)").await.unwrap_err();
    assert_eq!(rows(&database, "SELECT count(*) FROM t AT (VERSION => 2)").await, ["2"]);
    rows(&database, "INSERT INTO t SELECT * FROM t AT (VERSION => 2)").await;
    database.vacuum(&VacuumOptions::new().retain(Duration::ZERO)).await.unwrap();
    refused(database.sql("FROM t AT (VERSION => 2)").await, Invalid, "a vacuum has removed");
}

/// The copy has the same keys, so only the history tells its manifest from the true one.
#[tokio::test]
async fn an_earlier_snapshot_of_another_history_is_refused() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    let fork = scratch.copy();
    rows(&fork.open().await, "CREATE TABLE t (k INT)").await;
    rows(&database, SETUP).await;
    for _ in 0..70 {
        rows(&database, "INSERT INTO t VALUES (3, 'later')").await;
    }
    assert_eq!(rows(&database, "SELECT count(*) FROM t AT (VERSION => 40)").await, ["38"]);
    std::fs::copy(&fork.manifests()[1], &scratch.manifests()[1]).unwrap();
    refused(scratch.open().await.sql("FROM t AT (VERSION => 1)").await, Integrity, "");
}
