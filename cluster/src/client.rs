//! A Ballista cluster, as a client sees it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use async_trait::async_trait;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::utils::default_session_builder;
use bytes::Bytes;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use tonic::Streaming;
use tonic::transport::Channel;
use veilql_dialect::Plan;
use veilql_exec::error_text::kind_of_cluster_failure;
use veilql_host::estimated_rows;
use veilql_protocol::cluster::{Admission, Cluster, Delivery, Evidence, Executor, Origin, Stage};
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::host::HostPlan;
use veilql_protocol::stage::{Offer, Owner};
use veilql_protocol::{Fault, Id, lock};
use veilql_remote::Credentials;

use crate::access::Connector;
use crate::actions::{Call, fault_of};
use crate::codec::Codec;
use crate::frames::{Frame, Routes, exchange};
use crate::host_plan::HostPlanner;
use crate::session::job_config;
use crate::trusted_exec::{Outline, TrustedExec};
use crate::windows_exec::WindowsExec;

const ROLL_CALL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Ballista {
    connector: Connector,
    planner: HostPlanner,
    channels: Mutex<HashMap<String, Channel>>,
}

impl Ballista {
    /// As [`Connector::new`].
    pub fn at(scheduler: &str, credentials: Credentials) -> Result<Self, Fault> {
        let connector = Connector::new(scheduler, credentials)?;
        Ok(Self { connector, planner: HostPlanner::new(), channels: Mutex::default() })
    }

    /// As Ballista takes it. The connector adds any TLS.
    fn scheduler_url(&self) -> String {
        format!("http://{}", self.connector.scheduler.authority)
    }

    /// The answer, and the call, which is still open.
    async fn call(
        &self,
        address: &str,
        call: Call,
    ) -> Result<(Bytes, Streaming<arrow_flight::Result>), Fault> {
        let endpoint = self.connector.endpoint(address)?;
        let channel = lock(&self.channels)
            .entry(address.to_owned())
            .or_insert_with(|| endpoint.connect_lazy())
            .clone();
        let (mut client, action) = (FlightServiceClient::new(channel), call.action()?);
        let answered = async {
            let mut results = client.do_action(action).await?.into_inner();
            Ok((results.message().await?.unwrap_or_default().body, results))
        };
        answered.await.map_err(|status| {
            let Fault { kind, message } = fault_of(&status);
            Fault::new(kind, format!("the cluster's node at {address}: {message}"))
        })
    }

    /// Ballista does a lost executor's work again, but can also leave the job waiting for ever.
    async fn lost_executor(&self) -> Result<Executor, Fault> {
        let first = self.executors().await?;
        loop {
            tokio::time::sleep(ROLL_CALL_INTERVAL).await;
            let now = self.executors().await?;
            let is_gone = |it: &&Executor| now.iter().all(|other| other.address != it.address);
            if let Some(lost) = first.iter().find(is_gone) {
                return Ok(lost.clone());
            }
        }
    }

    async fn evidence(&self, job: Id, stages: &[Stage], plan: &HostPlan) -> Result<Evidence> {
        let (inputs, partitions) = self.planner.inputs(plan).await?;
        let last = u32::try_from(stages.len().saturating_sub(1)).unwrap_or(u32::MAX);
        let root =
            Tree { job, stages, inputs }.frames(Origin::Stage(last), &Delivery::Everyone, 1)?;
        let (url, config) =
            (self.scheduler_url(), self.connector.configure(job_config(partitions)));
        let (codec, ballista) = (Codec::default(), config.ballista_config());
        let running = execute_physical_plan::<PhysicalPlanNode>(
            url,
            &ballista,
            root,
            &codec,
            job.to_string(),
            config,
        );
        let (mut batches, mut evidence) = (running.await?, Evidence::default());
        while let Some(batch) = batches.try_next().await? {
            for Frame { is_report, bytes } in Frame::all_in(&batch)? {
                if is_report { &mut evidence.reports } else { &mut evidence.output }.push(bytes);
            }
        }
        Ok(evidence)
    }
}

#[async_trait]
impl Cluster for Ballista {
    async fn executors(&self) -> Result<Vec<Executor>, Fault> {
        from_cbor(&self.call(&self.connector.scheduler.authority, Call::Executors).await?.0)
    }

    async fn offer(&self, executor: &Executor, owner: Owner, nonce: Id) -> Result<Offer, Fault> {
        from_cbor(&self.call(&executor.address, Call::Offer { owner, nonce }).await?.0)
    }

    async fn admit(&self, executor: &Executor, job: Id, sealed: Bytes) -> Result<Admission, Fault> {
        let call = Call::Admit { job, sealed: Vec::from(sealed).into() };
        Ok(Box::new(self.call(&executor.address, call).await?.1))
    }

    async fn estimates(&self, plan: &HostPlan) -> Result<Vec<Option<u64>>, Fault> {
        let (inputs, _) =
            self.planner.inputs(plan).await.map_err(|error| veilql_exec::fault_of(&error))?;
        Ok(inputs.iter().map(|input| estimated_rows(input).map(|rows| rows as u64)).collect())
    }

    async fn run(&self, job: Id, stages: &[Stage], plan: &HostPlan) -> Result<Evidence, Fault> {
        tokio::select! {
            evidence = self.evidence(job, stages, plan) => evidence.map_err(|it| classified(&it)),
            Ok(lost) = self.lost_executor() => {
                Err(Fault::unavailable(format!("the executor at {} was lost", lost.address)))
            }
        }
    }
}

fn classified(error: &DataFusionError) -> Fault {
    let text = error.strip_backtrace();
    Fault::new(kind_of_cluster_failure(&text), format!("the cluster failed: {text}"))
}

/// One job's stages, as a plan for Ballista.
struct Tree<'a> {
    job: Id,
    stages: &'a [Stage],
    inputs: Vec<Plan>,
}

impl Tree<'_> {
    /// What makes `origin`'s frames for a stage of so many `tasks`.
    fn frames(&self, origin: Origin, delivery: &Delivery, tasks: u32) -> Result<Plan> {
        let (routes, missing) =
            (Routes::new(delivery, tasks)?, || internal_datafusion_err!("no {origin:?}"));
        let number = match origin {
            Origin::Stage(number) => number,
            Origin::Host(input) => {
                let input = self.inputs.get(input as usize).ok_or_else(missing)?;
                return Ok(Arc::new(WindowsExec::new(routes, input.clone())));
            }
        };
        let stage = self.stages.get(number as usize).ok_or_else(missing)?.clone();
        let mut children = vec![TrustedExec::tickets(stage.tasks)?];
        for (origin, delivery) in &stage.inputs {
            children.push(exchange(
                self.frames(*origin, delivery, stage.tasks)?,
                delivery,
                stage.tasks,
            )?);
        }
        Ok(Arc::new(TrustedExec::new(
            Arc::new(Outline { job: self.job, number, stage, routes }),
            children,
        )?))
    }
}

/// Plain Ballista with its defaults and a partition for each slot, as a benchmark's baseline. The
/// nodes must allow files.
pub async fn plaintext_session(
    scheduler: &str,
    credentials: Credentials,
) -> Result<SessionContext, Fault> {
    let cluster = Ballista::at(scheduler, credentials)?;
    let executors = cluster.executors().await?;
    let slots = executors.iter().map(|executor| executor.slots as usize).sum();
    let mut config =
        SessionConfig::new_with_ballista().with_target_partitions(usize::max(slots, 1));
    config.options_mut().sql_parser.parse_float_as_decimal = true;
    let state = default_session_builder(cluster.connector.configure(config))
        .and_then(|it| it.upgrade_for_ballista(cluster.scheduler_url()));
    Ok(SessionContext::new_with_state(state.map_err(Fault::internal)?))
}
