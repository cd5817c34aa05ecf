//! What a column can hold.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, IntervalUnit, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::errors::ParquetError;

use crate::{Error, Result};

const MAX_COLUMNS: usize = 4096;

pub fn check_width(columns: usize) -> Result<()> {
    if columns > MAX_COLUMNS {
        return Err(Error::invalid(format!("a table has a limit of {MAX_COLUMNS} columns")));
    }
    Ok(())
}

/// The rows that break NOT NULL or `VARCHAR(n)`, each with words to follow the column's name.
pub fn violations(
    field: &Field,
    max_characters: Option<u64>,
    values: &ArrayRef,
) -> Result<Vec<(usize, String)>> {
    let mut found = Vec::new();
    if let Some(nulls) = values.logical_nulls().filter(|_| !field.is_nullable()) {
        let missing = (0..values.len()).filter(|&row| nulls.is_null(row));
        found.extend(missing.map(|row| (row, "is NOT NULL, and a row has no value for it".into())));
    }
    if let Some(limit) = max_characters {
        let texts = cast(values, &DataType::Utf8View).map_err(Error::rejected)?;
        for (row, text) in texts.as_string_view().iter().enumerate() {
            let long = text.filter(|text| text.chars().count() as u64 > limit);
            found.extend(
                long.map(|it| (row, format!("holds {limit} characters, and {it:?} has more"))),
            );
        }
    }
    Ok(found)
}

/// Refuses a type that would not come back from Parquet as it went in.
pub fn check_storable(field: &Field) -> Result<()> {
    let data_type = field.data_type();
    let comes_back = || {
        let schema = Arc::new(Schema::new(vec![Field::new("probe", data_type.clone(), true)]));
        let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), None)?;
        writer.write(&RecordBatch::try_new(schema, vec![new_null_array(data_type, 1)])?)?;
        let mut reader = ParquetRecordBatchReader::try_new(Bytes::from(writer.into_inner()?), 1)?;
        let batch = reader.next().transpose()?;
        Ok::<_, ParquetError>(batch.is_some_and(|batch| batch.column(0).data_type() == data_type))
    };
    if makes_parquet_panic(data_type) || !comes_back().unwrap_or(false) {
        let name = field.name();
        return Err(Error::invalid(format!("column {name}: Parquet cannot store {data_type}")));
    }
    Ok(())
}

fn makes_parquet_panic(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Union(..) | Interval(IntervalUnit::MonthDayNano) => true,
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _)
        | RunEndEncoded(_, item) => makes_parquet_panic(item.data_type()),
        Struct(fields) => fields.iter().any(|field| makes_parquet_panic(field.data_type())),
        Dictionary(_, values) => makes_parquet_panic(values),
        _ => false,
    }
}
