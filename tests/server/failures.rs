//! A host, an enclave or a client that stops in the middle of a query.

use std::fs;
use std::process::Command;

use futures::future::{self, Either};
use veilql::{Database, ErrorKind, Output, Placement};

use super::{ENDLESS, table_of};
use crate::support::{
    Message, PLACEMENTS, Scratch, Server, TRUST_HOST, TestHost, eventually, rows,
};

const SHORT: &str = "SELECT count(v) FROM t WHERE k = 1";

fn kill(signal: &str, process: &str) {
    let killed = Command::new("sh").args(["-c", "kill -s $0 $1", signal, process]).status();
    assert!(killed.unwrap().success());
}

/// Starts [`ENDLESS`], and returns it once the host is hard at work.
async fn under_way<'a>(
    database: &'a Database,
    server: &Server,
) -> impl Future<Output = veilql::Result<Output>> + use<'a> {
    let before = server.usage().ticks();
    let started = future::select(Box::pin(database.sql(ENDLESS)), future::ready(())).await;
    let Either::Right(((), query)) = started else { panic!("the query ended") };
    eventually(|| server.usage().ticks() > before + 100);
    query
}

#[tokio::test]
async fn a_dropped_query_stops_and_makes_room_for_the_one_that_waits() {
    // Under strict integrity the work is the enclave's.
    for (placement, strict) in
        [(Placement::Client, false), (Placement::Emulated, false), (Placement::Emulated, true)]
    {
        let scratch = Scratch::new();
        let server = Server::start(&scratch, &["--enclave", "emulated", "--max-queries", "1"]);
        let database = server.create(&scratch, placement).await;
        rows(&database, &format!("{}; {TRUST_HOST}", table_of(10_000))).await;
        if strict {
            rows(&database, "SET veilql.integrity = 'strict'").await;
        }

        let endless = under_way(&database, &server).await;
        let mut waiting = Box::pin(rows(&database, SHORT));
        assert!(futures::poll!(&mut waiting).is_pending());
        let before = server.usage().ticks();
        eventually(|| server.usage().ticks() > before + 200);
        assert!(futures::poll!(&mut waiting).is_pending());

        drop(endless);
        assert_eq!(waiting.await, ["1000"]);
        server.usage().wait_until_idle();
    }
}

#[tokio::test]
async fn killing_the_host_fails_the_query_and_the_next_one_reconnects() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let server = Server::start(&scratch, &["--enclave", "emulated"]);
        let database = server.create(&scratch, placement).await;
        rows(&database, &format!("{}; {TRUST_HOST}", table_of(10_000))).await;
        let again =
            scratch.command(&["host", "db", "--listen", server.address(), "--enclave", "emulated"]);

        let endless = under_way(&database, &server).await;
        drop(server);
        let error = endless.await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().starts_with("the connection to the host was lost"), "{error}");

        let _server = Server::of(&scratch, again);
        assert_eq!(rows(&database, SHORT).await, ["1000"]);
    }
}

#[tokio::test]
async fn killing_the_hosts_enclave_fails_only_one_query() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &["--enclave", "emulated"]);
    let database = server.create(&scratch, Placement::Emulated).await;
    rows(&database, &format!("{}; {TRUST_HOST}", table_of(10_000))).await;

    let endless = under_way(&database, &server).await;
    kill("KILL", &server.usage().enclave().unwrap());
    let error = endless.await.unwrap_err();
    assert!(error.to_string().starts_with("the enclave stopped"), "{error}");
    assert_eq!(rows(&database, SHORT).await, ["1000"]);
}

#[tokio::test]
async fn sigterm_lets_a_query_finish() {
    let (scratch, host) = (Scratch::new(), TestHost::default());
    let mut server = Server::start(&scratch, &["--drain-seconds", "600"]);
    let options = host.install(scratch.options(Placement::Client));
    let database = Database::create(&server.url, &options).await.unwrap();
    rows(&database, &format!("{}; {TRUST_HOST}", table_of(10_000))).await;

    let (mut process, log) = (Some(server.process.id().to_string()), scratch.path("host.log"));
    host.cheat(move |message| {
        if let Some(process) = process.take_if(|_| matches!(message, Message::Reply(..))) {
            kill("TERM", &process);
            eventually(|| fs::read_to_string(&log).unwrap().contains("draining"));
        }
    });
    assert_eq!(rows(&database, SHORT).await, ["1000"]);
    assert!(server.process.wait().unwrap().success());
    assert_eq!(database.sql(SHORT).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_drain_does_not_wait_for_ever() {
    let scratch = Scratch::new();
    let mut server = Server::start(&scratch, &["--drain-seconds", "1"]);
    let database = server.create(&scratch, Placement::Client).await;
    rows(&database, &format!("{}; {TRUST_HOST}", table_of(10_000))).await;

    let endless = under_way(&database, &server).await;
    kill("TERM", &server.process.id().to_string());
    assert_eq!(endless.await.unwrap_err().kind(), ErrorKind::Unavailable);
    assert_eq!(server.process.wait().unwrap().code(), Some(1));
    assert!(server.log().contains("the time to drain ran out"));
}
