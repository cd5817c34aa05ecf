//! What the client asks of a cluster. The cluster sees all of it, and may answer with anything.
//!
//! A job is cut into stages, and each stage into tasks. Every task sends one sealed stream to each
//! of its stage's receivers, and a sealed report to the client.

use std::any::Any;
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::host::HostPlan;
use crate::stage::{Offer, Owner};
use crate::{Fault, Id};

#[async_trait]
pub trait Cluster: Send + Sync {
    async fn executors(&self) -> Result<Vec<Executor>, Fault>;

    /// Has the executor's enclave invite one job.
    async fn offer(&self, executor: &Executor, owner: Owner, nonce: Id) -> Result<Offer, Fault>;

    /// Gives the executor's enclave a sealed job, which it keeps until the result is dropped.
    async fn admit(&self, executor: &Executor, job: Id, sealed: Bytes) -> Result<Admission, Fault>;

    /// A guess at how many rows each of the plan's inputs has.
    async fn estimates(&self, plan: &HostPlan) -> Result<Vec<Option<u64>>, Fault>;

    /// Runs every task of a job that was admitted under the name `job`.
    async fn run(&self, job: Id, stages: &[Stage], plan: &HostPlan) -> Result<Evidence, Fault>;
}

pub type Admission = Box<dyn Any + Send>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Executor {
    pub address: String,
    /// How many tasks it runs at once.
    pub slots: u32,
}

/// A stage comes after those that it takes rows from. The last has one task, and gives the result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub tasks: u32,
    pub inputs: Vec<(Origin, Delivery)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// An earlier stage, which feeds no other.
    Stage(u32),
    /// One of the [`HostPlan`]'s inputs.
    Host(u32),
}

/// Which of a stage's tasks get an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    /// There is one receiver, and every task gets all that is sent to it.
    Everyone,
    /// Each of these tasks is a receiver.
    Each(Range<u32>),
}

impl Delivery {
    pub fn receivers(&self) -> u32 {
        match self {
            Self::Everyone => 1,
            Self::Each(tasks) => tasks.end - tasks.start,
        }
    }

    /// The receiver that `task` is, if it gets anything.
    pub fn receiver(&self, task: u32) -> Option<u32> {
        match self {
            Self::Everyone => Some(0),
            Self::Each(tasks) => tasks.contains(&task).then(|| task - tasks.start),
        }
    }
}

/// The host's request that the enclave run a task.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    /// Names this attempt in the enclave's requests.
    pub handle: u64,
    pub stage: u32,
    pub task: u32,
}

/// All that comes back from a job, still sealed.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub reports: Vec<Bytes>,
    /// The last stage's stream.
    pub output: Vec<Bytes>,
}
