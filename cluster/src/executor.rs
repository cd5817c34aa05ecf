//! Ballista's executor, beside a store and an enclave.
//!
//! It asks the scheduler for its tasks. To be sent them it would need a second port, which Ballista opens
//! itself, with neither TLS nor a token.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::protobuf::executor_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    ExecutorRegistration, ExecutorStatus, ExecutorStoppedParams, HeartBeatParams,
};
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_core::utils::default_config_producer;
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor::Executor;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::health::ExecutorHealth;
use ballista_executor::metrics::LoggingMetricsCollector;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::sync::Notify;
use tonic::Code;
use tonic::transport::{Channel, Server};
use veilql_edp_runner::Supervisor;
use veilql_host::LocalHost;
use veilql_protocol::{Fault, with_causes};
use veilql_remote::{Listener, Tokens};

use crate::access::{Connector, Guard};
use crate::actions::Actions;
use crate::codec::Codec;
use crate::job_ids::CheckedEngine;
use crate::node::Node;
use crate::session::{MESSAGE_BYTES, node_state, restrict};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How often it asks for tasks while its enclave holds a job, and while not.
const BUSY_POLL_INTERVAL: Duration = Duration::from_millis(5);
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A client that does not answer for this long has gone, and its jobs end.
const PING_INTERVAL: Duration = Duration::from_secs(30);

type Scheduler = SchedulerGrpcClient<Channel>;

pub struct ExecutorOptions {
    /// With this node's own token, which it shows the scheduler and the other executors.
    pub connector: Connector,
    /// Those that it accepts.
    pub tokens: Tokens,
    /// The name by which others reach it, if that is not the address that it listens on.
    pub advertised_host: Option<String>,
    pub slots: u32,
    /// For the host operators of all its tasks together.
    pub memory_bytes: usize,
    /// The folder under which shuffle files are kept.
    pub scratch: PathBuf,
    /// Lets plain Ballista jobs name this machine's files.
    pub allow_files: bool,
}

/// Calls `ready` once the scheduler knows of it, and serves until `stop`.
pub async fn run_executor(
    listener: Listener,
    host: LocalHost,
    enclave: Supervisor,
    options: ExecutorOptions,
    ready: impl Fn(),
    stop: impl Future<Output = ()>,
) -> Result<(), Fault> {
    if listener.has_tls() != options.connector.scheduler.tls {
        return Err(Fault::unavailable(
            "all of a cluster's nodes have TLS, or none: give the scheduler as grpc+tls://HOST:PORT along with a certificate",
        ));
    }
    // An image that cannot be loaded should stop the executor before it is given work.
    enclave.check().await?;
    let node = Arc::new(Node::new(host, enclave));
    let scratch = tempfile::tempdir_in(&options.scratch)
        .map_err(|error| Fault::unavailable(format!("{}: {error}", options.scratch.display())))?;
    let executor = Arc::new(executor(&listener, &options, node.clone(), scratch.path())?);
    let channel =
        options.connector.endpoint(&options.connector.scheduler.authority)?.connect_lazy();
    let mut scheduler = Scheduler::new(channel)
        .max_decoding_message_size(MESSAGE_BYTES as usize)
        .max_encoding_message_size(MESSAGE_BYTES as usize);

    let server = Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_INTERVAL));
    let (mut server, connections) = listener.attach(server)?;
    let service =
        Actions::server(node.clone(), Some(BallistaFlightService::new(executor.work_dir.clone())));
    let serving =
        server.add_service(Guard(service, options.tokens)).serve_with_incoming(connections);

    let codec = BallistaCodec::<LogicalPlanNode, PhysicalPlanNode>::new(
        Arc::new(BallistaLogicalExtensionCodec::default()),
        Arc::new(Codec::default()),
    );
    let poll_now = Arc::new(Notify::new());
    let (notify, health) = (Some(poll_now.clone()), ExecutorHealth::new());
    let polling = poll_loop(scheduler.clone(), executor.clone(), codec, notify, None, health);
    let pacing = async {
        loop {
            poll_now.notify_one();
            let pause = if node.has_jobs() { BUSY_POLL_INTERVAL } else { IDLE_POLL_INTERVAL };
            _ = tokio::time::timeout(pause, node.admitted.notified()).await;
        }
    };
    tokio::select! {
        served = serving => served.map_err(|error| Fault::unavailable(with_causes(&error)))?,
        polled = polling => polled.map_err(Fault::unavailable)?,
        refusal = send_heartbeats(scheduler.clone(), &executor.metadata, ready) => return Err(refusal),
        () = pacing => {}
        () = stop => {}
    }
    // If this is lost, the scheduler finds out by the silence.
    let stopped = ExecutorStoppedParams {
        executor_id: executor.metadata.id.clone(),
        reason: "stopped".into(),
    };
    _ = tokio::time::timeout(HEARTBEAT_INTERVAL, scheduler.executor_stopped(stopped)).await;
    Ok(())
}

fn executor(
    listener: &Listener,
    options: &ExecutorOptions,
    node: Arc<Node>,
    folder: &Path,
) -> Result<Executor, Fault> {
    let (address, slots, allow_files) = (listener.address(), options.slots, options.allow_files);
    let config = ExecutorProcessConfig {
        external_host: Some(
            options.advertised_host.clone().unwrap_or_else(|| crate::host_of(address)),
        ),
        port: address.port(),
        grpc_port: address.port(),
        ..ExecutorProcessConfig::default()
    };
    let functions = node_state(default_config_producer(), allow_files).map_err(Fault::internal)?;
    let (connector, temporary) = (options.connector.clone(), folder.to_owned());
    let task_bytes = options.memory_bytes / slots as usize;
    Ok(Executor::new(
        structure_executor_metadata(&Arc::new(config), slots),
        &folder.to_string_lossy(),
        Arc::new(move |_| {
            let runtime = RuntimeEnvBuilder::new().with_temp_file_path(&temporary);
            let runtime =
                runtime.with_memory_pool(Arc::new(FairSpillPool::new(task_bytes))).build_arc()?;
            restrict(&runtime, allow_files).map(|()| runtime)
        }),
        Arc::new(move || {
            connector.configure(default_config_producer()).with_extension(node.clone())
        }),
        Arc::new(BallistaFunctionRegistry::from(&functions)),
        Arc::new(LoggingMetricsCollector::default()),
        slots as usize,
        Arc::new(CheckedEngine),
    ))
}

/// With every slot taken, it asks for tasks too seldom to seem alive. Ends only if it is refused.
async fn send_heartbeats(
    mut scheduler: Scheduler,
    own: &ExecutorRegistration,
    ready: impl Fn(),
) -> Fault {
    let (mut has_joined, mut was_heard) = (false, None);
    loop {
        let heartbeat = HeartBeatParams {
            executor_id: own.id.clone(),
            metrics: Vec::new(),
            status: Some(ExecutorStatus { status: Some(Status::Active(String::new())) }),
            metadata: Some(own.clone()),
        };
        let answer = scheduler.heart_beat_from_executor(heartbeat).await;
        match (&answer, was_heard.replace(answer.is_ok())) {
            (Err(status), _)
                if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) =>
            {
                return Fault::unavailable(format!("the scheduler refused: {}", status.message()));
            }
            (Ok(_), _) if !std::mem::replace(&mut has_joined, true) => ready(),
            (Ok(_), Some(false)) => tracing::info!("joined the scheduler again"),
            (Err(_), Some(true)) => tracing::warn!("lost the scheduler, and waiting for it"),
            (Err(status), None) => {
                tracing::warn!("waiting for the scheduler: {}", with_causes(status))
            }
            _ => {}
        }
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}
