//! One committed state of a database, and the draft of the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use veilql_cryptoboxes::{Keys, MasterKey, random_id};
use veilql_protocol::history::Commit;
use veilql_protocol::layout::Format;
use veilql_protocol::manifest::Manifest;
use veilql_protocol::{Digest, Id};

use super::{Parts, policy};
use crate::Result;
use crate::keyring::Pin;

/// How the action of a restore's commit starts.
pub(crate) const RESTORE: &str = "restore commit ";

/// An authentic manifest, and the key that it is under.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub manifest: Arc<Manifest>,
    pub master: Arc<MasterKey>,
    pub digest: Digest,
    pub format: Format,
    pub parts: Arc<Parts>,
}

/// A manifest that is yet to be committed.
pub(crate) struct Draft {
    pub manifest: Manifest,
    pub master: Arc<MasterKey>,
}

impl Snapshot {
    pub fn keys(&self) -> Keys<'_> {
        self.master.keys(&self.manifest)
    }

    /// The ids of its splits and parts, its history's aside.
    pub fn objects(&self) -> impl Iterator<Item = Id> {
        self.manifest.splits().map(|split| split.id).chain(self.parts.ids())
    }

    pub fn pin(&self) -> Pin {
        let (number, restored) = (self.manifest.number(), self.manifest.history.restored);
        Pin { number, digest: self.digest.0, restored }
    }

    /// The next manifest, as `change` makes it.
    pub(super) fn successor(
        &self,
        commit: Commit,
        change: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Draft> {
        let mut draft =
            Draft { manifest: Manifest::clone(&self.manifest), master: self.master.clone() };
        let history = &mut draft.manifest.history;
        history.restored = history.restored.max(last_restore([&commit].into_iter()));
        history.recent.push(Commit { parent: Some(self.digest), ..commit });
        change(&mut draft)?;
        policy::check(&draft.manifest)?;

        let manifest = &mut draft.manifest;
        let mut in_use = BTreeSet::new();
        in_use.extend(manifest.tables.iter().flat_map(|table| table.keys()));
        manifest.keys.retain(|key, _| in_use.contains(key));
        Ok(draft)
    }
}

/// The time of the last restore among `commits`.
pub(crate) fn last_restore<'a>(commits: impl Iterator<Item = &'a Commit>) -> Option<i64> {
    commits.filter(|it| it.action.starts_with(RESTORE)).map(|it| it.unix_millis).max()
}

/// What the history is to say of a commit.
#[derive(Clone)]
pub(crate) struct Note {
    /// By default, that of the options.
    pub author: Option<String>,
    pub action: String,
    pub rows: Option<u64>,
}

impl Note {
    pub fn new(action: impl Into<String>) -> Self {
        Self { author: None, action: action.into(), rows: None }
    }

    pub fn of_rows(action: String, rows: u64) -> Self {
        Self { rows: Some(rows), ..Self::new(action) }
    }

    pub(super) fn commit(&self, usual_author: &str) -> Commit {
        Commit {
            id: random_id(),
            author: self.author.clone().unwrap_or_else(|| usual_author.to_owned()),
            unix_millis: unix_millis(SystemTime::now()),
            action: self.action.clone(),
            rows: self.rows,
            parent: None,
            removed: Vec::new(),
        }
    }
}

pub(crate) fn unix_millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}
