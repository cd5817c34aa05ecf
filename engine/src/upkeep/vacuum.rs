//! Removes what no snapshot within the retention time needs.
//!
//! It commits before it deletes. So a missing object is never taken for tampering, and a writer
//! that it takes for dead cannot commit afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, stream};
use veilql_protocol::Id;
use veilql_protocol::host::Listed;
use veilql_protocol::layout::index;
use veilql_protocol::manifest::Manifest;
use veilql_protocol::name::{Directory, ObjectName};

use crate::engine::Engine;
use crate::error::OrError;
use crate::runtime::{self, Pending};
use crate::storage::{Catalog, Draft, Note, unix_millis};
use crate::storage::{Claim, LEASE_TIME, is_written_by};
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
    pub objects: u64,
    pub bytes: u64,
    /// The oldest snapshot that is left.
    pub oldest_snapshot: u64,
    /// How many other writers may be at work. Their snapshots and splits were kept.
    pub writers: u64,
}

pub(crate) fn vacuum(engine: Arc<Engine>, options: VacuumOptions) -> Pending<Vacuumed> {
    runtime::run(async move {
        let catalog = &engine.catalog;
        let base = catalog.snapshot().await?;
        let claim = Claim::take(catalog, &base).await?;
        let survey = match Survey::take(catalog, claim.writer, &options).await {
            Ok(survey) => survey,
            Err(error) => {
                claim.release().await;
                return Err(error);
            }
        };
        let horizon =
            survey.live.values().copied().fold(horizon(&base.manifest, &options), u64::min);
        let forget = |manifest: &mut Manifest| {
            let retention = &mut manifest.retention;
            retention.oldest = retention.oldest.max(horizon);
            retention.removed.retain(|_, commit| *commit > retention.oldest);
            retention.evicted.extend(&survey.dead);
        };

        let mut manifest = Manifest::clone(&base.manifest);
        forget(&mut manifest);
        let mut garbage = survey.garbage(&manifest);
        if garbage.is_empty() {
            claim.release().await;
        } else {
            // Only a manifest from after the survey names the splits of writers that ended in it.
            let change = |draft: &mut Draft| {
                forget(&mut draft.manifest);
                Ok(())
            };
            garbage = survey
                .garbage(&claim.commit(catalog, &Note::new("vacuum"), change).await?.manifest);
        }
        let names: Vec<_> = garbage.iter().map(|object| object.name).collect();
        let deletes = stream::iter(names).map(|name| catalog.host.delete(name));
        deletes.buffer_unordered(DELETES_AT_ONCE).try_collect::<()>().await.or_error()?;
        check_gone(catalog, &garbage).await?;
        Ok(Vacuumed {
            objects: garbage.len() as u64,
            bytes: garbage.iter().map(|object| object.bytes).sum(),
            oldest_snapshot: manifest.retention.oldest,
            writers: survey.live.len() as u64,
        })
    })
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
fn horizon(manifest: &Manifest, options: &VacuumOptions) -> u64 {
    if options.retain.is_zero() {
        // Whatever other writers' clocks said.
        return manifest.number();
    }
    let now = SystemTime::now();
    let start = unix_millis(now.checked_sub(options.retain).unwrap_or(UNIX_EPOCH));
    // A commit from a clock that was far ahead says nothing, and must not hold up every vacuum.
    let commits = (0..).zip(&manifest.history).skip(index(manifest.retention.oldest) + 1);
    let dated = commits.filter(|(_, commit)| commit.unix_millis < unix_millis(now + CLOCK_SKEW));
    dated
        .take_while(|(_, commit)| commit.unix_millis < start)
        .last()
        .map_or(0, |(number, _)| number)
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

    fn garbage(&self, manifest: &Manifest) -> Vec<Listed> {
        let retained = manifest.retention.removed.keys().copied();
        let needed: BTreeSet<_> = manifest.splits().map(|split| split.id).chain(retained).collect();
        let is_garbage = |object: &Listed| match object.name {
            ObjectName::Manifest(number) => number < manifest.retention.oldest,
            ObjectName::Sealed(split) | ObjectName::Tokens(split) => {
                !needed.contains(&split) && !self.live.keys().any(|&it| is_written_by(split, it))
            }
            ObjectName::Lease(lease) => self.dead.contains(&lease.writer),
            ObjectName::Staged(_) => self.live.is_empty(),
            ObjectName::Recovery(_) => false,
        };
        self.objects.iter().copied().filter(is_garbage).collect()
    }
}

#[cfg(test)]
mod tests {
    use veilql_protocol::manifest::Commit;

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
            };
            let history = days_ago.iter().map(commit).collect();
            horizon(&Manifest { history, ..Manifest::default() }, &VacuumOptions::new())
        };
        assert_eq!(horizon_of(&[30, 6, 1]), 0);
        assert_eq!(horizon_of(&[30, 20, 8, 6, 1]), 2);
        assert_eq!(horizon_of(&[30, -9000, 8, 6]), 2);
        assert_eq!(horizon_of(&[30, 20, 6, 9000]), 1);
    }
}
