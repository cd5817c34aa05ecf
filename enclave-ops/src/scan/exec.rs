//! The scan as an operator.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNodeIterator, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties};
use veilql_dialect::{Plan, operator, shown_as};
use veilql_protocol::lock;

use super::ledger::SplitRead;
use super::pruning::{Filters, Pruning};
use super::queue::Queue;
use super::run::{Run, Scan};
use super::stream::batches;
use crate::estimate::Estimate;
use crate::key_filter::KeyFilter;

/// Reads a table's sealed splits.
///
/// - **Order.** One partition gives the rows as they are stored. Several share the work as it comes.
/// - **Filters.** It may skip rows by them, and promises nothing: each is applied again above.
/// - **Memory.** The stored bytes of a split's columns for each partition, and those fetched ahead.
#[derive(Debug)]
pub(crate) struct SealedScanExec {
    scan: Arc<Scan>,
    /// One for all partitions or, in a cluster, one for each.
    groups: Arc<[Vec<SplitRead>]>,
    filters: Filters,
    properties: Arc<PlanProperties>,
    runs: Mutex<Runs>,
    is_unwanted: Arc<AtomicBool>,
    metrics: ExecutionPlanMetricsSet,
}

/// A join that runs out of memory may start its input again, and must find every row again.
#[derive(Debug, Default)]
struct Runs {
    /// By partition.
    starts: HashMap<usize, usize>,
    /// By start, and group.
    queues: HashMap<(usize, usize), Arc<Queue>>,
}

impl SealedScanExec {
    pub(super) fn new(scan: Scan, reads: Vec<SplitRead>, partitions: usize) -> Self {
        let partitions = match scan.shares.len() {
            0 => partitions.min(reads.len()).max(1),
            shares => shares,
        };
        let groups = scan.grouped(reads);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(scan.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let (filters, runs, is_unwanted, metrics) = Default::default();
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Self {
            scan: scan.into(),
            groups: groups.into(),
            filters,
            properties,
            runs,
            is_unwanted,
            metrics,
        }
    }

    /// A copy that has not been started.
    fn with(&self, groups: Arc<[Vec<SplitRead>]>, filters: Filters) -> Self {
        let (runs, is_unwanted, metrics) = Default::default();
        let (scan, properties) = (self.scan.clone(), self.properties.clone());
        Self { scan, groups, filters, properties, runs, is_unwanted, metrics }
    }

    pub fn label(&self) -> u32 {
        self.scan.label
    }

    pub fn estimate(&self) -> &Estimate {
        &self.scan.estimate
    }

    /// In a cluster, the positions of each partition's splits.
    pub fn positions(&self) -> Vec<Range<usize>> {
        self.scan.shares.iter().map(|share| share.positions.clone()).collect()
    }

    /// In a cluster.
    pub fn rows_by_partition(&self) -> Vec<f64> {
        self.scan.shares.iter().map(|share| share.rows).collect()
    }

    /// With the same partitions, reading just `kept`.
    pub fn narrowed(&self, kept: &[SplitRead]) -> Self {
        self.with(self.scan.grouped(kept.to_vec()).into(), self.filters.clone())
    }

    /// Whether the statistics of the field's column may decide what is fetched.
    pub fn is_clustered_by(&self, field: usize) -> bool {
        let mut reads = self.groups.iter().flatten();
        reads.any(|read| read.split.file.split.prunable.contains(&self.scan.columns[field]))
    }

    pub fn with_key_filters(&self, keys: Vec<(usize, Arc<KeyFilter>)>) -> Self {
        self.with(self.groups.clone(), Filters { keys, ..self.filters.clone() })
    }

    /// Starts to fetch now, for a scan that will be read to its end.
    pub fn fetch_ahead(&self) {
        if self.groups.len() == 1 {
            self.queue(&mut lock(&self.runs), 0, 0).fetch_ahead();
        }
    }

    /// From now on it gives no rows.
    pub fn stop_decoding(&self) {
        self.is_unwanted.store(true, Ordering::Relaxed);
        self.filters.keys.iter().for_each(|(_, filter)| filter.give_up());
    }

    fn queue(&self, runs: &mut Runs, start: usize, group: usize) -> Arc<Queue> {
        let count = |name| MetricBuilder::new(&self.metrics).counter(name, group);
        let new = || {
            let run = Run {
                scan: self.scan.clone(),
                pruning: Pruning::new(self.scan.schema.clone(), self.filters.clone()),
                is_unwanted: self.is_unwanted.clone(),
                blocks_skipped: count("blocks_skipped"),
                blocks_decoded: count("blocks_decoded"),
                blocks_cached: count("blocks_cached"),
            };
            Arc::new(Queue::new(run, self.groups[group].clone()))
        };
        runs.queues.entry((start, group)).or_insert_with(new).clone()
    }
}

impl ExecutionPlan for SealedScanExec {
    operator!(|self| &self.properties, Vec::new(), with_expressions);

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.filters.tests.iter().apply_until_stop(visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Arc::new(self.with(self.groups.clone(), self.filters.clone())))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(match arguments.partition() {
            None => self.scan.statistics.clone(),
            Some(_) => Arc::new(Statistics::new_unknown(&self.scan.schema)),
        })
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        let mut filters = self.filters.clone();
        filters.tests.extend(offered.parent_filters.iter().map(|it| it.filter.clone()));
        let is_new = !offered.parent_filters.is_empty();
        let mut answer = FilterPushdownPropagation::all_unsupported(offered);
        answer.updated_node =
            is_new.then(|| Arc::new(self.with(self.groups.clone(), filters)) as _);
        Ok(answer)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut runs = lock(&self.runs);
        let start = *runs.starts.entry(partition).and_modify(|count| *count += 1).or_default();
        let queue = self.queue(&mut runs, start, partition % self.groups.len());
        let rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches(queue, rows))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

shown_as!(
    SealedScanExec,
    |self| "SealedScanExec: columns=[{}], splits={}, key_filters=[{}]",
    Vec::from_iter(self.scan.schema.fields().iter().map(|it| it.name().as_str())).join(", "),
    self.scan.shares.last().map_or(self.groups[0].len(), |last| last.positions.end),
    Vec::from_iter(self.filters.keys.iter().map(|it| self.scan.schema.field(it.0).name().as_str()))
        .join(", ")
);
