//! The distinct values that a subquery's outer columns take.
//!
//! They come from running the outer rows' plan again, which must not miss a value that the first run
//! has. More values do no harm. So a step that could choose other rows next time, such as a LIMIT,
//! is widened, and a column that could have other values, such as a sum of floats, is refused.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder,
    WindowFrameUnits, lit,
};

use super::plain_forms::{WITHOUT_TIES, has_no_ties, ranked};
use super::{as_total, column, columns, filter, project};
use crate::casts::CAST;
use crate::walk::{has, is_volatile, node_has};

/// Aggregates that give the same for the same rows, in whatever order they come.
const EXACT: [&str; 10] = [
    "bit_and",
    "bit_or",
    "bit_xor",
    "bool_and",
    "bool_or",
    "count",
    "max",
    "median",
    "min",
    "percentile_cont",
];
const RANKS: [&str; 4] = ["cume_dist", "dense_rank", "percent_rank", "rank"];

/// Rows with a key for each of `outer`, under the `names`.
pub(super) fn domain(
    rows: &LogicalPlan,
    outer: &[Column],
    names: &[String],
) -> Result<LogicalPlan> {
    let again = Rerun::of(rows)?;
    if let Some(column) = outer.iter().find(|it| again.varying.contains(it)) {
        return not_impl_err!(
            "a subquery can only test {} for equality, since it may differ each time that it is computed: store those rows in a table first",
            column.name
        );
    }
    let keys = outer.iter().zip(names).map(|(it, name)| Ok(key(it, rows.schema())?.alias(name)));
    LogicalPlanBuilder::from(again.rows)
        .project(keys.collect::<Result<Vec<_>>>()?)?
        .distinct()?
        .build()
}

/// A subquery can tell some equal values apart, such as `1 month` and `30 days`. Their text differs.
fn is_spelled(data_type: &DataType) -> bool {
    data_type.is_floating() || matches!(data_type, DataType::Interval(_))
}

/// What stands for the column in the domain.
pub(super) fn key(column: &Column, schema: &DFSchema) -> Result<Expr> {
    let value = Expr::from(column.clone());
    Ok(match is_spelled(&value.get_type(schema)?) {
        true => CAST.call(vec![value, lit(ScalarValue::Utf8View(None))]),
        false => value,
    })
}

/// The value that a [`key`] stands for.
pub(super) fn value(key: Expr, data_type: &DataType) -> Result<Expr> {
    Ok(match is_spelled(data_type) {
        true => CAST.call(vec![key, lit(ScalarValue::try_from(data_type)?)]),
        false => key,
    })
}

/// Has all the rows that any run of a plan has, but for the `varying` columns.
struct Rerun {
    rows: LogicalPlan,
    varying: HashSet<Column>,
    /// Whether it has no other rows.
    is_exact: bool,
}

impl Rerun {
    fn of(plan: &LogicalPlan) -> Result<Self> {
        // A count does not tell which rows a limit kept.
        if let Some(LogicalPlan::Limit(limit)) = as_total(plan).map(|total| &*total.input)
            && !node_has(plan, |it| it.try_as_col().is_some() || it.is_volatile_node())
        {
            let is_exact = Self::of(&limit.input)?.is_exact;
            let varying = plan.schema().columns().into_iter().filter(|_| !is_exact).collect();
            return Ok(Self { rows: plan.clone(), varying, is_exact: true });
        }
        let inputs = plan.inputs().into_iter().map(Self::of).collect::<Result<Vec<_>>>()?;
        let (mut is_exact, outputs) =
            (inputs.iter().all(|it| it.is_exact), plan.schema().columns());
        let varies = |value: &Expr| inputs.iter().any(|input| input.varies(value));
        let by_position = |input: &Self| {
            Vec::from_iter(
                input.rows.schema().columns().iter().map(|it| input.varying.contains(it)),
            )
        };
        let varying: Vec<bool> = match plan {
            LogicalPlan::Filter(node) => {
                let all = split_conjunction(&node.predicate).into_iter().cloned();
                let (dropped, kept): (Vec<_>, Vec<_>) = all.partition(varies);
                let rows = filter(inputs[0].rows.clone(), kept)?;
                let (varying, is_exact) =
                    (inputs[0].varying.clone(), is_exact && dropped.is_empty());
                return Ok(Self { rows, varying, is_exact });
            }
            LogicalPlan::Limit(limit)
                if is_exact && inputs[0].varying.is_empty() && has_no_ties(&limit.input) =>
            {
                by_position(&inputs[0])
            }
            LogicalPlan::Limit(limit) => {
                let rows = inputs[0].up_to(limit)?;
                return Ok(Self { rows, varying: inputs[0].varying.clone(), is_exact: false });
            }
            LogicalPlan::Distinct(Distinct::On(node)) => {
                let rows = project(inputs[0].rows.clone(), node.select_expr.clone())?;
                let pairs = outputs.into_iter().zip(&node.select_expr);
                let varying = pairs.filter(|(_, it)| varies(it)).map(|(name, _)| name).collect();
                return Ok(Self { rows, varying, is_exact: false });
            }
            LogicalPlan::Projection(node) => node.expr.iter().map(varies).collect(),
            LogicalPlan::Sort(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_) => {
                by_position(&inputs[0])
            }
            LogicalPlan::Distinct(_) => {
                is_exact &= inputs[0].varying.is_empty();
                by_position(&inputs[0])
            }
            LogicalPlan::Union(_) => {
                let arms = Vec::from_iter(inputs.iter().map(by_position));
                (0..outputs.len()).map(|it| arms.iter().any(|arm| arm[it])).collect()
            }
            LogicalPlan::Aggregate(node) => {
                let mut keys = Vec::from_iter(
                    grouping_set_to_exprlist(&node.group_expr)?.into_iter().map(varies),
                );
                is_exact &= !keys.contains(&true);
                keys.resize(outputs.len() - node.aggr_expr.len(), false);
                keys.extend(node.aggr_expr.iter().map(|it| !is_exact || !inputs[0].repeats(it)));
                keys
            }
            LogicalPlan::Window(node) => {
                let calls = node.window_expr.iter().map(|it| !is_exact || !inputs[0].repeats(it));
                by_position(&inputs[0]).into_iter().chain(calls).collect()
            }
            LogicalPlan::Join(join) => return Self::of_join(join, inputs),
            _ => {
                let is_same = inputs.iter().all(|it| it.varying.is_empty())
                    && (is_exact || matches!(plan, LogicalPlan::Unnest(_)))
                    && !node_has(plan, Expr::is_volatile_node);
                is_exact &= is_same;
                vec![!is_same; outputs.len()]
            }
        };
        let varying = outputs.into_iter().zip(varying).filter(|it| it.1).map(|it| it.0).collect();
        Ok(Self { rows: with_inputs(plan.clone(), inputs)?, varying, is_exact })
    }

    fn of_join(join: &Join, inputs: Vec<Self>) -> Result<Self> {
        use JoinType::*;
        let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
        let pairs_vary =
            keys.chain(&join.filter).any(|it| inputs.iter().any(|side| side.varies(it)));
        let is_exact = !pairs_vary && inputs.iter().all(|side| side.is_exact);
        let mut varying: HashSet<_> = inputs.iter().flat_map(|it| it.varying.clone()).collect();
        // A row that has a match in one run may have none in the next.
        let kept = match join.join_type {
            _ if is_exact => None,
            Inner | LeftSemi | RightSemi if !pairs_vary => None,
            Left | LeftMark | LeftAnti if !pairs_vary && inputs[1].is_exact => None,
            Right | RightMark | RightAnti if !pairs_vary && inputs[0].is_exact => None,
            Left | LeftMark => Some(Some(&inputs[0])),
            Right | RightMark => Some(Some(&inputs[1])),
            LeftSemi | LeftAnti => {
                return Ok(Self { rows: inputs[0].rows.clone(), varying, is_exact });
            }
            RightSemi | RightAnti => {
                return Ok(Self { rows: inputs[1].rows.clone(), varying, is_exact });
            }
            Inner | Full => Some(None),
        };
        if let Some(kept) = kept {
            let is_kept = |it: &Column| kept.is_some_and(|side| side.rows.schema().has_column(it));
            varying.extend(join.schema.columns().into_iter().filter(|it| !is_kept(it)));
        }
        Ok(Self { rows: with_inputs(LogicalPlan::Join(join.clone()), inputs)?, varying, is_exact })
    }

    /// All the rows that the limit might keep: those that tie with its last, or else all.
    fn up_to(&self, limit: &Limit) -> Result<LogicalPlan> {
        const RANK: &str = "#rank";
        let ranked = ranked(&self.rows, RANK)?.filter(|_| self.is_exact && self.varying.is_empty());
        let is_steady = |rows: &LogicalPlan| !is_volatile(rows);
        let (Some(rows), None, Some(fetch)) = (ranked.filter(is_steady), &limit.skip, &limit.fetch)
        else {
            return Ok(self.rows.clone());
        };
        let operands = vec![column(RANK), column(RANK), lit(0_i64), Expr::clone(fetch)];
        project(filter(rows, [super::WITHIN_LIMIT.call(operands)])?, columns(self.rows.schema()))
    }

    fn varies(&self, value: &Expr) -> bool {
        has(value, |part| match part {
            Expr::Column(column) => self.varying.contains(column),
            Expr::ScalarSubquery(rows) => {
                !Self::of(&rows.subquery).is_ok_and(|it| it.is_exact && it.varying.is_empty())
            }
            other => other.is_volatile_node(),
        })
    }

    /// Whether an aggregate or a window function gives the same for the same rows.
    fn repeats(&self, call: &Expr) -> bool {
        let is_exact = |name: &str, arguments: &[Expr]| {
            let is_float =
                |it: &Expr| it.get_type(self.rows.schema()).is_ok_and(|it| it.is_floating());
            EXACT.contains(&name)
                || matches!(name, "sum" | "avg") && !arguments.iter().any(is_float)
        };
        let numbers_alike = matches!(call, Expr::Alias(it) if it.name.ends_with(WITHOUT_TIES));
        !self.varies(call)
            && match call.clone().unalias_nested().data {
                Expr::AggregateFunction(call) => is_exact(call.func.name(), &call.params.args),
                Expr::WindowFunction(call) => {
                    let takes_peers = call.params.window_frame.units != WindowFrameUnits::Rows
                        || call.params.window_frame.start_bound.is_unbounded()
                            && call.params.window_frame.end_bound.is_unbounded();
                    numbers_alike
                        || RANKS.contains(&call.fun.name())
                        || takes_peers && is_exact(call.fun.name(), &call.params.args)
                }
                _ => false,
            }
    }
}

fn with_inputs(node: LogicalPlan, inputs: Vec<Rerun>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter().map(|input| Arc::new(input.rows));
    let next = |own| Ok(Transformed::yes(inputs.next().map_or(own, Arc::unwrap_or_clone)));
    Ok(node.map_children(next)?.data)
}
