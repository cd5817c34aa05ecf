//! Orders inner joins, and builds each join on its smaller side.
//!
//! Neighbouring inner hash joins form a *region*, whose inputs may be joined in any order. It is put
//! together again greedily, as Fegaras (DEXA 1998) does: next come the two parts with the smallest
//! result. Equalities are transitive, so parts can be joined that the query did not compare.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result, internal_datafusion_err};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, Column, lit};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::projection::ProjectionExec;
use veilql_dialect::{Plan, can_fail};

use super::estimates::Estimates;
use super::{Expr, column, position_of, read_by, substituted};

/// A smaller side is built by one thread, however many there are.
const SHARED_BUILD_ROWS: f64 = 131_072.0;

pub(super) fn rewrite(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let threads = config.execution.target_partitions as f64;
    Planner { estimates: Estimates::default(), threads }.visit(plan)
}

struct Planner {
    estimates: Estimates,
    threads: f64,
}

/// Its columns are numbered through, across all its inputs.
#[derive(Default)]
struct Region {
    parts: Vec<Part>,
    /// For each column, the first of those that it must equal.
    classes: Vec<usize>,
    /// In the order in which the query applied them.
    conditions: Vec<Condition>,
}

/// An input, or several that are joined already.
struct Part {
    plan: Plan,
    columns: Vec<usize>,
    /// Those that are still to be compared with others of their class.
    keys: Vec<usize>,
}

struct Condition {
    test: Expr,
    columns: Vec<usize>,
    /// Such a one waits for the last join, so it meets no row that it did not before.
    can_fail: bool,
}

impl Planner {
    fn visit(&mut self, node: Plan) -> Result<Plan> {
        if is_in_region(&node) {
            let mut region = Region::default();
            let outputs = self.gather(&node, &mut region)?;
            let Part { plan, columns, .. } = self.assemble(region, &outputs)?;
            let (schema, wanted) = (plan.schema(), node.schema());
            let values = outputs.iter().zip(wanted.fields()).map(|(output, field)| {
                Ok(ProjectionExpr::new(column(&schema, find(&columns, *output)?), field.name()))
            });
            return Ok(Arc::new(ProjectionExec::try_new(
                values.collect::<Result<Vec<_>>>()?,
                plan,
            )?));
        }
        let node = node.map_children(|input| self.visit(input).map(Transformed::yes)).data()?;
        let &[left, right] = node.children().as_slice() else { return Ok(node) };
        let (left, right) = (self.estimates.of(left).rows, self.estimates.of(right).rows);
        if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            // NOT IN's join must see all of its left side at once.
            match (join.null_aware, right < left && join.join_type().supports_swap()) {
                (true, _) => {
                    join.builder().with_partition_mode(PartitionMode::CollectLeft).build_exec()
                }
                (false, true) => join.swap_inputs(self.mode(right, left)),
                (false, false) => {
                    join.builder().with_partition_mode(self.mode(left, right)).build_exec()
                }
            }
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
            && right < left
            && join.join_type().supports_swap()
        {
            join.swap_inputs()
        } else if let Some(join) = node.downcast_ref::<CrossJoinExec>().filter(|_| right < left) {
            join.swap_inputs()
        } else {
            Ok(node)
        }
    }

    /// To divide both sides by key costs each row about what it costs to build on one.
    fn mode(&self, build: f64, probe: f64) -> PartitionMode {
        match build > SHARED_BUILD_ROWS && build * (self.threads - 1.0) > build + probe {
            true => PartitionMode::Partitioned,
            false => PartitionMode::CollectLeft,
        }
    }

    /// Adds the node to the region, and returns the numbers of its columns.
    fn gather(&mut self, node: &Plan, region: &mut Region) -> Result<Vec<usize>> {
        if !is_in_region(node) {
            let first = region.classes.len();
            let columns = Vec::from_iter(first..first + node.schema().fields().len());
            region.classes.extend(&columns);
            let plan = self.visit(node.clone())?;
            region.parts.push(Part { plan, columns: columns.clone(), keys: Vec::new() });
            return Ok(columns);
        }
        let left = self.gather(node.children()[0], region)?;
        let Some(join) = node.downcast_ref::<HashJoinExec>() else {
            return Ok(copied_columns(node).into_iter().flatten().map(|it| left[it]).collect());
        };
        let right = self.gather(join.right(), region)?;
        for (a, b) in key_columns(join).into_iter().flatten() {
            region.equate(left[a], right[b]);
        }
        if let Some(filter) = join.filter() {
            let test = substituted(filter.expression(), |position| {
                let ColumnIndex { index, side } = filter.column_indices()[position];
                Arc::new(Column::new(
                    "",
                    if side == JoinSide::Left { left[index] } else { right[index] },
                ))
            })?;
            let can_fail = can_fail(filter.expression(), filter.schema());
            region.conditions.push(Condition { columns: read_by([&test]), test, can_fail });
        }
        let both = [left, right].concat();
        Ok(join
            .projection
            .as_ref()
            .map_or_else(|| both.clone(), |kept| kept.iter().map(|&it| both[it]).collect()))
    }

    fn assemble(&mut self, mut region: Region, outputs: &[usize]) -> Result<Part> {
        while region.parts.len() > 1 {
            let estimates =
                Vec::from_iter(region.parts.iter().map(|it| self.estimates.of(&it.plan)));
            let pairs = (0..estimates.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
            let costs = pairs.filter_map(|(a, b)| {
                let (on, sides) = (region.keys(a, b), (&estimates[a], &estimates[b]));
                let keys = Vec::from_iter(
                    on.iter().map(|it| (sides.0.columns[it.0], sides.1.columns[it.1])),
                );
                (!on.is_empty()).then(|| (sides.0.matches(sides.1, &keys), a, b))
            });
            let best = costs.min_by(|a, b| a.0.total_cmp(&b.0));
            let (_, a, b) = best.ok_or_else(|| internal_datafusion_err!("a join has no keys"))?;
            let (build, probe) =
                if estimates[b].rows < estimates[a].rows { (b, a) } else { (a, b) };
            let mode = self.mode(estimates[build].rows, estimates[probe].rows);
            region.parts[a] = region.join(build, probe, mode, outputs)?;
            region.parts.remove(b);
        }
        Ok(region.parts.swap_remove(0))
    }
}

impl Region {
    fn equate(&mut self, a: usize, b: usize) {
        let (kept, merged) = (self.classes[a], self.classes[b]);
        self.classes.iter_mut().filter(|class| **class == merged).for_each(|class| *class = kept);
        for key in [a, b] {
            let part = self.parts.iter_mut().find(|part| part.columns.contains(&key));
            part.filter(|part| !part.keys.contains(&key))
                .into_iter()
                .for_each(|it| it.keys.push(key));
        }
    }

    /// Pairs of positions that make all the two parts' keys of each shared class equal.
    fn keys(&self, left: usize, right: usize) -> Vec<(usize, usize)> {
        let (left, right) = (&self.parts[left], &self.parts[right]);
        let first = |part: &Part, key: usize| {
            part.keys.iter().copied().find(|&it| self.classes[it] == self.classes[key])
        };
        let of_right = right.keys.iter().filter_map(|&key| Some((first(left, key)?, key)));
        let later = left.keys.iter().filter(|&&key| first(left, key) != Some(key));
        let pairs = of_right.chain(later.filter_map(|&key| Some((key, first(right, key)?))));
        pairs
            .filter_map(|(a, b)| find(&left.columns, a).ok().zip(find(&right.columns, b).ok()))
            .collect()
    }

    fn join(
        &mut self,
        left: usize,
        right: usize,
        mode: PartitionMode,
        outputs: &[usize],
    ) -> Result<Part> {
        let (on, sides) = (self.keys(left, right), [&self.parts[left], &self.parts[right]]);
        let both = [&sides[0].columns[..], &sides[1].columns[..]].concat();
        let is_last = self.parts.len() == 2;
        let is_ready = |it: &mut Condition| {
            is_last || !it.can_fail && it.columns.iter().all(|it| both.contains(it))
        };
        let filter = join_filter(self.conditions.extract_if(.., is_ready).collect(), sides)?;

        // One key now stands for its class, if a part that is still to come has that class too.
        let others = || self.parts.iter().enumerate().filter(|it| it.0 != left && it.0 != right);
        let has_class = |part: &Part, key: usize| {
            part.keys.iter().any(|&it| self.classes[it] == self.classes[key])
        };
        let mut keys = Vec::<usize>::new();
        for &key in sides[1].keys.iter().chain(&sides[0].keys) {
            let is_repeat = sides.iter().all(|side| has_class(side, key))
                && keys.iter().any(|&it| self.classes[it] == self.classes[key]);
            keys.extend((!is_repeat && others().any(|it| has_class(it.1, key))).then_some(key));
        }
        let is_needed = |column: &usize| {
            outputs.contains(column)
                || keys.contains(column)
                || self.conditions.iter().any(|it| it.columns.contains(column))
        };
        let kept = Vec::from_iter((0..both.len()).filter(|&it| is_needed(&both[it])));
        let columns = kept.iter().map(|&it| both[it]).collect();

        let [left, right] = sides.map(|side| side.plan.clone());
        let on =
            on.into_iter().map(|(a, b)| (column(&left.schema(), a), column(&right.schema(), b)));
        let on = on.collect();
        let plan = HashJoinExecBuilder::new(left, right, on, JoinType::Inner)
            .with_filter(filter)
            .with_projection(Some(kept))
            .with_partition_mode(mode)
            .build_exec()?;
        Ok(Part { plan, columns, keys })
    }
}

/// A condition that can fail is computed only for the rows that those before it pass.
fn join_filter(conditions: Vec<Condition>, sides: [&Part; 2]) -> Result<Option<JoinFilter>> {
    let read = read_by(conditions.iter().map(|it| &it.test));
    let (mut numbers, mut indices, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for (part, side) in sides.into_iter().zip([JoinSide::Left, JoinSide::Right]) {
        for (index, number) in part.columns.iter().enumerate().filter(|it| read.contains(it.1)) {
            numbers.push(*number);
            indices.push(ColumnIndex { index, side });
            fields.push(Field::clone(part.plan.schema().field(index)));
        }
    }
    let (schema, mut all) = (Schema::new(fields), None::<Expr>);
    for Condition { test, can_fail, .. } in conditions {
        let test = substituted(&test, |it| {
            column(&schema, numbers.iter().take_while(|number| **number != it).count())
        })?;
        all = Some(match all {
            None => test,
            Some(all) if can_fail => {
                Arc::new(CaseExpr::try_new(None, vec![(all, test)], Some(lit(false)))?)
            }
            Some(all) => Arc::new(BinaryExpr::new(all, Operator::And, test)),
        });
    }
    Ok(all.map(|test| JoinFilter::new(test, indices, Arc::new(schema))))
}

fn is_in_region(node: &Plan) -> bool {
    let Some(join) = node.downcast_ref::<HashJoinExec>() else {
        return copied_columns(node).is_some() && is_in_region(node.children()[0]);
    };
    *join.join_type() == JoinType::Inner
        && join.null_equality() == NullEquality::NullEqualsNothing
        && node.fetch().is_none()
        && key_columns(join).is_some()
        && join.filter().is_none_or(|filter| !is_volatile(filter.expression()))
}

/// The positions in its input, if the node is a projection that computes nothing.
fn copied_columns(node: &Plan) -> Option<Vec<usize>> {
    node.downcast_ref::<ProjectionExec>()?.expr().iter().map(|it| position_of(&it.expr)).collect()
}

fn key_columns(join: &HashJoinExec) -> Option<Vec<(usize, usize)>> {
    join.on().iter().map(|(left, right)| position_of(left).zip(position_of(right))).collect()
}

fn find(columns: &[usize], column: usize) -> Result<usize> {
    let position = columns.iter().position(|it| *it == column);
    position.ok_or_else(|| internal_datafusion_err!("a join has lost a column"))
}
