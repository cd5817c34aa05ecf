//! Encodes and encrypts one split: its sealed object and its token file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Float64Type, Int32Type, Int64Type, Schema, SchemaRef,
};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use veilql_cryptoboxes::{ColumnKey, Cryptobox, FrameAddress, Keys, Reveals};
use veilql_protocol::host::index;
use veilql_protocol::layout::{
    self, ALGORITHM, FORMAT_VERSION, ObjectKind, PARQUET_MAGIC_BYTES, stored_column_name,
};
use veilql_protocol::manifest::{
    Column, ColumnStatistics, Part, Protection, SealedColumn, Split, Table, TokenColumn, TokenFile,
};
use veilql_protocol::{Digest, Id};

use super::column_tokens::ColumnTokens;
use crate::error::OrError;
use crate::{Error, Result};

/// Tokens are wide, and Parquet's usual limit would end their dictionary early.
const TOKEN_DICTIONARY_BYTES: usize = 32 << 20;
/// A search opens a page for each row that it finds.
const SEARCHED_PAGE_BYTES: usize = 64 << 10;

/// Holds one table's keys for the length of a write.
pub(crate) struct SplitWriter {
    table: Id,
    compressed: bool,
    footer_key: (Id, ColumnKey),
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
            compressed: table.compressed,
            footer_key: (table.footer_key, keys.column_key(table.footer_key).or_error()?),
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
        let fields = self
            .columns
            .iter()
            .map(|writer| stored_field(&writer.column, writer.column.data_type().clone()));
        let values = batches.iter().map(|batch| Ok(batch.columns().to_vec()));
        let mut properties = self.properties(batches);
        for ColumnWriter { column, .. } in &self.columns {
            if let Protection::Keywords(_) = column.protection {
                let path = || stored_column_name(column.id).into();
                properties = properties
                    .set_column_data_page_size_limit(path(), SEARCHED_PAGE_BYTES)
                    .set_column_dictionary_page_size_limit(path(), SEARCHED_PAGE_BYTES);
            }
        }
        let file = ParquetFile::write(fields.collect(), values, properties)?;

        let mut sealed = Vec::with_capacity(file.bytes.len() + file.bytes.len() / 8);
        sealed.extend(layout::header(ObjectKind::Sealed));
        let mut seal = |key: &ColumnKey, column, range| {
            let bytes = file.slice(range);
            key.frame_key(self.address(column, id)).seal(bytes, &mut sealed);
            bytes.len() as u64
        };
        let footer_length = seal(&self.footer_key.1, None, &file.footer);
        let columns = self.columns.iter().zip(&file.columns).enumerate().map(
            |(position, (writer, range))| SealedColumn {
                column: writer.column.id,
                key: writer.column.key,
                length: seal(&writer.key, Some(writer.column.id), range),
                statistics: statistics(batches.iter().map(|batch| batch.column(position))),
                index: None,
            },
        );
        let mut columns: Vec<_> = columns.collect();
        drop(file);
        for (position, ColumnWriter { column, key, .. }) in self.columns.iter().enumerate() {
            let Protection::Keywords(encoding) = column.protection else { continue };
            let key = key.index_key(self.address(Some(column.id), id));
            let index = key.seal(&values_at(position, batches), encoding, &mut sealed).or_error();
            columns[position].index = Some(index.map_err(|error| within(column, error))?);
        }

        let (tokens, token_bytes) = self.tokens(id, batches)?.unzip();
        let split =
            Split { id, rows, columns, footer_key: self.footer_key.0, footer_length, tokens };
        Ok(EncodedSplit { split, sealed: sealed.into(), tokens: token_bytes })
    }

    fn address(&self, column: Option<u32>, split: Id) -> FrameAddress {
        FrameAddress { table: self.table, column, split }
    }

    fn tokens(&self, id: Id, batches: &[RecordBatch]) -> Result<Option<(TokenFile, Bytes)>> {
        let version = KeyValue::new(
            "veilql".into(),
            format!("format {FORMAT_VERSION}, algorithm {ALGORITHM}"),
        );
        // The host reads and checks whole columns, so page indexes would go unused.
        let mut properties = (self.properties(batches))
            .set_dictionary_page_size_limit(TOKEN_DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(vec![version]));
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let (mut fields, mut made) = (Vec::new(), Vec::new());
        for (position, ColumnWriter { column, key, cryptobox }) in self.columns.iter().enumerate() {
            let cryptobox = match column.protection {
                Protection::Ore(it) => Arc::new(key.ore(self.address(Some(column.id), id), it)),
                _ => cryptobox.clone(),
            };
            let Some(token_type) = cryptobox.token_type() else { continue };
            let reveals = cryptobox.reveals();
            let tokens = ColumnTokens::new(column, cryptobox, values_at(position, batches))
                .map_err(|error| within(column, error))?;
            let path = || stored_column_name(column.id).into();
            let is_unique = reveals == Reveals::Nothing
                || tokens.distinct().is_some_and(|distinct| distinct as usize * 10 > rows * 9);
            if is_unique {
                properties = properties.set_column_dictionary_enabled(path(), false);
            }
            // Random bytes have no useful bounds, and only their repeats can be compressed.
            if reveals < Reveals::Order {
                properties =
                    properties.set_column_statistics_enabled(path(), EnabledStatistics::None);
                if is_unique {
                    properties =
                        properties.set_column_compression(path(), Compression::UNCOMPRESSED);
                }
            }
            fields.push(stored_field(column, token_type));
            made.push((column, tokens));
        }
        if made.is_empty() {
            return Ok(None);
        }
        let tokens = (0..batches.len()).map(|batch| {
            made.iter()
                .map(|(column, tokens)| tokens.batch(batch).map_err(|it| within(column, it)))
                .collect()
        });
        let mut file = ParquetFile::write(fields, tokens, properties)?;
        file.columns[0].start = 0;

        let part = |range: &Range<u64>| Part {
            range: range.clone(),
            digest: Digest::of(file.slice(range)),
        };
        let columns = made.iter().zip(&file.columns).map(|((column, tokens), range)| TokenColumn {
            column: column.id,
            key: match &column.protection {
                Protection::Ore(_) => Some(column.key),
                other => other.tokens().map(|tokens| tokens.key),
            },
            distinct: tokens.distinct(),
            part: part(range),
        });
        let listed = TokenFile { columns: columns.collect(), footer: part(&file.footer) };
        Ok(Some((listed, file.bytes.into())))
    }

    fn properties(&self, batches: &[RecordBatch]) -> WriterPropertiesBuilder {
        let compression = if self.compressed {
            Compression::ZSTD(ZstdLevel::default())
        } else {
            Compression::UNCOMPRESSED
        };
        let mut properties = WriterProperties::builder()
            .set_compression(compression)
            .set_dictionary_enabled(self.compressed);
        // Parquet's bounds leave NaN out, and DataFusion would skip it with them.
        for (position, ColumnWriter { column, .. }) in self.columns.iter().enumerate() {
            if batches.iter().any(|batch| has_nan(batch.column(position))) {
                let path = stored_column_name(column.id).into();
                properties =
                    properties.set_column_statistics_enabled(path, EnabledStatistics::None);
            }
        }
        properties
    }
}

fn values_at(position: usize, batches: &[RecordBatch]) -> Vec<ArrayRef> {
    batches.iter().map(|batch| batch.column(position).clone()).collect()
}

fn within(column: &Column, error: Error) -> Error {
    error.within(format!("column {}", column.field.name()))
}

fn has_nan(values: &ArrayRef) -> bool {
    let is_nan =
        |floats: ArrayRef| floats.as_primitive::<Float64Type>().iter().flatten().any(f64::is_nan);
    values.data_type().is_floating() && cast(values, &DataType::Float64).is_ok_and(is_nan)
}

fn stored_field(column: &Column, data_type: DataType) -> Field {
    Field::new(stored_column_name(column.id), data_type, column.field.is_nullable())
}

/// A Parquet file of one row group, and where its parts lie.
struct ParquetFile {
    bytes: Vec<u8>,
    columns: Vec<Range<u64>>,
    footer: Range<u64>,
}

impl ParquetFile {
    fn write(
        fields: Vec<Field>,
        batches: impl Iterator<Item = Result<Vec<ArrayRef>>>,
        properties: WriterPropertiesBuilder,
    ) -> Result<Self> {
        let schema: SchemaRef = Arc::new(Schema::new(fields));
        let properties = properties.set_max_row_group_row_count(None).build();
        let mut bytes = Vec::new();
        let mut writer = ArrowWriter::try_new(&mut bytes, schema.clone(), Some(properties))
            .map_err(Error::rejected)?;
        for columns in batches {
            writer
                .write(&RecordBatch::try_new(schema.clone(), columns?).map_err(Error::unexpected)?)
                .map_err(Error::rejected)?;
        }
        let metadata = writer.close().map_err(Error::rejected)?;

        // A nested column is several chunks, one after another.
        let (mut columns, mut end) = (vec![0..0; schema.fields().len()], PARQUET_MAGIC_BYTES);
        for (leaf, chunk) in
            metadata.row_groups().iter().flat_map(|group| group.columns()).enumerate()
        {
            let (start, length) = chunk.byte_range();
            if start != end || metadata.num_row_groups() != 1 {
                return Err(Error::internal("Parquet laid a split out in an unexpected way"));
            }
            end += length;
            let range =
                &mut columns[metadata.file_metadata().schema_descr().get_column_root_idx(leaf)];
            *range = if range.end == 0 { start } else { range.start }..end;
        }
        Ok(Self { footer: end..bytes.len() as u64, bytes, columns })
    }

    fn slice(&self, range: &Range<u64>) -> &[u8] {
        &self.bytes[index(range.start)..index(range.end)]
    }
}

fn statistics<'a>(parts: impl Iterator<Item = &'a ArrayRef> + Clone) -> ColumnStatistics {
    let nulls = parts.clone().map(|part| part.logical_null_count()).sum::<usize>();
    let bounds = parts.filter_map(bounds).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    ColumnStatistics { nulls: nulls.try_into().unwrap_or(u32::MAX), bounds }
}

fn bounds(values: &ArrayRef) -> Option<(i128, i128)> {
    macro_rules! of {
        ($values:expr, $kind:ty) => {{
            let values = $values.as_primitive::<$kind>();
            Some((min(values)?.into(), max(values)?.into()))
        }};
    }
    match values.data_type() {
        DataType::Decimal128(..) => of!(values, Decimal128Type),
        DataType::Int8
        | DataType::Int16
        | DataType::Int32
        | DataType::Date32
        | DataType::UInt8
        | DataType::UInt16 => {
            let values = cast(values, &DataType::Int32).ok()?;
            of!(values, Int32Type)
        }
        DataType::Int64 | DataType::UInt32 | DataType::Timestamp(..) => {
            let values = cast(values, &DataType::Int64).ok()?;
            of!(values, Int64Type)
        }
        _ => None,
    }
}
