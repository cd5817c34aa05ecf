//! The server, as a trusted stage in the client's process sees it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::oneshot;
use veilql_host::SpillFiles;
use veilql_protocol::host::Output;
use veilql_protocol::stage::{HostPort, Request, TrustedStage};
use veilql_protocol::{Fault, lock};

use crate::wire::{Down, Incoming, Outgoing, Up, ended_early, out_of_turn};

/// Runs `job` here, fed by the server. The job, its spills and its output are not sent.
pub(crate) async fn run_here(
    stage: &dyn TrustedStage,
    job: Bytes,
    requests: Outgoing<Up>,
    mut answers: Incoming<Down>,
    output: Arc<dyn Output>,
) -> Result<(), Fault> {
    let port = Arc::new(RemotePort {
        open: Mutex::new(Some(Open { requests, asked: 0, waiting: HashMap::new() })),
        spills: SpillFiles::default(),
        output,
    });
    let running = async {
        let ran = stage.run(job, port.clone()).await;
        *lock(&port.open) = None;
        ran
    };
    let listening = async {
        loop {
            match answers.expect().await? {
                (Down::Answer(number, fault), payload) => {
                    port.deliver(number, fault.map_or(Ok(payload), Err));
                }
                (Down::End(Some(fault)), _) => return Err(fault),
                (Down::End(None), _) if lock(&port.open).is_none() => return Ok(()),
                _ => return Err(out_of_turn()),
            }
        }
    };
    tokio::try_join!(running, listening).map(drop)
}

struct RemotePort {
    /// `None` once the job has ended, which tells the server so.
    open: Mutex<Option<Open>>,
    /// The stage blocks its thread to spill, so a spill must not wait for the network's tasks.
    spills: SpillFiles,
    output: Arc<dyn Output>,
}

struct Open {
    requests: Outgoing<Up>,
    asked: u64,
    waiting: HashMap<u64, oneshot::Sender<Result<Bytes, Fault>>>,
}

impl RemotePort {
    async fn ask(&self, request: Request) -> Result<Bytes, Fault> {
        let (waiter, answer) = oneshot::channel();
        let (requests, number) = {
            let mut open = lock(&self.open);
            let open = open.as_mut().ok_or_else(ended_early)?;
            open.asked += 1;
            open.waiting.insert(open.asked, waiter);
            (open.requests.clone(), open.asked)
        };
        requests.send(Up::Ask(number, request), Bytes::new()).await?;
        drop(requests);
        answer.await.map_err(|_| ended_early())?
    }

    fn deliver(&self, number: u64, answer: Result<Bytes, Fault>) {
        let waiter = lock(&self.open).as_mut().and_then(|open| open.waiting.remove(&number));
        if let Some(waiter) = waiter {
            // The operator that asked may have been cancelled.
            let _ = waiter.send(answer);
        }
    }
}

#[async_trait]
impl HostPort for RemotePort {
    async fn call(&self, request: Request, payload: Bytes) -> Result<Bytes, Fault> {
        match request {
            Request::Spill { .. } | Request::Unspill { .. } | Request::Discard { .. } => {
                self.spills.answer(&request, &payload)
            }
            Request::Emit => self.output.emit(payload).await.map(|()| Bytes::new()),
            _ => self.ask(request).await,
        }
    }
}
