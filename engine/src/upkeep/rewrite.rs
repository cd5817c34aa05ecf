//! Stores splits again, a few to each commit, so that the work can be stopped and taken up later.

use std::sync::Arc;

use veilql_protocol::manifest::{Manifest, Split, Table};

use crate::Result;
use crate::engine::Engine;
use crate::storage::{Note, Snapshot};
use crate::transaction::Transaction;

/// A large table is moved in about this many.
const COMMITS_PER_TABLE: usize = 64;
const LEAST_SPLITS_PER_COMMIT: usize = 4;

/// Some splits of one table, by their positions.
pub(super) struct Batch {
    table: String,
    splits: Vec<usize>,
}

impl Batch {
    pub fn next(manifest: &Manifest, is_stale: fn(&Table, &Split) -> bool) -> Option<Self> {
        manifest.tables.iter().find_map(|table| {
            let count = table.splits.len();
            let stale = (0..count).filter(|&split| is_stale(table, &table.splits[split]));
            let splits: Vec<_> =
                stale.take(LEAST_SPLITS_PER_COMMIT.max(count / COMMITS_PER_TABLE)).collect();
            (!splits.is_empty()).then(|| Self { table: table.name.clone(), splits })
        })
    }

    /// `verb` starts the commit's note. Returns the number of splits.
    pub async fn rewrite(self, engine: &Arc<Engine>, base: Snapshot, verb: &str) -> Result<u64> {
        let Self { table, splits } = self;
        let mut transaction = Transaction::begin(engine, base).await?;
        let moved = transaction.rewrite(&table, splits.iter().map(|&it| vec![it]).collect()).await;
        transaction.finish(moved.map(|()| Note::new(format!("{verb} splits of {table}")))).await?;
        Ok(splits.len() as u64)
    }
}
