//! Reads a sealed split: from the cache, or else from the host, checked and decrypted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use bytes::Bytes;
use datafusion::common::Result;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::file::metadata::ParquetMetaData;
use veilql_cryptoboxes::ExtentKey;
use veilql_exec::split_file::parse_footer;
use veilql_exec::{fault_of, raise};
use veilql_protocol::Fault;
use veilql_protocol::hash_tree::Fetched;
use veilql_protocol::layout::{
    self, Extent, Format, HEADER_BYTES, ObjectKind, PARQUET_MAGIC_BYTES, index, span,
};
use veilql_protocol::name::ObjectName;
use veilql_protocol::stage::Request;

use crate::cache::{CachedColumn, Lease};
use crate::footer::{Footer, widened};
use crate::host_link::HostLink;
use crate::job::{KeyedColumn, SealedSplit};

/// How many are read at once. Each waits for the host, perhaps several times.
pub(crate) const SPLITS_AT_ONCE: usize = 128;

/// The splits of each of a job's tables.
pub(crate) type Tables = Arc<[Vec<Arc<SealedFile>>]>;

pub(crate) struct SealedFile {
    pub split: SealedSplit,
    pub host: Arc<HostLink>,
    pub lease: Arc<Lease>,
    cached: BTreeMap<u32, Arc<CachedColumn>>,
    /// Scans take turns, so that what one fetches, the other finds. Each must do so in a task that
    /// goes on though the plan stops polling it.
    turn: tokio::sync::Mutex<()>,
}

/// Which rows of some columns are to be fetched.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    All,
    /// Those that `CLUSTER BY` does not rule out.
    Blocks(&'a RowSelection),
    /// Those that an index, counts or the host have found.
    Lookup(&'a RowSelection),
}

/// Opened parts of a column's extent, in order, each with its start.
pub(crate) type Opened = Vec<(u64, Bytes)>;

/// A range of an extent, and the key to it.
type Wanted<'a> = (&'a ExtentKey, &'a Extent, Range<u64>);

impl SealedFile {
    pub fn new(split: SealedSplit, host: Arc<HostLink>, lease: Arc<Lease>) -> Self {
        let cached = split.columns.keys().map(|&id| (id, lease.column(&split, id))).collect();
        Self { split, host, lease, cached, turn: Default::default() }
    }

    /// `None` if the column was added after the split was written.
    pub fn cached(&self, column: u32) -> Option<&CachedColumn> {
        self.cached.get(&column).map(Arc::as_ref)
    }

    /// Whether a scan of these columns would fetch nothing.
    pub fn has_cached(&self, columns: &[u32]) -> bool {
        let mut stored = columns.iter().filter_map(|id| Some((id, self.split.columns.get(id)?)));
        stored.all(|(id, KeyedColumn { layout, .. })| {
            self.cached[id].opened(&layout.pages, &layout.pages.plain).is_some()
        })
    }

    /// Once [`Self::pages`] has been called.
    pub fn footer(&self, column: u32) -> Result<&Footer, Fault> {
        let footer = self.cached(column).and_then(|cached| cached.footer.get());
        footer.map(Arc::as_ref).ok_or_else(|| Fault::internal("a column's footer was not read"))
    }

    /// `rows` ascend.
    pub fn selection(&self, rows: &[u32]) -> RowSelection {
        let ranges = rows.iter().map(|&row| row as usize..row as usize + 1);
        RowSelection::from_consecutive_ranges(ranges, self.split.rows as usize)
    }

    /// A whole column, or just `rows`, which ascend.
    pub async fn column(&self, column: u32, rows: Option<&[u32]>) -> Result<ArrayRef> {
        let total = self.split.rows as usize;
        let selection = rows.map(|rows| self.selection(rows));
        let part = selection.as_ref().map_or(Part::All, Part::Lookup);
        let pages = self.pages(&[column], part).await.map_err(raise)?.concat();
        let all = || RowSelection::from_consecutive_ranges(std::iter::once(0..total), total);
        let (footer, count) = (self.footer(column).map_err(raise)?, rows.map_or(total, <[_]>::len));
        let batch = footer.reader(pages, selection.unwrap_or_else(all), count)?.next();
        let batch = batch.ok_or_else(|| raise(Fault::internal("a split has no rows")))??;
        Ok(widened(batch.column(0).clone(), footer.data_type()))
    }

    /// The pages of each column. It also reads the footers of all that the job has keys to.
    pub async fn pages(&self, columns: &[u32], part: Part<'_>) -> Result<Vec<Opened>, Fault> {
        let _turn = self.turn.lock().await;
        let whole = |id| Ok(vec![self.keyed(id)?.layout.pages.plain.clone()]);
        let (ranges, keeps): (Vec<_>, _) = match part {
            Part::All => (columns.iter().copied().map(whole).collect::<Result<_, Fault>>()?, true),
            Part::Blocks(rows) | Part::Lookup(rows) => {
                self.open_with_footers(Vec::new(), false).await?;
                let own = |id| self.footer(id)?.pages_of(rows).map_or_else(|| whole(id), Ok);
                let keeps = self.lease.keeps_lookups || matches!(part, Part::Blocks(_));
                (columns.iter().copied().map(own).collect::<Result<_, _>>()?, keeps)
            }
        };
        let mut wanted = Vec::new();
        for (&id, ranges) in columns.iter().zip(&ranges) {
            let extent = &self.keyed(id)?.layout.pages;
            wanted.extend(ranges.iter().map(|range| (id, extent, range.clone())));
        }
        let mut opened = self.open_with_footers(wanted, keeps).await?.into_iter();
        let own =
            |ranges: &Vec<Range<u64>>| ranges.iter().map(|it| it.start).zip(&mut opened).collect();
        Ok(ranges.iter().map(own).collect())
    }

    /// Parts of a column's table of counts.
    pub async fn counts(&self, column: u32, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>, Fault> {
        let extent = self.keyed(column)?.layout.counts.as_ref();
        let extent = extent.ok_or_else(|| Fault::internal("a column has no counts"))?;
        let wanted = ranges.into_iter().map(|range| (column, extent, range)).collect();
        Ok(self.open_missing(Vec::new(), wanted, self.lease.keeps_lookups).await?.1)
    }

    fn keyed(&self, column: u32) -> Result<&KeyedColumn, Fault> {
        let keyed = self.split.columns.get(&column);
        keyed.ok_or_else(|| Fault::internal("the job has no key for a column that it reads"))
    }

    async fn open_with_footers(
        &self,
        wanted: Vec<(u32, &Extent, Range<u64>)>,
        keeps: bool,
    ) -> Result<Vec<Bytes>, Fault> {
        let columns = self.split.columns.iter().zip(self.cached.values());
        let unread = Vec::from_iter(columns.filter(|(_, cached)| cached.footer.get().is_none()));
        let shared = match &self.split.footer {
            Some(shared) if !unread.is_empty() => Some(self.read_shared_footer(shared).await?),
            _ => None,
        };
        let own = unread.iter().filter_map(|((_, column), _)| {
            let extent = column.layout.footer.as_ref()?;
            Some((&column.key, extent, extent.plain.clone()))
        });
        let (footers, opened) = self.open_missing(own.collect(), wanted, keeps).await?;
        let mut footers = footers.into_iter();
        for ((&id, KeyedColumn { layout, .. }), cached) in unread {
            let (file, shift) = match (&layout.footer, &shared) {
                (Some(extent), _) => (
                    parse_footer(&extent.plain, footers.next().into_iter().collect())?,
                    layout.pages.plain.start - PARQUET_MAGIC_BYTES,
                ),
                (None, Some(shared)) => (shared.clone(), 0),
                (None, None) => return Err(Fault::internal("a column has no footer")),
            };
            let footer = Footer::new(file, id, shift).map_err(|error| fault_of(&error))?;
            cached.footer.get_or_init(|| Arc::new(footer));
        }
        Ok(opened)
    }

    /// One request gets `first`, and what the cache lacks of `wanted`.
    async fn open_missing<'a>(
        &'a self,
        mut first: Vec<Wanted<'a>>,
        wanted: Vec<(u32, &'a Extent, Range<u64>)>,
        keeps: bool,
    ) -> Result<(Vec<Bytes>, Vec<Bytes>), Fault> {
        let (count, mut found) = (first.len(), Vec::new());
        for (id, extent, range) in &wanted {
            let key = &self.keyed(*id)?.key;
            let kept = self.cached[id].opened(extent, range);
            first.extend(kept.is_none().then(|| (key, *extent, range.clone())));
            found.push(kept);
        }
        let mut opened = self.open(first).await?;
        let mut missing = opened.split_off(count).into_iter();
        let filled = wanted.iter().zip(found).filter_map(|((id, extent, range), kept)| {
            let keep = |bytes: &_| self.cached[id].keep_opened(extent, range, bytes);
            kept.or_else(|| {
                missing.next().inspect(|bytes| {
                    if keeps {
                        keep(bytes)
                    }
                })
            })
        });
        Ok((opened, filled.collect()))
    }

    /// Fetches, authenticates and decrypts, with one request.
    async fn open(&self, wanted: Vec<Wanted<'_>>) -> Result<Vec<Bytes>, Fault> {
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
        if let Some(held) = &self.split.held {
            let parts = ranges.iter().map(|it| &held[index(it.start)..index(it.end)]);
            return Ok(Vec::from_iter(parts).concat().into());
        }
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

impl std::fmt::Debug for SealedFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SealedFile({})", self.split.id)
    }
}
