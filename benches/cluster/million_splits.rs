//! A plan over a million splits. The manifest is real, but the splits are thrown away as they are
//! written, and so the job is never run.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;
use veilql::{Database, Options};
use veilql_protocol::host::{Executed, Host, Listed, Output};
use veilql_protocol::name::{Directory, ObjectName};
use veilql_protocol::stage::TrustedStage;
use veilql_protocol::{Fault, lock};

use crate::client_costs::Watched;

const SPLITS: u32 = 1_000_000;

pub async fn plan(store: &Path, local: Options, emulated: Options, scheduler: &str) {
    let local = local.split_rows(1).wrap_host(|host| Arc::new(WithoutSplits(host)));
    let table =
        format!("CREATE TABLE huge AS SELECT v AS k, v AS a, v AS b FROM range({SPLITS}) r(v)");
    Database::open(store, &local).await.unwrap().sql(&table).await.unwrap();

    let (watched, start) = (Watched::at(scheduler, false), Instant::now());
    let database = Database::open(store, &emulated.own_cluster(watched.clone())).await.unwrap();
    database.sql("SET veilql.shuffle = 'ordinary'").await.unwrap();
    let (opened, start) = (start.elapsed(), Instant::now());
    database.sql("SELECT sum(a), sum(b) FROM huge GROUP BY k % 10").await.unwrap_err();
    let seen = *lock(&watched.seen);
    println!(
        "\n{SPLITS} splits: the client opens the database in {opened:.1?}, and submits a job of {} B in {:.1?}.",
        seen.job_bytes,
        seen.submitted.unwrap() - start
    );
}

struct WithoutSplits(Arc<dyn Host>);

#[async_trait]
impl Host for WithoutSplits {
    async fn newest(&self, least: u64) -> Result<Option<u64>, Fault> {
        self.0.newest(least).await
    }

    async fn list(&self, directory: Directory) -> Result<Vec<Listed>, Fault> {
        self.0.list(directory).await
    }

    async fn get(&self, name: ObjectName) -> Result<Option<Bytes>, Fault> {
        self.0.get(name).await
    }

    async fn create(&self, name: ObjectName, bytes: Bytes) -> Result<bool, Fault> {
        if let ObjectName::Sealed(_) = name { Ok(true) } else { self.0.create(name, bytes).await }
    }

    async fn delete(&self, name: ObjectName) -> Result<(), Fault> {
        self.0.delete(name).await
    }

    async fn execute(
        &self,
        plan: Bytes,
        job: Bytes,
        stage: Option<Arc<dyn TrustedStage>>,
        output: Arc<dyn Output>,
    ) -> Result<Executed, Fault> {
        self.0.execute(plan, job, stage, output).await
    }
}
