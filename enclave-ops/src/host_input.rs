//! Rows that a host subtree hands to the trusted stage.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{SortOptions, concat_batches};
use arrow::datatypes::{Int64Type, SchemaRef};
use arrow::row::{OwnedRow, RowConverter, SortField};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, resources_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use veilql_dialect::{Plan, operator, shown_as, table};
use veilql_exec::raise;
use veilql_protocol::encoding::{from_cbor, from_ipc};
use veilql_protocol::layout::index;
use veilql_protocol::stage::Request;
use veilql_protocol::{Fault, lock};

use crate::host_link::HostLink;
use crate::job::{InputColumn, SortKey};
use crate::resolver::{Grouped, Resolver};
use crate::sealed_file::Tables;

/// No estimate from the host is taken to be larger, so that sums of estimates cannot overflow.
const MAX_ESTIMATE: usize = 1 << 40;

#[derive(Clone, Debug)]
pub(crate) struct HostInput {
    pub input: u32,
    pub schema: SchemaRef,
    pub columns: Vec<InputColumn>,
    pub order: Vec<SortKey>,
    pub tables: Tables,
    pub resolver: Arc<Resolver>,
    pub host: Arc<HostLink>,
    pub heard: Arc<AtomicBool>,
    /// The job's own guess at the rows, if the host is not to be asked for one.
    pub estimate: Option<Option<u64>>,
}

impl HostInput {
    async fn estimate(&self) -> Result<Option<u64>> {
        if let Some(estimate) = self.estimate {
            return Ok(estimate);
        }
        let answer = self.host.call(Request::Estimate { input: self.input }, Bytes::new()).await;
        answer.and_then(|bytes| from_cbor(&bytes)).map_err(|fault| self.refuse(fault))
    }

    async fn next_window(&self) -> Result<Option<RecordBatch>> {
        let bytes = self
            .host
            .call(Request::Pull { input: self.input }, Bytes::new())
            .await
            .map_err(raise)?;
        self.heard.store(true, Ordering::Relaxed);
        if bytes.is_empty() {
            return Ok(None);
        }
        let (schema, batches) = from_ipc(bytes).map_err(|fault| self.refuse(fault))?;
        let window = concat_batches(&schema, &batches)?;
        let misshapen = || self.refuse(Fault::integrity("the host's rows do not fit its plan"));

        let (mut grouped, mut columns) = (HashMap::new(), Vec::new());
        for (column, field) in self.columns.iter().zip(self.schema.fields()) {
            columns.push(match *column {
                InputColumn::Computed { position } => {
                    future::ok(window.columns().get(position).ok_or_else(misshapen)?.clone())
                        .boxed()
                }
                InputColumn::Referenced { position, nullable, table, column } => {
                    let references = match grouped.entry(position) {
                        Entry::Occupied(entry) => entry.into_mut(),
                        Entry::Vacant(entry) => {
                            let references = (window.columns().get(position))
                                .filter(|array| nullable || array.null_count() == 0)
                                .and_then(|array| array.as_primitive_opt::<Int64Type>());
                            let files = &self.tables[table as usize];
                            let references = Grouped::new(references.ok_or_else(misshapen)?, files);
                            entry.insert(references.map_err(|fault| self.refuse(fault))?)
                        }
                    };
                    self.resolver.resolve(references, column, field.data_type().clone()).boxed()
                }
            });
        }
        let columns = future::try_join_all(columns).await?;
        let options = RecordBatchOptions::new().with_row_count(Some(window.num_rows()));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
            .map(Some)
            .map_err(|_| misshapen())
    }

    /// Checks that `batch` is in order, and follows the row `last`.
    fn check_order(&self, batch: &RecordBatch, last: &mut Option<OwnedRow>) -> Result<()> {
        if self.order.is_empty() || batch.num_rows() == 0 {
            return Ok(());
        }
        let keys: Vec<_> = self.order.iter().map(|key| batch.column(key.field).clone()).collect();
        let fields = self.order.iter().zip(&keys);
        let fields = fields.map(|(key, column)| {
            SortField::new_with_options(column.data_type().clone(), options(key))
        });
        let rows = RowConverter::new(fields.collect())?.convert_columns(&keys)?;
        if !last.iter().map(OwnedRow::row).chain(&rows).is_sorted() {
            return Err(self.refuse(Fault::integrity("the host's rows are not in order")));
        }
        *last = Some(rows.row(batch.num_rows() - 1).owned());
        Ok(())
    }

    fn refuse(&self, fault: Fault) -> datafusion::error::DataFusionError {
        raise(self.host.fail(fault))
    }
}

fn options(key: &SortKey) -> SortOptions {
    SortOptions { descending: key.descending, nulls_first: key.nulls_first }
}

#[derive(Debug)]
pub(crate) struct HostInputTable(pub Arc<HostInput>);

#[async_trait]
impl TableProvider for HostInputTable {
    table!(|self| self.0.schema);

    /// The planner has already narrowed the schema to the projection.
    async fn scan(
        &self,
        state: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let HostInput { schema, order, .. } = &*self.0;
        let estimate = self.0.estimate().await?.map(index);

        let ordering = order.iter().map(|key| {
            PhysicalSortExpr::new(
                Arc::new(Column::new(schema.field(key.field).name(), key.field)),
                options(key),
            )
        });
        let partitions = if order.is_empty() { state.config().target_partitions() } else { 1 };
        let properties = PlanProperties::new(
            EquivalenceProperties::new_with_orderings(schema.clone(), [ordering]),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(HostInputExec {
            input: self.0.clone(),
            estimate,
            properties: Arc::new(properties),
            started: Mutex::default(),
        }))
    }
}

/// Pulls windows of rows from the host, and replaces their references by authentic values.
///
/// - **Ordering.** None, unless the plan has the host sort: then there is one partition, and a row
///   out of order fails the job.
/// - **Statistics.** The host's estimate, marked inexact: it can slow a plan, not change an answer.
/// - **Memory.** A window for each partition, and the job's [`Resolver`].
/// - **Trust.** Which rows come, and how often, rests on the host.
#[derive(Debug)]
pub(crate) struct HostInputExec {
    pub input: Arc<HostInput>,
    pub estimate: Option<usize>,
    properties: Arc<PlanProperties>,
    started: Mutex<HashSet<usize>>,
}

impl HostInputExec {
    /// A copy, not yet started, that pulls through `host`.
    pub fn through(&self, host: &Arc<HostLink>) -> Self {
        Self {
            input: Arc::new(HostInput { host: host.clone(), ..HostInput::clone(&self.input) }),
            estimate: self.estimate,
            properties: self.properties.clone(),
            started: Mutex::default(),
        }
    }
}

impl ExecutionPlan for HostInputExec {
    operator!(|self| &self.properties, Vec::new());

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let share =
            arguments.partition().map_or(1, |_| self.properties.partitioning.partition_count());
        let rows = self
            .estimate
            .map_or(Precision::Absent, |rows| Precision::Inexact(rows.min(MAX_ESTIMATE) / share));
        let mut statistics = Statistics::new_unknown(&self.input.schema).with_num_rows(rows);
        statistics.calculate_total_byte_size(&self.input.schema);
        Ok(Arc::new(statistics))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        // A join that runs out of memory may start its input again, and would find it empty.
        if !lock(&self.started).insert(partition) {
            return resources_err!("the host's rows cannot be read a second time");
        }
        let windows =
            stream::try_unfold((self.input.clone(), None), |(input, mut last)| async move {
                let Some(window) = input.next_window().await? else { return Ok(None) };
                input.check_order(&window, &mut last)?;
                Result::<_>::Ok(Some((window, (input, last))))
            });
        let size = context.session_config().batch_size();
        let batches = windows.map_ok(move |window| {
            let starts = (0..window.num_rows()).step_by(size);
            stream::iter(starts)
                .map(move |start| Ok(window.slice(start, size.min(window.num_rows() - start))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }
}

shown_as!(HostInputExec, |self| "HostInputExec: input={}", self.input.input);
