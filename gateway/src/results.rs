//! Finished results, which wait for their caller to fetch them. A large one waits in a sealed file.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::{ProstMessageExt, TicketStatementQuery};
use arrow_flight::{FlightData, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use veilql::Batches;
use veilql_cryptoboxes::random_id;
use veilql_protocol::lock;

use crate::call::{internal, status};
use crate::portable;
use crate::token_file::TokenHash;

const KEPT_FOR: Duration = Duration::from_secs(60);
const KIB: usize = 1 << 10;

pub(crate) struct Results {
    /// A permit for each KiB.
    room: Arc<Semaphore>,
    limit: usize,
    /// By caller and ticket.
    waiting: Mutex<HashMap<(TokenHash, Bytes), Waiting>>,
}

struct Waiting {
    schema: SchemaRef,
    batches: Batches,
    note: Bytes,
    room: OwnedSemaphorePermit,
    since: Instant,
}

impl Results {
    pub fn new(limit: usize) -> Self {
        Self { room: Arc::new(Semaphore::new(limit / KIB)), limit, waiting: Mutex::default() }
    }

    /// Returns where to fetch the rows. `note` travels as their `app_metadata`.
    pub fn hold(
        &self,
        caller: TokenHash,
        schema: SchemaRef,
        batches: Batches,
        note: Bytes,
    ) -> Result<FlightInfo, Status> {
        // With no rows it takes no room, so the reply to a commit without RETURNING cannot fail here.
        let rows = batches.num_rows();
        let bytes = if rows == 0 { 0 } else { batches.num_bytes() };
        let room = (bytes.div_ceil(KIB as u64).try_into().ok())
            .and_then(|kib| self.room.clone().try_acquire_many_owned(kib).ok())
            .ok_or_else(|| {
                Status::resource_exhausted(format!(
                    "with those that wait to be fetched, the result exceeds the limit of {} MiB",
                    self.limit >> 20
                ))
            })?;
        let handle = TicketStatementQuery { statement_handle: random_id().0.to_vec().into() };
        let ticket = Ticket::new(handle.as_any().encode_to_vec());
        let result = Waiting {
            schema: schema.clone(),
            batches,
            note: note.clone(),
            room,
            since: Instant::now(),
        };
        lock(&self.waiting).insert((caller, ticket.ticket.clone()), result);

        let info = FlightInfo::new().try_with_schema(&schema).map_err(internal)?;
        Ok(info
            .with_endpoint(FlightEndpoint::new().with_ticket(ticket))
            .with_total_records(rows.try_into().unwrap_or(-1))
            .with_ordered(true)
            .with_app_metadata(note))
    }

    pub fn drop_old(&self) {
        lock(&self.waiting).retain(|_, result| result.since.elapsed() < KEPT_FOR);
    }

    /// A ticket works once. Its room is free when the stream is dropped.
    pub fn take(
        &self,
        caller: TokenHash,
        ticket: Ticket,
    ) -> Result<impl Stream<Item = Result<FlightData, Status>> + use<>, Status> {
        let found = lock(&self.waiting).remove(&(caller, ticket.ticket));
        let Waiting { schema, batches, note, room, .. } = found.ok_or_else(|| {
            Status::not_found("the result was fetched or cancelled, or waited for over a minute")
        })?;
        let encoder =
            FlightDataEncoderBuilder::new().with_schema(schema.clone()).with_metadata(note);
        let batches = batches.iter().map(move |batch| {
            let _held = &room;
            Ok::<_, FlightError>(portable::batch(&batch.map_err(status)?, &schema)?)
        });
        Ok(encoder.build(stream::iter(batches)).map_err(Status::from))
    }
}
