//! What keeps a database in order over the years, beside its statements.

mod accept;
mod audit;
mod compact;
mod history;
mod keys;
mod recovery;
mod restore;
mod rotate;
mod vacuum;

pub use audit::Audit;
pub use compact::Compacted;
pub use history::Commit;
pub use restore::{Backup, Restored};
pub use rotate::{Rotated, Rotation};
pub use vacuum::{VacuumOptions, Vacuumed};

use crate::catalog::despite_conflicts;
use crate::runtime::{self, Pending};
use crate::service::Session;
use crate::{Database, Result};

/// How many conflicts in a row upkeep puts up with.
const ATTEMPTS: usize = 20;

impl Database {
    /// Reads and authenticates every object of the newest snapshot, and every manifest that no
    /// vacuum has removed.
    pub async fn verify(&self) -> Result<Audit> {
        verify(self.session.clone()).await
    }
}

fn verify(session: Session) -> Pending<Audit> {
    runtime::run(async move {
        let catalog = &session.engine.catalog;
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
