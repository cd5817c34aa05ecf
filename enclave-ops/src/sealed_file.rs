//! A sealed split, read as if its columns were one Parquet file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::file::metadata::ParquetMetaData;
use tokio::sync::OnceCell;
use veilql_cryptoboxes::ExtentKey;
use veilql_exec::raise;
use veilql_exec::split_file::{SplitFile, SplitReader, parse_footer};
use veilql_protocol::Fault;
use veilql_protocol::hash_tree::Fetched;
use veilql_protocol::layout::{
    self, Extent, Format, HEADER_BYTES, ObjectKind, PARQUET_MAGIC_BYTES, index, span,
    stored_column_name,
};
use veilql_protocol::name::ObjectName;
use veilql_protocol::stage::Request;

use crate::footers;
use crate::host_link::HostLink;
use crate::job::SealedSplit;

/// How many are searched or selected from at once. Each waits for the host several times.
pub(crate) const SPLITS_AT_ONCE: usize = 32;

/// The splits of each of a job's tables.
pub(crate) type Tables = Arc<[Vec<Arc<SealedFile>>]>;

pub(crate) struct SealedFile {
    pub split: SealedSplit,
    pub host: Arc<HostLink>,
    metadata: OnceCell<Arc<ParquetMetaData>>,
}

/// A range of an extent, and the key to it.
type Wanted<'a> = (&'a ExtentKey, &'a Extent, Range<u64>);

impl SealedFile {
    pub fn new(split: SealedSplit, host: Arc<HostLink>) -> Self {
        Self { split, host, metadata: OnceCell::new() }
    }

    /// A whole column, or just `rows`, which ascend.
    pub async fn column(self: &Arc<Self>, column: u32, rows: Option<&[u32]>) -> Result<ArrayRef> {
        let total = self.split.rows as usize;
        let mut reader =
            ParquetRecordBatchStreamBuilder::new(SplitReader::new(self.clone())).await?;
        let root = reader.schema().index_of(&stored_column_name(column))?;
        let mask = ProjectionMask::roots(reader.parquet_schema(), [root]);
        if let Some(rows) = rows {
            let ranges = rows.iter().map(|&row| row as usize..row as usize + 1);
            reader =
                reader.with_row_selection(RowSelection::from_consecutive_ranges(ranges, total));
        }
        let reader = reader.with_projection(mask).with_batch_size(rows.map_or(total, <[_]>::len));
        let batch = reader.build()?.try_next().await?;
        Ok(batch.ok_or_else(|| raise(Fault::internal("a split has no rows")))?.column(0).clone())
    }

    /// Fetches, authenticates and decrypts, with one request.
    pub async fn open(&self, wanted: Vec<Wanted<'_>>) -> Result<Vec<Bytes>, Fault> {
        // Neighbours in one extent are opened together, since they may share a frame.
        let (mut runs, mut homes) = (Vec::<Wanted>::new(), Vec::new());
        for (key, extent, range) in &wanted {
            let covering = extent.covering(range);
            match runs.last_mut() {
                Some((_, same, run))
                    if same == extent && (run.start..=run.end).contains(&covering.start) =>
                {
                    run.end = run.end.max(covering.end);
                }
                _ => runs.push((key, extent, covering)),
            }
            homes.push(runs.len() - 1);
        }
        let fetched = self.fetch(runs.iter().map(|(_, it, run)| it.stored(run)).collect()).await?;
        let opened = runs.iter().zip(fetched).map(|((key, extent, run), stored)| {
            key.open(extent, run, &stored).map(Bytes::from).map_err(|it| self.damaged(&it.message))
        });
        let opened = opened.collect::<Result<Vec<_>, _>>()?;
        let slices = wanted.iter().zip(homes).map(|((_, extent, range), home)| {
            let start = extent.plain.start + runs[home].2.start;
            opened[home].slice(index(range.start - start)..index(range.end - start))
        });
        Ok(slices.collect())
    }

    /// Ranges of the stored object. Unless it is in format 1, they are checked against its hash.
    pub async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Fetched>, Fault> {
        match self.split.tree {
            _ if ranges.is_empty() => Ok(Vec::new()),
            Some(tree) => {
                let read = tree.read(ranges);
                let reply = self.ask(read.stored()).await?;
                read.check(&reply).ok_or_else(|| self.damaged("sealed data fails authentication"))
            }
            None => {
                let mut reply = self.ask(ranges.clone()).await?;
                Ok(ranges.iter().map(|it| Fetched::unchecked(reply.split_to(span(it)))).collect())
            }
        }
    }

    async fn ask(&self, mut ranges: Vec<Range<u64>>) -> Result<Bytes, Fault> {
        ranges.dedup_by(|next, last| {
            let follows = last.end == next.start;
            last.end = if follows { next.end } else { last.end };
            follows
        });
        let expected: usize = ranges.iter().map(span).sum();
        let bytes =
            self.host.call(Request::Read { split: self.split.id, ranges }, Bytes::new()).await?;
        if bytes.len() != expected {
            return Err(self.damaged("the host sent the wrong number of bytes"));
        }
        Ok(bytes)
    }

    async fn read_footers(&self) -> Result<Arc<ParquetMetaData>, Fault> {
        let columns = Vec::from_iter(self.split.columns.values().filter_map(|column| {
            Some((&column.key, column.layout.footer.as_ref()?, column.layout.pages.plain.start))
        }));
        let wanted = columns.iter().map(|&(key, extent, _)| (key, extent, extent.plain.clone()));
        let opened = self.open(wanted.collect()).await?;
        let parsed = columns.iter().zip(opened).map(|((_, extent, start), bytes)| {
            Ok((Arc::unwrap_or_clone(parse_footer(&extent.plain, vec![bytes])?), *start))
        });
        let joined = footers::side_by_side(parsed.collect::<Result<_, Fault>>()?, self.split.rows);
        joined.map(Arc::new).map_err(Fault::internal)
    }

    async fn read_shared_footer(
        &self,
        (key, extent): &(ExtentKey, Extent),
    ) -> Result<Arc<ParquetMetaData>, Fault> {
        let stored = self.fetch(vec![0..HEADER_BYTES as u64, extent.stored_whole()]).await?;
        if *stored[0] != layout::header(Format::One, ObjectKind::Sealed) {
            return Err(self.damaged("the header is altered"));
        }
        let opened = key.open(extent, &extent.covering(&extent.plain), &stored[1]);
        let footer = Bytes::from(opened.map_err(|fault| self.damaged(&fault.message))?);
        parse_footer(&extent.plain, vec![footer.slice(..span(&extent.plain))])
    }

    pub fn damaged(&self, how: &str) -> Fault {
        self.host.fail(Fault::integrity(format!("{}: {how}", ObjectName::Sealed(self.split.id))))
    }
}

#[async_trait]
impl SplitFile for SealedFile {
    fn footer(&self) -> Range<u64> {
        let ends = self.split.columns.values().map(|column| column.layout.pages.plain.end);
        let end = ends.max().unwrap_or(PARQUET_MAGIC_BYTES);
        self.split.footer.as_ref().map_or(end..end, |(_, extent)| extent.plain.clone())
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, Fault> {
        let wanted = ranges.iter().map(|range| {
            let mut all = self.split.columns.values().map(|it| (&it.key, &it.layout.pages));
            let (key, extent) = all
                .find(|(_, it)| it.plain.start <= range.start && range.end <= it.plain.end)
                .ok_or_else(|| Fault::internal("the job has no key for a column that it reads"))?;
            Ok((key, extent, range.clone()))
        });
        self.open(wanted.collect::<Result<_, Fault>>()?).await
    }

    async fn metadata(&self) -> Result<Arc<ParquetMetaData>, Fault> {
        let read = || async {
            match &self.split.footer {
                Some(shared) => self.read_shared_footer(shared).await,
                None => self.read_footers().await,
            }
        };
        self.metadata.get_or_try_init(read).await.cloned()
    }
}

impl std::fmt::Debug for SealedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SealedFile({})", self.split.id)
    }
}
