//! PRIMARY KEY and UNIQUE. Once a statement has made its changes, a verified query looks for a key that
//! the table now has twice. The transaction then rests on that table, so no other writer can add one.

use std::collections::BTreeSet;
use std::sync::Mutex;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use datafusion::common::{Column, JoinType, Result as Planned, ScalarValue};
use datafusion::datasource::MemTable;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use veilql_exec::plan::scan_of;
use veilql_files::read::Lines;
use veilql_planner::StoredTable;
use veilql_protocol::lock;
use veilql_protocol::manifest::{Constraint, Table};

use super::{Context, Query};
use crate::error::OrError;
use crate::spool::{Batches, Spooler};
use crate::transaction::Transaction;
use crate::{Error, Result};

pub(super) const OLD: &str = "old";
pub(super) const NEW: &str = "new";
/// So few keys are looked up as constants, which tokens and `CLUSTER BY` can serve.
const MOST_CONSTANTS: u64 = 256;

/// The key columns of the rows that a statement has written.
pub(super) struct NewKeys {
    keys: Vec<Constraint>,
    /// Of those columns in the table.
    positions: Vec<usize>,
    schema: SchemaRef,
    rows: Mutex<Spooler>,
    /// Filled if the rows come from files.
    pub lines: Lines,
}

impl NewKeys {
    /// `written` has the positions of the columns that get values. Other keys cannot come to repeat.
    pub fn new(table: &Table, written: &[usize], held_bytes: u64) -> Self {
        let is_written =
            |key: &&Constraint| table.positions(&key.columns).iter().any(|it| written.contains(it));
        let keys = Vec::from_iter(table.unique_keys().filter(is_written).cloned());
        let positions =
            BTreeSet::from_iter(keys.iter().flat_map(|key| table.positions(&key.columns)));
        let fields =
            positions.iter().map(|&it| Field::clone(&table.columns[it].field).with_nullable(true));
        let schema = Schema::new(Fields::from_iter(fields)).into();
        let (positions, rows) = (Vec::from_iter(positions), Spooler::new(held_bytes).into());
        Self { keys, positions, schema, rows, lines: Lines::default() }
    }

    pub fn is_needed(&self) -> bool {
        !self.keys.is_empty()
    }

    /// `columns` are whole rows.
    pub fn add(&self, columns: &[ArrayRef]) -> Result<()> {
        if !self.is_needed() {
            return Ok(());
        }
        let own = self.positions.iter().map(|&position| columns[position].clone()).collect();
        lock(&self.rows)
            .push(RecordBatch::try_new(self.schema.clone(), own).map_err(Error::rejected)?)
    }

    /// Covers the rows that were added since the last call.
    pub async fn check(
        &self,
        context: &Context<'_>,
        transaction: &mut Transaction,
        name: &str,
    ) -> Result<()> {
        let new = lock(&self.rows).finish();
        for key in self.keys.iter().filter(|_| new.num_rows() > 0) {
            let Some(repeated) = repeated(context, transaction, name, key, Some(&new)).await?
            else {
                continue;
            };
            let error = violation(key, &repeated);
            return Err(match &self.lines_with(&new, &repeated)?[..] {
                [] => error,
                [only] => error.within(only),
                [first, second, ..] => {
                    error.within(second).with_remedy(format!("it was first at {first}"))
                }
            });
        }
        Ok(())
    }

    /// The first two of `rows` that have `key`.
    pub fn lines_with(&self, rows: &Batches, key: &RecordBatch) -> Result<Vec<String>> {
        let (mut found, mut before) = (Vec::new(), 0);
        let wanted = values(key, key, 0).or_error()?;
        for batch in rows.iter() {
            let batch = batch?;
            for row in 0..batch.num_rows() {
                if found.len() < 2 && values(&batch, key, row).or_error()? == wanted {
                    found.extend(self.lines.describe(before + row as u64));
                }
            }
            before += batch.num_rows() as u64;
        }
        Ok(found)
    }
}

/// For a new constraint, or new types.
pub(super) async fn check_all(
    context: &Context<'_>,
    transaction: &mut Transaction,
    name: &str,
    key: &Constraint,
) -> Result<()> {
    let repeated = repeated(context, transaction, name, key, None).await?;
    repeated.map_or(Ok(()), |values| Err(violation(key, &values)))
}

/// One row, with a key that the table has twice. If that can only be one of `new`, the search is narrower.
async fn repeated(
    context: &Context<'_>,
    transaction: &mut Transaction,
    name: &str,
    key: &Constraint,
    new: Option<&Batches>,
) -> Result<Option<RecordBatch>> {
    transaction.rest_on(name);
    let (query, names) =
        (Query::within(context, transaction)?, transaction.table(name)?.names(&key.columns));
    let stored = StoredTable::find(&query.manifest, name).ok_or_else(|| Error::no_table(name))?;
    let is_narrow = |new: &&Batches| {
        new.num_bytes() <= query.inline_bytes() && new.num_rows() * 2 < stored.table().rows()
    };
    let new = new.filter(is_narrow).map(Batches::to_vec).transpose()?;
    let plan = candidates(stored, &names, new)
        .and_then(|rows| repeated_key(rows, &columns_of(OLD, &names)));
    Ok(query.run_for(transaction, &plan.or_error()?).await?.batches.to_vec()?.pop())
}

/// As in SQL, a key with a NULL equals no other.
fn candidates(
    table: StoredTable,
    key: &[String],
    new: Option<Vec<RecordBatch>>,
) -> Planned<LogicalPlan> {
    let mut rows = LogicalPlanBuilder::from(scan_of(OLD, table)?);
    for column in columns_of(OLD, key) {
        rows = rows.filter(Expr::from(column).is_not_null())?;
    }
    let Some(new) = new else { return rows.build() };
    if new.iter().map(|batch| batch.num_rows() as u64).sum::<u64>() > MOST_CONSTANTS {
        let new = scan_of(NEW, MemTable::try_new(new[0].schema(), vec![new])?)?;
        return rows
            .join(new, JoinType::LeftSemi, (columns_of(OLD, key), columns_of(NEW, key)), None)?
            .build();
    }
    for column in columns_of(OLD, key) {
        let arrays = new.iter().filter_map(|batch| batch.column_by_name(&column.name));
        let constants = arrays
            .flat_map(|it| (0..it.len()).map(|row| ScalarValue::try_from_array(it, row).map(lit)));
        let constants = constants.collect::<Planned<_>>()?;
        rows = rows.filter(Expr::from(column).in_list(constants, false))?;
    }
    rows.build()
}

/// One key that `rows` have more than once, if there is any.
pub(super) fn repeated_key(rows: LogicalPlan, key: &[Column]) -> Planned<LogicalPlan> {
    let groups = || key.iter().cloned().map(Expr::from);
    let counted = LogicalPlanBuilder::from(rows).aggregate(groups(), [count(lit(1))])?;
    let rows = Expr::from(counted.schema().qualified_field(key.len()));
    counted.filter(rows.gt(lit(1)))?.project(groups())?.limit(0, Some(1))?.build()
}

pub(super) fn columns_of(side: &str, key: &[String]) -> Vec<Column> {
    key.iter().map(|name| Column::new(Some(side), name)).collect()
}

/// Such as `id = "7", day = "2027-01-02"`.
pub(super) fn described(key: &RecordBatch) -> String {
    let values = key.schema_ref().fields().iter().zip(key.columns()).map(|(field, values)| {
        format!("{} = {:?}", field.name(), array_value_to_string(values, 0).unwrap_or_default())
    });
    Vec::from_iter(values).join(", ")
}

fn violation(key: &Constraint, values: &RecordBatch) -> Error {
    Error::violation(format!(
        "duplicate key {} violates constraint {}",
        described(values),
        key.name
    ))
}

/// Those of one of `rows`, in the columns that `key` has.
fn values(rows: &RecordBatch, key: &RecordBatch, row: usize) -> Planned<Vec<ScalarValue>> {
    let columns = key.schema_ref().fields().iter().filter_map(|it| rows.column_by_name(it.name()));
    columns.map(|column| ScalarValue::try_from_array(column, row)).collect()
}
