//! What a statement takes and gives, found without running it.

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Statement as Ast;
use veilql_dialect::syntax::{ParameterTypes, inferred_parameters};

use super::explain::EXPLAIN_COLUMNS;
use super::query::text_schema;
use super::written::plan_returning;
use super::{Context, Query, modify};
use crate::sql::parse::{Conflicts, Kind, Modification, Purpose, Returning, Statement, Write};
use crate::sql::plan::{plan, result_schema};
use crate::transaction::Transaction;
use crate::{Result, leakage};

/// What is known of a statement before it runs.
pub struct Description {
    /// `None` if it returns no rows. The type of a column may change with that of a parameter.
    pub result: Option<SchemaRef>,
    /// Of type `Null` where the statement does not say.
    pub parameters: Schema,
}

/// Reads no table.
pub(crate) async fn describe(
    mut context: Context<'_>,
    transaction: &Transaction,
    Statement { kind, parameters: count, offered }: Statement,
) -> Result<Description> {
    context.find(offered, transaction, None).await?;
    let query = Query::on(&context, transaction)?;
    let untyped = |statement: Box<Ast>| {
        let state = &query.state;
        with_guessed_types(count, move |types| plan(state, statement.clone(), types))
    };
    let (result, plans) = match kind {
        Kind::Query { statement, purpose: Purpose::Rows } => {
            let plan = untyped(statement).await?;
            // Coercion may need the types of the parameters.
            let schema =
                result_schema(&query.state, &plan).unwrap_or(plan.schema().inner().clone());
            (Some(schema), vec![plan])
        }
        Kind::Query { statement, purpose } => {
            let columns: Option<&[&str]> = match purpose {
                Purpose::Leakage => Some(&leakage::COLUMNS),
                Purpose::Export(_) => None,
                _ => Some(&EXPLAIN_COLUMNS),
            };
            (columns.map(text_schema), vec![untyped(statement).await?])
        }
        Kind::Write(Write::Insert(insertion)) => {
            let table = query.table(&insertion.table)?;
            let mut plans = vec![untyped(insertion.statement(table)?.0).await?];
            if let Conflicts::Update(merge, _) = insertion.conflicts(table)? {
                modify::offer_as_source(&query, table, plans[0].inputs()[0])?;
                plans.extend(steps(&query, &merge, count).await?);
            }
            with_returning(&query, (&insertion.table, &insertion.returning), count, plans).await?
        }
        Kind::Write(Write::Modify(it)) => {
            let plans = steps(&query, &it, count).await?;
            with_returning(&query, (&it.table, &it.returning), count, plans).await?
        }
        Kind::Show(show) => (Some(text_schema(show.columns())), Vec::new()),
        Kind::Write(_) | Kind::Load(_) | Kind::Set(_) | Kind::Control(_) => (None, Vec::new()),
    };
    Ok(Description { result, parameters: inferred_parameters(&plans, count) })
}

async fn steps(
    query: &Query<'_>,
    modification: &Modification,
    parameters: usize,
) -> Result<Vec<LogicalPlan>> {
    let steps = with_guessed_types(parameters, |types| {
        modify::plan_steps(query, modification, false, types)
    });
    Ok(steps.await?.into_iter().map(|step| step.plan).collect())
}

/// Its result, and its plan among the others.
async fn with_returning(
    query: &Query<'_>,
    (table, returning): (&str, &Option<Returning>),
    parameters: usize,
    mut plans: Vec<LogicalPlan>,
) -> Result<(Option<SchemaRef>, Vec<LogicalPlan>)> {
    let (Some(returning), table) = (returning, query.table(table)?) else {
        return Ok((None, plans));
    };
    let plan =
        with_guessed_types(parameters, |types| plan_returning(query, table, returning, types))
            .await?;
    let schema = result_schema(&query.state, &plan).unwrap_or(plan.schema().inner().clone());
    plans.push(plan);
    Ok((Some(schema), plans))
}

/// Some functions cannot be planned on an argument of no type, so the commonest are tried as well.
async fn with_guessed_types<T, F: Future<Output = Result<T>>>(
    parameters: usize,
    plan: impl Fn(ParameterTypes) -> F,
) -> Result<T> {
    let untyped = plan(ParameterTypes::default()).await;
    if untyped.is_err() && parameters > 0 {
        for guess in [DataType::Int64, DataType::Utf8] {
            if let Ok(planned) = plan(ParameterTypes(vec![guess; parameters])).await {
                return Ok(planned);
            }
        }
    }
    untyped
}
