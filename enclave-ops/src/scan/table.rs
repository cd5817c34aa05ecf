//! A stored table as DataFusion plans with it: how its splits are divided, and its statistics.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::logical_expr::Expr;
use veilql_dialect::{Plan, table};
use veilql_protocol::layout::{BLOCK_ROWS, index};

use super::exec::SealedScanExec;
use super::ledger::{Narrowing, ScanLedger, SplitRead};
use super::run::{Scan, Share};
use crate::bounds::scalar;
use crate::estimate::{Estimate, StoredColumn};
use crate::job::SealedSplit;

#[derive(Debug)]
pub(crate) struct SealedTable {
    pub schema: SchemaRef,
    /// The id of each field's column.
    pub columns: Vec<u32>,
    pub ledger: Arc<ScanLedger>,
    /// Whether the planner may estimate from the statistics of any column.
    pub has_bounds: bool,
    /// There each task has its own splits, and narrows them later.
    pub in_cluster: bool,
    pub ahead_bytes: usize,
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
        let whole = |split| SplitRead { split, rows: None };
        let reads = match self.in_cluster {
            true => self.ledger.splits.iter().cloned().map(whole).collect(),
            false => self.ledger.all().await?.reads().await?,
        };
        let is_narrowed = reads.len() < self.ledger.splits.len()
            || reads.iter().any(|it| it.rows.is_some())
            || self.splits().any(|split| !split.deleted.is_empty())
            || self.ledger.parted.is_some();
        let count = |read: &SplitRead| {
            read.rows.as_ref().map_or(read.split.file.split.rows as usize, |rows| rows.len())
        };
        let rows = match (&self.ledger.parted, &self.ledger.narrowing) {
            (Some(parted), _) => parted.table.runs.iter().map(|run| index(run.rows)).sum(),
            (_, Some(Narrowing::Search(_))) => reads.iter().map(count).sum(),
            // The filter or join that a selection stands for takes its own share, above.
            _ => self.splits().map(|split| split.rows as usize).sum(),
        };
        let stored = Vec::from_iter(self.columns.iter().map(|&column| self.stored(column)));
        let partitions = state.config().target_partitions();
        let scan = Scan {
            shares: if self.in_cluster { self.shares(partitions) } else { Vec::new() },
            label: self.ledger.scan,
            schema: self.schema.clone(),
            columns: self.columns.clone(),
            statistics: Arc::new(self.statistics(rows, is_narrowed, &stored)),
            estimate: Estimate::of_table(
                rows,
                stored.into_iter().map(|it| it.filter(|_| self.has_bounds)),
            ),
            batch_rows: state.config().batch_size().min(BLOCK_ROWS),
            ahead_bytes: self.ahead_bytes,
        };
        Ok(Arc::new(SealedScanExec::new(scan, reads, partitions)))
    }
}

impl SealedTable {
    fn splits(&self) -> impl Iterator<Item = &SealedSplit> {
        self.ledger.splits.iter().map(|split| &split.file.split)
    }

    /// There is at least one.
    fn shares(&self, partitions: usize) -> Vec<Share> {
        let listed = self.splits().map(|split| f64::from(split.rows));
        let rows = Vec::from_iter(listed.chain(self.ledger.parted.iter().flat_map(|it| it.rows())));
        let size = rows.len().div_ceil(partitions).max(1);
        let share = |start: usize| {
            let positions = start..rows.len().min(start + size);
            Share { rows: rows[positions.clone()].iter().sum(), positions }
        };
        (0..rows.len().max(1)).step_by(size).map(share).collect()
    }

    /// `None` if a split lacks the column, or the splits are not at hand.
    fn stored(&self, column: u32) -> Option<StoredColumn> {
        if self.ledger.parted.is_some() {
            return None;
        }
        let each =
            self.splits().map(|split| Some((split.rows, &split.columns.get(&column)?.statistics)));
        Some(StoredColumn::merged(&each.collect::<Option<Vec<_>>>()?))
    }

    fn statistics(
        &self,
        rows: usize,
        is_narrowed: bool,
        stored: &[Option<StoredColumn>],
    ) -> Statistics {
        let column = |id: &u32, data_type: &DataType, stored: &Option<StoredColumn>| {
            let is_prunable = self.splits().all(|split| split.prunable.contains(id));
            let Some(stored) = stored.as_ref().filter(|_| is_prunable) else {
                return ColumnStatistics::new_unknown();
            };
            let bound = |count: Option<i128>| {
                count
                    .and_then(|it| scalar(it, data_type))
                    .map_or(Precision::Absent, Precision::Exact)
            };
            let (least, greatest) = stored.bounds.unzip();
            ColumnStatistics::new_unknown()
                .with_null_count(Precision::Exact(stored.nulls))
                .with_min_value(bound(least))
                .with_max_value(bound(greatest))
        };
        let columns = self.columns.iter().zip(self.schema.fields()).zip(stored);
        let mut statistics = Statistics {
            num_rows: Precision::Exact(rows),
            total_byte_size: Precision::Absent,
            column_statistics: columns
                .map(|((id, field), it)| column(id, field.data_type(), it))
                .collect(),
        };
        statistics.calculate_total_byte_size(&self.schema);
        // DataFusion answers only from exact statistics.
        if is_narrowed { statistics.to_inexact() } else { statistics }
    }
}
