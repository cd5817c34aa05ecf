//! Upserts. The new rows are stored first, so that they need not fit in memory. Verified queries
//! then find the rows that they replace.

use arrow::util::display::array_value_to_string;
use datafusion::common::{Column, JoinType, NullEquality};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use veilql_exec::plan::scan_of;
use veilql_files::read::position_of;
use veilql_planner::StoredTable;
use veilql_protocol::manifest::Table;

use crate::error::OrError;
use crate::sql::execute::{Context, Query};
use crate::storage::{Edits, Rows};
use crate::transaction::Transaction;
use crate::{Error, Result};

const OLD: &str = "old";
const NEW: &str = "new";

/// Returns the number of new rows.
pub(super) async fn upsert(
    context: &Context<'_>,
    transaction: &mut Transaction<'_>,
    name: &str,
    rows: Rows,
    key: &[String],
) -> Result<u64> {
    let table = transaction.table(name)?.clone();
    let key = key_columns(&table, key)?;
    let splits = transaction.store_new(name, rows).await?;
    let new = StoredTable::unlisted(Table { splits: splits.clone(), ..table.clone() });
    let (new, query) = (scan_of(NEW, new).or_error()?, Query::within(context, transaction)?);

    let repeated = query.run_for(transaction, &repeated_key(&new, &key).or_error()?).await?;
    if let Some(row) = repeated.batches.first() {
        let values = key.iter().zip(row.columns()).map(|(column, values)| {
            format!("{column} = {:?}", array_value_to_string(values, 0).unwrap_or_default())
        });
        let values = values.collect::<Vec<_>>().join(", ");
        let error = Error::invalid(format!("more than one of the new rows has the key {values}"));
        return Err(error.with_remedy("add a column that tells them apart to option `key`"));
    }
    let replaced = query.run_for(transaction, &replaced_rows(table, new, &key).or_error()?).await?;
    let mut edits = Edits::default();
    edits.delete(&replaced.batches);
    let replaced = transaction.edit(name, edits).await?;
    transaction.notices.push(format!("rows replaced: {replaced}"));
    transaction.add_splits(name, splits)
}

fn key_columns(table: &Table, key: &[String]) -> Result<Vec<String>> {
    let mut columns = Vec::new();
    for given in key {
        let position = position_of(given, table.columns.iter().map(|it| it.field.name().as_str()));
        let position = position.ok_or_else(|| Error::no_column(&table.name, given))?;
        let name = table.columns[position].field.name();
        columns.extend((!columns.contains(name)).then(|| name.clone()));
    }
    Ok(columns)
}

fn columns_of(side: &str, key: &[String]) -> Vec<Column> {
    key.iter().map(|name| Column::new(Some(side), name)).collect()
}

fn repeated_key(new: &LogicalPlan, key: &[String]) -> datafusion::common::Result<LogicalPlan> {
    let groups = columns_of(NEW, key).into_iter().map(Expr::from);
    let counted = LogicalPlanBuilder::from(new.clone()).aggregate(groups, [count(lit(1))])?;
    let rows = Expr::from(counted.schema().qualified_field(key.len()));
    counted.filter(rows.gt(lit(1)))?.limit(0, Some(1))?.build()
}

/// No key is in `new` twice, so an inner join gives each old row once. A semi-join in which NULL
/// equals NULL would be taken for `INTERSECT ALL`, which pairs a new row with just one old one.
fn replaced_rows(
    table: Table,
    new: LogicalPlan,
    key: &[String],
) -> datafusion::common::Result<LogicalPlan> {
    let width = table.columns.len();
    let old = scan_of(OLD, StoredTable::with_references(table))?;
    let reference = Expr::from(old.schema().qualified_field(width));
    let on = (columns_of(OLD, key), columns_of(NEW, key));
    LogicalPlanBuilder::from(old)
        .join_detailed(new, JoinType::Inner, on, None, NullEquality::NullEqualsNull)?
        .project([reference])?
        .build()
}
