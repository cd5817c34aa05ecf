//! Reads whole splits in the client, to verify them or to write them again.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::filter;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tokio::runtime::Handle;
use veilql_cryptoboxes::{ExtentKey, KeyAddress, Keys, MasterKey};
use veilql_files::read::or_failure;
use veilql_protocol::hash_tree::Fetched;
use veilql_protocol::host::Host;
use veilql_protocol::layout::{
    self, ColumnLayout, Extent, Format, ObjectKind, index, span, stored_column_name,
};
use veilql_protocol::manifest::{Column, Index, Manifest, Split, Table, TokenFile};
use veilql_protocol::name::ObjectName;
use veilql_protocol::{Digest, Id};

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
    deleted: Arc<OnceLock<BTreeMap<Id, Vec<u32>>>>,
}

impl SplitReader {
    pub fn new(
        host: Arc<dyn Host>,
        manifest: Arc<Manifest>,
        master: Arc<MasterKey>,
        name: &str,
    ) -> Result<Self> {
        let table = manifest.tables.iter().position(|table| table.name == name);
        Ok(Self {
            host,
            manifest,
            master,
            table: table.ok_or_else(|| Error::no_table(name))?,
            deleted: Arc::default(),
        })
    }

    pub fn all_rows(self) -> Rows {
        let splits = 0..self.manifest.tables[self.table].splits.len();
        Box::new(splits.flat_map(move |split| self.rows(split)))
    }

    /// Those that are still in the table.
    pub fn rows(&self, split: usize) -> Rows {
        let (deleted, mut rows) = (self.deleted(split), 0..);
        if deleted.is_empty() {
            return self.stored_rows(split);
        }
        Box::new(self.stored_rows(split).map(move |columns| {
            let columns = columns?;
            let own = rows.by_ref().take(columns[0].len());
            let live = BooleanArray::from_iter(own.map(|row| deleted.binary_search(&row).is_err()));
            columns.iter().map(|values| filter(values, &live).map_err(Error::rejected)).collect()
        }))
    }

    /// The numbers of those that are not, ascending.
    pub fn deleted(&self, split: usize) -> Vec<u32> {
        let table = &self.manifest.tables[self.table];
        let all = self.deleted.get_or_init(|| table.deleted_by_split());
        all.get(&table.splits[split].id).cloned().unwrap_or_default()
    }

    /// Both. The split is fetched when its first rows are asked for.
    pub fn stored_rows(&self, split: usize) -> Rows {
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
    fn get<T>(&self, name: ObjectName, open: impl Fn(Bytes) -> Result<Option<T>>) -> Result<T> {
        let damaged = |how| Error::integrity(format!("{name} is {how}"));
        let stored = Handle::current().block_on(self.host.get(name)).or_error()?;
        open(stored.ok_or_else(|| damaged("missing"))?)?.ok_or_else(|| damaged("altered"))
    }

    fn fetch(self, split: usize) -> Result<Rows> {
        let table = &self.manifest.tables[self.table];
        let (split, keys) = (&table.splits[split], self.master.keys(&self.manifest));
        let open = |stored| open_split(&stored, table, split, keys);
        let files = match split.held.clone() {
            Some(held) => {
                open(held)?.ok_or_else(|| Error::internal("a held split does not open"))?
            }
            None => self.get(ObjectName::Sealed(split.id), open)?,
        };
        let reader = |file| ParquetRecordBatchReader::try_new(file, BATCH_ROWS);
        let readers = files.into_iter().map(reader).collect::<Result<Vec<_>, _>>();
        let mut readers = readers.map_err(Error::unexpected)?;
        Ok(Box::new(std::iter::from_fn(move || {
            let batches: Result<Vec<_>, _> =
                readers.iter_mut().map(Iterator::next).collect::<Option<_>>()?;
            let columns = self.manifest.tables[self.table].columns.iter();
            let values =
                |batches: Vec<_>| columns.map(|column| values_of(column, &batches)).collect();
            Some(batches.map(values).map_err(Error::unexpected))
        })))
    }
}

/// `batches` are of the same rows.
fn values_of(column: &Column, batches: &[RecordBatch]) -> ArrayRef {
    let name = stored_column_name(column.id);
    let stored = batches.iter().find_map(|batch| batch.column_by_name(&name)).cloned();
    stored.unwrap_or_else(|| new_null_array(column.data_type(), batches[0].num_rows()))
}

/// The Parquet files in a sealed split: one for each column, or in format 1 one for all. `None`
/// unless every stored byte is authentic.
pub(crate) fn open_split(
    stored: &Bytes,
    table: &Table,
    split: &Split,
    keys: Keys,
) -> Result<Option<Vec<Bytes>>> {
    let layout = split.layout();
    let contents = match split.tree {
        Some(tree) => tree.check_whole(stored),
        None => stored
            .starts_with(&layout::header(Format::One, ObjectKind::Sealed))
            .then(|| Fetched::unchecked(stored.clone())),
    };
    let Some(contents) = contents.filter(|it| it.len() as u64 == layout.end) else {
        return Ok(None);
    };
    let address = |column| KeyAddress { table: table.id, column, split: split.id };

    let mut extents = Vec::new();
    for (column, ColumnLayout { pages, footer, index, .. }) in
        split.columns.iter().zip(layout.columns)
    {
        let (key, address) =
            (keys.column_key(column.key).or_error()?, address(Some(column.column)));
        if let Some((Index { shape, .. }, place)) = column.index.as_ref().zip(index)
            && !contents
                .slice(&place)
                .is_some_and(|it| key.index_key(address).is_whole(*shape, &it))
        {
            return Ok(None);
        }
        extents.push((key.extent_key(address), pages, false));
        extents.extend(footer.map(|footer| (key.extent_key(address), footer, true)));
    }
    if let Some((key, footer)) = split.footer_key.zip(layout.footer) {
        extents.push((keys.column_key(key).or_error()?.extent_key(address(None)), footer, true));
    }
    let file = |parts: &[(ExtentKey, Extent, bool)]| {
        let mut file = b"PAR1".to_vec();
        for (key, extent, _) in parts {
            let sealed = contents.slice(&extent.stored_whole())?;
            let opened = key.open(extent, &extent.covering(&extent.plain), &sealed).ok()?;
            file.extend(&opened[..span(&extent.plain)]);
        }
        Some(file.into())
    };
    Ok(extents.split_inclusive(|(_, _, is_footer)| *is_footer).map(file).collect())
}

pub(crate) fn tokens_are_whole(bytes: &[u8], file: &TokenFile) -> bool {
    let mut parts = file.columns.iter().map(|column| &column.part).chain([&file.footer]);
    bytes.len() as u64 == file.footer.range.end
        && parts.all(|part| {
            Digest::of(&bytes[index(part.range.start)..index(part.range.end)]) == part.digest
        })
}
