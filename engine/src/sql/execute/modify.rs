//! Runs the statements that change rows.

use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::datatypes::Field;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::MemTable;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{
    Cast, DmlStatement, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, WriteOp,
};
use datafusion::sql::sqlparser::ast::Statement;
use veilql_dialect::syntax::{ParameterTypes, all_of};
use veilql_planner::StoredTable;
use veilql_protocol::manifest::{Column, Table};

use super::parameters::Values;
use super::{Context, Query, weakening};
use crate::access::Action;
use crate::error::OrError;
use crate::sql::parse::{Effect, Modification, SOURCE, Step, TARGET};
use crate::sql::plan::{self, offer};
use crate::storage::{Edits, Note};
use crate::transaction::Transaction;
use crate::{Error, Result};

/// How many sets of an INSERT's parameters one job evaluates.
const SETS_PER_JOB: usize = 128;

/// Returns the number of rows.
pub(super) async fn insert(
    transaction: &mut Transaction<'_>,
    query: &Query<'_>,
    name: &str,
    statement: Box<Statement>,
    values: &Values,
) -> Result<u64> {
    let planned = plan::plan(&query.state, statement, values.types()).await?;
    let LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(InsertOp::Append), input, .. }) =
        planned
    else {
        return Err(Error::invalid("INSERT only appends: OVERWRITE and REPLACE are not supported"));
    };
    let columns = &transaction.table(name)?.columns;
    let fields: Vec<_> = columns.iter().map(|column| column.field.as_ref()).collect();
    let input = cast_outputs(Arc::unwrap_or_clone(input), &fields)?;
    let targets = columns.iter().zip(weakening::null_outputs(&input));
    let targets = targets.map(|(column, is_null)| (!is_null).then_some(column));
    weakening::check(query, &input, &Default::default(), targets)?;

    let mut batches = Vec::new();
    for first in (0..values.rows()).step_by(SETS_PER_JOB) {
        let sets = first..values.rows().min(first + SETS_PER_JOB);
        let sources = sets.map(|set| values.bind(input.clone(), set).map(Arc::new));
        let source = all_of(sources.collect::<Result<_>>()?).or_error()?;
        batches.extend(query.run_for(transaction, &source).await?.batches);
    }
    let rows = batches.into_iter().map(|batch| Ok(batch.columns().to_vec()));
    transaction.append(name, Box::new(rows)).await
}

/// Each set of parameters sees what those before it did.
pub(super) async fn modify(
    context: &Context<'_>,
    transaction: &mut Transaction<'_>,
    modification: &Modification,
    values: &Values,
) -> Result<Note> {
    let (name, mut rows) = (&modification.table, 0);
    for set in 0..values.rows() {
        let query = Query::within(context, transaction)?;
        let mut steps = plan_steps(&query, modification, values.types()).await?;
        let columns = transaction.table(name)?.columns.clone();
        let key = weakening::upsert_key(transaction.table(name)?, &steps)?;
        for step in &steps {
            let targets = step.columns.iter().map(|&it| Some(&columns[it]));
            weakening::check(&query, &step.plan, &key, targets)?;
        }
        // A source with a LIMIT or a `random()` could give each step other rows.
        let is_table = |name: &str| query.manifest.table(name).is_some();
        if let Some((source, rest)) = modification.with_source_apart(is_table)? {
            let source =
                values.bind(plan::plan(&query.state, source, values.types()).await?, set)?;
            let output = query.run_for(transaction, &source).await?;
            let schema = output.schema.unwrap_or_else(|| source.schema().inner().clone());
            offer(
                &query.state,
                SOURCE,
                Arc::new(MemTable::try_new(schema, vec![output.batches]).or_error()?),
            )?;
            steps = plan_steps(&query, &rest, values.types()).await?;
        }

        if steps.len() > 1 && steps.iter().any(|step| chooses_at_random(&step.plan)) {
            return Err(Error::invalid(
                "a MERGE with several clauses cannot have a volatile condition: compute it in USING",
            ));
        }

        let (mut edits, mut inserted) = (Edits::default(), Vec::new());
        for PlannedStep { effect, columns: assigned, plan } in steps {
            let batches = query.run_for(transaction, &values.bind(plan, set)?).await?.batches;
            match effect {
                Effect::Delete => edits.delete(&batches),
                Effect::Update => edits.update(&assigned, &batches)?,
                Effect::Insert => inserted.extend(batches.iter().map(|batch| {
                    let column = |(position, column): (usize, &Column)| {
                        let given = assigned.iter().position(|&it| it == position);
                        let null = || new_null_array(column.data_type(), batch.num_rows());
                        given.map_or_else(null, |given| batch.column(given).clone())
                    };
                    Ok(columns.iter().enumerate().map(column).collect())
                })),
            }
        }
        rows += transaction.edit(name, edits).await?;
        rows += transaction.append(name, Box::new(inserted.into_iter())).await?;
    }
    let preposition = match modification.action {
        Action::Delete => " from",
        Action::Merge => " into",
        _ => "",
    };
    Ok(Note::of_rows(format!("{}{preposition} {name}", modification.action.name()), rows))
}

fn chooses_at_random(plan: &LogicalPlan) -> bool {
    let search = plan.apply_with_subqueries(|node| {
        let chooses = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        Ok(match chooses && node.expressions().iter().any(Expr::is_volatile) {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    });
    !search.is_ok_and(|ended| ended != TreeNodeRecursion::Stop)
}

pub(super) struct PlannedStep {
    pub effect: Effect,
    /// The positions in the table of the columns that the plan's last outputs are for.
    pub columns: Vec<usize>,
    pub plan: LogicalPlan,
}

pub(super) async fn plan_steps(
    query: &Query<'_>,
    modification: &Modification,
    types: ParameterTypes,
) -> Result<Vec<PlannedStep>> {
    let name = &modification.table;
    // The steps see all of the table: whoever may change one must be allowed all of it.
    let table = query.manifest.table(name).ok_or_else(|| Error::no_table(name))?;
    let target = StoredTable::with_references(table.clone());
    let reference = target.table().columns[table.columns.len()].field.name().clone();
    offer(&query.state, TARGET, Arc::new(target))?;

    let mut planned = Vec::new();
    for step in &modification.steps {
        let columns = positions(step, table)?;
        let selected =
            plan::plan(&query.state, modification.query(step, &reference)?, types.clone()).await?;
        if matches!(selected.inputs()[..], [LogicalPlan::Aggregate(_)]) {
            return Err(Error::invalid("a new value cannot be an aggregate, except in a subquery"));
        }
        let given = selected.schema().fields().len() - usize::from(step.effect != Effect::Insert);
        if given != columns.len() {
            return Err(Error::invalid(format!("{given} values for {} columns", columns.len())));
        }
        let sources = selected.schema().fields().iter().rev().zip(columns.iter().rev());
        let mut moved =
            sources.filter(|(it, to)| table.position(it.name()).is_some_and(|own| own != **to));
        if let Some((source, _)) = moved.next() {
            let name = source.name();
            return Err(Error::invalid(format!(
                "* goes by position, and the source has {name} in another than the table"
            )));
        }
        let fields: Vec<_> = columns.iter().map(|&it| table.columns[it].field.as_ref()).collect();
        let plan = cast_outputs(selected, &fields)?;
        planned.push(PlannedStep { effect: step.effect, columns, plan });
    }
    Ok(planned)
}

fn positions(step: &Step, table: &Table) -> Result<Vec<usize>> {
    if step.effect != Effect::Delete && step.columns.is_empty() {
        return Ok((0..table.columns.len()).collect());
    }
    let mut positions = Vec::new();
    for name in &step.columns {
        let position = table.position(name).ok_or_else(|| Error::no_column(&table.name, name))?;
        if positions.contains(&position) {
            return Err(Error::invalid(format!("column {name} is given two values")));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// Gives the plan's last outputs the types of `fields`. The cast goes on the expression itself, so
/// that a constant or a parameter is read as one of that type.
fn cast_outputs(plan: LogicalPlan, fields: &[&Field]) -> Result<LogicalPlan> {
    let (outputs, input) = match plan {
        LogicalPlan::Projection(Projection { expr, input, .. }) => (expr, input),
        other => (other.schema().columns().into_iter().map(Expr::from).collect(), other.into()),
    };
    let first = outputs.len() - fields.len();
    let cast = |(position, output): (usize, Expr)| {
        let to = position.checked_sub(first).map(|field| fields[field].data_type());
        let output = match (output.unalias(), to) {
            (Expr::Placeholder(Placeholder { id, field: None }), Some(to)) => {
                let field = Field::new("", to.clone(), true);
                Expr::Placeholder(Placeholder::new_with_field(id, Some(field.into())))
            }
            (output, Some(to)) => match output.cast_to(to, input.schema())? {
                cast @ Expr::Cast(_) => cast,
                // Coercion is yet to come, and may change its type.
                uncast => Expr::Cast(Cast::new(uncast.into(), to.clone())),
            },
            (output, None) => output,
        };
        Ok(output.alias(format!("#{position}")))
    };
    let outputs =
        outputs.into_iter().enumerate().map(cast).collect::<Result<Vec<_>, DataFusionError>>();
    LogicalPlanBuilder::from(input)
        .project(outputs.or_error()?)
        .and_then(|it| it.build())
        .or_error()
}
