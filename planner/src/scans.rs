//! Finds the scan that a filter or a value comes from, so that it can be told which rows matter.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use veilql_protocol::manifest::Column;

use crate::StoredTable;
use crate::constant::uncast;

/// `filter`, with the table that `narrow` makes of its scan and its predicate.
pub(crate) fn under_filter(
    filter: &LogicalPlan,
    narrow: impl FnOnce(&TableScan, &StoredTable, &Expr) -> Option<StoredTable>,
) -> Option<LogicalPlan> {
    let LogicalPlan::Filter(node) = filter else { return None };
    let input = match &*node.input {
        // DataFusion computes there what the filter would repeat.
        LogicalPlan::Projection(projection) => {
            let inlined = node.predicate.clone().transform_up(|part| {
                let index =
                    part.try_as_col().and_then(|it| projection.schema.maybe_index_of_column(it));
                Ok(index.map_or(Transformed::no(part), |it| {
                    Transformed::yes(projection.expr[it].clone().unalias())
                }))
            });
            let inlined = inlined.ok()?.data;
            let scan =
                with_table(&projection.input, |scan, stored| narrow(scan, stored, &inlined))?;
            with_input(&node.input, 0, scan)?
        }
        input => with_table(input, |scan, stored| narrow(scan, stored, &node.predicate))?,
    };
    with_input(filter, 0, input)
}

/// The nodes that a value is followed through.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Through {
    /// Those that keep every row.
    Projections,
    /// Also those that lose just the rows made from a row that they are not given.
    FiltersAndJoins,
}

/// `plan`, with the table that `narrow` makes of the stored column that `value` is a copy of.
pub(crate) fn at_origin(
    plan: &LogicalPlan,
    value: &Expr,
    through: Through,
    narrow: impl FnOnce(&StoredTable, &Column) -> Option<StoredTable>,
) -> Option<LogicalPlan> {
    let index = plan.schema().maybe_index_of_column(uncast(value, plan.schema()).try_as_col()?)?;
    let field = |side: usize, index: usize| {
        let schema = plan.inputs()[side].schema();
        (index < schema.fields().len()).then(|| (side, schema.qualified_field(index).into()))
    };
    let (side, value): (_, Expr) = match plan {
        LogicalPlan::Projection(projection) => (0, projection.expr[index].clone()),
        LogicalPlan::SubqueryAlias(_) => field(0, index)?,
        LogicalPlan::Filter(_) if through == Through::FiltersAndJoins => field(0, index)?,
        LogicalPlan::Join(join) if through == Through::FiltersAndJoins => {
            use JoinType::*;
            let right = || field(1, index.checked_sub(join.left.schema().fields().len())?);
            match join.join_type {
                Inner => field(0, index).or_else(right)?,
                Left | LeftSemi | LeftAnti | LeftMark => field(0, index)?,
                Right => right()?,
                RightSemi | RightAnti | RightMark => field(1, index)?,
                Full => return None,
            }
        }
        _ => {
            return with_table(plan, |scan, stored| {
                narrow(stored, stored.scanned(scan).nth(index)?)
            });
        }
    };
    with_input(plan, side, at_origin(plan.inputs()[side], &value, through, narrow)?)
}

/// `plan`, with `input` in the place of its input number `side`. The two have the same schema.
pub(crate) fn with_input(
    plan: &LogicalPlan,
    side: usize,
    input: LogicalPlan,
) -> Option<LogicalPlan> {
    let mut inputs = std::iter::repeat_n(None, side).chain([Some(input)]);
    let replace = |old| Ok(inputs.next().flatten().map_or(Transformed::no(old), Transformed::yes));
    plan.clone().map_children(replace).ok().map(|replaced| replaced.data)
}

fn with_table(
    plan: &LogicalPlan,
    narrow: impl FnOnce(&TableScan, &StoredTable) -> Option<StoredTable>,
) -> Option<LogicalPlan> {
    let LogicalPlan::TableScan(scan @ TableScan { fetch: None, .. }) = plan else { return None };
    let source = provider_as_source(Arc::new(narrow(scan, StoredTable::of(scan)?)?));
    Some(LogicalPlan::TableScan(TableScan { source, ..scan.clone() }))
}
