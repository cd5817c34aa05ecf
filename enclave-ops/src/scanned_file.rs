//! A split as one scan reads it, so that no SEALED value decides which bytes the host serves.
//!
//! Either the scan fetches its columns whole, and any statistic may spare it decoding them. Or it
//! fetches what it decodes, and sees the statistics of `CLUSTER BY` columns alone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use veilql_exec::split_file::SplitFile;
use veilql_protocol::Fault;
use veilql_protocol::layout::stored_column_name;

use crate::sealed_file::SealedFile;

#[derive(Debug)]
pub(crate) struct ScannedFile {
    pub file: Arc<SealedFile>,
    /// Every frame of these is opened, or a host could damage one to learn if it was needed.
    whole_columns: Vec<Range<u64>>,
    was_read: AtomicBool,
}

impl ScannedFile {
    pub fn new(file: Arc<SealedFile>, columns: &[u32], is_searched: bool) -> Self {
        let split = &file.split;
        let skips_reads = is_searched || columns.iter().any(|it| split.prunable.contains(it));
        let mut whole_columns = Vec::new();
        if split.skips_decoding && !skips_reads {
            let stored = columns.iter().filter_map(|column| split.columns.get(column));
            whole_columns.extend(stored.map(|(keyed, _)| keyed.extent.plain.clone()));
            whole_columns.sort_by_key(|range| range.start);
        }
        Self { file, whole_columns, was_read: AtomicBool::new(false) }
    }

    pub fn was_read(&self) -> bool {
        self.was_read.load(Ordering::Relaxed)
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
        if !self.whole_columns.is_empty() {
            return Ok(metadata);
        }
        let metadata = self.with_prunable_statistics(Arc::unwrap_or_clone(metadata));
        metadata.map(Arc::new).map_err(Fault::internal)
    }

    fn prefetched(&self) -> &[Range<u64>] {
        &self.whole_columns
    }
}
