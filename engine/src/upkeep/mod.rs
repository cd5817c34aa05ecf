//! What keeps a database in order over the years, beside its statements.

mod audit;
mod compact;
mod history;
mod recovery;
mod restore;
mod rewrite;
mod rotate;
mod upgrade;
mod vacuum;

pub use audit::Audit;
pub use compact::Compacted;
pub(crate) use compact::compact;
pub use history::Commit;
pub(crate) use history::includes;
pub(crate) use recovery::{recover, refresh};
pub use restore::{Backup, Restored};
pub(crate) use restore::{describe, restore, trust_pin, unpinned};
pub(crate) use rotate::rotate;
pub use rotate::{Rotated, Rotation};
pub use upgrade::Upgraded;
pub(crate) use upgrade::upgrade;
pub(crate) use vacuum::vacuum;
pub use vacuum::{VacuumOptions, Vacuumed};

use std::sync::Arc;

use crate::Result;
use crate::engine::Engine;
use crate::runtime::{self, Pending};
use crate::storage::despite_conflicts;

/// How many conflicts in a row upkeep puts up with.
const ATTEMPTS: usize = 20;

pub(crate) fn verify(engine: Arc<Engine>) -> Pending<Audit> {
    runtime::run(async move {
        let catalog = &engine.catalog;
        catalog.keyring()?;
        let snapshot = catalog.snapshot().await?;
        match audit::audit(catalog, &snapshot).await {
            Err(error) => {
                Err(catalog.unless_vacuumed(error, snapshot.manifest.retention.oldest).await)
            }
            whole => whole,
        }
    })
}

/// Upkeep gives way to other writers, and tries again.
async fn patiently<T, F: Future<Output = Result<T>>>(step: impl Fn() -> F) -> Result<T> {
    despite_conflicts(ATTEMPTS, step).await
}
