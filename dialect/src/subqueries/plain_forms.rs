//! LIMIT, DISTINCT ON and grouping sets, written with operators that can work for each outer row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_err, plan_datafusion_err};
use datafusion::logical_expr::utils::{enumerate_grouping_sets, grouping_set_to_exprlist};
use datafusion::logical_expr::{
    Aggregate, DistinctOn, Expr, ExprSchemable, GroupingSet, Limit, LogicalPlan,
    LogicalPlanBuilder, Union, lit,
};

use super::dependent_join::has_at_most_one_row;
use super::{Names, column, columns, filter, named, project};
use crate::aggregates::window_call;
use crate::operation::{AS_WRITTEN, Nulls, Operand, Operation};

/// Ends the name of a row number that gives the same rows in every run.
pub(super) const WITHOUT_TIES: &str = " without ties";

/// Marks the count of `FETCH FIRST ... WITH TIES`. It is never run.
pub(crate) static WITH_TIES: Operation = Operation {
    name: "#with_ties",
    types: |_| Ok((vec![DataType::Int64], DataType::Int64)),
    ..AS_WRITTEN
};

/// Of a row's number, its rank, an OFFSET and a LIMIT. The last two may be NULL.
pub(crate) static WITHIN_LIMIT: Operation = Operation {
    name: "within_limit",
    symbol: None,
    types: |_| Ok((vec![DataType::Int64; 4], DataType::Boolean)),
    nulls: Nulls::WithFirstOperand,
    run: within_limit,
};

fn within_limit(operands: &[Operand], _: &DataType) -> Result<ArrayRef> {
    let all = Operand::spread(operands)?;
    let [numbers, ranks, skips, fetches] =
        [0, 1, 2, 3].map(|it| all[it].as_primitive::<Int64Type>());
    let rows = numbers.values().iter().zip(ranks.values()).zip(skips.iter().zip(fetches));
    let kept = rows.map(|((&number, &rank), (skip, fetch))| {
        match (skip.unwrap_or(0), fetch.unwrap_or(i64::MAX)) {
            (skip @ 0.., fetch @ 0..) => Ok(number > skip && fetch > 0 && rank - skip <= fetch),
            _ => exec_err!("a LIMIT or an OFFSET cannot be negative"),
        }
    });
    Ok(Arc::new(BooleanArray::from(kept.collect::<Result<Vec<_>>>()?)))
}

/// Numbers the rows in the order in which they come, and keeps those within the limit.
pub(super) fn limit(limit: &Limit, names: &mut Names) -> Result<LogicalPlan> {
    let [skip, mut fetch] = [&limit.skip, &limit.fetch]
        .map(|count| count.as_deref().cloned().unwrap_or(lit(ScalarValue::Int64(None))));
    let mut rows = LogicalPlan::clone(&limit.input);
    let number = names.fresh() + if has_no_ties(&rows) { WITHOUT_TIES } else { "" };
    let mut rank = number.clone();
    if let Some([count]) = WITH_TIES.operands(&fetch) {
        (fetch, rank) = (count.clone(), names.fresh());
        rows = ranked(&rows, &rank)?
            .ok_or_else(|| plan_datafusion_err!("WITH TIES needs ORDER BY"))?;
    }
    let numbers = window_call("row_number", Vec::new(), Vec::new(), Vec::new()).alias(&number);
    let rows = LogicalPlanBuilder::from(rows).window([numbers])?;
    let rows = rows.filter(WITHIN_LIMIT.call(vec![column(&number), column(&rank), skip, fetch]))?;
    project(rows.sort([column(&number).sort(true, false)])?.build()?, columns(limit.input.schema()))
}

/// Whether rows that tie in the plan's order are the same rows.
pub(super) fn has_no_ties(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(sort) => {
            columns(plan.schema()).iter().all(|it| sort.expr.iter().any(|key| key.expr == *it))
        }
        LogicalPlan::Projection(projection) => has_no_ties(&projection.input),
        other => has_at_most_one_row(other),
    }
}

/// Sorted rows, with each one's rank in a last column. `None` if they are not sorted.
pub(super) fn ranked(rows: &LogicalPlan, name: &str) -> Result<Option<LogicalPlan>> {
    match rows {
        LogicalPlan::Sort(sort) => {
            let rank = window_call("rank", Vec::new(), Vec::new(), sort.expr.clone()).alias(name);
            let rows = LogicalPlanBuilder::from(sort.input.clone()).window([rank])?;
            rows.sort([column(name).sort(true, false)])?.build().map(Some)
        }
        LogicalPlan::Projection(projection) => {
            let outputs = projection.expr.iter().cloned().chain([column(name)]);
            ranked(&projection.input, name)?.map(|rows| project(rows, outputs)).transpose()
        }
        _ => Ok(None),
    }
}

pub(super) fn distinct_on(distinct: &DistinctOn, names: &mut Names) -> Result<LogicalPlan> {
    let (order, number) = (distinct.sort_expr.clone().unwrap_or_default(), names.fresh());
    let numbers = window_call("row_number", Vec::new(), distinct.on_expr.clone(), order.clone());
    let rows = LogicalPlanBuilder::from(distinct.input.clone()).window([numbers.alias(&number)])?;
    let mut firsts = filter(rows.build()?, [column(&number).eq(lit(1_i64))])?;
    if !order.is_empty() {
        firsts = LogicalPlanBuilder::from(firsts).sort(order)?.build()?;
    }
    project(firsts, named(distinct.select_expr.clone(), &distinct.schema))
}

/// A union of one aggregate for each set.
pub(super) fn grouping_sets(aggregate: &Aggregate, names: &mut Names) -> Result<LogicalPlan> {
    let keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
    // DataFusion lists the sets only of a product.
    let only_empty = Expr::GroupingSet(GroupingSet::GroupingSets(vec![Vec::new()]));
    let listed =
        enumerate_grouping_sets([aggregate.group_expr.clone(), vec![only_empty]].concat())?;
    let sets = match &listed[..] {
        [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => &sets[..],
        _ => &[],
    };
    let (outputs, mut arms) =
        (Vec::from_iter(aggregate.schema.iter().map(|_| names.fresh())), vec![]);
    for set in sets {
        let (mut groups, mut values, mut id) = (Vec::new(), Vec::new(), 0_u64);
        for (&key, name) in keys.iter().zip(&outputs) {
            id = id << 1 | u64::from(!set.contains(key));
            groups.extend(set.contains(key).then(|| key.clone().unalias().alias(name)));
            let null = ScalarValue::try_from(key.get_type(aggregate.input.schema())?)?;
            values.push(if set.contains(key) { column(name) } else { lit(null).alias(name) });
        }
        let id = ScalarValue::from(id).cast_to(aggregate.schema.field(keys.len()).data_type())?;
        values.push(lit(id).alias(&outputs[keys.len()]));
        let results = &outputs[keys.len() + 1..];
        values.extend(results.iter().map(|name| column(name)));
        let calls = aggregate.aggr_expr.iter().zip(results);
        let calls = Vec::from_iter(calls.map(|(call, name)| call.clone().unalias().alias(name)));
        let arm = match groups.is_empty() && calls.is_empty() {
            true => LogicalPlanBuilder::empty(true),
            false => LogicalPlanBuilder::from(aggregate.input.clone()).aggregate(groups, calls)?,
        };
        arms.push(Arc::new(arm.project(values)?.build()?));
    }
    let all = match &arms[..] {
        [only] => LogicalPlan::clone(only),
        _ => LogicalPlan::Union(Union::try_new_with_loose_types(arms)?),
    };
    project(all, named(outputs.iter().map(|name| column(name)), &aggregate.schema))
}
