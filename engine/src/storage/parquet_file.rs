//! Writes Parquet in memory, and says where each column's bytes are.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::compute_leaves;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterPropertiesBuilder;
use veilql_protocol::layout::{PARQUET_MAGIC_BYTES, index, stored_column_name};
use veilql_protocol::manifest::Column;

use super::dictionary_chunk::Dictionary;
use crate::{Error, Result};

pub(super) fn stored_field(column: &Column, data_type: DataType) -> Field {
    Field::new(stored_column_name(column.id), data_type, column.field.is_nullable())
}

/// All the rows of one column.
pub(super) enum Chunk {
    Batches(Vec<ArrayRef>),
    Numbered(Dictionary),
}

/// A Parquet file of one row group, and where its parts lie.
pub(super) struct ParquetFile {
    pub bytes: Vec<u8>,
    pub columns: Vec<Range<u64>>,
    pub footer: Range<u64>,
}

impl ParquetFile {
    pub fn write(chunks: Vec<(Field, Chunk)>, properties: WriterPropertiesBuilder) -> Result<Self> {
        let (mut bytes, count) = (Vec::new(), chunks.len());
        let metadata = encode(chunks, properties, &mut bytes).map_err(Error::rejected)?;

        // A nested column is several chunks, one after another.
        let (mut columns, mut end) = (vec![0..0; count], PARQUET_MAGIC_BYTES);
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

fn encode(
    chunks: Vec<(Field, Chunk)>,
    properties: WriterPropertiesBuilder,
    out: &mut Vec<u8>,
) -> Result<ParquetMetaData, ParquetError> {
    let schema = Schema::new(Vec::from_iter(chunks.iter().map(|(field, _)| field.clone())));
    let (mut file, factory) =
        ArrowWriter::try_new(out, Arc::new(schema), Some(properties.build()))?
            .into_serialized_writer()?;
    let leaves = file.schema_descr().clone();
    let mut writers = factory.create_column_writers(0)?.into_iter().enumerate().peekable();
    let mut group = file.next_row_group()?;
    for (position, (field, chunk)) in chunks.into_iter().enumerate() {
        let is_own = |(leaf, _): &(usize, _)| leaves.get_column_root_idx(*leaf) == position;
        let mut own = Vec::from_iter(std::iter::from_fn(|| writers.next_if(is_own)));
        match chunk {
            Chunk::Numbered(dictionary) => {
                let (bytes, closed) = dictionary.chunk(leaves.column(own[0].0))?;
                group.append_column(&bytes, closed)?;
            }
            Chunk::Batches(batches) => {
                for values in batches {
                    let mut pairs = own.iter_mut().zip(compute_leaves(&field, &values)?);
                    pairs.try_for_each(|((_, writer), leaf)| writer.write(&leaf))?;
                }
                own.into_iter().try_for_each(|it| it.1.close()?.append_to_row_group(&mut group))?;
            }
        }
    }
    group.close()?;
    file.close()
}
