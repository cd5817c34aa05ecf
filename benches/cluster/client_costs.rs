//! What a job costs the client, as its splits and tasks grow.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Instant, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use veilql::{Database, Options};
use veilql_cluster::Ballista;
use veilql_cryptoboxes::attestation::{Appraiser, Policy};
use veilql_protocol::cluster::{Admission, Cluster, Evidence, Executor, Stage};
use veilql_protocol::host::HostPlan;
use veilql_protocol::stage::{Offer, Owner};
use veilql_protocol::{Fault, Id, lock};

use crate::median;
use crate::sample::{REPORT_DATA, THEN, policy_that_accepts, sample};

const RUNS: usize = 5;

pub async fn of_jobs(store: &Path, local: Options, emulated: Options, scheduler: &str) {
    let local = Database::open(store, &local.split_rows(1)).await.unwrap();
    let watched = Watched::at(scheduler, true);
    let database = Database::open(store, &emulated.own_cluster(watched.clone())).await.unwrap();
    database.sql("SET veilql.shuffle = 'ordinary'").await.unwrap();
    println!(
        "\n| Splits | Tasks | Job | Before it is submitted | Reports | Their check | Whole query |"
    );
    println!("|---|---|---|---|---|---|---|");
    for splits in [64, 512, 4096] {
        let table = format!(
            "CREATE TABLE t{splits} AS SELECT v AS k, v AS a, v AS b FROM range({splits}) r(v)"
        );
        local.sql(&table).await.unwrap();
        let mut seconds = [(); 3].map(|()| Vec::new());
        for _ in 0..RUNS {
            let start = Instant::now();
            database
                .sql(&format!("SELECT sum(a), sum(b) FROM t{splits} GROUP BY k % 10"))
                .await
                .unwrap();
            let (end, seen) = (Instant::now(), *lock(&watched.seen));
            let spans =
                [seen.submitted.unwrap() - start, end - seen.answered.unwrap(), end - start];
            seconds.iter_mut().zip(spans).for_each(|(all, span)| all.push(span.as_secs_f64()));
        }
        let [before, check, whole] = seconds.map(|all| median(all) * 1e3);
        let Seen { job_bytes, tasks, report_bytes, .. } = *lock(&watched.seen);
        println!(
            "| {splits} | {tasks} | {job_bytes} B | {before:.1} ms | {report_bytes} B | {check:.1} ms | {whole:.0} ms |"
        );
    }
}

pub fn of_a_quote() {
    let quote = sample();
    let policy = Policy::parse(policy_that_accepts(&quote).to_string().as_bytes()).unwrap();
    let (appraiser, data) =
        (Appraiser::new(policy.for_this_machine()), quote.bytes[REPORT_DATA].try_into().unwrap());
    let seconds = (0..101).map(|_| {
        let start = Instant::now();
        appraiser.appraise(&quote, &data, false, UNIX_EPOCH + THEN).unwrap();
        start.elapsed().as_secs_f64()
    });
    let (milliseconds, bytes) =
        (median(seconds.collect()) * 1e3, quote.bytes.len() + quote.collateral.len());
    println!(
        "\nA recorded quote with its collateral is {bytes} bytes, and is checked in {milliseconds:.2} ms."
    );
}

pub struct Watched {
    cluster: Ballista,
    runs_jobs: bool,
    pub seen: Mutex<Seen>,
}

impl Watched {
    pub fn at(scheduler: &str, runs_jobs: bool) -> Arc<Self> {
        Arc::new(Self {
            cluster: Ballista::at(
                scheduler,
                Options::new().token(crate::TOKEN).credentials().unwrap(),
            )
            .unwrap(),
            runs_jobs,
            seen: Mutex::default(),
        })
    }
}

/// Of the last job.
#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub job_bytes: usize,
    tasks: usize,
    report_bytes: usize,
    pub submitted: Option<Instant>,
    answered: Option<Instant>,
}

#[async_trait]
impl Cluster for Watched {
    async fn executors(&self) -> Result<Vec<Executor>, Fault> {
        self.cluster.executors().await
    }

    async fn offer(&self, executor: &Executor, owner: Owner, nonce: Id) -> Result<Offer, Fault> {
        self.cluster.offer(executor, owner, nonce).await
    }

    async fn admit(&self, executor: &Executor, job: Id, sealed: Bytes) -> Result<Admission, Fault> {
        lock(&self.seen).job_bytes = sealed.len();
        self.cluster.admit(executor, job, sealed).await
    }

    async fn estimates(&self, plan: &HostPlan) -> Result<Vec<Option<u64>>, Fault> {
        self.cluster.estimates(plan).await
    }

    async fn run(&self, job: Id, stages: &[Stage], plan: &HostPlan) -> Result<Evidence, Fault> {
        lock(&self.seen).submitted = Some(Instant::now());
        if !self.runs_jobs {
            return Err(Fault::internal("the job is not run"));
        }
        let evidence = self.cluster.run(job, stages, plan).await?;
        let mut seen = lock(&self.seen);
        seen.answered = Some(Instant::now());
        seen.tasks = evidence.reports.len();
        seen.report_bytes = evidence.reports.iter().map(Bytes::len).sum();
        Ok(evidence)
    }
}
