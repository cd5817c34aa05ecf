//! Tampering, limits, cancellation and restarts, as a client sees them.

use std::time::Duration;

use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::sql::ProstMessageExt;
use arrow_flight::{Action, CancelFlightInfoRequest, FlightDescriptor};
use futures::{StreamExt, future, stream};
use prost::Message;
use tonic::Code::{DataLoss, FailedPrecondition, InvalidArgument, NotFound, ResourceExhausted};

use super::{Client, append_to, database, numbers};
use crate::server::{ENDLESS, table_of};
use crate::support::{GATEWAY_TOKEN, Server, eventually};

/// Runs `call`, and drops it once `happened`.
async fn until(call: impl Future, mut happened: impl FnMut() -> bool) {
    let wait = async {
        while !happened() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! {
        _ = call => panic!("the call ended"),
        waited = tokio::time::timeout(Duration::from_secs(180), wait) => waited.unwrap(),
    }
}

#[tokio::test]
async fn tampering_is_an_error_status_with_no_rows_before_it() {
    let scratch = database(&format!("{}; INSERT INTO t VALUES (1, 1)", table_of(20_000)));
    let gateway = Server::gateway(&scratch, "db", &[]);
    let mut client = Client::of(&gateway, GATEWAY_TOKEN).await;
    let receipt = client.start("SELECT * FROM t").await.unwrap().app_metadata;
    assert!(receipt.starts_with(br#"{"integrity":"verified""#), "{receipt:?}");

    let splits = scratch.objects_of_kind("sealed");
    let smaller = splits.iter().min_by_key(|split| split.metadata().unwrap().len()).unwrap();
    let mut bytes = std::fs::read(smaller).unwrap();
    bytes[42] ^= 1;
    std::fs::write(smaller, bytes).unwrap();
    client.rows("SET veilql.cache = false").await;
    client.refused("SELECT * FROM t", DataLoss, "integrity check failed").await;
}

#[tokio::test]
async fn each_limit_has_its_own_refusal() {
    let scratch = database(&table_of(1000));
    let limits = "--max-result-mib 1 --max-plan-depth 20 --max-memory-mib 64 --max-message-mib 1";
    let gateway = Server::gateway(&scratch, "db", &limits.split(' ').collect::<Vec<_>>());
    let mut client = Client::of(&gateway, GATEWAY_TOKEN).await;
    for (sql, reason) in [
        ("SELECT a.v FROM t a, t b, t c, t d".to_owned(), "the result exceeds the limit of 1 MiB"),
        (format!("SELECT 1{}", " + 1".repeat(20)), "20 levels in an expression"),
        (format!("SELECT 1{}", " UNION SELECT 1".repeat(20)), "20 tables and SELECTs"),
        ("SET veilql.memory_limit = '65M'".to_owned(), "at most 64M on this gateway"),
        ("SET veilql.statement_timeout = 0".to_owned(), "at most 10m on this gateway"),
        ("SELECT ?".to_owned(), "parameters number 1, and the values given for them 0"),
        ("SELECT ?, $1".to_owned(), "write all the parameters as ?"),
        ("SELECT $0".to_owned(), "write a parameter as ? or $1"),
        (format!("SELECT {}", "é".repeat(50_000)), "No field named"),
    ] {
        client.refused(&sql, InvalidArgument, reason).await;
    }
    let large = client.ingest("t", numbers(0..200_000)).await.unwrap_err();
    assert!(large.message().contains("too large"), "{large}");

    let most_of_the_room = "SELECT value FROM generate_series(1, 90000)";
    let waiting = client.start(most_of_the_room).await.unwrap();
    client.refused(most_of_the_room, ResourceExhausted, "wait to be fetched").await;
    let cancel = CancelFlightInfoRequest::new(waiting.clone()).encode_to_vec();
    client.0.do_action(Action::new("CancelFlightInfo", cancel)).await.unwrap();
    assert_eq!(client.fetch(&waiting).await.unwrap_err().code(), NotFound);
    for _ in 0..2 {
        assert_eq!(client.rows(most_of_the_room).await.len(), 90_000);
    }
}

#[tokio::test]
async fn a_cancelled_query_stops_and_a_cancelled_ingest_commits_nothing() {
    let scratch = database(&table_of(10_000));
    let gateway = Server::gateway(&scratch, "db", &["--max-queries", "1", "--audit-log", "audit"]);
    let mut client = Client::without_id(&gateway).await;
    let before = gateway.usage().ticks();
    until(client.start(ENDLESS), || gateway.usage().ticks() > before + 100).await;
    assert_eq!(client.rows("SELECT count(v) FROM t").await, ["10000"]);
    gateway.usage().wait_until_idle();

    // A whole split is stored, and the client then goes.
    let descriptor = FlightDescriptor::new_cmd(append_to("t").as_any().encode_to_vec());
    let rows = stream::iter([Ok(numbers(0..300_000))]).chain(stream::pending());
    let messages =
        FlightDataEncoderBuilder::new().with_flight_descriptor(Some(descriptor)).build(rows);
    let put = client.0.do_put(messages.map(Result::unwrap));
    until(put, || scratch.objects_of_kind("sealed").len() == 2).await;
    assert_eq!(client.rows("SELECT count(v) FROM t").await, ["10000"]);
    eventually(|| gateway.log().matches("outcome=Cancelled").count() == 2);
}

#[tokio::test]
async fn a_setting_never_lapses_unseen() {
    const STRICT: &str = "SET veilql.integrity = 'strict'";
    let scratch = database("SELECT 1");
    let gateway = Server::gateway(&scratch, "db", &[]);
    Client::without_id(&gateway).await.refused(STRICT, FailedPrecondition, "would not last").await;
    let mut client = Client::of(&gateway, GATEWAY_TOKEN).await;
    client.rows(STRICT).await;
    drop(gateway);

    let restarted = Server::gateway(&scratch, "db", &[]);
    let mut reconnected = Client::without_id(&restarted).await;
    reconnected.0.set_token(client.0.token().unwrap().clone());
    reconnected.refused("SELECT 1", FailedPrecondition, "connect again").await;
}

#[tokio::test]
async fn ingests_that_wait_hold_up_neither_each_other_nor_queries() {
    let scratch = database("CREATE TABLE t (v BIGINT)");
    let gateway = Server::gateway(&scratch, "db", &["--max-queries", "1", "--audit-log", "audit"]);
    let mut client = Client::without_id(&gateway).await;
    let entries = || std::fs::read_to_string(scratch.path("audit")).unwrap().lines().count() - 1;

    let (release, released) = futures::channel::oneshot::channel();
    let late = stream::once(released).map(|_| Ok(numbers([1])));
    let (mut holder, connection) = (client.0.clone(), client.0.clone());
    let rows = stream::iter([Ok(numbers([1]))]).chain(late);
    let mut first = Box::pin(holder.execute_ingest(append_to("t"), rows));
    until(&mut first, || entries() == 1).await;

    // Each fills its own window of the same connection, and is not read.
    let waiting = (0..5).map(async |_| {
        Client(connection.clone()).ingest("t", numbers(std::iter::repeat_n(0, 600_000))).await
    });
    let query = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(client.rows("SELECT count(v) FROM t").await, ["0"]);
        release.send(()).unwrap();
    };
    let all = future::join3(first, future::try_join_all(waiting), query);
    let (first, others, ()) = tokio::time::timeout(Duration::from_secs(600), all).await.unwrap();
    assert_eq!((first.unwrap(), others.unwrap()), (2, vec![600_000; 5]));
}
