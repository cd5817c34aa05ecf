//! The top of the host's plan, where its rows cross to the trusted stage.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{TryFutureExt, stream};
use veilql_dialect::{Plan, operator, shown_as};
use veilql_exec::raise;
use veilql_protocol::host::Output;
use veilql_protocol::stage::TrustedStage;

use crate::port::Port;
use crate::store::Store;

/// Runs a sealed job in the trusted stage, and feeds it.
///
/// ```text
///                    sealed frames, to the client
///                              ^
///  trusted stage  <-->    EnclaveExec    <--  sealed splits, from the store
///                          ^   ^   ^
///                        host subtrees:  row references and counts
/// ```
///
/// - **Input.** A child is started when the stage first asks for it, and may be left unfinished.
///   Its partitions are merged in any order; the order within one is kept.
/// - **Output.** No rows. The frames are passed on as they come, and only the client can open them.
/// - **Memory.** One window of rows for each child.
/// - **Failure.** A failing child is reported to the stage, which fails the job inside its sealed
///   output. This node fails only if the stage refuses the job or stops.
/// - **Leakage.** Which frames are read, which children are pulled and how far, the padded sizes of
///   the job, spills and output, and the timing of it all.
#[derive(Clone)]
pub struct EnclaveExec {
    inputs: Vec<Plan>,
    job: Bytes,
    stage: Arc<dyn TrustedStage>,
    output: Arc<dyn Output>,
    store: Store,
    properties: Arc<PlanProperties>,
}

impl EnclaveExec {
    pub(crate) fn new(
        inputs: Vec<Plan>,
        job: Bytes,
        stage: Arc<dyn TrustedStage>,
        output: Arc<dyn Output>,
        store: Store,
    ) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Schema::empty().into()),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { inputs, job, stage, output, store, properties: Arc::new(properties) }
    }
}

impl ExecutionPlan for EnclaveExec {
    operator!(|self| &self.properties, self.inputs.iter().collect());

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { inputs, ..Self::clone(&self) }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let port =
            Arc::new(Port::new(&self.inputs, self.store.clone(), self.output.clone(), context));
        let (stage, job) = (self.stage.clone(), self.job.clone());
        let frames = async move {
            stage.run(job, port).await.map_err(raise)?;
            Ok(stream::empty())
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), frames.try_flatten_stream())))
    }
}

shown_as!(EnclaveExec, |self| "EnclaveExec: job=sealed, inputs={}", self.inputs.len());

impl fmt::Debug for EnclaveExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
