//! One column's Parquet footer: where its pages lie, what they hold, and how to decode them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Field, FieldRef, Schema,
};
use bytes::{Buf, Bytes};
use datafusion::common::Result;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{ChunkReader, Length};
use veilql_protocol::layout::{index, stored_column_name};

use crate::bounds::Bounds;

pub(crate) struct Footer {
    /// It gives a small decimal as narrow as it is stored: see [`widened`].
    metadata: ArrowReaderMetadata,
    field: FieldRef,
    /// Which of the file's leaves are the column's. In format 1 the file has the others too.
    leaves: Vec<usize>,
    /// From a place in the file to that in the column's extent.
    shift: u64,
    bounds: OnceLock<Option<Bounds>>,
}

impl Footer {
    pub fn new(file: Arc<ParquetMetaData>, column: u32, shift: u64) -> Result<Self> {
        let mut metadata = ArrowReaderMetadata::try_new(file.clone(), ArrowReaderOptions::new())?;
        let (stored, schema) = (file.file_metadata().schema_descr(), metadata.schema().clone());
        let root = schema.index_of(&stored_column_name(column))?;
        let leaves = (0..stored.num_columns()).filter(|&it| stored.get_column_root_idx(it) == root);
        let (leaves, field) = (Vec::from_iter(leaves), schema.fields()[root].clone());
        let narrow = match (
            field.data_type(),
            leaves.first().map(|&it| stored.column(it).physical_type()),
        ) {
            (&DataType::Decimal128(digits, scale), Some(Type::INT32)) => {
                Some(DataType::Decimal32(digits, scale))
            }
            (&DataType::Decimal128(digits, scale), Some(Type::INT64)) => {
                Some(DataType::Decimal64(digits, scale))
            }
            _ => None,
        };
        if let Some(narrow) = narrow {
            let mut fields = schema.fields().to_vec();
            fields[root] = Arc::new(Field::clone(&field).with_data_type(narrow));
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
            metadata = ArrowReaderMetadata::try_new(file.clone(), options)?;
        }
        Ok(Self { metadata, field, leaves, shift, bounds: OnceLock::new() })
    }

    pub fn data_type(&self) -> &DataType {
        self.field.data_type()
    }

    /// Of each block.
    pub fn bounds(&self) -> Option<&Bounds> {
        let of_blocks = || match self.leaves[..] {
            [leaf] if !self.field.data_type().is_nested() => {
                Bounds::of_blocks(self.metadata.metadata(), leaf, &self.field)
            }
            _ => None,
        };
        self.bounds.get_or_init(of_blocks).as_ref()
    }

    /// The dictionary and the pages that have `rows`, in order. `None` if the footer does not say.
    pub fn pages_of(&self, rows: &RowSelection) -> Option<Vec<Range<u64>>> {
        let (file, mut ranges) = (self.metadata.metadata(), Vec::new());
        for &leaf in &self.leaves {
            let pages = file.offset_index()?.first()?.get(leaf)?.page_locations();
            let start = file.row_group(0).column(leaf).byte_range().0;
            let dictionary = start..u64::try_from(pages.first()?.offset).ok()?;
            ranges.extend((!dictionary.is_empty()).then_some(dictionary));
            ranges.extend(rows.scan_ranges(pages));
        }
        Some(ranges.into_iter().map(|it| it.start + self.shift..it.end + self.shift).collect())
    }

    /// `pages` must have at least those of `rows`.
    pub fn reader(
        &self,
        pages: Vec<(u64, Bytes)>,
        rows: RowSelection,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let pages = Pages { parts: pages, shift: self.shift };
        let mask = ProjectionMask::leaves(self.metadata.parquet_schema(), self.leaves.clone());
        Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(pages, self.metadata.clone())
            .with_projection(mask)
            .with_row_selection(rows)
            // A mask would decode the pages between, which may not have been fetched.
            .with_row_selection_policy(RowSelectionPolicy::Selectors)
            .with_batch_size(batch_rows)
            .build()?)
    }
}

/// Values from a [`Footer::reader`], in their column's own type. Until then a small decimal takes a
/// quarter of the memory.
pub(crate) fn widened(values: ArrayRef, column: &DataType) -> ArrayRef {
    let wide = match (values.data_type(), column) {
        (DataType::Decimal32(..), DataType::Decimal128(..)) => {
            values.as_primitive::<Decimal32Type>().unary::<_, Decimal128Type>(i128::from)
        }
        (DataType::Decimal64(..), DataType::Decimal128(..)) => {
            values.as_primitive::<Decimal64Type>().unary::<_, Decimal128Type>(i128::from)
        }
        _ => return values,
    };
    Arc::new(wide.with_data_type(column.clone()))
}

/// The parts of a column's extent that were fetched, in order, each with its start.
struct Pages {
    parts: Vec<(u64, Bytes)>,
    shift: u64,
}

impl Pages {
    fn rest(&self, start: u64, least: usize) -> Result<Bytes, ParquetError> {
        let start = start + self.shift;
        let part = self.parts[..self.parts.partition_point(|(first, _)| *first <= start)].last();
        let rest = part.and_then(|(first, bytes)| {
            let from = index(start - first);
            (from + least <= bytes.len()).then(|| bytes.slice(from..))
        });
        rest.ok_or_else(|| ParquetError::General("a scan reads what it did not fetch".into()))
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.parts.last().map_or(0, |(start, bytes)| start - self.shift + bytes.len() as u64)
    }
}

impl ChunkReader for Pages {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.rest(start, 0).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.rest(start, length)?.slice(..length))
    }
}
