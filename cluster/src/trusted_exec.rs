//! One stage of the trusted plan, as Ballista sees it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::Distribution;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use veilql_dialect::{Plan, operator, shown_as};
use veilql_exec::raise;
use veilql_protocol::cluster::{Origin, Stage};
use veilql_protocol::stage::{HostPort, Request};
use veilql_protocol::{Fault, Id, lock};

use crate::frames::{self, Frame, Routes, SCHEMA, is_shared};
use crate::node::Node;

/// Has the executor's enclave run a task of a job that it holds.
///
/// - **Input.** First a stock scan of task numbers, since Ballista slices only the leaves that it
///   knows. Then the frames of each of the stage's inputs.
/// - **Output.** The task's sealed frames and its report. The first task adds the reports that
///   came to it, so that all reach the client.
/// - **Failure.** A query's own error is in the sealed report. An input that cannot be fetched
///   fails this node with Ballista's error, and Ballista makes that input again.
/// - **Leakage.** The stages and their tasks, and the size and timing of each frame.
#[derive(Clone, Debug)]
pub(crate) struct TrustedExec {
    pub outline: Arc<Outline>,
    children: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub job: Id,
    pub number: u32,
    pub stage: Stage,
    pub routes: Routes,
}

impl TrustedExec {
    pub fn new(outline: Arc<Outline>, children: Vec<Plan>) -> Result<Self> {
        let tickets = children.first().filter(|_| children.len() == outline.stage.inputs.len() + 1);
        let tickets = tickets.ok_or_else(|| internal_datafusion_err!("a stage lacks an input"))?;
        Ok(Self { properties: frames::properties(tickets), outline, children })
    }

    pub fn tickets(tasks: u32) -> Result<Plan> {
        let ticket = |task| {
            RecordBatch::try_from_iter([("task", Arc::new(UInt32Array::from(vec![task])) as _)])
        };
        let tickets = (0..tasks).map(|task| Ok(vec![ticket(task)?])).collect::<Result<Vec<_>>>()?;
        Ok(MemorySourceConfig::try_new_exec(&tickets, ticket(0)?.schema(), None)?)
    }

    async fn run(
        self,
        partition: usize,
        context: Arc<TaskContext>,
        output: mpsc::Sender<Result<RecordBatch>>,
    ) -> Result<()> {
        let Outline { job, number, stage, routes } = &*self.outline;
        let ticket = self.children[0].execute(partition, context.clone())?.try_next().await?;
        let task = ticket.and_then(|it| {
            it.columns().first()?.as_primitive_opt::<UInt32Type>()?.iter().next()?
        });
        let task = task.ok_or_else(|| internal_datafusion_err!("a task has no number"))?;
        // Ballista retries a task that fails with an I/O error, perhaps where the job is known.
        let resident = Node::of(&context)?.resident(*job).map_err(std::io::Error::other)?;

        let input = |((origin, delivery), plan): (&(Origin, _), &Plan)| {
            let partition = if is_shared(delivery, stage.tasks) { 0 } else { partition };
            let input =
                Input { plan: plan.clone(), partition, stream: None, unread: VecDeque::new() };
            (*origin, tokio::sync::Mutex::new(input))
        };
        let port = Arc::new(TaskPort {
            inputs: stage.inputs.iter().zip(&self.children[1..]).map(input).collect(),
            outline: self.outline.clone(),
            context,
            output,
            reports: Mutex::default(),
            failure: Mutex::default(),
        });
        let report = resident.run(*number, task, port.clone()).await;
        if task == 0 {
            for (origin, _) in stage.inputs.iter().filter(|it| matches!(it.0, Origin::Stage(_))) {
                while port.next(*origin).await.is_ok_and(|frame| !frame.is_empty()) {}
            }
        }
        if let Some(error) = lock(&port.failure).take() {
            return Err(error);
        }
        let mut reports =
            if task == 0 { std::mem::take(&mut *lock(&port.reports)) } else { Vec::new() };
        reports.push(report.map_err(raise)?);
        for bytes in reports {
            port.send(Frame { is_report: true, bytes }, routes.reports).await.map_err(raise)?;
        }
        tracing::info!(%job, stage = number, task, "ran a trusted task");
        Ok(())
    }
}

struct TaskPort {
    outline: Arc<Outline>,
    inputs: Vec<(Origin, tokio::sync::Mutex<Input>)>,
    context: Arc<TaskContext>,
    output: mpsc::Sender<Result<RecordBatch>>,
    reports: Mutex<Vec<Bytes>>,
    failure: Mutex<Option<DataFusionError>>,
}

struct Input {
    plan: Plan,
    partition: usize,
    stream: Option<futures::stream::Fuse<SendableRecordBatchStream>>,
    unread: VecDeque<Frame>,
}

impl Input {
    async fn next(&mut self, context: &Arc<TaskContext>) -> Result<Option<Frame>> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            unstarted => {
                unstarted.insert(self.plan.execute(self.partition, context.clone())?.fuse())
            }
        };
        while self.unread.is_empty()
            && let Some(batch) = stream.try_next().await?
        {
            self.unread.extend(Frame::all_in(&batch)?);
        }
        Ok(self.unread.pop_front())
    }
}

impl TaskPort {
    /// The next frame that is not a report; nothing at the end.
    async fn next(&self, origin: Origin) -> Result<Bytes, Fault> {
        let input = self.inputs.iter().find(|input| input.0 == origin);
        let mut input =
            input.ok_or_else(|| Fault::integrity("the stage has no such input"))?.1.lock().await;
        loop {
            match input.next(&self.context).await {
                Ok(Some(Frame { is_report: true, bytes })) => {
                    lock(&self.reports).push(Bytes::copy_from_slice(&bytes))
                }
                Ok(frame) => return Ok(frame.map(|frame| frame.bytes).unwrap_or_default()),
                Err(error) => {
                    lock(&self.failure).get_or_insert(error);
                    return Err(Fault::unavailable("an input could not be fetched"));
                }
            }
        }
    }

    async fn send(&self, frame: Frame, route: u64) -> Result<(), Fault> {
        let sent = self.output.send(frame.routed(route)).await;
        sent.map_err(|_| Fault::unavailable("the task was cancelled"))
    }
}

#[async_trait]
impl HostPort for TaskPort {
    async fn call(&self, request: Request, bytes: Bytes) -> Result<Bytes, Fault> {
        match request {
            Request::Pull { input } => self.next(Origin::Host(input)).await,
            Request::Receive { stage } => self.next(Origin::Stage(stage)).await,
            Request::Send { receiver }
                if let Some(&route) = self.outline.routes.receivers.get(receiver as usize) =>
            {
                self.send(Frame { is_report: false, bytes }, route).await.map(|()| Bytes::new())
            }
            _ => Err(Fault::integrity("the enclave's stage is not the one that was scheduled")),
        }
    }
}

impl ExecutionPlan for TrustedExec {
    operator!(|self| &self.properties, self.children.iter().collect());

    fn required_input_distribution(&self) -> Vec<Distribution> {
        let Stage { tasks, inputs } = &self.outline.stage;
        let of_input = |(_, delivery): &(_, _)| match is_shared(delivery, *tasks) {
            true => Distribution::SinglePartition,
            false => Distribution::UnspecifiedDistribution,
        };
        [Distribution::UnspecifiedDistribution]
            .into_iter()
            .chain(inputs.iter().map(of_input))
            .collect()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children.len()]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.outline.clone(), children)?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut frames = RecordBatchReceiverStreamBuilder::new(SCHEMA.clone(), 4);
        frames.spawn(self.clone().run(partition, context, frames.tx()));
        Ok(frames.build())
    }
}

shown_as!(
    TrustedExec,
    |self| "TrustedExec: stage={}, tasks={}",
    self.outline.number,
    self.outline.stage.tasks
);
