//! A cluster that the test plays itself, around two emulated enclaves. It runs no host operators.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use veilql::{Database, Options, Placement};
use veilql_cluster::Resident;
use veilql_edp_runner::{Isolation, Supervisor};
use veilql_host::{LocalHost, Store};
use veilql_protocol::cluster::{Admission, Cluster, Evidence, Executor, Origin, Stage};
use veilql_protocol::host::HostPlan;
use veilql_protocol::stage::{HostPort, Offer, Owner, Request};
use veilql_protocol::{Fault, Id, lock};

use super::{BINARY, IMAGE, Scratch};

/// All that one attempt at a task gave the host.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// With the receiver of each.
    pub frames: Vec<(u32, Bytes)>,
    pub report: Bytes,
}

/// A job as the host saw it.
#[derive(Clone, Debug)]
pub struct Run {
    pub job: Id,
    pub job_bytes: Vec<usize>,
    /// By stage.
    pub attempts: Vec<Vec<Attempt>>,
}

/// Changes what the first stage's tasks gave. It also has another attempt at each, to draw on.
type Cheat = Box<dyn FnMut(&mut Vec<Attempt>, Vec<Attempt>) + Send>;

pub struct PlayedCluster {
    host: LocalHost,
    enclaves: [Supervisor; 2],
    residents: Mutex<Vec<(Arc<Resident>, usize)>>,
    cheat: Mutex<Option<Cheat>>,
    runs: Mutex<Vec<Run>>,
}

impl PlayedCluster {
    /// Over the scratch folder's database, in four partitions.
    pub async fn open(scratch: &Scratch) -> (Database, Arc<Self>) {
        Self::open_with(scratch, |options| options).await
    }

    pub async fn open_with(
        scratch: &Scratch,
        change: impl FnOnce(Options) -> Options,
    ) -> (Database, Arc<Self>) {
        let enclave =
            || Supervisor::new(BINARY.into(), IMAGE.clone(), 1, Isolation::Emulated).unwrap();
        let cluster = Arc::new(Self {
            host: LocalHost::new(Store::folder(&scratch.store()).unwrap(), None).unwrap(),
            enclaves: [enclave(), enclave()],
            residents: Mutex::default(),
            cheat: Mutex::default(),
            runs: Mutex::default(),
        });
        let options = change(scratch.options(Placement::Emulated).danger_trust_emulated());
        (
            Database::open(scratch.store(), &options.own_cluster(cluster.clone())).await.unwrap(),
            cluster,
        )
    }

    pub fn cheat(&self, cheat: impl FnMut(&mut Vec<Attempt>, Vec<Attempt>) + Send + 'static) {
        *lock(&self.cheat) = Some(Box::new(cheat));
    }

    /// Those since it was last asked.
    pub fn runs(&self) -> Vec<Run> {
        std::mem::take(&mut lock(&self.runs))
    }

    fn enclave(&self, executor: &Executor) -> &Supervisor {
        &self.enclaves[executor.address.parse::<usize>().unwrap()]
    }
}

#[async_trait]
impl Cluster for PlayedCluster {
    async fn executors(&self) -> Result<Vec<Executor>, Fault> {
        Ok(["0", "1"].map(|address| Executor { address: address.into(), slots: 2 }).into())
    }

    async fn offer(&self, executor: &Executor, owner: Owner, nonce: Id) -> Result<Offer, Fault> {
        Ok(self.enclave(executor).offer(owner, nonce).await?.0)
    }

    async fn admit(&self, executor: &Executor, _: Id, sealed: Bytes) -> Result<Admission, Fault> {
        let (enclave, bytes) = (self.enclave(executor).enclave_for(&sealed)?, sealed.len());
        let resident = Resident::admit(enclave, sealed, self.host.port()).await?;
        lock(&self.residents).push((Arc::new(resident), bytes));
        Ok(Box::new(()))
    }

    async fn estimates(&self, plan: &HostPlan) -> Result<Vec<Option<u64>>, Fault> {
        assert!(plan.inputs.is_empty());
        Ok(Vec::new())
    }

    async fn run(&self, job: Id, stages: &[Stage], _: &HostPlan) -> Result<Evidence, Fault> {
        let (residents, job_bytes): (Vec<_>, _) =
            std::mem::take(&mut *lock(&self.residents)).into_iter().unzip();
        let mut attempts = Vec::new();
        for (number, stage) in (0..).zip(stages) {
            let mut tasks = run_stage(&residents, number, stage, &attempts).await?;
            if number == 0 && lock(&self.cheat).is_some() {
                let again = run_stage(&residents, number, stage, &attempts).await?;
                lock(&self.cheat).as_mut().unwrap()(&mut tasks, again);
            }
            attempts.push(tasks);
        }
        let reports = attempts.iter().flatten().map(|it| it.report.clone());
        let output = attempts.last().unwrap()[0].frames.iter().map(|(_, frame)| frame.clone());
        let evidence = Evidence {
            reports: reports.filter(|it| !it.is_empty()).collect(),
            output: output.collect(),
        };
        lock(&self.runs).push(Run { job, job_bytes, attempts });
        Ok(evidence)
    }
}

async fn run_stage(
    residents: &[Arc<Resident>],
    number: u32,
    stage: &Stage,
    earlier: &[Vec<Attempt>],
) -> Result<Vec<Attempt>, Fault> {
    let mut attempts = Vec::new();
    for (task, resident) in (0..stage.tasks).zip(residents.iter().cycle()) {
        let mut inbox = HashMap::new();
        for (origin, delivery) in &stage.inputs {
            let Origin::Stage(from) = *origin else { unreachable!() };
            let sent = earlier[from as usize].iter().flat_map(|attempt| &attempt.frames);
            let own = sent.filter(|(receiver, _)| delivery.receiver(task) == Some(*receiver));
            inbox.insert(from, own.map(|(_, frame)| frame.clone()).collect());
        }
        let port = Arc::new(Mailbox { inbox: Mutex::new(inbox), sent: Mutex::default() });
        let report = resident.run(number, task, port.clone()).await?;
        attempts.push(Attempt { frames: std::mem::take(&mut lock(&port.sent)), report });
    }
    Ok(attempts)
}

struct Mailbox {
    inbox: Mutex<HashMap<u32, VecDeque<Bytes>>>,
    sent: Mutex<Vec<(u32, Bytes)>>,
}

#[async_trait]
impl HostPort for Mailbox {
    async fn call(&self, request: Request, frame: Bytes) -> Result<Bytes, Fault> {
        Ok(match request {
            Request::Receive { stage } => {
                lock(&self.inbox).get_mut(&stage).unwrap().pop_front().unwrap_or_default()
            }
            Request::Send { receiver } => {
                lock(&self.sent).push((receiver, frame));
                Bytes::new()
            }
            other => panic!("a task asked for {other:?}"),
        })
    }
}
