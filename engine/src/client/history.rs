//! The shell's history. Statements hold constants, so each database's are sealed under its master key.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::MasterKey;

use super::{Hex, update};
use crate::database::Engine;
use crate::{Database, Error, Result};

const ENTRIES: usize = 1000;
const ENTRY_BYTES: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    databases: BTreeMap<String, Hex>,
}

/// Adds `entry`, and returns all the entries, oldest first. They are sealed anew each time, so they
/// follow a rotation. Those under a key that the keyring has forgotten are dropped, as they were meant
/// to be.
pub fn remember(database: &Database, entry: Option<&str>) -> Result<Vec<String>> {
    let (engine, id) = (database.engine(), database.id());
    let (keyring, path) = (&engine.catalog.keyring, path(&engine.own_files.state));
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

pub(crate) fn forget_history(engine: &Engine) -> Result<()> {
    let (path, id) = (path(&engine.own_files.state), engine.catalog.keyring.database());
    if !path.exists() {
        return Ok(());
    }
    let forget = |contents: &mut Contents| Ok(contents.databases.remove(&id.to_string()));
    update(&path, forget).map(drop).map_err(|error| Error::file(&path, error))
}

fn path(state: &Path) -> PathBuf {
    state.with_added_extension("history")
}

fn open(sealed: &Hex, masters: &[Arc<MasterKey>]) -> Option<Vec<String>> {
    serde_json::from_slice(&masters.iter().find_map(|master| master.open_history(&sealed.0))?).ok()
}
