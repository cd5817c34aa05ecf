//! What passes between the host and the trusted stage.
//!
//! The stage drives: it asks for each read and each batch, and believes none of the answers until
//! it has checked them. It offers whole jobs only, and no call on a single value.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::identity::PublicKey;
use crate::selection::{HostOperator, TokenSource, TokenTest};
use crate::{Fault, Id};

/// The trusted stage, as the host sees it: in the client's process, or in an enclave.
///
/// It gives no [`Offer`], with which the host could run a plan of its own in the client's process.
#[async_trait]
pub trait TrustedStage: Send + Sync {
    /// Runs a sealed job to its end. A query's failure is part of the sealed output, so an error
    /// here says only that the job could not be opened or its output not delivered.
    async fn run(&self, job: Bytes, host: Arc<dyn HostPort>) -> Result<(), Fault>;
}

/// The host, as the trusted stage sees it during one job.
#[async_trait]
pub trait HostPort: Send + Sync {
    async fn call(&self, request: Request, payload: Bytes) -> Result<Bytes, Fault>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// These ranges of a sealed split, joined together.
    Read { split: Id, ranges: Vec<Range<u64>> },
    /// A whole part of the manifest.
    Part(Id),
    /// The rows whose tokens pass, ascending and [packed](crate::selection::pack_rows).
    Select { tokens: Box<TokenSource>, test: TokenTest },
    /// The tokens of these rows, as a CBOR array. The stage has no key to make them.
    Tokens { tokens: Box<TokenSource>, rows: Vec<u32> },
    /// The host's guess at how many rows an input has, as an `Option<u64>` in CBOR.
    Estimate { input: u32 },
    /// The next batches of an input, as Arrow IPC; nothing at its end.
    Pull { input: u32 },
    /// The payload is the next sealed frame of the output, or a task's report, which ends it.
    Emit,
    /// The payload is the next sealed frame of a spill file.
    Spill { file: u64 },
    /// A frame of a spill file.
    Unspill { file: u64, frame: u64 },
    /// The spill file is needed no longer.
    Discard { file: u64 },
    /// In a cluster: the next [`Ticket`](crate::cluster::Ticket), in CBOR, once there is one.
    NextTask,
    /// In a cluster: a request of the task that has this ticket.
    OfTask { handle: u64, request: Box<Request> },
    /// The next sealed frame that any of a stage's tasks sent to this one; nothing at their end.
    Receive { stage: u32 },
    /// The payload is the next sealed frame of the stream to a receiver.
    Send { receiver: u32 },
}

/// What a stage is locked to: the Ed25519 public key of the only party whose jobs it runs, or the hash
/// of an [agreement](crate::agreement). A sealed job starts with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner(#[serde(with = "serde_bytes")] pub [u8; 32]);

/// A stage's invitation to send it one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub version: u32,
    pub owner: Owner,
    /// It opens one job, so that the host cannot run that again.
    #[serde(with = "serde_bytes")]
    pub public_key: [u8; 32],
    /// An enclave's own keys under this owner, which outlast a restart.
    pub identity: Option<PublicKey>,
    /// Whether the image was built with hardening against load value injection.
    pub lvi_hardened: bool,
    /// An SGX report whose data is [`Offer::binding`]. Absent outside an enclave.
    #[serde(with = "serde_bytes")]
    pub report: Option<Vec<u8>>,
    /// The report, signed by the platform. The host adds it.
    pub quote: Option<Quote>,
}

/// A DCAP quote, with all that is needed to check it offline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quote {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// Intel's revocation lists and TCB statements, as `dcap-qvl` writes them in JSON.
    pub collateral: String,
}

impl Offer {
    /// Ties all that the enclave says of itself to the client's nonce.
    pub fn binding(&self, nonce: Id) -> [u8; 64] {
        let mut hasher = blake3::Hasher::new_derive_key("VeilQL 1 offer");
        hasher.update(&self.version.to_be_bytes()).update(&self.public_key);
        hasher.update(&self.owner.0).update(&nonce.0).update(&[self.lvi_hardened.into()]);
        hasher.update(&self.identity.map(PublicKey::to_bytes).unwrap_or_default());
        let mut binding = [0; 64];
        hasher.finalize_xof().fill(&mut binding);
        binding
    }
}

/// A task's closing account of its work, sealed as the last frame of its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub job: Id,
    pub outcome: Result<Account, Fault>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    /// How many frames of rows came before the summary.
    pub outputs: u64,
    /// What became of each split of each sealed scan.
    pub splits: Vec<SplitAccount>,
    /// The host's inputs that the stage took rows from.
    pub senders: Vec<u32>,
    pub rows_in: u64,
    pub bytes_in: u64,
    pub bytes_spilled: u64,
    /// The physical plan with its metrics, if the job asked for it.
    pub profile: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SplitAccount {
    pub scan: u32,
    pub split: Id,
    pub outcome: SplitOutcome,
    /// Whether the scan came to it, and read at least its footers.
    pub was_opened: bool,
    /// The selections that the host made in it, all of which passed their checks.
    pub selections: Vec<HostOperator>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SplitOutcome {
    Read,
    /// Authenticated statistics, counts or an index made reading it needless.
    Pruned,
    /// A trusted operator, such as LIMIT, stopped the scan first.
    Abandoned,
}
