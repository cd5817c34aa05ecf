//! The client's check of a job's output, after VC3 (Schuster et al., IEEE S&P 2015).
//!
//! Rows exist outside this module only inside a [`Verified`].

mod cluster;

use std::collections::BTreeSet;
use std::sync::Mutex;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use veilql_cryptoboxes::stream::{JobKey, Purpose, Receiver, attempt_of};
use veilql_enclave_ops::job::{Job, Source};
use veilql_planner::Due;
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::host::Output;
use veilql_protocol::stage::{Account, SplitAccount, SplitOutcome, Summary};
use veilql_protocol::{Fault, Id, lock};

pub(crate) use cluster::{Accepted, Verdict};

use crate::error::OrError;
use crate::spool::{Batches, Spooler};
use crate::{Error, Result};

/// What the client remembers of a job that it has sent.
pub(crate) struct Verifier {
    job: Id,
    key: JobKey,
    due: Due,
    senders: BTreeSet<u32>,
}

/// Output that has passed every check.
#[non_exhaustive]
pub(crate) struct Verified {
    pub schema: SchemaRef,
    pub batches: Batches,
    pub account: Account,
}

/// Opens a job's frames as they come, and sets their rows aside. Only [`Verifier::verify`] gives them up.
pub(crate) struct Unverified {
    key: JobKey,
    state: Mutex<Received>,
}

struct Received {
    receiver: Option<Receiver>,
    /// It is the summary, unless another follows.
    last: Option<Bytes>,
    schema: Option<SchemaRef>,
    rows: Spooler,
    outputs: u64,
    bytes: u64,
    failure: Option<Error>,
}

#[async_trait]
impl Output for Unverified {
    async fn emit(&self, frame: Bytes) -> Result<(), Fault> {
        let mut state = lock(&self.state);
        if state.failure.is_none() {
            state.failure = state.take(&self.key, frame).err();
        }
        let refused = |_: &Error| Err(Fault::unavailable("the client has refused the output"));
        state.failure.as_ref().map_or(Ok(()), refused)
    }
}

impl Unverified {
    pub fn bytes(&self) -> u64 {
        lock(&self.state).bytes
    }

    /// Why a frame was refused, which is more than the host can say.
    pub fn failure(&self) -> Result<()> {
        lock(&self.state).failure.clone().map_or(Ok(()), Err)
    }
}

impl Received {
    fn take(&mut self, key: &JobKey, frame: Bytes) -> Result<()> {
        let attempt = attempt_of(&frame).ok_or_else(nothing)?;
        let receiver = self.receiver.get_or_insert_with(|| key.receiver(Purpose::Output, attempt));
        self.bytes += frame.len() as u64;
        if let Some(rows) = self.last.replace(frame) {
            self.schema = Some(self.rows.push_encoded(receiver.open(&rows).or_error()?.into())?);
            self.outputs += 1;
        }
        Ok(())
    }
}

fn nothing() -> Error {
    Error::integrity("the host returned no output")
}

impl Verifier {
    pub fn new(job: &Job, due: Due) -> Self {
        let senders = job.sources.iter().filter_map(|source| match source {
            Source::Host { input, .. } => Some(*input),
            Source::Sealed { .. } | Source::Shared(_) | Source::Inline(_) => None,
        });
        Self { job: job.id, key: job.key.clone(), due, senders: senders.collect() }
    }

    /// It holds up to `memory_bytes` of rows, and beyond that keeps them all in a file.
    pub fn output(&self, memory_bytes: u64) -> Unverified {
        let (receiver, last, schema, outputs, bytes, failure) = Default::default();
        let rows = Spooler::new(memory_bytes);
        let state = Received { receiver, last, schema, rows, outputs, bytes, failure }.into();
        Unverified { key: self.key.clone(), state }
    }

    pub fn verify(self, output: &Unverified) -> Result<Verified> {
        output.failure()?;
        let mut output = lock(&output.state);
        let (receiver, last) =
            output.receiver.take().zip(output.last.take()).ok_or_else(nothing)?;
        let account =
            self.account(&receiver.close(&last).or_error()?, output.outputs).or_error()?;
        let schema = output.schema.take().ok_or_else(nothing)?;
        Ok(Verified { schema, batches: output.rows.finish(), account })
    }

    fn account(&self, summary: &[u8], outputs: u64) -> Result<Account, Fault> {
        let summary: Summary = from_cbor(summary)?;
        require(summary.job == self.job, "is of another job")?;
        let account = summary.outcome?;
        require(account.outputs == outputs, "lists other outputs than came")?;
        self.check_splits(&account)?;
        require(
            account.senders.iter().all(|sender| self.senders.contains(sender)),
            "names a sender that the plan lacks",
        )?;
        Ok(account)
    }

    fn check_splits(&self, account: &Account) -> Result<(), Fault> {
        let accounted: BTreeSet<_> =
            account.splits.iter().map(|split| (split.scan, split.split)).collect();
        require(accounted.len() == account.splits.len(), "counts a split twice")?;
        let is_all = accounted.iter().eq(self.due.splits.keys());
        require(is_all, "does not account for the splits of the query")?;
        let is_skipped = |split: &&SplitAccount| {
            let was_stopped = self.due.may_stop && split.outcome == SplitOutcome::Abandoned;
            !split.was_opened && !was_stopped
        };
        let mut skipped = account.splits.iter().filter(is_skipped);
        let may_skip = skipped.all(|it| self.due.splits.get(&(it.scan, it.split)) == Some(&false));
        require(may_skip, "has skipped a split that nothing rules out")
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault::integrity(format!("the trusted stage's summary {otherwise}")))
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;
    use veilql_protocol::encoding::{to_cbor, to_ipc};

    use super::*;

    /// Verifies an authentic summary that `alter` has made wrong, and returns the complaint.
    fn complaint(alter: impl FnOnce(&mut Id, &mut Account)) -> String {
        let (key, mut job) = (JobKey::generate(), Id([0; 16]));
        let splits = [(0, Id([1; 16])), (0, Id([2; 16])), (1, Id([1; 16]))];
        let due = Due { splits: splits.map(|split| (split, split.0 == 0)).into(), may_stop: false };
        let verifier = Verifier { job, key: key.clone(), due, senders: [0].into() };
        let splits = splits
            .map(|(scan, split)| SplitAccount {
                scan,
                split,
                outcome: SplitOutcome::Read,
                was_opened: true,
                selections: Vec::new(),
            })
            .to_vec();
        let mut account = Account { outputs: 1, splits, senders: vec![0], ..Account::default() };
        alter(&mut job, &mut account);

        let mut sender = key.sender(Purpose::Output);
        let rows = sender.seal(&to_ipc(&Schema::empty(), &[]).unwrap());
        let summary = sender.close(&to_cbor(&Summary { job, outcome: Ok(account) }).unwrap());
        let output = verifier.output(u64::MAX);
        [rows, summary]
            .into_iter()
            .for_each(|it| lock(&output.state).take(&key, it.into()).unwrap());
        verifier.verify(&output).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_summary_must_account_for_exactly_the_job() {
        assert_eq!(complaint(|_, _| {}), "");
        assert!(complaint(|job, _| *job = Id([9; 16])).ends_with("another job"));
        assert!(complaint(|_, account| account.outputs = 2).ends_with("other outputs than came"));
        assert!(
            complaint(|_, account| account.splits.push(account.splits[0].clone()))
                .ends_with("twice")
        );
        assert!(complaint(|_, account| _ = account.splits.pop()).ends_with("splits of the query"));
        assert!(
            complaint(|_, account| account.splits[2].scan = 2).ends_with("splits of the query")
        );
        assert_eq!(complaint(|_, account| account.splits[2].was_opened = false), "");
        for outcome in [SplitOutcome::Pruned, SplitOutcome::Abandoned] {
            let skip = |_: &mut Id, account: &mut Account| {
                (account.splits[1].outcome, account.splits[1].was_opened) = (outcome, false);
            };
            assert!(complaint(skip).ends_with("nothing rules out"));
        }
        assert!(complaint(|_, account| account.senders.push(1)).ends_with("the plan lacks"));
    }
}
