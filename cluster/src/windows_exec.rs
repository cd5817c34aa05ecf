//! Carries a host subtree's rows to the trusted stage's tasks.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::StreamExt;
use veilql_dialect::{Plan, operator, shown_as};
use veilql_exec::raise;
use veilql_protocol::encoding::to_ipc;
use veilql_protocol::host::RowReference;

use crate::frames::{self, Frame, Routes, SCHEMA};

/// Makes a frame of Arrow IPC from each batch of row references and counts.
///
/// - **Routing.** Any task will do. A batch goes by the split of its first reference, so that few
///   tasks have to open each split.
/// - **Ordering.** None. Ballista would drop a sort whose order nothing seems to need.
#[derive(Debug)]
pub(crate) struct WindowsExec {
    pub routes: Routes,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl WindowsExec {
    pub fn new(routes: Routes, input: Plan) -> Self {
        Self { routes, properties: frames::properties(&input), input }
    }
}

fn first_split(batch: &RecordBatch) -> Option<u32> {
    let mut references =
        batch.columns().iter().filter_map(|column| column.as_primitive_opt::<Int64Type>());
    Some(RowReference::unpack(references.next()?.iter().next()??).split)
}

impl ExecutionPlan for WindowsExec {
    operator!(|self| &self.properties, vec![&self.input]);

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.routes.clone(), children.swap_remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let routes = self.routes.receivers.clone();
        let frames = self.input.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            let route = routes[first_split(&batch).unwrap_or(0) as usize % routes.len()];
            let bytes = to_ipc(&batch.schema(), &[batch]).map_err(raise)?.into();
            Frame { is_report: false, bytes }.routed(route)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(SCHEMA.clone(), frames)))
    }
}

shown_as!(WindowsExec, |self| "WindowsExec");
