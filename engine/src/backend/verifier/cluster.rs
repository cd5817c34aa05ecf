//! The check of a cluster's job, in which many tasks each give a report.
//!
//! A task may have been tried more than once. The evidence holds together only if exactly one
//! attempt of each is reported, and every receiver heard just those attempts.

use std::collections::BTreeMap;

use bytes::Bytes;
use veilql_cryptoboxes::stream::{Purpose, attempt_of};
use veilql_enclave_ops::cluster::{Inflow, Layout, Report, TaskAccount, roll_call};
use veilql_protocol::cluster::{Evidence, Origin, Stage};
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::stage::Account;
use veilql_protocol::{Fault, Id};

use super::{Verified, Verifier, require};

pub(crate) enum Verdict {
    Accepted(Accepted),
    /// By stage, how often a private shuffle's bound must be doubled.
    Overflowed(BTreeMap<u32, u32>),
}

pub(crate) struct Accepted {
    pub verified: Verified,
    /// By executor.
    pub tasks: BTreeMap<u32, u64>,
    pub bytes_shuffled: u64,
}

/// Each stage's tasks, with the executor that ran each.
type Accounts = Vec<Vec<(u32, TaskAccount)>>;

impl Verifier {
    pub fn verify_cluster(self, layout: &Layout, evidence: Evidence) -> Result<Verdict, Fault> {
        let reports = evidence.reports.iter().map(|frame| self.open_report(frame));
        let mut sound = Sound::default();
        let checked = sound.extend(layout, reports.collect::<Result<_, _>>()?);
        let shortfalls = sound.shortfalls();
        if !shortfalls.is_empty() {
            return Ok(Verdict::Overflowed(shortfalls));
        }
        let Sound { stages, roll_calls } = checked.map(|()| sound)?;
        let last = roll_calls.last().ok_or_else(|| Fault::internal("a job has no stage"))?;
        let account = summed(layout, &stages);
        self.check_splits(&account)?;

        let mut inflow = Inflow::new(&self.key, last.0, 1, 0);
        let mut batches = Vec::new();
        for frame in evidence.output {
            batches.extend(inflow.open(&frame)?.into_iter().filter(|batch| batch.num_rows() > 0));
        }
        require(inflow.finish()?.roll_call == last.1, "is of another attempt than the result")?;

        let mut tasks = BTreeMap::new();
        stages.iter().flatten().for_each(|(executor, _)| *tasks.entry(*executor).or_default() += 1);
        let shuffled = stages.iter().rev().skip(1).flatten();
        Ok(Verdict::Accepted(Accepted {
            verified: Verified { schema: layout.schema.clone(), batches: batches.into(), account },
            tasks,
            bytes_shuffled: shuffled.map(|(_, task)| task.bytes_sent).sum(),
        }))
    }

    fn open_report(&self, frame: &Bytes) -> Result<Report, Fault> {
        let attempt = attempt_of(frame).ok_or_else(|| Fault::integrity("a report is cut short"))?;
        from_cbor(&self.key.receiver(Purpose::Report, attempt).close(frame)?)
    }
}

/// The stages whose evidence holds together, up to the first whose does not.
#[derive(Default)]
struct Sound {
    stages: Accounts,
    roll_calls: Vec<(u32, Id)>,
}

impl Sound {
    /// A task that fails leaves later ones without their rows, so stages are checked in order.
    fn extend(&mut self, layout: &Layout, mut reports: Vec<Report>) -> Result<(), Fault> {
        reports.sort_by_key(|report| (report.stage, report.task));
        for (number, stage) in (0..).zip(&layout.stages) {
            let own = Vec::from_iter(reports.extract_if(.., |report| report.stage == number));
            let reported = own.iter().map(|report| report.task);
            require(reported.eq(0..stage.tasks), "is missing for a task, or comes twice")?;
            let mut tasks = Vec::new();
            for Report { executor, task: position, outcome, .. } in own {
                let task = outcome?;
                require(task.layout == layout.fingerprint, "is of another plan than the client's")?;
                let due = self.senders_to(stage, position);
                require(due.eq(&task.heard), "names other senders than those that reported")?;
                tasks.push((executor, task));
            }
            self.roll_calls.push((number, roll_call(tasks.iter().map(|(_, it)| it.attempt))));
            self.stages.push(tasks);
        }
        require(reports.is_empty(), "is of a stage that the job does not have")
    }

    fn senders_to(&self, stage: &Stage, task: u32) -> impl Iterator<Item = &(u32, Id)> {
        stage.inputs.iter().filter_map(move |(origin, delivery)| match origin {
            Origin::Stage(from) => {
                delivery.receiver(task).map(|_| &self.roll_calls[*from as usize])
            }
            Origin::Host(_) => None,
        })
    }

    /// Only whole stages count, or a host could learn who overflowed by withholding other reports.
    fn shortfalls(&self) -> BTreeMap<u32, u32> {
        let most = self.stages.iter().map(|tasks| tasks.iter().map(|(_, it)| it.shortfall).max());
        (0..)
            .zip(most)
            .filter_map(|(stage, most)| Some((stage, most.filter(|&it| it > 0)?)))
            .collect()
    }
}

fn summed(layout: &Layout, stages: &Accounts) -> Account {
    let (mut account, mut spilled) = (Account::default(), BTreeMap::new());
    for (executor, task) in stages.iter().flatten() {
        account.splits.extend_from_slice(&task.splits);
        account.rows_in += task.rows_in;
        let most: &mut u64 = spilled.entry(executor).or_default();
        *most = task.bytes_spilled.max(*most);
    }
    let profile = layout.texts.iter().zip(stages).map(|(text, tasks)| {
        let sum =
            |count: fn(&TaskAccount) -> u64| tasks.iter().map(|(_, it)| count(it)).sum::<u64>();
        let (rows, bytes) = (sum(|it| it.rows_in), sum(|it| it.bytes_sent));
        text.replacen('\n', &format!(", rows_read={rows}, bytes_sent={bytes}\n"), 1)
    });
    Account { bytes_spilled: spilled.values().sum(), profile: Some(profile.collect()), ..account }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::datatypes::Schema;
    use veilql_cryptoboxes::stream::JobKey;
    use veilql_protocol::encoding::to_cbor;
    use veilql_protocol::stage::{SplitAccount, SplitOutcome};

    use super::*;

    fn complaint(alter: impl FnOnce(&mut TaskAccount)) -> String {
        complaint_of(1, alter)
    }

    /// Verifies a job of one task, whose authentic report `alter` has made wrong.
    fn complaint_of(copies: usize, alter: impl FnOnce(&mut TaskAccount)) -> String {
        let (key, id) = (JobKey::generate(), Id([1; 16]));
        let due = veilql_planner::Due { splits: [((0, id), true)].into(), may_stop: false };
        let verifier = Verifier { job: id, key: key.clone(), due, senders: [].into() };
        let layout = Layout {
            stages: vec![Stage { tasks: 1, inputs: Vec::new() }],
            fingerprint: id,
            bounds: Vec::new(),
            texts: Vec::new(),
            schema: Arc::new(Schema::empty()),
        };
        let output = key.shuffle_senders(0, 0, 1).remove(0);
        let mut task = TaskAccount {
            layout: id,
            attempt: output.attempt(),
            heard: Vec::new(),
            splits: vec![SplitAccount {
                scan: 0,
                split: id,
                outcome: SplitOutcome::Read,
                was_opened: true,
                selections: Vec::new(),
            }],
            rows_in: 0,
            bytes_sent: 0,
            bytes_spilled: 0,
            shortfall: 0,
        };
        alter(&mut task);
        let report =
            to_cbor(&Report { executor: 0, stage: 0, task: 0, outcome: Ok(task) }).unwrap();
        let evidence = Evidence {
            reports: vec![key.sender(Purpose::Report).close(&report).into(); copies],
            output: vec![[&[0, 0, 0, 0, 1], &output.close(&[])[..]].concat().into()],
        };
        verifier.verify_cluster(&layout, evidence).err().map(|it| it.message).unwrap_or_default()
    }

    #[test]
    fn a_report_must_be_of_this_plan_these_splits_and_this_result() {
        assert_eq!(complaint(|_| {}), "");
        assert!(complaint(|it| it.layout = Id([2; 16])).ends_with("than the client's"));
        assert!(complaint(|it| it.attempt = Id([2; 16])).ends_with("than the result"));
        assert!(complaint(|it| it.splits.extend_from_within(..)).ends_with("a split twice"));
        assert!(complaint(|it| it.splits.clear()).ends_with("splits of the query"));
        assert!(complaint(|it| it.heard.push((0, it.attempt))).ends_with("that reported"));
    }

    #[test]
    fn each_task_reports_once() {
        for copies in [0, 2] {
            assert!(complaint_of(copies, |_| {}).ends_with("or comes twice"));
        }
    }
}
