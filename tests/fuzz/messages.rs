//! What comes from the host, and what a host gets from the network.

use std::io::Write;
use std::sync::{Arc, Mutex};

use arrow_flight::FlightData;
use arrow_flight::flight_service_client::FlightServiceClient;
use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use veilql::{ErrorKind, Placement};
use veilql_cryptoboxes::handover::{Inbox, OwnerKey, Recipient};
use veilql_cryptoboxes::stream::{JobKey, Purpose};
use veilql_cryptoboxes::{KeyAddress, MasterKey, random_id};
use veilql_protocol::encoding::{from_cbor, from_ipc, to_cbor};
use veilql_protocol::hash_tree::HashTree;
use veilql_protocol::host::Host;
use veilql_protocol::layout::{Extent, Format};
use veilql_protocol::link::{HostCall, Link};
use veilql_protocol::manifest::Manifest;
use veilql_protocol::name::ObjectName;
use veilql_protocol::parts::Root;
use veilql_protocol::stage::{HostPort, Offer, Request, TrustedStage};
use veilql_protocol::{Digest, Fault, PROTOCOL_VERSION};
use veilql_remote::{Credentials, RemoteHost};

use super::{assert_no_bug, bytes_like};
use crate::support::{HOST_TOKEN, Message, Reader, Scratch, Server, TRUST_HOST, rows};

const SETUP: &str = "CREATE TABLE t (k INT ENCRYPTED WITH OPE, v TEXT, p INT PLAIN);
    INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, NULL, 3)";
const QUERY: &str =
    "SELECT a.k, count(*), sum(b.p) FROM t a JOIN t b ON a.k = b.k WHERE a.k > 1 GROUP BY 1";

#[tokio::test]
async fn manifests() {
    let scratch = Scratch::new();
    let writer = scratch.create_with(2, SETUP).await;
    let (database, host) = scratch.open_watched().await;
    rows(&writer, "CREATE VIEW w AS SELECT 1").await;
    let mut stored = std::fs::read(scratch.manifests().last().unwrap()).unwrap();
    stored.truncate(stored.len() - 32);
    // The short sample puts most changes in the part that is parsed before it is authenticated.
    for (seed, mut forged) in bytes_like(&[stored[..120].to_vec(), stored], 0..1000) {
        forged.extend(Digest::of(&forged).0);
        host.cheat(move |message| {
            if let Message::Got(_, object) = message {
                *object = Some(forged.clone().into());
            }
        });
        let error = database.pin().await.unwrap_err();
        let is_newer = error.to_string().contains("is in format");
        assert!(error.kind() == ErrorKind::Integrity || is_newer, "seed {seed}: {error}");
    }

    let body = [to_cbor(&Reader::of(&scratch).root).unwrap()];
    let parsed = bytes_like(&body, 0..2000).filter(|(_, it)| from_cbor::<Root>(it).is_ok());
    assert!(parsed.count() > 0);
}

#[test]
fn extents_and_jobs() {
    let (master, mut manifest) = (MasterKey::generate(random_id()), Manifest::default());
    let id = master.add_column_key(&mut manifest.keys);
    let address = KeyAddress { table: id, column: None, split: id };
    let key = master.keys(&manifest).column_key(id).unwrap().extent_key(address);
    let (extent, mut stored) =
        (Extent { plain: 0..3000, offset: 0, format: Format::Two }, Vec::new());
    key.seal(&[7; 3000], &mut stored);
    let tree = HashTree::append_to(&mut stored, 1024);
    let open = |stored: Vec<u8>| {
        let checked = tree.check_whole(&stored.into())?;
        key.open(&extent, &extent.covering(&extent.plain), &checked).ok()
    };
    assert_eq!(open(stored.clone()).unwrap()[..3000], [7; 3000]);
    for (seed, stored) in bytes_like(&[stored], 0..3000) {
        assert!(open(stored.to_vec()).is_none(), "seed {seed}");
    }

    let key = JobKey::generate();
    let mut sender = key.sender(Purpose::Output);
    let (frame, receiver) =
        (sender.seal(b"rows"), || key.receiver(Purpose::Output, sender.attempt()));
    assert!(receiver().open(&frame).is_ok());
    for (seed, frame) in bytes_like(&[frame], 0..3000) {
        assert!(receiver().open(&frame).is_err(), "seed {seed}");
    }

    let key = OwnerKey::generate();
    let inbox = Inbox::locked_to(key.owner());
    let sample = [Recipient::in_process(&inbox, key).unwrap().seal(b"job").unwrap()];
    for (seed, job) in bytes_like(&sample, 0..500) {
        assert!(inbox.open(&job).is_err(), "seed {seed}");
    }
}

#[derive(Clone, Default)]
struct Tape(Arc<Mutex<Vec<u8>>>);

impl Write for Tape {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn the_enclaves_link_offers_and_names() {
    let tape = Tape::default();
    let link = Link::new(tape.clone());
    for request in [Request::Emit, Request::Read { split: random_id(), ranges: vec![0..9, 20..30] }]
    {
        link.call(HostCall { job: 1, request }, b"payload").now_or_never();
    }
    let (sample, mut calls) = ([tape.0.lock().unwrap().clone()], 0);
    for (_, stream) in bytes_like(&sample, 0..3000) {
        let far = Link::<()>::new(std::io::sink());
        far.serve(stream.as_slice(), |_: HostCall, _, _| calls += 1);
        assert!(far.is_closed());
    }
    assert!(calls > 0);

    let key = OwnerKey::generate();
    let offer = [to_cbor(&Inbox::locked_to(key.owner()).offer()).unwrap()];
    let offers = bytes_like(&offer, 0..1000).filter_map(|(_, it)| from_cbor::<Offer>(&it).ok());
    for offer in offers {
        assert!(Recipient::danger_emulated(&offer, key.clone(), random_id(), &[0; 32]).is_err());
    }

    let names = [ObjectName::Manifest(7), ObjectName::Sealed(random_id())];
    for (_, path) in bytes_like(&names.map(|name| name.to_string().into_bytes()), 0..3000) {
        let path = String::from_utf8_lossy(&path);
        assert!(ObjectName::parse(&path).is_none_or(|name| name.to_string() == path));
    }
}

/// The host's plan for [`QUERY`], and the batch that it gives.
async fn plan_and_batch(
    scratch: &Scratch,
) -> (veilql::Database, crate::support::TestHost, [Vec<u8>; 2]) {
    let (database, host) = scratch.create_watched(Placement::Client).await;
    rows(&database, &format!("{SETUP}; {TRUST_HOST}")).await;
    let seen = Arc::new(Mutex::new([Vec::new(), Vec::new()]));
    let noted = seen.clone();
    host.cheat(move |message| match message {
        Message::Plan(plan) => noted.lock().unwrap()[0] = plan.to_vec(),
        Message::Reply(Request::Pull { .. }, rows) if !rows.is_empty() => {
            noted.lock().unwrap()[1] = rows.to_vec();
        }
        _ => {}
    });
    rows(&database, QUERY).await;
    let seen = seen.lock().unwrap().clone();
    (database, host, seen)
}

#[tokio::test]
async fn batches_from_the_host() {
    let scratch = Scratch::new();
    let (database, host, [_, batch]) = plan_and_batch(&scratch).await;
    let sample = [batch];
    let decoded = bytes_like(&sample, 0..4000).filter_map(|(seed, bytes)| {
        let (_, batches) = from_ipc(bytes.clone().into()).ok()?;
        let mut columns = batches.iter().flat_map(|batch| batch.columns());
        assert!(columns.all(|column| column.to_data().validate_full().is_ok()), "seed {seed}");
        Some((seed, bytes))
    });
    // A share of those that decode goes on into the trusted stage.
    for (seed, bytes) in decoded.step_by(10) {
        let mut bytes = Some(Bytes::from(bytes));
        host.cheat(move |message| {
            if let Message::Reply(Request::Pull { .. }, reply) = message {
                *reply = bytes.take().unwrap_or_default();
            }
        });
        assert_no_bug(&database.sql(QUERY).await, seed);
    }
}

struct Puller;

#[async_trait]
impl TrustedStage for Puller {
    async fn run(&self, _: Bytes, host: Arc<dyn HostPort>) -> Result<(), Fault> {
        host.call(Request::Pull { input: 0 }, Bytes::new()).await.map(drop)
    }
}

#[tokio::test]
async fn a_server_outlives_mutated_plans_and_calls() {
    let scratch = Scratch::new();
    let (_, _, [plan, _]) = plan_and_batch(&scratch).await;
    let server = Server::start(&scratch, &[]);
    let credentials = Credentials { token: Some(HOST_TOKEN.into()), ..Credentials::default() };
    let host = RemoteHost::at(&server.url, &credentials).unwrap();
    let run = |plan: Vec<u8>| {
        host.execute(
            plan.into(),
            Bytes::new(),
            Some(Arc::new(Puller)),
            Arc::new(Mutex::new(Vec::new())),
        )
    };
    for (seed, mutated) in bytes_like(std::slice::from_ref(&plan), 0..600) {
        let _ = run(mutated).await;
        assert!(host.newest(0).await.is_ok(), "seed {seed}: {}", server.log());
    }

    let calls = [
        r#"{"Call": {"Get": {"Manifest": 1}}}"#,
        r#"{"Call": {"List": "Data"}}"#,
        r#"{"Call": "FeedCaller"}"#,
    ];
    let calls = calls
        .map(|json| to_cbor(&serde_json::from_str::<serde_json::Value>(json).unwrap()).unwrap());
    let mut flight = FlightServiceClient::new(
        tonic::transport::Channel::from_shared(format!("http://{}", server.address()))
            .unwrap()
            .connect_lazy(),
    );
    for (seed, header) in bytes_like(&calls, 0..600) {
        let mut call =
            tonic::Request::new(stream::iter([FlightData::new().with_app_metadata(header)]));
        call.metadata_mut().insert("veilql-protocol", PROTOCOL_VERSION.into());
        let bearer = format!("Bearer {HOST_TOKEN}").parse().unwrap();
        call.metadata_mut().insert("authorization", bearer);
        let replies = flight.do_exchange(call).await.unwrap().into_inner();
        assert!(replies.count().await > 0, "seed {seed}");
    }
    run(plan).await.unwrap();
}
