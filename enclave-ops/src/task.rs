//! One attempt at a job that runs in one place.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, exec_err};
use datafusion::execution::SessionState;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::execute_stream;
use futures::{FutureExt, TryStreamExt};
use veilql_cryptoboxes::stream::{Purpose, Sender};
use veilql_dialect::Plan;
use veilql_exec::{error_text, fault_of, raise};
use veilql_protocol::encoding::{to_cbor, to_ipc};
use veilql_protocol::stage::{Account, HostPort, Request, Summary};
use veilql_protocol::{Fault, lock};

use crate::cache::Cache;
use crate::host_link::HostLink;
use crate::job::Job;
use crate::scan_monitor::ScanMonitors;
use crate::session::Planned;

/// Rows are gathered to this many before they are sealed, so that frames say little about batches.
const OUTPUT_ROWS: usize = 8192;

/// Runs the job and ends its output with a summary. Whatever goes wrong is told only there, since
/// errors quote values.
pub(crate) async fn run(
    job: Job,
    port: Arc<dyn HostPort>,
    template: &SessionState,
    cache: &Arc<Cache>,
) -> Result<(), Fault> {
    let (id, host) = (job.id, Arc::new(HostLink::new(port.clone())));
    let (output, limit) = (job.key.sender(Purpose::Output), job.settings.output_bytes);
    let mut frames = Frames { host: &host, output, limit, bytes: 0 };
    let outcome = caught(execute(job, &host, &mut frames, template, cache)).await;
    let Frames { output, .. } = frames;
    let outcome = outcome.map(|account| Account { outputs: output.sent(), ..account });
    let summary = Summary { job: id, outcome: host.fault().map_or(outcome, Err) };
    port.call(Request::Emit, output.close(&to_cbor(&summary)?).into()).await.map(drop)
}

/// Gives an error or a panic as a fault.
pub(crate) async fn caught<T>(work: impl Future<Output = Result<T>>) -> Result<T, Fault> {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(outcome) => outcome.map_err(|error| fault_of(&error)),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref().copied()).unwrap_or_default();
            let bug = || Fault::internal(format!("the trusted stage panicked: {text}"));
            Err(error_text::of_oversized_batch(text).unwrap_or_else(bug))
        }
    }
}

/// Takes a job's rows, in one call or more.
pub(crate) trait Sink {
    /// Whether the scans go on after a failure, lest the host see which row caused it.
    const HIDES_FAILURE: bool;

    async fn take(&mut self, schema: &SchemaRef, batches: &[RecordBatch]) -> Result<()>;
}

pub(crate) async fn execute<S: Sink>(
    job: Job,
    host: &Arc<HostLink>,
    sink: &mut S,
    template: &SessionState,
    cache: &Arc<Cache>,
) -> Result<Account> {
    let settings = job.settings;
    let Planned { plan, shared, state, sources, spills } =
        Planned::new(job, host, template, cache).await?;
    let (mut monitors, mut all) = (ScanMonitors::default(), Vec::new());
    for (rows, plan) in shared {
        let plan = monitors.watch_shared(plan)?;
        rows.set_plan(plan.clone());
        all.push(plan);
    }
    let plan = monitors.watch(plan, settings.frugal)?;
    all.push(plan.clone());

    let (schema, mut pending) = (plan.schema(), Vec::new());
    let running = async {
        let mut batches = execute_stream(plan, state.task_ctx())?;
        while let Some(batch) = batches.try_next().await? {
            pending.push(batch);
            if pending.iter().map(RecordBatch::num_rows).sum::<usize>() >= OUTPUT_ROWS {
                sink.take(&schema, &std::mem::take(&mut pending)).await?;
            }
        }
        Result::<()>::Ok(())
    };
    let ran = running.await;
    if ran.is_ok() || S::HIDES_FAILURE {
        monitors.read_leftovers(&state.task_ctx()).await;
    }
    ran?;
    // Given even if empty: it carries the schema.
    sink.take(&schema, &pending).await?;

    let (ledgers, mut splits) = (lock(&sources.ledgers).clone(), Vec::new());
    for (scan, ledger) in ledgers {
        splits.extend(ledger.all().await?.accounts(monitors.stopped_early(scan)));
    }
    let inputs = lock(&sources.inputs);
    Ok(Account {
        outputs: 0,
        splits,
        senders: inputs
            .iter()
            .filter(|input| input.heard.load(Ordering::Relaxed))
            .map(|input| input.input)
            .collect(),
        rows_in: monitors.rows(),
        bytes_in: host.bytes_in(),
        bytes_spilled: spills.bytes(),
        profile: settings.profile.then(|| profile(&all)),
    })
}

/// Each shared plan under its number, and then the job's own.
fn profile(plans: &[Plan]) -> String {
    let text = |(number, plan): (usize, &Plan)| {
        let text = DisplayableExecutionPlan::with_metrics(plan.as_ref()).indent(false);
        if number + 1 < plans.len() {
            format!("Shared {number}:\n{text}\n")
        } else {
            text.to_string()
        }
    };
    plans.iter().enumerate().map(text).collect()
}

/// The result, on its way out.
struct Frames<'a> {
    host: &'a HostLink,
    output: Sender,
    limit: u64,
    bytes: u64,
}

impl Sink for Frames<'_> {
    const HIDES_FAILURE: bool = false;

    async fn take(&mut self, schema: &SchemaRef, batches: &[RecordBatch]) -> Result<()> {
        let rows = to_ipc(schema, batches).map_err(raise)?;
        self.bytes += rows.len() as u64;
        if self.bytes > self.limit {
            return too_large(self.limit);
        }
        let frame = self.output.seal(&rows);
        self.host.call(Request::Emit, frame.into()).await.map(drop).map_err(raise)
    }
}

pub(crate) fn too_large(limit: u64) -> Result<()> {
    exec_err!("the result exceeds the limit of {} MiB", limit >> 20)
}
