//! Aggregates rows before a join or a ROLLUP has worked on each, if that leaves far fewer.
//!
//! DataFusion plans an aggregate as a partial one, whose states a final one merges. Only the partial
//! one moves (Yan and Larson, VLDB 1995). A state that a join repeats or drops stands for rows that it
//! would have repeated or dropped, so no key need be unique.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use veilql_dialect::{ForgetExec, Plan, can_fail};

use super::estimates::Estimates;
use super::grouping_sets::expanded;
use super::{Expr, column, position_of, read_by, substituted};

/// It must leave no more than one row in this many.
const LEAST_GAIN: f64 = 4.0;
/// Their states are small, and do not depend on the order of the rows.
const FUNCTIONS: [&str; 5] = ["avg", "count", "max", "min", "sum"];

pub(super) fn rewrite(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    let mut estimates = Estimates::default();
    let rewrite = |node: Plan| {
        let partial = node.downcast_ref::<AggregateExec>().and_then(|it| it.input().downcast_ref());
        let Some(partial) = partial.filter(|it| can_move(it)) else {
            return Ok(Transformed::no(node));
        };
        let states = match below_join(partial, &mut estimates)? {
            None if partial.group_expr().has_grouping_set() => below_sets(partial, &mut estimates)?,
            states => states,
        };
        let Some(mut states) = states else { return Ok(Transformed::no(node)) };
        if partial.group_expr().has_grouping_set() {
            states = expanded(states, partial)?;
        }
        // The final aggregate would act on what DataFusion believes of a join's order.
        let states = Arc::new(ForgetExec::try_new(states)?);
        replace_children_if_necessary(node, vec![states]).map(Transformed::yes)
    };
    plan.transform_up(rewrite).data()
}

fn can_move(partial: &AggregateExec) -> bool {
    let is_plain = |call: &Arc<AggregateFunctionExpr>| {
        FUNCTIONS.contains(&call.fun().name()) && !call.is_distinct() && call.order_bys().is_empty()
    };
    *partial.mode() == AggregateMode::Partial
        && !partial.group_expr().expr().is_empty()
        && partial.aggr_expr().iter().all(is_plain)
        && partial.filter_expr().iter().all(Option::is_none)
}

/// The states for all of the keys, of which each grouping set has some.
fn below_sets(partial: &AggregateExec, estimates: &mut Estimates) -> Result<Option<Plan>> {
    let (input, keys) = (estimates.of(partial.input()), partial.group_expr().expr());
    if input.groups(read_by(keys.iter().map(|(key, _)| key))) * LEAST_GAIN > input.rows {
        return Ok(None);
    }
    aggregate(partial.input(), keys.to_vec(), partial.aggr_expr().to_vec()).map(Some)
}

/// The keys and states, if the calls read only the probe side of an inner join. That side is grouped
/// by what else is read of it.
fn below_join(partial: &AggregateExec, estimates: &mut Estimates) -> Result<Option<Plan>> {
    let keys = Vec::from_iter(partial.group_expr().expr().iter().map(|(key, _)| key.clone()));
    let mut lists = vec![keys];
    lists.extend(partial.aggr_expr().iter().map(|call| call.expressions()));
    let Some(join) = through_projections(partial.input(), &mut lists)? else { return Ok(None) };
    let (keys, arguments) = (&lists[0], &lists[1..]);
    let (left, right, joined) = (join.left(), join.right(), join.join_schema());
    let width = left.schema().fields().len();

    let probe_keys: Option<Vec<_>> = join.on().iter().map(|(_, key)| position_of(key)).collect();
    let Some(mut grouped) = probe_keys else { return Ok(None) };
    grouped.extend(read_by(keys).into_iter().filter_map(|it| it.checked_sub(width)));
    let tested = join.filter().into_iter().flat_map(JoinFilter::column_indices);
    grouped.extend(tested.filter(|it| it.side == JoinSide::Right).map(|it| it.index));
    grouped.sort_unstable();
    grouped.dedup();
    let (probe, stored) = (estimates.of(right), right.schema());
    // The arguments would be computed for rows that the join drops.
    let pays = read_by(arguments.iter().flatten()).iter().all(|&it| it >= width)
        && !arguments.iter().flatten().any(|it| can_fail(it, joined))
        && !keys.iter().chain(join.filter().map(JoinFilter::expression)).any(is_volatile)
        && grouped.iter().all(|&it| has_one_form(stored.field(it).data_type()))
        && probe.groups(grouped.iter().copied()) * LEAST_GAIN <= probe.rows;
    if !pays {
        return Ok(None);
    }

    let mut calls = Vec::new();
    for (call, arguments) in partial.aggr_expr().iter().zip(arguments) {
        let own = arguments.iter().map(|it| substituted(it, |it| column(&stored, it - width)));
        let Some(call) = call.with_new_expressions(own.collect::<Result<_>>()?, Vec::new()) else {
            return Ok(None);
        };
        calls.push(Arc::new(call));
    }
    let named = |&it: &usize| (column(&stored, it), stored.field(it).name().clone());
    let states = aggregate(right, grouped.iter().map(named).collect(), calls)?;
    let moved = |position: usize| grouped.partition_point(|it| *it < position);
    let plan = rejoined(join, states, moved)?;

    let (schema, wanted) = (plan.schema(), partial.schema());
    let at = |it: usize| column(&schema, it.checked_sub(width).map_or(it, |it| width + moved(it)));
    let keys = keys
        .iter()
        .zip(wanted.fields())
        .map(|(key, field)| Ok(ProjectionExpr::new(substituted(key, at)?, field.name())));
    let states = (width + grouped.len()..schema.fields().len())
        .map(|it| Ok(ProjectionExpr::new(column(&schema, it), schema.field(it).name())));
    Ok(Some(Arc::new(ProjectionExec::try_new(
        keys.chain(states).collect::<Result<Vec<_>>>()?,
        plan,
    )?)))
}

/// The inner join below any projections. `lists` then read all the columns of its two sides.
fn through_projections<'a>(
    mut node: &'a Plan,
    lists: &mut [Vec<Expr>],
) -> Result<Option<&'a HashJoinExec>> {
    let mut replace = |replacement: &dyn Fn(usize) -> Expr| {
        lists
            .iter_mut()
            .flatten()
            .try_for_each(|it| substituted(it, replacement).map(|new| *it = new))
    };
    let mut has_computed = false;
    while let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let computes = projection.expr().iter().any(|it| position_of(&it.expr).is_none());
        // Through a chain of them, a value could double at each.
        if computes && std::mem::replace(&mut has_computed, true) {
            return Ok(None);
        }
        replace(&|position| projection.expr()[position].expr.clone())?;
        node = projection.input();
    }
    let join = node.downcast_ref::<HashJoinExec>();
    let join = join.filter(|it| *it.join_type() == JoinType::Inner && it.fetch().is_none());
    if let Some((join, kept)) = join.and_then(|it| Some((it, it.projection.as_ref()?))) {
        replace(&|position| column(join.join_schema(), kept[position]))?;
    }
    Ok(join)
}

/// With `right` for its probe side, whose columns have `moved`.
fn rejoined(join: &HashJoinExec, right: Plan, moved: impl Fn(usize) -> usize) -> Result<Plan> {
    let key = |(build, probe): &(Expr, Expr)| {
        Ok((build.clone(), substituted(probe, |it| column(&right.schema(), moved(it)))?))
    };
    let on = join.on().iter().map(key).collect::<Result<_>>()?;
    let filter = join.filter().map(|filter| {
        let indices = filter.column_indices().iter().map(|&ColumnIndex { index, side }| {
            ColumnIndex { index: if side == JoinSide::Right { moved(index) } else { index }, side }
        });
        JoinFilter::new(filter.expression().clone(), indices.collect(), filter.schema().clone())
    });
    HashJoinExecBuilder::new(join.left().clone(), right, on, JoinType::Inner)
        .with_filter(filter)
        .with_null_equality(join.null_equality())
        .with_partition_mode(*join.partition_mode())
        .build_exec()
}

fn aggregate(
    input: &Plan,
    keys: Vec<(Expr, String)>,
    calls: Vec<Arc<AggregateFunctionExpr>>,
) -> Result<Plan> {
    let (keys, filters) = (PhysicalGroupBy::new_single(keys), vec![None; calls.len()]);
    let mode = AggregateMode::Partial;
    Ok(Arc::new(AggregateExec::try_new(mode, keys, calls, filters, input.clone(), input.schema())?))
}

/// Whether values that group together are the same in every way, as 0.0 and -0.0 are not.
fn has_one_form(data_type: &DataType) -> bool {
    !data_type.is_floating()
        && !data_type.is_nested()
        && !matches!(data_type, DataType::Interval(_))
}
