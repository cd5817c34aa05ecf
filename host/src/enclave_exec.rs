//! The top of the host's plan, where its rows cross to the trusted stage.

use std::fmt;
use std::sync::{Arc, LazyLock};

use arrow::array::{LargeBinaryArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryFutureExt, stream};
use veilql_dialect::{Plan, operator, shown_as};
use veilql_exec::raise;
use veilql_protocol::stage::TrustedStage;

use crate::port::Port;
use crate::store::Store;

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![Field::new("sealed", DataType::LargeBinary, false)]))
});

/// Runs a sealed job in the trusted stage, and feeds it.
///
/// ```text
///                    sealed frames, one a row
///                              ^
///  trusted stage  <-->    EnclaveExec    <--  sealed splits, from the store
///                          ^   ^   ^
///                        host subtrees:  row references and counts
/// ```
///
/// - **Input.** A child is started when the stage first asks for it, and may be left unfinished.
///   Its partitions are merged in any order; the order within one is kept.
/// - **Output.** One partition, which only the client can open. It is held until the job ends.
/// - **Memory.** The output, and one window of rows for each child.
/// - **Failure.** A failing child is reported to the stage, which fails the job inside its sealed
///   output. This node fails only if the stage refuses the job or stops.
/// - **Leakage.** Which frames are read, which children are pulled and how far, the padded sizes of
///   the job, spills and output, and the timing of it all.
#[derive(Clone)]
pub struct EnclaveExec {
    inputs: Vec<Plan>,
    job: Bytes,
    stage: Arc<dyn TrustedStage>,
    store: Store,
    properties: Arc<PlanProperties>,
}

impl EnclaveExec {
    pub(crate) fn new(
        inputs: Vec<Plan>,
        job: Bytes,
        stage: Arc<dyn TrustedStage>,
        store: Store,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(SCHEMA.clone()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { inputs, job, stage, store, properties: Arc::new(properties) }
    }
}

impl ExecutionPlan for EnclaveExec {
    operator!(|self| &self.properties, self.inputs.iter().collect());

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let port = Arc::new(Port::new(&self.inputs, self.store.clone(), context));
        let (stage, job) = (self.stage.clone(), self.job.clone());
        let frames = async move {
            stage.run(job, port.clone()).await.map_err(raise)?;
            Ok(stream::iter(port.take_output()).map(one_row))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), frames.try_flatten_stream())))
    }
}

fn one_row(frame: Bytes) -> Result<RecordBatch> {
    let column =
        LargeBinaryArray::try_new(OffsetBuffer::from_lengths([frame.len()]), frame.into(), None)?;
    Ok(RecordBatch::try_new(SCHEMA.clone(), vec![Arc::new(column)])?)
}

shown_as!(EnclaveExec, |self| "EnclaveExec: job=sealed, inputs={}", self.inputs.len());

impl fmt::Debug for EnclaveExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
