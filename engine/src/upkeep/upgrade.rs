//! Stores what is in an older format again, in the newest. The database is whole at every commit.

use std::sync::Arc;

use veilql_protocol::layout::Format;
use veilql_protocol::manifest::Split;

use super::patiently;
use super::rewrite::Batch;
use crate::Result;
use crate::engine::Engine;
use crate::runtime::{self, Pending};
use crate::storage::{Claim, Note};

/// What [`Database::upgrade`](crate::Database::upgrade) has done.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Upgraded {
    /// How many splits were stored anew.
    pub splits: u64,
    /// How many are still in an older format.
    pub splits_left: u64,
}

pub(crate) fn upgrade(
    engine: Arc<Engine>,
    progress: impl Fn(Upgraded) + Send + Sync + 'static,
) -> Pending<Upgraded> {
    runtime::run(async move {
        let mut splits = 0;
        while let Some(more) = patiently(|| advance(&engine, splits, &progress)).await? {
            splits += more;
        }
        Ok(Upgraded { splits, splits_left: 0 })
    })
}

/// Makes one commit, and returns its number of splits; `None` if nothing is left to do.
async fn advance(
    engine: &Arc<Engine>,
    splits: u64,
    progress: &impl Fn(Upgraded),
) -> Result<Option<u64>> {
    let (catalog, base) = (&engine.catalog, engine.catalog.snapshot().await?);
    let splits_left = base.manifest.splits().filter(|split| is_old(split)).count() as u64;
    progress(Upgraded { splits, splits_left });
    match Batch::next(&base.manifest, |_, split| is_old(split)) {
        Some(batch) => batch.rewrite(engine, base, "upgrade").await.map(Some),
        None if base.format == Format::NEWEST => Ok(None),
        None => {
            let (claim, note) = (Claim::take(catalog, &base).await?, Note::new("upgrade"));
            claim.commit(catalog, &note, |_| Ok(())).await.map(|_| Some(0))
        }
    }
}

fn is_old(split: &Split) -> bool {
    split.format() != Format::NEWEST
}
