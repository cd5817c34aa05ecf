//! Merges small splits, takes deleted rows out of theirs, and sorts those that `CLUSTER BY` has not.

use std::sync::Arc;

use veilql_protocol::manifest::{Split, Table};

use super::patiently;
use crate::Result;
use crate::engine::Engine;
use crate::runtime::{self, Pending};
use crate::storage::Note;
use crate::transaction::Transaction;

/// Merged splits stay under this many stored bytes.
const MERGED_BYTES: u64 = 32 << 20;

/// What [`Database::compact`](crate::Database::compact) did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Compacted {
    /// How many splits the tables had.
    pub splits_before: u64,
    /// How many they have now.
    pub splits_after: u64,
}

pub(crate) fn compact(engine: Arc<Engine>, table: Option<String>) -> Pending<Compacted> {
    runtime::run(async move {
        let manifest = engine.catalog.snapshot().await?.manifest;
        let all = || manifest.tables.iter().map(|table| table.name.clone()).collect();
        let mut total = Compacted::default();
        for name in table.map_or_else(all, |name| vec![name]) {
            let (before, after) = patiently(|| compact_table(&engine, &name)).await?;
            total.splits_before += before as u64;
            total.splits_after += after as u64;
        }
        Ok(total)
    })
}

/// Returns the number of splits before and after.
async fn compact_table(engine: &Arc<Engine>, name: &str) -> Result<(usize, usize)> {
    let base = engine.catalog.snapshot().await?;
    let mut transaction = Transaction::begin(engine, base).await?;
    let merged = merge(&mut transaction, name).await;
    transaction.finish(merged.clone().map(|_| Note::new(format!("compact {name}")))).await?;
    merged
}

async fn merge(transaction: &mut Transaction, name: &str) -> Result<(usize, usize)> {
    let count = transaction.table(name)?.splits.len();
    transaction.purge(name).await?;
    let before = transaction.table(name)?.clone();
    let is_unsorted = |&it: &usize| {
        !before.cluster_by.is_empty() && before.splits[it].sorted_by != before.cluster_by
    };
    let (unsorted, others): (Vec<_>, Vec<_>) = (0..before.splits.len()).partition(is_unsorted);
    let (mut groups, sorts) =
        (groups(&before, others, transaction.engine.split_rows), !unsorted.is_empty());
    groups.extend(sorts.then_some(unsorted));
    transaction.rewrite(name, groups).await?;
    let after = transaction.table_mut(name)?;
    // Rows that compress well can be too large to share a split.
    if after.splits.len() >= before.splits.len() && !sorts {
        *after = before;
    }
    Ok((count, after.splits.len()))
}

/// Small splits in their order, so that rows that were loaded together stay together.
fn groups(table: &Table, splits: Vec<usize>, split_rows: usize) -> Vec<Vec<usize>> {
    let size = |split: &Split| {
        (split.rows as usize, split.columns.iter().map(|column| column.length).sum::<u64>())
    };
    let (mut groups, mut room) = (Vec::<Vec<usize>>::new(), (0, 0));
    for (position, (rows, bytes)) in splits.into_iter().map(|it| (it, size(&table.splits[it]))) {
        if rows > split_rows / 2 || bytes > MERGED_BYTES / 2 {
            continue;
        }
        match groups.last_mut() {
            Some(group) if rows <= room.0 && bytes <= room.1 => group.push(position),
            _ => {
                groups.push(vec![position]);
                room = (split_rows, MERGED_BYTES);
            }
        }
        room = (room.0 - rows, room.1 - bytes);
    }
    groups.retain(|group| group.len() > 1);
    groups
}
