//! A split as one scan reads it, so that no SEALED value decides which bytes the host serves.
//!
//! Either the scan fetches its columns whole, and any statistic may spare it decoding them. Or it
//! fetches what it decodes, and sees the statistics of `CLUSTER BY` columns alone.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use veilql_exec::split_file::SplitFile;
use veilql_protocol::Fault;
use veilql_protocol::layout::stored_column_name;
use veilql_protocol::selection::HostOperator;
use veilql_protocol::stage::{SplitAccount, SplitOutcome};

use crate::sealed_file::SealedFile;
use crate::selection::Selected;

#[derive(Debug)]
pub(crate) struct ScannedFile {
    pub file: Arc<SealedFile>,
    /// All of these are checked, or a host could damage a part to learn if it was needed.
    whole_columns: Vec<Range<u64>>,
    /// Set once an index or a selection has chosen its rows, to the host's part in that.
    narrowed: OnceLock<Vec<HostOperator>>,
    was_opened: AtomicBool,
    was_read: AtomicBool,
}

impl ScannedFile {
    pub fn new(file: Arc<SealedFile>, columns: &[u32]) -> Self {
        let split = &file.split;
        let mut whole_columns = Vec::new();
        if split.skips_decoding && !columns.iter().any(|it| split.prunable.contains(it)) {
            let stored = columns.iter().filter_map(|column| split.columns.get(column));
            whole_columns.extend(stored.map(|column| column.layout.pages.plain.clone()));
            whole_columns.sort_by_key(|range| range.start);
        }
        let (narrowed, was_opened, was_read) = Default::default();
        Self { file, whole_columns, narrowed, was_opened, was_read }
    }

    /// The scan will fetch only the pages of `rows`.
    pub fn narrow(&self, Selected { mut rows, by_host }: Selected) -> RowSelection {
        // A cluster's task may be tried again, and then finds the same.
        let _ = self.narrowed.set(by_host);
        rows.sort_unstable();
        rows.dedup();
        let ranges = rows.into_iter().map(|row| row as usize..row as usize + 1);
        RowSelection::from_consecutive_ranges(ranges, self.file.split.rows as usize)
    }

    pub fn account(&self, scan: u32, stopped_early: bool) -> SplitAccount {
        SplitAccount {
            scan,
            split: self.file.split.id,
            outcome: match (self.was_read.load(Ordering::Relaxed), stopped_early) {
                (true, _) => SplitOutcome::Read,
                (false, false) => SplitOutcome::Pruned,
                (false, true) => SplitOutcome::Abandoned,
            },
            was_opened: self.was_opened.load(Ordering::Relaxed),
            selections: self.narrowed.get().cloned().unwrap_or_default(),
        }
    }

    /// DataFusion skips rows by whatever statistics it finds, so it is shown no others.
    fn with_prunable_statistics(
        &self,
        metadata: ParquetMetaData,
    ) -> Result<ParquetMetaData, ParquetError> {
        let names: Vec<_> =
            self.file.split.prunable.iter().map(|&id| stored_column_name(id)).collect();
        let leaves = metadata.file_metadata().schema_descr().columns().iter();
        let shown: Vec<_> = leaves.map(|leaf| names.contains(&leaf.path().parts()[0])).collect();

        let mut builder = metadata.into_builder();
        // With no index at all, DataFusion would read the stored one again.
        let mut indexes = builder.take_column_index().unwrap_or_else(|| vec![Vec::new()]);
        for index in &mut indexes {
            index.resize(shown.len(), ColumnIndexMetaData::NONE);
            let hidden = index.iter_mut().zip(&shown).filter(|(_, is_shown)| !**is_shown);
            hidden.for_each(|(pages, _)| *pages = ColumnIndexMetaData::NONE);
        }
        for group in builder.take_row_groups() {
            let mut group = group.into_builder();
            let chunk = |(chunk, &is_shown): (ColumnChunkMetaData, _)| match is_shown {
                true => Ok(chunk),
                false => chunk.into_builder().clear_statistics().build(),
            };
            let chunks = group.take_columns().into_iter().zip(&shown).map(chunk);
            let chunks = chunks.collect::<Result<_, _>>()?;
            builder = builder.add_row_group(group.set_column_metadata(chunks).build()?);
        }
        Ok(builder.set_column_index(Some(indexes)).build())
    }
}

#[async_trait]
impl SplitFile for ScannedFile {
    fn footer(&self) -> Range<u64> {
        self.file.footer()
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, Fault> {
        self.was_read.store(true, Ordering::Relaxed);
        self.file.read(ranges).await
    }

    async fn metadata(&self) -> Result<Arc<ParquetMetaData>, Fault> {
        let metadata = self.file.metadata().await?;
        self.was_opened.store(true, Ordering::Relaxed);
        if !self.prefetched().is_empty() {
            return Ok(metadata);
        }
        let metadata = self.with_prunable_statistics(Arc::unwrap_or_clone(metadata));
        metadata.map(Arc::new).map_err(Fault::internal)
    }

    fn prefetched(&self) -> &[Range<u64>] {
        if self.narrowed.get().is_some() { &[] } else { &self.whole_columns }
    }
}
