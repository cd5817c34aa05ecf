//! One committed state of a database, and the draft of the next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use veilql_cryptoboxes::{Keys, MasterKey, random_id};
use veilql_protocol::Digest;
use veilql_protocol::layout::{Format, index};
use veilql_protocol::manifest::{Commit, Manifest};

use super::policy;
use crate::keyring::Pin;
use crate::{Error, Result, machine};

/// How the action of a restore's commit starts.
pub(crate) const RESTORE: &str = "restore commit ";

/// An authentic manifest, and the key that it is under.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub manifest: Arc<Manifest>,
    pub master: Arc<MasterKey>,
    pub digest: Digest,
    pub format: Format,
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

    pub fn pin(&self) -> Pin {
        let number = self.manifest.number();
        Pin { number, digest: self.digest.0, restored: self.last_restore(number) }
    }

    /// The time of the last restore up to commit `number`.
    pub fn last_restore(&self, number: u64) -> Option<i64> {
        let commits = self.manifest.history.iter().take(index(number).saturating_add(1));
        commits.filter(|it| it.action.starts_with(RESTORE)).map(|it| it.unix_millis).max()
    }

    /// The hash of manifest `number`, if that is this one or an ancestor.
    pub fn digest_of(&self, number: u64) -> Option<Digest> {
        let is_own = number == self.manifest.number();
        self.manifest.ancestors.get(index(number)).copied().or(is_own.then_some(self.digest))
    }

    pub fn descends_from(&self, pin: Pin) -> Result<()> {
        let why = match self.digest_of(pin.number) {
            Some(digest) if digest.0 == pin.digest => return Ok(()),
            Some(_) => format!("its commit {} is not the one that this client saw", pin.number),
            None => format!(
                "it is at commit {}, and this client has seen {}",
                self.manifest.number(),
                pin.number
            ),
        };
        Err(Error::integrity(format!(
            "the store was rolled back: {why}; if you restored a backup, run `veilql restore`"
        )))
    }

    /// The next manifest, as `change` makes it.
    pub(super) fn successor(
        &self,
        commit: Commit,
        change: impl FnOnce(&mut Draft) -> Result<()>,
    ) -> Result<Draft> {
        let mut draft =
            Draft { manifest: Manifest::clone(&self.manifest), master: self.master.clone() };
        draft.manifest.ancestors.push(self.digest);
        draft.manifest.history.push(commit);
        change(&mut draft)?;
        policy::check(&draft.manifest)?;

        let manifest = &mut draft.manifest;
        let in_use: BTreeSet<_> = manifest.tables.iter().flat_map(|table| table.keys()).collect();
        manifest.keys.retain(|key, _| in_use.contains(key));
        let kept: BTreeSet<_> = manifest.splits().map(|split| split.id).collect();
        let removed = self.manifest.splits().filter(|split| !kept.contains(&split.id));
        let number = manifest.number();
        manifest.retention.removed.extend(removed.map(|split| (split.id, number)));
        Ok(draft)
    }
}

/// What the history is to say of a commit.
#[derive(Clone)]
pub(crate) struct Note {
    /// By default, the user who runs this process.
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

    pub(super) fn commit(&self) -> Commit {
        Commit {
            id: random_id(),
            author: self.author.clone().unwrap_or_else(|| machine::USER.clone()),
            unix_millis: unix_millis(SystemTime::now()),
            action: self.action.clone(),
            rows: self.rows,
        }
    }
}

pub(crate) fn unix_millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(i64::MAX)
}
