//! `veilql host`, and its clients.

mod access;
mod failures;
mod limits;

use veilql::{Database, Integrity, Placement};

use crate::support::{ALWAYS_SELECT, Scratch, Server, Wiretap, cells, rows};

/// On [`table_of`] 10,000 rows, the host would make a trillion.
pub const ENDLESS: &str =
    "SELECT count(*) FROM t a, t b, t c, t d WHERE a.k = b.k AND b.k = c.k AND c.k = d.k";

/// A table whose `k` has each of 0 to 9 equally often, and whose `v` counts from 1.
pub fn table_of(count: u32) -> String {
    format!(
        "CREATE TABLE t (k BIGINT ENCRYPTED WITH DET(d), v BIGINT);
        INSERT INTO t SELECT value % 10, value FROM generate_series(1, {count})"
    )
}

#[test]
fn every_command_works_against_a_host() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &[]);
    let url = server.url.as_str();
    let sql = |script: &str| scratch.run(&["sql", url, "--format", "csv", "-c", script]);
    sql("SELECT 1").failed(1, "veilql init");
    scratch.run(&["init", url]).succeeded();
    scratch.run(&["init", url]).failed(1, "a database there already");
    scratch.write("t.csv", "k,v\n1,5\n1,6\n2,7\n");
    scratch.run(&["load", url, "t", "t.csv", "--protect", "k=det"]).succeeded();
    let query = "SELECT sum(v) AS s FROM t WHERE k = 1";
    assert_eq!(sql(query).succeeded().out, "s\n11\n");
    assert!(sql(&format!("EXPLAIN {query}")).succeeded().out.contains("EnclaveExec"));
    assert!(scratch.run(&["verify", url]).succeeded().err.contains("3 rows"));
    assert_eq!(scratch.sql(query).succeeded().out, "s\n11\n");

    std::fs::write(&scratch.objects_of_kind("tokens")[0], "cut").unwrap();
    sql(&format!("{ALWAYS_SELECT}; {query}")).failed(3, "cut short");
    std::fs::remove_file(scratch.objects().last().unwrap()).unwrap();
    sql(query).failed(3, "rolled back");
}

#[test]
fn an_emulator_on_a_host_gets_keys_only_when_trusted_and_the_receipt_says_so() {
    let scratch = Scratch::new();
    let query = |server: &Server, more: &[&str]| {
        let arguments = ["sql", &server.url, "-c", "SELECT 1", "--enclave", "emulated"];
        scratch.run(&[&arguments, more].concat())
    };
    let bare = Server::start(&scratch, &[]);
    scratch.run(&["init", &bare.url]).succeeded();
    query(&bare, &["--danger-trust-emulated"]).failed(1, "started without an enclave");
    drop(bare);

    let server = Server::start(&scratch, &["--enclave", "emulated"]);
    query(&server, &[]).failed(1, "that takes --danger-trust-emulated");
    scratch.write("other.sgxs", "ECREATE\0 another image");
    query(&server, &["--danger-trust-emulated", "--enclave-image", "other.sgxs"])
        .failed(3, "not the expected image");
    assert!(!server.log().contains("query"), "{}", server.log());

    let trusting = query(&server, &["--danger-trust-emulated", "--receipt", "receipt"]).succeeded();
    assert!(trusting.err.contains("showed the host its keys"), "{trusting:?}");
    let receipt = std::fs::read_to_string(scratch.path("receipt")).unwrap();
    assert!(receipt.contains("\"danger_trust_emulated\":true"), "{receipt}");
    for told in [trusting.err, receipt] {
        assert!(told.contains("host-trusted") && !told.contains("verified"), "{told}");
    }
}

#[tokio::test]
async fn a_look_up_moves_little_of_the_table() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &[]);
    let script = "CREATE TABLE t (k BIGINT ENCRYPTED WITH DET, v TEXT);
        INSERT INTO t SELECT value, md5(CAST(value AS TEXT)) FROM generate_series(1, 300000)";
    rows(&server.create(&scratch, Placement::Client).await, script).await;

    let wiretap = Wiretap::before(server.address());
    let database =
        Database::open(wiretap.url(), &scratch.options(Placement::Client)).await.unwrap();
    let output = database.sql("SELECT v FROM t WHERE k = 123456").await.unwrap();
    assert_eq!(output.receipt.integrity, Integrity::Verified);
    assert_eq!(output.receipt.host_operators, ["filter: counted and rechecked"]);
    assert_eq!(cells(&output.batches), [["e10adc3949ba59abbe56e057f20f883e"]]);
    let sealed = scratch.objects_of_kind("sealed");
    let sealed: u64 = sealed.iter().map(|object| object.metadata().unwrap().len()).sum();
    let moved = wiretap.heard().len() as u64;
    assert!(moved * 50 < sealed, "{moved} of {sealed}");
}

#[tokio::test]
async fn many_clients_share_a_host() {
    const CLIENTS: u32 = 32;
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &["--max-queries", "3"]);
    let owner = server.create(&scratch, Placement::Client).await;
    rows(&owner, &format!("{}; CREATE TABLE seen (client BIGINT)", table_of(1000))).await;

    let clients = (0..CLIENTS).map(async |client| {
        let database = Database::open(&server.url, &scratch.options(Placement::Client)).await;
        let (database, k) = (database.unwrap(), client % 9 + 1);
        let sum = rows(&database, &format!("SELECT sum(v) FROM t WHERE k = {k}")).await;
        assert_eq!(sum, [(49_500 + 100 * k).to_string()]);
        rows(&database, &format!("INSERT INTO seen VALUES ({client})")).await;
        let own = format!("SELECT count(*) FROM seen WHERE client = {client}");
        assert_eq!(rows(&database, &own).await, ["1"]);
    });
    futures::future::join_all(clients).await;
    assert_eq!(rows(&owner, "SELECT count(*), sum(client) FROM seen").await, ["32|496"]);
}
