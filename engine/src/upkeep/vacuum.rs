//! Removes what no snapshot within the retention time needs.
//!
//! It commits before it deletes. So a missing object is never taken for tampering, and a writer
//! that it takes for dead cannot commit afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, stream};
use veilql_protocol::Id;
use veilql_protocol::history::Commit;
use veilql_protocol::host::Listed;
use veilql_protocol::name::{Directory, ObjectName};

use super::patiently;
use crate::engine::Engine;
use crate::error::OrError;
use crate::runtime::{self, Pending};
use crate::storage::{Catalog, Draft, Note, Snapshot, unix_millis};
use crate::storage::{Claim, LEASE_TIME, is_written_by};
use crate::transaction::Transaction;
use crate::{Error, ErrorKind, Result};

const CLOCK_SKEW: Duration = Duration::from_secs(24 * 3600);
const DELETES_AT_ONCE: usize = 16;

/// What [`Database::vacuum`](crate::Database::vacuum) keeps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VacuumOptions {
    retain: Duration,
    evict_writers: bool,
}

impl Default for VacuumOptions {
    fn default() -> Self {
        Self { retain: Duration::from_secs(7 * 24 * 3600), evict_writers: false }
    }
}

impl VacuumOptions {
    /// Keeps 7 days, and what other writers need.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps each snapshot that was the newest within this time: by default, 7 days. Zero purges
    /// now, and a query that is still reading an older snapshot starts again.
    pub fn retain(mut self, time: Duration) -> Self {
        self.retain = time;
        self
    }

    /// Takes every other writer for dead, without waiting the 10 minutes for its lease to run out.
    /// One that is alive gets a conflict.
    pub fn evict_writers(mut self) -> Self {
        self.evict_writers = true;
        self
    }
}

/// What [`Database::vacuum`](crate::Database::vacuum) did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Vacuumed {
    /// How many it deleted.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
    /// The oldest snapshot that is left.
    pub oldest_snapshot: u64,
    /// How many deleted or replaced rows it took out of their splits, and could not yet erase: snapshots
    /// that are kept have those splits. A vacuum after the retention time does.
    pub rows_for_later: u64,
    /// How many other writers may be at work. Their snapshots and splits were kept.
    pub writers: u64,
}

pub(crate) fn vacuum(engine: Arc<Engine>, options: VacuumOptions) -> Pending<Vacuumed> {
    runtime::run(async move {
        let catalog = &engine.catalog;
        let purged_rows = patiently(|| purge(&engine)).await?;
        let base = catalog.snapshot().await?;
        let kept = catalog
            .history
            .since(&base.manifest.history, base.manifest.retention.oldest + 1)
            .await?;
        let claim = Claim::take(catalog, &base).await?;
        let survey = match Survey::take(catalog, claim.writer, &options).await {
            Ok(survey) => survey,
            Err(error) => {
                claim.release().await;
                return Err(error);
            }
        };
        let horizon = horizon(&kept.commits, base.manifest.number(), &options);
        let horizon = survey.live.values().copied().fold(horizon, u64::min);
        let oldest = base.manifest.retention.oldest.max(horizon);

        let mut garbage = survey.garbage(catalog, &base, oldest).await?;
        if garbage.is_empty() {
            claim.release().await;
        } else {
            let forget = |Draft { manifest, .. }: &mut Draft| {
                manifest.retention.oldest = manifest.retention.oldest.max(horizon);
                manifest.retention.evicted.extend(&survey.dead);
                Ok(())
            };
            // Only a manifest from after the survey names the splits of writers that ended in it.
            let committed = claim.commit(catalog, &Note::new("vacuum"), forget).await?;
            garbage =
                survey.garbage(catalog, &committed, committed.manifest.retention.oldest).await?;
        }
        delete(catalog, &garbage).await?;
        check_gone(catalog, &garbage).await?;
        Ok(Vacuumed {
            objects: garbage.len() as u64,
            bytes: garbage.iter().map(|object| object.bytes).sum(),
            oldest_snapshot: oldest,
            rows_for_later: if oldest < base.manifest.number() { purged_rows } else { 0 },
            writers: survey.live.len() as u64,
        })
    })
}

/// Stores again the splits that have rows listed as deleted, and returns the number of those rows.
async fn purge(engine: &Arc<Engine>) -> Result<u64> {
    let base = engine.catalog.snapshot().await?;
    let tables = Vec::from_iter(base.manifest.tables.iter().filter(|it| !it.deleted.is_empty()));
    let mut transaction = Transaction::new(engine, base.clone(), &Default::default())?;
    let work = async {
        for table in &tables {
            transaction.purge(&table.name).await?;
        }
        Ok(Note::new("take deleted rows out of their splits"))
    };
    let work = work.await;
    transaction.finish(work).await?;
    Ok(tables.iter().map(|table| table.deleted.len() as u64).sum())
}

/// Manifests go one by one, oldest first, which lets a folder find the newest without a listing.
async fn delete(catalog: &Catalog, garbage: &[Listed]) -> Result<()> {
    let (mut manifests, mut others) = (BTreeSet::new(), Vec::new());
    for object in garbage {
        match object.name {
            ObjectName::Manifest(number) => _ = manifests.insert(number),
            name => others.push(catalog.host.delete(name)),
        }
    }
    for number in manifests {
        catalog.host.delete(ObjectName::Manifest(number)).await.or_error()?;
    }
    stream::iter(others).buffer_unordered(DELETES_AT_ONCE).try_collect::<()>().await.or_error()
}

/// A store can answer a deletion and keep the object, as a bucket with a lock on it may.
async fn check_gone(catalog: &Catalog, deleted: &[Listed]) -> Result<()> {
    let names: BTreeSet<_> = deleted.iter().map(|object| object.name.to_string()).collect();
    for directory in [Directory::Data, Directory::Staged, Directory::Manifests] {
        if deleted.iter().any(|object| object.name.directory() == directory) {
            let left = catalog.host.list(directory).await.or_error()?;
            if let Some(Listed { name, .. }) =
                left.iter().find(|it| names.contains(&it.name.to_string()))
            {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("the store did not delete {name}"),
                ));
            }
        }
    }
    Ok(())
}

/// The oldest snapshot that was the newest at some moment of the retention time.
fn horizon(commits: &[(u64, Commit)], newest: u64, options: &VacuumOptions) -> u64 {
    if options.retain.is_zero() {
        // Whatever other writers' clocks said.
        return newest;
    }
    let now = SystemTime::now();
    let start = unix_millis(now.checked_sub(options.retain).unwrap_or(UNIX_EPOCH));
    // A commit from a clock that was far ahead says nothing, and must not hold up every vacuum.
    let dated =
        commits.iter().filter(|(_, commit)| commit.unix_millis < unix_millis(now + CLOCK_SKEW));
    dated
        .take_while(|(_, commit)| commit.unix_millis < start)
        .last()
        .map_or(0, |(number, _)| *number)
}

/// What the store held, and who was writing to it.
struct Survey {
    objects: Vec<Listed>,
    /// Each with the snapshot that it started from.
    live: BTreeMap<Id, u64>,
    dead: BTreeSet<Id>,
}

impl Survey {
    async fn take(catalog: &Catalog, own: Id, options: &VacuumOptions) -> Result<Self> {
        // Leases come last. A writer has one before it stores a split, and until it has committed.
        let mut objects = Vec::new();
        for directory in
            [Directory::Data, Directory::Staged, Directory::Manifests, Directory::Leases]
        {
            objects.extend(catalog.host.list(directory).await.or_error()?);
        }
        let leases = objects.iter().filter_map(|object| match object.name {
            ObjectName::Lease(lease) => Some((lease, object.unix_millis)),
            _ => None,
        });
        let (ours, others): (Vec<_>, Vec<_>) = leases.partition(|(lease, _)| lease.writer == own);
        // Our own lease gives the time by the store's clock.
        let now = ours.iter().map(|(_, stored)| *stored).max().unwrap_or(i64::MIN);
        let is_fresh =
            |stored| i128::from(now) - i128::from(stored) < LEASE_TIME.as_millis() as i128;
        let live: BTreeMap<_, _> = (others.iter())
            .filter(|(_, stored)| !options.evict_writers && is_fresh(*stored))
            .map(|(lease, _)| (lease.writer, lease.base))
            .collect();
        let dead = others.iter().map(|(lease, _)| lease.writer).filter(|it| !live.contains_key(it));
        Ok(Self { dead: dead.collect(), live, objects })
    }

    /// What no snapshot from `oldest` to `newest` needs.
    async fn garbage(
        &self,
        catalog: &Catalog,
        newest: &Snapshot,
        oldest: u64,
    ) -> Result<Vec<Listed>> {
        let history = catalog.history.since(&newest.manifest.history, 0).await?;
        let later = history.commits.into_iter().filter(|(number, _)| *number > oldest);
        let retained = later.flat_map(|(_, commit)| commit.removed).chain(history.parts);
        let needed: BTreeSet<_> = newest.objects().chain(retained).collect();
        let is_garbage = |object: &Listed| match object.name {
            ObjectName::Manifest(number) => number < oldest,
            ObjectName::Sealed(id) | ObjectName::Tokens(id) | ObjectName::Part(id) => {
                !needed.contains(&id) && !self.live.keys().any(|&it| is_written_by(id, it))
            }
            ObjectName::Lease(lease) => self.dead.contains(&lease.writer),
            ObjectName::Staged(_) => self.live.is_empty(),
            ObjectName::Recovery(_) => false,
        };
        Ok(self.objects.iter().copied().filter(is_garbage).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_horizon_is_the_snapshot_that_was_newest_when_the_retention_time_began() {
        let horizon_of = |days_ago: &[i64]| {
            let commit = |days: &i64| Commit {
                id: Id([0; 16]),
                author: String::new(),
                unix_millis: unix_millis(SystemTime::now()) - days * 24 * 3_600_000,
                action: String::new(),
                rows: None,
                parent: None,
                removed: Vec::new(),
            };
            let commits = Vec::from_iter((0..).zip(days_ago.iter().map(commit)).skip(1));
            horizon(&commits, commits.len() as u64, &VacuumOptions::new())
        };
        assert_eq!(horizon_of(&[30, 6, 1]), 0);
        assert_eq!(horizon_of(&[30, 20, 8, 6, 1]), 2);
        assert_eq!(horizon_of(&[30, -9000, 8, 6]), 2);
        assert_eq!(horizon_of(&[30, 20, 6, 9000]), 1);
    }
}
