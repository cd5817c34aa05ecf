//! TLS and tokens, on every connection of a cluster.
//!
//! Ballista opens its own connections for shuffle files, and lets a program change only their endpoints.
//! The one header that an endpoint sets is `user-agent`, so that is where the token travels.

use std::sync::Arc;
use std::task::{Context, Poll};

use ballista_core::extension::SessionConfigExt;
use datafusion::prelude::SessionConfig;
use futures::future::{Either, Ready, ready};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::{Request, Response};
use tonic::server::NamedService;
use tonic::transport::Endpoint;
use veilql_protocol::{Fault, FaultKind};
use veilql_remote::{Address, Credentials, Scope, Tokens};

/// All that a client calls. Any other call is a node's.
const CLIENT_CALLS: [&str; 8] = [
    "CreateUpdateSession",
    "DoAction",
    "DoGet",
    "ExecuteQuery",
    "ExecuteQueryPush",
    "GetJobMetrics",
    "GetJobStatus",
    "RemoveSession",
];

/// The way to a cluster's nodes. If the scheduler has TLS, so must they all.
#[derive(Clone)]
pub struct Connector {
    pub(crate) scheduler: Address,
    credentials: Credentials,
}

impl Connector {
    /// `scheduler` is `HOST:PORT`, with or without `grpc://` or `grpc+tls://`. Nothing is sent yet.
    pub fn new(scheduler: &str, credentials: Credentials) -> Result<Self, Fault> {
        let scheme = if scheduler.contains("://") { "" } else { "grpc://" };
        let connector = Self { scheduler: address(scheme, scheduler)?, credentials };
        connector.endpoint(&connector.scheduler.authority).map(|_| connector)
    }

    /// `node` is `HOST:PORT`.
    pub(crate) fn endpoint(&self, node: &str) -> Result<Endpoint, Fault> {
        let node = address(if self.scheduler.tls { "grpc+tls://" } else { "grpc://" }, node)?;
        let endpoint = self.credentials.endpoint(&node)?;
        match self.credentials.bearer(&node)? {
            Some(bearer) => endpoint.user_agent(bearer.as_bytes()).map_err(Fault::internal),
            None => Ok(endpoint),
        }
    }

    /// Has Ballista connect in this way too.
    pub(crate) fn configure(&self, config: SessionConfig) -> SessionConfig {
        let connector = self.clone();
        config.with_ballista_override_create_grpc_client_endpoint(Arc::new(move |stock| {
            Ok(connector.endpoint(stock.uri().authority().map_or("", |it| it.as_str()))?)
        }))
    }
}

fn address(scheme: &str, rest: &str) -> Result<Address, Fault> {
    let form = format!("a cluster's address is HOST:PORT or grpc+tls://HOST:PORT, not {rest}");
    Address::parse(&format!("{scheme}{rest}")).ok_or_else(|| Fault::new(FaultKind::Query, form))
}

/// A service that checks each call's token before any of its body is read.
#[derive(Clone)]
pub(crate) struct Guard<S>(pub S, pub Tokens);

impl<S> Guard<S> {
    fn admit(&self, call: &Request<Body>) -> Result<(), Status> {
        let scope = self.1.check(call.headers().get("user-agent").map(|it| it.as_bytes()))?;
        let name = call.uri().path().rsplit('/').next().unwrap_or_default();
        let needed = if CLIENT_CALLS.contains(&name) { Scope::Read } else { Scope::Write };
        scope.check(needed).map_err(|fault| Status::permission_denied(fault.message))
    }
}

impl<S: NamedService> NamedService for Guard<S> {
    const NAME: &str = S::NAME;
}

impl<S: Service<Request<Body>, Response = Response<Body>>> Service<Request<Body>> for Guard<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, Ready<Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, call: Request<Body>) -> Self::Future {
        match self.admit(&call) {
            Ok(()) => Either::Left(self.0.call(call)),
            Err(refusal) => {
                tracing::warn!("token refused");
                Either::Right(ready(Ok(refusal.into_http())))
            }
        }
    }
}
