//! Upserts. The new rows are stored first, so that they need not fit in memory. Verified queries
//! then find the rows that they replace.

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use veilql_exec::plan::scan_of;
use veilql_planner::StoredTable;
use veilql_protocol::manifest::Table;

use crate::error::OrError;
use crate::sql::execute::keys::{NEW, OLD, columns_of, described, repeated_key};
use crate::sql::execute::{Context, Query};
use crate::storage::{Edit, Edits, Rows};
use crate::transaction::Transaction;
use crate::{Error, Result};

/// `key` has the positions of its columns. Returns the number of new rows.
pub(super) async fn upsert(
    context: &Context<'_>,
    transaction: &mut Transaction,
    name: &str,
    rows: Rows,
    key: &[usize],
) -> Result<u64> {
    let table = transaction.table(name)?.clone();
    let key = Vec::from_iter(key.iter().map(|&it| table.columns[it].field.name().clone()));
    let splits = transaction.store_new(name, rows).await?;
    let new = StoredTable::unlisted(Table { splits: splits.clone(), ..table.definition() });
    let (new, query) = (scan_of(NEW, new).or_error()?, Query::within(context, transaction)?);

    let repeated = repeated_key(new.clone(), &columns_of(NEW, &key)).or_error()?;
    if let Some(row) = query.run_for(transaction, &repeated).await?.batches.to_vec()?.first() {
        let error =
            Error::invalid(format!("more than one of the new rows has the key {}", described(row)));
        return Err(error.with_remedy(
            "add a column that tells them apart to option `key`, or give option `last_wins`",
        ));
    }
    let replaced = query.run_for(transaction, &replaced_rows(table, new, &key).or_error()?).await?;
    let edits = Edits { steps: vec![Edit { rows: replaced.batches, assigned: None }] };
    let replaced = transaction.edit(name, edits, false).await?;
    transaction.notices.push(format!("rows replaced: {replaced}"));
    transaction.add_splits(name, splits)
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
        .project([reference.clone()])?
        .sort_by([reference])?
        .build()
}
