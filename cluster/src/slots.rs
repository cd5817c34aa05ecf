//! Counts the executors' free slots anew each time that tasks are handed out.
//!
//! Ballista 55 keeps a running balance, and refunds nothing for a task that ends after its stage was
//! rolled back or its job dropped. Once an executor is lost, the others can so lose their slots for good.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::{AvailableVcores, ExecutorHeartbeat};
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata};
use ballista_scheduler::cluster::{
    BoundTask, ClusterState, ClusterStateEventStream, DistributionPolicy, ExecutorSlot,
};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::state::task_manager::JobInfoCache;

type Jobs = Arc<HashMap<JobId, JobInfoCache>>;

pub(crate) struct Recounted {
    state: Arc<dyn ClusterState>,
    turn: tokio::sync::Mutex<()>,
}

impl Recounted {
    pub fn new(state: Arc<dyn ClusterState>) -> Self {
        Self { state, turn: Default::default() }
    }

    async fn free_slots(&self, jobs: &Jobs) -> FreeSlots {
        let executors = self.state.registered_executor_metadata().await.into_iter();
        let mut free = HashMap::from_iter(executors.map(|it| (it.id, it.specification.vcores)));
        for job in jobs.values() {
            let graph = job.execution_graph.read().await;
            for task in graph.running_tasks() {
                let taken = graph.task_vcores(task.stage_id, task.task_id).unwrap_or(1);
                free.entry(task.executor_id)
                    .and_modify(|it: &mut u32| *it = it.saturating_sub(taken));
            }
        }
        FreeSlots(free)
    }
}

/// A policy is all that may write the balance. This one does so, and hands out nothing.
#[derive(Debug)]
struct FreeSlots(HashMap<String, u32>);

#[async_trait]
impl DistributionPolicy for FreeSlots {
    async fn bind_tasks(
        &self,
        balances: Vec<&mut AvailableVcores>,
        _: Jobs,
    ) -> datafusion::error::Result<Vec<BoundTask>> {
        for balance in balances {
            balance.vcores = self.0.get(&balance.executor_id).copied().unwrap_or(balance.vcores);
        }
        Ok(Vec::new())
    }

    fn name(&self) -> &str {
        "recount"
    }
}

#[async_trait]
impl ClusterState for Recounted {
    async fn bind_schedulable_tasks(
        &self,
        distribution: TaskDistributionPolicy,
        jobs: Jobs,
        executors: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        let _turn = self.turn.lock().await;
        let free = self.free_slots(&jobs).await;
        // A policy is not shown a balance of zero.
        self.state.unbind_tasks(free.0.keys().map(|id| (id.clone(), 1)).collect()).await?;
        let recount = TaskDistributionPolicy::Custom(Arc::new(free));
        self.state.bind_schedulable_tasks(recount, jobs.clone(), None).await?;
        self.state.bind_schedulable_tasks(distribution, jobs, executors).await
    }

    async fn unbind_tasks(&self, _: Vec<ExecutorSlot>) -> Result<()> {
        Ok(())
    }

    async fn register_executor(
        &self,
        metadata: ExecutorMetadata,
        slots: ExecutorData,
    ) -> Result<()> {
        self.state.register_executor(metadata, slots).await
    }

    async fn save_executor_metadata(&self, metadata: ExecutorMetadata) -> Result<()> {
        self.state.save_executor_metadata(metadata).await
    }

    async fn get_executor_metadata(&self, executor: &str) -> Result<ExecutorMetadata> {
        self.state.get_executor_metadata(executor).await
    }

    async fn registered_executor_metadata(&self) -> Vec<ExecutorMetadata> {
        self.state.registered_executor_metadata().await
    }

    async fn save_executor_heartbeat(&self, heartbeat: ExecutorHeartbeat) -> Result<()> {
        self.state.save_executor_heartbeat(heartbeat).await
    }

    async fn remove_executor(&self, executor: &str) -> Result<()> {
        self.state.remove_executor(executor).await
    }

    fn executor_heartbeats(&self) -> HashMap<String, ExecutorHeartbeat> {
        self.state.executor_heartbeats()
    }

    fn get_executor_heartbeat(&self, executor: &str) -> Option<ExecutorHeartbeat> {
        self.state.get_executor_heartbeat(executor)
    }

    async fn cluster_state_events(&self) -> Result<ClusterStateEventStream> {
        self.state.cluster_state_events().await
    }
}
