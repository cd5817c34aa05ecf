//! Opens a Parquet file so that every row and value arrives. By default the library trusts the
//! footer's count of rows, wraps INT96 timestamps around, drops the months of intervals, and holds
//! at most 2 GiB of a column's text in a batch.

use std::io::{BufReader, Read, Seek, SeekFrom};
use std::sync::Arc;

use arrow::array::{RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, Schema, TimeUnit};
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type as PhysicalType;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{self, FixedLenByteArrayType, Int96Type};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::source::{Cursor, Source};
use super::typed::Reader;
use super::{BATCH_BYTES, BATCH_ROWS};
use crate::{Error, Result};

/// A nonce and a tag, which follow the readable footer of a file with encrypted columns.
const SIGNATURE_BYTES: usize = 28;

pub(super) fn open(source: &Source) -> Result<Reader> {
    let file = File { source, metadata: Arc::new(counted(footer(source)?)?) };
    let options = ArrowReaderOptions::new().with_schema(Arc::new(file.schema()?));
    let described = ArrowReaderMetadata::try_new(file.metadata.clone(), options);
    let described = described.map_err(Error::rejected)?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source.clone(), described);
    let mut reader = builder.with_batch_size(file.batch_rows()).build().map_err(Error::rejected)?;

    let (schema, mut missing) = (reader.schema(), file.metadata.file_metadata().num_rows());
    let batches = std::iter::from_fn(move || match reader.next() {
        Some(batch) => Some(batch.inspect(|batch| missing -= batch.num_rows() as i64)),
        None => (std::mem::take(&mut missing) != 0).then(|| {
            Err(ArrowError::ParquetError("its pages and row groups count different rows".into()))
        }),
    });
    Ok(Box::new(RecordBatchIterator::new(batches, schema)))
}

fn footer(source: &Source) -> Result<ParquetMetaData> {
    let last = |bytes: usize| source.get_bytes(source.length.saturating_sub(bytes as u64), bytes);
    let tail = last(8).and_then(|tail| FooterTail::try_from(&tail[..])).map_err(Error::rejected)?;
    let length = tail.metadata_length();
    let footer = last(length + 8).map_err(Error::rejected)?;
    let decode = |length: usize| ParquetMetaDataReader::decode_metadata(&footer[..length]);
    // A footer with no signature cannot do without its last bytes.
    if tail.is_encrypted_footer() || decode(length.saturating_sub(SIGNATURE_BYTES)).is_ok() {
        return Err(Error::invalid(
            "it is an encrypted Parquet file: decrypt it with the program that has its keys",
        ));
    }
    decode(length).map_err(Error::rejected)
}

/// With the count of rows that the row groups give, since some writers leave the footer's at zero.
fn counted(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let rows = groups.iter().fold(0, |rows: i64, group| rows.saturating_add(group.num_rows()));
    let has_values = groups.iter().flat_map(|it| it.columns()).any(|it| it.num_values() > 0);
    if file.num_rows() > rows || rows <= 0 && has_values {
        return Err(Error::invalid(format!(
            "the Parquet file is damaged: its footer counts {} rows, and its row groups {rows}",
            file.num_rows()
        )));
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, groups.to_vec()))
}

struct File<'a> {
    source: &'a Source,
    metadata: Arc<ParquetMetaData>,
}

impl File<'_> {
    /// Fewer, if the rows are large.
    fn batch_rows(&self) -> usize {
        let row_bytes = |group: &RowGroupMetaData| {
            let columns = group.columns().iter().map(|column| {
                let text = column.unencoded_byte_array_data_bytes().unwrap_or(0);
                text.max(column.uncompressed_size()) / group.num_rows().max(1)
            });
            columns.fold(0, i64::saturating_add)
        };
        let largest = self.metadata.row_groups().iter().map(row_bytes).fold(1, i64::max);
        (BATCH_BYTES / usize::try_from(largest).unwrap_or(usize::MAX)).clamp(1, BATCH_ROWS)
    }

    /// The types to read the columns as.
    fn schema(&self) -> Result<Schema> {
        let usual = ArrowReaderMetadata::try_new(self.metadata.clone(), ArrowReaderOptions::new());
        let (usual, mut leaf) = (usual.map_err(Error::rejected)?, 0);
        let fields = usual.schema().fields().iter().map(|field| {
            let field = (self.field(field, &mut leaf))
                .map_err(|error| error.within(format!("column {}", field.name())))?;
            // Views have no limit on their total size, and share a dictionary's text.
            Ok(match field.data_type() {
                DataType::Dictionary(_, values) if values.is_string() => as_views(&field),
                text if text.is_string() => as_views(&field),
                _ => field,
            })
        });
        Ok(Schema::new(fields.collect::<Result<Vec<_>>>()?))
    }

    /// `leaf` counts the stored columns, of which a nested field may have several.
    fn field(&self, field: &FieldRef, leaf: &mut usize) -> Result<FieldRef> {
        let data_type = self.data_type(field.data_type(), leaf)?;
        Ok(Arc::new(Field::clone(field).with_data_type(data_type)))
    }

    fn data_type(&self, usual: &DataType, leaf: &mut usize) -> Result<DataType> {
        let mut inner = |field| self.field(field, leaf);
        Ok(match usual {
            DataType::Struct(fields) => {
                DataType::Struct(fields.iter().map(inner).collect::<Result<_>>()?)
            }
            DataType::List(item) => DataType::List(inner(item)?),
            DataType::LargeList(item) => DataType::LargeList(inner(item)?),
            DataType::ListView(item) => DataType::ListView(inner(item)?),
            DataType::LargeListView(item) => DataType::LargeListView(inner(item)?),
            DataType::FixedSizeList(item, size) => DataType::FixedSizeList(inner(item)?, *size),
            DataType::Map(entries, sorted) => DataType::Map(inner(entries)?, *sorted),
            DataType::Dictionary(_, values) if values.is_temporal() => {
                self.data_type(values, leaf)?
            }
            _ => {
                *leaf += 1;
                self.leaf_type(usual, *leaf - 1)?
            }
        })
    }

    fn leaf_type(&self, usual: &DataType, leaf: usize) -> Result<DataType> {
        let stored = self.metadata.file_metadata().schema_descr().columns().get(leaf);
        Ok(match (usual, stored.map(|column| column.physical_type())) {
            (DataType::Timestamp(_, zone), Some(PhysicalType::INT96)) => {
                DataType::Timestamp(self.time_unit(leaf)?, zone.clone())
            }
            (DataType::Interval(unit), Some(PhysicalType::FIXED_LEN_BYTE_ARRAY)) => {
                DataType::Interval(self.interval_unit(leaf)?.unwrap_or(*unit))
            }
            _ => usual.clone(),
        })
    }

    /// Microseconds, unless a value has finer digits.
    fn time_unit(&self, leaf: usize) -> Result<TimeUnit> {
        let (mut is_fine, mut is_distant) = (false, false);
        self.each_value::<Int96Type>(leaf, |time| {
            is_fine |= time.to_nanos() != time.to_micros().wrapping_mul(1000);
            is_distant |= time.to_nanos().abs_diff(time.to_micros().saturating_mul(1000)) >= 1000;
        })?;
        match (is_fine, is_distant) {
            (false, _) => Ok(TimeUnit::Microsecond),
            (true, false) => Ok(TimeUnit::Nanosecond),
            (true, true) => Err(Error::invalid(
                "it has nanoseconds, and years outside 1678 to 2261, and no TIMESTAMP holds both: write it in microseconds",
            )),
        }
    }

    /// `None` if either unit would do.
    fn interval_unit(&self, leaf: usize) -> Result<Option<IntervalUnit>> {
        let (mut has_months, mut has_days) = (false, false);
        self.each_value::<FixedLenByteArrayType>(leaf, |interval| {
            has_months |= interval.data().iter().take(4).any(|&byte| byte != 0);
            has_days |= interval.data().iter().skip(4).any(|&byte| byte != 0);
        })?;
        match (has_months, has_days) {
            (false, false) => Ok(None),
            (true, false) => Ok(Some(IntervalUnit::YearMonth)),
            (false, true) => Ok(Some(IntervalUnit::DayTime)),
            (true, true) => Err(Error::invalid(
                "its intervals have months, and days or time, and no stored type holds both: write them as text",
            )),
        }
    }

    fn each_value<T: data_type::DataType>(
        &self,
        leaf: usize,
        mut see: impl FnMut(&T::T),
    ) -> Result<()> {
        let read = |group: &RowGroupMetaData| -> ParquetResult<()> {
            let (source, chunk) = (Arc::new(self.source.clone()), group.column(leaf));
            let pages =
                SerializedPageReader::new(source, chunk, group.num_rows().try_into()?, None)?;
            let mut reader = ColumnReaderImpl::<T>::new(chunk.column_descr_ptr(), Box::new(pages));
            loop {
                let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
                let levels = (Some(&mut defined), Some(&mut repeated));
                if reader.read_records(BATCH_ROWS, levels.0, levels.1, &mut values)?.2 == 0 {
                    return Ok(());
                }
                values.iter().for_each(&mut see);
            }
        };
        self.metadata.row_groups().iter().try_for_each(read).map_err(Error::rejected)
    }
}

fn as_views(field: &Field) -> FieldRef {
    Arc::new(field.clone().with_data_type(DataType::Utf8View))
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Source {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        let mut cursor = self.cursor(false)?;
        cursor.seek(SeekFrom::Start(start))?;
        Ok(BufReader::new(cursor))
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        if start.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("the Parquet file is cut short".into()));
        }
        let (mut cursor, mut bytes) = (self.cursor(true)?, vec![0; length]);
        cursor.seek(SeekFrom::Start(start))?;
        cursor.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
