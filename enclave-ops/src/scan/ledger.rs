//! One scan's splits: which of their rows can matter, and what became of each.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use veilql_exec::raise;
use veilql_protocol::selection::HostOperator;
use veilql_protocol::stage::{SplitAccount, SplitOutcome};

use super::PartedFiles;
use crate::index_search::candidates;
use crate::job::Search;
use crate::sealed_file::{SPLITS_AT_ONCE, SealedFile};
use crate::selection::{Selected, Selector};

#[derive(Debug)]
pub(crate) struct ScanLedger {
    pub(super) scan: u32,
    /// Empty if the table is `parted`.
    pub(super) splits: Vec<Arc<ScannedSplit>>,
    pub(super) parted: Option<Arc<PartedFiles>>,
    pub(super) narrowing: Option<Narrowing>,
}

pub(crate) enum Files<'a> {
    Listed(&'a [Arc<SealedFile>]),
    Parted(Arc<PartedFiles>),
}

/// Some of a scan's splits.
pub(crate) struct Scanned<'a> {
    ledger: &'a ScanLedger,
    splits: Vec<Arc<ScannedSplit>>,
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
    pub fn new(scan: u32, files: Files, narrowing: Option<Narrowing>) -> Self {
        let (splits, parted) = match files {
            Files::Listed(files) => (scanned(0, files), None),
            Files::Parted(parted) => (Vec::new(), Some(parted)),
        };
        Self { scan, splits, parted, narrowing }
    }

    pub async fn all(&self) -> Result<Scanned<'_>> {
        self.at(0..self.parted.as_ref().map_or(self.splits.len(), |it| it.table.splits())).await
    }

    pub async fn at(&self, positions: Range<usize>) -> Result<Scanned<'_>> {
        let splits = match &self.parted {
            Some(parted) => scanned(positions.start, &parted.at(positions).await.map_err(raise)?),
            None => self.splits[positions].to_vec(),
        };
        Ok(Scanned { ledger: self, splits })
    }
}

fn scanned(first: usize, files: &[Arc<SealedFile>]) -> Vec<Arc<ScannedSplit>> {
    let scanned = |(position, file)| {
        let (selections, was_opened, was_read) = Default::default();
        Arc::new(ScannedSplit { file, position, selections, was_opened, was_read })
    };
    (first..).zip(files.iter().cloned()).map(scanned).collect()
}

impl Scanned<'_> {
    /// Those that have a row that can matter to the query.
    pub async fn reads(&self) -> Result<Vec<SplitRead>> {
        let splits = || self.splits.iter();
        let found = match &self.ledger.narrowing {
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

    pub fn accounts(&self, stopped_early: bool) -> impl Iterator<Item = SplitAccount> {
        self.splits.iter().map(move |split| SplitAccount {
            scan: self.ledger.scan,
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
