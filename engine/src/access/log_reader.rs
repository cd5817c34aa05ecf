//! Reads an audit log, and checks it against its head in the state file.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use veilql_cryptoboxes::LogKey;
use veilql_protocol::{Digest, Id};

use super::Auditor;
use crate::keyring::{KeyState, LogHead};
use crate::storage::Catalog;
use crate::{Error, Result};

const TITLE: &str = "VeilQL audit log";
const FORMAT: u32 = 2;
const START_NEW: &str =
    "to start a new log, move any old one away and run `veilql audit DB` with option `start_new`";

pub(super) struct LogReader {
    /// A log of format 1 has none.
    pub id: Option<String>,
    path: PathBuf,
    lines: BufReader<File>,
    end: End,
    head: Option<LogHead>,
    keys: Vec<(LogKey, KeyState)>,
}

/// The last whole line.
#[derive(Clone, Copy)]
pub(super) struct End {
    /// Where it ends, before its line feed.
    pub length: u64,
    pub digest: Digest,
    pub entries: u64,
}

impl End {
    pub fn of_header(line: &[u8]) -> Self {
        Self { length: line.len() as u64, digest: Digest::of(line), entries: 0 }
    }

    pub fn after(self, line: &[u8]) -> Self {
        let length = self.length + 1 + line.len() as u64;
        Self { length, digest: Digest::of(line), entries: self.entries + 1 }
    }
}

impl LogReader {
    /// Whether a gateway has kept a log at `path`.
    pub fn is_expected(catalog: &Catalog, path: &Path) -> Result<bool> {
        Ok(catalog.pins.state.log_heads()?.values().any(|head| is_at(head, path)))
    }

    pub fn of(catalog: &Catalog, path: &Path) -> Result<Self> {
        Self::new(Auditor::of(catalog)?, path)
    }

    /// Reads the first line. The heads were read before it, since a gateway may be adding to the log.
    pub fn new(
        Auditor { database, keys, format_1_keys, mut heads }: Auditor,
        path: &Path,
    ) -> Result<Self> {
        let expected = heads.iter().find(|(_, head)| is_at(head, path)).map(|(id, _)| id.clone());
        if expected.is_some() && !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Err(refusal(path, "the audit log is missing"));
        }
        let failed = |error| Error::file(path, error);
        let mut lines = BufReader::new(File::open(path).map_err(failed)?);
        let (first, _) = next_line(&mut lines).map_err(failed)?;
        let id = log_id(&first, database).map_err(|error| error.within(path.display()))?;
        if expected.is_some() && id != expected {
            return Err(refusal(path, "another log has taken the audit log's place"));
        }
        let keys = if id.is_some() { keys } else { format_1_keys };
        let head = id.as_ref().and_then(|id| heads.remove(id));
        Ok(Self { id, path: path.to_owned(), lines, end: End::of_header(&first), head, keys })
    }

    pub fn known_entries(&self) -> Option<u64> {
        self.head.as_ref().map(|head| head.entries)
    }

    /// Gives `each` the JSON of every entry.
    pub fn read<E: From<Error>>(
        mut self,
        mut each: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<End, E> {
        while let Some(entry) = self.next_entry()? {
            each(&entry)?;
        }
        Ok(self.end)
    }

    fn next_entry(&mut self) -> Result<Option<Vec<u8>>> {
        let (line, ended) = next_line(&mut self.lines).map_err(|it| Error::file(&self.path, it))?;
        let (before, after) = (self.end, self.end.after(&line));
        let at_line = |why| refusal(&self.path, &format!("line {} {why}", after.entries + 1));
        let opened = hex::decode(&line).ok().and_then(|sealed| {
            let mut keys = self.keys.iter().rev();
            keys.find_map(|(key, state)| Some((key.open(before.digest, &sealed)?, *state)))
        });
        match (opened, &self.head) {
            (None, _) if ended => Err(at_line(
                "is damaged, does not follow the line before, or is under an unknown key, as a rotation makes",
            )),
            (None, Some(head)) if before.entries < head.entries => Err(refusal(
                &self.path,
                &format!(
                    "its tail is lost: it has {} of its {} entries",
                    before.entries, head.entries
                ),
            )),
            // The end of the file, or an append that was cut short.
            (None, _) => Ok(None),
            (_, Some(head)) if after.entries == head.entries && after.digest.0 != head.digest => {
                Err(at_line("is not the one that the gateway wrote, so the log was written again"))
            }
            // An entry gets ahead of the head for a moment, or for good in a crash.
            (Some((_, KeyState::Retired)), Some(head)) if after.entries > head.entries => {
                Err(at_line("was added under a retired key"))
            }
            (Some((entry, _)), _) => {
                self.end = after;
                Ok(Some(entry))
            }
        }
    }
}

fn refusal(path: &Path, why: &str) -> Error {
    Error::integrity(format!("{}: {why}", path.display())).with_remedy(START_NEW)
}

fn is_at(head: &LogHead, path: &Path) -> bool {
    head.path.as_deref() == Some(&path.to_string_lossy())
}

/// Also says whether it had a line feed.
fn next_line(lines: &mut impl BufRead) -> io::Result<(Vec<u8>, bool)> {
    let mut line = Vec::new();
    lines.read_until(b'\n', &mut line)?;
    let ended = line.pop_if(|last| *last == b'\n').is_some();
    Ok((line, ended))
}

pub(super) fn header(database: Id, log: &str) -> String {
    format!("{TITLE} {FORMAT} {database} {log}")
}

fn log_id(line: &[u8], own: Id) -> Result<Option<String>> {
    let (line, own) = (String::from_utf8_lossy(line), own.to_string());
    let fields: Vec<_> = line.strip_prefix(TITLE).unwrap_or_default().split_whitespace().collect();
    let why = match fields[..] {
        [format, ..] if format.parse().is_ok_and(|format: u32| format > FORMAT) => {
            format!("it is in format {format}, and this release reads up to format {FORMAT}")
        }
        ["1", database] | ["2", database, _] if database != own => {
            "it is the audit log of another database".to_owned()
        }
        ["1", _] | ["2", _, _] if line != format!("{TITLE} {}", fields.join(" ")) => {
            "its first line was changed, as by a conversion of line ends".to_owned()
        }
        ["1", _] => return Ok(None),
        ["2", _, log] => return Ok(Some(log.to_owned())),
        _ => "it is not an audit log".to_owned(),
    };
    Err(Error::invalid(why))
}
