//! The settings and functions that a cluster's nodes and clients share.

use std::sync::Arc;

use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::utils::default_session_builder;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::{SessionConfig, SessionContext};
use veilql_exec::{register_functions, session_config};
use veilql_protocol::Fault;
use veilql_protocol::cluster::Cluster;

use crate::Ballista;

/// The largest job, plan or batch. A job can hold 256 MiB of local rows.
pub(crate) const MESSAGE_BYTES: u32 = 512 << 20;

/// For a job of VeilQL's, most of whose shuffled rows are large frames that do not compress.
pub(crate) fn job_config(partitions: u32) -> SessionConfig {
    let mut config = session_config(partitions).upgrade_for_ballista();
    config.options_mut().optimizer.prefer_hash_join = true;
    config
        .with_ballista_grpc_client_max_message_size(MESSAGE_BYTES as usize)
        .set_str("ballista.shuffle.compression.codec", "none")
        // A row is a frame of up to 256 KiB.
        .set_u64("ballista.shuffle.sort_based.batch_size", 8)
}

/// Ballista's own, with VeilQL's functions.
pub(crate) fn node_state(config: SessionConfig, allow_files: bool) -> Result<SessionState> {
    let mut state = default_session_builder(config)?;
    register_functions(&mut state)?;
    restrict(state.runtime_env(), allow_files).map(|()| state)
}

/// Ballista runs any plan that it is sent, and would read and write this machine's files for it.
pub(crate) fn restrict(runtime: &Arc<RuntimeEnv>, allow_files: bool) -> Result<()> {
    if !allow_files {
        runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    }
    Ok(())
}

/// Plain Ballista with its defaults and a partition for each slot, as a benchmark's baseline. The
/// nodes must allow files.
pub async fn plaintext_session(scheduler: &str) -> Result<SessionContext, Fault> {
    let executors = Ballista::at(scheduler)?.executors().await?;
    let slots = executors.iter().map(|executor| executor.slots as usize).sum();
    let mut config =
        SessionConfig::new_with_ballista().with_target_partitions(usize::max(slots, 1));
    config.options_mut().sql_parser.parse_float_as_decimal = true;
    let state = default_session_builder(config)
        .and_then(|it| it.upgrade_for_ballista(format!("http://{scheduler}")));
    Ok(SessionContext::new_with_state(state.map_err(Fault::internal)?))
}
