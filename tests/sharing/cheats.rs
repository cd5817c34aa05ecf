//! An owner, a recipient or the host cheats, and the enclave or an honest party refuses.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, mpsc};

use bytes::Bytes;
use serde_json::{Value, json as value};
use sha2::{Digest as _, Sha256};
use veilql::joint::{Agreement, Approval, Proposal, Query};
use veilql::{ErrorKind, Placement};
use veilql_cryptoboxes::handover::{Inbox, Principal, Recipient};
use veilql_cryptoboxes::joint::{self, commitment};
use veilql_cryptoboxes::stream::{JobKey, Purpose, attempt_of};
use veilql_cryptoboxes::{Identity, MasterKey, random_id};
use veilql_edp_runner::{Enclave, Isolation, Supervisor, measure};
use veilql_enclave_ops::job::SealedSplit;
use veilql_enclave_ops::joint::{Input, Outcome, Run};
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::hash_tree::HashTree;
use veilql_protocol::stage::{HostPort, Offer, Request, TrustedStage};
use veilql_protocol::{Digest, Fault, Id, agreement};

use super::{LABS, Party, STUDY, Study, VISITS, add_visit, altered, json};
use crate::support::{
    BINARY, IMAGE, Message, Reader, TestHost, contains, copy_folder, keys_of, leak, refused,
};

#[tokio::test]
async fn nothing_runs_on_terms_that_an_owner_has_not_signed() {
    let study = Study::start().await;
    let agreement = study.propose(STUDY).await.unwrap();
    let approvals = study.approvals(&agreement).await;
    let run = async |agreement: &Agreement, approvals: &[Approval]| {
        study.analyst.run(agreement, approvals).await
    };
    run(&agreement, &approvals).await.unwrap();
    refused(run(&agreement, &approvals[..1]).await, ErrorKind::Invalid, "south has not approved");
    let as_south = [approvals[0].clone(), altered(&approvals[0], "/source", "south")];
    refused(run(&agreement, &as_south).await, ErrorKind::Integrity, "not signed by its owner");

    let (own, south) =
        (study.analyst.identity.public_key().to_string(), study.south.identity.public_key());
    let recipients = value!([own, south.to_string()]);
    for (pointer, changed) in
        [("/recipients", recipients), ("/expires", value!("2999-01-01T00:00:00Z"))]
    {
        let outcome = run(&altered(&agreement, pointer, changed), &approvals).await;
        refused(outcome, ErrorKind::Integrity, "for another agreement");
    }
    // Each party finds these by planning.
    let other_sql = altered(&agreement, "/sql/0", "SELECT dx, count(*) AS n, max(cost) AS total");
    for changed in [
        other_sql,
        altered(&agreement, "/groups/at_least", 2),
        altered(&agreement, "/groups", Value::Null),
    ] {
        refused(run(&changed, &approvals).await, ErrorKind::Integrity, "does not give its plan");
        refused(
            study.north.approve(&changed).await,
            ErrorKind::Integrity,
            "does not give its plan",
        );
    }
    let rows = study.propose(&STUDY.replace("sum(level)", "max(cost)")).await.unwrap();
    refused(run(&rows, &approvals).await, ErrorKind::Integrity, "for another agreement");
    refused(study.south.run(&agreement, &approvals).await, ErrorKind::Denied, "not among");
}

#[tokio::test]
async fn an_owner_approves_only_the_source_that_it_offered() {
    let study = Study::start().await;
    let older = study.north.database.pin().await.unwrap();
    add_visit(&study.north).await;
    let agreement = study.propose(STUDY).await.unwrap();
    let review = async |pointer: &str, changed: Value| {
        study
            .north
            .database
            .review(&altered(&agreement, pointer, changed), &study.north.identity)
            .await
    };
    refused(
        review("/sources/0/pin", older.clone().into()).await,
        ErrorKind::Integrity,
        "not what your database has",
    );
    let forked = format!("{}{}", &older[..older.len() - 4], "0000");
    refused(
        review("/sources/0/pin", forked.into()).await,
        ErrorKind::Integrity,
        "different histories",
    );
    // The column that is not read gets the id of `name`.
    refused(
        review("/sources/0/tables/0/columns/1/id", 2.into()).await,
        ErrorKind::Integrity,
        "not what your database has",
    );
    let south = study.south.identity.public_key().to_string();
    refused(
        review("/sources/0/owner", south.into()).await,
        ErrorKind::Keys,
        "another owner than you",
    );
    refused(review("/expires", "2020-01-01T00:00:00Z".into()).await, ErrorKind::Invalid, "expired");
    refused(
        study.analyst.approve(&agreement).await,
        ErrorKind::Invalid,
        "no source in this database",
    );

    let review = study.north.database.review(&agreement, &study.north.identity).await.unwrap();
    let options =
        study.north.options().enclave_image(study.north.scratch.write("other", "ECREATE\0 image"));
    refused(review.approve(&options).await, ErrorKind::Integrity, "not the expected image");
}

/// With the enclave in the recipient's hands, so that a test host sees all that it asks.
async fn hosted_by_recipient(
    north: &Party,
    south: &Party,
    proposal: Proposal,
) -> (Query, TestHost) {
    let proposal = proposal
        .source(north.source("north", "visits").await)
        .source(south.source("south", "labs").await)
        .recipient(south.identity.public_key());
    let proposal = proposal.subject("member").min_group(5).placement(Placement::Emulated);
    let (agreement, host) = (proposal.agreement().await.unwrap(), TestHost::default());
    let approvals =
        [north.approve(&agreement).await.unwrap(), south.approve(&agreement).await.unwrap()];
    (
        Query::new(&agreement, &approvals, &south.identity, &host.install(south.options()))
            .await
            .unwrap(),
        host,
    )
}

#[tokio::test]
async fn a_host_can_change_nothing_and_sees_no_value() {
    let north = Party::with(&format!("CREATE TABLE visits AS {VISITS} WHERE n < 100")).await;
    let south = Party::with(&format!("CREATE TABLE labs AS {LABS}")).await;
    let older = north.scratch.path("older");
    copy_folder(&north.scratch.store(), &older);
    crate::support::rows(&north.database, "UPDATE visits SET cost = cost + 1").await;
    let (query, host) = hosted_by_recipient(&north, &south, Proposal::new(STUDY)).await;
    let first = Arc::new(Mutex::new(None));
    let kept = first.clone();
    host.cheat(move |message| {
        if let Message::Job(job) = message {
            *job = kept.lock().unwrap().get_or_insert(job.clone()).clone();
        }
    });
    assert_eq!(query.run(&[]).await.unwrap().output.receipt.integrity, veilql::Integrity::Verified);
    assert_eq!(leak(&host.take_seen()), None);
    refused(query.run(&[]).await, ErrorKind::Integrity, "or has run");

    let flip = |bytes: &mut Bytes| {
        *bytes =
            Vec::from_iter(bytes.iter().enumerate().map(|(at, it)| it ^ u8::from(at == 200))).into()
    };
    host.cheat(move |message| {
        if let Message::Job(job) = message {
            flip(job)
        }
    });
    refused(query.run(&[]).await, ErrorKind::Integrity, "the run was altered");
    host.cheat(move |message| {
        if let Message::Output(frames) = message {
            flip(&mut frames[0])
        }
    });
    assert_eq!(query.run(&[]).await.unwrap_err().kind(), ErrorKind::Integrity);

    host.behave();
    let old = std::fs::read_dir(older.join("data")).unwrap().map(|it| it.unwrap().path());
    let old = old.filter(|it| it.extension() == Some("sealed".as_ref())).max().unwrap();
    north
        .scratch
        .objects_of_kind("sealed")
        .iter()
        .for_each(|split| _ = std::fs::copy(&old, split).unwrap());
    refused(query.run(&[]).await, ErrorKind::Integrity, "missing or altered");
}

#[tokio::test]
async fn a_failure_shows_neither_a_value_nor_where_it_was() {
    let north = Party::with("CREATE TABLE visits AS SELECT n AS member, CASE n WHEN 1 THEN 'zq9x' ELSE '1' END AS dx FROM range(3000) r(n)").await;
    let south = Party::with(&format!("CREATE TABLE labs AS {LABS}")).await;
    let observed = async |cast: &str| {
        let sql = format!("SELECT sum({cast}(dx AS INT)) FROM visits");
        let (query, host) = hosted_by_recipient(&north, &south, Proposal::new(&sql)).await;
        let seen = watched(&host);
        (query.run(&[]).await.map(drop), seen())
    };
    let ((failed, on_failure), (succeeded, on_success)) =
        (observed("CAST").await, observed("TRY_CAST").await);
    assert_eq!(
        failed.unwrap_err().to_string(),
        "the query failed; under an agreement, the details are withheld"
    );
    succeeded.unwrap();
    assert!(on_success.len() > 60 && on_failure == on_success);
}

#[tokio::test]
async fn nothing_is_spilled_unless_that_was_agreed_and_then_it_is_sealed() {
    let north = Party::with("").await;
    let wide = "CREATE TABLE visits AS SELECT n AS member, 'zq9x' || repeat('x', 400) || (n % 50000) AS dx FROM range(100000) r(n)";
    crate::support::rows(&north.scratch.open().await, wide).await;
    let south = Party::with(&format!("CREATE TABLE labs AS {LABS}")).await;
    let observed = async |proposal| {
        let (query, host) = hosted_by_recipient(&north, &south, proposal).await;
        let seen = watched(&host);
        let outcome = query.run(&[]).await.map(super::lines);
        assert!(!contains(&host.take_seen(), b"zq9x"));
        (outcome, seen())
    };
    let proposal = Proposal::new("SELECT dx, count(*) FROM visits GROUP BY dx");
    let (_, with_room) = observed(proposal.clone()).await;
    let (outcome, without) = observed(proposal.clone().memory_mib(24)).await;
    refused(outcome, ErrorKind::Memory, "does not fit");
    assert_eq!(with_room, without);
    let (outcome, spilling) = observed(proposal.memory_mib(24).allow_spills()).await;
    assert!(outcome.unwrap().is_empty() && spilling.iter().any(|it| it.starts_with("Spill")));
}

/// Gives what the host was asked and the sizes that it passed on, in no order of their own.
fn watched(host: &TestHost) -> impl FnOnce() -> Vec<String> + use<> {
    let (sender, seen) = mpsc::channel();
    host.cheat(move |message| match message {
        Message::Ask(request) => _ = sender.send(format!("{request:?}")),
        Message::Output(frames) => {
            frames.iter().for_each(|it| _ = sender.send(it.len().to_string()))
        }
        _ => {}
    });
    move || {
        let mut seen = Vec::from_iter(seen.try_iter());
        seen.sort();
        seen
    }
}

/// Anyone can work out an emulator's sealing key, and so see what an enclave would.
fn input_of(agreement: &Agreement, approval: &Approval) -> Vec<u8> {
    let (terms, approval): (agreement::Agreement, _) = (fields(agreement), fields(approval));
    let request =
        [&[4, 0, 1][..], &[0; 21], &[0xff; 16], &terms.lock().0, &[0xff; 4], &[0; 436]].concat();
    let key = Sha256::new_with_prefix(measure(&IMAGE).unwrap()).chain_update(request).finalize();
    let inbox = Inbox::locked_to(terms.lock()).with_sealing_key(*key.first_chunk().unwrap());
    inbox.open_input(&terms.sources[0], &approval).unwrap().to_vec()
}

fn fields<T: serde::de::DeserializeOwned>(document: &impl ToString) -> T {
    let mut fields = json(document);
    fields.as_object_mut().unwrap().retain(|name, _| name != "veilql" && name != "format");
    serde_json::from_value(fields).unwrap()
}

#[tokio::test]
async fn an_approval_has_keys_to_the_named_columns_of_the_present_splits_and_no_others() {
    let study = Study::start().await;
    let agreement = study.propose(STUDY).await.unwrap();
    let input = input_of(&agreement, &study.north.approve(&agreement).await.unwrap());
    let stored = Reader::of(&study.north.scratch);
    let table = &stored.manifest().tables[0];
    let named = table.columns.iter().filter(|column| column.field.name() != "name");
    let of_splits = named.flat_map(|column| table.splits.iter().map(move |split| (column, split)));
    let due = of_splits
        .map(|(it, split)| stored.extent_key(&it.key.0, &table.id.0, Some(it.id), &split.id.0));
    let found = keys_of(&study.north.scratch).into_iter().filter(|key| contains(&input, key));
    assert_eq!(BTreeSet::from_iter(found), BTreeSet::from_iter(due));
}

/// An agreement whose parties' keys the test has, so that it can send what no client would.
struct Forged {
    terms: agreement::Agreement,
    supervisor: Supervisor,
    owner: Arc<Identity>,
}

#[derive(Default)]
struct Emitted(Mutex<Bytes>);

#[async_trait::async_trait]
impl HostPort for Emitted {
    async fn call(&self, _: Request, payload: Bytes) -> Result<Bytes, Fault> {
        Ok(std::mem::replace(&mut self.0.lock().unwrap(), payload))
    }
}

impl Forged {
    const PLAN: &[u8] = b"no plan";

    fn party(&self, identity: &Arc<Identity>) -> joint::Party {
        joint::Party { identity: identity.clone(), agreement: self.terms.clone().into() }
    }

    /// The host has the offer, and can pass it off as one for any agreement.
    async fn offered(&self, party: joint::Party) -> (Recipient<joint::Party>, Arc<Enclave>) {
        let (offer, enclave) = self.supervisor.offer(self.terms.lock(), Id([0; 16])).await.unwrap();
        let offer = Offer { owner: party.owner(), ..offer };
        let report = Some([&[0; 320][..], &offer.binding(Id([0; 16]))].concat());
        (
            Recipient::danger_emulated(&Offer { report, ..offer }, party, Id([0; 16]), &[0; 32])
                .unwrap(),
            enclave,
        )
    }

    async fn refusal(&self, party: joint::Party, plan: &[u8], input: &[u8]) -> String {
        let approval =
            self.offered(self.party(&self.owner)).await.0.approve(&self.terms.sources[0], input);
        let (recipient, enclave) = self.offered(party).await;
        let (key, plan, parameters) =
            (JobKey::generate(), plan.to_vec().into(), Default::default());
        let run = Run { key, plan, approvals: vec![approval.unwrap()], parameters };
        let (sealed, port) =
            (recipient.seal_run(&to_cbor(&run).unwrap()).unwrap(), Arc::<Emitted>::default());
        if let Err(fault) = enclave.run(sealed.into(), port.clone()).await {
            return fault.message;
        }
        let frame = port.0.lock().unwrap().clone();
        let outcome = run.key.receiver(Purpose::Output, attempt_of(&frame).unwrap()).close(&frame);
        from_cbor::<Outcome>(&outcome.unwrap()).unwrap().err().unwrap().message
    }
}

#[tokio::test]
async fn the_enclave_itself_holds_a_run_to_its_agreement() {
    let north = Party::with("CREATE TABLE t (x INT)").await;
    let [owner, stranger] =
        [(); 2].map(|()| Arc::new(Identity::of(&MasterKey::generate(random_id()))));
    let key = owner.public_key().to_string().parse().unwrap();
    let source = north.database.source("north", "t", key).await.unwrap();
    let proposal = Proposal::new("SELECT x FROM t").source(source).recipient(key).min_group(1);
    let mut terms: agreement::Agreement = fields(&proposal.agreement().await.unwrap());
    let [two_tables, one_table] =
        [2, 1].map(|count| to_cbor(&Input::from_iter((0..count).map(|_| Vec::new()))).unwrap());
    (terms.plan, terms.sources[0].commitment) =
        (Digest::of(Forged::PLAN).0, commitment(&two_tables));
    let supervisor = Supervisor::new(BINARY.into(), IMAGE.clone(), 1, Isolation::Emulated).unwrap();
    let mut forged = Forged { terms, supervisor, owner: owner.clone() };

    let mut other = forged.party(&stranger);
    Arc::make_mut(&mut other.agreement).recipients.push(stranger.public_key());
    for (party, plan, input, reason) in [
        (forged.party(&owner), Forged::PLAN, &two_tables, "the input of north is malformed"),
        (forged.party(&owner), Forged::PLAN, &one_table, "other rows than the agreement names"),
        (forged.party(&owner), b"another plan", &two_tables, "not the one that was agreed"),
        (forged.party(&stranger), Forged::PLAN, &two_tables, "not a recipient's"),
        (other, Forged::PLAN, &two_tables, "not a recipient's"),
    ] {
        let refusal = forged.refusal(party, plan, input).await;
        assert!(refusal.contains(reason), "{refusal}, where {reason} was due");
    }
    // The split with nothing wrong gets as far as the plan.
    for (prunable, has_hash, reason) in [
        (vec![], true, "a message is malformed"),
        (vec![0], true, "input of north"),
        (vec![], false, "input of north"),
    ] {
        let (columns, indexes, deleted, held, footer) = Default::default();
        let tree =
            has_hash.then_some(HashTree { root: Digest([0; 32]), length: 1, leaf_bytes: 2048 });
        let prunable = prunable.into_iter().collect();
        let split = SealedSplit {
            id: Id([0; 16]),
            rows: 1,
            deleted,
            held,
            tree,
            footer,
            columns,
            indexes,
            prunable,
            skips_decoding: false,
        };
        let input = to_cbor(&[[split]]).unwrap();
        forged.terms.sources[0].commitment = commitment(&input);
        let refusal = forged.refusal(forged.party(&owner), Forged::PLAN, &input).await;
        assert!(refusal.contains(reason), "{refusal}, where {reason} was due");
    }
    forged.terms.expires = "2020-01-01T00:00:00Z".to_owned();
    assert!(
        forged.refusal(forged.party(&owner), Forged::PLAN, &two_tables).await.contains("expired")
    );
}
