//! The settings and functions that a cluster's nodes and clients share.

use std::sync::Arc;

use ballista_core::extension::SessionConfigExt;
use ballista_core::utils::default_session_builder;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionConfig;
use veilql_exec::{register_functions, session_config};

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
