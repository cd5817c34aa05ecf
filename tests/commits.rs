//! Writers that run at once.

use futures::future::join_all;
use veilql::{ErrorKind, LoadOptions, Placement};
use veilql_protocol::name::ObjectName;

use crate::support::{Call, Message, Reader, Scratch, eventually, refused, rows};

#[tokio::test]
async fn every_writers_rows_land() {
    let scratch = Scratch::new();
    let writers =
        [scratch.create(Placement::Client).await, scratch.open().await, scratch.open().await];
    rows(&writers[0], "CREATE TABLE t (x INT ENCRYPTED WITH DET)").await;
    let inserts: Vec<_> = (1..=12).map(|x| format!("INSERT INTO t VALUES ({x})")).collect();
    let outputs = join_all(
        inserts.iter().zip(writers.iter().cycle()).map(|(insert, writer)| writer.sql(insert)),
    )
    .await;

    let mut snapshots: Vec<_> =
        outputs.into_iter().map(|output| output.unwrap().receipt.snapshot).collect();
    snapshots.sort_unstable();
    assert_eq!(snapshots, (2..=13).collect::<Vec<_>>());
    assert_eq!(rows(&writers[1], "SELECT count(DISTINCT x), sum(x) FROM t").await, ["12|78"]);
}

#[tokio::test]
async fn a_load_whose_table_or_domain_changes_under_it_is_a_conflict() {
    use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
    use std::sync::{Arc, mpsc};

    for (table, meanwhile) in [
        ("t", "DROP TABLE t; CREATE TABLE t (x BIGINT ENCRYPTED WITH DET(d))"),
        ("new", "CREATE TABLE new (x BIGINT)"),
        ("new", "DROP TABLE t; CREATE TABLE other (x BIGINT ENCRYPTED WITH DET(d))"),
    ] {
        let scratch = Scratch::new();
        let database = scratch.create(Placement::Client).await;
        rows(&database, "CREATE TABLE t (x BIGINT ENCRYPTED WITH DET(d))").await;

        let batch =
            RecordBatch::try_from_iter([("x", Arc::new(Int64Array::from(vec![1])) as ArrayRef)])
                .unwrap();
        let ((started, has_started), (resume, resumed)) =
            (futures::channel::oneshot::channel(), mpsc::channel());
        let schema = batch.schema();
        let paused = std::iter::once_with(move || {
            started.send(()).unwrap();
            resumed.recv().map(|()| Ok(batch)).unwrap()
        });
        let options = LoadOptions::new().protect("x", "det(d)");
        let (loaded, ()) = futures::join!(
            database.load_batches(table, RecordBatchIterator::new(paused, schema), &options),
            async {
                has_started.await.unwrap();
                rows(&database, meanwhile).await;
                resume.send(()).unwrap();
            }
        );
        assert_eq!(loaded.unwrap_err().kind(), ErrorKind::Conflict, "{meanwhile}");
        assert!(scratch.objects_of_kind("sealed").is_empty());
    }
}

#[tokio::test]
async fn a_commit_that_is_stored_but_reported_as_lost_lands_once() {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(Placement::Client).await;
    host.cheat(|message| {
        if let Message::Created(ObjectName::Manifest(_), created) = message {
            *created = false;
        }
    });
    let file = scratch.write("t.csv", "x\n1\n");
    database.load("t", &[file], &LoadOptions::new()).await.unwrap();
    assert_eq!(
        rows(&database, "INSERT INTO t VALUES (2); SELECT x FROM t ORDER BY x").await,
        ["1", "2"]
    );
}

#[tokio::test]
async fn a_commit_that_the_host_hides_is_not_acknowledged_or_undone() {
    for answer in [true, false] {
        let scratch = Scratch::new();
        let (database, host) = scratch.create_watched(Placement::Client).await;
        rows(&database, "CREATE TABLE t (x INT)").await;
        let (named, hidden) =
            (scratch.store().join(ObjectName::Manifest(2).to_string()), scratch.path("hidden"));
        let (from, to) = (named.clone(), hidden.clone());
        host.cheat(move |message| {
            if let Message::Created(ObjectName::Manifest(_), created) = message {
                std::fs::rename(&from, &to).unwrap();
                *created = answer;
            }
        });
        let error = database.sql("INSERT INTO t VALUES (1)").await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Integrity && error.to_string().contains("may or may not"),
            "{error}"
        );

        std::fs::rename(hidden, named).unwrap();
        assert_eq!(rows(&database, "SELECT x FROM t").await, ["1"]);
    }
}

#[tokio::test]
async fn no_update_is_lost_among_writers_that_race() {
    let scratch = Scratch::new();
    let setup = "CREATE TABLE t (n INT); INSERT INTO t VALUES (0)";
    let writers = [scratch.create_with(10, setup).await, scratch.open().await];
    let updates = writers.iter().cycle().take(8).map(|it| it.sql("UPDATE t SET n = n + 1"));
    let (landed, lost): (Vec<_>, Vec<_>) =
        join_all(updates).await.into_iter().partition(Result::is_ok);
    lost.into_iter().for_each(|outcome| refused(outcome, ErrorKind::Conflict, "try again"));
    assert!(landed.len() >= 4);
    assert_eq!(rows(&writers[0], "SELECT n FROM t").await, [landed.len().to_string()]);
}

#[tokio::test]
async fn a_statement_that_is_overtaken_gives_what_it_would_have_as_the_later_one() {
    let setup = "CREATE TABLE t (n INT); CREATE TABLE u (n INT); INSERT INTO t VALUES (1), (2)";
    let template = Scratch::new();
    template.create_with(1, setup).await;
    for (late, early, expected) in [
        ("UPDATE t SET n = n * 10", "INSERT INTO t VALUES (3)", Ok("10 20 30")),
        ("DELETE FROM t", "INSERT INTO t VALUES (3)", Ok("")),
        ("INSERT INTO t VALUES (3)", "DELETE FROM t WHERE n = 1", Ok("2 3")),
        ("INSERT INTO t SELECT count(*) + 5 FROM u", "INSERT INTO u VALUES (1)", Ok("1 2 6")),
        ("DELETE FROM t WHERE n = (SELECT max(n) FROM t)", "DELETE FROM t WHERE n = 2", Ok("")),
        ("ALTER TABLE t ALTER n SET ENCRYPTED WITH DET", "INSERT INTO t VALUES (3)", Ok("1 2 3")),
        ("INSERT INTO t VALUES (3)", "ALTER TABLE t ALTER n SET PLAIN", Ok("1 2 3")),
        ("ALTER TABLE t ADD m INT", "UPDATE t SET n = 5 WHERE n = 2", Ok("1 5")),
        ("INSERT INTO t VALUES (3)", "ALTER TABLE t RENAME TO v", Err("no table t")),
        ("CREATE VIEW v AS SELECT n FROM u", "DROP TABLE u", Err("not found")),
        ("DROP TABLE u", "CREATE VIEW v AS SELECT n FROM u", Err("would stop working")),
        ("CREATE TABLE v (n INT)", "CREATE VIEW v AS SELECT 1", Err("exists already")),
    ] {
        let scratch = template.copy();
        let ((database, host), other) = (scratch.open_watched().await, scratch.open().await);
        let pause = host.pause_before(Call::is_commit);
        let (outcome, _) = pause.between(database.sql(late), rows(&other, early)).await;
        match expected {
            Ok(expected) => {
                outcome.unwrap();
                let all = rows(&other, "SELECT n FROM t WHERE n <> 0 ORDER BY n").await;
                assert_eq!(all.join(" "), expected, "{late}, after {early}");
                let table = Reader::of(&scratch).manifest().tables.remove(0);
                assert!(table.splits.iter().all(|split| table.is_current(split)), "{late}");
            }
            Err(reason) => refused(outcome, ErrorKind::Invalid, reason),
        }
    }
}

#[tokio::test]
async fn a_write_that_is_cancelled_leaves_nothing() {
    let scratch = Scratch::new();
    scratch.create_with(1, "CREATE TABLE t (n INT PLAIN)").await;
    let (before, (database, host)) = (scratch.objects(), scratch.open_watched().await);
    let mut insert = Box::pin(database.sql("INSERT INTO t VALUES (1)"));
    let mut pause = host.pause_before(|call| matches!(call, Call::Create(ObjectName::Tokens(_))));
    pause.reach(&mut insert).await;
    assert_eq!(scratch.objects().len(), before.len() + 2);
    drop(insert);
    eventually(|| scratch.objects() == before);
}
