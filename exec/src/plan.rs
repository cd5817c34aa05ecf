//! Logical plans as bytes, with each table replaced by a number.
//!
//! Plans travel in logical form because `datafusion-proto` silently drops parts of physical ones,
//! such as `IGNORE NULLS` on a window function.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, TableReference, internal_datafusion_err, internal_err};
use datafusion::datasource::{DefaultTableSource, provider_as_source};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::expr_rewriter::rewrite_sort_cols_by_aggs;
use datafusion::logical_expr::{
    Expr, Extension, FetchType, LogicalPlan, LogicalPlanBuilder, Projection, Sort, TableScan,
};
use datafusion_proto::bytes::{
    logical_plan_from_bytes_with_extension_codec, logical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use veilql_dialect::{Plan, table};

use crate::pacing::paced;

/// Stands for a table in a plan that is about to be sent.
#[derive(Debug)]
pub struct NumberedTable {
    pub number: u32,
    pub schema: SchemaRef,
}

#[async_trait]
impl TableProvider for NumberedTable {
    table!(|self| self.schema);

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        internal_err!("a numbered table is scanned only where its plan is sent")
    }
}

/// Gives the receiving side's table for a number.
pub trait Tables: std::fmt::Debug + Send + Sync + 'static {
    fn table(&self, number: u32, schema: SchemaRef) -> Result<Arc<dyn TableProvider>>;
}

/// Every scan in `plan` must be of a [`NumberedTable`] or a recursive query's work table.
pub fn encode(plan: &LogicalPlan) -> Result<Bytes> {
    let plan = plan.clone().transform_up_with_subqueries(protect_sort_keys)?.data;
    let plan = plan.transform_up_with_subqueries(order_join_keys)?.data;
    logical_plan_to_bytes_with_extension_codec(&plan, &Codec(None))
}

pub fn decode(bytes: &[u8], state: &SessionState, tables: Arc<dyn Tables>) -> Result<LogicalPlan> {
    logical_plan_from_bytes_with_extension_codec(bytes, &state.task_ctx(), &Codec(Some(tables)))?
        .transform_up_with_subqueries(restore_missing_fetch)
        .data()
}

/// Plans the execution of a plan that is already optimised.
pub async fn prepare(plan: &LogicalPlan, state: &SessionState) -> Result<Plan> {
    let plan = state.query_planner().create_physical_plan(plan, state).await?;
    plan.transform_up(paced).data()
}

/// The table that `scan` reads, if it is a `T`.
pub fn provider_of<T: TableProvider>(scan: &TableScan) -> Option<&T> {
    let source: &dyn Any = scan.source.as_ref();
    source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref()
}

/// A scan of all of `table`.
pub fn scan_of(name: impl Into<TableReference>, table: impl TableProvider) -> Result<LogicalPlan> {
    LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)?.build()
}

/// Decoding matches a sort's keys against its input's expressions, as if they had just been parsed,
/// and may put other columns in their place. Keys that it would change become columns of their own.
fn protect_sort_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Sort(sort) = &plan else { return Ok(Transformed::no(plan)) };
    if rewrite_sort_cols_by_aggs(sort.expr.clone(), &sort.input)? == sort.expr {
        return Ok(Transformed::no(plan));
    }
    let columns = || sort.input.schema().iter().map(Expr::from);
    let keys = || sort.expr.iter().enumerate().map(|(index, key)| (key, format!("#sort{index}")));
    let values = keys().map(|(key, name)| key.expr.clone().alias(name));
    let keyed = Projection::try_new(values.chain(columns()).collect(), sort.input.clone())?;
    let sorted = LogicalPlan::Sort(Sort {
        expr: keys().map(|(key, name)| key.with_expr(Column::from_name(name).into())).collect(),
        input: Arc::new(LogicalPlan::Projection(keyed)),
        fetch: sort.fetch,
    });
    LogicalPlanBuilder::from(sorted).project(columns())?.build().map(Transformed::yes)
}

/// DataFusion computes a side's keys in the order of a hash set, and a cluster's enclaves must all
/// make the same plan. Where there are several, they become columns of their own.
fn order_join_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(mut join) = plan else { return Ok(Transformed::no(plan)) };
    let (outputs, mut changed) = (join.schema.columns(), false);
    let (left, right): (Vec<_>, Vec<_>) = join.on.iter_mut().map(|(a, b)| (a, b)).unzip();
    for (side, input, mut keys) in
        [("left", &mut join.left, left), ("right", &mut join.right, right)]
    {
        keys.retain(|key| !matches!(key, Expr::Column(_)));
        if keys.len() < 2 {
            continue;
        }
        let mut columns = Vec::from_iter(input.schema().iter().map(Expr::from));
        for (index, key) in keys.into_iter().enumerate() {
            let name = format!("#{side}_key{index}");
            columns.push(std::mem::replace(key, Column::from_name(&name).into()).alias(name));
        }
        *input = Arc::new(LogicalPlan::Projection(Projection::try_new(columns, input.clone())?));
        changed = true;
    }
    if !changed {
        return Ok(Transformed::no(LogicalPlan::Join(join)));
    }
    let joined = Arc::new(LogicalPlan::Join(join).recompute_schema()?);
    let outputs = Projection::try_new(outputs.into_iter().map(Expr::from).collect(), joined)?;
    Ok(Transformed::yes(LogicalPlan::Projection(outputs)))
}

/// An OFFSET without a LIMIT is encoded as the largest limit, which then overflows.
fn restore_missing_fetch(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Limit(mut limit) = plan else { return Ok(Transformed::no(plan)) };
    let unlimited =
        matches!(limit.get_fetch_type()?, FetchType::Literal(Some(rows)) if rows >= usize::MAX / 2);
    if unlimited {
        limit.fetch = None;
    }
    Ok(Transformed::new_transformed(LogicalPlan::Limit(limit), unlimited))
}

#[derive(Debug)]
struct Codec(Option<Arc<dyn Tables>>);

impl LogicalExtensionCodec for Codec {
    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        internal_err!("plans have no extension nodes")
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> Result<()> {
        internal_err!("plans have no extension nodes")
    }

    fn try_decode_table_provider(
        &self,
        number: &[u8],
        _: &TableReference,
        schema: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        match (&self.0, number.try_into()) {
            (Some(tables), Ok(number)) => tables.table(u32::from_le_bytes(number), schema),
            _ => internal_err!("a scan has no table number"),
        }
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        table: Arc<dyn TableProvider>,
        bytes: &mut Vec<u8>,
    ) -> Result<()> {
        let table: &NumberedTable = table
            .downcast_ref()
            .ok_or_else(|| internal_datafusion_err!("a table has no number"))?;
        bytes.extend(table.number.to_le_bytes());
        Ok(())
    }
}
