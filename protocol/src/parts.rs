//! A manifest as it is stored: a small root over sealed parts, which commits share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::history::History;
use crate::identity::PublicKey;
use crate::manifest::{Columns, Retention, Rotating, Rule, Split, Table, View};
pub use crate::part_ref::PartRef;
use crate::{Digest, Id};

/// About how many items a run of a list has.
const RUN_LENGTH: u8 = 64;
/// Splits of fewer rows come and go, and so are listed apart from the others.
const SHORT_LIVED_ROWS: u32 = 8192;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stored<T> {
    Inline(T),
    Part(PartRef),
}

impl<T> Stored<T> {
    pub fn part(&self) -> Option<&PartRef> {
        if let Self::Part(part) = self { Some(part) } else { None }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Root {
    pub history: History,
    pub rotation: Option<Rotating>,
    pub retention: Retention,
    pub policy: BTreeSet<Rule>,
    pub schema: Stored<Schema>,
    /// One for each of the schema's tables.
    pub contents: Vec<Stored<Contents>>,
}

/// What only a change of definitions or keys alters.
#[derive(Clone, Serialize, Deserialize)]
pub struct Schema {
    pub keys: BTreeMap<Id, ByteBuf>,
    /// Each as its [`Table::definition`].
    pub tables: Vec<Table>,
    pub views: Vec<View>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub readers: BTreeMap<PublicKey, Vec<Columns>>,
}

/// What writes alter in one table. Each list is cut into runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    pub revision: u64,
    pub splits: Vec<Stored<SplitList>>,
    /// Each row is its split's id, and its number in 4 bytes.
    pub deleted: Vec<Stored<ByteBuf>>,
    pub batches: Vec<Stored<Vec<Batch>>>,
}

/// A batch's id, and its digest.
pub type Batch = (String, Option<Digest>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SplitList {
    pub splits: Vec<Split>,
    /// By column key, the statistics and exact lengths of the columns that are under it, sealed.
    pub statistics: BTreeMap<Id, ByteBuf>,
}

/// Whether a run ends with the item that has this random name. Since that depends on the item alone,
/// a change to a list alters only the runs that it touches.
pub fn ends_run(name: &[u8]) -> bool {
    name.last().is_some_and(|byte| byte % RUN_LENGTH == 0)
}

/// The runs in which splits are stored, each with a hash that stands for it.
pub fn runs(splits: &[Arc<Split>]) -> impl Iterator<Item = (Digest, &[Arc<Split>])> {
    let is_short_lived = |split: &Split| split.rows < SHORT_LIVED_ROWS;
    let runs =
        splits.chunk_by(move |a, b| !ends_run(&a.id.0) && is_short_lived(a) == is_short_lived(b));
    runs.map(|run| (name_of(run), run))
}

/// A split's entry never changes, so the ids are enough.
pub fn name_of(run: &[Arc<Split>]) -> Digest {
    Digest::of(&Vec::from_iter(run.iter().flat_map(|split| split.id.0)))
}
