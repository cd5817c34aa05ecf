//! What a statement takes and gives, found without running it.

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::sql::sqlparser::ast::Statement as Ast;
use veilql_dialect::syntax::{ParameterTypes, inferred_parameters};

use super::query::{EXPLAIN_COLUMNS, text_schema};
use super::{Context, Query, modify};
use crate::sql::parse::{Kind, Purpose, Statement, Write};
use crate::sql::plan::{plan, result_schema};
use crate::storage::Snapshot;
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
    snapshot: &Snapshot,
    Statement { kind, parameters: count, files }: Statement,
) -> Result<Description> {
    context.read_files(files).await?;
    let query = Query::on(&context, snapshot)?;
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
        Kind::Write(Write::Insert { statement, .. }) => (None, vec![untyped(statement).await?]),
        Kind::Write(Write::Modify(modification)) => {
            let steps = |types| modify::plan_steps(&query, &modification, types);
            let steps = with_guessed_types(count, steps).await?;
            (None, steps.into_iter().map(|step| step.plan).collect())
        }
        Kind::Show(show) => (Some(text_schema(show.columns())), Vec::new()),
        Kind::Write(_) | Kind::Load(_) | Kind::Set(_) => (None, Vec::new()),
    };
    Ok(Description { result, parameters: inferred_parameters(&plans, count) })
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
