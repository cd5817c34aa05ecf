//! Ballista's scheduler, which also tells clients where the executors are.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::utils::default_config_producer;
use ballista_scheduler::cluster::{BallistaCluster, ClusterState};
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tonic::transport::Server;
use veilql_protocol::cluster::{Admission, Executor};
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::{Fault, with_causes};
use veilql_remote::{Listener, Tokens};

use crate::access::Guard;
use crate::actions::{Actions, Answers, Call};
use crate::codec::Codec;
use crate::session::{MESSAGE_BYTES, node_state};

/// A finished job's shuffle files are kept this long, for its client to fetch the result.
const RESULT_SECONDS: u64 = 120;

pub struct SchedulerOptions {
    pub tokens: Tokens,
    /// The name by which executors reach it, if that is not the address that it listens on.
    pub advertised_host: Option<String>,
    /// An executor that is silent for so long is taken for dead, and its work is done again.
    pub executor_timeout: Duration,
    /// Lets plain Ballista jobs name this machine's files.
    pub allow_files: bool,
}

pub async fn run_scheduler(listener: Listener, options: SchedulerOptions) -> Result<(), Fault> {
    let address = listener.address();
    let config = SchedulerConfig {
        external_host: options.advertised_host.unwrap_or_else(|| crate::host_of(address)),
        bind_port: address.port(),
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: options.executor_timeout.as_secs(),
        no_executors_grace_period_seconds: options.executor_timeout.as_secs(),
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: RESULT_SECONDS,
        finished_job_state_clean_up_interval_seconds: RESULT_SECONDS,
        grpc_client_max_message_size: MESSAGE_BYTES,
        override_physical_codec: Some(Arc::new(Codec::default())),
        ..SchedulerConfig::default()
    };
    let sessions = Arc::new(move |config| node_state(config, options.allow_files));
    let cluster = BallistaCluster::new_memory(
        config.scheduler_endpoint(),
        sessions,
        Arc::new(default_config_producer),
    );
    let directory = Arc::new(Directory(cluster.cluster_state()));
    let scheduler =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config));
    let scheduler = SchedulerGrpcServer::new(scheduler.await.map_err(Fault::unavailable)?)
        .max_decoding_message_size(MESSAGE_BYTES as usize)
        .max_encoding_message_size(MESSAGE_BYTES as usize);
    let (mut server, connections) = listener.attach(Server::builder())?;
    server
        .add_service(Guard(scheduler, options.tokens.clone()))
        .add_service(Guard(Actions::server(directory, None), options.tokens))
        .serve_with_incoming(connections)
        .await
        .map_err(|error| Fault::unavailable(with_causes(&error)))
}

struct Directory(Arc<dyn ClusterState>);

#[async_trait]
impl Answers for Directory {
    async fn answer(self: Arc<Self>, call: Call) -> Result<(Vec<u8>, Option<Admission>), Fault> {
        let Call::Executors = call else { return Err(Fault::unavailable("it is a scheduler")) };
        let mut executors = Vec::new();
        for known in self.0.registered_executor_metadata().await {
            let address = format!("{}:{}", known.host, known.port);
            executors.push(Executor { address, slots: known.specification.vcores });
        }
        // One that has joined again is listed under its old id too, until that times out.
        executors.sort_by(|a, b| a.address.cmp(&b.address));
        executors.dedup_by(|a, b| a.address == b.address);
        Ok((to_cbor(&executors)?, None))
    }
}
