//! One split's token file, as one scan reads it.

mod filter;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use futures::TryStreamExt;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{
    ARROW_SCHEMA_META_KEY, ParquetRecordBatchStreamBuilder, ProjectionMask, encode_arrow_schema,
    parquet_to_arrow_schema,
};
use parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData};
use veilql_exec::fault_of;
use veilql_exec::split_file::{SplitFile, SplitReader, parse_footer};
use veilql_protocol::layout::index;
use veilql_protocol::name::ObjectName;
use veilql_protocol::selection::TokenSplit;
use veilql_protocol::{Digest, Fault};

pub(crate) use filter::SplitFilter;

use crate::store::Store;

/// A dictionary this small costs little to read twice. That of a column by which the rows are
/// clustered, even loosely, is.
const FEW_TOKENS: u32 = 1024;

/// The type under which tokens are read without being copied for each row.
pub(crate) fn dictionary_type() -> DataType {
    DataType::Dictionary(DataType::Int32.into(), DataType::Binary.into())
}

/// Checks each part that it reads against the manifest's hash.
#[derive(Clone, Debug)]
pub(crate) struct TokenFile {
    pub store: Store,
    pub split: Arc<TokenSplit>,
    /// The types to read columns as.
    pub wanted: SchemaRef,
    pub filter: Arc<SplitFilter>,
}

#[async_trait]
impl SplitFile for TokenFile {
    fn footer(&self) -> Range<u64> {
        self.split.footer.range.clone()
    }

    async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, Fault> {
        let name = ObjectName::Tokens(self.split.id);
        let part_of = |range: &Range<u64>| {
            let mut parts =
                self.split.columns.values().map(|chunk| &chunk.part).chain([&self.split.footer]);
            let part =
                parts.find(|part| part.range.start <= range.start && range.end <= part.range.end);
            part.ok_or_else(|| {
                Fault::internal(format!("the plan has no hash for a part of {name}"))
            })
        };
        let parts = ranges.iter().map(part_of).collect::<Result<Vec<_>, _>>()?;
        let whole: Vec<_> = parts.iter().map(|part| part.range.clone()).collect();
        let stored = self.store.read(name, &whole).await?;

        let checked = ranges.iter().zip(parts).zip(stored).map(|((range, part), bytes)| {
            if Digest::of(&bytes) != part.digest {
                return Err(Fault::integrity(format!("{name} does not match the manifest")));
            }
            Ok(bytes
                .slice(index(range.start - part.range.start)..index(range.end - part.range.start)))
        });
        checked.collect()
    }

    /// A split that the filter rules out is given no rows.
    async fn metadata(&self) -> Result<Arc<ParquetMetaData>, Fault> {
        let footer = [self.footer()];
        let stored = parse_footer(&footer[0], self.read(&footer).await?)?;
        let metadata = Arc::new(retyped(&stored, &self.wanted).map_err(Fault::internal)?);
        let open = OpenTokenFile { file: self.clone(), metadata };
        Ok(match self.filter.admits(&open).await.map_err(|error| fault_of(&error))? {
            true => open.metadata,
            false => {
                Arc::new(ParquetMetaData::new(open.metadata.file_metadata().clone(), Vec::new()))
            }
        })
    }
}

pub(crate) struct OpenTokenFile {
    file: TokenFile,
    metadata: Arc<ParquetMetaData>,
}

impl OpenTokenFile {
    /// No token of the column lies outside these.
    pub fn bounds(&self, column: &str) -> Option<(&[u8], &[u8])> {
        let statistics = self.metadata.row_group(0).column(self.leaf(column)?).statistics()?;
        statistics.min_bytes_opt().zip(statistics.max_bytes_opt())
    }

    /// All the column's different tokens, if they are few and all in its dictionary.
    pub async fn few_tokens(&self, column: &str) -> Result<Option<ArrayRef>> {
        let chunk = self
            .file
            .split
            .columns
            .get(column)
            .filter(|chunk| chunk.distinct.is_some_and(|distinct| distinct <= FEW_TOKENS));
        let Some((chunk, leaf)) = chunk.zip(self.leaf(column)) else { return Ok(None) };
        let metadata =
            ArrowReaderMetadata::try_new(self.metadata.clone(), ArrowReaderOptions::new())?;
        let mask = ProjectionMask::leaves(metadata.parquet_schema(), [leaf]);
        let reader = SplitReader::new(Arc::new(self.file.clone()));
        let reader = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, metadata);
        let first_row = reader.with_projection(mask).with_batch_size(1).build()?.try_next().await?;
        let entries =
            first_row.and_then(|row| Some(row.column(0).as_any_dictionary_opt()?.values().clone()));
        Ok(entries.filter(|entries| {
            chunk.distinct.is_some_and(|distinct| distinct as usize == entries.len())
        }))
    }

    fn leaf(&self, column: &str) -> Option<usize> {
        let leaves = self.metadata.file_metadata().schema_descr().columns();
        leaves.iter().position(|leaf| leaf.path().parts() == [column])
    }
}

/// Parquet keeps a dictionary as one only if the file's own Arrow schema says so.
fn retyped(
    metadata: &ParquetMetaData,
    wanted: &Schema,
) -> parquet::errors::Result<ParquetMetaData> {
    let file = metadata.file_metadata();
    let stored = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
    let fields = stored.fields().iter().map(|field| match wanted.fields().find(field.name()) {
        Some((_, wanted)) => Field::clone(field).with_data_type(wanted.data_type().clone()),
        None => Field::clone(field),
    });
    let schema = encode_arrow_schema(&Schema::new(fields.collect::<Vec<_>>()));
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(str::to_owned),
        Some(vec![KeyValue::new(ARROW_SCHEMA_META_KEY.into(), schema)]),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, metadata.row_groups().to_vec()))
}
