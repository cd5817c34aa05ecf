//! The shell's history. Statements hold constants, so each database's are sealed under its master key.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::MasterKey;

use super::{Hex, State, Unlocked, update};
use crate::{Error, Result};

const ENTRIES: usize = 1000;
const ENTRY_BYTES: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    databases: BTreeMap<String, Hex>,
}

/// Adds `entry`, and returns all the entries, oldest first. They are sealed anew each time, so they
/// follow a rotation. Those under a key that the keyring has forgotten are dropped, as they were meant
/// to be.
pub(crate) fn remember(
    keyring: &Unlocked,
    state: &State,
    entry: Option<&str>,
) -> Result<Vec<String>> {
    let (id, path) = (keyring.database().to_string(), path(state));
    let (current, known) = (keyring.current_master()?, keyring.masters()?);
    let change = |contents: &mut Contents| {
        let mut entries =
            contents.databases.get(&id).and_then(|it| open(it, &known)).unwrap_or_default();
        let entry = entry
            .filter(|it| it.len() <= ENTRY_BYTES && entries.last().is_none_or(|last| last != it));
        entries.extend(entry.map(str::to_owned));
        entries.drain(..entries.len().saturating_sub(ENTRIES));
        contents.databases.insert(id, Hex(current.seal_history(&serde_json::to_vec(&entries)?)));
        io::Result::Ok(entries)
    };
    update(&path, change).map_err(|error| Error::file(&path, error))
}

pub(crate) fn forget_history(keyring: &Unlocked, state: &State) -> Result<()> {
    let (id, path) = (keyring.database(), path(state));
    if !path.exists() {
        return Ok(());
    }
    let forget = |contents: &mut Contents| Ok(contents.databases.remove(&id.to_string()));
    update(&path, forget).map(drop).map_err(|error| Error::file(&path, error))
}

fn path(state: &State) -> PathBuf {
    state.path.with_added_extension("history")
}

fn open(sealed: &Hex, masters: &[Arc<MasterKey>]) -> Option<Vec<String>> {
    serde_json::from_slice(&masters.iter().find_map(|master| master.open_history(&sealed.0))?).ok()
}
