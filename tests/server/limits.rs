//! A host's limits on each call.

use veilql::{ErrorKind, Integrity, Placement};

use super::table_of;
use crate::support::{Scratch, Server, TRUST_HOST, cells, rows};

#[tokio::test]
async fn a_message_or_a_plan_beyond_its_limit_is_refused() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &["--max-message-mib", "1", "--max-plan-depth", "40"]);
    let database = server.create(&scratch, Placement::Client).await;
    rows(&database, &table_of(10)).await;

    let large = "INSERT INTO t SELECT value, -value FROM generate_series(1, 500000)";
    let error = database.sql(large).await.unwrap_err();
    assert!(error.to_string().contains("exceeds the limit of 1 MiB"), "{error}");
    assert_eq!(scratch.objects_of_kind("sealed").len(), 1);

    rows(&database, TRUST_HOST).await;
    let joined = |tables| {
        let joins: String = (1..tables).map(|n| format!(" JOIN t t{n} ON t{n}.k = t0.k")).collect();
        format!("SELECT count(*) FROM t t0{joins}")
    };
    let error = database.sql(&joined(20)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("limit of 40 levels"), "{error}");
    assert_eq!(rows(&database, &joined(2)).await, ["10"]);
}

#[tokio::test]
async fn a_query_that_outgrows_the_hosts_memory_moves_to_the_trusted_stage() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &["--max-memory-mib", "2"]);
    let database = server.create(&scratch, Placement::Client).await;
    rows(&database, &table_of(0)).await;
    rows(&database, "INSERT INTO t SELECT value, -value FROM generate_series(1, 200000)").await;
    rows(&database, TRUST_HOST).await;
    let groups = async |filter| {
        let query = format!("SELECT count(*) FROM (SELECT k FROM t {filter} GROUP BY k)");
        let output = database.sql(&query).await.unwrap();
        (cells(&output.batches).concat().concat(), output.receipt.integrity)
    };
    assert_eq!(groups("").await, ("200000".to_owned(), Integrity::Verified));
    // The failed plan's tasks give their memory back only as they stop.
    for _ in 0..100 {
        let (count, integrity) = groups("WHERE k IN (1, 2)").await;
        assert_eq!(count, "2");
        if integrity == Integrity::HostComputed {
            return;
        }
    }
    panic!("the host's memory never came back");
}
