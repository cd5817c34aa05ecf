//! Sorts, groups and partitions intervals by their length, so that '24 hours' is with '1 day'.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, DFSchema, Result, not_impl_err};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};

use crate::operators::ordering::INTERVAL_KEY;
use crate::types::INTERVAL;
use crate::walk::rewrite_expressions;

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_call =
        |part: &Expr| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_));
    let nodes =
        rewrite_expressions(plan, is_call, call)?.transform_up_with_subqueries(|node| match node {
            LogicalPlan::Sort(mut sort) => {
                let changed =
                    by_length(sort.expr.iter_mut().map(|key| &mut key.expr), sort.input.schema());
                Ok(Transformed::new_transformed(LogicalPlan::Sort(sort), changed))
            }
            LogicalPlan::Aggregate(aggregate) if groups_intervals(&aggregate)? => {
                grouped_by_length(aggregate).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        });
    nodes.data()
}

fn call(mut call: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let changed = match &mut call {
        Expr::AggregateFunction(call) => {
            let params = &mut call.params;
            let distinct = params.args.iter_mut().filter(|_| params.distinct);
            by_length(distinct.chain(params.order_by.iter_mut().map(|key| &mut key.expr)), schema)
        }
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let distinct = params.args.iter_mut().filter(|_| params.distinct);
            let keys = params.order_by.iter_mut().map(|key| &mut key.expr);
            by_length(distinct.chain(keys).chain(&mut params.partition_by), schema)
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(call, changed))
}

/// Returns whether it changed any.
fn by_length<'a>(keys: impl Iterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let intervals = keys.filter(|key| is_interval(key, schema));
    intervals.map(|key| *key = INTERVAL_KEY.call(vec![std::mem::take(key)])).count() > 0
}

fn is_interval(key: &Expr, schema: &DFSchema) -> bool {
    key.get_type(schema).is_ok_and(|it| it == INTERVAL)
}

fn groups_intervals(aggregate: &Aggregate) -> Result<bool> {
    let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
    Ok(keys.into_iter().any(|key| is_interval(key, aggregate.input.schema())))
}

/// Each group shows the interval of one of its rows, and not its key, in which 45 days are a month
/// and a half.
fn grouped_by_length(
    Aggregate { input, mut group_expr, mut aggr_expr, schema, .. }: Aggregate,
) -> Result<LogicalPlan> {
    if let [Expr::GroupingSet(_)] = group_expr[..] {
        return not_impl_err!("ROLLUP, CUBE and GROUPING SETS cannot group by an interval");
    }
    let mut outputs: Vec<Expr> = schema.columns().into_iter().map(Expr::from).collect();
    for (position, key) in
        group_expr.iter_mut().enumerate().filter(|(_, key)| is_interval(key, input.schema()))
    {
        let (value, shown) = (std::mem::take(key).unalias(), format!("#interval{position}"));
        *key = INTERVAL_KEY.call(vec![value.clone()]).alias(format!("#length{position}"));
        aggr_expr.push(first_value(value, Vec::new()).alias(&shown));
        let (table, field) = schema.qualified_field(position);
        outputs[position] =
            Expr::from(Column::from_name(shown)).alias_qualified(table.cloned(), field.name());
    }
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new(input, group_expr, aggr_expr)?);
    LogicalPlanBuilder::from(Arc::new(grouped)).project(outputs)?.build()
}
