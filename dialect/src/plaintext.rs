//! Takes a statement through every phase, over a session's own tables. Tests and the benchmark
//! harness use this where there is nothing to encrypt.

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Tokenizer;

use crate::syntax;

/// `state` must come from [`crate::planning_session`].
pub async fn plan(sql: &str, state: &SessionState) -> Result<LogicalPlan> {
    let mut statement = parse(sql)?;
    while let Some(query) = syntax::pivot_values_query(&mut statement)? {
        let values = run(syntax::plan(state, query, Default::default()).await?, state).await?;
        syntax::list_pivot_values(&mut statement, &values)?;
    }
    syntax::plan(state, statement.into(), Default::default()).await
}

pub async fn run(plan: LogicalPlan, state: &SessionState) -> Result<Vec<RecordBatch>> {
    let plan = crate::optimize(crate::analyze(plan, state)?, state)?;
    let plan = state.query_planner().create_physical_plan(&plan, state).await?;
    collect(plan, state.task_ctx()).await
}

fn parse(sql: &str) -> Result<Statement> {
    let grammar = syntax::Grammar::default();
    let tokens =
        Tokenizer::new(&grammar, sql).tokenize_with_location().map_err(ParserError::from)?;
    Ok(Parser::new(&grammar)
        .with_tokens_with_locations(syntax::respell(tokens)?)
        .parse_statement()?)
}
