//! The client's check of a job's output, after VC3 (Schuster et al., IEEE S&P 2015).
//!
//! Rows exist outside this module only inside a [`Verified`].

mod cluster;

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use veilql_cryptoboxes::stream::{JobKey, Purpose, attempt_of};
use veilql_enclave_ops::job::{Job, Source};
use veilql_planner::Due;
use veilql_protocol::encoding::{from_cbor, from_ipc};
use veilql_protocol::stage::{Account, SplitAccount, SplitOutcome, Summary};
use veilql_protocol::{Fault, Id};

pub(crate) use cluster::{Accepted, Verdict};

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
    pub batches: Vec<RecordBatch>,
    pub account: Account,
}

impl Verifier {
    pub fn new(job: &Job, due: Due) -> Self {
        let senders = job.sources.iter().filter_map(|source| match source {
            Source::Host { input, .. } => Some(*input),
            Source::Sealed { .. } | Source::Shared(_) | Source::Inline(_) => None,
        });
        Self { job: job.id, key: job.key.clone(), due, senders: senders.collect() }
    }

    pub fn verify(self, mut frames: Vec<Bytes>) -> Result<Verified, Fault> {
        let nothing = || Fault::integrity("the host returned no output");
        let last = frames.pop().ok_or_else(nothing)?;
        let mut receiver =
            self.key.receiver(Purpose::Output, attempt_of(&last).ok_or_else(nothing)?);
        let outputs =
            frames.into_iter().map(|frame| receiver.open(&frame)).collect::<Result<Vec<_>, _>>()?;
        let summary: Summary = from_cbor(&receiver.close(&last)?)?;

        require(summary.job == self.job, "is of another job")?;
        let account = summary.outcome?;
        require(account.outputs == outputs.len() as u64, "lists other outputs than came")?;
        self.check_splits(&account)?;
        require(
            account.senders.iter().all(|sender| self.senders.contains(sender)),
            "names a sender that the plan lacks",
        )?;

        let (mut schema, mut batches) = (None, Vec::new());
        for output in outputs {
            let (its_schema, rows) = from_ipc(output.into())?;
            schema = Some(its_schema);
            batches.extend(rows.into_iter().filter(|batch| batch.num_rows() > 0));
        }
        Ok(Verified { schema: schema.ok_or_else(nothing)?, batches, account })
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
        verifier
            .verify(vec![rows.into(), summary.into()])
            .err()
            .map(|fault| fault.message)
            .unwrap_or_default()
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
