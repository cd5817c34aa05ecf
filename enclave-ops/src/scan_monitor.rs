//! Watches the rows that enter the trusted stage, for the task's summary.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::task::Poll;

use datafusion::common::Result;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use veilql_dialect::{Plan, operator, shown_as};
use veilql_protocol::encoding::without_unused_strings;

use crate::host_input::HostInputExec;
use crate::leftovers::{Leftovers, is_blind_to_values};
use crate::scan::SealedScanExec;

#[derive(Default)]
pub(crate) struct ScanMonitors(Vec<Arc<ScanProgress>>);

#[derive(Debug)]
struct ScanProgress {
    /// `None` for an input from the host.
    scan: Option<u32>,
    /// How many partitions have been started and not finished.
    unfinished: AtomicUsize,
    was_started: AtomicBool,
    rows: AtomicU64,
    /// Present if values could decide how much of the source the plan reads.
    leftovers: Option<Leftovers>,
}

impl ScanMonitors {
    /// Puts a monitor over each source. The plan is already optimised, so no rule is hindered.
    pub fn watch(&mut self, plan: Plan, compact: bool) -> Result<Plan> {
        self.watch_below(plan, compact, false).data()
    }

    /// Values may decide whether a shared plan is run at all.
    pub fn watch_shared(&mut self, plan: Plan) -> Result<Plan> {
        self.watch_below(plan, false, true).data()
    }

    fn watch_below(
        &mut self,
        input: Plan,
        compact: bool,
        is_steered: bool,
    ) -> Result<Transformed<Plan>> {
        let scan = input.downcast_ref::<SealedScanExec>();
        if scan.is_none() && !input.is::<HostInputExec>() {
            let is_steered = is_steered || !is_blind_to_values(input.as_ref());
            return input.map_children(|child| self.watch_below(child, compact, is_steered));
        }
        // All of it will be read, whatever happens.
        scan.filter(|_| is_steered).into_iter().for_each(SealedScanExec::fetch_ahead);
        let progress = Arc::new(ScanProgress {
            scan: scan.map(SealedScanExec::label),
            unfinished: AtomicUsize::new(0),
            was_started: AtomicBool::new(false),
            rows: AtomicU64::new(0),
            leftovers: is_steered.then(|| Leftovers::of(input.clone())),
        });
        self.0.push(progress.clone());
        Ok(Transformed::yes(Arc::new(ScanMonitorExec { input, progress, compact })))
    }

    /// Once the plan has given its last row.
    pub async fn read_leftovers(&self, context: &Arc<TaskContext>) {
        let mut tasks = JoinSet::new();
        let sources = self.0.iter().filter_map(|progress| progress.leftovers.as_ref());
        sources.for_each(|source| source.read_rest(context, &mut tasks));
        while tasks.join_next().await.is_some() {}
    }

    pub fn stopped_early(&self, scan: u32) -> bool {
        let mut monitors = self.0.iter().filter(|progress| progress.scan == Some(scan));
        monitors.any(|progress| {
            progress.leftovers.as_ref().is_some_and(Leftovers::has_failed)
                || progress.leftovers.is_none()
                    && (!progress.was_started.load(Ordering::Relaxed)
                        || progress.unfinished.load(Ordering::Relaxed) > 0)
        })
    }

    pub fn rows(&self) -> u64 {
        self.0.iter().map(|progress| progress.rows.load(Ordering::Relaxed)).sum()
    }
}

/// Passes its input's rows on unchanged.
#[derive(Clone, Debug)]
struct ScanMonitorExec {
    input: Plan,
    progress: Arc<ScanProgress>,
    /// Whether each batch is given its own copy of its strings.
    compact: bool,
}

impl ExecutionPlan for ScanMonitorExec {
    operator!(|self| self.input.properties(), vec![&self.input]);

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = match &self.progress.leftovers {
            Some(leftovers) => leftovers.lend(&self.input, partition, context)?,
            None => self.input.execute(partition, context)?,
        };
        let (mut batches, progress) = (batches.fuse(), self.progress.clone());
        progress.was_started.store(true, Ordering::Relaxed);
        progress.unfinished.fetch_add(1, Ordering::Relaxed);
        let watched = stream::poll_fn(move |context| {
            let was_done = batches.is_done();
            let next = batches.poll_next_unpin(context);
            match &next {
                Poll::Ready(Some(Ok(batch))) => {
                    _ = progress.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed)
                }
                Poll::Ready(None) if !was_done => {
                    _ = progress.unfinished.fetch_sub(1, Ordering::Relaxed)
                }
                _ => {}
            }
            next
        });
        let compact = self.compact;
        let watched = watched
            .map(move |batch| if compact { Ok(without_unused_strings(&batch?)?) } else { batch });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), watched)))
    }
}

shown_as!(
    ScanMonitorExec,
    |self| "ScanMonitorExec: rows={}",
    self.progress.rows.load(Ordering::Relaxed)
);
