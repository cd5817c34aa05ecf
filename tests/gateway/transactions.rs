//! Flight SQL's transactions.

use std::time::Duration;

use arrow_flight::sql::EndTransaction::{Commit, Rollback};
use tonic::Code;

use super::{Client, database, status};
use crate::support::{GATEWAY_TOKEN, Scratch, Server, eventually};

const SETUP: &str = "CREATE TABLE t (v INT PRIMARY KEY)";
const INSERT: &str = "INSERT INTO t VALUES (1)";

fn has_leases(scratch: &Scratch) -> bool {
    scratch.path("db/leases").read_dir().unwrap().next().is_some()
}

#[tokio::test]
async fn of_two_that_add_one_key_the_later_is_aborted() {
    let scratch = database(SETUP);
    let gateway = Server::gateway(&scratch, "db", &[]);
    let mut client = Client::of(&gateway, GATEWAY_TOKEN).await;
    let mut ids = Vec::new();
    for _ in 0..3 {
        let id = client.0.begin_transaction().await.unwrap();
        assert_eq!(client.0.execute_update(INSERT.into(), Some(id.clone())).await.unwrap(), 1);
        ids.push(id);
    }
    let mut end = async |at: usize, how| {
        client.0.end_transaction(ids[at].clone(), how).await.map_err(|error| status(error).code())
    };
    assert_eq!([end(0, Rollback).await, end(1, Commit).await], [Ok(()), Ok(())]);
    assert_eq!(end(2, Commit).await, Err(Code::Aborted));
    assert_eq!(end(0, Commit).await, Err(Code::FailedPrecondition));
    client.0.execute_update("DELETE FROM t".into(), Some(ids[0].clone())).await.unwrap_err();
    assert_eq!(client.rows("FROM t").await, ["1"]);
}

#[tokio::test]
async fn a_client_that_falls_silent_is_rolled_back_and_told_so() {
    let scratch = database(SETUP);
    let gateway = Server::gateway(&scratch, "db", &["--idle-timeout", "5s"]);
    let mut client = Client::of(&gateway, GATEWAY_TOKEN).await;
    client.rows("BEGIN").await;
    client.rows(INSERT).await;
    assert!(has_leases(&scratch));
    tokio::time::sleep(Duration::from_secs(5)).await;
    eventually(|| !has_leases(&scratch));
    client.refused("COMMIT", Code::InvalidArgument, "none of its changes is kept").await;
    assert_eq!(client.rows("SELECT count(*) FROM t").await, ["0"]);
}
