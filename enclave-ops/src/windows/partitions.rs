//! Computes a window that needs its whole partition, one partition at a time.
//!
//! DataFusion's `WindowAggExec` gathers all of its input first, and counts none of it as memory.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use veilql_dialect::{Plan, operator, shown_as};
use veilql_protocol::encoding::without_unused_strings;

/// A partition is held as it came, once more in one piece, and with its results.
const COPIES: usize = 3;

/// For a plan that is already optimised.
pub(crate) fn by_partition(plan: Plan) -> Result<Plan> {
    let replace = |node: Plan| {
        let Some(window) = node.downcast_ref::<WindowAggExec>() else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::yes(Arc::new(PartitionWindowExec {
            input: window.input().clone(),
            calls: window.window_expr().into(),
            properties: window.properties().clone(),
        }) as Plan))
    };
    plan.transform_up(replace).data()
}

/// Its input has the rows of each partition together.
#[derive(Clone, Debug)]
struct PartitionWindowExec {
    input: Plan,
    calls: Arc<[Arc<dyn WindowExpr>]>,
    properties: Arc<PlanProperties>,
}

impl ExecutionPlan for PartitionWindowExec {
    operator!(|self| &self.properties, vec![&self.input]);

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let size = context.session_config().batch_size();
        let mut windows = Windows {
            calls: self.calls.clone(),
            schema: self.schema(),
            waiting: Vec::new(),
            memory: MemoryConsumer::new("A window's partition").register(context.memory_pool()),
        };
        let input = self.input.execute(part, context)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        let output = input.map(move |batch| {
            let pieces = windows.add(batch?)?.into_iter().flat_map(move |whole| {
                let rows = whole.num_rows();
                (0..rows).step_by(size).map(move |at| Ok(whole.slice(at, size.min(rows - at))))
            });
            Result::<_>::Ok(stream::iter(pieces))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output.try_flatten())))
    }
}

struct Windows {
    calls: Arc<[Arc<dyn WindowExpr>]>,
    schema: SchemaRef,
    /// Partitions of which the last may go on.
    waiting: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Windows {
    /// The partitions that are complete with `batch`, which is `None` at the end.
    fn add(&mut self, batch: Option<RecordBatch>) -> Result<Option<RecordBatch>> {
        let Some(mut batch) = batch else { return self.complete() };
        let mut complete = None;
        if let [_, .., last] = &self.partitions(&batch)?[..] {
            self.waiting.push(batch.slice(0, last.start));
            (complete, batch) = (self.complete()?, batch.slice(last.start, last.len()));
        } else if let Some(last) = self.waiting.last().filter(|_| batch.num_rows() > 0) {
            let pair = [last.slice(last.num_rows() - 1, 1), batch.slice(0, 1)];
            if self.partitions(&concat_batches(&batch.schema(), &pair)?)?.len() > 1 {
                complete = self.complete()?;
            }
        }
        if batch.num_rows() > 0 {
            let batch = without_unused_strings(&batch)?;
            self.memory.try_grow(get_record_batch_memory_size(&batch) * COPIES)?;
            self.waiting.push(batch);
        }
        Ok(complete)
    }

    fn complete(&mut self) -> Result<Option<RecordBatch>> {
        let Some(first) = self.waiting.first() else { return Ok(None) };
        let rows = concat_batches(&first.schema(), &std::mem::take(&mut self.waiting))?;
        let partitions =
            self.partitions(&rows)?.into_iter().map(|it| rows.slice(it.start, it.len()));
        let (partitions, mut columns) = (Vec::from_iter(partitions), rows.columns().to_vec());
        for call in self.calls.iter() {
            let each = partitions.iter().map(|it| call.evaluate(it)).collect::<Result<Vec<_>>>()?;
            columns.push(concat(&Vec::from_iter(each.iter().map(AsRef::as_ref)))?);
        }
        self.memory.free();
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }

    fn partitions(&self, batch: &RecordBatch) -> Result<Vec<std::ops::Range<usize>>> {
        let (keys, rows) = (self.calls[0].partition_by(), batch.num_rows());
        if keys.is_empty() {
            return Ok(std::iter::once(0..rows).collect());
        }
        let keys = keys.iter().map(|key| key.evaluate(batch)?.into_array(rows));
        Ok(partition(&keys.collect::<Result<Vec<ArrayRef>>>()?)?.ranges())
    }
}

shown_as!(
    PartitionWindowExec,
    |self| "PartitionWindowExec: [{}]",
    Vec::from_iter(self.calls.iter().map(|call| call.name())).join(", ")
);
