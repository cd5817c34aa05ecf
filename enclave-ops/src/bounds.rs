//! What statistics say of one column's values, in each of several runs of rows.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, Int64Array, UInt64Array};
use arrow::compute::{SortOptions, cast, take};
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use veilql_protocol::layout::BLOCK_ROWS;
use veilql_protocol::manifest::ColumnStatistics;

/// A bound is NULL where it is unknown, or the run has only NULLs.
#[derive(Clone)]
pub(crate) struct Bounds {
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    /// Out of [`Self::ROWS`]: none, some or all.
    pub nulls: UInt64Array,
}

impl Bounds {
    /// DataFusion asks only whether a run's count of NULLs is zero, or that of its rows.
    pub const ROWS: u64 = 2;

    /// One run, from the manifest.
    pub fn of_split(
        statistics: &ColumnStatistics,
        rows: u32,
        data_type: &DataType,
    ) -> Option<Self> {
        let bound = |pick: fn((i128, i128)) -> i128| {
            let value = statistics.bounds.and_then(|it| scalar(pick(it), data_type));
            value.or_else(|| data_type.try_into().ok())?.to_array().ok()
        };
        let nulls = vec![share(statistics.nulls.into(), rows.into())].into();
        Some(Self { least: bound(|it| it.0)?, greatest: bound(|it| it.1)?, nulls })
    }

    /// From the bounds of the pages or, if the file has none, of the whole column.
    pub fn of_blocks(file: &ParquetMetaData, leaf: usize, field: &Field) -> Option<Self> {
        let (stored, groups) = (file.file_metadata().schema_descr(), file.row_groups());
        let converter = StatisticsConverter::from_column_index(leaf, field, stored).ok()?;
        let converter = converter.with_missing_null_counts_as_zero(false);
        let rows = u64::try_from(groups.first()?.num_rows()).ok()?;
        let indexes = file.column_index().zip(file.offset_index()).filter(|(bounds, _)| {
            let own = bounds.first().and_then(|group| group.get(leaf));
            own.is_some_and(|it| !matches!(it, ColumnIndexMetaData::NONE))
        });
        let (least, greatest, nulls, starts) = match indexes {
            Some((bounds, offsets)) => {
                let pages = offsets.first()?.get(leaf)?.page_locations().iter();
                (
                    converter.data_page_mins(bounds, offsets, &[0]).ok()?,
                    converter.data_page_maxes(bounds, offsets, &[0]).ok()?,
                    converter.data_page_null_counts(bounds, offsets, &[0]).ok()?,
                    pages.map(|it| it.first_row_index.unsigned_abs()).collect(),
                )
            }
            None => (
                converter.row_group_mins(groups).ok()?,
                converter.row_group_maxes(groups).ok()?,
                converter.row_group_null_counts(groups).ok()?,
                vec![0],
            ),
        };
        if [least.len(), greatest.len(), nulls.len() - nulls.null_count()] != [starts.len(); 3] {
            return None;
        }
        let rows_of = |page: usize| starts.get(page + 1).unwrap_or(&rows) - starts[page];
        let is_known = |page| {
            least.is_valid(page) && greatest.is_valid(page) || nulls.value(page) == rows_of(page)
        };
        if !(0..starts.len()).all(is_known) {
            return None;
        }

        let pages_of = |first: u64| {
            let after = |row: u64| starts.partition_point(|start| *start <= row);
            after(first).saturating_sub(1)..after(first + BLOCK_ROWS as u64 - 1)
        };
        let blocks = Vec::from_iter((0..rows).step_by(BLOCK_ROWS).map(pages_of));
        let nulls = blocks.iter().cloned().map(|pages| {
            share(pages.clone().map(|it| nulls.value(it)).sum(), pages.map(rows_of).sum())
        });
        Some(Self {
            least: extremes(&least, &blocks, false)?,
            greatest: extremes(&greatest, &blocks, true)?,
            nulls: nulls.collect(),
        })
    }
}

fn share(nulls: u64, rows: u64) -> u64 {
    u64::from(nulls > 0) + u64::from(nulls == rows)
}

fn extremes(values: &ArrayRef, runs: &[Range<usize>], descending: bool) -> Option<ArrayRef> {
    let options = SortOptions { descending, nulls_first: false };
    let compare = arrow::array::make_comparator(values, values, options).ok()?;
    let first = |run: &Range<usize>| Some(run.clone().min_by(|&a, &b| compare(a, b))? as u64);
    take(values, &UInt64Array::from_iter(runs.iter().map(first)), None).ok()
}

/// The value that Arrow holds as the integer `count`.
pub(crate) fn scalar(count: i128, data_type: &DataType) -> Option<ScalarValue> {
    if let DataType::Decimal128(precision, scale) = *data_type {
        return Some(ScalarValue::Decimal128(Some(count), precision, scale));
    }
    let array = cast(&Int64Array::from(vec![i64::try_from(count).ok()?]), data_type).ok()?;
    ScalarValue::try_from_array(&array, 0).ok()
}
