//! Plans the host's subtrees for Ballista, with DataFusion's stock operators.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, internal_datafusion_err, project_schema};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::Expr;
use veilql_dialect::{Plan, table};
use veilql_exec::broadcast::{SharedLeft, partition_unless};
use veilql_exec::plan::{Tables, decode};
use veilql_exec::session_template;
use veilql_host::estimated_rows;
use veilql_protocol::host::HostPlan;
use veilql_protocol::selection::TokenSplit;

use crate::session::job_config;
use crate::token_scan_exec::TokenScanExec;

/// Rows times columns. Ballista would partition a join with more on its left, after the operators
/// above it had been planned.
const BROADCAST_VALUES: usize = (10 << 20) / 33;

pub(crate) struct HostPlanner {
    /// With DataFusion's own rules.
    template: SessionState,
    partitioned: SessionState,
}

impl HostPlanner {
    pub fn new() -> Self {
        let template = session_template();
        let rules = veilql_exec::physical_rules(|node| partition_unless(node, is_small));
        let partitioned = SessionStateBuilder::new_from_existing(template.clone());
        Self { template, partitioned: partitioned.with_physical_optimizer_rules(rules).build() }
    }

    /// Also gives the partitions with which the job must be submitted. Ballista divides joins by that
    /// number, so where one cannot be divided, it is 1 for all.
    pub async fn inputs(&self, plan: &HostPlan) -> Result<(Vec<Plan>, u32)> {
        let divided = planned(plan, &self.partitioned, plan.partitions).await?;
        for input in &divided {
            if input.exists(|node| Ok(SharedLeft::of(&**node) == Some(SharedLeft::Marked)))? {
                return Ok((planned(plan, &self.template, 1).await?, 1));
            }
        }
        Ok((divided, plan.partitions))
    }
}

async fn planned(plan: &HostPlan, template: &SessionState, partitions: u32) -> Result<Vec<Plan>> {
    let (tables, mut inputs) = (Arc::new(TokenTables(plan.tables.clone())), Vec::new());
    let mut state = template.clone();
    *state.config_mut() = job_config(partitions);
    for input in &plan.inputs {
        let logical = decode(input, &state, tables.clone())?;
        inputs.push(state.query_planner().create_physical_plan(&logical, &state).await?);
    }
    Ok(inputs)
}

fn is_small(left: &Plan) -> bool {
    let values = |rows: usize| rows.saturating_mul(left.schema().fields().len().max(1));
    estimated_rows(left).is_some_and(|rows| (1..BROADCAST_VALUES).contains(&values(rows)))
}

#[derive(Debug)]
struct TokenTables(Vec<Vec<TokenSplit>>);

impl Tables for TokenTables {
    fn table(&self, number: u32, schema: SchemaRef) -> Result<Arc<dyn TableProvider>> {
        let splits = self
            .0
            .get(number as usize)
            .ok_or_else(|| internal_datafusion_err!("no table {number}"))?;
        Ok(Arc::new(TokenTable { schema, splits: splits.clone() }))
    }
}

#[derive(Debug)]
struct TokenTable {
    schema: SchemaRef,
    splits: Vec<TokenSplit>,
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
        let (schema, partitions) =
            (project_schema(&self.schema, projection)?, state.config().target_partitions());
        Ok(Arc::new(TokenScanExec::of(schema, &self.splits, partitions)?))
    }
}
