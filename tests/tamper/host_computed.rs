//! What is caught when operators run on the host, and what is not. `docs/security.md` has the same
//! two lists.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use veilql::{Database, ErrorKind, Integrity, Placement};
use veilql_protocol::encoding::{from_ipc, to_ipc};
use veilql_protocol::stage::Request;

use crate::support::{Message, Scratch, TRUST_HOST, TestHost, cells, refused, rows};

const SETUP: &str = "
    CREATE TABLE t (k INT ENCRYPTED WITH OPE(d), v INT, p INT PLAIN);
    INSERT INTO t SELECT value, value * 10, value FROM generate_series(1, 100);
    INSERT INTO t SELECT value, value * 10, value FROM generate_series(101, 200)";
const SORTED: &str = "SELECT v FROM t WHERE k <= 3 ORDER BY k";
const ONE: &str = "SELECT v FROM t WHERE k = 1";

/// A change to the first column of what a host subtree gives: row references, or a count.
type Change = fn(&mut Vec<i64>);

fn on_rows(host: &TestHost, change: impl Fn(RecordBatch) -> Bytes + Send + 'static) {
    host.cheat(move |message| {
        if let Message::Reply(Request::Pull { .. }, reply) = message
            && !reply.is_empty()
        {
            let (schema, batches) = from_ipc(reply.clone()).unwrap();
            *reply = change(concat_batches(&schema, &batches).unwrap());
        }
    });
}

fn on_first_column(host: &TestHost, change: Change) {
    on_rows(host, move |batch| {
        let mut values = batch.column(0).as_primitive::<Int64Type>().values().to_vec();
        change(&mut values);
        encoded([&[Arc::new(Int64Array::from(values)) as _], &batch.columns()[1..]].concat())
    });
}

fn encoded(columns: Vec<ArrayRef>) -> Bytes {
    let batch =
        RecordBatch::try_from_iter((0..).map(|it: u8| it.to_string()).zip(columns)).unwrap();
    to_ipc(&batch.schema(), &[batch]).unwrap().into()
}

async fn populated(scratch: &Scratch, placement: Placement) -> (Database, TestHost) {
    let (database, host) = scratch.create_watched(placement).await;
    rows(&database, &format!("{SETUP}; {TRUST_HOST}")).await;
    (database, host)
}

async fn caught(placement: Placement) {
    let scratch = Scratch::new();
    let (database, host) = populated(&scratch, placement).await;
    let refusal =
        async |query, reason| refused(database.sql(query).await, ErrorKind::Integrity, reason);
    for (change, reason) in [
        ((|rows| rows[0] = 100) as Change, "does not exist"),
        (|rows| rows[0] = 2 << 32, "does not exist"),
        (|rows| rows[0] = -1, "does not exist"),
        (|rows| rows.reverse(), "not in order"),
    ] {
        on_first_column(&host, change);
        refusal(SORTED, reason).await;
    }
    on_rows(&host, |_| Bytes::from_static(b"\xff\xff\xff\xff\x08\0\0\0not Arrow"));
    refusal(SORTED, "malformed").await;
    on_rows(&host, |_| encoded(vec![Arc::new(Int64Array::new_null(1))]));
    refusal(ONE, "do not fit").await;
    on_rows(&host, |_| encoded(vec![Arc::new(StringArray::from(vec!["a value of its own"]))]));
    refusal(ONE, "do not fit").await;
    refusal("SELECT count(*) FROM t WHERE k = 1", "do not fit").await;
    host.cheat(|message| {
        if let Message::Reply(Request::Read { .. }, bytes) = message {
            *bytes = bytes.iter().map(|byte| !byte).collect();
        }
    });
    refusal(ONE, "fails authentication").await;
}

async fn not_caught(placement: Placement) {
    let scratch = Scratch::new();
    let (database, host) = populated(&scratch, placement).await;
    let is_wrong = async |query: &str, wrong: &str, right: &str| {
        for (setting, integrity, expected) in [
            ("trust-host", Integrity::HostComputed, wrong),
            ("default", Integrity::Verified, right),
        ] {
            rows(&database, &format!("SET veilql.integrity = '{setting}'")).await;
            let output = database.sql(query).await.unwrap();
            let answer = cells(&output.batches).concat().join(" ");
            assert_eq!(
                (output.receipt.integrity, answer.as_str()),
                (integrity, expected),
                "{query}"
            );
        }
        rows(&database, TRUST_HOST).await;
    };
    let pairs = "SELECT a.v, b.v FROM t a JOIN t b ON a.k = b.k WHERE a.k = 1";
    for (change, query, wrong, right) in [
        ((|rows| _ = rows.remove(1)) as Change, SORTED, "10 30", "10 20 30"),
        (Vec::clear as Change, SORTED, "", "10 20 30"),
        (|rows| rows.insert(0, rows[0]), SORTED, "10 10 20 30", "10 20 30"),
        (|rows| rows[0] += 4, ONE, "50", "10"),
        (|rows| rows[0] += 4, pairs, "50 10", "10 10"),
        (|counts| counts[0] += 1, "SELECT count(*) FROM t WHERE k <= 3", "4", "3"),
        (|sums| sums[0] += 1, "SELECT sum(p) FROM t WHERE k <= 3", "7", "6"),
    ] {
        on_first_column(&host, change);
        is_wrong(query, wrong, right).await;
    }

    let mut first = None;
    host.cheat(move |message| {
        if let Message::Plan(plan) = message {
            *plan = first.get_or_insert_with(|| plan.clone()).clone();
        }
    });
    rows(&database, "SELECT v FROM t WHERE k = 7").await;
    is_wrong(ONE, "70", "10").await;
}

#[tokio::test]
async fn invented_rows_and_values_are_caught() {
    caught(Placement::Client).await;
}

#[tokio::test]
async fn invented_rows_and_values_are_caught_when_emulated() {
    caught(Placement::Emulated).await;
}

#[tokio::test]
async fn the_choice_of_rows_rests_on_the_host() {
    not_caught(Placement::Client).await;
}

#[tokio::test]
async fn the_choice_of_rows_rests_on_the_host_when_emulated() {
    not_caught(Placement::Emulated).await;
}

#[tokio::test]
async fn nothing_that_the_host_computes_is_ever_stored() {
    let scratch = Scratch::new();
    let (database, host) = populated(&scratch, Placement::Client).await;
    on_first_column(&host, Vec::clear);
    for write in [
        "CREATE TABLE u AS SELECT k FROM t WHERE k <= 3",
        "INSERT INTO u SELECT k FROM t WHERE k BETWEEN 4 AND 6",
        "UPDATE u SET k = -k WHERE k IN (SELECT k FROM t WHERE k <= 3)",
        "MERGE INTO u USING (SELECT k FROM t WHERE k <= 6) s ON u.k = s.k WHEN MATCHED THEN DELETE",
        "DELETE FROM t WHERE k <= 3",
    ] {
        let output = database.sql(write).await.unwrap();
        assert_eq!(
            (output.rows_written, output.receipt.integrity),
            (Some(3), Integrity::Verified),
            "{write}"
        );
    }
}
