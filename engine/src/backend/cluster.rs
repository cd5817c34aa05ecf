//! Runs a job on a cluster: attests each enclave, hands it the job, and checks what comes back.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::SessionState;
use futures::future::join_all;
use veilql_cryptoboxes::handover::OwnerKey;
use veilql_cryptoboxes::random_id;
use veilql_cryptoboxes::stream::JobKey;
use veilql_enclave_ops::cluster::Layout;
use veilql_enclave_ops::job::{Assignment, Job, Padding, PartedTable};
use veilql_planner::{Assembled, Placed};
use veilql_protocol::cluster::{Cluster, Executor};
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::lock;
use zeroize::Zeroizing;

use super::Request;
use super::key_release::{Invitation, KeyRelease};
use super::verifier::{Accepted, Verdict, Verified, Verifier};
use crate::error::OrError;
use crate::{ClusterWork, Error, ErrorKind, ExecutorWork, Receipt, Result};

/// After a lost executor or evidence that does not hold together.
const MOST_RERUNS: u32 = 2;
const MOST_RERUNS_FOR_SKEW: u32 = 32;
/// The scheduler says how many slots there are, and may lie.
const MOST_PARTITIONS: u32 = 4096;
const SPLITS_PER_TASK: usize = 16;
/// Each pair of tasks has a stream, so their cost grows with the square of the tasks.
const MOST_TASKS_PER_SLOT: u32 = 4;
const MOST_REMEMBERED_PLANS: usize = 1024;

#[derive(Clone, Copy)]
pub(crate) enum Shuffle {
    Ordinary,
    /// Padded for aggregates of so many groups.
    Private {
        groups: u64,
    },
}

pub(super) struct OnCluster {
    cluster: Arc<dyn Cluster>,
    key_release: KeyRelease,
    template: SessionState,
    /// By the hash of a plan and its expected groups, so that a query overflows only the first time.
    doublings: Mutex<HashMap<u64, BTreeMap<u32, u32>>>,
    hasher: RandomState,
}

impl OnCluster {
    pub fn new(cluster: Arc<dyn Cluster>, key_release: KeyRelease) -> Self {
        let (template, hasher) = (veilql_exec::session_template(), RandomState::new());
        Self { cluster, key_release, template, doublings: Mutex::default(), hasher }
    }

    /// How the job would be cut up. The scheduler is asked only for its executors.
    pub async fn stages(&self, request: &Request<'_>, placed: &Placed) -> Result<String> {
        let mut assembled = request.assemble(placed).await?;
        let padding = self.padding(&assembled.job, request.shuffle);
        self.divide(&mut assembled, padding).await?;
        Ok(Layout::of(assembled.job, &self.template).await.or_error()?.texts.concat())
    }

    /// Adds what the cluster did to `receipt`.
    pub async fn run_job(
        &self,
        request: &Request<'_>,
        mut assembled: Assembled,
        mut receipt: Receipt,
    ) -> Result<(Verified, Receipt)> {
        let (key, mut padding) =
            (request.owner_key(), self.padding(&assembled.job, request.shuffle));
        let mut work = ClusterWork { private_shuffle: padding.is_some(), ..ClusterWork::default() };
        loop {
            let executors = self.divide(&mut assembled, padding.clone()).await?;
            // An enclave that is refused ends the statement: another try would only hide it.
            let invited = self.invite(executors, &key).await?;
            let mut shares = Vec::from_iter(invited.iter().map(share_of));
            let outcome = self.attempt(&mut assembled, invited, &mut receipt).await;
            if let Ok(Verdict::Accepted(Accepted { tasks, .. })) = &outcome {
                (0..)
                    .zip(&mut shares)
                    .for_each(|(number, it)| it.tasks = tasks.get(&number).copied().unwrap_or(0));
            }
            work.add(&ClusterWork { executors: shares, ..ClusterWork::default() });

            match outcome {
                Ok(Verdict::Accepted(Accepted { verified, bytes_shuffled, .. })) => {
                    let receipt = receipt.with_work(&ClusterWork { bytes_shuffled, ..work });
                    let receipt = receipt.counting(&verified.account);
                    return Ok((verified, receipt));
                }
                Ok(Verdict::Overflowed(_)) if work.reruns_for_skew == MOST_RERUNS_FOR_SKEW => {
                    return Err(Error::invalid(
                        "the private shuffle found no bounds that hold this query's rows",
                    ));
                }
                Ok(Verdict::Overflowed(shortfalls)) => {
                    let unpadded = || Error::internal("an ordinary shuffle overflowed");
                    let padding = padding.as_mut().ok_or_else(unpadded)?;
                    for (stage, more) in shortfalls {
                        *padding.doublings.entry(stage).or_default() += more;
                    }
                    self.remember(&assembled.job, padding);
                    work.reruns_for_skew += 1;
                }
                Err(error)
                    if !matches!(error.kind(), ErrorKind::Integrity | ErrorKind::Unavailable) =>
                {
                    return Err(error);
                }
                Err(error) if work.reruns == MOST_RERUNS => {
                    return Err(error.within(format!("the job failed {} times", MOST_RERUNS + 1)));
                }
                Err(_) => work.reruns += 1,
            }
        }
    }

    /// Fits the job to the executors that there are now, under a fresh id and key.
    async fn divide(
        &self,
        Assembled { job, host, .. }: &mut Assembled,
        padding: Option<Padding>,
    ) -> Result<Vec<Executor>> {
        let executors = self.cluster.executors().await.or_error()?;
        if executors.is_empty() {
            return Err(Error::new(ErrorKind::Unavailable, "the cluster has no executor"));
        }
        let slots = executors.iter().fold(0_u32, |slots, it| slots.saturating_add(it.slots));
        let parted = job.parted.values().map(PartedTable::splits);
        let splits = job.tables.iter().map(Vec::len).chain(parted).max().unwrap_or(0);
        let wanted = u32::try_from(splits.div_ceil(SPLITS_PER_TASK)).unwrap_or(u32::MAX);
        // A private shuffle's task holds all its rows, so it must stay small.
        let most =
            if padding.is_some() { wanted } else { slots.saturating_mul(MOST_TASKS_PER_SLOT) };
        let partitions = slots.max(wanted.min(most)).clamp(1, MOST_PARTITIONS);
        (job.settings.partitions, host.partitions) = (partitions, partitions);

        let estimates = self.cluster.estimates(host).await.or_error()?;
        job.assignment = Some(Assignment { executor: 0, estimates, padding });
        (job.id, job.key) = (random_id(), JobKey::generate());
        Ok(executors)
    }

    /// Leaves out those that do not answer, which the scheduler will soon take for dead.
    async fn invite(
        &self,
        executors: Vec<Executor>,
        key: &OwnerKey,
    ) -> Result<Vec<(Executor, Invitation)>> {
        let invitations = join_all(executors.iter().map(|executor| {
            self.key_release.invitation(key.clone(), move |owner, nonce| async move {
                Ok((self.cluster.offer(executor, owner, nonce).await.or_error()?, None))
            })
        }));
        let (invitations, mut invited, mut silence) = (invitations.await, Vec::new(), None);
        for (executor, invitation) in executors.into_iter().zip(invitations) {
            match invitation {
                Ok(invitation) => invited.push((executor, invitation)),
                Err(error) if error.kind() == ErrorKind::Unavailable => silence = Some(error),
                Err(error) => {
                    return Err(error.within(format!("the executor at {}", executor.address)));
                }
            }
        }
        silence.filter(|_| invited.is_empty()).map_or(Ok(invited), Err)
    }

    async fn attempt(
        &self,
        Assembled { job, host, due, .. }: &mut Assembled,
        invited: Vec<(Executor, Invitation)>,
        receipt: &mut Receipt,
    ) -> Result<Verdict> {
        let (id, mut admissions, mut opened) = (job.id, Vec::new(), Zeroizing::default());
        for (number, (executor, invitation)) in (0..).zip(invited) {
            job.assignment.get_or_insert_default().executor = number;
            opened = Zeroizing::new(to_cbor(job).or_error()?);
            let (sealed, cluster) =
                (invitation.recipient.seal(&opened).or_error()?, self.cluster.clone());
            admissions.push(SpawnedTask::spawn(async move {
                cluster.admit(&executor, id, sealed.into()).await
            }));
        }
        let layout = Layout::of(from_cbor(&opened).or_error()?, &self.template).await.or_error()?;
        let mut admitted = Vec::new();
        for admission in admissions {
            admitted.push(admission.await.map_err(Error::unexpected)?.or_error()?);
        }

        let evidence = self.cluster.run(id, &layout.stages, host).await.or_error()?;
        drop(admitted);
        let frames = evidence.reports.iter().chain(&evidence.output);
        receipt.bytes_to_client += frames.map(|frame| frame.len() as u64).sum::<u64>();
        Verifier::new(job, due.clone()).verify_cluster(&layout, evidence).or_error()
    }

    fn padding(&self, job: &Job, shuffle: Shuffle) -> Option<Padding> {
        let Shuffle::Private { groups } = shuffle else { return None };
        let doublings =
            lock(&self.doublings).get(&self.hasher.hash_one((&job.plan, groups))).cloned();
        Some(Padding { groups, doublings: doublings.unwrap_or_default() })
    }

    fn remember(&self, job: &Job, Padding { groups, doublings }: &Padding) {
        let mut remembered = lock(&self.doublings);
        if remembered.len() == MOST_REMEMBERED_PLANS {
            remembered.clear();
        }
        remembered.insert(self.hasher.hash_one((&job.plan, groups)), doublings.clone());
    }
}

fn share_of((executor, invitation): &(Executor, Invitation)) -> ExecutorWork {
    ExecutorWork {
        address: executor.address.clone(),
        measurement: invitation.measurement.map(hex::encode),
        attestation: invitation.attestation.clone(),
        tasks: 0,
    }
}
