//! Receipts, as a third party checks them.

use veilql::joint::{Proposal, Query};
use veilql::{Database, ErrorKind, Options, Placement, SignedReceipt};

use super::{Party, altered, json};
use crate::attestation::{PLATFORM_ID, Services};
use crate::support::{HOST_TOKEN, Scratch, Server, cells, refused, rows};

const TABLE: &str = "CREATE TABLE t AS SELECT n FROM range(9) r(n)";

#[tokio::test]
async fn an_owners_receipt_holds_only_as_it_was_signed() {
    let (owner, other, options) =
        (Party::with(TABLE).await, Party::with(TABLE).await, Options::new());
    let earlier = owner.database.pin().await.unwrap();
    rows(&owner.database, "DELETE FROM t WHERE n = 2; CREATE TEMP TABLE mine AS SELECT 1 AS n")
        .await;
    let sql = "SELECT sum(n), (SELECT count(*) FROM t AT (VERSION => 1)) FROM t WHERE n < $below";
    let sign =
        async |sql, below| owner.database.sign(sql, &[("below", below)], &owner.identity).await;
    let (receipt, key) = (sign(sql, "5").await.unwrap().receipt, [owner.identity.public_key()]);
    let checked = receipt.verify(&key, &options).await.unwrap();
    assert_eq!((&*checked.sql, cells(&checked.batches)), (sql, vec![vec!["8".into(), "9".into()]]));
    assert_eq!(checked.pins, [owner.database.pin().await.unwrap(), earlier.clone()]);

    let refusal = async |receipt: SignedReceipt, reason| {
        refused(receipt.verify(&key, &options).await, ErrorKind::Integrity, reason)
    };
    for (pointer, value) in [
        ("/claim/sql/0", "SELECT 1"),
        ("/claim/parameters/below", "6"),
        ("/claim/pins/0", &earlier),
    ] {
        refusal(altered(&receipt, pointer, value), "signature does not hold").await;
    }
    let other_rows = json(&sign(sql, "6").await.unwrap().receipt)["rows"].clone();
    refusal(altered(&receipt, "/rows", other_rows), "not those that were signed").await;
    let strangers = other.database.sign("SELECT 1", &[], &other.identity).await.unwrap().receipt;
    refusal(strangers.clone(), "a key that you did not give").await;
    refusal(altered(&strangers, "/signer", key[0].to_string()), "signature does not hold").await;

    let both = [key[0], other.identity.public_key()];
    refused(receipt.verify(&both, &options).await, ErrorKind::Integrity, "had no part");

    for unpinned in ["DELETE FROM t", "SELECT * FROM 't.csv'", "SELECT * FROM mine", "BEGIN"] {
        assert_eq!(sign(unpinned, "").await.unwrap_err().kind(), ErrorKind::Invalid, "{unpinned}");
    }
    assert_eq!(rows(&owner.database, "SELECT count(*) FROM t").await, ["8"]);
}

/// The enclave is emulated, and its reports are quoted under a root made for the test.
#[tokio::test]
async fn an_enclaves_receipt_rests_on_its_quote() {
    let (owner, auditor) = (Party::with(TABLE).await, Scratch::new());
    let services = Services::start(&owner.scratch);
    let mut host = owner.scratch.command(&[
        "host",
        "db",
        "--listen",
        "127.0.0.1:0",
        "--enclave",
        "emulated",
        "--quote",
    ]);
    host.env("VEILQL_PCCS", &services.pccs).env("NO_PROXY", "127.0.0.1");
    let (host, key) = (Server::of(&owner.scratch, host), owner.identity.public_key());
    let trusting = |scratch: &Scratch| {
        scratch
            .options(Placement::Sgx)
            .danger_sgx_root(services.authority.root())
            .joint_token(HOST_TOKEN)
    };
    let proposal =
        Proposal::new("SELECT sum(n) FROM t").source(owner.source("own", "t").await).recipient(key);
    let proposal = proposal.subject("n").min_group(5).host(&host.url);

    let (agreement, options) = (proposal.agreement().await.unwrap(), trusting(&owner.scratch));
    let review = owner.database.review(&agreement, &owner.identity).await.unwrap();
    refused(
        review.approve(&options).await,
        ErrorKind::Integrity,
        "you have not accepted its platform",
    );
    Database::accept_platform(&options, &hex::encode(PLATFORM_ID)).unwrap();
    let approvals = [review.approve(&options).await.unwrap()];
    let receipt = Query::new(&agreement, &approvals, &owner.identity, &options)
        .await
        .unwrap()
        .run(&[])
        .await
        .unwrap()
        .receipt;

    let options = trusting(&auditor);
    Database::accept_platform(&options, &hex::encode(PLATFORM_ID)).unwrap();
    let checked = receipt.verify(&[key], &options).await.unwrap();
    assert_eq!(
        (cells(&checked.batches), checked.min_group),
        (vec![vec!["36".to_owned()]], Some(5))
    );
    assert!(checked.basis.contains("attested SGX") && !auditor.path("keyring").exists());
    refused(
        receipt.verify(&[], &options).await,
        ErrorKind::Integrity,
        "a key that you did not give",
    );
    refused(
        receipt.verify(&[key], &auditor.options(Placement::Sgx)).await,
        ErrorKind::Integrity,
        "does not verify",
    );

    let refusal = async |receipt: SignedReceipt, reason| {
        refused(receipt.verify(&[key], &options).await, ErrorKind::Integrity, reason)
    };
    refusal(
        altered(&receipt, "/enclave/agreement/groups/at_least", 50),
        "not the enclave of its agreement",
    )
    .await;
    refusal(altered(&receipt, "/enclave/nonce", "00".repeat(16)), "it is replayed").await;
    refusal(altered(&receipt, "/claim/sql/0", "SELECT 1"), "signature does not hold").await;
    let own = owner.database.sign("SELECT 37", &[], &owner.identity).await.unwrap().receipt;
    refusal(
        altered(&own, "/enclave", json(&receipt)["enclave"].clone()),
        "not the enclave of its agreement",
    )
    .await;

    let emulated = proposal.placement(Placement::Emulated).agreement().await.unwrap();
    let receipt =
        owner.run(&emulated, &[owner.approve(&emulated).await.unwrap()]).await.unwrap().receipt;
    assert!(json(&receipt)["warning"].as_str().unwrap().contains("proves nothing"));
    refusal(altered(&receipt, "/warning", serde_json::Value::Null), "proves nothing").await;
    refusal(
        altered(&receipt, "/enclave/agreement/enclave", "sgx"),
        "not the enclave of its agreement",
    )
    .await;
    let shown = receipt.verify(&[key], &options.clone().danger_trust_emulated()).await.unwrap();
    assert!(shown.to_string().contains("proves nothing"));
}
