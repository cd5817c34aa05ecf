//! Flight's calls, each sent to the code for its Flight SQL command.

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, Criteria,
    Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse, PollInfo,
    PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status, Streaming};
use veilql_remote::Guarded;

use crate::Gateway;
use crate::call::{Call, malformed};
use crate::ingest::ingest;
use crate::metadata::{self, unserved};
use crate::statements::{Statement, encoded, receipt};
use crate::upload::Upload;

const ACTIONS: [(&str, &str); 8] = [
    ("CreatePreparedStatement", "Plans a statement, and describes its parameters and result"),
    ("ClosePreparedStatement", "Does nothing: the gateway keeps no prepared statement"),
    ("CancelFlightInfo", "Discards a result. To stop a running statement, cancel its call"),
    ("BeginTransaction", "Starts a transaction, and gives its id"),
    ("EndTransaction", "Commits a transaction, or rolls it back"),
    ("SetSessionOptions", "Changes this connection's settings, as SET does"),
    ("GetSessionOptions", "Lists them"),
    ("CloseSession", "Discards this connection's settings, temporary tables and transactions"),
];
/// A `CloseSessionResult` that says `CLOSED`; arrow-flight has no type for it.
const SESSION_CLOSED: &[u8] = &[0x08, 0x01];

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

impl Guarded for Gateway {
    fn admit(&self, mut call: Request<()>) -> Result<Request<()>, Status> {
        let admitted = self.callers.admit(call.metadata()).map_err(|refusal| {
            let status = Status::unauthenticated(refusal.why);
            self.refusals.note(refusal, call.remote_addr());
            status
        })?;
        call.extensions_mut().insert(admitted);
        Ok(call)
    }

    fn largest_grpc_message(&self) -> usize {
        self.limits.message_bytes
    }
}

#[async_trait]
impl FlightService for Gateway {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        Call::begin(self, "handshake", &request)?
            .finish(Ok(replies([HandshakeResponse::default()])))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let call = Call::begin(self, "query", &request)?;
        let info = query(&call, request.into_inner()).await;
        call.finish(info)
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let call = Call::begin(self, "schema", &request)?;
        let schema = schema(&call, request.into_inner()).await;
        call.finish(schema.map(|schema| SchemaResult { schema }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let call = Call::begin(self, "fetch", &request)?;
        let rows = self.results.take(call.admitted.caller, request.into_inner());
        call.finish(rows.map(|rows| rows.boxed()))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let call = Call::begin(self, "put", &request)?;
        let outcome = put(&call, request.into_inner()).await;
        let receipt = outcome.as_ref().ok().and_then(|(_, receipt)| receipt.clone());
        let result =
            outcome.map(|(result, _)| replies([PutResult { app_metadata: result.into() }]));
        Ok(with_receipt(call.finish(result)?, receipt))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let call = Call::begin(self, "action", &request)?;
        let mut receipt = None;
        let result = act(&call, request.into_inner(), &mut receipt).await;
        let response =
            call.finish(result.map(|body| replies(body.map(arrow_flight::Result::new))))?;
        Ok(with_receipt(response, receipt))
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        let actions = ACTIONS.map(|(name, description)| ActionType {
            r#type: name.to_owned(),
            description: description.to_owned(),
        });
        Call::begin(self, "action", &request)?.finish(Ok(replies(actions)))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Err(Status::unimplemented("use Flight SQL's GetTables"))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Err(Status::unimplemented("a result is verified whole: use GetFlightInfo"))
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        Err(Status::unimplemented("this is a Flight SQL gateway, and not a VeilQL host"))
    }
}

async fn query(call: &Call<'_>, descriptor: FlightDescriptor) -> Result<FlightInfo, Status> {
    let info = match Question::decode(descriptor.cmd.clone())? {
        Question::Sql(statement) => statement.query(call).await?,
        Question::Metadata(command) => {
            let (batch, caller) = (metadata::answer(call, *command).await?, call.admitted.caller);
            call.gateway.results.hold(caller, batch.schema(), vec![batch].into(), Bytes::new())?
        }
    };
    Ok(info.with_descriptor(descriptor))
}

async fn schema(call: &Call<'_>, descriptor: FlightDescriptor) -> Result<Bytes, Status> {
    match Question::decode(descriptor.cmd)? {
        Question::Sql(statement) => Ok(statement.prepare(call).await?.dataset_schema),
        Question::Metadata(command) => encoded(&metadata::answer(call, *command).await?.schema()),
    }
}

/// Returns the encoded result, and the receipt of whatever ran.
async fn put(
    call: &Call<'_>,
    messages: Streaming<FlightData>,
) -> Result<(Vec<u8>, Option<String>), Status> {
    let (descriptor, upload) = Upload::open(messages).await?;
    let limit = call.gateway.limits.message_bytes;
    let output = match command(descriptor.cmd)? {
        Command::CommandStatementUpdate(update) => {
            Statement::new(update.query, update.transaction_id).update(call).await?
        }
        Command::CommandPreparedStatementUpdate(update) => {
            let statement = Statement::from_handle(update.prepared_statement_handle)?;
            statement.bind(upload.parameters(limit).await?)?.update(call).await?
        }
        Command::CommandPreparedStatementQuery(query) => {
            let statement = Statement::from_handle(query.prepared_statement_handle)?;
            let handle = statement.bind(upload.parameters(limit).await?)?.handle();
            let bound = DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) };
            return Ok((bound.encode_to_vec(), None));
        }
        Command::CommandStatementIngest(command) => ingest(call, command, upload).await?,
        other => return Err(unserved(&other)),
    };
    let record_count = output.rows_written.unwrap_or(0).try_into().unwrap_or(-1);
    Ok((DoPutUpdateResult { record_count }.encode_to_vec(), Some(receipt(&output)?)))
}

async fn act(
    call: &Call<'_>,
    action: Action,
    receipt_out: &mut Option<String>,
) -> Result<Option<Vec<u8>>, Status> {
    match action.r#type.as_str() {
        "CreatePreparedStatement" => {
            let Command::ActionCreatePreparedStatementRequest(asked) = command(action.body)? else {
                return Err(malformed("it is not a request to prepare"));
            };
            let prepared = Statement::new(asked.query, asked.transaction_id).prepare(call).await?;
            Ok(Some(prepared.as_any().encode_to_vec()))
        }
        "ClosePreparedStatement" => Ok(None),
        "CancelFlightInfo" => {
            let asked = CancelFlightInfoRequest::decode(action.body).map_err(malformed)?;
            let endpoints = asked.info.into_iter().flat_map(|info| info.endpoint);
            for ticket in endpoints.filter_map(|endpoint| endpoint.ticket) {
                drop(call.gateway.results.take(call.admitted.caller, ticket)?);
            }
            Ok(Some(CancelFlightInfoResult::new(CancelStatus::Cancelled).encode_to_vec()))
        }
        "CloseSession" => {
            call.connection.into_iter().for_each(|key| call.gateway.connections.close(key));
            Ok(Some(SESSION_CLOSED.to_vec()))
        }
        "SetSessionOptions" => {
            let asked = Message::decode(action.body).map_err(malformed)?;
            Ok(Some(call.set_session_options(asked).await?.encode_to_vec()))
        }
        "GetSessionOptions" => Ok(Some(call.session_options().await?.encode_to_vec())),
        "BeginTransaction" => Ok(Some(call.begin_transaction().await?.as_any().encode_to_vec())),
        "EndTransaction" => {
            let Command::ActionEndTransactionRequest(asked) = command(action.body)? else {
                return Err(malformed("it is not a request to end a transaction"));
            };
            *receipt_out = Some(receipt(&call.end_transaction(asked).await?)?);
            Ok(None)
        }
        other => Err(Status::unimplemented(format!("the gateway has no action {other:.80}"))),
    }
}

/// A command that has rows for an answer.
enum Question {
    Sql(Statement),
    Metadata(Box<Command>),
}

impl Question {
    fn decode(bytes: Bytes) -> Result<Self, Status> {
        match command(bytes)? {
            Command::CommandStatementQuery(query) => {
                Ok(Self::Sql(Statement::new(query.query, query.transaction_id)))
            }
            Command::CommandPreparedStatementQuery(query) => {
                Statement::from_handle(query.prepared_statement_handle).map(Self::Sql)
            }
            other => Ok(Self::Metadata(Box::new(other))),
        }
    }
}

fn with_receipt<T>(mut response: Response<T>, receipt: Option<String>) -> Response<T> {
    if let Some(receipt) = receipt {
        let receipt = MetadataValue::from_bytes(receipt.as_bytes());
        response.metadata_mut().insert_bin("veilql-receipt-bin", receipt);
    }
    response
}

fn command(bytes: Bytes) -> Result<Command, Status> {
    Any::decode(bytes).map_err(malformed)?.try_into().map_err(malformed)
}

fn replies<T: Send + 'static>(
    all: impl IntoIterator<Item = T, IntoIter: Send + 'static>,
) -> Replies<T> {
    stream::iter(all).map(Ok).boxed()
}
