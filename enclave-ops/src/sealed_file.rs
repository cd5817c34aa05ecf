//! A sealed split, read as the Parquet file that it holds.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parquet::file::metadata::ParquetMetaData;
use tokio::sync::OnceCell;
use veilql_exec::split_file::{SplitFile, parse_footer};
use veilql_protocol::Fault;
use veilql_protocol::host::{index, span};
use veilql_protocol::layout::{self, FRAME_BYTES, HEADER_BYTES, ObjectKind};
use veilql_protocol::name::ObjectName;
use veilql_protocol::stage::Request;

use crate::host_link::HostLink;
use crate::job::{KeyedExtent, SealedSplit};

pub(crate) struct SealedFile {
    pub split: SealedSplit,
    host: Arc<HostLink>,
    metadata: OnceCell<Arc<ParquetMetaData>>,
}

/// Neighbouring frames of one extent, fetched and opened together.
struct Run<'a> {
    keyed: &'a KeyedExtent,
    frames: Range<u64>,
}

impl SealedFile {
    pub fn new(split: SealedSplit, host: Arc<HostLink>) -> Self {
        Self { split, host, metadata: OnceCell::new() }
    }

    /// The runs that cover `ranges`, and the index of each range's run.
    fn runs(&self, ranges: &[Range<u64>]) -> Result<(Vec<Run<'_>>, Vec<usize>), Fault> {
        let (mut runs, mut homes) = (Vec::<Run>::new(), Vec::new());
        for range in ranges {
            let columns = self.split.columns.values().map(|(keyed, _)| keyed);
            let keyed = columns
                .chain([&self.split.footer])
                .find(|keyed| {
                    keyed.extent.plain.start <= range.start && range.end <= keyed.extent.plain.end
                })
                .ok_or_else(|| {
                    Fault::internal("the job has no key for a column that its plan reads")
                })?;
            let frames = keyed.extent.frames(range);
            match runs.last_mut() {
                Some(run)
                    if std::ptr::eq(run.keyed, keyed)
                        && (run.frames.start..=run.frames.end).contains(&frames.start) =>
                {
                    run.frames.end = run.frames.end.max(frames.end);
                }
                _ => runs.push(Run { keyed, frames }),
            }
            homes.push(runs.len() - 1);
        }
        Ok((runs, homes))
    }

    /// Asks for `stored` and checks the length of the answer.
    pub async fn fetch(
        &self,
        stored: impl IntoIterator<Item = Range<u64>>,
    ) -> Result<Bytes, Fault> {
        let mut ranges = Vec::<Range<u64>>::new();
        for range in stored {
            match ranges.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => ranges.push(range),
            }
        }
        let expected: usize = ranges.iter().map(span).sum();
        let bytes =
            self.host.call(Request::Read { split: self.split.id, ranges }, Bytes::new()).await?;
        if bytes.len() != expected {
            return Err(self.damaged("the host sent the wrong number of bytes"));
        }
        Ok(bytes)
    }

    fn open(&self, run: &Run, stored: &[u8]) -> Result<Bytes, Fault> {
        let opened = run.keyed.key.open(&run.keyed.extent, &run.frames, stored);
        opened.map(Bytes::from).map_err(|fault| self.damaged(&fault.message))
    }

    async fn read_footer(&self) -> Result<Arc<ParquetMetaData>, Fault> {
        let extent = &self.split.footer.extent;
        let run = Run { keyed: &self.split.footer, frames: extent.frames(&extent.plain) };
        let stored = self.fetch([0..HEADER_BYTES as u64, extent.stored(&run.frames)]).await?;
        let frames = stored.strip_prefix(&layout::header(ObjectKind::Sealed));
        let footer =
            self.open(&run, frames.ok_or_else(|| self.damaged("the header is altered"))?)?;
        parse_footer(&extent.plain, vec![footer.slice(..span(&extent.plain))])
    }

    pub fn damaged(&self, how: &str) -> Fault {
        self.host.fail(Fault::integrity(format!("{}: {how}", ObjectName::Sealed(self.split.id))))
    }
}

#[async_trait]
impl SplitFile for SealedFile {
    fn footer(&self) -> Range<u64> {
        self.split.footer.extent.plain.clone()
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, Fault> {
        let (runs, homes) = self.runs(ranges)?;
        let stored: Vec<_> = runs.iter().map(|run| run.keyed.extent.stored(&run.frames)).collect();
        let mut fetched = self.fetch(stored.clone()).await?;
        let opened = runs
            .iter()
            .zip(&stored)
            .map(|(run, stored)| self.open(run, &fetched.split_to(span(stored))));
        let opened = opened.collect::<Result<Vec<_>, _>>()?;

        let slices = ranges.iter().zip(homes).map(|(range, home)| {
            let start = runs[home].keyed.extent.plain.start + runs[home].frames.start * FRAME_BYTES;
            opened[home].slice(index(range.start - start)..index(range.end - start))
        });
        Ok(slices.collect())
    }

    async fn metadata(&self) -> Result<Arc<ParquetMetaData>, Fault> {
        self.metadata.get_or_try_init(|| self.read_footer()).await.cloned()
    }
}

impl std::fmt::Debug for SealedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SealedFile({})", self.split.id)
    }
}
