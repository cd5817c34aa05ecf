//! A scan of token files that Ballista can divide among its tasks.

use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use veilql_dialect::{Plan, operator, shown_as};
use veilql_exec::raise;
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::selection::TokenSplit;

use crate::node::Node;

/// - **Input.** A stock scan of splits, each with its position, since Ballista slices only the
///   leaves that it knows.
/// - **Output.** Tokens and row references. Codes, which one host puts in place of tokens, would
///   differ between machines.
/// - **Statistics.** The table's rows, marked inexact, so that a count still checks the files.
#[derive(Debug)]
pub(crate) struct TokenScanExec {
    pub rows: usize,
    splits: Plan,
    properties: Arc<PlanProperties>,
}

impl TokenScanExec {
    pub fn new(schema: SchemaRef, rows: usize, splits: Plan) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(splits.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { rows, splits, properties: Arc::new(properties) }
    }

    pub fn of(schema: SchemaRef, splits: &[TokenSplit], partitions: usize) -> Result<Self> {
        let tickets = (0_u32..).zip(splits).map(|ticket| to_cbor(&ticket).map_err(raise));
        let tickets = BinaryArray::from_iter_values(tickets.collect::<Result<Vec<_>>>()?);
        let all = RecordBatch::try_from_iter([("split", Arc::new(tickets) as _)])?;
        let parts = partitions.min(splits.len()).max(1);
        let start = |part: usize| part * splits.len() / parts;
        let groups = (0..parts).map(|it| vec![all.slice(start(it), start(it + 1) - start(it))]);
        let tickets =
            MemorySourceConfig::try_new_exec(&Vec::from_iter(groups), all.schema(), None)?;
        Ok(Self::new(schema, splits.iter().map(|split| split.rows as usize).sum(), tickets))
    }
}

impl ExecutionPlan for TokenScanExec {
    operator!(|self| &self.properties, vec![&self.splits]);

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.schema(), self.rows, children.swap_remove(0))))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let shares =
            arguments.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        let rows = Precision::Inexact(self.rows / shares.max(1));
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (node, schema) = (Node::of(&context)?, self.schema());
        let tickets = self.splits.execute(partition, context)?.map_ok(|batch| {
            let tickets =
                batch.columns().iter().filter_map(AsArray::as_binary_opt::<i32>).flatten();
            stream::iter(Vec::from_iter(tickets.flatten().map(|it| from_cbor(it).map_err(raise))))
        });
        let scans = tickets.try_flatten().map(move |ticket| {
            let (position, split) = ticket?;
            node.host.scan_split(schema.clone(), position, split)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), scans.try_flatten())))
    }
}

shown_as!(TokenScanExec, |self| "TokenScanExec: rows={}", self.rows);
