//! Key release. The enclave is emulated, and its reports are quoted under a root made for the test.

mod authority;
mod recorded;
mod sample;
mod services;

use std::sync::{Arc, mpsc};

use serde_json::{Value, json};
use veilql::{Database, ErrorKind, Integrity, Options, Output, Placement};

use crate::support::{Message, Nodes, Ran, Scratch, Server, TestHost, cells, refused, rows};
use authority::Conditions;
pub use authority::PLATFORM_ID;
pub use services::Services;

struct Deployment {
    scratch: Scratch,
    services: Arc<Services>,
    server: Server,
    measurement: String,
}

impl Deployment {
    async fn start() -> Self {
        let scratch = Scratch::new();
        let services = Services::start(&scratch);
        let host = ["host", "db", "--listen", "127.0.0.1:0", "--enclave", "emulated", "--quote"];
        let mut host = scratch.command(&host);
        host.env("VEILQL_PCCS", &services.pccs).env("NO_PROXY", "127.0.0.1");
        let server = Server::of(&scratch, host);
        let owner = server.create(&scratch, Placement::Client).await;
        rows(&owner, "CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (2)").await;
        let measurement = scratch.run(&["enclave", "measure"]).succeeded().out.trim().to_owned();
        Self { scratch, services, server, measurement }
    }

    fn options(&self, mut policy: Value) -> Options {
        policy.as_object_mut().unwrap().entry("measurements").or_insert(json!([self.measurement]));
        let policy = self.scratch.write("policy", policy.to_string());
        let options = self.scratch.options(Placement::Sgx).sgx_policy(policy);
        options.danger_sgx_root(self.services.authority.root())
    }

    async fn query(&self, options: Options) -> veilql::Result<Output> {
        let (host, (sender, jobs)) = (TestHost::default(), mpsc::channel());
        host.cheat(move |message| {
            if let Message::Job(_) = message {
                sender.send(()).unwrap();
            }
        });
        let database = Database::open(&self.server.url, &host.install(options)).await.unwrap();
        let outcome = database.sql("SELECT sum(x) FROM t").await;
        // Keys travel only in a job.
        assert_eq!(jobs.try_recv().is_ok(), outcome.is_ok(), "{outcome:?}");
        outcome
    }
}

#[tokio::test]
async fn keys_go_only_to_an_enclave_whose_quote_passes() {
    let deployment = Deployment::start().await;
    let by_image = deployment.scratch.options(Placement::Sgx);
    let under_root = by_image.clone().danger_sgx_root(deployment.services.authority.root());
    let stranger = deployment.query(under_root.clone()).await.unwrap_err().to_string();
    assert!(stranger.contains("you have not accepted its platform"), "{stranger}");
    deployment.scratch.run(&["enclave", "accept", &"5b".repeat(16)]).succeeded();
    deployment.query(under_root.clone()).await.unwrap_err();
    deployment.scratch.shell(stranger.split('`').nth(1).unwrap()).succeeded();
    let output = deployment.query(under_root).await.unwrap();
    assert_eq!(cells(&output.batches), [["3"]]);
    let receipt = output.receipt;
    assert_eq!(receipt.measurement.as_ref(), Some(&deployment.measurement));
    assert_eq!(receipt.attestation.unwrap().platform, hex::encode(PLATFORM_ID));
    assert_eq!(receipt.integrity, Integrity::HostTrusted, "a root for tests must show");

    let refusal = deployment.query(by_image).await.unwrap_err();
    assert!(refusal.to_string().contains("does not verify"), "{refusal}");

    let sound = Conditions::default;
    let subject_to =
        |advisories| Conditions { status: Some("SWHardeningNeeded"), advisories, ..sound() };
    let (lvi, other) = (subject_to(&["INTEL-SA-00334"]), subject_to(&["INTEL-SA-00289"]));
    let loaded_with = |attributes| Conditions { attributes, ..sound() };
    let old = Conditions { status: Some("OutOfDate"), ..sound() };
    let smt = Conditions { smt: true, ..sound() };
    for (conditions, policy, reason) in [
        (
            sound(),
            json!({"measurements": ["00".repeat(32)]}),
            Some("not that of an expected image"),
        ),
        (Conditions { replay: true, ..sound() }, json!({}), Some("it is replayed")),
        (loaded_with(1 << 1), json!({}), Some("in debug mode")),
        // MODE64BIT, the provisioning key, AEX-Notify, AVX and AMX.
        (loaded_with(1 << 2), json!({}), Some("other settings")),
        (loaded_with(1 << 4), json!({}), Some("other settings")),
        (loaded_with(1 << 10), json!({}), Some("other settings")),
        (loaded_with(1 << 66), json!({}), Some("other settings")),
        (loaded_with(3 << 81), json!({}), Some("other settings")),
        (Conditions { miscselect: 1, ..sound() }, json!({}), Some("MISCSELECT 0x1")),
        // A server with every patch.
        (Conditions { smt: true, ..subject_to(&["INTEL-SA-00615"]) }, json!({}), None),
        (Conditions { expired: true, ..sound() }, json!({}), Some("collateral has expired")),
        (Conditions { revoked: true, ..sound() }, json!({}), Some("Revoked")),
        (lvi, json!({"advisories": ["INTEL-SA-00334"]}), Some("load value injection")),
        (other.clone(), json!({}), Some("subject to INTEL-SA-00289")),
        (other, json!({"advisories": ["INTEL-SA-00289"]}), None),
        (old.clone(), json!({}), Some("TCB status is OutOfDate")),
        (old, json!({"tcb_statuses": ["OutOfDate"]}), None),
        (smt.clone(), json!({"configurations": []}), Some("the platform has smt")),
        (smt, json!({"configurations": ["smt"]}), None),
        (sound(), json!({"min_tcb_evaluation": 18}), Some("evaluation 17")),
        (sound(), json!({"platforms": ["00".repeat(16)]}), Some("the platform is 5a5a")),
        (sound(), json!({"platforms": [hex::encode(PLATFORM_ID)]}), None),
    ] {
        deployment.services.set(conditions);
        match (deployment.query(deployment.options(policy)).await, reason) {
            (Ok(_), None) => {}
            (Err(error), Some(reason)) if error.to_string().contains(reason) => {
                assert_eq!(error.kind(), ErrorKind::Integrity);
            }
            unexpected => panic!("{unexpected:?}"),
        }
    }
}

#[tokio::test]
async fn every_enclave_of_a_cluster_must_pass_before_any_gets_keys() {
    let scratch = Scratch::new();
    scratch.create_with(1, "CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (2)").await;
    let (services, mut nodes) =
        (Services::start(&scratch), Nodes::without_executors(&scratch, &[]));
    for _ in 0..2 {
        let mut executor = nodes.executor(&scratch, &["--quote"]);
        executor.env("VEILQL_PCCS", &services.pccs).env("NO_PROXY", "127.0.0.1");
        nodes.add(&scratch, executor);
    }
    let options = scratch.options(Placement::Sgx).danger_sgx_root(services.authority.root());
    Database::accept_platform(&options, &hex::encode(PLATFORM_ID)).unwrap();
    let database =
        Database::open(scratch.store(), &options.cluster(nodes.address())).await.unwrap();
    let output = database.sql("SELECT sum(x) FROM t").await.unwrap();
    assert_eq!(cells(&output.batches), [["3"]]);
    let executors = output.receipt.cluster.unwrap().executors;
    assert_eq!(executors.iter().filter(|executor| executor.attestation.is_some()).count(), 2);

    nodes.add(&scratch, nodes.executor(&scratch, &[]));
    let before = nodes.tasks_run();
    let reason = format!("{}: the host gave no SGX quote", nodes.executors[2].url);
    refused(database.sql("SELECT sum(x) FROM t").await, ErrorKind::Integrity, &reason);
    assert_eq!(nodes.tasks_run(), before);
}

#[test]
fn a_client_that_asks_for_sgx_takes_no_emulator_and_no_unclear_policy() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch, &["--enclave", "emulated"]);
    scratch.run(&["init", &server.url]).succeeded();
    let query = |policy: &str| {
        scratch.write("policy", policy);
        let sgx = ["--enclave", "sgx", "--sgx-policy", "policy", "--danger-trust-emulated"];
        scratch.run(&[&["sql", &server.url, "-c", "SELECT 1"], &sgx[..]].concat())
    };
    query("\u{feff}{\"measurements\": []}\r\n").failed(3, "the host gave no SGX quote");
    query(r#"{"platform": []}"#).failed(1, "unknown field `platform`");
    query(r#"{"platforms": ["5a"]}"#).failed(1, "is not 32 hexadecimal digits");
    query(r#"{"platforms": null}"#).failed(1, "invalid type: null");
    query("[]").failed(1, "a policy is a JSON object");
    query("").failed(1, "a policy is a JSON object");
    assert!(!server.log().contains("query"), "{}", server.log());
}

#[test]
fn the_doctor_names_what_is_missing() {
    let scratch = Scratch::new();
    let verdicts = |ran: Ran| {
        ["image", "quotes", "collateral"].map(|name| {
            let lines = ran.out.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
            lines.into_iter().find(|words| words[1] == name).unwrap()[0] == "ok"
        })
    };
    let bare = scratch.run(&["doctor"]);
    assert!(bare.status == 1 && bare.out.contains("set VEILQL_PCCS"), "{bare:?}");
    assert_eq!(verdicts(bare), [true, false, false]);

    let services = Services::start(&scratch);
    let mut doctor = scratch.command(&["doctor"]);
    doctor.env("VEILQL_PCCS", &services.pccs).env("NO_PROXY", "127.0.0.1");
    assert_eq!(verdicts(Ran::of(&mut doctor)), [true; 3]);
}
