//! One column of one split, as a Parquet file of its own.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use veilql_protocol::layout::{BLOCK_ROWS, LOOKUP_PAGE_ROWS, span};
use veilql_protocol::manifest::{Column, Protection, Table};

use super::parquet_file::{Chunk, ParquetFile, stored_field};
use super::statistics::{has_nan, is_roughly_ordered};
use crate::{Error, Result};

/// A look-up reads a page and the dictionary of each column, for each row that it finds.
const LOOKUP_PAGE_BYTES: usize = 8 << 10;
const LOOKUP_DICTIONARY_BYTES: usize = 32 << 10;
const LOOKUP_DICTIONARY_VALUES: usize = 2048;
/// Parquet looks at a page's size after so many rows.
const LOOKUP_BATCH_ROWS: usize = 256;
/// In a table that is only scanned, a dictionary is tried if its values repeat this often.
const ROWS_PER_DICTIONARY_VALUE: usize = 8;
/// zstd is slower than any encoding, so a size with it counts for one part in this many more.
const COMPRESSION_PENALTY: usize = 3;
const SAMPLE_ROWS: usize = 4096;

/// How a table's columns are encoded.
#[derive(Clone, Copy)]
pub(super) struct Paging {
    pub compressed: bool,
    /// Whether a column lets a few rows be found, so that it pays to read few bytes for each.
    pub is_looked_up: bool,
}

impl Paging {
    pub fn of(table: &Table) -> Self {
        let is_looked_up = table.columns.iter().any(|it| it.protection != Protection::Sealed);
        Self { compressed: table.compressed, is_looked_up }
    }

    /// With large pages.
    pub fn for_scans(self) -> WriterPropertiesBuilder {
        let compression = match self.compressed {
            true => Compression::ZSTD(ZstdLevel::default()),
            false => Compression::UNCOMPRESSED,
        };
        WriterProperties::builder()
            .set_compression(compression)
            .set_dictionary_enabled(self.compressed)
    }

    /// It takes the encoding that does best on the first rows.
    pub fn write(
        self,
        column: &Column,
        is_clustered: bool,
        values: &[ArrayRef],
        distinct: Option<u32>,
    ) -> Result<ParquetFile> {
        let field = stored_field(column, column.data_type().clone());
        let write = |values: &[ArrayRef], properties| {
            ParquetFile::write(vec![(field.clone(), Chunk::Batches(values.to_vec()))], properties)
        };
        let mut properties = self.for_scans().set_statistics_enabled(match () {
            // Parquet's bounds leave NaN out, and DataFusion would skip it with them.
            () if values.iter().any(has_nan) => EnabledStatistics::None,
            // Without compression, no size is to depend on the values.
            () if is_clustered || self.compressed && is_roughly_ordered(values) => {
                EnabledStatistics::Page
            }
            // The bounds of so many pages would be most of what a look-up reads.
            () if self.is_looked_up => EnabledStatistics::Chunk,
            () => EnabledStatistics::Page,
        });
        let rows: usize = values.iter().map(|it| it.len()).sum();
        let mut dictionary_values = rows / ROWS_PER_DICTIONARY_VALUE;
        properties = properties.set_data_page_row_count_limit(BLOCK_ROWS);
        if self.is_looked_up {
            dictionary_values = LOOKUP_DICTIONARY_VALUES;
            properties = properties
                .set_data_page_row_count_limit(LOOKUP_PAGE_ROWS as usize)
                .set_data_page_size_limit(LOOKUP_PAGE_BYTES)
                .set_dictionary_page_size_limit(LOOKUP_DICTIONARY_BYTES)
                .set_write_batch_size(LOOKUP_BATCH_ROWS);
        }
        // A small split is read whole, and is not worth the trials.
        if !self.compressed || rows < SAMPLE_ROWS {
            return write(values, properties);
        }
        let mut encodings = vec![properties.clone().set_dictionary_enabled(false)];
        let has_few_values = distinct.is_some_and(|count| count as usize <= dictionary_values);
        if is_held_as_integers(Arc::new(field.clone()))? {
            encodings.push(encodings[0].clone().set_encoding(Encoding::DELTA_BINARY_PACKED));
        } else if has_few_values && !self.is_looked_up {
            // The first rows would bear the cost of most of the dictionary.
            encodings.clear();
        }
        encodings.extend(has_few_values.then_some(properties));
        let (sample, mut tried) =
            ([values[0].slice(0, values[0].len().min(SAMPLE_ROWS))], Vec::new());
        for compressed in encodings {
            let plain = compressed.clone().set_compression(Compression::UNCOMPRESSED);
            for (properties, penalty) in [(plain, 0), (compressed, 1)] {
                let bytes = span(&write(&sample, properties.clone())?.columns[0]);
                tried.push((bytes + penalty * bytes / COMPRESSION_PENALTY, properties));
            }
        }
        tried.sort_by_key(|(bytes, _)| *bytes);
        write(values, tried.swap_remove(0).1)
    }
}

fn is_held_as_integers(field: FieldRef) -> Result<bool> {
    let schema = ArrowSchemaConverter::new().convert(&Schema::new([field]));
    let schema = schema.map_err(Error::rejected)?;
    Ok(schema
        .columns()
        .iter()
        .all(|leaf| matches!(leaf.physical_type(), Type::INT32 | Type::INT64)))
}
