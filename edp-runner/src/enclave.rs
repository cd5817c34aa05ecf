//! The parent's half.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::process::Child;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::{AbortHandle, Abortable};
use sha2::{Digest, Sha256};
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::link::{EnclaveCall, HostCall, Link};
use veilql_protocol::stage::{HostPort, Offer, Owner, TrustedStage};
use veilql_protocol::{Fault, Id, lock};

use crate::launch::Launch;

type Jobs = Arc<Mutex<HashMap<u64, RunningJob>>>;

struct RunningJob {
    port: Arc<dyn HostPort>,
    requests: Vec<AbortHandle>,
}

/// An enclave in a child process. It serves any number of its owner's jobs, and ends when dropped.
pub struct Enclave {
    pub(crate) owner: Owner,
    child: Mutex<Child>,
    link: Arc<Link<EnclaveCall>>,
    jobs: Jobs,
    next_job: AtomicU64,
}

impl Enclave {
    /// Starts `runner enclave run IMAGE --threads N`, with a socket as its standard input.
    /// Must be called inside a Tokio runtime, which then serves the enclave's requests.
    pub(crate) fn start(launch: &Launch, owner: Owner) -> Result<Self, Fault> {
        let (child, reader, writer) = launch.spawn(owner).map_err(|error| {
            let runner = launch.runner.display();
            Fault::unavailable(format!("cannot start the enclave's runner, {runner}: {error}"))
        })?;

        let enclave = Self {
            owner,
            child: Mutex::new(child),
            link: Link::new(writer),
            jobs: Jobs::default(),
            next_job: AtomicU64::new(0),
        };
        let (link, jobs, runtime) =
            (enclave.link.clone(), enclave.jobs.clone(), tokio::runtime::Handle::current());
        std::thread::spawn(move || {
            link.serve(BufReader::new(reader), |HostCall { job, request }, payload, responder| {
                let (abort, registration) = AbortHandle::new_pair();
                let port = lock(&jobs).get_mut(&job).map(|job| {
                    job.requests.push(abort);
                    job.port.clone()
                });
                runtime.spawn(async move {
                    let answer = match port {
                        Some(port) => {
                            Abortable::new(port.call(request, payload), registration).await.ok()
                        }
                        None => None,
                    };
                    responder.respond(
                        answer.unwrap_or_else(|| Err(Fault::unavailable("the job has ended"))),
                    );
                });
            });
        });
        Ok(enclave)
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.link.is_closed()
    }

    pub(crate) async fn offer(&self, nonce: Id, target: &[u8]) -> Result<Offer, Fault> {
        from_cbor(&self.link.call(EnclaveCall::Offer { nonce }, target).await?)
    }
}

#[async_trait]
impl TrustedStage for Enclave {
    async fn run(&self, sealed: Bytes, port: Arc<dyn HostPort>) -> Result<(), Fault> {
        let job = self.next_job.fetch_add(1, Ordering::Relaxed);
        lock(&self.jobs).insert(job, RunningJob { port, requests: Vec::new() });
        let mut guard = JobGuard { enclave: self, job, ended: false };
        let result = self.link.call(EnclaveCall::Run { job }, &sealed).await;
        guard.ended = true;
        result.map(drop)
    }
}

impl Drop for Enclave {
    fn drop(&mut self) {
        let mut child = lock(&self.child);
        // Either fails only if the child has already gone.
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// Stops a job's work on both sides, also when its caller gives up on it.
struct JobGuard<'a> {
    enclave: &'a Enclave,
    job: u64,
    ended: bool,
}

impl Drop for JobGuard<'_> {
    fn drop(&mut self) {
        let job = lock(&self.enclave.jobs).remove(&self.job);
        job.iter().flat_map(|job| &job.requests).for_each(AbortHandle::abort);
        if !self.ended {
            // Fails only if the enclave has stopped, and the job with it.
            let _ = self.enclave.link.notify(EnclaveCall::Cancel { job: self.job });
        }
    }
}

/// An image's measurement, MRENCLAVE: the SHA-256 of its SGXS file.
pub fn measure(image: &Path) -> io::Result<[u8; 32]> {
    let (mut file, mut start) = (File::open(image)?, [0; 8]);
    if file.read_exact(&mut start).is_err() || start != *b"ECREATE\0" {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it is not an SGXS image"));
    }
    let (mut hash, mut buffer) = (Sha256::new_with_prefix(start), vec![0; 1 << 20]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hash.finalize().into()),
            length => hash.update(&buffer[..length]),
        }
    }
}
