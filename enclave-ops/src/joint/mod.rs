//! Runs an agreement: one plan over several owners' inputs, for a recipient who gets no key.
//!
//! Any party may cheat, with the host's help. So once rows are read, all that leaves is one frame of a
//! round size, with the whole result or one of a few fixed errors.

mod inputs;
mod parameters;
mod result;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use veilql_cryptoboxes::handover::Inbox;
use veilql_cryptoboxes::stream::{JobKey, Purpose};
use veilql_cryptoboxes::{Signed, random_id};
use veilql_protocol::agreement::{Agreement, Approval, Claim, time_text};
use veilql_protocol::encoding::{from_cbor, hexadecimal, to_cbor};
use veilql_protocol::stage::{HostPort, Request};
use veilql_protocol::{Digest, Fault, FaultKind};

pub use inputs::Input;
pub use parameters::values;
pub use result::values_only;

use crate::host_link::HostLink;
use crate::job::{Caching, Distance, Job, Settings, Source};
use crate::task::{caught, execute};
use result::WholeResult;

/// A result is padded to a power of two, and at least to this.
const LEAST_FRAME_BYTES: usize = 64 << 10;

/// What a recipient asks of the enclave.
#[derive(Serialize, Deserialize)]
pub struct Run {
    /// The [`Outcome`] is sealed under it.
    pub key: JobKey,
    /// A [`Plan`], as CBOR.
    pub plan: ByteBuf,
    pub approvals: Vec<Approval>,
    pub parameters: BTreeMap<String, String>,
}

/// As in a [`Job`]. Its sources name the agreement's tables by number.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub plan: ByteBuf,
    pub shared: Vec<ByteBuf>,
    pub sources: Vec<Source>,
}

pub type Outcome = Result<SignedRows, Fault>;

#[derive(Serialize, Deserialize)]
pub struct SignedRows {
    /// As Arrow IPC.
    pub rows: ByteBuf,
    pub claim: Claim,
    #[serde(with = "hexadecimal")]
    pub signature: [u8; 64],
}

/// Under these, no value decides what is read, but through a keyword index.
pub fn settings(partitions: u32, memory_mib: u32) -> Settings {
    Settings {
        partitions,
        memory_bytes: u64::from(memory_mib) << 20,
        output_bytes: u64::MAX,
        pruning: false,
        small_split_rows: usize::MAX,
        listed_splits: usize::MAX,
        always_selects: false,
        distance: Distance::Beside,
        // It knows a column by its hash, which one owner could give for another's.
        caching: Caching::Off,
        shares_subplans: false,
        frugal: false,
        profile: false,
    }
}

pub(crate) async fn run(
    inbox: &Inbox,
    sealed: &[u8],
    port: Arc<dyn HostPort>,
    template: &SessionState,
) -> Result<(), Fault> {
    let (agreement, request) = inbox.open_run(sealed)?;
    let run: Run = from_cbor(&request)?;
    let outcome = to_cbor(&answer(inbox, &agreement, &run, &port, template).await)?;
    // One byte is for the padding's marker.
    let length = (outcome.len() + 1).next_power_of_two().max(LEAST_FRAME_BYTES) - 1;
    let frame = run.key.sender(Purpose::Output).padding_to(length).close(&outcome);
    port.call(Request::Emit, frame.into()).await.map(drop)
}

async fn answer(
    inbox: &Inbox,
    agreement: &Agreement,
    run: &Run,
    port: &Arc<dyn HostPort>,
    template: &SessionState,
) -> Outcome {
    let now = SystemTime::now();
    agreement.check_expiry(now)?;
    if Digest::of(&run.plan).0 != agreement.plan {
        return Err(Fault::integrity("the plan is not the one that was agreed"));
    }
    let mut inputs = Vec::new();
    for source in &agreement.sources {
        let missing = || Fault::new(FaultKind::Query, format!("{} has not approved", source.name));
        let approval = run.approvals.iter().find(|it| it.source == source.name);
        inputs.push(inbox.open_input(source, approval.ok_or_else(missing)?)?);
    }
    let values = values(&agreement.parameters, &run.parameters)?;

    let port: Arc<dyn HostPort> =
        if agreement.spills { port.clone() } else { Arc::new(NoSpills(port.clone())) };
    let attempt = async |frugal| {
        let (host, job) =
            (Arc::new(HostLink::new(port.clone())), job(agreement, run, &inputs, &values)?);
        let job = Job { settings: Settings { frugal, ..job.settings }, ..job };
        let mut result = WholeResult::within(agreement.max_rows);
        let ran = caught(execute(job, &host, &mut result, template, &Arc::default())).await;
        match (host.fault().map_or(ran, Err), result.refusal.take()) {
            (Ok(_), _) => result.finish().map_err(withheld),
            (Err(_), Some(refusal)) => Err(refusal),
            (Err(fault), None) => Err(withheld(fault)),
        }
    };
    let rows = match attempt(false).await {
        Err(fault) if fault.kind == FaultKind::Memory && agreement.spills => attempt(true).await,
        first => first,
    }?;
    let claim = Claim {
        sql: agreement.sql.clone(),
        parameters: run.parameters.clone(),
        pins: agreement.sources.iter().map(|source| source.pin.clone()).collect(),
        time: time_text(now),
        rows: Digest::of(&rows).0,
    };
    let signature = inbox.identity()?.sign(Signed::Claim, &claim.to_bytes());
    Ok(SignedRows { rows: rows.into(), claim, signature })
}

fn job(
    agreement: &Agreement,
    run: &Run,
    inputs: &[impl AsRef<[u8]>],
    values: &[ScalarValue],
) -> Result<Job, Fault> {
    let mut tables = Vec::new();
    for (source, input) in agreement.sources.iter().zip(inputs) {
        tables.extend(inputs::tables_of(source, input.as_ref())?);
    }
    let Plan { plan, shared, mut sources } = from_cbor(&run.plan)?;
    for source in &mut sources {
        if let Source::Sealed { search: Some(search), .. } = source {
            search.bind(values);
        }
    }
    Ok(Job {
        id: random_id(),
        // It seals what is spilled, and no party has it.
        key: JobKey::generate(),
        plan,
        shared,
        sources,
        tables,
        parted: BTreeMap::new(),
        settings: settings(agreement.threads, agreement.memory_mib),
        assignment: None,
        parameters: values.to_vec(),
    })
}

/// The size of a spill would show the host how many rows an operator has, and an owner can make up rows
/// so that this tells it of another's.
struct NoSpills(Arc<dyn HostPort>);

#[async_trait]
impl HostPort for NoSpills {
    async fn call(&self, request: Request, payload: Bytes) -> Result<Bytes, Fault> {
        match request {
            Request::Read { .. } => self.0.call(request, payload).await,
            _ => Err(Fault::new(FaultKind::Memory, "the agreement allows no spills")),
        }
    }
}

/// An error's own text can quote any party's values.
fn withheld(fault: Fault) -> Fault {
    let (kind, why) = match fault.kind {
        FaultKind::Integrity => {
            (fault.kind, "a source's bytes are missing or altered, or a spill's")
        }
        FaultKind::Unavailable => (fault.kind, "the host failed"),
        FaultKind::Memory => (fault.kind, "the query does not fit in the agreement's memory"),
        FaultKind::Query | FaultKind::Internal => (FaultKind::Query, "the query failed"),
    };
    Fault::new(kind, format!("{why}; under an agreement, the details are withheld"))
}
