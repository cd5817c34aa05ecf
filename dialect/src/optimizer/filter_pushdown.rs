//! Keeps DataFusion's filter pushdown to the conditions that mean the same lower down.
//!
//! It would move a condition with no column below an aggregate, whose row then survives; call a
//! volatile function again, or for other rows (apache/datafusion#25415); and take `CAST(x AS ...)`
//! for `x`, since they have one name (#26783).

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, Filter, LogicalPlan, Operator, Projection, Window, binary_expr, lit,
};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::Rewritten;
use crate::walk::{node_has, size};

/// Through a chain of projections, a condition could double at each.
const MOST_COPIED_PARTS: usize = 64;

pub(super) fn push(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    if !matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
        return Ok(Transformed::no(plan));
    }
    let (conditions, mut input) = unstacked(plan);
    let (moved, held): (Vec<_>, Vec<_>) =
        conditions.into_iter().map(column_first).partition(|it| can_pass(it, &input));
    let on_each_pair = take_volatile_on(&mut input);
    let pushed = PushDownFilter::new().rewrite(filtered(input, moved)?, config)?.data;
    filtered(with_on(pushed, on_each_pair), held).map(Transformed::yes)
}

/// The conditions of the filters at the top of `plan`, the lowest first, and what is below them.
fn unstacked(plan: LogicalPlan) -> (Vec<Expr>, LogicalPlan) {
    let LogicalPlan::Filter(Filter { predicate, input, .. }) = plan else {
        return (Vec::new(), plan);
    };
    let (mut conditions, input) = unstacked(Arc::unwrap_or_clone(input));
    for condition in split_conjunction_owned(predicate) {
        if !conditions.contains(&condition) || condition.is_volatile() {
            conditions.push(condition);
        }
    }
    (conditions, input)
}

fn filtered(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(conditions) {
        Some(predicate) => Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

/// DataFusion keeps the tightest of a column's bounds. It misjudges one that has its constant first
/// (apache/datafusion#24763), and one that is NULL or the negative zero.
fn column_first(condition: Expr) -> Expr {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Gt | GtEq | Lt | LtEq), right }) =
        &condition
    else {
        return condition;
    };
    let (column, op, bound) = match (&**left, &**right, op.swap()) {
        (Expr::Column(_), Expr::Literal(bound, _), _) => (left, *op, bound),
        (Expr::Literal(bound, _), Expr::Column(_), Some(swapped)) => (right, swapped, bound),
        _ => return condition,
    };
    let bound = match bound {
        _ if bound.is_null() => return lit(ScalarValue::Boolean(None)),
        ScalarValue::Float32(Some(bound)) => lit(bound + 0.0),
        ScalarValue::Float64(Some(bound)) => lit(bound + 0.0),
        other => lit(other.clone()),
    };
    binary_expr(Expr::clone(column), op, bound)
}

fn can_pass(condition: &Expr, node: &LogicalPlan) -> bool {
    match node {
        _ if condition.is_volatile() => false,
        LogicalPlan::Aggregate(aggregate) => {
            let keys = &aggregate.group_expr;
            !matches!(keys.as_slice(), [] | [Expr::GroupingSet(_), ..])
                && !keys.iter().any(Expr::is_volatile)
                && has_distinct_names(node.schema())
        }
        LogicalPlan::Window(window) => {
            let is_key = |column| partitions_all(window, &Expr::Column(column));
            condition.column_refs().into_iter().cloned().all(is_key)
        }
        LogicalPlan::Projection(projection) => {
            has_distinct_names(node.schema())
                && copied_parts(condition, projection) <= MOST_COPIED_PARTS
        }
        _ => true,
    }
}

/// How much the condition grows when each of its columns is written out.
fn copied_parts(condition: &Expr, projection: &Projection) -> usize {
    let copied = condition.column_refs_counts().into_iter().filter_map(|(column, uses)| {
        let value = &projection.expr[projection.schema.maybe_index_of_column(column)?];
        let value = if let Expr::Alias(alias) = value { &alias.expr } else { value };
        Some(uses * (size(value, MOST_COPIED_PARTS + 2) - 1))
    });
    copied.sum()
}

fn partitions_all(window: &Window, key: &Expr) -> bool {
    window.window_expr.iter().all(|call| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => call.params.partition_by.contains(key),
        _ => false,
    })
}

fn has_distinct_names(schema: &DFSchema) -> bool {
    let mut seen = HashSet::new();
    schema.field_names().into_iter().all(|name| seen.insert(name))
}

/// Takes the volatile conditions out of a join, so that they are not moved to one side.
fn take_volatile_on(node: &mut LogicalPlan) -> Option<Expr> {
    let is_volatile = node_has(node, Expr::is_volatile_node);
    let LogicalPlan::Join(join) = node else { return None };
    let conditions = split_conjunction_owned(join.filter.take_if(|_| is_volatile)?);
    let (volatile, others): (Vec<_>, Vec<_>) = conditions.into_iter().partition(Expr::is_volatile);
    join.filter = conjunction(others);
    conjunction(volatile)
}

/// Gives a condition back to the join, which may now be below a filter.
fn with_on(plan: LogicalPlan, on: Option<Expr>) -> LogicalPlan {
    match plan {
        LogicalPlan::Join(mut join) => {
            join.filter = conjunction(join.filter.take().into_iter().chain(on));
            LogicalPlan::Join(join)
        }
        LogicalPlan::Filter(mut filter) if on.is_some() => {
            filter.input = Arc::new(with_on(Arc::unwrap_or_clone(filter.input), on));
            LogicalPlan::Filter(filter)
        }
        other => other,
    }
}
