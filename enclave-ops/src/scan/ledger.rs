//! One scan's splits: which of their rows can matter, and what became of each.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use veilql_exec::raise;
use veilql_protocol::selection::HostOperator;
use veilql_protocol::stage::{SplitAccount, SplitOutcome};

use crate::index_search::candidates;
use crate::job::Search;
use crate::sealed_file::{SPLITS_AT_ONCE, SealedFile};
use crate::selection::{Selected, Selector};

#[derive(Debug)]
pub(crate) struct ScanLedger {
    pub(super) scan: u32,
    pub(super) splits: Vec<Arc<ScannedSplit>>,
    pub(super) narrowing: Option<Narrowing>,
}

/// How a scan finds the only rows that it need read.
#[derive(Debug)]
pub(crate) enum Narrowing {
    Search(Search),
    Selection(Selector),
}

#[derive(Debug)]
pub(super) struct ScannedSplit {
    pub file: Arc<SealedFile>,
    /// In its table.
    pub position: usize,
    /// The host's part in choosing its rows.
    selections: OnceLock<Vec<HostOperator>>,
    pub was_opened: AtomicBool,
    pub was_read: AtomicBool,
}

/// A split that a scan is to read.
#[derive(Clone, Debug)]
pub(crate) struct SplitRead {
    pub(super) split: Arc<ScannedSplit>,
    /// The only ones that matter, ascending. There is at least one.
    pub(super) rows: Option<Arc<[u32]>>,
}

impl ScanLedger {
    pub fn new(scan: u32, files: &[Arc<SealedFile>], narrowing: Option<Narrowing>) -> Self {
        let scanned = |(position, file)| {
            let (selections, was_opened, was_read) = Default::default();
            Arc::new(ScannedSplit { file, position, selections, was_opened, was_read })
        };
        Self { scan, splits: files.iter().cloned().enumerate().map(scanned).collect(), narrowing }
    }

    /// The position of every split.
    pub fn all(&self) -> Vec<usize> {
        (0..self.splits.len()).collect()
    }

    /// Those of these splits that have a row that can matter to the query.
    pub async fn reads(&self, positions: &[usize]) -> Result<Vec<SplitRead>> {
        let splits = || positions.iter().map(|&position| &self.splits[position]);
        let found = match &self.narrowing {
            None => Ok(splits().map(|_| None).collect()),
            Some(Narrowing::Selection(selector)) => {
                selector.select(splits().map(|split| split.file.clone()).collect()).await
            }
            Some(Narrowing::Search(search)) => {
                let each = Vec::from_iter(splits().map(|split| candidates(&split.file, search)));
                let selected = |rows| Selected { rows, by_host: Vec::new() };
                let found = stream::iter(each).buffered(SPLITS_AT_ONCE);
                found.map_ok(move |rows| rows.map(selected)).try_collect().await
            }
        };
        let reads = splits().zip(found.map_err(raise)?).map(|(split, selected)| {
            let rows = selected.map(|Selected { mut rows, by_host }| {
                // A cluster's task may be tried again, and then finds the same.
                split.selections.get_or_init(|| by_host);
                rows.sort_unstable();
                rows.dedup();
                Arc::<[u32]>::from(rows)
            });
            SplitRead { split: split.clone(), rows }
        });
        Ok(reads.filter(|read| read.rows.as_ref().is_none_or(|rows| !rows.is_empty())).collect())
    }

    pub fn accounts(
        &self,
        positions: Vec<usize>,
        stopped_early: bool,
    ) -> impl Iterator<Item = SplitAccount> {
        positions.into_iter().map(|it| &self.splits[it]).map(move |split| SplitAccount {
            scan: self.scan,
            split: split.file.split.id,
            outcome: match (split.was_read.load(Ordering::Relaxed), stopped_early) {
                (true, _) => SplitOutcome::Read,
                (false, false) => SplitOutcome::Pruned,
                (false, true) => SplitOutcome::Abandoned,
            },
            was_opened: split.was_opened.load(Ordering::Relaxed),
            selections: split.selections.get().cloned().unwrap_or_default(),
        })
    }
}
