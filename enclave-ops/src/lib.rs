//! The trusted stage: it opens sealed columns, runs the rest of a plan with DataFusion's own
//! operators, and seals the result with an account of its work.
//!
//! The same [`JobRunner`] runs in the client's process and, through `src/enclave/`, inside SGX. From
//! one job to the next it keeps only its owner's public key, and a cache of checked columns.

#![forbid(unsafe_code)]

mod bounds;
mod cache;
pub mod cluster;
mod estimate;
mod footer;
mod host_input;
mod host_link;
mod index_search;
pub mod job;
pub mod joint;
mod key_filter;
mod leftovers;
mod memory;
mod merge_joins;
mod optimizer;
mod resolver;
mod scan;
mod scan_monitor;
mod sealed_file;
mod selection;
mod session;
mod shared;
mod sources;
mod spill;
mod task;
mod windows;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::SessionState;
use veilql_cryptoboxes::handover::Inbox;
use veilql_cryptoboxes::joint::is_run;
use veilql_protocol::Fault;
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::stage::{HostPort, Owner, TrustedStage};

/// Opens its owner's jobs and runs them, in the client and in the enclave alike.
pub struct JobRunner {
    inbox: Inbox,
    template: SessionState,
    cache: Arc<cache::Cache>,
}

impl JobRunner {
    pub fn locked_to(owner: Owner) -> Self {
        let template = veilql_exec::session_template();
        Self { inbox: Inbox::locked_to(owner), template, cache: Arc::default() }
    }

    /// For an enclave, which can then run an agreement.
    pub fn with_sealing_key(self, key: [u8; 16]) -> Self {
        Self { inbox: self.inbox.with_sealing_key(key), ..self }
    }

    pub fn inbox(&self) -> &Inbox {
        &self.inbox
    }
}

#[async_trait]
impl TrustedStage for JobRunner {
    async fn run(&self, job: Bytes, host: Arc<dyn HostPort>) -> Result<(), Fault> {
        if is_run(&job) {
            return joint::run(&self.inbox, &job, host, &self.template).await;
        }
        let job: job::Job = from_cbor(&self.inbox.open(&job)?)?;
        match job.assignment.clone() {
            Some(assignment) => {
                cluster::serve(job, assignment, host, &self.template, &self.cache).await
            }
            None => task::run(job, host, &self.template, &self.cache).await,
        }
    }
}
