//! Runs UPDATE, DELETE and MERGE, and the MERGE that an INSERT's ON CONFLICT DO UPDATE becomes.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Int64Type};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use veilql_dialect::syntax::ParameterTypes;
use veilql_planner::StoredTable;
use veilql_protocol::manifest::{Constraint, Protection, Table};

use super::insert::{Source, spooled};
use super::parameters::Values;
use super::written::{Returned, Written};
use super::{Context, Query, weakening};
use crate::error::OrError;
use crate::spool::Batches;
use crate::sql::parse::{Effect, Modification, Returning, SOURCE, Step, TARGET};
use crate::sql::plan::{self, cast_outputs, offer};
use crate::storage::{Edit, Edits, Rows};
use crate::transaction::Transaction;
use crate::{Error, Result, runtime};

pub(super) struct Changes<'a> {
    pub modification: &'a Modification,
    pub returning: Option<&'a Returning>,
    pub values: &'a Values,
    pub returned: &'a Returned,
}

/// An INSERT's rows, and the key by which they are merged.
pub(super) struct Upserted {
    pub source: Source,
    pub key: Constraint,
}

pub(super) struct PlannedStep {
    pub effect: Effect,
    /// The positions in the table of the columns that the plan's last outputs are for.
    pub columns: Vec<usize>,
    /// Those of the columns that it gives as they are, after the reference.
    kept: Vec<usize>,
    pub plan: LogicalPlan,
}

impl Changes<'_> {
    /// Each set of parameters sees what those before it did. Returns the number of rows.
    pub async fn run(
        &self,
        context: &Context<'_>,
        transaction: &mut Transaction,
        upserted: Option<Upserted>,
    ) -> Result<u64> {
        let mut rows = 0;
        for set in 0..self.values.rows() {
            rows += self
                .run_set(Query::within(context, transaction)?, transaction, set, upserted.as_ref())
                .await?;
        }
        Ok(rows)
    }

    async fn run_set(
        &self,
        mut query: Query<'_>,
        transaction: &mut Transaction,
        set: usize,
        upserted: Option<&Upserted>,
    ) -> Result<u64> {
        let table = query.table(&self.modification.table)?.definition();
        let (name, values) = (&table.name, self.values);
        if let Some(Upserted { source, .. }) = upserted {
            offer_as_source(&query, &table, &source.plan)?;
        }
        let mut steps = self.plan(&query, self.modification).await?;
        let may_move = check_weakening(&query, &table, &steps, upserted.map(|it| &it.key))?;
        let assigned = steps.iter().flat_map(|step| match step.effect {
            Effect::Insert => Vec::from_iter(0..table.columns.len()),
            _ => step.columns.clone(),
        });
        let returning = self.returning.map(|it| (it, values, set));
        let written =
            Written::new(&query, (&table, &Vec::from_iter(assigned)), returning, self.returned)
                .await?;

        // A source with a LIMIT or a `random()` could give each step other rows.
        let is_table = |name: &str| query.manifest.table(name).is_some();
        if let Some((source, rest)) = self.modification.with_source_apart(is_table)? {
            let (schema, rows) = match upserted {
                Some(Upserted { source, .. }) => {
                    let rows =
                        source.rows(transaction, &query, values, set..set + 1, &written).await?;
                    spooled(
                        &query,
                        table.columns.iter().map(|it| Field::clone(&it.field)).collect(),
                        rows,
                    )
                    .await?
                }
                None => {
                    let source = values
                        .bind(plan::plan(&query.state, source, values.types()).await?, set)?;
                    let output = query.run_for(transaction, &source).await?;
                    (
                        output.schema.unwrap_or_else(|| source.schema().inner().clone()),
                        output.batches,
                    )
                }
            };
            let rows = query.as_table(transaction, name, schema, rows).await?;
            offer(&query.state, SOURCE, rows)?;
            steps = self.plan(&query, &rest).await?;
        }
        if steps.len() > 1 && steps.iter().any(|step| chooses_at_random(&step.plan)) {
            return Err(Error::invalid(
                "a MERGE with several clauses cannot have a volatile condition: compute it in USING",
            ));
        }

        let (mut edits, mut inserted) = (Edits::default(), Vec::new());
        for step in steps {
            let rows = query
                .run_for(transaction, &values.bind(step.in_table_order()?, set)?)
                .await?
                .batches;
            match step.effect {
                Effect::Insert => {
                    inserted.push(with_defaults(&rows, step.columns, &table, &written))
                }
                Effect::Update => edits.steps.push(Edit { rows, assigned: Some(step.columns) }),
                Effect::Delete => edits.steps.push(Edit { rows, assigned: None }),
            }
        }
        let (own, noting) = (edits.clone(), written.clone());
        runtime::blocking(move || note(&own, &noting)).await?;
        let mut rows = transaction.edit(name, edits, may_move).await?;
        if !inserted.is_empty() {
            rows += transaction
                .append(name, written.adding(Box::new(inserted.into_iter().flatten())))
                .await?;
        }
        written.keys.check(query.context, transaction, name).await.map(|()| rows)
    }

    async fn plan(
        &self,
        query: &Query<'_>,
        modification: &Modification,
    ) -> Result<Vec<PlannedStep>> {
        plan_steps(query, modification, self.returning.is_some(), self.values.types()).await
    }
}

/// So that an ON CONFLICT clause can be planned, and the origins of its values traced.
pub(super) fn offer_as_source(query: &Query, table: &Table, rows: &LogicalPlan) -> Result<()> {
    let outputs = rows.schema().columns().into_iter().zip(&table.columns);
    let named = outputs.map(|(output, column)| Expr::from(output).alias(column.field.name()));
    let rows = LogicalPlanBuilder::from(rows.clone()).project(named).and_then(|it| it.build());
    offer(&query.state, SOURCE, Arc::new(ViewTable::new(rows.or_error()?, None)))
}

/// Also says whether the host may learn which rows are updated, as it would from tokens that move.
fn check_weakening(
    query: &Query,
    table: &Table,
    steps: &[PlannedStep],
    key: Option<&Constraint>,
) -> Result<bool> {
    let may_choose = match key {
        None => weakening::upsert_key(table, steps)?,
        Some(key) => weakening::conflict_key(table, &table.names(&key.columns), steps)?,
    };
    let mut may_move = true;
    for step in steps {
        weakening::check(
            query,
            &step.plan,
            &may_choose,
            step.columns.iter().map(|&it| Some(&table.columns[it])),
        )?;
        if step.effect == Effect::Update
            && table.columns.iter().any(|it| it.protection != Protection::Sealed)
        {
            may_move &= veilql_planner::dependencies(&step.plan).or_error()?.choosers.is_empty();
        }
    }
    Ok(may_move)
}

fn note(edits: &Edits, written: &Written) -> Result<()> {
    edits.updated().try_for_each(|batch| written.add(&batch?.1))?;
    // Only RETURNING has them fetched whole. A join may name one several times.
    let mut last = None;
    for batch in edits.steps.iter().filter(|it| it.assigned.is_none()).flat_map(|it| it.rows.iter())
    {
        let batch = batch?;
        if batch.num_columns() == 1 {
            break;
        }
        let references = batch.column(0).as_primitive::<Int64Type>().values().iter();
        let is_new = BooleanArray::from_iter(references.map(|&it| last.replace(it) != Some(it)));
        written.give_back(
            &filter_record_batch(&batch, &is_new).map_err(Error::unexpected)?.columns()[1..],
        )?;
    }
    Ok(())
}

fn with_defaults(rows: &Batches, given: Vec<usize>, table: &Table, written: &Arc<Written>) -> Rows {
    let (written, width) = (written.clone(), table.columns.len());
    Box::new(rows.iter().map(move |batch| {
        let batch = batch?;
        let column = |position| match given.iter().position(|&it| it == position) {
            Some(given) => Ok(batch.column(given).clone()),
            None => written.rules.default(position, batch.num_rows()),
        };
        (0..width).map(column).collect()
    }))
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

impl PlannedStep {
    /// As an [`Edit`] has its rows.
    fn in_table_order(&self) -> Result<LogicalPlan> {
        if self.effect == Effect::Insert {
            return Ok(self.plan.clone());
        }
        let outputs = self.plan.schema().columns();
        let by_position =
            BTreeSet::from_iter(self.kept.iter().chain(&self.columns).zip(&outputs[1..]));
        let whole =
            [&outputs[0]].into_iter().chain(by_position.into_iter().map(|(_, output)| output));
        let rows =
            LogicalPlanBuilder::from(self.plan.clone()).project(whole.cloned().map(Expr::from));
        rows.and_then(|it| it.sort_by([outputs[0].clone()])?.build()).or_error()
    }
}

/// With `wants_deleted`, a step that deletes also gives its rows.
pub(super) async fn plan_steps(
    query: &Query<'_>,
    modification: &Modification,
    wants_deleted: bool,
    types: ParameterTypes,
) -> Result<Vec<PlannedStep>> {
    // The steps see all of the table: whoever may change one must be allowed all of it.
    let table = query.table(&modification.table)?;
    let target = StoredTable::with_references(table.clone());
    let reference = target.table().columns[table.columns.len()].field.name().clone();
    offer(&query.state, TARGET, Arc::new(target))?;

    let mut planned = Vec::new();
    for step in &modification.steps {
        let columns = positions(step, table)?;
        let is_whole =
            step.effect == Effect::Update || step.effect == Effect::Delete && wants_deleted;
        let kept =
            Vec::from_iter((0..table.columns.len()).filter(|it| is_whole && !columns.contains(it)));
        let own = kept.iter().map(|&it| table.columns[it].field.name());
        let own = Vec::from_iter(
            [&reference].into_iter().chain(own).filter(|_| step.effect != Effect::Insert),
        );
        let assigned = Vec::from_iter(columns.iter().map(|&it| &table.columns[it]));
        let selected =
            plan::plan(&query.state, modification.query(step, &own, &assigned)?, types.clone())
                .await?;
        if matches!(selected.inputs()[..], [LogicalPlan::Aggregate(_)]) {
            return Err(Error::invalid("a new value cannot be an aggregate, except in a subquery"));
        }
        let given = selected.schema().fields().len() - own.len();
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
        let plan =
            cast_outputs(selected, &Vec::from_iter(assigned.iter().map(|it| it.field.as_ref())))?;
        planned.push(PlannedStep { effect: step.effect, columns, kept, plan });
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
