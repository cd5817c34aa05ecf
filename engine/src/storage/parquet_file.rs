//! Writes Parquet in memory, and says where each column's bytes are.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterPropertiesBuilder;
use veilql_protocol::layout::{PARQUET_MAGIC_BYTES, index, stored_column_name};
use veilql_protocol::manifest::Column;

use crate::{Error, Result};

pub(super) fn stored_field(column: &Column, data_type: DataType) -> Field {
    Field::new(stored_column_name(column.id), data_type, column.field.is_nullable())
}

/// A Parquet file of one row group, and where its parts lie.
pub(super) struct ParquetFile {
    pub bytes: Vec<u8>,
    pub columns: Vec<Range<u64>>,
    pub footer: Range<u64>,
}

impl ParquetFile {
    pub fn write(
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

    pub fn slice(&self, range: &Range<u64>) -> &[u8] {
        &self.bytes[index(range.start)..index(range.end)]
    }
}
