//! The host's Flight endpoint.

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, future};
use tonic::{Request, Response, Status, Streaming};
use veilql_protocol::PROTOCOL_VERSION;

use crate::wire::{Incoming, Outgoing, VERSION_HEADER};
use crate::{Guarded, Scope, Service, Tokens};

fn admit(mut call: Request<()>, tokens: &Tokens) -> Result<Request<()>, Status> {
    let scope = tokens.check(call.metadata().get("authorization").map(|it| it.as_bytes()))?;
    call.extensions_mut().insert(scope);
    let version = call.metadata().get(VERSION_HEADER).and_then(|text| text.to_str().ok());
    if version.and_then(|text| text.parse().ok()) != Some(PROTOCOL_VERSION) {
        return Err(Status::failed_precondition(format!(
            "it is a VeilQL host, and serves only VeilQL clients of protocol {PROTOCOL_VERSION}"
        )));
    }
    Ok(call)
}

struct Endpoint(Arc<Service>, Tokens);

impl Service {
    pub fn endpoint(self, tokens: Tokens) -> impl Guarded {
        Endpoint(Arc::new(self), tokens)
    }
}

impl Guarded for Endpoint {
    fn admit(&self, call: Request<()>) -> Result<Request<()>, Status> {
        admit(call, &self.1)
    }

    /// Larger uploads come in pieces.
    fn largest_grpc_message(&self) -> usize {
        4 << 20
    }
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn unserved<T>() -> Reply<T> {
    Err(Status::unimplemented("a VeilQL host serves DoExchange alone"))
}

#[async_trait]
impl FlightService for Endpoint {
    type DoExchangeStream = Replies<FlightData>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_exchange(
        &self,
        call: Request<Streaming<FlightData>>,
    ) -> Reply<Replies<FlightData>> {
        let (service, peer) = (self.0.clone(), call.remote_addr());
        let scope = call.extensions().get().copied().unwrap_or(Scope::Read);
        let incoming = Incoming::new(call.into_inner(), service.limits.message_bytes);
        let (outgoing, replies) = Outgoing::new();
        // The work is a part of the reply, and is dropped with it when the client goes.
        let work = async move { service.answer(incoming, outgoing, peer, scope).await };
        let work = work.into_stream().filter_map(|()| future::ready(None));
        Ok(Response::new(stream::select(replies, work).map(Ok).boxed()))
    }

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        unserved()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        unserved()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        unserved()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        unserved()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        unserved()
    }

    async fn do_get(&self, _: Request<Ticket>) -> Reply<Self::DoGetStream> {
        unserved()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        unserved()
    }

    async fn do_action(&self, _: Request<Action>) -> Reply<Self::DoActionStream> {
        unserved()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        unserved()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_protocol_version_is_served() {
        let admitted = |version: Option<u32>| {
            let mut call = Request::new(());
            if let Some(version) = version {
                call.metadata_mut().insert(VERSION_HEADER, version.into());
            }
            call.metadata_mut().insert("authorization", "Bearer 0123456789abcdef".parse().unwrap());
            admit(call, &Tokens::parse("0123456789abcdef").unwrap()).is_ok()
        };
        let versions = [Some(PROTOCOL_VERSION), Some(PROTOCOL_VERSION + 1), None];
        assert_eq!(versions.map(admitted), [true, false, false]);
    }
}
