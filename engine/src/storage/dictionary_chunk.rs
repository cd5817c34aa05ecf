//! A Parquet column chunk of byte strings that are numbered already. Parquet's writer would hash each
//! row's to number them again, which is a third of the cost of loading tokens.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{max_binary_view, min_binary_view};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use prost::encoding::encode_varint;

const PAGE_ROWS: usize = 1 << 15;

pub(super) struct Dictionary {
    /// Of `BinaryView`. At most one is NULL, and no row that has a number names it.
    pub values: ArrayRef,
    pub numbers: UInt32Array,
    pub has_bounds: bool,
}

impl Dictionary {
    /// With zstd.
    pub fn chunk(&self, column: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
        let values = self.values.as_binary_view();
        let (rows, is_nullable) = (self.numbers.len(), column.max_def_level() > 0);
        let mut sink = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut sink);

        let (buf, size) = compressed(&plain(values)?)?;
        let num_values = (values.len() - values.null_count()).try_into()?;
        let page =
            Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        let first = writer.write_page(CompressedPage::new(page, size))?;
        let mut uncompressed = first.uncompressed_size;
        for start in (0..rows).step_by(PAGE_ROWS) {
            let numbers = self.numbers.slice(start, PAGE_ROWS.min(rows - start));
            let (buf, size) = compressed(&data_page(&numbers, values, is_nullable)?)?;
            let page = Page::DataPage {
                buf,
                num_values: numbers.len().try_into()?,
                encoding: Encoding::RLE_DICTIONARY,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            uncompressed += writer.write_page(CompressedPage::new(page, size))?.uncompressed_size;
        }
        let bytes = Bytes::from(sink.into_inner()?);

        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(Default::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(rows.try_into()?)
            .set_total_compressed_size(bytes.len().try_into()?)
            .set_total_uncompressed_size(uncompressed.try_into()?)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(first.bytes_written.try_into()?);
        if self.has_bounds {
            let [least, greatest] = [min_binary_view(values), max_binary_view(values)]
                .map(|bound| bound.map(|it| it.to_vec().into()));
            let nulls = Some(self.numbers.null_count() as u64);
            metadata = metadata
                .set_statistics(Statistics::byte_array(least, greatest, None, nulls, false));
        }
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes, closed))
    }
}

fn plain(values: &BinaryViewArray) -> Result<Vec<u8>> {
    let mut page = Vec::new();
    for value in values.iter().flatten() {
        page.extend(u32::try_from(value.len())?.to_le_bytes());
        page.extend(value);
    }
    Ok(page)
}

/// Each part is one bit-packed run. Numbers take whole bytes, which leaves the packing to zstd.
fn data_page(
    numbers: &UInt32Array,
    values: &BinaryViewArray,
    is_nullable: bool,
) -> Result<Vec<u8>> {
    let run = |count: usize, page: &mut Vec<u8>| {
        encode_varint((count.div_ceil(8) << 1 | 1) as u64, page);
    };
    let mut page = Vec::new();
    if is_nullable {
        let mut levels = Vec::new();
        run(numbers.len(), &mut levels);
        let valid = BooleanBuffer::collect_bool(numbers.len(), |row| numbers.is_valid(row));
        levels.extend(&valid.values()[..numbers.len().div_ceil(8)]);
        page.extend(u32::try_from(levels.len())?.to_le_bytes());
        page.extend(levels);
    }
    let null = values.nulls().and_then(|nulls| nulls.iter().position(|is_valid| !is_valid));
    let null = null.map_or(Ok(u32::MAX), u32::try_from)?;
    let width = values.len().ilog2() as usize / 8 + 1;
    let count = numbers.len() - numbers.null_count();
    page.push((8 * width).try_into()?);
    run(count, &mut page);
    let end = page.len() + count.next_multiple_of(8) * width;
    for number in numbers.iter().flatten() {
        page.extend((number - u32::from(number > null)).to_le_bytes());
        page.truncate(page.len() + width - size_of::<u32>());
    }
    page.resize(end, 0);
    Ok(page)
}

/// With the size that it had.
fn compressed(page: &[u8]) -> Result<(Bytes, usize)> {
    Ok((zstd::bulk::compress(page, 1)?.into(), page.len()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::compute::{concat_batches, take};
    use arrow::datatypes::{DataType, Field};
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
    use parquet::file::properties::WriterProperties;

    use super::super::parquet_file::{Chunk, ParquetFile};
    use super::*;

    #[test]
    fn parquet_reads_the_rows_back() {
        for (different, rows, null) in [
            (1, 1, None),
            (1, 9, Some(0)),
            (256, 700, None),
            (257, 700, Some(3)),
            (70_000, 99_999, Some(0)),
        ] {
            let value = |it: u32| (Some(it) != null).then(|| it.to_string().repeat(7));
            let values: ArrayRef = Arc::new(BinaryViewArray::from_iter((0..different).map(value)));
            let numbers =
                (0..rows).map(|row| Some(row * 11 % different).filter(|it| Some(*it) != null));
            let numbers = UInt32Array::from_iter(numbers);
            let expected = take(&values, &numbers, None).unwrap();

            let field = Field::new("c", DataType::BinaryView, null.is_some());
            let chunk = Chunk::Numbered(Dictionary { values, numbers, has_bounds: true });
            let file =
                ParquetFile::write(vec![(field, chunk)], WriterProperties::builder()).unwrap();
            let reader = ParquetRecordBatchReader::try_new(Bytes::from(file.bytes), 1000).unwrap();
            let batches = reader.collect::<Result<Vec<_>, _>>().unwrap();
            assert_eq!(
                concat_batches(&batches[0].schema(), &batches).unwrap().column(0),
                &expected
            );
        }
    }
}
