//! The enclave: a [`JobRunner`] behind the one stream that its runner gives it.
//!
//! Its only argument is the number of threads to work on.
#![cfg_attr(target_env = "sgx", feature(sgx_platform))]

#[cfg(target_env = "sgx")]
mod allocator;
#[cfg(target_env = "sgx")]
mod runtime;
#[cfg(target_env = "sgx")]
mod stream;

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{AbortHandle, Abortable};
use veilql_enclave_ops::JobRunner;
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::link::{EnclaveCall, HOST_ADDRESS, HostCall, Link};
use veilql_protocol::stage::{HostPort, Owner, Request, TrustedStage};
use veilql_protocol::{Fault, Id, lock};

/// The image has room for these and a few more: see `edp-runner/build-enclave`.
const MAX_WORKERS: usize = 16;

fn main() -> io::Result<()> {
    // A panic's message can quote values, and the default hook would print it for the host.
    std::panic::set_hook(Box::new(|_| {}));

    let workers = std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(1_usize);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers.clamp(1, MAX_WORKERS))
        .max_blocking_threads(2)
        .build()?;
    let (mut reader, writer) = stream::split(TcpStream::connect(HOST_ADDRESS)?)?;
    let link = Link::<HostCall>::new(writer);
    let mut owner = Owner([0; 32]);
    reader.read_exact(&mut owner.0)?;
    let stage = JobRunner::locked_to(owner);
    let stage = Arc::new(sealing_key(owner).into_iter().fold(stage, JobRunner::with_sealing_key));
    let running = Arc::new(Mutex::new(HashMap::new()));

    link.serve(reader, |call, payload, responder| match call {
        EnclaveCall::Offer { nonce } => {
            let stage = stage.clone();
            runtime.spawn(async move { responder.respond(offer(&stage, nonce, &payload)) });
        }
        EnclaveCall::Run { job } => {
            let (abort, registration) = AbortHandle::new_pair();
            lock(&running).insert(job, abort);
            let (stage, running, port) =
                (stage.clone(), running.clone(), Arc::new(Port { link: link.clone(), job }));
            runtime.spawn(async move {
                let ended = Abortable::new(stage.run(payload, port), registration).await;
                lock(&running).remove(&job);
                responder.respond(ended.unwrap_or(Ok(())).map(|()| Bytes::new()));
            });
        }
        EnclaveCall::Cancel { job } => {
            lock(&running).remove(&job).iter().for_each(AbortHandle::abort)
        }
    });
    std::process::exit(0)
}

fn offer(stage: &JobRunner, nonce: Id, target: &[u8]) -> Result<Bytes, Fault> {
    let mut offer = stage.inbox().offer();
    offer.lvi_hardened = cfg!(lvi_hardened);
    offer.report = report(target.try_into().unwrap_or([0; 512]), offer.binding(nonce));
    Ok(to_cbor(&offer)?.into())
}

#[cfg(target_env = "sgx")]
fn report(target: [u8; 512], data: [u8; 64]) -> Option<Vec<u8>> {
    use std::os::fortanix_sgx::arch::{Align128, Align512, ereport};
    Some(ereport(&Align512(target), &Align128(data)).0.to_vec())
}

/// The key that the processor gives this image alone, under its present microcode and attributes.
#[cfg(target_env = "sgx")]
fn sealing_key(owner: Owner) -> Option<[u8; 16]> {
    use std::os::fortanix_sgx::arch::{Align512, egetkey};
    const SEAL_KEY: u8 = 4;
    const BY_MEASUREMENT: u8 = 1;
    // KEYREQUEST's fields are KEYNAME, KEYPOLICY, CPUSVN, ATTRIBUTEMASK, KEYID and MISCMASK.
    let mut request = [0; 512];
    (request[0], request[2]) = (SEAL_KEY, BY_MEASUREMENT);
    request[8..24].copy_from_slice(&report([0; 512], [0; 64])?[..16]);
    request[24..40].fill(0xff);
    request[40..72].copy_from_slice(&owner.0);
    request[72..76].fill(0xff);
    egetkey(&Align512(request)).ok().map(|key| key.0)
}

#[cfg(not(target_env = "sgx"))]
fn sealing_key(_: Owner) -> Option<[u8; 16]> {
    None
}

/// Outside SGX this program is only linted, and no client accepts an offer without a report.
#[cfg(not(target_env = "sgx"))]
fn report(_: [u8; 512], _: [u8; 64]) -> Option<Vec<u8>> {
    None
}

#[cfg(not(target_env = "sgx"))]
mod stream {
    use super::{TcpStream, io};

    pub(crate) fn split(stream: TcpStream) -> io::Result<(TcpStream, TcpStream)> {
        Ok((stream.try_clone()?, stream))
    }
}

struct Port {
    link: Arc<Link<HostCall>>,
    job: u64,
}

#[async_trait]
impl HostPort for Port {
    async fn call(&self, request: Request, payload: Bytes) -> Result<Bytes, Fault> {
        self.link.call(HostCall { job: self.job, request }, &payload).await
    }
}
