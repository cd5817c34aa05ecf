//! The trusted stage as one of a cluster's, after VC3 (Schuster et al., IEEE S&P 2015).
//!
//! The client and every enclave make the same physical plan from the job, and cut it at its
//! exchanges (`cut`). An enclave then runs whichever tasks its host asks for (`worker`). Rows pass
//! between tasks in sealed streams (`outflow`, `inflow`), and each task reports to the client what
//! it read and whom it heard.

mod bounds;
mod cut;
mod inflow;
mod outflow;
mod packing;
mod receive_exec;
mod worker;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::physical_plan::displayable;
use serde::{Deserialize, Serialize};
use veilql_protocol::cluster::Stage;
use veilql_protocol::stage::{HostPort, Request, SplitAccount};
use veilql_protocol::{Fault, Id};

pub use inflow::{Heard, Inflow, roll_call};
pub(crate) use worker::serve;

use crate::host_link::HostLink;
use crate::job::{Job, Padding};
use crate::session::Planned;

/// A task's closing account of its work, sealed for the client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub executor: u32,
    pub stage: u32,
    pub task: u32,
    pub outcome: Result<TaskAccount, Fault>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskAccount {
    /// The [`Layout::fingerprint`] that it worked to.
    pub layout: Id,
    /// The id under which it sent its streams.
    pub attempt: Id,
    /// Each stage that it took rows from, with the [`roll_call`] of that stage's tasks.
    pub heard: Vec<(u32, Id)>,
    pub splits: Vec<SplitAccount>,
    pub rows_in: u64,
    pub bytes_sent: u64,
    /// By all of the job's tasks in this enclave, so far.
    pub bytes_spilled: u64,
    /// In a private shuffle, how often the bound must be doubled to hold its longest stream. Unless
    /// that is 0, its streams were only padding.
    pub shortfall: u32,
}

/// How a job is cut up.
pub struct Layout {
    pub stages: Vec<Stage>,
    /// The same wherever the job was planned alike.
    pub fingerprint: Id,
    /// In a private shuffle, the size of every stream from each stage but the last.
    pub bounds: Vec<u64>,
    /// Each stage's plan, for people.
    pub texts: Vec<String>,
    /// The result's.
    pub schema: SchemaRef,
}

impl Layout {
    /// Plans the job as each enclave will. Nothing is read.
    pub async fn of(job: Job, template: &SessionState) -> Result<Self> {
        let padding = job.assignment.as_ref().and_then(|it| it.padding.clone());
        let memory = job.settings.memory_bytes;
        let planned = Planned::new(
            job,
            &Arc::new(HostLink::new(Arc::new(NoHost))),
            template,
            &Arc::default(),
        )
        .await?;
        Ok(Self::cut(&planned, padding.as_ref(), memory)?.0)
    }

    fn cut(
        planned: &Planned,
        padding: Option<&Padding>,
        memory: u64,
    ) -> Result<(Self, Vec<cut::Fragment>)> {
        let fragments = cut::cut(&planned.plan, padding.is_some())?;
        let bounds = padding.map(|it| bounds::bounds(&fragments, it, memory));
        Ok((Self::new(&fragments, bounds.unwrap_or_default(), planned.plan.schema()), fragments))
    }

    fn new(fragments: &[cut::Fragment], bounds: Vec<u64>, schema: SchemaRef) -> Self {
        let describe = |(number, fragment): (usize, &cut::Fragment)| {
            let (tasks, output) = (fragment.stage.tasks, &fragment.output);
            let plan = displayable(fragment.plan.as_ref()).indent(false);
            let bound = bounds
                .get(number)
                .map(|bytes| format!(", stream_bytes={bytes}"))
                .unwrap_or_default();
            format!("Stage {number}: tasks={tasks}, output={output}{bound}\n{plan}")
        };
        let texts: Vec<_> = fragments.iter().enumerate().map(describe).collect();
        let stages = Vec::from_iter(fragments.iter().map(|fragment| fragment.stage.clone()));
        // Two images that hashed keys differently would part rows that belong together.
        let all = format!("{texts:?}{stages:?}{:?}", outflow::sample_hashes());
        Self { fingerprint: digest(all.as_bytes()), stages, bounds, texts, schema }
    }
}

fn digest(bytes: &[u8]) -> Id {
    let mut digest = Id([0; 16]);
    blake3::Hasher::new().update(bytes).finalize_xof().fill(&mut digest.0);
    digest
}

struct NoHost;

#[async_trait]
impl HostPort for NoHost {
    async fn call(&self, _: Request, _: Bytes) -> Result<Bytes, Fault> {
        Err(Fault::internal("a cluster's plan must not depend on a host"))
    }
}
