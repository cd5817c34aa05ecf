//! Takes a statement through every phase, over a session's own tables. Tests and the benchmark
//! harness use this where there is nothing to encrypt.

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::syntax;

/// `state` must come from [`crate::planning_session`].
pub async fn plan(sql: &str, state: &SessionState) -> Result<LogicalPlan> {
    let statement = Parser::new(&syntax::Grammar).try_with_sql(sql)?.parse_statement()?;
    syntax::plan(state, statement.into(), Default::default()).await
}

pub async fn run(plan: LogicalPlan, state: &SessionState) -> Result<Vec<RecordBatch>> {
    let plan = crate::optimize(crate::analyze(plan, state)?, state)?;
    let plan = state.query_planner().create_physical_plan(&plan, state).await?;
    collect(plan, state.task_ctx()).await
}
