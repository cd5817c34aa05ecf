//! Gives each operator the order that it needs, in place of DataFusion's rule for that.
//!
//! DataFusion's removes sorts that an OFFSET depends on (apache/datafusion#23534, #26763), and moves
//! others below a limit (#24958, #25408). Here no sort moves, and one is left out only where the rows
//! come straight from a sort on the same keys.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, LexRequirement, PhysicalSortExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};

use super::forget::ForgetExec;
use super::{Plan, partitions};

/// Keeps DataFusion's beliefs about order from an operator that would act on them.
pub(super) fn forget_below(node: Plan) -> Result<Transformed<Plan>> {
    if !acts_on_order(&node) {
        return Ok(Transformed::no(node));
    }
    let inputs = node.children().into_iter().cloned().map(ForgetExec::over);
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}

fn acts_on_order(node: &Plan) -> bool {
    match node.downcast_ref::<AggregateExec>() {
        Some(aggregate) => aggregate.mode().input_mode() == AggregateInputMode::Raw,
        None if node.is::<SortPreservingMergeExec>() => false,
        None => node.is::<SortExec>() || node.required_input_ordering().iter().any(Option::is_some),
    }
}

/// For a plan that has its exchanges.
pub(super) fn add(node: Plan) -> Result<Transformed<Plan>> {
    if let Some(sort) = node.downcast_ref::<SortExec>() {
        return sorted(sort.input(), sort.expr().clone().into(), sort.fetch())
            .map(Transformed::yes);
    }
    let inputs = node.children().into_iter().zip(node.required_input_ordering());
    let inputs = inputs.map(|(input, order)| match order {
        Some(order) => sorted(input, order.into_single(), None),
        None if acts_on_order(&node) => ForgetExec::over(input.clone()),
        None => Ok(input.clone()),
    });
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(node, inputs).map(Transformed::yes)
}

/// Each partition of `input` in order, and cut to `fetch` rows.
fn sorted(input: &Plan, keys: LexRequirement, fetch: Option<usize>) -> Result<Plan> {
    if input.is::<CoalescePartitionsExec>() && input.fetch().is_none() {
        let (parts, order) = sorted_parts(input.children()[0], keys, fetch)?;
        return Ok(Arc::new(SortPreservingMergeExec::new(order, parts).with_fetch(fetch)));
    }
    Ok(sorted_parts(input, keys, fetch)?.0)
}

/// Also gives the order, since a key may allow either direction.
fn sorted_parts(
    input: &Plan,
    keys: LexRequirement,
    fetch: Option<usize>,
) -> Result<(Plan, LexOrdering)> {
    let bare = ForgetExec::under(input);
    let is_in_order = certainly_has(bare, &keys)
        && bare.equivalence_properties().ordering_satisfy_requirement(keys.clone())?;
    let met =
        LexOrdering::new(certain_order(bare).into_iter().take(keys.len())).filter(|_| is_in_order);
    let (input, order) = match met {
        Some(order) if fetch.is_none() => return Ok((bare.clone(), order)),
        Some(order) => (bare.clone(), order),
        None => (ForgetExec::over(input.clone())?, LexOrdering::from(keys)),
    };
    let is_divided = partitions(&input) > 1;
    let sort = SortExec::new(order.clone(), input).with_preserve_partitioning(is_divided);
    Ok((Arc::new(sort.with_fetch(fetch)), order))
}

pub(super) fn certainly_has(plan: &Plan, keys: &LexRequirement) -> bool {
    let known = certain_order(plan);
    known.len() >= keys.len()
        && known.iter().zip(keys.iter()).all(|(known, key)| {
            known.expr.eq(&key.expr) && key.options.is_none_or(|it| it == known.options)
        })
}

/// The order of each partition, as far as a sort or a source vouches for it.
fn certain_order(plan: &Plan) -> Vec<PhysicalSortExpr> {
    let &[input] = plan.children().as_slice() else {
        let declared = plan.output_ordering().filter(|_| plan.children().is_empty());
        return declared.map_or_else(Vec::new, |order| order.to_vec());
    };
    if let Some(sort) = plan.downcast_ref::<SortExec>() {
        sort.expr().to_vec()
    } else if let Some(merge) = plan.downcast_ref::<SortPreservingMergeExec>() {
        let both = certain_order(input).into_iter().zip(merge.expr().iter());
        both.take_while(|(known, key)| known == *key).map(|(known, _)| known).collect()
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        renumbered(plan, input, |from| {
            let mut columns = projection.expr().iter().map(|it| it.expr.downcast_ref::<Column>());
            columns.position(|column| column.is_some_and(|column| column.index() == from))
        })
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        renumbered(plan, input, |from| match filter.projection() {
            Some(kept) => kept.iter().position(|&column| column == from),
            None => Some(from),
        })
    } else if plan.is::<WindowAggExec>()
        || plan.is::<BoundedWindowAggExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<RepartitionExec>() && partitions(input) == 1
    {
        certain_order(input)
    } else {
        Vec::new()
    }
}

/// The order of `input`, as far as its keys are columns that have a `position` in `plan`.
fn renumbered(
    plan: &Plan,
    input: &Plan,
    position: impl Fn(usize) -> Option<usize>,
) -> Vec<PhysicalSortExpr> {
    let moved = |key: PhysicalSortExpr| {
        let index = position(key.expr.downcast_ref::<Column>()?.index())?;
        let column = Column::new(plan.schema().field(index).name(), index);
        Some(PhysicalSortExpr::new(Arc::new(column), key.options))
    };
    certain_order(input).into_iter().map_while(moved).collect()
}
