//! Ballista joins a job's id, as it came over the network, to the path of its shuffle files. An id
//! such as `../..` would lead out of the executor's folder, so each is checked before Ballista sees it.

use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::execution_plans::{RangeShuffleReaderExec, ShuffleReaderExec};
use ballista_core::serde::decode_protobuf;
use ballista_core::serde::scheduler::Action;
use ballista_executor::execution_engine::{
    DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor,
};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err};
use datafusion::prelude::SessionConfig;
use tonic::Status;
use veilql_dialect::Plan;

fn check(id: &JobId) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if id.as_str().is_empty() || !id.as_str().bytes().all(is_plain) {
        return exec_err!("a job's id has only letters, digits, hyphens and underscores");
    }
    Ok(())
}

/// For a request to fetch a shuffle file.
pub(crate) fn check_fetch(request: &[u8]) -> Result<(), Status> {
    let refused = |why: String| Status::invalid_argument(why);
    let Action::FetchPartition { job_id, .. } =
        decode_protobuf(request).map_err(|error| refused(error.to_string()))?;
    check(&job_id).map_err(|error| refused(error.to_string()))
}

/// Ballista's engine, for tasks that write and read only inside the executor's folder.
pub(crate) struct CheckedEngine;

impl ExecutionEngine for CheckedEngine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Plan,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        check(&job)?;
        plan.apply(|node| {
            let hashed = node.downcast_ref::<ShuffleReaderExec>().map(|it| &it.partition);
            let ranged = node.downcast_ref::<RangeShuffleReaderExec>().map(|it| &it.partition);
            let mut files = hashed.or(ranged).into_iter().flatten().flatten();
            files.try_for_each(|file| check(&file.partition_id.job_id))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        DefaultExecutionEngine::new()
            .create_query_stage_exec(job, stage, task, partitions, plan, folder, config)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;
    use ballista_core::execution_plans::ShuffleWriterExec;
    use ballista_core::serde::protobuf::action::ActionType;
    use ballista_core::serde::protobuf::{self, FetchPartition};
    use datafusion::physical_plan::empty::EmptyExec;
    use prost::Message;

    use super::*;

    #[test]
    fn a_fetch_cannot_read_outside_the_folder() {
        let is_taken = |id: &str| {
            let fetch = FetchPartition { job_id: id.to_owned(), ..FetchPartition::default() };
            let action = protobuf::Action {
                action_type: Some(ActionType::FetchPartition(fetch)),
                ..Default::default()
            };
            check_fetch(&action.encode_to_vec()).is_ok()
        };
        assert_eq!(["Ab3-x", "../..", "/etc"].map(is_taken), [true, false, false]);
    }

    #[test]
    fn a_task_cannot_write_outside_the_folder() {
        let rows = Arc::new(EmptyExec::new(Arc::new(Schema::empty())));
        let plan =
            Arc::new(ShuffleWriterExec::try_new("a".into(), 1, rows, String::new()).unwrap());
        let is_taken = |id: &str| {
            let (plan, config) = (plan.clone(), SessionConfig::new());
            CheckedEngine
                .create_query_stage_exec(id.into(), 1, 0, vec![0], plan, "", &config)
                .is_ok()
        };
        assert_eq!(
            ["Ab3-x", "", "..", "a/../..", "/etc"].map(is_taken),
            [true, false, false, false, false]
        );
    }
}
