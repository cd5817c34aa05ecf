//! A manifest of format 1, which holds everything itself.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_bytes::ByteBuf;
use veilql_protocol::history::{Commit, History};
use veilql_protocol::manifest::{Manifest, Retention, Rotating, Rule, Table, View};
use veilql_protocol::{Digest, Id};

use super::snapshot::last_restore;

#[derive(Deserialize)]
pub(super) struct WholeManifest {
    ancestors: Vec<Digest>,
    history: Vec<Commit>,
    keys: BTreeMap<Id, ByteBuf>,
    tables: Vec<Table>,
    views: Vec<View>,
    rotation: Option<Rotating>,
    retention: WholeRetention,
    #[serde(default)]
    policy: BTreeSet<Rule>,
}

#[derive(Deserialize)]
struct WholeRetention {
    oldest: u64,
    /// Each split with the commit that removed it.
    removed: BTreeMap<Id, usize>,
    evicted: BTreeSet<Id>,
}

impl From<WholeManifest> for Manifest {
    fn from(whole: WholeManifest) -> Self {
        let WholeManifest {
            ancestors,
            history: mut recent,
            keys,
            tables,
            views,
            rotation,
            retention,
            policy,
        } = whole;
        let WholeRetention { oldest, removed, evicted } = retention;
        recent.iter_mut().skip(1).zip(ancestors).for_each(|(it, parent)| it.parent = Some(parent));
        for (split, commit) in removed {
            recent.get_mut(commit).into_iter().for_each(|commit| commit.removed.push(split));
        }
        let history = History { earlier: None, restored: last_restore(recent.iter()), recent };
        Self {
            history,
            keys,
            tables,
            views,
            rotation,
            retention: Retention { oldest, evicted },
            policy,
            readers: BTreeMap::new(),
        }
    }
}
