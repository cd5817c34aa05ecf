//! The rows of a subplan that a query has several times, such as a CTE, computed once.

use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties, execute_stream};
use futures::future::{BoxFuture, FutureExt, Shared};
use futures::{TryStreamExt, stream};
use veilql_dialect::{Plan, operator, shown_as, table};
use veilql_exec::raise;
use veilql_protocol::Fault;

use crate::estimate::Estimate;

type Computed = Result<Arc<(Vec<RecordBatch>, MemoryReservation)>, Arc<DataFusionError>>;

/// They are held in memory until the job ends. If they do not fit, it runs again without sharing.
#[derive(Debug)]
pub(crate) struct SharedRows {
    number: usize,
    pub estimate: Estimate,
    plan: OnceLock<Plan>,
    computed: OnceLock<Shared<BoxFuture<'static, Computed>>>,
}

impl SharedRows {
    pub fn new(number: usize, estimate: Estimate) -> Self {
        Self { number, estimate, plan: OnceLock::new(), computed: OnceLock::new() }
    }

    pub fn set_plan(&self, plan: Plan) {
        self.plan.get_or_init(|| plan);
    }

    /// In a task of its own, since the first reader may stop polling.
    async fn get(&self, context: Arc<TaskContext>) -> Computed {
        let plan = self.plan.get().ok_or_else(|| internal_datafusion_err!("no shared plan"))?;
        let start = || {
            let task = SpawnedTask::spawn(compute(plan.clone(), context));
            let joined = task.join_unwind().map(|it| it.map_err(|it| raise(Fault::internal(it))));
            joined.map(|rows| Ok(Arc::new(rows??))).boxed().shared()
        };
        self.computed.get_or_init(start).clone().await
    }
}

async fn compute(
    plan: Plan,
    context: Arc<TaskContext>,
) -> Result<(Vec<RecordBatch>, MemoryReservation)> {
    let memory = MemoryConsumer::new("SharedRows").register(context.memory_pool());
    let (mut batches, mut counter) = (Vec::new(), RecordBatchMemoryCounter::new());
    let mut stream = execute_stream(plan, context)?;
    while let Some(batch) = stream.try_next().await? {
        memory.try_grow(counter.count_batch(&batch))?;
        batches.push(batch);
    }
    Ok((batches, memory))
}

#[derive(Debug)]
pub(crate) struct SharedTable {
    pub schema: SchemaRef,
    pub rows: Arc<SharedRows>,
}

#[async_trait]
impl TableProvider for SharedTable {
    table!(|self| self.schema);

    async fn scan(
        &self,
        state: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let is_large = self.rows.estimate.rows > state.config().batch_size() as f64;
        let partitions = if is_large { state.config().target_partitions() } else { 1 };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(self.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Arc::new(SharedScanExec { rows: self.rows.clone(), properties: Arc::new(properties) }))
    }
}

/// Deals the batches out to its partitions.
#[derive(Debug)]
pub(crate) struct SharedScanExec {
    pub rows: Arc<SharedRows>,
    properties: Arc<PlanProperties>,
}

impl ExecutionPlan for SharedScanExec {
    operator!(|self| &self.properties, Vec::new());

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (rows, schema) = (self.rows.clone(), self.schema());
        let partitions = self.properties.partitioning.partition_count();
        let batches = stream::once(async move {
            let computed = rows.get(context).await.map_err(DataFusionError::Shared)?;
            let own = (partition..computed.0.len()).step_by(partitions);
            let renamed = move |position: usize| {
                let batch = &computed.0[position];
                let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                Ok(RecordBatch::try_new_with_options(
                    schema.clone(),
                    batch.columns().to_vec(),
                    &options,
                )?)
            };
            Result::<_>::Ok(stream::iter(own.map(renamed)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}

shown_as!(SharedScanExec, |self| "SharedScanExec: shared={}", self.rows.number);
