//! Rows as files that other programs read, in the clear.

mod csv;
mod json;
mod output_file;

use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::FileWriter;
use arrow::json::writer::{JsonArray, LineDelimited};
use bytes::Bytes;
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use veilql_dialect::types::stored_type;
use veilql_protocol::encoding::without_unused_strings;

pub use csv::{Csv, delimiter};
pub use output_file::OutputFile;

use crate::columns::check_storable;
use crate::{Error, Result};

/// Parquet's writer holds one in memory.
const ROW_GROUP_BYTES: usize = 32 << 20;

/// Rows that are written as they come.
pub trait Batches: Iterator<Item = Result<RecordBatch, ArrowError>> {}

impl<T: Iterator<Item = Result<RecordBatch, ArrowError>>> Batches for T {}

#[derive(Clone, Copy)]
pub enum FileFormat {
    Csv(Csv),
    Json,
    JsonLines,
    Parquet,
    Arrow,
}

impl FileFormat {
    /// By its name, or by a file's extension.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "csv" => Self::Csv(Csv::default()),
            "tsv" => Self::Csv(Csv { delimiter: b'\t', ..Csv::default() }),
            "json" => Self::Json,
            "jsonl" | "ndjson" => Self::JsonLines,
            "parquet" => Self::Parquet,
            "arrow" | "feather" => Self::Arrow,
            _ => return None,
        })
    }

    /// As [`Self::write`], to a file that is replaced only once it is whole and on disk.
    pub fn save(self, schema: &SchemaRef, batches: impl Batches, path: &Path) -> Result<u64> {
        let failed = |error| Error::file(path, error);
        let mut file = BufWriter::new(OutputFile::create(path).map_err(failed)?);
        let guarded = if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz")) {
            let mut gzip = GzEncoder::new(&mut file, flate2::Compression::default());
            self.write(schema, batches, &mut gzip)
                .and_then(|it| Ok(gzip.try_finish().map(|()| it)?))
        } else {
            self.write(schema, batches, &mut file)
        };
        let guarded = guarded.map_err(|error| match error {
            ArrowError::IoError(_, error) => failed(error),
            other => Error::rejected(other),
        })?;
        file.flush().and_then(|()| file.get_mut().commit()).map(|()| guarded).map_err(failed)
    }

    /// Returns how many values were given an apostrophe, to keep a spreadsheet from running them.
    pub fn write(
        self,
        schema: &SchemaRef,
        batches: impl Batches,
        out: &mut (impl Write + Send),
    ) -> Result<u64, ArrowError> {
        match self {
            Self::Csv(csv) => return csv.write(schema, batches, out),
            Self::Json => {
                json::write::<JsonArray>(schema, batches, out).and_then(|()| Ok(writeln!(out)?))?
            }
            Self::JsonLines => json::write::<LineDelimited>(schema, batches, out)?,
            Self::Parquet => parquet(schema, batches, out)?,
            Self::Arrow => {
                // Arrow's buffers can hold values of rows that the query left out or made NULL.
                let through_parquet = |batch: Option<RecordBatch>| {
                    let mut bytes = Vec::new();
                    parquet(schema, batch.into_iter().map(Ok), &mut bytes)?;
                    Ok::<_, ArrowError>(ParquetRecordBatchReader::try_new(
                        Bytes::from(bytes),
                        1 << 16,
                    )?)
                };
                let mut writer = FileWriter::try_new(out, &through_parquet(None)?.schema())?;
                for batch in batches {
                    for rows in through_parquet(Some(batch?))? {
                        writer.write(&without_unused_strings(&rows?)?)?;
                    }
                }
                writer.finish()?;
            }
        }
        Ok(0)
    }
}

fn parquet(
    schema: &SchemaRef,
    batches: impl Batches,
    out: &mut (impl Write + Send),
) -> Result<(), ArrowError> {
    let schema = json::with_distinct_names(schema);
    let storable = |field: &FieldRef| match field.data_type() {
        interval @ DataType::Interval(_) => {
            Field::clone(field).with_data_type(stored_type(interval))
        }
        _ => Field::clone(field),
    };
    let schema = Arc::new(Schema::new(schema.fields().iter().map(storable).collect::<Fields>()));
    schema
        .fields()
        .iter()
        .try_for_each(|it| check_storable(it))
        .map_err(|it| ArrowError::ExternalError(it.into()))?;
    let compression = Compression::ZSTD(ZstdLevel::default());
    let properties = WriterProperties::builder().set_compression(compression);
    let properties = properties.set_max_row_group_bytes(Some(ROW_GROUP_BYTES)).build();
    let mut writer = ArrowWriter::try_new(out, schema.clone(), Some(properties))?;
    for batch in batches {
        let batch = batch?;
        let columns = batch.columns().iter().zip(schema.fields());
        let columns =
            columns.map(|(values, field)| veilql_dialect::cast(values, field.data_type()));
        writer.write(&RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)?;
    }
    Ok(writer.close().map(drop)?)
}
