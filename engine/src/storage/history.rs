//! Reads the commits that a manifest has put into parts, and puts more there.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use veilql_protocol::encoding::{from_cbor, to_cbor};
use veilql_protocol::history::{Commit, History, HistoryPart, Link};
use veilql_protocol::host::Host;
use veilql_protocol::layout::index;
use veilql_protocol::{Digest, Id, lock};

use super::Snapshot;
use super::parts::{PARTS_AT_ONCE, PartWriter, fetch};
use crate::error::OrError;
use crate::keyring::Pin;
use crate::{Error, Result};

/// A root has no more of either, but for what its own commit removed.
const RECENT_COMMITS: usize = 16;
const RECENT_REMOVED: usize = 256;
const CACHED_PARTS: usize = 256;

pub(crate) struct HistoryReader {
    host: Arc<dyn Host>,
    cache: Mutex<BTreeMap<Digest, Arc<HistoryPart>>>,
}

/// The end of a history.
pub(crate) struct Commits {
    /// Each with its number, oldest first.
    pub commits: Vec<(u64, Commit)>,
    /// The parts that they were in.
    pub parts: Vec<Id>,
}

impl HistoryReader {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self { host, cache: Mutex::default() }
    }

    /// The hash of manifest `number`, if that is the snapshot's own or an ancestor.
    pub async fn digest_of(&self, snapshot: &Snapshot, number: u64) -> Result<Option<Digest>> {
        let (history, own) = (&snapshot.manifest.history, snapshot.manifest.number());
        if number >= own {
            return Ok((number == own).then_some(snapshot.digest));
        }
        let child = number + 1;
        let mut next = history.earlier.clone().filter(|link| link.end > child);
        if next.is_none() {
            return Ok(history.recent[index(child - history.start())].parent);
        }
        while let Some(link) = next {
            let part = self.part(link.clone()).await?.1;
            next = part.links.iter().find(|earlier| earlier.end > child).cloned();
            if let Some(commit) = part.commits.iter().nth_back(index(link.end - child - 1)) {
                return Ok(commit.parent);
            }
        }
        Err(Error::integrity("the history has a gap"))
    }

    pub async fn check_descent(&self, snapshot: &Snapshot, pin: Pin) -> Result<()> {
        self.rollback(snapshot, pin).await?.map_or(Ok(()), Err)
    }

    /// Why the snapshot does not descend from the pin, if it does not.
    pub async fn rollback(&self, snapshot: &Snapshot, pin: Pin) -> Result<Option<Error>> {
        let (seen, own) = (pin.number, snapshot.manifest.number());
        let why = match self.digest_of(snapshot, seen).await? {
            Some(digest) if digest.0 == pin.digest => return Ok(None),
            Some(_) => format!("its commit {seen} is not the one that this client saw"),
            None => format!("it is at commit {own}, and this client has seen {seen}"),
        };
        Ok(Some(Error::integrity(format!(
            "the store was rolled back: {why}; if you restored a backup, run `veilql restore`"
        ))))
    }

    pub async fn since(&self, history: &History, first: u64) -> Result<Commits> {
        let (mut parts, mut next) = (BTreeMap::new(), Vec::from_iter(history.earlier.clone()));
        while !next.is_empty() {
            let wanted = next.drain(..).filter(|it| it.end > first && !parts.contains_key(&it.end));
            let wanted = BTreeMap::from_iter(wanted.map(|link| (link.end, link)));
            let each = Vec::from_iter(wanted.into_values().map(|link| self.part(link)));
            let mut each = stream::iter(each).buffer_unordered(PARTS_AT_ONCE);
            while let Some((link, part)) = each.try_next().await? {
                next.extend_from_slice(&part.links);
                parts.insert(link.end, (link.part.id, part));
            }
        }
        let earlier = Vec::from_iter(parts.values().flat_map(|(_, part)| &part.commits));
        let numbers = history.start() - earlier.len() as u64..;
        let all = numbers.zip(earlier.into_iter().chain(&history.recent).cloned());
        Ok(Commits {
            commits: all.filter(|(number, _)| *number >= first).collect(),
            parts: parts.values().map(|(id, _)| *id).collect(),
        })
    }

    /// Moves all but the last of the recent commits into a part, if they have grown large.
    pub(super) async fn shorten(
        &self,
        history: &mut History,
        writer: &mut PartWriter<'_>,
    ) -> Result<()> {
        let older = &history.recent[..history.recent.len() - 1];
        let removed: usize = older.iter().map(|commit| commit.removed.len()).sum();
        if older.len() < RECENT_COMMITS && removed <= RECENT_REMOVED {
            return Ok(());
        }
        let (end, ordinal, links) = match history.earlier.clone() {
            Some(last) => {
                (last.end, last.ordinal, self.part(last.clone()).await?.1.next_links(&last))
            }
            None => (0, 0, Vec::new()),
        };
        let moved = HistoryPart { commits: history.recent.drain(..older.len()).collect(), links };
        let part = writer.new_part(&to_cbor(&moved).or_error()?);
        let (end, digest) = (end + moved.commits.len() as u64, part.digest);
        history.earlier = Some(Link { ordinal: ordinal + 1, end, part });
        self.keep(digest, Arc::new(moved));
        Ok(())
    }

    async fn part(&self, link: Link) -> Result<(Link, Arc<HistoryPart>)> {
        if let Some(part) = lock(&self.cache).get(&link.part.digest).cloned() {
            return Ok((link, part));
        }
        let part = Arc::new(from_cbor(&fetch(self.host.as_ref(), &link.part).await?).or_error()?);
        self.keep(link.part.digest, Arc::clone(&part));
        Ok((link, part))
    }

    fn keep(&self, digest: Digest, part: Arc<HistoryPart>) {
        let mut cache = lock(&self.cache);
        if cache.len() == CACHED_PARTS {
            cache.clear();
        }
        cache.insert(digest, part);
    }
}
