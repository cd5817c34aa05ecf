//! A scan of a whole table inside the trusted stage.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::projection::ProjectionExpr;
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::arrow_reader::RowSelection;
use veilql_dialect::{Plan, table};
use veilql_exec::raise;
use veilql_exec::scan::{ScanSplit, first_row, scan, with_references};
use veilql_protocol::layout::stored_column_name;
use veilql_protocol::stage::SplitAccount;

use crate::index_search::candidates;
use crate::job::{KeyedColumn, ROW_REFERENCE, SealedSplit, Search};
use crate::scanned_file::ScannedFile;
use crate::sealed_file::{SPLITS_AT_ONCE, SealedFile};
use crate::selection::{Selected, Selector};

/// One scan's splits, each of which notes whether it was read.
#[derive(Debug)]
pub(crate) struct ScanLedger {
    scan: u32,
    splits: Vec<Arc<ScannedFile>>,
    narrowing: Option<Narrowing>,
}

/// How a scan finds the only rows that it need read.
#[derive(Debug)]
pub(crate) enum Narrowing {
    Search(Search),
    Selection(Selector),
}

impl ScanLedger {
    pub fn new(
        scan: u32,
        files: &[Arc<SealedFile>],
        columns: &[u32],
        narrowing: Option<Narrowing>,
    ) -> Self {
        let scanned = |file| Arc::new(ScannedFile::new(file, columns));
        Self { scan, splits: files.iter().cloned().map(scanned).collect(), narrowing }
    }

    /// The position of every split.
    pub fn all(&self) -> Vec<usize> {
        (0..self.splits.len()).collect()
    }

    pub fn rows(&self, position: usize) -> u64 {
        self.splits[position].file.split.rows.into()
    }

    /// For each of these splits, the only rows that can matter to the query.
    pub async fn candidates(&self, positions: &[usize]) -> Result<Vec<Option<RowSelection>>> {
        let splits = || positions.iter().map(|&position| &self.splits[position]);
        let found = match &self.narrowing {
            None => return Ok(vec![None; positions.len()]),
            Some(Narrowing::Selection(selector)) => {
                selector.select(splits().map(|split| split.file.clone()).collect()).await
            }
            Some(Narrowing::Search(search)) => {
                let each = Vec::from_iter(splits().map(|split| candidates(&split.file, search)));
                let selected = |rows| Selected { rows, by_host: Vec::new() };
                let found = stream::iter(each).buffered(SPLITS_AT_ONCE);
                found.map_ok(move |rows| rows.map(selected)).try_collect().await
            }
        };
        let found = splits().zip(found.map_err(raise)?);
        Ok(found.map(|(split, selected)| selected.map(|it| split.narrow(it))).collect())
    }

    pub fn accounts(
        &self,
        positions: Vec<usize>,
        stopped_early: bool,
    ) -> impl Iterator<Item = SplitAccount> {
        positions.into_iter().map(move |it| self.splits[it].account(self.scan, stopped_early))
    }
}

#[derive(Debug)]
pub(crate) struct SealedTable {
    pub schema: SchemaRef,
    /// The id of each field's column.
    pub columns: Vec<u32>,
    pub ledger: Arc<ScanLedger>,
    /// Whether the planner may estimate from the statistics of any column.
    pub has_bounds: bool,
    /// In a cluster each task narrows its own splits, later.
    pub searches_now: bool,
}

#[async_trait]
impl TableProvider for SealedTable {
    table!(|self| self.schema);

    /// The planner has already narrowed the schema to the projection.
    async fn scan(
        &self,
        state: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let stored = (self.stored())
            .map(|(field, column)| Field::clone(field).with_name(stored_column_name(column)));
        let stored = Arc::new(Schema::new(stored.collect::<Vec<_>>()));
        let (schema, reference) = match self.columns.contains(&ROW_REFERENCE) {
            true => with_references(stored.clone()).map(|(schema, it)| (schema, Some(it)))?,
            false => (stored.clone().into(), None),
        };
        let renamed = self.schema.fields().iter().zip(&self.columns).map(|(field, &column)| {
            let expr = match &reference {
                Some(reference) if column == ROW_REFERENCE => reference.clone(),
                _ => col(&stored_column_name(column), &stored)?,
            };
            Ok(ProjectionExpr::new(expr, field.name()))
        });
        let projection = renamed.collect::<Result<_>>()?;
        let candidates = match self.searches_now {
            true => self.ledger.candidates(&self.ledger.all()).await?,
            false => vec![None; self.ledger.splits.len()],
        };
        let mut splits = Vec::new();
        for ((position, split), rows) in (0..).zip(&self.ledger.splits).zip(candidates) {
            let mut statistics = self.statistics_of(&split.file.split, &stored);
            if let Some(rows) = &rows {
                // The split's bounds hold for these rows too, and can still prune it.
                for column in &mut statistics.column_statistics {
                    column.null_count = column.null_count.to_inexact();
                }
                let estimate = match self.ledger.narrowing {
                    Some(Narrowing::Search(_)) => rows.row_count(),
                    // DataFusion would apply the filter's share a second time, and misorder joins.
                    _ => split.file.split.rows as usize,
                };
                statistics = statistics.with_num_rows(Precision::Inexact(estimate));
                statistics.calculate_total_byte_size(&stored);
            }
            let partition_values =
                if reference.is_some() { first_row(position) } else { Vec::new() };
            splits.push(ScanSplit { file: split.clone(), statistics, partition_values, rows });
        }
        scan(state, self.ledger.scan, schema, splits, projection)
    }
}

impl SealedTable {
    /// The fields that are read from the splits, and their columns.
    fn stored(&self) -> impl Iterator<Item = (&FieldRef, u32)> {
        let fields = self.schema.fields().iter().zip(self.columns.iter().copied());
        fields.filter(|(_, column)| *column != ROW_REFERENCE)
    }

    fn statistics_of(&self, split: &SealedSplit, stored: &Schema) -> Statistics {
        let mut statistics =
            Statistics::new_unknown(stored).with_num_rows(Precision::Exact(split.rows as usize));
        statistics.calculate_total_byte_size(stored);
        for ((field, column), slot) in self.stored().zip(&mut statistics.column_statistics) {
            let Some(KeyedColumn { statistics: stored, .. }) = split.columns.get(&column) else {
                continue;
            };
            let is_prunable = split.prunable.contains(&column);
            if !is_prunable && !self.has_bounds {
                continue;
            }
            let bound = |count| {
                scalar(count, field.data_type()).map_or(Precision::Absent, Precision::Exact)
            };
            *slot = ColumnStatistics::new_unknown()
                .with_null_count(Precision::Exact(stored.nulls as usize));
            if let Some((least, greatest)) = stored.bounds {
                (slot.min_value, slot.max_value) = (bound(least), bound(greatest));
            }
            if !is_prunable {
                // DataFusion skips and answers only by exact statistics.
                *slot = slot.clone().to_inexact();
            }
        }
        statistics
    }
}

/// The value that Arrow holds as the integer `count`.
fn scalar(count: i128, data_type: &DataType) -> Option<ScalarValue> {
    if let DataType::Decimal128(precision, scale) = *data_type {
        return Some(ScalarValue::Decimal128(Some(count), precision, scale));
    }
    let array = cast(&Int64Array::from(vec![i64::try_from(count).ok()?]), data_type).ok()?;
    ScalarValue::try_from_array(&array, 0).ok()
}
