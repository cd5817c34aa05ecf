//! Gives each grouping set its copy of states that were aggregated by all the keys at once.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::aggregates::{AggregateExec, PhysicalGroupBy, evaluate_group_by};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use veilql_dialect::{Plan, operator, shown_as};

use super::column;

/// In the place of `partial`. `states` has its keys, and then its states.
pub(super) fn expanded(states: Plan, partial: &AggregateExec) -> Result<Plan> {
    let (sets, schema) = (partial.group_expr(), states.schema());
    let keys =
        sets.expr().iter().enumerate().map(|(it, (_, name))| (column(&schema, it), name.clone()));
    let own = PhysicalGroupBy::new(
        keys.collect(),
        sets.null_expr().to_vec(),
        sets.groups().to_vec(),
        true,
    );
    let copies = Arc::new(GroupingSetsExec::new(states, own.into(), partial.schema()));
    // A set without keys has a row even if there are no states, and this gives it.
    let nothing = Arc::new(EmptyExec::new(partial.input().schema()));
    let (calls, filters) = (partial.aggr_expr().to_vec(), partial.filter_expr().to_vec());
    let totals = AggregateExec::try_new(
        *partial.mode(),
        sets.clone(),
        calls,
        filters,
        nothing,
        partial.input_schema(),
    )?;
    UnionExec::try_new(vec![copies, Arc::new(totals)])
}

#[derive(Debug)]
struct GroupingSetsExec {
    input: Plan,
    sets: Arc<PhysicalGroupBy>,
    properties: Arc<PlanProperties>,
}

impl GroupingSetsExec {
    fn new(input: Plan, sets: Arc<PhysicalGroupBy>, schema: SchemaRef) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Self { input, sets, properties: Arc::new(properties) }
    }
}

impl ExecutionPlan for GroupingSetsExec {
    operator!(|self| &self.properties, vec![&self.input]);

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children.swap_remove(0), self.sets.clone(), self.schema())))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (sets, schema) = (self.sets.clone(), self.schema());
        let copies = move |batch: Result<RecordBatch>| {
            let (batch, schema) = (batch?, schema.clone());
            let states = batch.columns()[sets.expr().len()..].to_vec();
            let copy = move |keys: Vec<_>| {
                Ok(RecordBatch::try_new(schema.clone(), [keys, states.clone()].concat())?)
            };
            Result::<_>::Ok(stream::iter(evaluate_group_by(&sets, &batch)?.into_iter().map(copy)))
        };
        let batches = self.input.execute(partition, context)?.map(copies).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

shown_as!(GroupingSetsExec, |self| "GroupingSetsExec: sets={}", self.sets.groups().len());
