//! Runs the tasks of one job, as the host asks for them.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::runtime::JoinSet;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::{execute_stream, replace_children_if_necessary};
use futures::TryStreamExt;
use veilql_cryptoboxes::stream::{JobKey, Purpose};
use veilql_dialect::Plan;
use veilql_exec::raise;
use veilql_protocol::cluster::{Origin, Ticket};
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::layout::index;
use veilql_protocol::stage::{HostPort, Request};
use veilql_protocol::{Fault, lock};

use super::cut::Fragment;
use super::outflow::{Outflow, Pace};
use super::receive_exec::{Feed, ReceiveExec};
use super::{Heard, Inflow, Layout, Report, TaskAccount};
use crate::cache::Cache;
use crate::host_input::HostInputExec;
use crate::host_link::HostLink;
use crate::job::{Assignment, Job, Settings};
use crate::scan::{Scanned, SealedScanExec, SplitRead};
use crate::scan_monitor::ScanMonitors;
use crate::session::Planned;
use crate::task::{caught, too_large};

/// A host may retry a task, but may not watch it run again and again.
const MAX_ATTEMPTS: u32 = 4;
/// A report is padded to these, so that its counts do not show in its size.
const REPORT_BYTES: usize = 512;
const REPORT_BYTES_PER_ENTRY: usize = 160;

/// Serves until the host ends the job. Whatever goes wrong is told only in a task's report.
pub(crate) async fn serve(
    job: Job,
    assignment: Assignment,
    port: Arc<dyn HostPort>,
    template: &SessionState,
    cache: &Arc<Cache>,
) -> Result<(), Fault> {
    let (key, settings, host) =
        (job.key.clone(), job.settings, Arc::new(HostLink::new(port.clone())));
    let worker = caught(async {
        let planned = Planned::new(job, &host, template, cache).await?;
        let (layout, fragments) =
            Layout::cut(&planned, assignment.padding.as_ref(), settings.memory_bytes)?;
        Ok(Arc::new(Worker {
            key: key.clone(),
            settings,
            is_private: assignment.padding.is_some(),
            host: host.clone(),
            planned,
            layout,
            fragments,
        }))
    })
    .await;

    let (mut running, mut attempts) = (JoinSet::new(), HashMap::new());
    loop {
        let ticket: Ticket = from_cbor(&port.call(Request::NextTask, Bytes::new()).await?)?;
        let Ticket { handle, stage, task } = ticket;
        let attempt = attempts.entry((stage, task)).and_modify(|count| *count += 1).or_insert(1);
        let fragment = worker.as_ref().ok().and_then(|it| it.fragments.get(stage as usize));
        if *attempt > if fragment.is_none_or(Fragment::is_repeatable) { MAX_ATTEMPTS } else { 1 } {
            return Err(Fault::integrity("the host asked for one task too often"));
        }
        let (worker, key, executor) = (worker.clone(), key.clone(), assignment.executor);
        let port = Arc::new(TaskPort { handle, port: port.clone() });
        while running.try_join_next().is_some() {}
        running.spawn(async move {
            let outcome = async { worker?.attempt(ticket, port.clone()).await }.await;
            let entries = outcome.as_ref().map_or(0, |it| it.splits.len() + it.heard.len());
            let sender = key
                .sender(Purpose::Report)
                .padding_to(REPORT_BYTES + entries * REPORT_BYTES_PER_ENTRY);
            let report = to_cbor(&Report { executor, stage, task, outcome })?;
            port.call(Request::Emit, sender.close(&report).into()).await
        });
    }
}

struct TaskPort {
    handle: u64,
    port: Arc<dyn HostPort>,
}

#[async_trait]
impl HostPort for TaskPort {
    async fn call(&self, request: Request, payload: Bytes) -> Result<Bytes, Fault> {
        self.port
            .call(Request::OfTask { handle: self.handle, request: request.into() }, payload)
            .await
    }
}

struct Worker {
    key: JobKey,
    settings: Settings,
    is_private: bool,
    /// For splits and spills, which tasks share.
    host: Arc<HostLink>,
    planned: Planned,
    layout: Layout,
    fragments: Vec<Fragment>,
}

/// What one attempt has of its own.
struct Attempt {
    host: Arc<HostLink>,
    feeds: Vec<Arc<Feed>>,
    /// By scan, the splits and rows to read.
    kept: HashMap<u32, Vec<SplitRead>>,
}

impl Worker {
    async fn attempt(&self, ticket: Ticket, port: Arc<TaskPort>) -> Result<TaskAccount, Fault> {
        let host = Arc::new(HostLink::new(port));
        let outcome = caught(self.run(ticket, &host)).await;
        self.host.fault().or(host.fault()).map_or(outcome, Err)
    }

    async fn run(&self, ticket: Ticket, host: &Arc<HostLink>) -> Result<TaskAccount> {
        let Ticket { stage, task, .. } = ticket;
        let fragment = self.fragments.get(stage as usize).filter(|it| task < it.stage.tasks);
        let fragment =
            fragment.ok_or_else(|| raise(Fault::integrity("the job has no such task")))?;
        let is_last = stage as usize + 1 == self.fragments.len();

        let (ledgers, mut scanned) = (lock(&self.planned.sources.ledgers).clone(), Vec::new());
        for scan in &fragment.scans {
            let missing = || internal_datafusion_err!("no scan {}", scan.label);
            let ledger = ledgers.get(&scan.label).ok_or_else(missing)?;
            scanned.push((scan.label, ledger.at(scan.splits_of(task)).await?));
        }
        let attempt = self.prepare(fragment, task, host, &scanned).await?;
        let mut monitors = ScanMonitors::default();
        let plan = monitors.watch(attempt.copy(&fragment.plan)?, self.settings.frugal)?;
        let context = self.planned.state.task_ctx();
        let memory = MemoryConsumer::new("Shuffle").register(context.memory_pool());
        let pace = match self.layout.bounds.get(stage as usize) {
            Some(&bound) => Pace::PaddedTo(index(bound)),
            None if self.is_private => Pace::AtTheEnd,
            None => Pace::AsTheyFill,
        };
        let output = (&fragment.output, plan.schema());
        let mut outflow = Outflow::new(host, &self.key, ticket, output, pace, is_last, memory)?;
        let mut batches = match fragment.stage.tasks {
            1 => execute_stream(plan, context.clone())?,
            _ => plan.execute(task as usize, context.clone())?,
        };
        while let Some(batch) = batches.try_next().await? {
            outflow.push(batch).await?;
            if is_last && outflow.bytes_written > self.settings.output_bytes {
                too_large(self.settings.output_bytes)?;
            }
        }
        drop(batches);
        monitors.read_leftovers(&context).await;

        let (mut heard, mut is_void) = (Vec::new(), false);
        for feed in &attempt.feeds {
            let Heard { roll_call, any_void } = feed.finish().await.map_err(raise)?;
            heard.push((feed.stage, roll_call));
            is_void |= any_void;
        }
        // No stream may be closed on rows that DataFusion made in spite of a fault.
        if let Some(fault) = self.host.fault().or(host.fault()) {
            return Err(raise(fault));
        }
        let sent = outflow.finish(is_void).await?;
        let mut splits = Vec::new();
        for (label, own) in &scanned {
            splits.extend(own.accounts(monitors.stopped_early(*label)));
        }
        // Planning may make a scan needless, as for a count of all rows.
        let scans = || self.fragments.iter().flat_map(|fragment| &fragment.scans);
        for (label, ledger) in &ledgers {
            if is_last && scans().all(|scan| scan.label != *label) {
                splits.extend(ledger.all().await?.accounts(false));
            }
        }
        Ok(TaskAccount {
            layout: self.layout.fingerprint,
            attempt: sent.attempt,
            heard,
            splits,
            rows_in: monitors.rows(),
            bytes_sent: sent.bytes,
            bytes_spilled: self.planned.spills.bytes(),
            shortfall: sent.shortfall,
        })
    }

    async fn prepare(
        &self,
        fragment: &Fragment,
        task: u32,
        host: &Arc<HostLink>,
        scanned: &[(u32, Scanned<'_>)],
    ) -> Result<Attempt> {
        let mut attempt = Attempt { host: host.clone(), feeds: Vec::new(), kept: HashMap::new() };
        for (origin, delivery) in &fragment.stage.inputs {
            if let (&Origin::Stage(stage), Some(receiver)) = (origin, delivery.receiver(task)) {
                let senders = self.fragments[stage as usize].stage.tasks;
                let inflow = Inflow::new(&self.key, stage, senders, receiver);
                attempt.feeds.push(Arc::new(Feed::new(stage, host.clone(), inflow)));
            }
        }
        for (label, own) in scanned {
            attempt.kept.insert(*label, own.reads().await?);
        }
        Ok(attempt)
    }
}

impl Attempt {
    /// The stage's plan with this attempt's inputs, and no state from another.
    fn copy(&self, node: &Plan) -> Result<Plan> {
        if let Some(input) = node.downcast_ref::<ReceiveExec>() {
            let feed = self.feeds.iter().find(|feed| feed.stage == input.stage);
            return Ok(Arc::new(input.fed_by(feed.cloned())));
        }
        if let Some(input) = node.downcast_ref::<HostInputExec>() {
            return Ok(Arc::new(input.through(&self.host)));
        }
        if let Some(scan) = node.downcast_ref::<SealedScanExec>()
            && let Some(kept) = self.kept.get(&scan.label())
        {
            return Ok(Arc::new(scan.narrowed(kept)));
        }
        let children = node.children().into_iter().map(|child| self.copy(child));
        replace_children_if_necessary(node.clone(), children.collect::<Result<_>>()?)?.reset_state()
    }
}
