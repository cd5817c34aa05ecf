//! What a host's queries share.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use veilql_exec::session_template;

use crate::join_sides;

/// What a server allows its clients.
#[derive(Clone, Copy, Debug)]
pub struct PlanLimits {
    /// For the operators of all queries together.
    pub memory_bytes: usize,
    /// Levels of nesting in a serialised plan. An operator or an expression takes two.
    pub plan_depth: usize,
    /// How many parts each query is divided into, whatever its client asks for.
    pub threads: u32,
}

/// A session that can reach no file. Its operators do not spill: a query that finds no memory is
/// run again by its client, wholly in the trusted stage.
pub(crate) fn template(limits: Option<PlanLimits>) -> Result<SessionState> {
    let disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let mut runtime = RuntimeEnvBuilder::new().with_disk_manager_builder(disk);
    if let Some(limits) = limits {
        runtime = runtime.with_memory_pool(Arc::new(GreedyMemoryPool::new(limits.memory_bytes)));
    }
    let runtime = runtime.build_arc()?;
    runtime.deregister_object_store(ObjectStoreUrl::local_filesystem().as_ref())?;
    let template = session_template();
    let rules = veilql_exec::physical_rules(join_sides::build_on_less_reading);
    let builder = SessionStateBuilder::new_from_existing(template);
    Ok(builder.with_runtime_env(runtime).with_physical_optimizer_rules(rules).build())
}
