//! What a Rust program has beyond plain statements.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use arrow::datatypes::DataType;
use datafusion::prelude::SessionContext;
use futures::TryStreamExt;
use veilql::ErrorKind::{Cancelled, Invalid};
use veilql::{Delivery, Integrity, LoadOptions, Parameters, Progress};

use crate::support::{ALWAYS_SELECT, Scratch, cells, refused, rows};

const SETUP: &str = "CREATE TABLE t (id BIGINT PRIMARY KEY ENCRYPTED WITH DET, v TEXT)";

fn two_rows() -> RecordBatch {
    let ids = Arc::new(Int64Array::from(vec![1, 2])) as ArrayRef;
    RecordBatch::try_from_iter([
        ("id", ids),
        ("v", Arc::new(StringArray::from(vec!["a", "'; --"]))),
    ])
    .unwrap()
}

#[tokio::test]
async fn parameters_go_by_position_or_by_name() {
    let scratch = Scratch::new();
    let database = scratch.create_with(100, SETUP).await;
    let written =
        database.sql_with("INSERT INTO t VALUES (?, ?)", &two_rows().into()).await.unwrap();
    assert_eq!((written.rows_written, written.receipt.snapshot), (Some(2), 2));

    let query = database.prepare("SELECT v, $2 FROM t WHERE id = $1 AND v <> $skip").await.unwrap();
    let id = query.parameters().field_with_name("1").unwrap();
    assert_eq!((id.data_type(), query.schema().unwrap().fields().len()), (&DataType::Int64, 2));
    let given = Parameters::new().with(2).with(None::<i32>);
    refused(query.run(&given).await, Invalid, "$skip has no value");
    let given = given.named("skip", "a");
    assert_eq!(cells(&query.run(&given).await.unwrap().batches), [["'; --", "NULL"]]);
    refused(query.run(&given.with(3)).await, Invalid, "no parameter for value 3");
    refused(database.prepare("SELECT absent FROM t").await, Invalid, "absent");
}

#[tokio::test]
async fn sessions_and_transactions_are_apart() {
    let scratch = Scratch::new();
    let database =
        scratch.create_with(100, &format!("{SETUP}; CREATE TEMP TABLE own (v INT)")).await;
    let other = database.session();
    rows(&other, "SET veilql.integrity = 'strict'").await;
    assert_eq!(rows(&database, "SHOW SETTINGS").await[0], "veilql.integrity|default");
    refused(other.sql("FROM own").await, Invalid, "not found");

    let progress = Progress::default();
    for commits in [false, true] {
        let transaction = database.begin().await.unwrap();
        let batches = RecordBatchIterator::new([Ok(two_rows())], two_rows().schema());
        transaction
            .load_batches("t", batches, &LoadOptions::new().progress(progress.clone()))
            .await
            .unwrap();
        assert_eq!(rows(&database, "SELECT count(*) FROM t").await, ["0"]);
        if commits {
            transaction.commit().await.unwrap();
        }
    }
    assert_eq!(
        (rows(&other, "SELECT count(*) FROM t").await, progress.rows()),
        (vec!["2".into()], 4)
    );
    let error = other.sql("INSERT INTO t VALUES (1, 'b')").await.unwrap_err();
    assert!(
        error.breaks_constraint()
            && !other.sql("SELECT 1 / 0").await.unwrap_err().breaks_constraint()
    );
}

#[tokio::test]
async fn a_large_result_streams_and_ends_in_its_receipt() {
    let scratch = Scratch::new();
    let setup = "CREATE TABLE t AS FROM range(300000); SET veilql.memory_limit = '4M'";
    let database = scratch.create_with(20_000, setup).await;
    let mut deliveries: Vec<_> =
        database.stream("FROM t").await.unwrap().into_stream().try_collect().await.unwrap();
    assert!(
        matches!(deliveries.pop(), Some(Delivery::Receipt(it)) if it.integrity == Integrity::Verified)
    );
    let count = |delivery: &Delivery| {
        if let Delivery::Rows(batch) = delivery { batch.num_rows() } else { panic!() }
    };
    assert_eq!(deliveries.iter().map(count).sum::<usize>(), 300_000);
}

#[tokio::test]
async fn cancelling_stops_what_runs_and_nothing_later() {
    let scratch = Scratch::new();
    let database = scratch.create_with(100, SETUP).await;
    let endless =
        database.sql("SELECT sum(a.v * b.v) FROM range(1000000) a(v), range(1000000) b(v)");
    let cancel = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        database.cancel();
    };
    refused(tokio::join!(endless, cancel).0, Cancelled, "cancelled");
    assert_eq!(rows(&database, "SELECT 1").await, ["1"]);
}

#[tokio::test]
async fn a_programs_own_datafusion_reads_one_snapshot_with_the_hosts_help() {
    let scratch = Scratch::new();
    let fill = "INSERT INTO t SELECT v, 'v' || v FROM range(500) r(v)";
    let database = scratch.create_with(100, &format!("{SETUP}; {fill}; {ALWAYS_SELECT}")).await;
    let (context, table) = (SessionContext::new(), database.table("t").await.unwrap());
    context.register_table("t", table.clone()).unwrap();
    rows(&database, "DELETE FROM t").await;
    for (query, expected, selects) in [
        ("SELECT v FROM t WHERE id = 7", "v7", true),
        ("SELECT count(*) FROM t", "500", false),
        ("SELECT count(*) FROM (SELECT id FROM t WHERE v LIKE '%99' LIMIT 4)", "4", false),
    ] {
        assert_eq!(
            cells(&context.sql(query).await.unwrap().collect().await.unwrap()),
            [[expected]]
        );
        let [receipt] = table.take_receipts().try_into().unwrap();
        assert_eq!(
            (receipt.integrity, !receipt.host_operators.is_empty()),
            (Integrity::Verified, selects)
        );
    }
    refused(database.table("absent").await, Invalid, "no table absent");
}
