//! What the host sees a script read.

use std::ops::Range;

use veilql::Database;
use veilql_protocol::Id;
use veilql_protocol::stage::Request;

use super::{Message, TestHost, rows};

/// Runs a script, and returns every byte range that was read, in order of place.
pub async fn reads(database: &Database, host: &TestHost, script: &str) -> Vec<(Id, u64, u64)> {
    let (note, noted) = std::sync::mpsc::channel();
    host.cheat(move |message| {
        if let Message::Reply(Request::Read { split, ranges }, _) = message {
            ranges
                .iter()
                .for_each(|&Range { start, end }| note.send((*split, start, end)).unwrap());
        }
    });
    rows(database, script).await;
    host.behave();
    let mut reads = Vec::from_iter(noted.try_iter());
    reads.sort_unstable();
    reads
}
