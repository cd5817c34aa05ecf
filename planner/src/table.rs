//! A stored table, as DataFusion sees it while planning.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use veilql_enclave_ops::job::{Condition, ROW_REFERENCE, Search};
use veilql_exec::plan::{NumberedTable, provider_of, scan_of};
use veilql_protocol::Id;
use veilql_protocol::manifest::{Column, Manifest, Protection, Table};

use crate::constant::uncast;

/// A table of the database, as the client plans with it. It takes no filters, so each stays a node
/// that can be placed, and it cannot be scanned here.
#[derive(Clone, Debug)]
pub struct StoredTable {
    entry: Entry,
    schema: SchemaRef,
    /// Set for one scan, if indexes can narrow it.
    pub(crate) search: Option<Arc<Search>>,
    /// For one scan, what the host may select its rows by. All of them hold.
    pub(crate) conditions: Vec<Condition<Self>>,
}

#[derive(Clone, Debug)]
enum Entry {
    Listed(Arc<Manifest>, usize),
    Unlisted(Arc<Table>),
}

/// Whether two scans would read the same.
impl PartialEq for StoredTable {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.table(), other.table())
            && (&self.search, &self.conditions) == (&other.search, &other.conditions)
    }
}

impl StoredTable {
    pub fn find(manifest: &Arc<Manifest>, name: &str) -> Option<Self> {
        let index = manifest.tables.iter().position(|table| table.name == name)?;
        let schema = Arc::new(manifest.tables[index].schema());
        Some(Self {
            entry: Entry::Listed(manifest.clone(), index),
            schema,
            search: None,
            conditions: Vec::new(),
        })
    }

    /// Splits that a write has stored and not committed.
    pub fn unlisted(table: Table) -> Self {
        Self {
            schema: Arc::new(table.schema()),
            entry: Entry::Unlisted(Arc::new(table)),
            search: None,
            conditions: Vec::new(),
        }
    }

    /// The table with one more column, the last, which holds each row's reference. Only the trusted
    /// stage can scan it.
    pub fn with_references(mut table: Table) -> Self {
        let mut name = "#row".to_owned();
        while table.columns.iter().any(|column| *column.field.name() == name) {
            name.push('#');
        }
        table.columns.push(Column {
            id: ROW_REFERENCE,
            field: Arc::new(Field::new(name, DataType::Int64, false)),
            max_characters: None,
            // No split has the column, so this is never unwrapped.
            key: Id([0; 16]),
            protection: Protection::Sealed,
            default: None,
        });
        Self::unlisted(table)
    }

    pub fn table(&self) -> &Table {
        match &self.entry {
            Entry::Listed(manifest, index) => &manifest.tables[*index],
            Entry::Unlisted(table) => table,
        }
    }

    /// The table that `scan` reads, if it is one of these.
    pub fn of(scan: &TableScan) -> Option<&Self> {
        provider_of(scan)
    }

    /// The columns that `scan` outputs.
    pub fn scanned<'a>(&'a self, scan: &TableScan) -> impl Iterator<Item = &'a Column> + use<'a> {
        projection(scan).into_iter().map(|index| &self.table().columns[index])
    }

    /// The column of `scan` that `value` is, seen through casts that lose nothing.
    pub(crate) fn column_of(&self, scan: &TableScan, value: &Expr) -> Option<&Column> {
        let schema = &scan.projected_schema;
        self.scanned(scan).nth(schema.maybe_index_of_column(uncast(value, schema).try_as_col()?)?)
    }

    /// `None` if an index narrows the scan, which shows the host less.
    pub(crate) fn with_condition(&self, condition: Condition<Self>) -> Option<Self> {
        let mut narrowed = self.search.is_none().then(|| self.clone())?;
        narrowed.conditions.push(condition);
        Some(narrowed)
    }

    /// As `SCHEME(table.column)`.
    pub(crate) fn token_label(&self, id: u32) -> String {
        let column = self.table().columns.iter().find(|column| column.id == id);
        format!("{}({})", column.map_or("?", |it| it.protection.scheme()), self.column_label(id))
    }

    /// Each column whose index is searched, as `table.column`, with its number of keywords.
    pub(crate) fn searched(&self) -> impl Iterator<Item = (String, usize)> {
        let keywords = self.search.iter().flat_map(|search| search.keywords());
        keywords.map(|(column, keywords)| (self.column_label(column), keywords.len()))
    }

    pub(crate) fn column_label(&self, id: u32) -> String {
        let column = self.table().columns.iter().find(|column| column.id == id);
        format!("{}.{}", self.table().name, column.map_or("?", |column| column.field.name()))
    }
}

/// Makes a type with a `schema` field a table that exists only while planning.
macro_rules! planning_table {
    ($name:ty) => {
        #[async_trait::async_trait]
        impl datafusion::catalog::TableProvider for $name {
            fn schema(&self) -> arrow::datatypes::SchemaRef {
                self.schema.clone()
            }

            fn table_type(&self) -> datafusion::logical_expr::TableType {
                datafusion::logical_expr::TableType::Base
            }

            async fn scan(
                &self,
                _: &dyn datafusion::catalog::Session,
                _: Option<&Vec<usize>>,
                _: &[datafusion::logical_expr::Expr],
                _: Option<usize>,
            ) -> datafusion::common::Result<
                std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>,
            > {
                datafusion::common::not_impl_err!(
                    "an encrypted table cannot be read in this part of a statement"
                )
            }
        }
    };
}
pub(crate) use planning_table;

planning_table!(StoredTable);

pub(crate) fn projection(scan: &TableScan) -> Vec<usize> {
    scan.projection.clone().unwrap_or_else(|| (0..scan.source.schema().fields().len()).collect())
}

/// `scan`, with a number in place of its table and only the columns that it outputs.
pub(crate) fn numbered(scan: &TableScan, number: usize) -> Result<LogicalPlan> {
    let table =
        NumberedTable { number: ordinal(number)?, schema: scan.projected_schema.inner().clone() };
    scan_of(scan.table_name.clone(), table)
}

pub(crate) fn ordinal(index: usize) -> Result<u32> {
    u32::try_from(index)
        .map_err(|_| datafusion::common::plan_datafusion_err!("the query has too many scans"))
}
