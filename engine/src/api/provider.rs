//! A table for a program's own DataFusion.

use std::sync::{Arc, Mutex};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, Result as Planned, project_schema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{TryFutureExt, TryStreamExt, future};
use veilql_dialect::syntax::{parse_name, quoted};
use veilql_protocol::lock;

use crate::{Database, Delivery, Error, Parameters, Receipt, Result};

/// A table or a view at one snapshot, as a DataFusion [`TableProvider`].
///
/// Each scan is a verified query. **What your own DataFusion computes from its rows is not verified,**
/// and has DataFusion's meaning of SQL.
#[derive(Clone, Debug)]
pub struct Table {
    database: Arc<Database>,
    /// What follows FROM.
    source: String,
    schema: SchemaRef,
    receipts: Arc<Mutex<Vec<Receipt>>>,
}

impl Database {
    /// A stored table or view as the newest commit has it. It is read under this session's settings.
    ///
    /// ```
    /// # veilql::doc_example!(database {
    /// use veilql::datafusion::prelude::SessionContext;
    ///
    /// database.sql("CREATE TABLE visits AS SELECT * FROM range(10) r(member)").await?;
    /// let (context, visits) = (SessionContext::new(), database.table("visits").await?);
    /// context.register_table("visits", visits.clone())?;
    /// assert_eq!(context.sql("SELECT * FROM visits WHERE member > 6").await?.count().await?, 3);
    /// assert_eq!(visits.take_receipts()[0].integrity, veilql::Integrity::Verified);
    /// # });
    /// ```
    pub async fn table(&self, name: &str) -> Result<Arc<Table>> {
        let database = self.beside();
        let snapshot = database.sql("SHOW SETTINGS").await?.receipt.snapshot;
        let source = format!("{} AT (VERSION => {snapshot})", quoted(&parse_name(name)));
        let schema = database.prepare(&format!("SELECT * FROM {source}")).await?.schema().cloned();
        let schema = schema.ok_or_else(|| Error::no_table(name))?;
        Ok(Table { database: database.into(), source, schema, receipts: Arc::default() }.into())
    }
}

impl Table {
    /// Those of the scans since this was last called.
    pub fn take_receipts(&self) -> Vec<Receipt> {
        std::mem::take(&mut lock(&self.receipts))
    }

    /// The column's comparison with a constant, if both engines give that one meaning.
    fn condition(&self, filter: &Expr, parameters: Parameters) -> Option<(String, Parameters)> {
        use Operator::{Eq, Gt, GtEq, Lt, LtEq};
        let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Lt | LtEq | Gt | GtEq), right }) =
            filter
        else {
            return None;
        };
        let (column, value) = (left.try_as_col()?, right.as_literal()?);
        let own = self.schema.field_with_name(&column.name).ok()?.data_type();
        let is_exact =
            own.is_integer() || own.is_decimal() || own.is_string() || *own == DataType::Date32;
        let condition = format!("{} {op} ?", quoted(&column.name));
        (is_exact && *own == value.data_type()).then(|| (condition, parameters.with(value.clone())))
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Planned<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.condition(filter, Parameters::new()) {
            Some(_) => TableProviderFilterPushDown::Exact,
            None => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Planned<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.schema, projection)?;
        let columns = Vec::from_iter(schema.fields().iter().map(|field| quoted(field.name())));
        let columns = if columns.is_empty() { "true".to_owned() } else { columns.join(", ") };
        let mut query = format!("SELECT {columns} FROM {} WHERE true", self.source);
        let mut parameters = Parameters::new();
        for filter in filters {
            let unknown = || DataFusionError::Internal("a filter that was not offered".into());
            let condition;
            (condition, parameters) = self.condition(filter, parameters).ok_or_else(unknown)?;
            query += &format!(" AND {condition}");
        }
        query.extend(limit.map(|rows| format!(" LIMIT {rows}")));
        let scan =
            Arc::new(Scan { table: self.clone(), schema: schema.clone(), query, parameters });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![scan], None, [], false, None)?))
    }
}

#[derive(Clone, Debug)]
struct Scan {
    table: Table,
    schema: SchemaRef,
    query: String,
    parameters: Parameters,
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { table, schema, query, parameters } = self.clone();
        let deliveries = async move {
            let answer = table.database.stream_with(&query, &parameters).await?;
            // Now, since the reader may stop before the last row.
            lock(&table.receipts).push(answer.receipt.clone());
            Ok::<_, Error>(answer.into_stream())
        };
        let deliveries = deliveries
            .try_flatten_stream()
            .map_err(|error| DataFusionError::External(error.into()));
        let batches = deliveries.try_filter_map(move |delivery| {
            future::ready(match delivery {
                Delivery::Rows(batch) => conformed(&batch, &schema).map(Some),
                Delivery::Receipt(_) => Ok(None),
            })
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}

fn conformed(batch: &RecordBatch, schema: &SchemaRef) -> Planned<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns =
        columns.map(|(values, field)| cast(values, field.data_type())).collect::<Result<_, _>>()?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &rows)?)
}
