//! Watches the rows that enter the trusted stage, for the task's summary.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::task::Poll;

use datafusion::common::Result;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, stream};
use veilql_exec::scan::label_of;
use veilql_protocol::encoding::without_unused_strings;

use crate::host_input::HostInputExec;
use crate::leftovers::{Leftovers, is_blind_to_values};

#[derive(Default)]
pub(crate) struct Witnesses(Vec<Arc<Testimony>>);

#[derive(Debug)]
struct Testimony {
    /// `None` for an input from the host.
    scan: Option<u32>,
    /// A scan with a limit of its own ends its stream with splits unread.
    limited: bool,
    /// How many partitions have been started and not finished.
    unfinished: AtomicUsize,
    was_started: AtomicBool,
    rows: AtomicU64,
    /// Present if values could decide how much of the source the plan reads.
    leftovers: Option<Leftovers>,
}

impl Witnesses {
    /// Puts a witness over each source. The plan is already optimised, so no rule is hindered.
    pub fn watch(
        &mut self,
        plan: Arc<dyn ExecutionPlan>,
        compact: bool,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.watch_below(plan, compact, false).data()
    }

    fn watch_below(
        &mut self,
        input: Arc<dyn ExecutionPlan>,
        compact: bool,
        is_steered: bool,
    ) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
        let scan = label_of(input.as_ref());
        if scan.is_none() && !input.is::<HostInputExec>() {
            let is_steered = is_steered || !is_blind_to_values(input.as_ref());
            return input.map_children(|child| self.watch_below(child, compact, is_steered));
        }
        let testimony = Arc::new(Testimony {
            scan,
            limited: input.fetch().is_some(),
            unfinished: AtomicUsize::new(0),
            was_started: AtomicBool::new(false),
            rows: AtomicU64::new(0),
            leftovers: is_steered.then(|| Leftovers::of(input.clone())),
        });
        self.0.push(testimony.clone());
        Ok(Transformed::yes(Arc::new(WitnessExec { input, testimony, compact })))
    }

    /// Once the plan has given its last row.
    pub async fn read_leftovers(&self, context: &Arc<TaskContext>) {
        let mut tasks = JoinSet::new();
        let sources = self.0.iter().filter_map(|testimony| testimony.leftovers.as_ref());
        sources.for_each(|source| source.read_rest(context, &mut tasks));
        while tasks.join_next().await.is_some() {}
    }

    pub fn stopped_early(&self, scan: u32) -> bool {
        let mut witnesses = self.0.iter().filter(|testimony| testimony.scan == Some(scan));
        witnesses.any(|testimony| {
            testimony.limited
                || testimony.leftovers.is_none()
                    && (!testimony.was_started.load(Ordering::Relaxed)
                        || testimony.unfinished.load(Ordering::Relaxed) > 0)
        })
    }

    pub fn rows(&self) -> u64 {
        self.0.iter().map(|testimony| testimony.rows.load(Ordering::Relaxed)).sum()
    }
}

/// Passes its input's rows on unchanged.
#[derive(Clone, Debug)]
struct WitnessExec {
    input: Arc<dyn ExecutionPlan>,
    testimony: Arc<Testimony>,
    /// Whether each batch is given its own copy of its strings.
    compact: bool,
}

impl ExecutionPlan for WitnessExec {
    fn name(&self) -> &str {
        "WitnessExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = match &self.testimony.leftovers {
            Some(leftovers) => leftovers.lend(partition, context)?,
            None => self.input.execute(partition, context)?,
        };
        let (mut batches, testimony) = (batches.fuse(), self.testimony.clone());
        testimony.was_started.store(true, Ordering::Relaxed);
        testimony.unfinished.fetch_add(1, Ordering::Relaxed);
        let watched = stream::poll_fn(move |context| {
            let was_done = batches.is_done();
            let next = batches.poll_next_unpin(context);
            match &next {
                Poll::Ready(Some(Ok(batch))) => {
                    _ = testimony.rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed)
                }
                Poll::Ready(None) if !was_done => {
                    _ = testimony.unfinished.fetch_sub(1, Ordering::Relaxed)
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

impl DisplayAs for WitnessExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WitnessExec: rows={}", self.testimony.rows.load(Ordering::Relaxed))
    }
}
