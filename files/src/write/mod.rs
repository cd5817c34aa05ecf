//! Rows as files that other programs read, in the clear.

mod csv;
mod json;
mod output_file;

use std::io::{self, Write};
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
    pub fn save(self, schema: &SchemaRef, batches: &[RecordBatch], path: &Path) -> Result<u64> {
        let mut bytes = Vec::new();
        let guarded = self.write(schema, batches, &mut bytes).map_err(Error::rejected)?;
        let written = OutputFile::create(path).and_then(|mut file| {
            if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz")) {
                let mut gzip = GzEncoder::new(&mut file, flate2::Compression::default());
                gzip.write_all(&bytes).and_then(|()| gzip.try_finish())?;
            } else {
                file.write_all(&bytes)?;
            }
            file.commit()
        });
        written.map(|()| guarded).map_err(|error| Error::file(path, error))
    }

    /// Returns how many values were given an apostrophe, to keep a spreadsheet from running them.
    pub fn write(
        self,
        schema: &SchemaRef,
        batches: &[RecordBatch],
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
                let mut bytes = Vec::new();
                parquet(schema, batches, &mut bytes)?;
                let rows = ParquetRecordBatchReader::try_new(Bytes::from(bytes), 1 << 16)?;
                let mut writer = FileWriter::try_new(out, &rows.schema())?;
                for batch in rows {
                    writer.write(&without_unused_strings(&batch?)?)?;
                }
                writer.finish()?;
            }
        }
        Ok(0)
    }
}

fn parquet(
    schema: &SchemaRef,
    batches: &[RecordBatch],
    out: &mut (impl Write + Send),
) -> Result<(), ArrowError> {
    let (schema, batches) = json::with_distinct_names(schema, batches)?;
    let storable = |field: &FieldRef| match field.data_type() {
        interval @ DataType::Interval(_) => {
            Field::clone(field).with_data_type(stored_type(interval))
        }
        _ => Field::clone(field),
    };
    let schema = Arc::new(Schema::new(schema.fields().iter().map(storable).collect::<Fields>()));
    schema.fields().iter().try_for_each(|it| check_storable(it)).map_err(io::Error::other)?;
    let compression = Compression::ZSTD(ZstdLevel::default());
    let properties = WriterProperties::builder().set_compression(compression).build();
    let mut writer = ArrowWriter::try_new(out, schema.clone(), Some(properties))?;
    for batch in batches {
        let columns = batch.columns().iter().zip(schema.fields());
        let columns =
            columns.map(|(values, field)| veilql_dialect::cast(values, field.data_type()));
        writer.write(&RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)?;
    }
    Ok(writer.close().map(drop)?)
}
