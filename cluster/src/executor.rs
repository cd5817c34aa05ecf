//! Ballista's executor, beside a store and an enclave.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::utils::{create_grpc_server, default_config_producer};
use ballista_executor::ArrowFlightServerProvider;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::executor_server::TERMINATING;
use ballista_executor::flight_service::BallistaFlightService;
use datafusion::common::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use veilql_edp_runner::Supervisor;
use veilql_host::LocalHost;
use veilql_protocol::Fault;

use crate::actions::Actions;
use crate::codec::Codec;
use crate::job_ids::CheckedEngine;
use crate::node::Node;
use crate::session::{MESSAGE_BYTES, node_state, restrict};

const HEARTBEAT_SECONDS: u64 = 1;
const REJOIN_PAUSE: Duration = Duration::from_secs(1);
/// A client that does not answer for this long has gone, and its jobs end.
const PING_INTERVAL: Duration = Duration::from_secs(30);

pub struct ExecutorOptions {
    pub scheduler_host: String,
    pub scheduler_port: u16,
    /// Where the scheduler sends tasks. With 0, any free port.
    pub task_port: u16,
    /// The name by which others reach it, if that is not the address that it listens on.
    pub advertised_host: Option<String>,
    pub slots: u32,
    /// The folder under which shuffle files are kept.
    pub scratch: PathBuf,
    /// Lets plain Ballista jobs name this machine's files.
    pub allow_files: bool,
}

/// Calls `ready` once the scheduler knows of it, and serves until `stop`, which must complete at
/// SIGINT or SIGTERM: Ballista waits for those too.
pub async fn run_executor(
    socket: TcpListener,
    host: LocalHost,
    enclave: Supervisor,
    options: ExecutorOptions,
    ready: impl Fn() + Send + Sync + 'static,
    stop: impl Future<Output = ()>,
) -> Result<(), Fault> {
    let address = socket.local_addr().map_err(Fault::unavailable)?;
    // An image that cannot be loaded should stop the executor before it is given work.
    enclave.check().await?;
    let node = Arc::new(Node::new(host, enclave));
    let scratch = tempfile::tempdir_in(&options.scratch)
        .map_err(|error| Fault::unavailable(format!("{}: {error}", options.scratch.display())))?;
    let (folder, allow_files) = (scratch.path().to_owned(), options.allow_files);
    let functions = node_state(default_config_producer(), allow_files).map_err(Fault::internal)?;

    let has_joined = Arc::new(AtomicBool::new(false));
    let joined = has_joined.clone();
    let on_joining = move || match joined.swap(true, Ordering::Relaxed) {
        false => ready(),
        true => tracing::info!("joined the scheduler again"),
    };
    let socket = socket.into_std().map_err(Fault::unavailable)?;

    let config = Arc::new(ExecutorProcessConfig {
        bind_host: crate::host_of(address),
        external_host: Some(options.advertised_host.unwrap_or_else(|| crate::host_of(address))),
        port: address.port(),
        grpc_port: task_port(SocketAddr::new(address.ip(), options.task_port))?,
        scheduler_host: options.scheduler_host,
        scheduler_port: options.scheduler_port,
        vcores: options.slots as usize,
        work_dir: Some(folder.to_string_lossy().into_owned()),
        executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
        grpc_max_decoding_message_size: MESSAGE_BYTES,
        grpc_max_encoding_message_size: MESSAGE_BYTES,
        override_physical_codec: Some(Arc::new(Codec::default())),
        override_function_registry: Some(Arc::new(BallistaFunctionRegistry::from(&functions))),
        override_arrow_flight_service: Some(flight_service(socket, node.clone(), on_joining)),
        override_execution_engine: Some(Arc::new(CheckedEngine)),
        override_config_producer: Some(Arc::new(move || {
            default_config_producer().with_extension(node.clone())
        })),
        override_runtime_producer: Some(Arc::new(move |_| {
            let runtime = RuntimeEnvBuilder::new().with_temp_file_path(&folder).build_arc()?;
            restrict(&runtime, allow_files).map(|()| runtime)
        })),
        ..ExecutorProcessConfig::default()
    });
    // After five heartbeats with no answer Ballista ends, and reports success.
    let mut stop = std::pin::pin!(stop);
    loop {
        let ended = start_executor_process(config.clone()).await;
        if !has_joined.load(Ordering::Relaxed) {
            return ended.map_err(Fault::unavailable);
        }
        if tokio::time::timeout(REJOIN_PAUSE, &mut stop).await.is_ok() {
            return Ok(());
        }
        if ended.is_ok() {
            tracing::warn!("lost the scheduler, and waiting for it");
        }
        TERMINATING.store(false, Ordering::Release);
    }
}

/// Ballista binds this port itself, and must be told its number.
fn task_port(address: SocketAddr) -> Result<u16, Fault> {
    let bound = std::net::TcpListener::bind(address).and_then(|socket| socket.local_addr());
    Ok(bound
        .map_err(|error| Fault::unavailable(format!("cannot listen on {address}: {error}")))?
        .port())
}

/// Ballista starts this each time that it has registered.
fn flight_service(
    socket: std::net::TcpListener,
    node: Arc<Node>,
    on_joining: impl Fn() + Send + Sync + 'static,
) -> Arc<ArrowFlightServerProvider> {
    Arc::new(move |folder, _, mut shutdown, config| {
        let service = Actions::server(node.clone(), Some(BallistaFlightService::new(folder)));
        let socket = socket.try_clone().and_then(TcpListener::from_std);
        on_joining();
        tokio::spawn(async move {
            let socket = socket?;
            let server = create_grpc_server(&config)
                .http2_keepalive_interval(Some(PING_INTERVAL))
                .http2_keepalive_timeout(Some(PING_INTERVAL))
                .add_service(service);
            tokio::select! {
                served = server.serve_with_incoming(TcpIncoming::from(socket).with_nodelay(Some(true))) => Ok(served?),
                () = shutdown.recv() => Ok(()),
            }
        })
    })
}
