//! The trusted stage's calls to the host.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use veilql_protocol::Fault;
use veilql_protocol::stage::{HostPort, Request};

/// One job's way to the host. It counts what comes in, and remembers the first misbehaviour.
pub(crate) struct HostLink {
    port: Arc<dyn HostPort>,
    fault: OnceLock<Fault>,
    bytes_in: AtomicU64,
}

impl HostLink {
    pub fn new(port: Arc<dyn HostPort>) -> Self {
        Self { port, fault: OnceLock::new(), bytes_in: AtomicU64::new(0) }
    }

    pub async fn call(&self, request: Request, payload: Bytes) -> Result<Bytes, Fault> {
        let reply = self.port.call(request, payload).await.map_err(|fault| self.fail(fault))?;
        self.bytes_in.fetch_add(reply.len() as u64, Ordering::Relaxed);
        Ok(reply)
    }

    /// Dooms the job, even if DataFusion goes on to ignore the error or turn it into text.
    pub fn fail(&self, fault: Fault) -> Fault {
        self.fault.get_or_init(|| fault).clone()
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.get().cloned()
    }

    pub fn bytes_in(&self) -> u64 {
        self.bytes_in.load(Ordering::Relaxed)
    }
}

impl std::fmt::Debug for HostLink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("HostLink")
    }
}
