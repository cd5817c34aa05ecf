//! The untrusted side: the store, DataFusion's operators on tokens, and [`EnclaveExec`].
//!
//! This crate does not depend on `veilql-cryptoboxes`, so it cannot be handed a key. Its checks
//! catch damaged storage on an honest host; against a dishonest one only the trusted stage's count.

#![forbid(unsafe_code)]

mod admission;
mod code_book;
mod code_exec;
mod coded_table;
mod enclave_exec;
mod join_sides;
mod key_codes;
mod port;
mod selection;
mod selectivity;
mod session;
mod spill;
mod store;
mod token_file;
mod token_scan;

use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::physical_plan::{collect, displayable, execute_stream};
use veilql_exec::{fault_of, plan, raise, session_config};
use veilql_protocol::Fault;
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::host::{Executed, Host, HostPlan, Listed, Output};
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::selection::TokenSplit;
use veilql_protocol::stage::{HostPort, TrustedStage};

pub use enclave_exec::EnclaveExec;
pub use selectivity::estimated_rows;
pub use session::PlanLimits;
pub use spill::SpillFiles;
pub use store::{Store, sync_folder};
use token_scan::{TokenTable, TokenTables};
use veilql_dialect::Plan;

/// A host in this process: the client's own, or a server's.
pub struct LocalHost {
    store: Store,
    limits: Option<PlanLimits>,
    template: SessionState,
}

/// The physical plan that a host would run. Nothing is read or sent.
pub async fn explain(plan: HostPlan, stage: Arc<dyn TrustedStage>) -> Result<String> {
    let host = LocalHost::new(Store::empty(), None).map_err(raise)?;
    let (plan, _) = host.prepare(plan, Bytes::new(), (stage, unused()), &host.store).await?;
    Ok(displayable(plan.as_ref()).indent(false).to_string())
}

impl LocalHost {
    pub fn new(store: Store, limits: Option<PlanLimits>) -> Result<Self, Fault> {
        let template = session::template(limits).map_err(Fault::internal)?;
        Ok(Self { store, limits, template })
    }

    /// For a cluster's executor: serves a job's sealed splits, selections and spills.
    pub fn port(&self) -> Arc<dyn HostPort> {
        Arc::new(port::Port::new(&[], self.store.clone(), unused(), self.template.task_ctx()))
    }

    /// For a cluster's executor: the tokens of the split at `position` in its table.
    pub fn scan_split(
        &self,
        schema: SchemaRef,
        position: u32,
        split: TokenSplit,
    ) -> Result<SendableRecordBatchStream> {
        let table = TokenTable::of_one_split(self.store.clone(), schema.clone(), position, split);
        execute_stream(
            table.read(&self.template, &schema, Arc::default())?,
            self.template.task_ctx(),
        )
    }

    async fn prepare(
        &self,
        plan: HostPlan,
        job: Bytes,
        (stage, output): (Arc<dyn TrustedStage>, Arc<dyn Output>),
        store: &Store,
    ) -> Result<(Plan, SessionState)> {
        let mut state = self.template.clone();
        *state.config_mut() =
            session_config(self.limits.map_or(plan.partitions, |limits| limits.threads));
        let tables = Arc::new(TokenTables::new(store.clone(), plan.tables));
        let mut inputs = Vec::new();
        for input in &plan.inputs {
            if let Some(limits) = self.limits {
                admission::check_depth(input, limits.plan_depth)?;
            }
            let input = plan::decode(input, &state, tables.clone())?;
            admission::check_operators(&input)?;
            inputs.push(plan::prepare(&key_codes::rewrite(input)?, &state).await?);
        }
        Ok((Arc::new(EnclaveExec::new(inputs, job, stage, output, store.clone())), state))
    }
}

#[async_trait]
impl Host for LocalHost {
    async fn newest(&self, least: u64) -> Result<Option<u64>, Fault> {
        self.store.newest(least).await
    }

    async fn list(&self, directory: Directory) -> Result<Vec<Listed>, Fault> {
        self.store.list(directory, None).await
    }

    async fn get(&self, name: ObjectName) -> Result<Option<Bytes>, Fault> {
        self.store.get(name).await
    }

    async fn create(&self, name: ObjectName, bytes: Bytes) -> Result<bool, Fault> {
        self.store.create(name, bytes).await
    }

    async fn delete(&self, name: ObjectName) -> Result<(), Fault> {
        self.store.delete(name).await
    }

    async fn execute(
        &self,
        plan: Bytes,
        job: Bytes,
        stage: Option<Arc<dyn TrustedStage>>,
        output: Arc<dyn Output>,
    ) -> Result<Executed, Fault> {
        let stage =
            stage.ok_or_else(|| Fault::internal("only a server has an enclave of its own"))?;
        let (plan, store) = (from_cbor(&plan)?, self.store.counting());
        let run = async {
            let (plan, state) = self.prepare(plan, job, (stage, output), &store).await?;
            collect(plan, state.task_ctx()).await
        };
        run.await.map_err(|error| fault_of(&error))?;
        Ok(Executed { bytes_fetched: Some(store.bytes_read()) })
    }
}

/// For a job whose frames do not come this way.
fn unused() -> Arc<dyn Output> {
    Arc::new(Mutex::new(Vec::new()))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{ParquetReadOptions, SessionContext};
    use veilql_protocol::encoding::to_cbor;

    use super::*;

    struct Idle;

    #[async_trait]
    impl TrustedStage for Idle {
        async fn run(&self, _: Bytes, _: Arc<dyn HostPort>) -> Result<(), Fault> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_plan_cannot_name_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("outside.parquet");
        let (file, context) = (file.to_str().unwrap(), SessionContext::new());
        let rows = datafusion::dataframe!("x" => [1]).unwrap();
        rows.write_parquet(file, Default::default(), None).await.unwrap();
        let scan = context.read_parquet(file, ParquetReadOptions::new()).await.unwrap();
        let inputs = vec![plan::encode(scan.logical_plan()).unwrap().to_vec().into()];
        let plan = to_cbor(&HostPlan { inputs, tables: Vec::new(), partitions: 1 }).unwrap();

        let host = LocalHost::new(Store::empty(), None).unwrap();
        let fault = host
            .execute(plan.into(), Bytes::new(), Some(Arc::new(Idle)), unused())
            .await
            .unwrap_err();
        assert!(fault.message.contains("its own store's tokens"), "{fault}");

        // Were the plan let through, it would still find no file system.
        let context = SessionContext::new_with_state(host.template);
        let error = context.read_parquet(file, ParquetReadOptions::new()).await.unwrap_err();
        assert!(error.to_string().contains("No suitable object store"), "{error}");
    }
}
