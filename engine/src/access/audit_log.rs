//! A record of who read or changed what. `docs/format.md` has its layout.
//!
//! The lines form a chain, whose head is kept in the state file. So a log cannot be cut short, taken
//! away, or written again under a retired key, without that being noticed.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::{LogKey, MasterKey, random_id};
use veilql_files::paths::resolved;
use veilql_protocol::lock;

use super::Auditor;
use super::log_reader::{End, LogReader, header};
use crate::keyring::{LogHead, State};
use crate::storage::Catalog;
use crate::{Error, Result};

/// One line. `docs/gateway.md` says what each field means.
#[derive(Debug, Default, Serialize, Deserialize)]
#[doc(hidden)]
pub struct Entry {
    /// In RFC 3339.
    pub time: String,
    pub who: String,
    pub action: String,
    pub tables: Vec<String>,
    pub columns: Vec<String>,
    pub snapshot: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statement: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parameters: Vec<Vec<Option<String>>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<u64>,
}

impl Entry {
    /// It gets its time as it is written.
    pub fn new(who: &str, action: &str) -> Self {
        Self { who: who.to_owned(), action: action.to_owned(), ..Self::default() }
    }
}

#[doc(hidden)]
pub struct AuditLog {
    path: PathBuf,
    id: String,
    state: State,
    writer: Mutex<Writer>,
}

struct Writer {
    file: File,
    end: End,
}

impl AuditLog {
    /// Beside the state file.
    pub fn usual_path(catalog: &Catalog) -> PathBuf {
        catalog.pins.state.path.with_file_name(format!("audit-{}.log", catalog.database()))
    }

    /// Gives `each` the entries, oldest first, and stops at one that is not authentic. Returns
    /// how many the auditor knew the log to have. A tail that is lost beyond those goes unnoticed.
    pub fn read<E: From<Error>>(
        auditor: Auditor,
        path: &Path,
        mut each: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<Option<u64>, E> {
        let reader = LogReader::new(auditor, &resolved(path))?;
        let known = reader.known_entries();
        reader.read(|entry| each(serde_json::from_slice(entry).map_err(Error::unexpected)?))?;
        Ok(known)
    }

    /// Lets a gateway start a new log at `path`, from which the old one has been moved.
    pub fn start_new(catalog: &Catalog, path: &Path) -> Result<()> {
        if path.exists() {
            return Err(Error::invalid(format!("first move {} away, and keep it", path.display())));
        }
        catalog.pins.state.release_log_path(&resolved(path))
    }

    /// Seals a log of format 1 under keys that outlive a rotation. Any other is left alone.
    pub fn convert(catalog: &Catalog, path: &Path) -> Result<()> {
        match LogReader::of(catalog, &resolved(path))?.id {
            Some(_) => Ok(()),
            None => Self::open(catalog, path).map(drop),
        }
    }

    /// Checks the log, and takes it for this process alone. It is made if none was ever there, and
    /// converted if it is of format 1.
    pub fn open(catalog: &Catalog, path: &Path) -> Result<Self> {
        let path = resolved(path);
        let failed = |error| Error::file(&path, error);
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder).map_err(failed)?;
        let is_new = !LogReader::is_expected(catalog, &path)?;
        if !is_new {
            LogReader::of(catalog, &path)?;
        }
        let file = File::options().append(true).create(is_new).open(&path).map_err(failed)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::file(&path, "another gateway writes to this log"),
            TryLockError::Error(error) => failed(error),
        })?;

        let is_empty = is_new && file.metadata().map_err(failed)?.len() == 0;
        let reader = (!is_empty).then(|| LogReader::of(catalog, &path)).transpose()?;
        let (id, writer) = match (reader.as_ref().and_then(|it| it.id.clone()), reader) {
            (Some(id), Some(reader)) => {
                (id, Writer { file, end: reader.read(|_| Ok::<_, Error>(()))? })
            }
            (_, earlier) => Writer::replacing(catalog, &path, earlier)?,
        };
        let log = Self { path, id, state: catalog.pins.state.clone(), writer: writer.into() };
        log.keep_head(&lock(&log.writer).end)?;
        Ok(log)
    }

    /// Returns once the entry and the new head are on disk.
    pub(crate) fn record(&self, entry: Entry, master: &MasterKey) -> Result<()> {
        let mut writer = lock(&self.writer);
        let time =
            DateTime::<Utc>::from(SystemTime::now()).to_rfc3339_opts(SecondsFormat::Millis, true);
        let entry = serde_json::to_vec(&Entry { time, ..entry }).map_err(Error::unexpected)?;
        let written =
            writer.append(&master.log_key(), &entry).and_then(|()| writer.file.sync_data());
        written.map_err(|it| Error::file(&self.path, it).within("cannot write the audit log"))?;
        self.keep_head(&writer.end)
    }

    fn keep_head(&self, end: &End) -> Result<()> {
        let path = Some(self.path.to_string_lossy().into_owned());
        self.state
            .set_log_head(&self.id, LogHead { path, entries: end.entries, digest: end.digest.0 })
    }
}

impl Writer {
    /// Puts a new log at `path`, with the `earlier` one's entries. Also returns its id.
    fn replacing(
        catalog: &Catalog,
        path: &Path,
        earlier: Option<LogReader>,
    ) -> Result<(String, Self)> {
        let (keyring, id) = (catalog.keyring()?, random_id().to_string());
        let (failed, folder) = (|error| Error::file(path, error), path.parent().unwrap_or(path));
        let (mut file, staged) =
            tempfile::Builder::new().append(true).tempfile_in(folder).map_err(failed)?.into_parts();
        let first = header(keyring.database(), &id);
        file.lock().and_then(|()| writeln!(file, "{first}")).map_err(failed)?;

        let (mut writer, key) = (
            Self { file, end: End::of_header(first.as_bytes()) },
            keyring.current_master()?.log_key(),
        );
        earlier
            .map(|it| it.read(|entry| writer.append(&key, entry).map_err(failed)))
            .transpose()?;
        writer.file.sync_data().map_err(failed)?;
        staged.persist(path).map_err(|error| failed(error.error))?;
        veilql_host::sync_folder(folder).map_err(failed)?;
        Ok((id, writer))
    }

    fn append(&mut self, key: &LogKey, entry: &[u8]) -> io::Result<()> {
        let line = hex::encode(key.seal(self.end.digest, entry));
        self.file.set_len(self.end.length)?;
        self.file.write_all(format!("\n{line}\n").as_bytes())?;
        self.end = self.end.after(line.as_bytes());
        Ok(())
    }
}
