//! The server's side of one call.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use serde::Serialize;
use tokio::sync::Semaphore;
use veilql_edp_runner::Supervisor;
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::host::{Host, Output};
use veilql_protocol::name::ObjectName;
use veilql_protocol::{Fault, FaultKind};

use crate::Scope;
use crate::callers_stage::{CallersStage, without_panic};
use crate::wire::{Call, Down, Incoming, Outgoing, Up, out_of_turn};

#[derive(Clone, Copy, Debug)]
pub struct ServerLimits {
    /// Of one upload, which is an object or a plan, and of one of a query's reads.
    pub message_bytes: usize,
    /// How many queries run at once, and how many splits are moved. The others wait their turn.
    pub concurrency: usize,
}

/// What a server offers.
pub struct Service {
    host: Arc<dyn Host>,
    enclave: Option<Supervisor>,
    pub(crate) limits: ServerLimits,
    queries: Semaphore,
    transfers: Semaphore,
}

impl Service {
    pub fn new(host: Arc<dyn Host>, enclave: Option<Supervisor>, limits: ServerLimits) -> Self {
        let [queries, transfers] = [limits.concurrency; 2].map(Semaphore::new);
        Self { host, enclave, limits, queries, transfers }
    }

    pub(crate) async fn answer(
        &self,
        mut incoming: Incoming<Up>,
        outgoing: Outgoing<Down>,
        peer: Option<SocketAddr>,
        scope: Scope,
    ) {
        let mut entry = LogEntry { peer, call: None, start: Instant::now(), outcome: None };
        let mut turn = None;
        let answer = async {
            // Nothing large is taken before the call has its turn.
            let limit = std::mem::take(&mut incoming.limit);
            let (Up::Call(call), _) = incoming.expect().await? else { return Err(out_of_turn()) };
            incoming.limit = limit;
            entry.call = Some(call);
            scope.check(needed_scope(call))?;
            if let Some(queue) = self.queue_for(call) {
                turn = Some(queue.acquire().await.map_err(Fault::internal)?);
            }
            for frame in self.carry_out(call, incoming, &outgoing).await? {
                outgoing.send(Down::Frame, frame).await?;
            }
            Ok(())
        };
        let outcome = without_panic(answer).await;
        entry.outcome = Some(outcome.as_ref().map(|&()| ()).map_err(|fault| fault.kind));
        // Encoding a fault cannot fail.
        let _ = outgoing.send(Down::End(outcome.err()), Bytes::new()).await;
        // A slow reader keeps its turn, or its reply would stay in memory beyond the limit.
        outgoing.flush().await;
        drop(turn);
    }

    fn queue_for(&self, call: Call) -> Option<&Semaphore> {
        match call {
            Call::RunInEnclave | Call::FeedCaller => Some(&self.queries),
            Call::Get(ObjectName::Manifest(_)) => None,
            Call::Get(_) | Call::Create(_) => Some(&self.transfers),
            Call::Newest { .. } | Call::List(_) | Call::Delete(_) | Call::Offer { .. } => None,
        }
    }

    async fn carry_out(
        &self,
        call: Call,
        mut incoming: Incoming<Up>,
        outgoing: &Outgoing<Down>,
    ) -> Result<Vec<Bytes>, Fault> {
        let output = Arc::new(outgoing.clone());
        match call {
            Call::Newest { least } => one_frame(&self.host.newest(least).await?),
            Call::List(prefix) => one_frame(&self.host.list(prefix).await?),
            Call::Get(name) => Ok(self.host.get(name).await?.into_iter().collect()),
            Call::Create(name) => {
                let [object] = uploads(&mut incoming, outgoing).await?;
                one_frame(&self.host.create(name, object).await?)
            }
            Call::Delete(name) => self.host.delete(name).await.map(|()| Vec::new()),
            Call::Offer { owner, nonce } => {
                one_frame(&self.supervisor()?.offer(owner, nonce).await?.0)
            }
            Call::RunInEnclave => {
                let [plan, job] = uploads(&mut incoming, outgoing).await?;
                let enclave = self.supervisor()?.enclave_for(&job)?;
                self.host.execute(plan, job, Some(enclave), output).await.map(|_| Vec::new())
            }
            Call::FeedCaller => {
                let [plan] = uploads(&mut incoming, outgoing).await?;
                let stage = CallersStage::new(incoming, outgoing.clone());
                self.host
                    .execute(plan, Bytes::new(), Some(Arc::new(stage)), output)
                    .await
                    .map(|_| Vec::new())
            }
        }
    }

    fn supervisor(&self) -> Result<&Supervisor, Fault> {
        let none = || Fault::unavailable("the host was started without an enclave");
        self.enclave.as_ref().ok_or_else(none)
    }
}

fn needed_scope(call: Call) -> Scope {
    match call {
        // A writer ends by deleting its leases.
        Call::Create(_) | Call::Delete(ObjectName::Lease(_)) => Scope::Write,
        Call::Delete(_) => Scope::Erase,
        Call::Newest { .. }
        | Call::List(_)
        | Call::Get(_)
        | Call::Offer { .. }
        | Call::RunInEnclave
        | Call::FeedCaller => Scope::Read,
    }
}

#[async_trait]
impl Output for Outgoing<Down> {
    async fn emit(&self, frame: Bytes) -> Result<(), Fault> {
        self.send(Down::Frame, frame).await
    }
}

async fn uploads<const N: usize>(
    incoming: &mut Incoming<Up>,
    outgoing: &Outgoing<Down>,
) -> Result<[Bytes; N], Fault> {
    outgoing.send(Down::Ready, Bytes::new()).await?;
    let mut uploads = [const { Bytes::new() }; N];
    for upload in &mut uploads {
        let (Up::Upload, payload) = incoming.expect().await? else { return Err(out_of_turn()) };
        *upload = payload;
    }
    Ok(uploads)
}

fn one_frame(value: &impl Serialize) -> Result<Vec<Bytes>, Fault> {
    Ok(vec![to_cbor(value)?.into()])
}

/// Written when the call ends, however it does. It has a fault's kind and not its text, which may
/// quote tokens or PLAIN values.
struct LogEntry {
    peer: Option<SocketAddr>,
    call: Option<Call>,
    start: Instant,
    outcome: Option<Result<(), FaultKind>>,
}

impl Drop for LogEntry {
    fn drop(&mut self) {
        let call = match self.call {
            Some(Call::Newest { .. } | Call::List(_)) => "list",
            Some(Call::Get(_)) => "get",
            Some(Call::Create(_)) => "create",
            Some(Call::Delete(_)) => "delete",
            Some(Call::Offer { .. }) => "offer",
            Some(Call::RunInEnclave | Call::FeedCaller) => "query",
            None => "malformed",
        };
        let peer = self.peer.map(tracing::field::display);
        let ms = self.start.elapsed().as_millis();
        match self.outcome {
            Some(Ok(())) => tracing::info!(peer, ms, "{call} done"),
            Some(Err(kind)) => tracing::warn!(peer, ms, ?kind, "{call} failed"),
            None => tracing::info!(peer, ms, "{call} cancelled"),
        }
    }
}
