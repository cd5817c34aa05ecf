//! Loads that are safe to run again, the history, and compaction.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use veilql::{ErrorKind, LoadMode, LoadOptions};

use crate::support::{Call, Scratch, refused, rows};

const ALL: &str = "SELECT * FROM t ORDER BY id, part";

#[test]
fn each_mode_can_be_repeated_and_the_history_says_what_happened() {
    let scratch = Scratch::new();
    scratch.run(&["init", "db"]).succeeded();
    scratch.write("monday.csv", "id,part,v\n1,a,10\n1,b,20\n2,,30\n");
    scratch.write("tuesday.csv", "v,ID,part\n21,1,b\n31,2,\n40,3,a\n");
    let load = |arguments: &[&str]| scratch.run(&[&["load", "db", "t"], arguments].concat());
    let twice = |arguments: &[&str], expected: &str| {
        for _ in 0..2 {
            load(arguments).succeeded();
            assert_eq!(scratch.sql(ALL).out, format!("id,part,v\n{expected}"), "{arguments:?}");
        }
    };
    let monday = "1,a,10\n1,b,20\n2,,30\n";
    twice(&["monday.csv", "--batch-id", "mon", "--protect", "id=det"], monday);
    twice(
        &["tuesday.csv", "--mode", "upsert", "--key", "id,part"],
        "1,a,10\n1,b,21\n2,,31\n3,a,40\n",
    );
    twice(&["monday.csv", "--mode", "replace"], monday);
    assert!(load(&["gone.csv", "--batch-id", "mon"]).succeeded().err.contains("is in t already"));

    scratch.write("narrow.csv", "id,part\n1,a\n");
    scratch.write("bad.csv", "id,part,v\n1,a,ten\n");
    load(&["narrow.csv", "--mode", "upsert", "--key", "id"]).failed(1, "no column v");
    load(&["monday.csv", "--mode", "upsert", "--key", "id"]).failed(1, "the key id = \"1\"");
    load(&["monday.csv", "--mode", "upsert", "--key", "absent"]).failed(1, "no column absent");
    load(&["monday.csv", "--mode", "upsert"]).failed(1, "needs --key");
    load(&["monday.csv", "--key", "id"]).failed(1, "a key is for an upsert");
    load(&["monday.csv", "--batch-id", ""]).failed(1, "is empty");
    load(&["bad.csv", "--mode", "replace", "--batch-id", "bad"]).failed(1, "ten");
    assert_eq!(scratch.sql(ALL).out, format!("id,part,v\n{monday}"));

    scratch.run(&["vacuum", "db", "--now"]).succeeded();
    assert_eq!(scratch.objects_of_kind("sealed").len(), 1);
    let history = scratch.run(&["history", "db", "--format", "json"]).succeeded().out;
    let history: Vec<serde_json::Value> = serde_json::from_str(&history).unwrap();
    let lines =
        history.iter().map(|it| format!("{} {} {}", it["snapshot"], it["action"], it["rows"]));
    let expected = [
        r#"0 "init" null"#,
        r#"1 "load new table t, batch mon" 3"#,
        r#"2 "upsert into t" 3"#,
        r#"3 "upsert into t" 3"#,
        r#"4 "replace the rows of t" 3"#,
        r#"5 "replace the rows of t" 3"#,
        r#"6 "vacuum" null"#,
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn an_upsert_deletes_every_row_of_a_key() {
    for protection in ["", "ENCRYPTED WITH DET", "ENCRYPTED WITH OPE", "PLAIN"] {
        let scratch = Scratch::new();
        let setup = format!(
            "CREATE TABLE t (id BIGINT {protection}, part TEXT);
            INSERT INTO t VALUES (1, 'a'), (1, 'a'), (2, 'a'), (NULL, 'a'), (1, 'c'), (NULL, 'b'), (2, 'b')"
        );
        let database = scratch.create_with(2, &setup).await;
        let file = [scratch.write("new.csv", "id,part\n1,new\n,new\n3,new\n")];
        let upsert = LoadOptions::new().mode(LoadMode::Upsert).key("id");
        let notices = database.load("t", &file, &upsert).await.unwrap().notices;
        assert!(notices.contains(&"rows replaced: 5".to_owned()), "{notices:?}");
        assert_eq!(rows(&database, ALL).await, ["1|new", "2|a", "2|b", "3|new", "NULL|new"]);
    }
}

#[tokio::test]
async fn statements_change_every_row_of_a_key() {
    let scratch = Scratch::new();
    let database = scratch.create_with(2, "CREATE TABLE s AS SELECT 1 AS id").await;
    for statement in [
        "DELETE FROM t USING s WHERE t.id IS NOT DISTINCT FROM s.id",
        "DELETE FROM t WHERE id IN (SELECT id FROM s)",
        "DELETE FROM t WHERE EXISTS (SELECT 1 FROM s WHERE t.id IS NOT DISTINCT FROM s.id)",
        "MERGE INTO t USING s ON t.id IS NOT DISTINCT FROM s.id WHEN MATCHED THEN DELETE",
    ] {
        let setup = "DROP TABLE IF EXISTS t; CREATE TABLE t (id BIGINT); INSERT INTO t VALUES (1), (1), (2), (1)";
        let left = rows(&database, &format!("{setup}; {statement}; SELECT * FROM t")).await;
        assert_eq!(left, ["2"], "{statement}");
    }
}

#[test]
fn a_load_that_would_lose_rows_is_refused() {
    let scratch = Scratch::initialised();
    let good = |rows| format!("id\n{}", "1\n".repeat(rows));
    scratch.write("all.csv", good(3));
    scratch.write("header.csv", good(0));
    scratch.write("bad.csv", good(0) + "x\n");
    scratch.write("half.csv", good(2) + "x\ny\n");
    scratch.write("most.csv", good(99) + "x\n");
    let load = |line: &str| scratch.run(&format!("load db {line}").split(' ').collect::<Vec<_>>());
    let count = || scratch.sql("SELECT count(*) AS n FROM claims").out;
    load("claims all.csv --batch-id 1").succeeded();

    load("claim all.csv --mode upsert --key id").failed(1, "did you mean claims?");
    load("claims header.csv --mode replace").failed(1, "would leave claims empty");
    load("claims none*.csv --mode replace").failed(1, "no file matches");
    load("claims bad.csv --mode replace --rejects r --max-rejects 100%")
        .failed(1, "every row is bad");
    load("claims half.csv --mode replace --rejects r").failed(1, "2 of 4 rows are bad");
    load("claims half.csv --rejects r --max-rejects 1").failed(1, "--max-rejects allows 1,");
    load("claims half.csv --rejects r --max-rejects many").failed(2, "a share such as 5%");
    scratch
        .sql("COPY claims FROM 'half.csv' (rejects 'r', max_rejects '49%')")
        .failed(1, "allows 49%");
    load("claims most.csv --batch-id 1").failed(1, "has a batch 1 already, with other contents");
    load("claims all.csv header.csv --batch-id 1").failed(1, "with other contents");
    let again = scratch.shell("gzip < all.csv | veilql load db claims - --batch-id 1").succeeded();
    assert!(again.err.contains("nothing was loaded"), "{again:?}");
    assert_eq!(count(), "n\n3\n");

    load("claims most.csv --mode replace --rejects r").succeeded();
    assert_eq!(count(), "n\n99\n");
    load("claims half.csv --mode replace --rejects r --max-rejects 2").succeeded();
    scratch.shell("veilql load db claims <(cat all.csv) --batch-id 2").succeeded();
    assert_eq!(count(), "n\n5\n");
}

#[tokio::test]
async fn a_batch_id_knows_its_arrow_rows_however_they_are_cut() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, "CREATE TABLE t (id BIGINT)").await;
    let load = async |parts: &[&[i64]]| {
        let batch = |ids: &&[i64]| {
            RecordBatch::try_from_iter([(
                "id",
                Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef,
            )])
        };
        let batches: Vec<_> = parts.iter().map(batch).collect();
        let batches = RecordBatchIterator::new(batches, batch(&parts[0]).unwrap().schema());
        database.load_batches("t", batches, &LoadOptions::new().batch_id("1")).await
    };
    assert_eq!(load(&[&[1, 2, 3]]).await.unwrap().rows_written, Some(3));
    assert_eq!(load(&[&[1], &[2, 3]]).await.unwrap().rows_written, Some(0));
    refused(load(&[&[1, 2], &[4]]).await, ErrorKind::Invalid, "with other contents");
}

#[tokio::test]
async fn two_runs_of_one_job_at_once_load_its_rows_once() {
    let scratch = Scratch::new();
    let other = scratch.create_with(10, "CREATE TABLE t (id BIGINT, part TEXT)").await;
    let (database, host) = scratch.open_watched().await;
    let pause = || host.pause_before(Call::is_commit);

    let (files, once) =
        ([scratch.write("1.csv", "id,part\n1,a\n")], LoadOptions::new().batch_id("1"));
    let (late, early) =
        pause().between(database.load("t", &files, &once), other.load("t", &files, &once)).await;
    assert_eq!([late, early].map(|it| it.unwrap().rows_written), [Some(0), Some(1)]);

    let files = [scratch.write("2.csv", "id,part\n2,a\n")];
    let upsert = LoadOptions::new().mode(LoadMode::Upsert).key("id");
    let (late, early) = pause()
        .between(database.load("t", &files, &upsert), other.load("t", &files, &upsert))
        .await;
    early.unwrap();
    refused(late, ErrorKind::Conflict, "changed table t");
    assert_eq!(rows(&database, ALL).await, ["1|a", "2|a"]);
    assert_eq!(scratch.objects_of_kind("sealed").len(), 2);

    let (others, once) =
        ([scratch.write("3.csv", "id,part\n3,a\n")], LoadOptions::new().batch_id("2"));
    let (late, early) =
        pause().between(database.load("t", &files, &once), other.load("t", &others, &once)).await;
    early.unwrap();
    refused(late, ErrorKind::Conflict, "changed table t");
}

#[tokio::test]
async fn compaction_merges_small_splits_and_lets_an_append_pass() {
    let scratch = Scratch::new();
    let setup = "CREATE TABLE t (id BIGINT ENCRYPTED WITH OPE, part TEXT);
        INSERT INTO t SELECT value, 'p' || value FROM generate_series(1, 60)";
    let other = scratch.create_with(4, setup).await;
    let (database, host) = scratch.open_watched().await;
    let mut expected = rows(&database, ALL).await;

    let pause = host.pause_before(Call::is_commit);
    let append = rows(&other, "INSERT INTO t VALUES (61, 'late')");
    let done = pause.between(database.compact(Some("t")), append).await.0.unwrap();
    assert_eq!((done.splits_before, done.splits_after), (15, 1));
    expected.push("61|late".into());
    assert_eq!(rows(&database, "SELECT * FROM t WHERE id > 0 ORDER BY id").await, expected);

    // The other client's splits hold 4 rows, so it finds nothing to merge, and commits nothing.
    let pin = other.pin().await.unwrap();
    assert_eq!(other.compact(None).await.unwrap().splits_after, 2);
    assert_eq!(other.pin().await.unwrap(), pin);
    assert!(scratch.run(&["compact", "db"]).succeeded().err.contains("2 before, 1 now"));
    scratch.run(&["compact", "db", "absent"]).failed(1, "there is no table absent");
}
