//! The state file: what this machine has seen and accepted. It holds no secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Pin, hexadecimal};
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct State {
    pub path: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Contents {
    pub pins: BTreeMap<String, Pin>,
    /// Which database each location held, so that the host cannot put another of the owner's there.
    pub locations: BTreeMap<String, String>,
    #[serde(default)]
    platforms: BTreeSet<String>,
    /// By the log's id.
    #[serde(default)]
    logs: BTreeMap<String, LogHead>,
}

/// How far an audit log had got. Each line depends on all before it, so this fixes the whole log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LogHead {
    /// Where the log must be found, until another is started there.
    pub path: Option<String>,
    pub entries: u64,
    /// Of its last line.
    #[serde(with = "hexadecimal")]
    pub digest: [u8; 32],
}

impl State {
    pub fn at(path: PathBuf) -> Self {
        Self { path }
    }

    /// The PPIDs of the SGX platforms that the user has accepted.
    pub fn platforms(&self) -> Result<Vec<String>> {
        Ok(self.read()?.platforms.into_iter().collect())
    }

    pub fn accept_platform(&self, ppid: String) -> Result<()> {
        self.update(|contents| _ = contents.platforms.insert(ppid))
    }

    pub fn log_heads(&self) -> Result<BTreeMap<String, LogHead>> {
        Ok(self.read()?.logs)
    }

    pub fn set_log_head(&self, log: &str, head: LogHead) -> Result<()> {
        self.update(|contents| _ = contents.logs.insert(log.to_owned(), head))
    }

    /// The log that was at `path` keeps its head, and is checked wherever it has gone.
    pub fn release_log_path(&self, path: &Path) -> Result<()> {
        let is_there = |own: &mut String| *own == path.to_string_lossy();
        self.update(|contents| {
            contents.logs.values_mut().for_each(|it| _ = it.path.take_if(is_there))
        })
    }

    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Contents) -> R) -> Result<R> {
        super::update(&self.path, |contents| Ok(change(contents)))
            .map_err(|error| self.error(error))
    }

    pub(super) fn read(&self) -> Result<Contents> {
        Ok(super::read(&self.path).map_err(|error| self.error(error))?.unwrap_or_default())
    }

    fn error(&self, error: std::io::Error) -> Error {
        Error::file(&self.path, error).within("cannot use the state file")
    }
}
