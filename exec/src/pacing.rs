//! Makes a running plan stop soon after it is cancelled, and end if it never would.
//!
//! DataFusion gives up its thread only as it reads, and a join can work for hours on one batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, exec_err};
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use veilql_dialect::{Plan, operator, shown_as};

/// How many pairs of rows a join may test before it gives up its thread.
const PAIRS_PER_TURN: usize = 1 << 21;
/// What a batch of a recursive query counts for, at least. So one of few rows ends in good time.
const LEAST_BATCH_BYTES: usize = 2048;

pub(crate) fn paced(node: Plan) -> Result<Transformed<Plan>> {
    if node.is::<RecursiveQueryExec>() {
        return Ok(Transformed::yes(Arc::new(PacedExec { input: node, pace: Pace::Recursion })));
    }
    if !node.name().ends_with("JoinExec") {
        return Ok(Transformed::no(node));
    }
    // A join whose filter passes no pair gives no batch, at which it could stop.
    let pairs = Arc::new(AtomicUsize::new(0));
    let probe = |input: &Plan| -> Plan {
        Arc::new(PacedExec { input: input.clone(), pace: Pace::Probe(pairs.clone()) })
    };
    let join = if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        let join =
            join.builder().with_new_children(vec![join.left().clone(), probe(join.right())])?;
        join.with_filter(Some(counting(filter, pairs)?)).build_exec()?
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        let (left, right) = (join.left().clone(), probe(join.right()));
        let (filter, projection) =
            (counting(filter, pairs)?, join.projection().as_deref().map(Vec::from));
        Arc::new(NestedLoopJoinExec::try_new(
            left,
            right,
            Some(filter),
            join.join_type(),
            projection,
        )?)
    } else {
        node
    };
    Ok(Transformed::yes(Arc::new(CooperativeExec::new(join))))
}

fn counting(filter: &JoinFilter, pairs: Arc<AtomicUsize>) -> Result<JoinFilter> {
    let count = move |tested: &[ColumnarValue]| {
        if let ColumnarValue::Array(tested) = &tested[0] {
            pairs.fetch_add(tested.len(), Ordering::Relaxed);
        }
        Ok(tested[0].clone())
    };
    let count = create_udf(
        "counted",
        vec![DataType::Boolean],
        DataType::Boolean,
        Volatility::Volatile,
        Arc::new(count),
    );
    let (operands, schema) = (vec![filter.expression().clone()], filter.schema());
    let counted = ScalarFunctionExpr::try_new(count.into(), operands, schema, Arc::default())?;
    Ok(JoinFilter::new(Arc::new(counted), filter.column_indices().to_vec(), schema.clone()))
}

/// Passes its input's rows on unchanged.
#[derive(Clone, Debug)]
struct PacedExec {
    input: Plan,
    pace: Pace,
}

#[derive(Clone, Debug)]
enum Pace {
    /// In slices that make about one turn's pairs, by this count of the join's.
    Probe(Arc<AtomicUsize>),
    /// Until they add up to the memory limit.
    Recursion,
}

impl ExecutionPlan for PacedExec {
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
        let limit = context.memory_pool().memory_limit();
        let batches = self.input.execute(partition, context)?;
        let paced = match &self.pace {
            Pace::Probe(pairs) => {
                let slices = Slices { batches, pairs: pairs.clone(), rest: None, rows: 4, seen: 0 };
                stream::try_unfold(slices, Slices::next).boxed()
            }
            Pace::Recursion => {
                let mut left =
                    if let MemoryLimit::Finite(bytes) = limit { bytes } else { usize::MAX };
                batches.map(move |batch| batch.and_then(|it| charged(it, &mut left))).boxed()
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), paced)))
    }
}

shown_as!(PacedExec, |self| "PacedExec");

fn charged(batch: RecordBatch, bytes_left: &mut usize) -> Result<RecordBatch> {
    let bytes = batch.columns().iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0));
    let Some(left) = bytes_left.checked_sub(bytes.sum::<usize>().max(LEAST_BATCH_BYTES)) else {
        return exec_err!(
            "a recursive query has outgrown veilql.memory_limit: make sure that it ends"
        );
    };
    *bytes_left = left;
    Ok(batch)
}

struct Slices {
    batches: SendableRecordBatchStream,
    pairs: Arc<AtomicUsize>,
    rest: Option<RecordBatch>,
    /// The size of a slice, and the count of pairs before the last one.
    rows: usize,
    seen: usize,
}

impl Slices {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let pairs = self.pairs.load(Ordering::Relaxed);
        let turns = (pairs - std::mem::replace(&mut self.seen, pairs)) / PAIRS_PER_TURN;
        self.rows = self.rows.checked_div(turns).unwrap_or(self.rows * 2).clamp(1, 1 << 13);
        if turns > 0 || self.rest.is_some() {
            tokio::task::yield_now().await;
        }
        let batch = match self.rest.take() {
            Some(rest) => Some(rest),
            None => self.batches.try_next().await?,
        };
        Ok(batch.map(|batch| {
            let rows = self.rows.min(batch.num_rows());
            self.rest =
                (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
            (batch.slice(0, rows), self)
        }))
    }
}
