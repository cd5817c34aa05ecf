//! Expressions on one row at a time, which the client evaluates on rows that it has: a CHECK, a DEFAULT,
//! a RETURNING list.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::common::{Result as Planned, plan_err};
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use veilql_dialect::syntax::{ParameterTypes, quoted};
use veilql_protocol::manifest::Manifest;

use super::{cast_outputs, offer, plan};
use crate::Result;
use crate::error::OrError;
use crate::sql::parse::{SCHEMA, check_limits, query_of};

const ROW: &str = "one_row";

pub(crate) struct RowExpressions {
    input: SchemaRef,
    /// Projections, each of the one before.
    steps: Vec<(Vec<Arc<dyn PhysicalExpr>>, SchemaRef)>,
}

/// The rows that expressions are to be evaluated on.
#[derive(Clone, Copy)]
pub(crate) struct RowType<'a> {
    pub state: &'a SessionState,
    /// What the expressions may call the row.
    pub name: &'a str,
    pub fields: &'a Fields,
}

impl RowType<'_> {
    /// `items` is a SELECT list, whose last outputs get the types of `fields`. Its parameters are yet to
    /// be bound.
    pub async fn plan(
        self,
        items: &str,
        fields: &[&Field],
        types: ParameterTypes,
    ) -> Result<LogicalPlan> {
        offer(self.state, ROW, Arc::new(EmptyTable::new(self.schema())))?;
        let query =
            query_of(&format!("SELECT {items} FROM {SCHEMA}.{ROW} AS {}", quoted(self.name)))?;
        check_limits(&query, &Manifest::default(), None)?;
        let mut planned = plan(self.state, query, types).await;
        // It would count from the start of this text.
        planned.as_mut().err().into_iter().for_each(|error| error.place = None);
        if fields.is_empty() { planned } else { cast_outputs(planned?, fields) }
    }

    pub fn compile(self, plan: LogicalPlan) -> Result<RowExpressions> {
        let analysed = veilql_dialect::analyze(plan, self.state).or_error()?;
        let (optimised, mut steps) =
            (veilql_dialect::optimize(analysed, self.state).or_error()?, Vec::new());
        self.add_steps(&optimised, &mut steps).or_error()?;
        Ok(RowExpressions { input: self.schema(), steps })
    }

    /// One that has no parameters.
    pub async fn expression(self, sql: &str, into: Option<&Field>) -> Result<RowExpressions> {
        self.compile(
            self.plan(&format!("({sql})"), into.as_slice(), ParameterTypes::default()).await?,
        )
    }

    /// NOT NULL is checked later.
    fn schema(self) -> SchemaRef {
        let fields = self.fields.iter().map(|field| Field::clone(field).with_nullable(true));
        Arc::new(Schema::new(Fields::from_iter(fields)))
    }

    fn add_steps(
        self,
        node: &LogicalPlan,
        steps: &mut Vec<(Vec<Arc<dyn PhysicalExpr>>, SchemaRef)>,
    ) -> Planned<()> {
        let (outputs, input) = match node {
            LogicalPlan::SubqueryAlias(alias) => return self.add_steps(&alias.input, steps),
            LogicalPlan::Projection(it) if !it.expr.iter().any(has_subquery) => {
                self.add_steps(&it.input, steps)?;
                (it.expr.clone(), it.input.schema().as_ref().clone())
            }
            LogicalPlan::TableScan(scan) if scan.table_name.table() == ROW => {
                let whole = datafusion::common::DFSchema::try_from_qualified_schema(
                    scan.table_name.clone(),
                    &self.schema(),
                )?;
                (node.schema().columns().into_iter().map(Expr::from).collect(), whole)
            }
            _ => {
                return plan_err!(
                    "it is computed from one row, and takes no subquery, aggregate or window"
                );
            }
        };
        let (properties, context) =
            (self.state.execution_props(), PhysicalPlanningContext::default());
        let outputs =
            outputs.iter().map(|it| create_physical_expr(it, &input, properties, &context));
        let fields = node.schema().fields().iter().map(|it| Field::clone(it).with_nullable(true));
        steps.push((
            outputs.collect::<Planned<_>>()?,
            Schema::new(Fields::from_iter(fields)).into(),
        ));
        Ok(())
    }
}

fn has_subquery(expression: &Expr) -> bool {
    use datafusion::common::tree_node::TreeNode;
    let is_subquery =
        |it: &Expr| matches!(it, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_));
    expression.exists(|part| Ok(is_subquery(part))).unwrap_or(true)
}

impl RowExpressions {
    pub fn schema(&self) -> &SchemaRef {
        self.steps.last().map_or(&self.input, |(_, schema)| schema)
    }

    pub fn evaluate(&self, columns: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = |schema: &SchemaRef, columns| {
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        };
        let step = |input: Planned<RecordBatch>,
                    (outputs, schema): &(Vec<Arc<dyn PhysicalExpr>>, _)| {
            let input = input?;
            batch(
                schema,
                outputs
                    .iter()
                    .map(|it| it.evaluate(&input)?.into_array(rows))
                    .collect::<Planned<_>>()?,
            )
        };
        self.steps.iter().fold(batch(&self.input, columns.to_vec()), step).or_error()
    }
}
