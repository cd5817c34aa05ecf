//! Reads each source to its end, after the plan has had all that it wants.
//!
//! A LIMIT above a filter stops at the first matches, and a join with an empty side reads nothing of
//! the other. The host would see where the reads stop, and so learn of SEALED values.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use datafusion::common::Result;
use datafusion::common::runtime::JoinSet;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use veilql_dialect::Plan;
use veilql_protocol::lock;

use crate::scan::SealedScanExec;

/// Operators that ask for rows whatever their values. Under these alone, a source may stop early.
const BLIND_TO_VALUES: [&str; 8] = [
    "CoalescePartitionsExec",
    "CooperativeExec",
    "ForgetExec",
    "GlobalLimitExec",
    "LocalLimitExec",
    "ProjectionExec",
    "RepartitionExec",
    "UnionExec",
];

pub(crate) fn is_blind_to_values(node: &dyn ExecutionPlan) -> bool {
    BLIND_TO_VALUES.contains(&node.name())
}

/// Empty once its stream has ended, or has been taken back from the plan.
type Slot = Arc<Mutex<Option<SendableRecordBatchStream>>>;

/// The streams of one source. The plan only borrows them, since it drops those that it abandons.
pub(crate) struct Leftovers {
    source: Plan,
    /// The partitions that were started, and their streams. `None` once the plan has finished.
    lent: Mutex<Option<(BTreeSet<usize>, Vec<Slot>)>>,
    has_failed: Arc<AtomicBool>,
}

impl Leftovers {
    pub fn of(source: Plan) -> Self {
        Self { source, lent: Mutex::new(Some(Default::default())), has_failed: Arc::default() }
    }

    /// Whether an error ended one of its streams, with splits unread.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    fn start(
        &self,
        source: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let has_failed = self.has_failed.clone();
        let batches = source.execute(partition, context)?;
        let batches = batches.inspect_err(move |_| has_failed.store(true, Ordering::Relaxed));
        Ok(Box::pin(RecordBatchStreamAdapter::new(source.schema(), batches)))
    }

    /// `source` is the plan's own. A recursive CTE has a fresh one in each round, and the first
    /// would give no rows a second time.
    pub fn lend(
        &self,
        source: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let slot = Slot::default();
        // One of the plan's tasks may still be starting when the plan has finished.
        if let Some((started, slots)) = &mut *lock(&self.lent) {
            *lock(&slot) = Some(self.start(source, partition, context)?);
            started.insert(partition);
            slots.retain(|slot| lock(slot).is_some());
            slots.push(slot.clone());
        }
        let batches = stream::poll_fn(move |context| {
            let mut slot = lock(&slot);
            let next = slot.as_mut().map_or(Poll::Ready(None), |it| it.poll_next_unpin(context));
            slot.take_if(|_| matches!(next, Poll::Ready(None | Some(Err(_)))));
            next
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.source.schema(), batches)))
    }

    /// Errors are dropped. One in a value is of a row that the query does not need, and one of the
    /// host's has failed the job already.
    pub fn read_rest(&self, context: &Arc<TaskContext>, tasks: &mut JoinSet<()>) {
        self.source.downcast_ref().into_iter().for_each(SealedScanExec::stop_decoding);
        let (started, slots) = lock(&self.lent).take().unwrap_or_default();
        let partitions = 0..self.source.output_partitioning().partition_count();
        let unstarted = (partitions.filter(|partition| !started.contains(partition)))
            .filter_map(|partition| self.start(&self.source, partition, context.clone()).ok());
        for mut batches in slots.iter().filter_map(|slot| lock(slot).take()).chain(unstarted) {
            tasks.spawn(async move { while let Some(Ok(_)) = batches.next().await {} });
        }
    }
}

impl std::fmt::Debug for Leftovers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Leftovers")
    }
}
