//! DataFusion, as one job has it.

use std::sync::Arc;

use datafusion::common::{Result, ScalarValue};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use veilql_dialect::Plan;
use veilql_exec::broadcast::partition_unless;
use veilql_exec::plan::{decode, prepare};
use veilql_exec::session_config;
use veilql_protocol::lock;

use crate::cache::Cache;
use crate::host_link::HostLink;
use crate::job::{Job, Settings, Source};
use crate::memory::JobMemory;
use crate::shared::SharedRows;
use crate::sources::Sources;
use crate::spill::Spills;
use crate::{merge_joins, optimizer, windows};

/// The resolver's columns take one part in this many of the job's memory.
const RESOLVER_SHARE: usize = 4;
const MEMORY_PER_BATCH_ROW: usize = 128 << 10;
const FRUGAL_MERGE_RUNS: usize = 8;
/// In a cluster, a join's left side goes whole to every task up to this size, as in Ballista.
const BROADCAST_BYTES: usize = 10 << 20;
const BROADCAST_ROWS: usize = 1 << 20;
const COMBINER_TRIAL_ROWS: usize = 1 << 20;
/// A join's build side is a plain array up to this range of keys, if that is small beside the memory.
const DIRECT_JOIN_KEYS: usize = 1 << 19;
const MEMORY_PER_DIRECT_KEY: usize = 2 << 10;

/// A job that is ready to run.
pub(crate) struct Planned {
    pub plan: Plan,
    /// Each is to be given its plan, once that has its monitors.
    pub shared: Vec<(Arc<SharedRows>, Plan)>,
    pub state: SessionState,
    pub sources: Arc<Sources>,
    pub spills: Arc<Spills>,
}

impl Planned {
    pub async fn new(
        mut job: Job,
        host: &Arc<HostLink>,
        template: &SessionState,
        cache: &Arc<Cache>,
    ) -> Result<Self> {
        let lease = Arc::new(cache.lease(&job.tables, job.settings));
        let takes_references =
            job.sources.iter().any(|source| matches!(source, Source::Host { .. }));
        let resolver_bytes = if takes_references { lease.free_bytes / RESOLVER_SHARE } else { 0 };
        let memory = JobMemory::new(lease.clone(), resolver_bytes, job.settings.frugal);
        let spills = Arc::new(Spills::new(host.clone(), job.key.clone()));
        let in_cluster = job.assignment.is_some();
        let state = session(template, job.settings, in_cluster, memory, spills.clone())?;
        let (plan, subplans) = (std::mem::take(&mut job.plan), std::mem::take(&mut job.shared));
        let parameters = std::mem::take(&mut job.parameters);
        let is_frugal = job.settings.frugal;
        let rules = Rules { is_frugal, has_key_filters: !in_cluster && !is_frugal };
        let sources = Arc::new(Sources::new(job, host, &lease, resolver_bytes));
        let mut shared = Vec::new();
        for plan in &subplans {
            let plan = physical_plan(plan, &parameters, &state, &sources, rules).await?;
            let rows = Arc::new(SharedRows::new(shared.len(), optimizer::estimate(&plan)));
            lock(&sources.shared).push(rows.clone());
            shared.push((rows, plan));
        }
        let plan = physical_plan(&plan, &parameters, &state, &sources, rules).await?;
        Ok(Self { plan, shared, state, sources, spills })
    }
}

#[derive(Clone, Copy)]
struct Rules {
    is_frugal: bool,
    has_key_filters: bool,
}

async fn physical_plan(
    plan: &[u8],
    parameters: &[ScalarValue],
    state: &SessionState,
    sources: &Arc<Sources>,
    Rules { is_frugal, has_key_filters }: Rules,
) -> Result<Plan> {
    let plan = decode(plan, state, sources.clone())?;
    let plan =
        if parameters.is_empty() { plan } else { plan.with_param_values(parameters.to_vec())? };
    let plan =
        prepare(&if is_frugal { windows::without_views(plan)? } else { plan }, state).await?;
    let plan = if has_key_filters { optimizer::add_key_filters(plan)? } else { plan };
    windows::counting_texts(windows::by_partition(plan)?)
}

/// A session whose caches and spill files end with the job.
fn session(
    template: &SessionState,
    settings: Settings,
    in_cluster: bool,
    pool: JobMemory,
    spills: Arc<Spills>,
) -> Result<SessionState> {
    let memory = pool.limit;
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
    } else if !in_cluster {
        rules = optimizer::rules();
    }
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pool))
        .with_disk_manager_builder(disk)
        .build_arc()?;
    let options = config.options_mut();
    // Each partition of each sort holds this back for its merge, which must leave it room to sort.
    let most = memory / 32 / options.execution.target_partitions;
    options.execution.sort_spill_reservation_bytes =
        options.execution.sort_spill_reservation_bytes.min(most);

    // Key filters take their place.
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    let direct = &mut options.execution.perfect_hash_join_small_build_threshold;
    *direct = (memory / MEMORY_PER_DIRECT_KEY).clamp(*direct, DIRECT_JOIN_KEYS);
    if in_cluster {
        // A task has one partition, and shares no memory with the others.
        options.optimizer.enable_round_robin_repartition = false;
        options.optimizer.enable_dynamic_filter_pushdown = false;
        options.optimizer.enable_topk_dynamic_filter_pushdown = false;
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
