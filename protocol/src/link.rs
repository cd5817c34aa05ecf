//! Calls in both directions over one byte stream, which is all that an enclave has.
//!
//! The stream into the enclave starts with the 32 bytes of its [`Owner`](crate::stage::Owner). After
//! that, a message is the lengths of its header and payload (32 bits each, little-endian), the
//! header in CBOR, and the payload.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::encoding::{from_cbor, to_cbor};
use crate::stage::Request;
use crate::{Fault, Id, lock};

/// The address that the enclave connects to, and the only one that its runner serves.
pub const HOST_ADDRESS: &str = "host:0";

const MAX_HEADER_BYTES: usize = 16 << 20;
const MAX_PAYLOAD_BYTES: usize = 1 << 30;
/// Up to this size a payload is copied behind its header, to leave the enclave once less.
const JOINED_WRITE_BYTES: usize = 256 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum EnclaveCall {
    /// The payload is the `TARGETINFO` of the enclave that will check the report, if one will.
    Offer {
        nonce: Id,
    },
    Run {
        job: u64,
    },
    Cancel {
        job: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HostCall {
    pub job: u64,
    pub request: Request,
}

#[derive(Serialize, Deserialize)]
enum Header<C> {
    Call(u64, C),
    Notice(C),
    Reply(u64, Option<Fault>),
}

type Waiting = HashMap<u64, oneshot::Sender<Result<Bytes, Fault>>>;

/// One end of a link, which makes calls of type `C`.
///
/// Writes block. They cannot deadlock, because each end has a thread in [`Link::serve`] that does
/// nothing but read.
pub struct Link<C> {
    writer: Mutex<Box<dyn Write + Send>>,
    /// `None` once the link is closed.
    waiting: Mutex<Option<Waiting>>,
    next_call: AtomicU64,
    calls: PhantomData<fn(C)>,
}

/// The duty to answer a call.
pub struct Responder<C> {
    link: Arc<Link<C>>,
    call: Option<u64>,
}

impl<C: Serialize> Link<C> {
    pub fn new(writer: impl Write + Send + 'static) -> Arc<Self> {
        Arc::new(Self {
            writer: Mutex::new(Box::new(writer)),
            waiting: Mutex::new(Some(HashMap::new())),
            next_call: AtomicU64::new(0),
            calls: PhantomData,
        })
    }

    pub async fn call(&self, call: C, payload: &[u8]) -> Result<Bytes, Fault> {
        let number = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = oneshot::channel();
        lock(&self.waiting).as_mut().ok_or_else(closed)?.insert(number, sender);
        if let Err(fault) = self.send(&Header::Call(number, call), payload) {
            self.take_waiter(number);
            return Err(fault);
        }
        receiver.await.map_err(|_| closed())?
    }

    /// Makes a call that gets no answer.
    pub fn notify(&self, call: C) -> Result<(), Fault> {
        self.send(&Header::Notice(call), &[])
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.waiting).is_none()
    }

    /// Reads until the stream ends or is malformed, then fails every call that still waits.
    /// `handle` must not block.
    pub fn serve<I: DeserializeOwned>(
        self: &Arc<Self>,
        mut reader: impl Read,
        mut handle: impl FnMut(I, Bytes, Responder<C>),
    ) {
        while let Ok((header, payload)) = receive(&mut reader) {
            let responder = |call| Responder { link: self.clone(), call };
            match header {
                Header::Call(number, call) => handle(call, payload, responder(Some(number))),
                Header::Notice(call) => handle(call, payload, responder(None)),
                Header::Reply(number, fault) => {
                    if let Some(waiter) = self.take_waiter(number) {
                        // The caller may have been cancelled.
                        let _ = waiter.send(fault.map_or(Ok(payload), Err));
                    }
                }
            }
        }
        *lock(&self.waiting) = None;
    }

    fn take_waiter(&self, number: u64) -> Option<oneshot::Sender<Result<Bytes, Fault>>> {
        lock(&self.waiting).as_mut()?.remove(&number)
    }

    fn send(&self, header: &Header<C>, payload: &[u8]) -> Result<(), Fault> {
        let header = to_cbor(header)?;
        let mut message = Vec::new();
        for (length, limit) in
            [(header.len(), MAX_HEADER_BYTES), (payload.len(), MAX_PAYLOAD_BYTES)]
        {
            let length =
                u32::try_from(length).ok().filter(|_| length <= limit).ok_or_else(|| {
                    Fault::unavailable(format!(
                        "a message to or from the enclave exceeds {limit} bytes"
                    ))
                })?;
            message.extend(length.to_le_bytes());
        }
        message.extend(header);
        let (joined, rest) =
            payload.split_at(if payload.len() <= JOINED_WRITE_BYTES { payload.len() } else { 0 });
        message.extend_from_slice(joined);
        let mut writer = lock(&self.writer);
        writer.write_all(&message).and_then(|()| writer.write_all(rest)).map_err(|_| closed())
    }
}

impl<C: Serialize> Responder<C> {
    pub fn respond(self, result: Result<Bytes, Fault>) {
        let Some(number) = self.call else { return };
        let sent =
            result.and_then(|payload| self.link.send(&Header::Reply(number, None), &payload));
        if let Err(fault) = sent {
            // If this fails too the link is closed, and the caller learns that by itself.
            let _ = self.link.send(&Header::Reply(number, Some(fault)), &[]);
        }
    }
}

fn receive<I: DeserializeOwned>(reader: &mut impl Read) -> io::Result<(Header<I>, Bytes)> {
    let mut lengths = [[0; 4]; 2];
    reader.read_exact(lengths.as_flattened_mut())?;
    let [header, payload] = lengths.map(|length| u32::from_le_bytes(length) as usize);
    if header > MAX_HEADER_BYTES || payload > MAX_PAYLOAD_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (mut header, mut payload) = (vec![0; header], vec![0; payload]);
    reader.read_exact(&mut header)?;
    reader.read_exact(&mut payload)?;
    Ok((from_cbor(&header).map_err(io::Error::other)?, payload.into()))
}

fn closed() -> Fault {
    Fault::unavailable("the enclave stopped: it was killed, or a query outgrew its 4 GiB heap")
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    #[test]
    fn calls_are_answered_and_fail_when_the_other_end_goes() {
        let (near_reader, far_writer) = io::pipe().unwrap();
        let (far_reader, near_writer) = io::pipe().unwrap();
        let near = Link::<u32>::new(near_writer);
        let serving = near.clone();
        std::thread::spawn(move || serving.serve(near_reader, |(): (), _, _| {}));
        std::thread::spawn(move || {
            // The stream ends in the middle of the third call.
            Link::<()>::new(far_writer).serve(
                far_reader.take(1000),
                |call: u32, payload, reply| {
                    reply.respond(if call == 1 {
                        Ok(payload)
                    } else {
                        Err(Fault::integrity("no"))
                    });
                },
            );
        });

        assert_eq!(block_on(near.call(1, b"echo")).unwrap(), b"echo"[..]);
        assert_eq!(block_on(near.call(2, b"")), Err(Fault::integrity("no")));
        assert_eq!(block_on(near.call(1, &[0; 2000])), Err(closed()));
    }

    #[test]
    fn an_oversized_message_is_refused_unread() {
        let error = receive::<u32>(&mut [0xff; 8].as_slice()).err().unwrap();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
