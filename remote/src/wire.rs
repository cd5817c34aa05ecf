//! Each call is one Flight `DoExchange`.
//!
//! ```text
//!  client                          server
//!  Call          ---------------->   waits for its turn
//!                <----------------   Ready       only if the call has uploads
//!  Upload...     ---------------->
//!  Ask...        <--------------->   Answer...   only if the trusted stage is the caller's
//!                <----------------   Frame...    the result
//!                <----------------   End
//! ```
//!
//! A message's payload is cut into the bodies of several `FlightData`. The last of them has the
//! header, in CBOR, as its metadata.

use std::marker::PhantomData;
use std::time::Duration;

use arrow_flight::FlightData;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::stage::{Owner, Request};
use veilql_protocol::{Fault, Id, with_causes};

/// The gRPC header that names the caller's protocol version.
pub(crate) const VERSION_HEADER: &str = "veilql-protocol";
/// HTTP/2's own windows would hold a transfer to 64 KiB for each round trip.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 4 << 20;
pub(crate) const CALLS_PER_CONNECTION: u32 = 256;
/// Were it less, calls that wait their turn, unread, could starve those that have one.
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = CALLS_PER_CONNECTION * STREAM_WINDOW_BYTES;
pub(crate) const HTTP_FRAME_BYTES: u32 = 256 << 10;
/// Each end pings a silent peer this often, and gives it this long to answer.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(30);

/// Well under the 4 MiB at which gRPC refuses a message.
const PIECE_BYTES: usize = 1 << 20;
const QUEUED_MESSAGES: usize = 4;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Call {
    Newest {
        least: u64,
    },
    List(Directory),
    Get(ObjectName),
    /// Uploads the object.
    Create(ObjectName),
    Delete(ObjectName),
    /// Asks the server's enclave to invite a job.
    Offer {
        owner: Owner,
        nonce: Id,
    },
    /// Uploads the host's plan and the sealed job.
    RunInEnclave,
    /// Uploads the host's plan. The job stays with the caller, whose stage asks for what it needs.
    FeedCaller,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Up {
    Call(Call),
    Upload,
    Ask(u64, Request),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Down {
    Ready,
    Answer(u64, Option<Fault>),
    Frame,
    End(Option<Fault>),
}

/// Sends messages whose headers are `H`. The stream ends when the last clone is dropped.
pub(crate) struct Outgoing<H> {
    queue: mpsc::Sender<(Bytes, Bytes)>,
    headers: PhantomData<fn(H)>,
}

impl<H: Serialize> Outgoing<H> {
    pub fn new() -> (Self, impl Stream<Item = FlightData> + Send + use<H>) {
        let (queue, queued) = mpsc::channel(QUEUED_MESSAGES);
        let sent = ReceiverStream::new(queued)
            .flat_map(|(header, payload)| stream::iter(pieces(header, payload)));
        (Self { queue, headers: PhantomData }, sent)
    }

    /// If the other end has gone the message is dropped. [`Incoming`] tells why.
    pub async fn send(&self, header: H, payload: Bytes) -> Result<(), Fault> {
        let header = to_cbor(&header)?.into();
        let _ = self.queue.send((header, payload)).await;
        Ok(())
    }

    /// Waits until the connection has taken up every message, or has gone.
    pub async fn flush(&self) {
        let _ = self.queue.reserve_many(QUEUED_MESSAGES).await;
    }
}

impl<H> Clone for Outgoing<H> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), headers: PhantomData }
    }
}

fn pieces(header: Bytes, mut payload: Bytes) -> Vec<FlightData> {
    let mut pieces = Vec::new();
    while payload.len() > PIECE_BYTES {
        pieces.push(FlightData::new().with_data_body(payload.split_to(PIECE_BYTES)));
    }
    pieces.push(FlightData::new().with_data_body(payload).with_app_metadata(header));
    pieces
}

/// Receives messages whose headers are `H`.
pub(crate) struct Incoming<H> {
    pieces: BoxStream<'static, Result<FlightData, Status>>,
    pub limit: usize,
    headers: PhantomData<fn() -> H>,
}

impl<H: DeserializeOwned> Incoming<H> {
    pub fn new(
        pieces: impl Stream<Item = Result<FlightData, Status>> + Send + 'static,
        limit: usize,
    ) -> Self {
        Self { pieces: pieces.boxed(), limit, headers: PhantomData }
    }

    /// `None` once the other end has said all that it has to.
    pub async fn next(&mut self) -> Result<Option<(H, Bytes)>, Fault> {
        let mut earlier = Vec::new();
        while let Some(piece) = self.pieces.next().await {
            let FlightData { app_metadata: header, data_body: body, .. } =
                piece.map_err(|status| lost(&describe(&status)))?;
            if earlier.len() + body.len() > self.limit {
                return Err(too_large(self.limit));
            }
            if earlier.is_empty() && !header.is_empty() {
                return Ok(Some((from_cbor(&header)?, body)));
            }
            earlier.extend_from_slice(&body);
            if !header.is_empty() {
                return Ok(Some((from_cbor(&header)?, earlier.into())));
            }
        }
        if earlier.is_empty() { Ok(None) } else { Err(ended_early()) }
    }

    pub async fn expect(&mut self) -> Result<(H, Bytes), Fault> {
        self.next().await?.ok_or_else(ended_early)
    }
}

pub(crate) fn describe(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), with_causes)
}

pub(crate) fn too_large(limit: usize) -> Fault {
    Fault::unavailable(format!(
        "a message to or from the host exceeds the limit of {} MiB",
        limit >> 20
    ))
}

pub(crate) fn out_of_turn() -> Fault {
    Fault::unavailable("a message to or from the host came out of turn")
}

pub(crate) fn ended_early() -> Fault {
    lost("the stream ended early")
}

fn lost(why: &str) -> Fault {
    Fault::unavailable(format!("the connection to the host was lost: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn received(pieces: Vec<FlightData>, limit: usize) -> Incoming<u8> {
        Incoming::new(stream::iter(pieces).map(Ok), limit)
    }

    fn message(header: u8, length: usize) -> (Bytes, Vec<FlightData>) {
        let payload: Bytes = (0..=250).cycle().take(length).collect();
        (payload.clone(), pieces(to_cbor(&header).unwrap().into(), payload))
    }

    #[tokio::test]
    async fn a_payload_of_any_size_up_to_the_limit_arrives_whole() {
        for length in [0, 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES] {
            let (payload, pieces) = message(7, length);
            let mut incoming = received([pieces, message(8, 0).1].concat(), length);
            assert_eq!(incoming.next().await, Ok(Some((7, payload))));
            assert_eq!(incoming.next().await, Ok(Some((8, Bytes::new()))));
            assert_eq!(incoming.next().await, Ok(None));
        }
    }

    #[tokio::test]
    async fn a_message_that_is_too_large_or_cut_short_is_refused() {
        let (_, mut pieces) = message(7, 2 * PIECE_BYTES + 1);
        let limit = 2 * PIECE_BYTES;
        assert_eq!(received(pieces.clone(), limit).next().await, Err(too_large(limit)));
        pieces.pop();
        assert_eq!(received(pieces, limit).next().await, Err(ended_early()));
    }
}
