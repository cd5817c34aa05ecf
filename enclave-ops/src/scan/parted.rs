//! Reads a task's splits from the parts of the manifest that list them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use veilql_cryptoboxes::parts::{open_part, open_splits};
use veilql_protocol::Fault;
use veilql_protocol::encoding::from_cbor;
use veilql_protocol::parts::Stored;
use veilql_protocol::stage::Request;

use crate::cache::Lease;
use crate::host_link::HostLink;
use crate::job::{PartedTable, Run, Settings};
use crate::sealed_file::{SPLITS_AT_ONCE, SealedFile};

pub(crate) struct PartedFiles {
    pub table: PartedTable,
    pub host: Arc<HostLink>,
    pub lease: Arc<Lease>,
    pub settings: Settings,
}

impl PartedFiles {
    /// For each split, the mean of its run.
    pub(super) fn rows(&self) -> impl Iterator<Item = f64> {
        let each = |run: &Run| std::iter::repeat_n(run.rows as f64 / run.splits as f64, run.splits);
        self.table.runs.iter().flat_map(each)
    }

    pub(super) async fn at(&self, positions: Range<usize>) -> Result<Vec<Arc<SealedFile>>, Fault> {
        let (mut start, mut reads) = (0, Vec::new());
        for run in &self.table.runs {
            let own = [positions.start, positions.end].map(|it| it.saturating_sub(start));
            let own = own[0]..own[1].min(run.splits);
            reads.extend((!own.is_empty()).then(|| self.of_run(run, own)));
            start += run.splits;
        }
        stream::iter(reads).buffered(SPLITS_AT_ONCE).try_concat().await
    }

    async fn of_run(&self, run: &Run, own: Range<usize>) -> Result<Vec<Arc<SealedFile>>, Fault> {
        let list = match &run.list {
            Stored::Inline(list) => list.clone(),
            Stored::Part(part) => {
                let stored = self.host.call(Request::Part(part.id), Bytes::new()).await?;
                from_cbor(&open_part(part, &stored).map_err(|fault| self.host.fail(fault))?)?
            }
        };
        let opened = &self.table.opened;
        let file = |split| Arc::new(SealedFile::new(split, self.host.clone(), self.lease.clone()));
        let splits = open_splits(list, &opened.keys)?;
        splits[own].iter().map(|split| opened.split(split, self.settings).map(file)).collect()
    }
}

impl std::fmt::Debug for PartedFiles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PartedFiles")
    }
}
