//! Checking, history, compaction, upgrades, vacuum and restoring, as a caller asks for them.

use std::path::Path;

use veilql_dialect::syntax::parse_name;

use super::Database;
use crate::keyring::Retired;
use crate::runtime::{self, Pending};
use crate::storage::Snapshot;
use crate::upkeep::{
    self, Audit, Backup, Commit, Compacted, Restored, Upgraded, VacuumOptions, Vacuumed,
};
use crate::{Options, Result};

impl Database {
    /// Reads and authenticates every object of the newest snapshot, and every manifest that no
    /// vacuum has removed.
    pub async fn verify(&self) -> Result<Audit> {
        upkeep::verify(self.engine().clone()).await
    }

    /// Every commit, oldest first, whether or not a vacuum has removed its snapshot.
    pub async fn history(&self) -> Result<Vec<Commit>> {
        let (engine, snapshot) = (self.engine().clone(), self.snapshot().await?);
        let all = runtime::run(async move {
            engine.catalog.history.since(&snapshot.manifest.history, 0).await
        });
        Ok(all.await?.commits.into_iter().map(|(number, it)| Commit::of(number, it)).collect())
    }

    /// The newest commit, as text for [`Self::compare_pin`] on another machine. It is no secret.
    pub async fn pin(&self) -> Result<String> {
        let snapshot = self.snapshot().await?;
        Ok(snapshot.pin().text(snapshot.master.database()))
    }

    /// Fails with [`ErrorKind::Integrity`](crate::ErrorKind::Integrity) unless the history that the
    /// host shows this client includes the commit of another client's [`Self::pin`].
    pub async fn compare_pin(&self, pin: &str) -> Result<()> {
        let (engine, snapshot, pin) =
            (self.engine().clone(), self.snapshot().await?, pin.to_owned());
        runtime::run(async move { upkeep::includes(&engine.catalog, &snapshot, &pin).await }).await
    }

    fn snapshot(&self) -> Pending<Snapshot> {
        let engine = self.engine().clone();
        runtime::run(async move { engine.catalog.snapshot().await })
    }

    /// Merges the small splits of `table`, or of every table, in one commit for each. The rows stay
    /// the same. [`Self::vacuum`] frees the space.
    pub async fn compact(&self, table: Option<&str>) -> Result<Compacted> {
        upkeep::compact(self.engine().clone(), table.map(parse_name)).await
    }

    /// Stores every split that is in an older format again, in several commits. The rows stay the
    /// same. If it is stopped, the next call goes on from there. `progress` is called before each
    /// commit, and at the end.
    pub async fn upgrade(
        &self,
        progress: impl Fn(Upgraded) + Send + Sync + 'static,
    ) -> Result<Upgraded> {
        upkeep::upgrade(self.engine().clone(), progress).await
    }

    /// Deletes old manifests, with the keys and statistics in them, the splits that only they
    /// name, and what dead writers left. It cannot reach a copy that the host has kept.
    pub async fn vacuum(&self, options: &VacuumOptions) -> Result<Vacuumed> {
        upkeep::vacuum(self.engine().clone(), options.clone()).await
    }

    /// Describes what is at `location`, even if [`Self::open`] refuses it as a rollback.
    pub async fn inspect_backup(location: impl AsRef<Path>, options: &Options) -> Result<Backup> {
        let (catalog, found) =
            upkeep::unpinned(location.as_ref(), options, Retired::Allowed).await?;
        upkeep::describe(&catalog, &found)
    }

    /// Verifies and accepts the backup that is now at `location`. Commits after it are given up.
    ///
    /// `pin` is the backup's [`Self::pin`], so that the host cannot put another state in its place.
    pub async fn restore(
        location: impl AsRef<Path>,
        options: &Options,
        pin: &str,
    ) -> Result<Restored> {
        let (catalog, found) =
            upkeep::unpinned(location.as_ref(), options, Retired::Allowed).await?;
        upkeep::restore(catalog, found, pin.to_owned()).await
    }

    /// Pins the store's history, if that includes another machine's [`Self::pin`]. It is for a new
    /// machine, and for every other client after a restore.
    ///
    /// This client gives up commits that it has seen only for a pin from after a later restore.
    pub async fn trust_pin(location: impl AsRef<Path>, options: &Options, pin: &str) -> Result<()> {
        let (catalog, found) =
            upkeep::unpinned(location.as_ref(), options, Retired::Refused).await?;
        let pin = pin.to_owned();
        runtime::run(async move { upkeep::trust_pin(&catalog, &found, &pin).await }).await
    }
}
