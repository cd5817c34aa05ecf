//! DataFusion, as one job has it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use veilql_dialect::Plan;
use veilql_exec::broadcast::partition_unless;
use veilql_exec::plan::{decode, prepare};
use veilql_exec::session_config;
use veilql_protocol::layout::index;

use crate::dynamic_filters;
use crate::host_link::HostLink;
use crate::job::{Job, Settings, Source};
use crate::memory::JobMemory;
use crate::merge_joins;
use crate::sources::Sources;
use crate::spill::Spills;

/// The resolver's cache takes one part in this many of the job's memory.
const CACHE_SHARE: usize = 4;
const MEMORY_PER_BATCH_ROW: usize = 128 << 10;
const FRUGAL_MERGE_RUNS: usize = 8;
/// In a cluster, a join's left side goes whole to every task up to this size, as in Ballista.
const BROADCAST_BYTES: usize = 10 << 20;
const BROADCAST_ROWS: usize = 1 << 20;
const COMBINER_TRIAL_ROWS: usize = 1 << 20;

/// A job that is ready to run.
pub(crate) struct Planned {
    pub plan: Plan,
    pub state: SessionState,
    pub sources: Arc<Sources>,
    pub spills: Arc<Spills>,
}

impl Planned {
    pub async fn new(mut job: Job, host: &Arc<HostLink>, template: &SessionState) -> Result<Self> {
        let memory = index(job.settings.memory_bytes);
        let takes_references =
            job.sources.iter().any(|source| matches!(source, Source::Host { .. }));
        let cache = if takes_references { memory / CACHE_SHARE } else { 0 };
        let spills = Arc::new(Spills::new(host.clone(), job.key.clone()));
        let in_cluster = job.assignment.is_some();
        let state = session(template, job.settings, in_cluster, memory - cache, spills.clone())?;
        let plan = std::mem::take(&mut job.plan);
        let sources = Arc::new(Sources::new(job, host, cache));
        let plan = prepare(&decode(&plan, &state, sources.clone())?, &state).await?;
        let plan = plan.transform_up(dynamic_filters::need_statistics)?.data;
        Ok(Self { plan, state, sources, spills })
    }
}

/// A session whose caches and spill files end with the job.
fn session(
    template: &SessionState,
    settings: Settings,
    in_cluster: bool,
    memory: usize,
    spills: Arc<Spills>,
) -> Result<SessionState> {
    let mut disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Custom(spills));
    let mut config = session_config(settings.partitions);
    let mut rules = template.physical_optimizers().to_vec();
    if settings.frugal {
        // An operator can spill only between batches, so a batch must be small beside its memory.
        let rows = (memory / MEMORY_PER_BATCH_ROW).clamp(128, config.batch_size());
        // With more partitions, rows would pile up before one that is busy spilling.
        config = session_config(1).with_batch_size(rows);
        merge_joins::add_to(&mut rules);
        // Unchecked, the merge of one sort's runs takes all the memory that it can get.
        disk.set_max_spill_merge_fan_in(FRUGAL_MERGE_RUNS);
    }
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(JobMemory::new(memory, settings.frugal)))
        .with_disk_manager_builder(disk)
        .build_arc()?;
    let options = config.options_mut();
    // Each partition of each sort holds this back for its merge, which must leave it room to sort.
    let most = memory / 32 / options.execution.target_partitions;
    options.execution.sort_spill_reservation_bytes =
        options.execution.sort_spill_reservation_bytes.min(most);

    // It would fetch splits in the order of their sealed values.
    options.optimizer.enable_sort_pushdown = false;
    if in_cluster {
        // A task has one partition, and shares no memory with the others.
        options.optimizer.enable_round_robin_repartition = false;
        options.optimizer.enable_dynamic_filter_pushdown = false;
        options.optimizer.enable_join_dynamic_filter_pushdown = false;
        options.optimizer.enable_topk_dynamic_filter_pushdown = false;
        options.execution.enable_file_stream_work_stealing = false;
        // A row that is not combined must be sealed and sent, so combiners give up later.
        options.execution.skip_partial_aggregation_probe_rows_threshold = COMBINER_TRIAL_ROWS;
        options.optimizer.hash_join_single_partition_threshold = BROADCAST_BYTES;
        options.optimizer.hash_join_single_partition_threshold_rows = BROADCAST_ROWS;
        if options.execution.target_partitions > 1 {
            rules = veilql_exec::physical_rules(|node| partition_unless(node, |_| true));
        }
    }
    Ok(SessionStateBuilder::new_from_existing(template.clone())
        .with_config(config)
        .with_physical_optimizer_rules(rules)
        .with_runtime_env(runtime)
        .build())
}
