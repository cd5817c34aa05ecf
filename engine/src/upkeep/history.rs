//! The commits, and pins as people exchange them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use veilql_protocol::history;

use crate::keyring::Pin;
use crate::storage::{Catalog, Snapshot};
use crate::{Error, Result};

/// The end of the year 9999, past which a time cannot be printed.
const LAST_MILLIS: i64 = 253_402_300_799_000;

/// An entry of [`Database::history`](crate::Database::history).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// The number of the snapshot that it made.
    pub snapshot: u64,
    /// In hexadecimal.
    pub id: String,
    /// By its writer's clock.
    pub time: SystemTime,
    /// The writer's [name](crate::Options::author), or that of its token at a gateway.
    pub author: String,
    /// For people to read. It holds names, and no values.
    pub action: String,
    /// How many rows it added, changed or deleted.
    pub rows: Option<u64>,
}

pub(crate) async fn includes(catalog: &Catalog, snapshot: &Snapshot, pin: &str) -> Result<()> {
    let Pin { number, digest, .. } = Pin::parse(pin, snapshot.master.database())?;
    match catalog.history.digest_of(snapshot, number).await? {
        Some(own) if own.0 == digest => Ok(()),
        Some(_) => Err(Error::integrity(format!(
            "the two clients were shown different histories: their commits {number} differ"
        ))),
        None => Err(Error::integrity(format!(
            "the host withholds commits: it shows {}, and the other client has seen {number}",
            snapshot.manifest.number()
        ))),
    }
}

impl Commit {
    pub(crate) fn of(snapshot: u64, commit: history::Commit) -> Self {
        let history::Commit { id, author, unix_millis, action, rows, .. } = commit;
        let time =
            UNIX_EPOCH + Duration::from_millis(unix_millis.clamp(0, LAST_MILLIS).unsigned_abs());
        Self { snapshot, id: id.to_string(), time, author, action, rows }
    }
}
