//! What a statement gives: its rows, and the receipt that says how they came about.

use std::collections::BTreeSet;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use futures::stream::{self, BoxStream, StreamExt};
use serde::Serialize;
use veilql_protocol::stage::{Account, SplitOutcome};

use crate::{Batches, Placement, Result, runtime};

/// How a selection of the host's is checked.
const CHECK: &str = "counted and rechecked";

/// What a statement or a load gave. It exists only once verification has passed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output<B = Vec<RecordBatch>> {
    /// `None` for a statement that returns no rows, such as CREATE TABLE.
    pub schema: Option<SchemaRef>,
    /// The rows.
    pub batches: B,
    /// How many rows a statement or a load added, changed or deleted.
    pub rows_written: Option<u64>,
    /// What was assumed on the user's behalf, for them to read.
    pub notices: Vec<String>,
    /// How far they were checked, and what that cost.
    pub receipt: Receipt,
}

/// An [`Output`] whose rows need not fit in memory.
pub type Answer = Output<Batches>;

impl From<Output> for Answer {
    fn from(Output { schema, batches, rows_written, notices, receipt }: Output) -> Self {
        Self { schema, batches: batches.into(), rows_written, notices, receipt }
    }
}

/// An item of [`Answer::into_stream`].
#[derive(Clone, Debug)]
pub enum Delivery {
    /// The next rows.
    Rows(RecordBatch),
    /// The last item, once every row has been given.
    Receipt(Box<Receipt>),
}

impl Answer {
    /// Its batches, and then its receipt. It blocks no thread.
    pub fn into_stream(self) -> BoxStream<'static, Result<Delivery>> {
        let rows = self.batches.iter().map(|batch| batch.map(Delivery::Rows));
        let all = rows.chain([Ok(Delivery::Receipt(self.receipt.into()))]);
        let next = |mut all: Box<dyn Iterator<Item = Result<Delivery>> + Send>| {
            runtime::run(async {
                runtime::blocking(move || Ok(all.next().transpose()?.map(|it| (it, all)))).await
            })
        };
        stream::try_unfold(Box::new(all) as _, next).boxed()
    }

    /// Its batches, for code that takes Arrow's own reader. That may block to read a file.
    pub fn reader(&self) -> impl RecordBatchReader + Send + use<> {
        let batches = self
            .batches
            .iter()
            .map(|it| it.map_err(|error| ArrowError::ExternalError(error.into())));
        RecordBatchIterator::new(
            batches,
            self.schema.clone().unwrap_or_else(|| Schema::empty().into()),
        )
    }

    /// Reads all the rows into memory.
    pub fn collect(self) -> Result<Output> {
        let Self { schema, batches, rows_written, notices, receipt } = self;
        Ok(Output { schema, batches: batches.to_vec()?, rows_written, notices, receipt })
    }

    pub(crate) fn empty(receipt: Receipt) -> Self {
        let (schema, batches, rows_written, notices) = Default::default();
        Self { schema, batches, rows_written, notices, receipt }
    }

    pub(crate) fn rows(schema: SchemaRef, batches: impl Into<Batches>, receipt: Receipt) -> Self {
        Self { schema: Some(schema), batches: batches.into(), ..Self::empty(receipt) }
    }
}

/// What is known of how a result came about.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Receipt {
    /// How far the answer can be relied on.
    pub integrity: Integrity,
    /// Where the trusted stage is. Under [`Placement::Emulated`] the receipt proves nothing.
    pub enclave: Placement,
    /// The enclave image's measurement, in hexadecimal, if an enclave ran the statement.
    pub measurement: Option<String>,
    /// What the quote showed, if an SGX enclave ran the statement.
    pub attestation: Option<Attestation>,
    /// Whether keys went to an emulator on a server, where the host could read them.
    pub danger_trust_emulated: bool,
    /// The number of the commit that was read, or made.
    pub snapshot: u64,
    /// Those that `AT` clauses read tables from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier_snapshots: Vec<u64>,
    /// Those of an agreement's sources. [`Self::snapshot`] is then 0, and the counts of the work are withheld.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<String>,
    /// Whether this client had no pin when it opened the database, so that the host may have
    /// withheld commits.
    pub trusted_on_first_use: bool,
    /// The kinds of operator that ran on the host, each with its check, as in `filter: counted and
    /// rechecked`. One that is named alone was not checked.
    pub host_operators: Vec<String>,
    /// How many splits of the tables that were read are in format 1, where anyone who has had a
    /// column's key could have forged its rows. [`Database::upgrade`](crate::Database::upgrade) ends that.
    pub format_1_splits: u64,
    /// As `table.column`.
    pub columns_read: Vec<String>,
    /// What this process got from the host, or read from a folder or a bucket, manifests aside.
    pub bytes_to_client: u64,
    /// The rows that its scans, or the host, gave it.
    pub rows_to_trusted_stage: u64,
    /// What it set aside, sealed, for lack of memory.
    pub bytes_spilled: u64,
    /// The splits of the trusted stage's own scans, by what became of them.
    pub splits_read: u64,
    /// Those that were ruled out, or answered without being read.
    pub splits_pruned: u64,
    /// Those that an operator such as LIMIT had no use for.
    pub splits_abandoned: u64,
    /// What a cluster did, if one ran the statement.
    pub cluster: Option<ClusterWork>,
}

impl Receipt {
    /// For work that the client did alone, from an authenticated manifest.
    pub(crate) fn new(enclave: Placement, snapshot: u64) -> Self {
        Self {
            integrity: Integrity::Verified,
            enclave,
            measurement: None,
            attestation: None,
            danger_trust_emulated: false,
            snapshot,
            earlier_snapshots: Vec::new(),
            pins: Vec::new(),
            trusted_on_first_use: false,
            host_operators: Vec::new(),
            format_1_splits: 0,
            columns_read: Vec::new(),
            bytes_to_client: 0,
            rows_to_trusted_stage: 0,
            bytes_spilled: 0,
            splits_read: 0,
            splits_pruned: 0,
            splits_abandoned: 0,
            cluster: None,
        }
    }

    /// With the counts of a verified job.
    pub(crate) fn counting(mut self, account: &Account) -> Self {
        let checked = BTreeSet::from_iter(account.splits.iter().flat_map(|it| &it.selections));
        self.host_operators.extend(checked.iter().map(|it| format!("{}: {CHECK}", it.name())));
        let splits =
            |outcome| account.splits.iter().filter(|split| split.outcome == outcome).count() as u64;
        Self {
            rows_to_trusted_stage: account.rows_in,
            bytes_spilled: account.bytes_spilled,
            splits_read: splits(SplitOutcome::Read),
            splits_pruned: splits(SplitOutcome::Pruned),
            splits_abandoned: splits(SplitOutcome::Abandoned),
            ..self
        }
    }

    pub(crate) fn assurance(&self) -> String {
        let word = match self.integrity {
            Integrity::Verified => "verified",
            Integrity::HostComputed => "host-computed",
            Integrity::HostTrusted => "host-trusted",
        };
        match &self.host_operators[..] {
            [] => word.to_owned(),
            operators => format!("{word} ({})", operators.join(", ")),
        }
    }

    /// Adds in the work of the statement's earlier jobs.
    pub(crate) fn after(mut self, earlier: &Self) -> Self {
        unite(&mut self.columns_read, &earlier.columns_read);
        unite(&mut self.host_operators, &earlier.host_operators);
        unite(&mut self.earlier_snapshots, &earlier.earlier_snapshots);
        self.measurement = self.measurement.or_else(|| earlier.measurement.clone());
        self.attestation = self.attestation.or_else(|| earlier.attestation.clone());
        if earlier.integrity == Integrity::HostComputed {
            self.integrity = Integrity::HostComputed;
        }
        self.danger_trust_emulated |= earlier.danger_trust_emulated;
        if self.danger_trust_emulated {
            self.integrity = Integrity::HostTrusted;
        }
        self.format_1_splits = self.format_1_splits.max(earlier.format_1_splits);
        self.bytes_to_client += earlier.bytes_to_client;
        self.rows_to_trusted_stage += earlier.rows_to_trusted_stage;
        self.bytes_spilled += earlier.bytes_spilled;
        self.splits_read += earlier.splits_read;
        self.splits_pruned += earlier.splits_pruned;
        self.splits_abandoned += earlier.splits_abandoned;
        earlier.cluster.iter().fold(self, Self::with_work)
    }

    /// The receipt's own measurement and quote are those of the enclave with the most advisories.
    pub(crate) fn with_work(mut self, work: &ClusterWork) -> Self {
        let all = self.cluster.get_or_insert_default();
        all.add(work);
        let advisories = |it: &&ExecutorWork| it.attestation.as_ref().map(|it| it.advisories.len());
        if let Some(weakest) = all.executors.iter().max_by_key(advisories) {
            self.measurement = weakest.measurement.clone();
            self.attestation = weakest.attestation.clone();
        }
        self
    }
}

fn unite<T: Clone + Ord>(own: &mut Vec<T>, other: &[T]) {
    own.extend_from_slice(other);
    own.sort_unstable();
    own.dedup();
}

/// One line, for people.
impl std::fmt::Display for Receipt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.assurance())?;
        let stage = match self.enclave {
            Placement::Client => "client",
            _ if self.danger_trust_emulated => {
                "emulated, which proves nothing and showed the host its keys"
            }
            Placement::Sgx if self.attestation.is_some() => "SGX, attested",
            Placement::Sgx => "SGX, not needed",
            Placement::Emulated => "emulated, which proves nothing",
        };
        let state = match self.pins.len() {
            0 => format!("snapshot {}", self.snapshot),
            sources => format!("pinned sources: {sources}"),
        };
        write!(
            f,
            "; trusted stage: {stage}; {state}; {} bytes to the client",
            self.bytes_to_client
        )?;
        self.earlier_snapshots.iter().try_for_each(|it| write!(f, "; read at snapshot {it}"))?;
        if self.format_1_splits > 0 {
            f.write_str("; splits in format 1, which a key's holder could forge until an upgrade")?;
        }
        if self.trusted_on_first_use {
            f.write_str("; first use, with no pin")?;
        }
        self.cluster.iter().try_for_each(|work| write!(f, "; {work}"))
    }
}

/// A cluster's part in a statement.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ClusterWork {
    /// Each one that was given the keys.
    pub executors: Vec<ExecutorWork>,
    /// Whether the shuffle hid its sizes from the host.
    pub private_shuffle: bool,
    /// Sealed bytes that passed between tasks, in the runs that were accepted.
    pub bytes_shuffled: u64,
    /// How often a job was run again because work was lost or its evidence was refused.
    pub reruns: u32,
    /// How often a private shuffle was run again with larger bounds, which the host could see.
    pub reruns_for_skew: u32,
}

/// One executor's part in a statement.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExecutorWork {
    /// As the scheduler gave it.
    pub address: String,
    /// Its enclave image's, in hexadecimal.
    pub measurement: Option<String>,
    /// What its quote showed, if it is an SGX enclave.
    pub attestation: Option<Attestation>,
    /// How many of the accepted tasks its enclave ran.
    pub tasks: u64,
}

impl ClusterWork {
    pub(crate) fn add(&mut self, other: &Self) {
        let platform = |it: &ExecutorWork| it.attestation.as_ref().map(|it| it.platform.clone());
        let identity =
            |it: &ExecutorWork| (it.address.clone(), it.measurement.clone(), platform(it));
        for executor in &other.executors {
            match self.executors.iter_mut().find(|known| identity(known) == identity(executor)) {
                Some(known) => known.tasks += executor.tasks,
                None => self.executors.push(executor.clone()),
            }
        }
        self.private_shuffle |= other.private_shuffle;
        self.bytes_shuffled += other.bytes_shuffled;
        self.reruns += other.reruns;
        self.reruns_for_skew += other.reruns_for_skew;
    }
}

impl std::fmt::Display for ClusterWork {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shuffle = if self.private_shuffle { "private" } else { "ordinary" };
        write!(f, "executors: {}; {shuffle} shuffle", self.executors.len())?;
        let reruns =
            [("after a failure", self.reruns), ("with larger bounds", self.reruns_for_skew)];
        let mut reruns = reruns.into_iter().filter(|&(_, count)| count > 0);
        reruns.try_for_each(|(why, count)| write!(f, "; reruns {why}: {count}"))
    }
}

/// The platform under an SGX enclave, as its quote showed it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Attestation {
    /// Its PPID, in hexadecimal.
    pub platform: String,
    /// As Intel names it, such as `UpToDate`.
    pub tcb_status: String,
    /// Intel's advisories that apply to it.
    pub advisories: Vec<String>,
    /// Whether the image is hardened against load value injection.
    pub lvi_hardened: bool,
}

/// How far an answer can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Integrity {
    /// Every byte was authenticated, and all that the host did was checked: the answer is right and complete
    /// for its snapshot, whatever the host did.
    Verified,
    /// Under `trust-host`, some operators ran on the host unchecked. Sealed values are authentic, but which rows appear, how they
    /// pair up, and what the host counted or added up all rest on the host.
    HostComputed,
    /// The keys went to an emulator that the host runs, so the host could have forged all of it.
    HostTrusted,
}
