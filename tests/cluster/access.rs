//! TLS and tokens on a cluster's ports.

use std::collections::BTreeSet;

use tonic::Code;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use veilql::{Database, ErrorKind};

use super::TABLE;
use crate::support::{HOST_TOKEN, Nodes, Ran, Scratch, Server, contains, refused, rows};

const READER: &str = "a-token-that-only-reads";

/// The TCP ports that a process listens on.
fn ports(server: &Server) -> BTreeSet<u16> {
    let files = std::fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap();
    let files = Vec::from_iter(files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok()));
    let sockets = ["tcp", "tcp6"]
        .map(|it| std::fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default())
        .concat();
    let listening =
        sockets.lines().map(|it| Vec::from_iter(it.split_whitespace())).filter(|it| it[3] == "0A");
    let own = listening.filter(|it| files.contains(&format!("socket:[{}]", it[9]).into()));
    own.map(|it| u16::from_str_radix(it[1].rsplit(':').next().unwrap(), 16).unwrap()).collect()
}

/// How a node answers an empty request.
async fn answer(address: &str, authority: &str, path: &'static str, token: &str) -> Code {
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
    let endpoint =
        Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap();
    let mut client = tonic::client::Grpc::new(
        endpoint.user_agent(format!("Bearer {token}")).unwrap().connect().await.unwrap(),
    );
    client.ready().await.unwrap();
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    let answer =
        client.unary(tonic::Request::new(()), PathAndQuery::from_static(path), codec).await;
    answer.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_port_takes_tls_and_a_token_of_the_right_scope() {
    let scratch = Scratch::new();
    scratch.create_with(500, TABLE).await;
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), "127.0.0.2".to_owned()])
        .unwrap();
    let authority = pair.cert.pem();
    scratch.write("node.crt", &authority);
    scratch.write("node.key", pair.signing_key.serialize_pem());
    scratch.write("tokens", format!("{HOST_TOKEN} write\n{READER} read\n"));
    let guarded = ["--tls-cert", "node.crt", "--tls-key", "node.key", "--token-file", "tokens"];
    let trusting = [&guarded[..], &["--tls-ca", "node.crt"]].concat();
    let (nodes, taps) = Nodes::tapped(&scratch, &guarded, &trusting);
    assert!(nodes.address().starts_with("grpc+tls://"));

    let options = nodes.options(&scratch).tls_ca(scratch.path("node.crt"));
    let open = async |options| Database::open(scratch.store(), &options).await.unwrap();
    let query = "SET veilql.shuffle = 'ordinary'; SELECT count(*) FROM (SELECT DISTINCT v FROM t)";
    assert_eq!(rows(&open(options.clone().token(READER)).await, query).await, ["4000"]);
    for heard in taps.each_ref().map(|tap| tap.heard()) {
        let secrets = [READER, HOST_TOKEN, "ballista"];
        assert!(heard.len() > 10_000 && !secrets.iter().any(|it| contains(&heard, it.as_bytes())));
    }
    let stranger = open(options.clone().token("not-one-of-its-tokens")).await;
    refused(stranger.sql("SELECT 1").await, ErrorKind::Unavailable, "the token is wrong");
    for careless in [nodes.options(&scratch), options.cluster(taps[0].address().to_string())] {
        refused(
            open(careless).await.sql("SELECT 1").await,
            ErrorKind::Unavailable,
            "the cluster's node",
        );
    }

    for (node, tap) in [&nodes.scheduler].into_iter().chain(&nodes.executors).zip(&taps) {
        assert_eq!(ports(node), [tap.address().port()].into());
        let (address, fetch) =
            (tap.address().to_string(), "/arrow.flight.protocol.FlightService/DoGet");
        assert_eq!(answer(&address, &authority, fetch, "none").await, Code::Unauthenticated);
        assert_eq!(answer(&address, &authority, fetch, READER).await, Code::InvalidArgument);
    }
    let (scheduler, stop) =
        (taps[0].address().to_string(), "/ballista.protobuf.SchedulerGrpc/ExecutorStopped");
    assert_eq!(answer(&scheduler, &authority, stop, "none").await, Code::Unauthenticated);
    assert_eq!(answer(&scheduler, &authority, stop, READER).await, Code::PermissionDenied);
    Ran::of(nodes.executor(&scratch, &trusting).env("VEILQL_TOKEN", READER))
        .failed(1, "the scope write");
    Ran::of(&mut nodes.executor(&scratch, &[])).failed(1, "have TLS, or none");
}
