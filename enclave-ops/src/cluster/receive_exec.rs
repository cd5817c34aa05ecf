//! The leaf through which a task takes the rows of an earlier stage.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err, resources_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;
use veilql_dialect::{Plan, operator, shown_as};
use veilql_exec::raise;
use veilql_protocol::Fault;
use veilql_protocol::stage::Request;

use super::packing::unpack;
use super::{Heard, Inflow};
use crate::host_link::HostLink;

/// - **Input.** The host's frames. The stream ends only once every sender has closed its own, so a
///   host that withholds any gets an error, and no aggregate of the rest.
/// - **Output.** Whichever partition is asked for is this task's. It can be read once.
/// - **Ordering.** None, unless there is one sender.
#[derive(Clone, Debug)]
pub(super) struct ReceiveExec {
    pub stage: u32,
    /// `None` in the plan that tasks are copied from.
    feed: Option<Arc<Feed>>,
    properties: Arc<PlanProperties>,
}

impl ReceiveExec {
    /// Its rows are those of `like`.
    pub fn new(stage: u32, like: &Plan, partitioning: Partitioning, keeps_order: bool) -> Self {
        let mut equivalences = like.equivalence_properties().clone();
        if !keeps_order {
            equivalences.clear_orderings();
            equivalences.clear_per_partition_constants();
        }
        let properties = PlanProperties::new(
            equivalences,
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { stage, feed: None, properties: Arc::new(properties) }
    }

    pub fn fed_by(&self, feed: Option<Arc<Feed>>) -> Self {
        Self { feed, ..self.clone() }
    }
}

/// One attempt's input from one stage.
pub(super) struct Feed {
    pub stage: u32,
    host: Arc<HostLink>,
    inflow: Mutex<Inflow>,
    was_started: AtomicBool,
}

impl Feed {
    pub fn new(stage: u32, host: Arc<HostLink>, inflow: Inflow) -> Self {
        Self { stage, host, inflow: Mutex::new(inflow), was_started: AtomicBool::new(false) }
    }

    /// Reads what the plan left unread.
    pub async fn finish(&self) -> Result<Heard, Fault> {
        while self.next().await?.is_some() {}
        self.inflow.lock().await.finish()
    }

    async fn next(&self) -> Result<Option<Vec<RecordBatch>>, Fault> {
        let mut inflow = self.inflow.lock().await;
        let frame = self.host.call(Request::Receive { stage: self.stage }, Bytes::new()).await?;
        let opened = match frame.is_empty() {
            true => inflow.finish().map(|_| None),
            false => inflow.open(&frame).map(Some),
        };
        opened.map_err(|fault| self.host.fail(fault))
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Feed")
    }
}

impl ExecutionPlan for ReceiveExec {
    operator!(|self| &self.properties, Vec::new());

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let feed =
            self.feed.clone().ok_or_else(|| internal_datafusion_err!("not this task's input"))?;
        // A join that runs out of memory may start its input again, and would find it empty.
        if feed.was_started.swap(true, Ordering::Relaxed) {
            return resources_err!("shuffled rows cannot be read a second time");
        }
        let frames = stream::try_unfold(feed, |feed| async {
            // A frame that was asked for must be opened, even if the plan has lost interest.
            let next = feed.clone();
            let batches = tokio::spawn(async move { next.next().await }).await;
            let batches = batches.map_err(Fault::internal).flatten().map_err(raise)?;
            Result::<_>::Ok(batches.map(|it| (stream::iter(it.into_iter().map(Ok)), feed)))
        });
        let schema = self.schema();
        let batches = frames.try_flatten().map(move |it: Result<_>| Ok(unpack(&it?, &schema)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

shown_as!(ReceiveExec, |self| "ReceiveExec: stage={}", self.stage);
