//! Takes each hash join's keys down to the scans that its other side's keys are copied from.
//!
//! Columns are followed by position. DataFusion's own filters go by name, and cannot test single rows
//! cheaply.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::replace_children_if_necessary;
use veilql_dialect::{Plan, can_fail};

use super::{Expr, position_of};
use crate::key_filter::{CollectKeysExec, KeyFilter, is_integer};
use crate::scan::SealedScanExec;

/// Each of their rows is a row of an input, whatever the other rows are.
const ROW_BY_ROW: [&str; 7] = [
    "CoalescePartitionsExec",
    "CooperativeExec",
    "ForgetExec",
    "PacedExec",
    "RepartitionExec",
    "SortExec",
    "UnionExec",
];

/// A filter on its way down.
#[derive(Clone)]
struct Pushed {
    filter: Arc<KeyFilter>,
    column: usize,
    /// Whether it has passed something that can fail. A scan may drop just some of a key's rows, and an
    /// aggregate would then give that a value which the query never had.
    is_below_failure: bool,
}

/// For a plan that is otherwise finished.
pub(crate) fn add(plan: Plan) -> Result<Plan> {
    // A filter is set once, and a recursion's joins have other keys in each round.
    match plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))? {
        true => Ok(plan),
        false => visit(plan, Vec::new()),
    }
}

fn visit(node: Plan, mut pushed: Vec<Pushed>) -> Result<Plan> {
    if let Some(scan) = node.downcast_ref::<SealedScanExec>() {
        let schema = node.schema();
        pushed.retain(|it| {
            is_integer(schema.field(it.column).data_type()) || scan.is_clustered_by(it.column)
        });
        return Ok(Arc::new(
            scan.with_key_filters(pushed.into_iter().map(|it| (it.column, it.filter)).collect()),
        ));
    }
    // Under a limit, other rows would take the place of those that are dropped.
    pushed.retain(|_| node.fetch().is_none());
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        let sides = through_join(join, pushed)?;
        return replace_children_if_necessary(node, sides);
    }
    let below = through(&node, pushed);
    let inputs = node.children().into_iter().map(|input| visit(input.clone(), below.clone()));
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(node, inputs)
}

/// The filters for the node's inputs.
fn through(node: &Plan, pushed: Vec<Pushed>) -> Vec<Pushed> {
    let Some(input) =
        node.children().first().map(|input| input.schema()).filter(|_| !pushed.is_empty())
    else {
        return Vec::new();
    };
    let copied = |value: &Expr| match value.downcast_ref::<CastExpr>() {
        Some(cast) => position_of(cast.expr())
            .filter(|&it| widens(input.field(it).data_type(), cast.cast_type())),
        None => position_of(value),
    };
    let moved = |can_fail: bool, origin: &dyn Fn(&Pushed) -> Option<usize>| {
        Vec::from_iter(pushed.iter().filter_map(|it| Some(it.moved(origin(it)?, can_fail))))
    };
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let fails = projection.expr().iter().any(|it| can_fail(&it.expr, &input));
        moved(fails, &|it| copied(&projection.expr()[it.column].expr))
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        let kept = filter.projection().as_deref();
        moved(can_fail(filter.predicate(), &input), &|it| {
            Some(kept.map_or(it.column, |kept| kept[it.column]))
        })
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let (group, ends) =
            (aggregate.group_expr(), aggregate.mode().output_mode() == AggregateOutputMode::Final);
        let arguments = aggregate.aggr_expr().iter().flat_map(|call| call.expressions());
        let mut computed = arguments
            .chain(group.input_exprs())
            .chain(aggregate.filter_expr().iter().flatten().cloned());
        let fails = computed.any(|it| can_fail(&it, &aggregate.input_schema()));
        let passes = |it: &Pushed| !(group.has_grouping_set() || ends && it.is_below_failure);
        moved(fails, &|it| copied(&group.expr().get(it.column).filter(|_| passes(it))?.0))
    } else if ROW_BY_ROW.contains(&node.name()) {
        pushed
    } else {
        Vec::new()
    }
}

/// The join's two sides, with the filters from above and its own.
fn through_join(join: &HashJoinExec, pushed: Vec<Pushed>) -> Result<Vec<Plan>> {
    use JoinType::*;
    let (kind, width) = (*join.join_type(), join.left().schema().fields().len());
    let keys = Vec::from_iter(
        join.on().iter().filter_map(|(a, b)| Some([position_of(a)?, position_of(b)?])),
    );
    let fails = join.filter().is_some_and(|it| can_fail(it.expression(), it.schema()))
        || keys.len() < join.on().len();
    let mut below = [Vec::new(), Vec::new()];
    for filter in pushed {
        let column = join.projection.as_ref().map_or(filter.column, |kept| kept[filter.column]);
        let (side, column) = match kind {
            Inner | Left | LeftSemi | LeftAnti | LeftMark if column < width => (0, column),
            Inner | Right if column >= width => (1, column - width),
            RightSemi | RightAnti | RightMark if column < join.right().schema().fields().len() => {
                (1, column)
            }
            _ => continue,
        };
        below[side].push(filter.moved(column, fails));
        // The join's own filter takes a build side's keys to the other side.
        if side == 1 && matches!(kind, Inner | RightSemi) {
            below[0].extend(
                keys.iter().find(|key| key[1] == column).map(|key| filter.moved(key[0], fails)),
            );
        }
    }

    let mut own = Vec::new();
    if matches!(kind, Inner | Left | LeftSemi | RightSemi | LeftAnti | LeftMark) && !join.null_aware
    {
        let passes_nulls = join.null_equality() == NullEquality::NullEqualsNull;
        // One of several partitions might never be asked for its rows, and so never build.
        let is_certain = *join.partition_mode() == PartitionMode::CollectLeft;
        for [build, probe] in
            keys.into_iter().filter(|key| has_order(join.left().schema().field(key[0]).data_type()))
        {
            let filter = Arc::new(KeyFilter::new(passes_nulls, is_certain));
            below[1].push(Pushed {
                filter: filter.clone(),
                column: probe,
                is_below_failure: fails,
            });
            own.push((build, filter));
        }
    }
    let [left, right] = below;
    let (mut left, right) =
        (visit(join.left().clone(), left)?, visit(join.right().clone(), right)?);
    own.retain(|(_, filter)| Arc::strong_count(filter) > 1);
    if !own.is_empty() {
        left = Arc::new(CollectKeysExec::new(left, own));
    }
    Ok(vec![left, right])
}

impl Pushed {
    fn moved(&self, column: usize, can_fail: bool) -> Self {
        Self {
            filter: self.filter.clone(),
            column,
            is_below_failure: self.is_below_failure || can_fail,
        }
    }
}

fn widens(from: &DataType, to: &DataType) -> bool {
    from.is_signed_integer()
        && to.is_signed_integer()
        && from.primitive_width() <= to.primitive_width()
}

/// Whether Arrow and Parquet's bounds order its values alike, and equal ones are the same.
fn has_order(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_integer()
        || matches!(data_type, Date32 | Timestamp(..) | Decimal128(..) | Utf8 | Utf8View)
}
