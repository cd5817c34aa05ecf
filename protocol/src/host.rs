//! What the client asks of the host. The host sees all of it, and may answer with anything.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::name::{Directory, ObjectName};
use crate::selection::TokenSplit;
use crate::stage::TrustedStage;
use crate::{Fault, lock};

/// The untrusted party. Every byte that the client gives it passes through these calls.
#[async_trait]
pub trait Host: Send + Sync {
    /// The number of the newest manifest, if it is at least `least`.
    async fn newest(&self, least: u64) -> Result<Option<u64>, Fault>;

    async fn list(&self, directory: Directory) -> Result<Vec<Listed>, Fault>;

    /// A whole object, or `None` if there is none.
    async fn get(&self, name: ObjectName) -> Result<Option<Bytes>, Fault>;

    /// Stores an object durably, unless the name is taken: then it returns `false`.
    async fn create(&self, name: ObjectName, bytes: Bytes) -> Result<bool, Fault>;

    async fn delete(&self, name: ObjectName) -> Result<(), Fault>;

    /// Runs a job.
    ///
    /// `plan` is a [`HostPlan`] in CBOR. `job` can be opened by `stage` alone, or, with none, by
    /// the server's own enclave.
    async fn execute(
        &self,
        plan: Bytes,
        job: Bytes,
        stage: Option<Arc<dyn TrustedStage>>,
        output: Arc<dyn Output>,
    ) -> Result<Executed, Fault>;
}

/// Takes the trusted stage's sealed frames as they come, so that nobody holds them all.
#[async_trait]
pub trait Output: Send + Sync {
    async fn emit(&self, frame: Bytes) -> Result<(), Fault>;
}

#[async_trait]
impl Output for Mutex<Vec<Bytes>> {
    async fn emit(&self, frame: Bytes) -> Result<(), Fault> {
        lock(self).push(frame);
        Ok(())
    }
}

#[derive(Debug)]
pub struct Executed {
    /// What was read from the store, if the host's operators ran in the caller's process.
    pub bytes_fetched: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub name: ObjectName,
    pub bytes: u64,
    /// When it was stored, by the store's own clock.
    pub unix_millis: i64,
}

/// The share of a query that the host runs unchecked. It is empty unless the host is trusted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostPlan {
    /// The subtrees that feed the trusted stage, as serialised logical plans.
    pub inputs: Vec<ByteBuf>,
    /// The tables that they scan, by number.
    pub tables: Vec<Vec<TokenSplit>>,
    pub partitions: u32,
}

/// The column of a token scan that holds each row's [`RowReference`].
pub const REFERENCE_COLUMN: &str = "row";

/// A column's name in the host's plan. Physical plans drop qualifiers, so it repeats its scan's.
pub fn scanned_name(scan: &str, stored: &str) -> String {
    format!("{scan}_{stored}")
}

/// What [`scanned_name`] was given as `stored`.
pub fn stored_name(scanned: &str) -> &str {
    scanned.split_once('_').map_or(scanned, |(_, stored)| stored)
}

/// Stands for a row's sealed values while the host works on its tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowReference {
    /// The split's position in its table.
    pub split: u32,
    pub row: u32,
}

impl RowReference {
    pub fn pack(self) -> i64 {
        i64::from(self.split) << 32 | i64::from(self.row)
    }

    #[expect(clippy::cast_possible_truncation, reason = "takes each half")]
    pub fn unpack(packed: i64) -> Self {
        Self { split: (packed >> 32) as u32, row: packed as u32 }
    }
}
