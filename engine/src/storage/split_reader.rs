//! Reads whole splits in the client, to verify them or to write them again.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use tokio::runtime::Handle;
use veilql_cryptoboxes::{FrameAddress, Keys, MasterKey};
use veilql_files::read::or_failure;
use veilql_protocol::Digest;
use veilql_protocol::host::{Host, index, span};
use veilql_protocol::layout::{self, HEADER_BYTES, ObjectKind, stored_column_name};
use veilql_protocol::manifest::{Column, Index, Manifest, Split, Table, TokenFile};
use veilql_protocol::name::ObjectName;

use super::Rows;
use crate::error::OrError;
use crate::{Error, Result};

const BATCH_ROWS: usize = 8192;

/// Of one table.
#[derive(Clone)]
pub(crate) struct SplitReader {
    host: Arc<dyn Host>,
    manifest: Arc<Manifest>,
    master: Arc<MasterKey>,
    table: usize,
}

impl SplitReader {
    pub fn new(
        host: Arc<dyn Host>,
        manifest: Arc<Manifest>,
        master: Arc<MasterKey>,
        name: &str,
    ) -> Result<Self> {
        let table = manifest.tables.iter().position(|table| table.name == name);
        Ok(Self { host, manifest, master, table: table.ok_or_else(|| Error::no_table(name))? })
    }

    /// The split is fetched when its first rows are asked for.
    pub fn rows(&self, split: usize) -> Rows {
        let reader = self.clone();
        Box::new(std::iter::once_with(move || or_failure(reader.fetch(split))).flatten())
    }

    /// The first `rows` of the split's token file, if it has one.
    pub fn tokens(&self, split: usize, rows: usize) -> Result<Option<RecordBatch>> {
        let split = &self.manifest.tables[self.table].splits[split];
        let Some(listed) = &split.tokens else { return Ok(None) };
        let file = self.get(ObjectName::Tokens(split.id), |stored| {
            Ok(tokens_are_whole(&stored, listed).then_some(stored))
        })?;
        let reader = ParquetRecordBatchReader::try_new(file, rows);
        reader.map_err(Error::unexpected)?.next().transpose().map_err(Error::unexpected)
    }

    /// `open` gives `None` unless the object is authentic.
    fn get(
        &self,
        name: ObjectName,
        open: impl Fn(Bytes) -> Result<Option<Bytes>>,
    ) -> Result<Bytes> {
        let damaged = |how| Error::integrity(format!("{name} is {how}"));
        let stored = Handle::current().block_on(self.host.get(name)).or_error()?;
        open(stored.ok_or_else(|| damaged("missing"))?)?.ok_or_else(|| damaged("altered"))
    }

    fn fetch(self, split: usize) -> Result<Rows> {
        let table = &self.manifest.tables[self.table];
        let (split, keys) = (&table.splits[split], self.master.keys(&self.manifest));
        let file =
            self.get(ObjectName::Sealed(split.id), |it| open_split(&it, table, split, keys))?;
        let batches = ParquetRecordBatchReaderBuilder::try_new(file)
            .and_then(|reader| reader.with_batch_size(BATCH_ROWS).build())
            .map_err(Error::unexpected)?;
        Ok(Box::new(batches.map(move |batch| {
            let batch = batch.map_err(Error::unexpected)?;
            let columns = self.manifest.tables[self.table].columns.iter();
            Ok(columns.map(|column| values_of(column, &batch)).collect())
        })))
    }
}

fn values_of(column: &Column, batch: &RecordBatch) -> ArrayRef {
    let stored = batch.column_by_name(&stored_column_name(column.id)).cloned();
    stored.unwrap_or_else(|| new_null_array(column.data_type(), batch.num_rows()))
}

/// The Parquet file in a sealed split; `None` unless every stored byte is authentic.
pub(crate) fn open_split(
    stored: &[u8],
    table: &Table,
    split: &Split,
    keys: Keys,
) -> Result<Option<Bytes>> {
    let (extents, footer) = split.extents();
    let columns = split.columns.iter().zip(extents).map(|(it, at)| (it.key, Some(it.column), at));
    let (mut file, mut end) = (b"PAR1".to_vec(), HEADER_BYTES);
    for (key, column, extent) in columns.chain([(split.footer_key, None, footer)]) {
        let address = FrameAddress { table: table.id, column, split: split.id };
        let key = keys.column_key(key).or_error()?.frame_key(address);
        let frames = extent.frames(&extent.plain);
        let range = extent.stored(&frames);
        end = end.max(index(range.end));
        let sealed = stored.get(index(range.start)..index(range.end));
        let Some(opened) = sealed.and_then(|sealed| key.open(&extent, &frames, sealed).ok()) else {
            return Ok(None);
        };
        file.extend(&opened[..span(&extent.plain)]);
    }
    for (column, Index { shape, .. }, place) in split.indexes() {
        let address =
            FrameAddress { table: table.id, column: Some(column.column), split: split.id };
        let key = keys.column_key(column.key).or_error()?.index_key(address);
        end = index(place.end);
        if !stored.get(index(place.start)..end).is_some_and(|it| key.is_whole(*shape, it)) {
            return Ok(None);
        }
    }
    let is_whole = stored.len() == end && stored.starts_with(&layout::header(ObjectKind::Sealed));
    Ok(is_whole.then(|| file.into()))
}

pub(crate) fn tokens_are_whole(bytes: &[u8], file: &TokenFile) -> bool {
    let mut parts = file.columns.iter().map(|column| &column.part).chain([&file.footer]);
    bytes.len() as u64 == file.footer.range.end
        && parts.all(|part| {
            Digest::of(&bytes[index(part.range.start)..index(part.range.end)]) == part.digest
        })
}
