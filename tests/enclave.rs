//! The enclave as a process, and the image that it runs.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use veilql::{Database, ErrorKind, Placement};
use veilql_cryptoboxes::handover::{OwnerKey, Recipient};
use veilql_edp_runner::{Isolation, Supervisor};
use veilql_host::{LocalHost, Store};
use veilql_protocol::Id;
use veilql_protocol::stage::{Offer, Request, TrustedStage};

use crate::support::{BINARY, IMAGE, Message, Ran, Scratch, TestHost, repository, rows};

#[tokio::test]
async fn the_enclave_is_kept_between_queries_and_its_crash_fails_only_one() {
    let scratch = Scratch::new();
    let ids = scratch.path("process ids");
    let runner = scratch.write(
        "runner",
        format!("#!/bin/sh\necho $$ >> '{}'\nexec '{BINARY}' \"$@\"\n", ids.display()),
    );
    std::fs::set_permissions(&runner, PermissionsExt::from_mode(0o700)).unwrap();
    let started =
        || std::fs::read_to_string(&ids).unwrap().lines().map(str::to_owned).collect::<Vec<_>>();

    let host = TestHost::default();
    let options = host.install(scratch.options(Placement::Emulated).enclave_runner(runner));
    let database = Database::create(scratch.store(), &options).await.unwrap();
    rows(&database, "CREATE TABLE t (x INT); INSERT INTO t VALUES (1), (2)").await;
    let receipt = database.sql("SELECT sum(x) FROM t").await.unwrap().receipt;
    let measurement = Ran::of(Command::new("sha256sum").arg(&*IMAGE)).out;
    assert_eq!(
        (receipt.enclave, receipt.measurement.as_deref()),
        (Placement::Emulated, Some(&measurement[..64]))
    );
    assert_eq!(scratch.run(&["enclave", "measure"]).succeeded().out.trim(), &measurement[..64]);
    let [id] = started().try_into().unwrap();

    host.cheat(move |message| {
        if let Message::Reply(Request::Read { .. }, _) = message {
            Command::new("sh").args(["-c", "kill -9 $0", &id]).status().unwrap();
        }
    });
    let error = database.sql("SELECT sum(x) FROM t").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().starts_with("the enclave stopped"), "{error}");

    host.behave();
    assert_eq!(rows(&database, "SELECT sum(x) FROM t").await, ["3"]);
    assert_eq!(started().len(), 2);
}

#[tokio::test]
async fn an_enclave_runs_no_job_but_its_owners() {
    let (scratch, [owner, stranger]) = (Scratch::new(), [(); 2].map(|()| OwnerKey::generate()));
    let supervisor = Supervisor::new(BINARY.into(), IMAGE.clone(), 1, Isolation::Emulated).unwrap();
    let (offer, enclave) = supervisor.offer(owner.owner(), Id([1; 16])).await.unwrap();
    let (next, _) = supervisor.offer(owner.owner(), Id([1; 16])).await.unwrap();
    assert_ne!(offer.public_key, next.public_key);

    // The host has the offer, and can seal a job of its own to it.
    let job_by = |key: OwnerKey| {
        let (mut offer, nonce) = (Offer { owner: key.owner(), ..offer.clone() }, Id([1; 16]));
        offer.report = Some([&[0; 320][..], &offer.binding(nonce)].concat());
        let recipient = Recipient::danger_emulated(&offer, key, nonce, &[0; 32]);
        recipient.unwrap().seal(b"no plan").unwrap()
    };
    let host = LocalHost::new(Store::folder(&scratch.path("")).unwrap(), None).unwrap();
    let refusal = async |job: Vec<u8>| enclave.run(job.into(), host.port()).await.unwrap_err();
    assert!(refusal(job_by(stranger)).await.message.contains("not signed by its owner"));
    let own = job_by(owner);
    let parsed = refusal(own.clone()).await.message;
    assert!(parsed.contains("malformed"), "{parsed}");
    assert!(refusal(own).await.message.contains("or has run"));
}

#[test]
fn there_is_no_fall_back_to_another_placement() {
    let scratch = Scratch::new();
    scratch.run(&["init", "db"]).succeeded();
    scratch.write("not-an-image", "text");
    let with = |arguments: &[&str]| {
        scratch.run(&[&["sql", "db", "-c", "SELECT 1", "--enclave"], arguments].concat())
    };
    let lacking =
        if Path::new("/dev/sgx_enclave").exists() { "VEILQL_PCCS" } else { "SGX hardware" };
    with(&["sgx"]).failed(1, lacking);
    with(&["client", "--sgx-policy", "policy"]).failed(1, "only with --enclave sgx");
    with(&["emulated", "--enclave-image", "absent"]).failed(1, "cannot read the enclave image");
    with(&["emulated", "--enclave-image", "not-an-image"]).failed(1, "not an SGXS image");
    scratch.write("damaged", "ECREATE\0");
    with(&["emulated", "--enclave-image", "damaged"]).failed(1, "cannot run the enclave");
}

/// See `__vdso_clock_gettime` in the runner: linked as a library, the vDSO breaks `getrandom`.
#[test]
fn the_binary_does_not_link_the_vdso() {
    let libraries = Ran::of(Command::new("readelf").args(["--dynamic", BINARY])).succeeded().out;
    assert!(libraries.contains("libc.so") && !libraries.contains("vdso"), "{libraries}");
}

#[test]
fn the_scan_finds_forbidden_instructions_in_loaded_code() {
    let scratch = Scratch::new();
    let scan = |assembly: &str| {
        let (source, object) = (scratch.write("code.s", assembly), scratch.path("code.o"));
        Ran::of(Command::new("as").arg(source).arg("-o").arg(&object)).succeeded();
        Ran::of(Command::new(repository().join("edp-runner/scan-enclave")).arg(object))
    };
    scan("inc %eax; int3; rdrand %rax; .section .text_no_sgx, \"ax\"; syscall\n").succeeded();
    for instruction in ["cpuid", "syscall", "rdtsc", "int $0x80"] {
        scan(&format!("nop; {instruction}; ret\n")).failed(1, "that SGX forbids");
    }
}
