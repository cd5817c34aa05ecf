//! Runs INSERT.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::{Column, DFSchema, JoinType, Result as Planned};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, Projection, WriteOp,
};
use datafusion::sql::sqlparser::ast::Statement;
use veilql_dialect::syntax::all_of;
use veilql_exec::plan::scan_of;
use veilql_planner::StoredTable;
use veilql_protocol::manifest::{Constraint, Table};

use super::keys::{NEW, OLD, columns_of};
use super::modify::{Changes, Upserted};
use super::parameters::Values;
use super::written::{Returned, Written};
use super::{Query, repeats, weakening};
use crate::error::OrError;
use crate::spool::{Batches, Spooler};
use crate::sql::parse::{Conflicts, Insertion, Returning};
use crate::sql::plan::{self, cast_outputs};
use crate::storage::Rows;
use crate::transaction::Transaction;
use crate::{Error, Result, runtime};

/// How many sets of an INSERT's parameters one job evaluates.
const SETS_PER_JOB: usize = 128;

/// The rows that an INSERT is to add, as a query.
pub(super) struct Source {
    /// It gives every column of the table, with NULL for those that are `absent`.
    pub plan: LogicalPlan,
    absent: Vec<usize>,
    table: Table,
}

/// Returns the number of rows.
pub(super) async fn insert(
    transaction: &mut Transaction,
    mut query: Query<'_>,
    insertion: &Insertion,
    values: &Values,
    returned: &Returned,
) -> Result<u64> {
    let table = query.table(&insertion.table)?.definition();
    let (statement, absent) = insertion.statement(&table)?;
    let conflicts = insertion.conflicts(&table)?;
    let source = Source::new(&query, table, (statement, absent), values).await?;
    let returning = insertion.returning.as_ref();
    let skipped = match conflicts {
        Conflicts::Fail => Vec::new(),
        Conflicts::Skip(keys) => keys,
        Conflicts::Update(merge, key) => {
            let changes = Changes { modification: &merge, returning, values, returned };
            return changes.run(query.context, transaction, Some(Upserted { source, key })).await;
        }
    };
    source.append(transaction, &mut query, values, (returning, returned), &skipped).await
}

impl Source {
    pub async fn new(
        query: &Query<'_>,
        table: Table,
        (statement, absent): (Box<Statement>, Vec<usize>),
        values: &Values,
    ) -> Result<Self> {
        let planned = plan::plan(&query.state, statement, values.types()).await?;
        let LogicalPlan::Dml(DmlStatement { op: WriteOp::Insert(InsertOp::Append), input, .. }) =
            planned
        else {
            let error =
                Error::invalid("INSERT only appends: OVERWRITE and REPLACE are not supported");
            return Err(error.with_remedy("ON CONFLICT (...) DO UPDATE replaces rows by their key"));
        };
        let fields = Vec::from_iter(table.columns.iter().map(|column| column.field.as_ref()));
        let plan = cast_outputs(allowing_nulls(Arc::unwrap_or_clone(input)).or_error()?, &fields)?;
        let is_null = weakening::null_outputs(&plan).into_iter().enumerate();
        let targets = table.columns.iter().zip(is_null).map(|(column, (position, is_null))| {
            (!is_null || absent.contains(&position) && column.default.is_some()).then_some(column)
        });
        weakening::check(query, &plan, &Default::default(), Vec::from_iter(targets).into_iter())?;
        Ok(Self { plan, absent, table })
    }

    /// A row is left out if the table or an earlier row has any of its keys that are `skipped`.
    pub async fn append(
        &self,
        transaction: &mut Transaction,
        query: &mut Query<'_>,
        values: &Values,
        (returning, returned): (Option<&Returning>, &Returned),
        skipped: &[Constraint],
    ) -> Result<u64> {
        let (name, all) = (&self.table.name, Vec::from_iter(0..self.table.columns.len()));
        // RETURNING may have parameters of its own.
        let (step, mut count) = (if returning.is_some() { 1 } else { values.rows().max(1) }, 0);
        for first in (0..values.rows()).step_by(step) {
            let returning = returning.map(|it| (it, values, first));
            let written = Written::new(query, (&self.table, &all), returning, returned).await?;
            let mut rows =
                self.rows(transaction, query, values, first..first + step, &written).await?;
            if !skipped.is_empty() {
                rows = self.without_conflicts(transaction, query, rows, skipped).await?;
            }
            count += transaction.append(name, written.adding(rows)).await?;
            written.keys.check(query.context, transaction, name).await?;
        }
        Ok(count)
    }

    /// Those of these sets of parameters, with their defaults.
    pub async fn rows(
        &self,
        transaction: &mut Transaction,
        query: &Query<'_>,
        values: &Values,
        sets: std::ops::Range<usize>,
        written: &Arc<Written>,
    ) -> Result<Rows> {
        let mut results = Vec::new();
        for first in sets.clone().step_by(SETS_PER_JOB) {
            let sets = first..sets.end.min(first + SETS_PER_JOB);
            // A union keeps no order, which decides between rows of one key.
            let sources =
                sets.map(|set| self.numbered(values.bind(self.plan.clone(), set)?, set, values));
            let source = all_of(sources.collect::<Result<_>>()?).or_error()?;
            results.push(
                query.run_for(transaction, &in_order(source, values).or_error()?).await?.batches,
            );
        }
        let (absent, written, width) =
            (self.absent.clone(), written.clone(), self.table.columns.len());
        Ok(Box::new(results.into_iter().flat_map(|batches| batches.iter()).map(move |batch| {
            let batch = batch?;
            let mut columns = batch.columns()[..width].to_vec();
            for &position in &absent {
                columns[position] = written.rules.default(position, batch.num_rows())?;
            }
            Ok(columns)
        })))
    }

    fn numbered(&self, plan: LogicalPlan, set: usize, values: &Values) -> Result<Arc<LogicalPlan>> {
        if values.rows() == 1 {
            return Ok(plan.into());
        }
        let outputs = plan.schema().columns().into_iter().map(Expr::from);
        let outputs = outputs.chain([datafusion::logical_expr::lit(set as u64).alias(ORDER)]);
        Ok(LogicalPlanBuilder::from(plan)
            .project(outputs)
            .and_then(|it| it.build())
            .or_error()?
            .into())
    }

    async fn without_conflicts(
        &self,
        transaction: &mut Transaction,
        query: &mut Query<'_>,
        rows: Rows,
        keys: &[Constraint],
    ) -> Result<Rows> {
        let (table, mut numbers) = (&self.table, 0_u64..);
        let fields = table.columns.iter().map(|column| Field::clone(&column.field));
        let fields = Vec::from_iter(fields.chain([Field::new(ORDER, DataType::UInt64, true)]));
        let numbered = rows.map(move |columns| {
            let mut columns = columns?;
            let own = numbers.by_ref().take(columns[0].len());
            columns.push(Arc::new(UInt64Array::from_iter_values(own)) as ArrayRef);
            Ok(columns)
        });
        let (schema, rows) = spooled(query, fields, Box::new(numbered)).await?;
        let new = query.as_table(transaction, &table.name, schema, rows).await?;
        let old = StoredTable::find(&query.manifest, &table.name)
            .ok_or_else(|| Error::no_table(&table.name))?;
        let fresh = || {
            let mut fresh = LogicalPlanBuilder::scan(NEW, provider_as_source(new), None)?;
            for names in keys.iter().map(|key| table.names(&key.columns)) {
                let on = (columns_of(NEW, &names), columns_of(OLD, &names));
                fresh = fresh.join(scan_of(OLD, old.clone())?, JoinType::LeftAnti, on, None)?;
            }
            fresh.sort_by([Column::new(Some(NEW), ORDER)])?.build()
        };
        let (fresh, width) =
            (query.run_for(transaction, &fresh().or_error()?).await?, table.columns.len());
        let rows = fresh.batches.iter().map(move |batch| Ok(batch?.columns()[..width].to_vec()));
        let keys = keys.iter().map(|key| table.positions(&key.columns)).collect();
        Ok(repeats::first_of_each(Box::new(rows), keys, transaction.memory_bytes))
    }
}

const ORDER: &str = "#order";

/// DataFusion gives VALUES the table's NOT NULL, and Arrow would then refuse a row without naming its column.
fn allowing_nulls(source: LogicalPlan) -> Planned<LogicalPlan> {
    let LogicalPlan::Projection(Projection { expr, input, .. }) = &source else {
        return Ok(source);
    };
    let LogicalPlan::Values(mut values) = LogicalPlan::clone(input) else { return Ok(source) };
    let fields = values.schema.fields().iter().map(|field| Field::clone(field).with_nullable(true));
    values.schema = DFSchema::from_unqualified_fields(fields.collect(), Default::default())?.into();
    Projection::try_new(expr.clone(), LogicalPlan::Values(values).into())
        .map(LogicalPlan::Projection)
}

fn in_order(rows: LogicalPlan, values: &Values) -> Planned<LogicalPlan> {
    match values.rows() {
        1 => Ok(rows),
        _ => LogicalPlanBuilder::from(rows).sort_by([Column::from_name(ORDER)])?.build(),
    }
}

/// Reads `rows` to their end.
pub(super) async fn spooled(
    query: &Query<'_>,
    fields: Vec<Field>,
    rows: Rows,
) -> Result<(Arc<Schema>, Batches)> {
    let schema = Arc::new(Schema::new(Fields::from_iter(
        fields.into_iter().map(|it| it.with_nullable(true)),
    )));
    let mut spooler = Spooler::new(query.held_bytes());
    runtime::blocking(move || {
        for columns in rows {
            spooler
                .push(RecordBatch::try_new(schema.clone(), columns?).map_err(Error::rejected)?)?;
        }
        Ok((schema, spooler.finish()))
    })
    .await
}
