//! The commits. A manifest has the last few, and a link to a part with those before. Each part links
//! to a few earlier ones, as in a skip list, so that any commit is found in a few reads.

use serde::{Deserialize, Serialize};

use crate::part_ref::PartRef;
use crate::{Digest, Id};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub id: Id,
    pub author: String,
    pub unix_millis: i64,
    pub action: String,
    /// How many rows it added, changed or deleted.
    pub rows: Option<u64>,
    /// The hash of the manifest before. The first has none.
    #[serde(default)]
    pub parent: Option<Digest>,
    /// The splits and parts that its parent was the last to have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<Id>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub earlier: Option<Link>,
    /// Oldest first, ending with the manifest's own.
    pub recent: Vec<Commit>,
    /// The time of the last restore.
    pub restored: Option<i64>,
}

impl History {
    /// The number of the first of the recent commits.
    pub fn start(&self) -> u64 {
        self.earlier.as_ref().map_or(0, |link| link.end)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    /// Of the part among the history's, from 1.
    pub ordinal: u64,
    /// The number of the first commit after the part.
    pub end: u64,
    pub part: PartRef,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryPart {
    pub commits: Vec<Commit>,
    /// Oldest first, ending with the part before.
    pub links: Vec<Link>,
}

impl HistoryPart {
    /// Those of the next part, if `own` is the link to this one. They are to the first part, and to those
    /// whose ordinals are `own`'s with some low bits cleared.
    pub fn next_links(&self, own: &Link) -> Vec<Link> {
        let is_kept = |link: &&Link| {
            let low_bits = link.ordinal.trailing_zeros();
            link.ordinal == 1 || own.ordinal >> low_bits << low_bits == link.ordinal
        };
        self.links.iter().filter(is_kept).chain([own]).cloned().collect()
    }
}
