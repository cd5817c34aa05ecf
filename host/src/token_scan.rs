//! Scans of token files. Each row also gets its reference.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, internal_datafusion_err, project_schema};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::projection::ProjectionExpr;
use veilql_dialect::{Plan, table};
use veilql_exec::plan::Tables;
use veilql_exec::scan::{ScanSplit, first_row, scan, with_references};
use veilql_protocol::host::{REFERENCE_COLUMN, stored_name};
use veilql_protocol::selection::TokenSplit;

use crate::selectivity::selectivity;
use crate::store::Store;
use crate::token_file::SplitFilter;
use crate::token_file::TokenFile;

#[derive(Debug)]
pub(crate) struct TokenTables {
    store: Store,
    tables: Vec<Vec<Arc<TokenSplit>>>,
}

impl TokenTables {
    pub fn new(store: Store, tables: Vec<Vec<TokenSplit>>) -> Self {
        let shared = |splits: Vec<_>| splits.into_iter().map(Arc::new).collect();
        Self { store, tables: tables.into_iter().map(shared).collect() }
    }
}

impl Tables for TokenTables {
    fn table(&self, number: u32, schema: SchemaRef) -> Result<Arc<dyn TableProvider>> {
        let splits = self.tables.get(number as usize).cloned();
        let splits = splits.ok_or_else(|| internal_datafusion_err!("no table {number}"))?;
        Ok(Arc::new(TokenTable { schema, store: self.store.clone(), first: 0, splits }))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TokenTable {
    schema: SchemaRef,
    store: Store,
    /// The position in their table of the first of the splits.
    first: u32,
    splits: Vec<Arc<TokenSplit>>,
}

#[async_trait]
impl TableProvider for TokenTable {
    table!(|self| self.schema);

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        self.read(state, project_schema(&self.schema, projection)?.as_ref(), Arc::default())
    }
}

/// How many different tokens a column has.
pub(crate) struct TokenCount {
    pub most: usize,
    /// Splits that repeat their own tokens are taken to repeat each other's.
    pub likely: usize,
    /// Whether a split has, on average, at least two rows for each of its tokens.
    pub repeats: bool,
}

impl TokenTable {
    pub fn of_one_split(store: Store, schema: SchemaRef, position: u32, split: TokenSplit) -> Self {
        Self { schema, store, first: position, splits: vec![Arc::new(split)] }
    }

    /// `None` if the column is not one of tokens, or has no rows.
    pub fn count(&self, column: &str) -> Option<TokenCount> {
        let counts = (self.splits.iter())
            .map(|split| Some(split.columns.get(stored_name(column))?.distinct? as usize));
        let counts: Vec<_> = counts.collect::<Option<_>>()?;
        let (most, largest) = (counts.iter().sum(), *counts.iter().max()?);
        let repeats = most * 2 <= self.rows();
        Some(TokenCount { most, likely: if repeats { largest } else { most }.max(1), repeats })
    }

    pub fn repeats(&self, column: &str) -> bool {
        self.count(column).is_some_and(|count| count.repeats)
    }

    /// A guess, which is never 0.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is a share of a count"
    )]
    pub fn rows_passing(&self, filter: &Expr) -> usize {
        let share = selectivity(filter, &|column| Some(self.count(column)?.likely));
        ((self.rows() as f64 * share) as usize).max(1)
    }

    fn rows(&self) -> usize {
        self.splits.iter().map(|split| split.rows as usize).sum()
    }

    /// Scans the columns that `wanted` names, as the types that it gives them.
    pub fn read(
        &self,
        state: &dyn Session,
        wanted: &Schema,
        filter: Arc<SplitFilter>,
    ) -> Result<Plan> {
        // Ruling out the only split would seldom repay the look.
        let filter = if self.splits.len() > 1 { filter } else { Arc::default() };
        let stored = (wanted.fields().iter())
            .map(|field| Field::clone(field).with_name(stored_name(field.name())))
            .filter(|field| field.name() != REFERENCE_COLUMN);
        let stored = Arc::new(Schema::new(stored.collect::<Vec<_>>()));
        let (schema, reference) = with_references(stored.clone())?;
        let projection = wanted.fields().iter().map(|field| {
            let expr = match stored_name(field.name()) {
                REFERENCE_COLUMN => reference.clone(),
                name => col(name, schema.table_schema())?,
            };
            Ok(ProjectionExpr::new(expr, field.name()))
        });
        let projection = projection.collect::<Result<_>>()?;

        let splits = (self.first..).zip(&self.splits).map(|(position, split)| ScanSplit {
            file: Arc::new(TokenFile {
                store: self.store.clone(),
                split: split.clone(),
                wanted: stored.clone(),
                filter: filter.clone(),
            }),
            statistics: Statistics::new_unknown(&stored)
                .with_num_rows(Precision::Exact(split.rows as usize)),
            partition_values: first_row(position),
        });
        scan(state, schema, splits.collect(), projection)
    }
}
