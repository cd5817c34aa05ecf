//! The Flight actions that VeilQL adds to a scheduler's port and to an executor's.
//!
//! An action's body is a [`Call`] in CBOR, and its first result the answer. An error's kind comes as
//! its status code.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use ballista_executor::flight_service::BallistaFlightService;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tonic::{Code, Request, Response, Status, Streaming};
use veilql_protocol::cluster::Admission;
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::stage::Owner;
use veilql_protocol::{Fault, FaultKind, Id, PROTOCOL_VERSION};

use crate::job_ids::check_fetch;
use crate::session::MESSAGE_BYTES;

const PREFIX: &str = "veilql.";

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// Of a scheduler.
    Executors,
    Offer {
        owner: Owner,
        nonce: Id,
    },
    /// The job lasts as long as the call, so it ends if the client goes.
    Admit {
        job: Id,
        sealed: ByteBuf,
    },
}

impl Call {
    pub fn action(&self) -> Result<Action, Fault> {
        Ok(Action::new(format!("{PREFIX}{PROTOCOL_VERSION}"), to_cbor(self)?))
    }
}

#[async_trait]
pub(crate) trait Answers: Send + Sync + 'static {
    /// The answer, and anything that is to be kept until the caller hangs up.
    async fn answer(self: Arc<Self>, call: Call) -> Result<(Vec<u8>, Option<Admission>), Fault>;
}

pub(crate) fn fault_of(status: &Status) -> Fault {
    let kind =
        if status.code() == Code::DataLoss { FaultKind::Integrity } else { FaultKind::Unavailable };
    Fault::new(kind, status.message())
}

fn status_of(fault: Fault) -> Status {
    let code = if fault.kind == FaultKind::Integrity { Code::DataLoss } else { Code::Unavailable };
    Status::new(code, fault.message)
}

pub(crate) struct Actions<A> {
    answers: Arc<A>,
    /// An executor's, which serves shuffle files.
    shuffle: Option<BallistaFlightService>,
}

impl<A: Answers> Actions<A> {
    pub fn server(
        answers: Arc<A>,
        shuffle: Option<BallistaFlightService>,
    ) -> FlightServiceServer<Self> {
        FlightServiceServer::new(Self { answers, shuffle })
            .max_decoding_message_size(MESSAGE_BYTES as usize)
            .max_encoding_message_size(MESSAGE_BYTES as usize)
    }

    fn shuffle(&self) -> Result<&BallistaFlightService, Status> {
        self.shuffle.as_ref().ok_or_else(unserved)
    }
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn unserved() -> Status {
    Status::unimplemented("it is a node of a VeilQL cluster")
}

#[async_trait]
impl<A: Answers> FlightService for Actions<A> {
    type DoActionStream = Replies<arrow_flight::Result>;
    type DoGetStream = Replies<FlightData>;
    type DoExchangeStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListActionsStream = Replies<ActionType>;
    type ListFlightsStream = Replies<FlightInfo>;

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let Some(version) = request.get_ref().r#type.strip_prefix(PREFIX) else {
            check_fetch(&request.get_ref().body)?;
            return self.shuffle()?.do_action(request).await;
        };
        if version.parse() != Ok(PROTOCOL_VERSION) {
            return Err(Status::failed_precondition(format!(
                "it serves only clients of protocol {PROTOCOL_VERSION}"
            )));
        }
        let call = from_cbor(&request.get_ref().body).map_err(status_of)?;
        let (answer, kept) = self.answers.clone().answer(call).await.map_err(status_of)?;
        let keeping = match kept {
            Some(kept) => stream::pending().inspect(move |_| _ = &kept).boxed(),
            None => stream::empty().boxed(),
        };
        let answer = arrow_flight::Result { body: Bytes::from(answer) };
        Ok(Response::new(stream::iter([Ok(answer)]).chain(keeping).boxed()))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        check_fetch(&request.get_ref().ticket)?;
        self.shuffle()?.do_get(request).await
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        Err(unserved())
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        Err(unserved())
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        Err(unserved())
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        Err(unserved())
    }

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        Err(unserved())
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        Err(unserved())
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Err(unserved())
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Err(unserved())
    }
}
