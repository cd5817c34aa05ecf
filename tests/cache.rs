//! The trusted stage's cache: what it spares, and what it must not show.

use veilql::{Database, ErrorKind, Placement};
use veilql_protocol::stage::Request;

use crate::gateway::Client;
use crate::support::{Message, PLACEMENTS, Scratch, Server, TestHost, reads, refused, rows};

/// `v` is in order, so a test of it decides which blocks are decoded.
const TABLE: &str =
    "CREATE TABLE t AS SELECT v, md5(v::TEXT) AS a, md5((-v)::TEXT) AS b FROM range(120000) r(v)";

async fn watched(scratch: &Scratch, placement: Placement) -> (Database, TestHost) {
    let host = TestHost::default();
    let options = host.install_behind_cache(scratch.options(placement)).split_rows(40_000);
    (Database::open(scratch.store(), &options).await.unwrap(), host)
}

#[tokio::test]
async fn only_new_splits_and_columns_are_read_again() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        scratch.create_with(40_000, TABLE).await;
        let (database, host) = watched(&scratch, placement).await;
        let splits_read = async |script| {
            let mut read = reads(&database, &host, script).await;
            read.dedup_by_key(|it| it.0);
            read.len()
        };
        let query = "SELECT sum(v) FROM t";
        assert_eq!([splits_read(query).await, splits_read(query).await], [3, 0]);
        assert_eq!(splits_read("SELECT v FROM t WHERE a = ''").await, 3);

        rows(&scratch.open().await, "UPDATE t SET v = 1000 WHERE v = 0").await;
        assert_eq!(splits_read(query).await, 1);
        assert_eq!(rows(&database, query).await, ["7199941000"]);

        rows(&database, "SET veilql.cache = false").await;
        assert_eq!([splits_read(query).await, splits_read(query).await], [4, 4]);
    }
}

#[tokio::test]
async fn what_fails_its_check_is_not_kept() {
    let scratch = Scratch::new();
    scratch.create_with(40_000, TABLE).await;
    let (database, host) = watched(&scratch, Placement::Client).await;
    host.cheat(|message| {
        if let Message::Reply(Request::Read { .. }, bytes) = message {
            let mut damaged = bytes.to_vec();
            damaged[bytes.len() / 2] ^= 1;
            *bytes = damaged.into();
        }
    });
    let query = "SELECT count(*) FROM t WHERE a = md5('7')";
    for _ in 0..2 {
        refused(database.sql(query).await, ErrorKind::Integrity, "fails authentication");
    }
    host.behave();
    assert_eq!(rows(&database, query).await, ["1"]);
}

/// A quarter of the limit holds some of the columns, and the constant decides how much is decoded and
/// how much memory the aggregate takes.
#[tokio::test]
async fn hits_and_evictions_do_not_depend_on_sealed_values() {
    let scratch = Scratch::new();
    scratch.create_with(40_000, TABLE).await;
    let history = async |limit: u32| {
        let (database, host) = watched(&scratch, Placement::Client).await;
        rows(&database, "SET veilql.memory_limit = '12M'").await;
        let mut history = Vec::new();
        for columns in ["a", "a", "b", "a || b", "a || b", "a", "b"] {
            let query =
                format!("SELECT v % 5000, max({columns}) FROM t WHERE v < {limit} GROUP BY 1");
            history.push(reads(&database, &host, &query).await);
        }
        history
    };
    let none = history(0).await;
    let has_reads = Vec::from_iter(none.iter().map(|reads| !reads.is_empty()));
    assert_eq!(has_reads[..5], [true, false, true, true, true]);
    for limit in [9000, 120_000] {
        assert_eq!(history(limit).await, none, "{limit}");
    }
}

#[tokio::test]
async fn a_gateway_keeps_what_scans_read_and_not_what_look_ups_did() {
    let scratch = Scratch::new();
    let table = "CREATE TABLE t (k BIGINT ENCRYPTED WITH DET, a TEXT, b TEXT)
        AS SELECT v, md5(v::TEXT), md5((-v)::TEXT) FROM range(40000) r(v)";
    scratch.create_with(40_000, table).await;
    let gateway = Server::gateway(&scratch, "db", &[]);
    let mut client = Client::without_id(&gateway).await;
    let (look_up, scan) = ("SELECT a FROM t WHERE k = 7", "SELECT max(b) FROM t");
    let (owner, greatest) = (scratch.open().await, client.rows(scan).await);
    let found = client.rows(look_up).await;
    assert_eq!(rows(&owner, look_up).await, found);

    scratch.objects_of_kind("sealed").iter().for_each(|it| std::fs::write(it, "").unwrap());
    assert_eq!((client.rows(scan).await, rows(&owner, look_up).await), (greatest, found));
    client.refused(look_up, tonic::Code::DataLoss, "is cut short").await;
}
