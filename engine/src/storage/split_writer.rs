//! Encodes and encrypts one split: its sealed object and its token file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::take;
use bytes::Bytes;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::EnabledStatistics;
use veilql_cryptoboxes::{ColumnKey, Cryptobox, KeyAddress, Keys, Reveals};
use veilql_protocol::hash_tree::HashTree;
use veilql_protocol::layout::{self, ALGORITHM, Format, ObjectKind, span, stored_column_name};
use veilql_protocol::manifest::{
    Column, Part, Protection, SealedColumn, Split, Table, TokenColumn, TokenFile,
};
use veilql_protocol::{Digest, Id};

use super::column_file::Paging;
use super::column_tokens::Numbered;
use super::dictionary_chunk::Dictionary;
use super::parquet_file::{Chunk, ParquetFile, stored_field};
use super::statistics::{has_nan, statistics};
use crate::error::OrError;
use crate::{Error, Result};

/// A read is rounded out to the hash tree's leaves, and each leaf adds 64 bytes to the object.
const LOOKUP_LEAF_BYTES: u64 = 2 << 10;
const SCAN_LEAF_BYTES: u64 = 16 << 10;

/// Holds one table's keys for the length of a write.
pub(crate) struct SplitWriter {
    table: Id,
    paging: Paging,
    cluster_by: Vec<u32>,
    columns: Vec<ColumnWriter>,
}

struct ColumnWriter {
    column: Column,
    key: ColumnKey,
    cryptobox: Arc<dyn Cryptobox>,
}

pub(crate) struct EncodedSplit {
    pub split: Split,
    pub sealed: Bytes,
    pub tokens: Option<Bytes>,
}

impl SplitWriter {
    pub fn new(table: &Table, keys: Keys) -> Result<Self> {
        let writer = |column: &Column| {
            Ok::<_, veilql_protocol::Fault>(ColumnWriter {
                column: column.clone(),
                key: keys.column_key(column.key)?,
                cryptobox: keys.cryptobox(column)?.into(),
            })
        };
        Ok(Self {
            table: table.id,
            paging: Paging::of(table),
            cluster_by: table.cluster_by.clone(),
            columns: table.columns.iter().map(writer).collect::<Result<_, _>>().or_error()?,
        })
    }

    /// `batches` have the table's schema, and at least one row.
    pub fn encode(&self, id: Id, batches: &[RecordBatch]) -> Result<EncodedSplit> {
        let rows = batches
            .iter()
            .map(RecordBatch::num_rows)
            .sum::<usize>()
            .try_into()
            .map_err(Error::unexpected)?;
        let (mut files, mut columns, mut numbered) = (Vec::new(), Vec::new(), Vec::new());
        for (position, ColumnWriter { column, .. }) in self.columns.iter().enumerate() {
            let values = values_at(position, batches);
            let own = column.keying().map(|_| Numbered::new(column, &values)).transpose()?;
            let is_lowered = column.keying().is_some_and(|keying| keying.lower);
            let counted = own.as_ref().filter(|_| !is_lowered).and_then(Numbered::distinct);
            let (statistics, is_clustered) =
                (statistics(&values, counted), self.cluster_by.contains(&column.id));
            let file = self.paging.write(column, is_clustered, &values, statistics.distinct)?;
            columns.push(SealedColumn {
                column: column.id,
                key: column.key,
                length: span(&file.columns[0]) as u64,
                footer_length: Some(span(&file.footer) as u64),
                statistics,
                counts: None,
                index: None,
            });
            files.push(file);
            numbered.push(own);
        }

        // In the order of `Split::layout`.
        let bytes: usize = files.iter().map(|file| file.bytes.len()).sum();
        let mut sealed = Vec::with_capacity(bytes + bytes / 8);
        sealed.extend(layout::header(Format::NEWEST, ObjectKind::Sealed));
        let keys = self.columns.iter().map(|it| it.key.extent_key(self.address(&it.column, id)));
        let keys = Vec::from_iter(keys);
        keys.iter().zip(&files).for_each(|(key, it)| key.seal(it.slice(&it.footer), &mut sealed));
        keys.iter()
            .zip(files)
            .for_each(|(key, it)| key.seal(it.slice(&it.columns[0]), &mut sealed));
        for (position, (key, numbered)) in keys.iter().zip(&numbered).enumerate() {
            let (Some(numbered), column) = (numbered, &self.columns[position].column) else {
                continue;
            };
            let (counts, table) = numbered.counts(column, key).map_err(|it| within(column, it))?;
            key.seal(&table, &mut sealed);
            columns[position].counts = Some(counts);
        }
        for (position, ColumnWriter { column, key, .. }) in self.columns.iter().enumerate() {
            let Protection::Keywords(encoding) = column.protection else { continue };
            let key = key.index_key(self.address(column, id));
            let index = key.seal(&values_at(position, batches), encoding, &mut sealed).or_error();
            columns[position].index = Some(index.map_err(|error| within(column, error))?);
        }
        let leaf_bytes = if self.paging.is_looked_up { LOOKUP_LEAF_BYTES } else { SCAN_LEAF_BYTES };
        let tree = Some(HashTree::append_to(&mut sealed, leaf_bytes));

        let (tokens, token_bytes) = self.tokens(id, batches, numbered)?.unzip();
        let (footer_key, footer_length, sorted_by) = (None, None, self.cluster_by.clone());
        let split = Split {
            id,
            rows,
            columns,
            tree,
            footer_key,
            footer_length,
            tokens,
            sorted_by,
            held: None,
        };
        Ok(EncodedSplit { split, sealed: sealed.into(), tokens: token_bytes })
    }

    fn address(&self, column: &Column, split: Id) -> KeyAddress {
        KeyAddress { table: self.table, column: Some(column.id), split }
    }

    fn tokens(
        &self,
        id: Id,
        batches: &[RecordBatch],
        mut numbered: Vec<Option<Numbered>>,
    ) -> Result<Option<(TokenFile, Bytes)>> {
        let version = KeyValue::new(
            "veilql".into(),
            format!("format {}, algorithm {ALGORITHM}", Format::NEWEST as u16),
        );
        // The host reads and checks whole columns, so page indexes would go unused.
        let mut properties = (self.paging.for_scans())
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(vec![version]));
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let (mut chunks, mut made) = (Vec::new(), Vec::new());
        for (position, ColumnWriter { column, key, cryptobox }) in self.columns.iter().enumerate() {
            let cryptobox = match column.protection {
                Protection::Ore(it) => Arc::new(key.ore(self.address(column, id), it)),
                _ => cryptobox.clone(),
            };
            let Some(token_type) = cryptobox.token_type() else { continue };
            let reveals = cryptobox.reveals();
            let values = values_at(position, batches);
            let has_bounds = reveals >= Reveals::Order && !values.iter().any(has_nan);
            let tokens =
                |values| cryptobox.tokens(values).or_error().map_err(|it| within(column, it));
            let shared = numbered[position].take().filter(|_| column.protection.tokens().is_some());
            let distinct = shared.as_ref().and_then(Numbered::distinct);
            let path = || stored_column_name(column.id).into();
            let is_unique = reveals == Reveals::Nothing
                || distinct.is_some_and(|distinct| distinct as usize * 10 > rows * 9);
            if is_unique {
                properties = properties.set_column_dictionary_enabled(path(), false);
            }
            // Random bytes have no useful bounds, and only their repeats can be compressed.
            if !has_bounds {
                properties =
                    properties.set_column_statistics_enabled(path(), EnabledStatistics::None);
            }
            if is_unique && reveals < Reveals::Order {
                properties = properties.set_column_compression(path(), Compression::UNCOMPRESSED);
            }
            // Equal values have equal tokens, so each different one is encrypted once.
            let chunk = match &shared {
                None => Chunk::Batches(values.iter().map(tokens).collect::<Result<_>>()?),
                Some(Numbered { values, numbers }) if is_unique || !self.paging.compressed => {
                    let each = take(&tokens(values)?, numbers, None).map_err(Error::unexpected)?;
                    Chunk::Batches(vec![each])
                }
                Some(Numbered { values, numbers }) => {
                    let (values, numbers) = (tokens(values)?, numbers.clone());
                    Chunk::Numbered(Dictionary { values, numbers, has_bounds })
                }
            };
            chunks.push((stored_field(column, token_type), chunk));
            made.push((column, distinct));
        }
        if made.is_empty() {
            return Ok(None);
        }
        let mut file = ParquetFile::write(chunks, properties)?;
        file.columns[0].start = 0;

        let part = |range: &Range<u64>| Part {
            range: range.clone(),
            digest: Digest::of(file.slice(range)),
        };
        let columns =
            made.iter().zip(&file.columns).map(|(&(column, distinct), range)| TokenColumn {
                column: column.id,
                key: match &column.protection {
                    Protection::Ore(_) => Some(column.key),
                    other => other.tokens().map(|tokens| tokens.key),
                },
                distinct,
                part: part(range),
            });
        let listed = TokenFile { columns: columns.collect(), footer: part(&file.footer) };
        Ok(Some((listed, file.bytes.into())))
    }
}

fn values_at(position: usize, batches: &[RecordBatch]) -> Vec<ArrayRef> {
    batches.iter().map(|batch| batch.column(position).clone()).collect()
}

fn within(column: &Column, error: Error) -> Error {
    error.within(format!("column {}", column.field.name()))
}
