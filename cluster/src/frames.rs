//! What Ballista carries between trusted tasks: opaque frames, each with a route.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::hash_utils::create_hashes;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::repartition::{REPARTITION_RANDOM_STATE, RepartitionExec};
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning, PlanProperties};
use serde::{Deserialize, Serialize};
use veilql_dialect::Plan;
use veilql_protocol::cluster::Delivery;

pub(crate) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("route", DataType::UInt64, false),
        Field::new("is_report", DataType::Boolean, false),
        Field::new("frame", DataType::LargeBinary, false),
    ]))
});

/// Those of an operator that makes frames, with a partition for each of `input`'s.
pub(crate) fn properties(input: &Plan) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(SCHEMA.clone()),
        Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

pub(crate) struct Frame {
    pub is_report: bool,
    pub bytes: Bytes,
}

impl Frame {
    pub fn routed(self, route: u64) -> Result<RecordBatch> {
        let lengths = OffsetBuffer::from_lengths([self.bytes.len()]);
        let columns: Vec<ArrayRef> = vec![
            Arc::new(UInt64Array::from(vec![route])),
            Arc::new(BooleanArray::from(vec![self.is_report])),
            Arc::new(LargeBinaryArray::try_new(lengths, self.bytes.into(), None)?),
        ];
        Ok(RecordBatch::try_new(SCHEMA.clone(), columns)?)
    }

    pub fn all_in(batch: &RecordBatch) -> Result<Vec<Self>> {
        let parts = match batch.columns() {
            [_, kinds, frames] => kinds.as_boolean_opt().zip(frames.as_binary_opt::<i64>()),
            _ => None,
        };
        let (kinds, frames) =
            parts.ok_or_else(|| internal_datafusion_err!("a batch is not of frames"))?;
        let all = Bytes::from_owner(Shared(frames.values().clone()));
        let frame =
            |row| Self { is_report: kinds.value(row), bytes: all.slice_ref(frames.value(row)) };
        Ok((0..batch.num_rows()).map(frame).collect())
    }
}

struct Shared(arrow::buffer::Buffer);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Values of the route column. Ballista routes by a hash, so each is one that hashes to its task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Routes {
    pub receivers: Vec<u64>,
    /// To the first task, which passes reports on towards the client.
    pub reports: u64,
}

impl Routes {
    /// To a stage of so many `tasks`.
    pub fn new(delivery: &Delivery, tasks: u32) -> Result<Self> {
        let (mut routes, mut tried) = (vec![None; tasks as usize], 0);
        while routes.contains(&None) {
            let (values, mut hashes) = (tried..tried + 1024, [0; 1024]);
            let column: ArrayRef = Arc::new(UInt64Array::from_iter_values(values.clone()));
            create_hashes(&[column], REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
            for (value, hash) in values.zip(hashes) {
                routes[veilql_protocol::layout::index(hash % u64::from(tasks))]
                    .get_or_insert(value);
            }
            tried += 1024;
        }
        let routes = Vec::from_iter(routes.into_iter().flatten());
        let receivers = match delivery {
            Delivery::Everyone => vec![routes[0]],
            Delivery::Each(tasks) => tasks.clone().map(|task| routes[task as usize]).collect(),
        };
        Ok(Self { receivers, reports: routes[0] })
    }
}

/// Whether every task of a stage is given all of an input's frames.
pub(crate) fn is_shared(delivery: &Delivery, tasks: u32) -> bool {
    *delivery == Delivery::Everyone || tasks == 1
}

/// The stock exchange at which Ballista cuts its own stages.
pub(crate) fn exchange(frames: Plan, delivery: &Delivery, tasks: u32) -> Result<Plan> {
    if is_shared(delivery, tasks) {
        return Ok(Arc::new(CoalescePartitionsExec::new(frames)));
    }
    let by_route = Partitioning::Hash(vec![Arc::new(Column::new("route", 0))], tasks as usize);
    Ok(Arc::new(RepartitionExec::try_new(frames, by_route)?))
}
