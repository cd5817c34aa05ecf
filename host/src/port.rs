//! Answers the trusted stage's requests during one job.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::EmptyRecordBatchStream;
use futures::TryStreamExt;
use tokio::sync::Semaphore;
use veilql_dialect::Plan;
use veilql_exec::fault_of;
use veilql_protocol::Fault;
use veilql_protocol::encoding::{to_cbor, to_ipc};
use veilql_protocol::host::Output;
use veilql_protocol::name::ObjectName;
use veilql_protocol::selection::pack_rows;
use veilql_protocol::stage::{HostPort, Request};

use crate::selection;
use crate::selectivity::estimated_rows;
use crate::spill::SpillFiles;
use crate::store::Store;

/// Rows sent at a time. Crossing into an enclave is slow, and the stage opens each split once for
/// all the references that a window has into it.
const WINDOW_ROWS: usize = 1 << 16;

pub(crate) struct Port {
    inputs: Vec<Input>,
    store: Store,
    context: Arc<TaskContext>,
    /// A selection holds a column of a split's tokens in memory.
    selections: Semaphore,
    spills: SpillFiles,
    output: Arc<dyn Output>,
}

struct Input {
    plan: Plan,
    stream: tokio::sync::Mutex<Option<SendableRecordBatchStream>>,
}

impl Port {
    pub fn new(
        inputs: &[Plan],
        store: Store,
        output: Arc<dyn Output>,
        context: Arc<TaskContext>,
    ) -> Self {
        let inputs =
            inputs.iter().map(|plan| Input { plan: plan.clone(), stream: Default::default() });
        Self {
            inputs: inputs.collect(),
            store,
            selections: Semaphore::new(context.session_config().target_partitions() + 1),
            context,
            spills: SpillFiles::default(),
            output,
        }
    }

    fn input(&self, input: u32) -> Result<&Input, Fault> {
        self.inputs
            .get(input as usize)
            .ok_or_else(|| Fault::integrity(format!("the host's plan has no input {input}")))
    }
}

#[async_trait]
impl HostPort for Port {
    async fn call(&self, request: Request, payload: Bytes) -> Result<Bytes, Fault> {
        match request {
            Request::Read { split, ranges } => {
                let mut parts = self.store.read_sealed(split, &ranges).await?;
                Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
            }
            Request::Part(id) => {
                let missing = || Fault::integrity(format!("{} is missing", ObjectName::Part(id)));
                self.store.get(ObjectName::Part(id)).await?.ok_or_else(missing)
            }
            Request::Select { tokens, test } => {
                let _turn = self.selections.acquire().await;
                let rows = selection::select(&self.store, &tokens, &test).await;
                Ok(pack_rows(&rows.map_err(|error| fault_of(&error))?).into())
            }
            Request::Tokens { tokens, rows } => {
                let _turn = self.selections.acquire().await;
                let found = selection::tokens_at(&self.store, &tokens, &rows).await;
                Ok(to_cbor(&found.map_err(|error| fault_of(&error))?)?.into())
            }
            Request::Estimate { input } => {
                Ok(to_cbor(&estimated_rows(&self.input(input)?.plan))?.into())
            }
            Request::Pull { input } => {
                let input = self.input(input)?;
                let window =
                    input.next_window(&self.context).await.map_err(|error| fault_of(&error))?;
                Ok(if window.is_empty() {
                    Bytes::new()
                } else {
                    to_ipc(&window[0].schema(), &window)?.into()
                })
            }
            Request::Emit => self.output.emit(payload).await.map(|()| Bytes::new()),
            Request::Spill { .. } | Request::Unspill { .. } | Request::Discard { .. } => {
                self.spills.answer(&request, &payload)
            }
            Request::NextTask
            | Request::OfTask { .. }
            | Request::Receive { .. }
            | Request::Send { .. } => {
                Err(Fault::unavailable("this host is not a cluster's executor"))
            }
        }
    }
}

impl Input {
    async fn next_window(
        &self,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<arrow::array::RecordBatch>> {
        let mut stream = self.stream.lock().await;
        let stream = match &mut *stream {
            Some(stream) => stream,
            unstarted => unstarted.insert(execute_stream(self.plan.clone(), context.clone())?),
        };
        let (mut window, mut rows) = (Vec::new(), 0);
        while rows < WINDOW_ROWS {
            let Some(batch) = stream.try_next().await? else {
                // Frees the operators' memory; the stage's other partitions will ask again.
                *stream = Box::pin(EmptyRecordBatchStream::new(self.plan.schema()));
                break;
            };
            rows += batch.num_rows();
            window.push(batch);
        }
        Ok(window)
    }
}
