//! Takes the subqueries out of each node's expressions, and joins them to its input.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err, not_impl_err, plan_err};
use datafusion::functions_aggregate::count::count_all;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::Exists;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Subquery, Union, lit, scalar_subquery,
};

use super::comparisons::from_inside;
use super::dependent_join::{DependentJoin, has_at_most_one_row, resolve};
use super::{Names, SizeLimit, WITH_TIES, columns, filter, named, plain_forms, project};
use crate::operation::{Nulls, Operand, Operation};
use crate::walk::{has, map_named, node_has, plan_has};

/// Of a scalar subquery's first value, and its number of rows.
pub(crate) static ONLY_ROW: Operation = Operation {
    name: "only_row",
    symbol: None,
    types: |operands| Ok((operands.to_vec(), operands.first().cloned().unwrap_or(DataType::Null))),
    nulls: Nulls::Anytime,
    run: only_row,
};

fn only_row(operands: &[Operand], _: &DataType) -> Result<ArrayRef> {
    let mut operands = Operand::spread(operands)?;
    match operands[1].as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
        true => exec_err!("a subquery that is used as a value gave more than one row"),
        false => Ok(operands.swap_remove(0)),
    }
}

/// Must run once types are settled, so that the two sides of an equality have one.
pub(crate) fn unnest(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_concerned = |part: &Expr| {
        is_subquery(part) || matches!(part, Expr::OuterReferenceColumn(..)) || has_ties(part)
    };
    let (limit, mut names) = (SizeLimit::of(&plan), Names::default());
    if plan_has(&plan, is_concerned) {
        let plan = plan.transform_up_with_subqueries(|node| {
            let grows = node_has(&node, is_subquery) || matches!(node, LogicalPlan::Join(_));
            let node = names.node(node)?;
            if grows { limit.check(&node) } else { Ok(()) }.map(|()| Transformed::yes(node))
        })?;
        return unwrapped(plan.data);
    }
    unwrapped(plan)
}

/// Takes away the marks of LATERAL.
fn unwrapped(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|node| {
        if let Some(Expr::OuterReferenceColumn(_, column)) = node.contains_outer_reference().then(|| node.all_out_ref_exprs().pop()).flatten() {
            return plan_err!("a subquery names {column}, which is not among the groups or the outputs of its outer query");
        }
        node.map_children(|input| match input {
            LogicalPlan::Subquery(rows) => Ok(Transformed::yes(Arc::unwrap_or_clone(rows.subquery))),
            other => Ok(Transformed::no(other)),
        })
    });
    plan.data()
}

fn is_subquery(part: &Expr) -> bool {
    matches!(part, Expr::Exists(_) | Expr::ScalarSubquery(_))
}

fn has_ties(part: &Expr) -> bool {
    WITH_TIES.operands(part).is_some()
}

/// The rows of a subquery that must become a join. Its own subqueries have had their turn.
fn dependent(part: &Expr) -> Option<&LogicalPlan> {
    let (Expr::Exists(Exists { subquery, .. }) | Expr::ScalarSubquery(subquery)) = part else {
        return None;
    };
    // DataFusion's checks take exponential time over nested ones.
    let has_another =
        |it: &Expr| matches!(it, Expr::ScalarSubquery(it) if plan_has(&it.subquery, is_subquery));
    Some(&*subquery.subquery)
        .filter(|rows| !rows.all_out_ref_exprs().is_empty() || plan_has(rows, has_another))
}

fn is_dependent(part: &Expr) -> bool {
    dependent(part).is_some()
}

/// An EXISTS that is the same for every row becomes a count.
fn counted(part: Expr) -> Result<Transformed<Expr>> {
    if let Expr::ScalarSubquery(rows) = part {
        // Its list would still have those that its own joins took care of.
        return Ok(Transformed::yes(scalar_subquery(rows.subquery)));
    }
    let (Expr::Exists(Exists { subquery, negated }), false) = (&part, is_dependent(&part)) else {
        return Ok(Transformed::no(part));
    };
    let first = LogicalPlanBuilder::from(subquery.subquery.clone()).limit(0, Some(1))?;
    let rows = first.aggregate(None::<Expr>, [count_all().unalias().alias("#rows")])?.build()?;
    Ok(Transformed::yes(scalar_subquery(Arc::new(rows)).eq(lit(i64::from(!negated)))))
}

/// Whether the right side of a join may name the left.
fn is_lateral(side: &LogicalPlan) -> bool {
    let mut table = side;
    if let LogicalPlan::SubqueryAlias(alias) = table {
        table = &alias.input;
    }
    if let LogicalPlan::Projection(renaming) = table {
        table = &renaming.input;
    }
    matches!(table, LogicalPlan::Subquery(_))
        || matches!(side, LogicalPlan::Join(join) if is_lateral(&join.left) || is_lateral(&join.right))
}

impl Names {
    fn node(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let node = match node {
            LogicalPlan::Limit(limit)
                if limit
                    .skip
                    .iter()
                    .chain(&limit.fetch)
                    .any(|it| has(it, |it| is_subquery(it) || has_ties(it))) =>
            {
                let plain = plain_forms::limit(&limit, self)?;
                let with_its_filter = plain.transform_down(|node| match node {
                    LogicalPlan::Filter(_) => Ok(Transformed::complete(self.node(node)?)),
                    other => Ok(Transformed::no(other)),
                });
                return with_its_filter.data();
            }
            // Their columns may have become nullable.
            LogicalPlan::Union(union) => {
                LogicalPlan::Union(Union::try_new_with_loose_types(union.inputs)?)
            }
            other if !node_has(&other, is_subquery) => other.recompute_schema()?,
            other => {
                map_named(other, |whole, _| whole.transform_up(counted))?.data.recompute_schema()?
            }
        };
        match node {
            LogicalPlan::Join(join)
                if is_lateral(&join.right) && !join.right.all_out_ref_exprs().is_empty() =>
            {
                // It may also name a table that stands before a comma.
                let subquery = Arc::new(self.lateral(join)?);
                Ok(LogicalPlan::Subquery(Subquery {
                    subquery,
                    outer_ref_columns: Vec::new(),
                    spans: Default::default(),
                }))
            }
            _ if !node_has(&node, is_dependent) => Ok(node),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Filter(node) => self
                .filter(Arc::unwrap_or_clone(node.input), split_conjunction_owned(node.predicate)),
            _ => self.joined_below(node),
        }
    }

    fn filter(&mut self, input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
        let (tests, plain): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|it| has(it, is_dependent));
        let source = filter(input, plain)?;
        let (mut rows, mut above) = (source.clone(), Vec::new());
        for test in tests {
            let (bare, negated) = match &test {
                Expr::Not(inner) => (&**inner, true),
                other => (other, false),
            };
            if let (Expr::Exists(exists), Some(subquery)) = (bare, dependent(bare)) {
                let mut join = DependentJoin::new(self, &source, subquery);
                rows = join.keep(rows, subquery, exists.negated == negated)?;
            } else {
                above.push(test);
            }
        }
        let above = above.into_iter().map(|test| self.value(test, &mut rows, &source).data());
        let above = above.collect::<Result<Vec<_>>>()?;
        project(filter(rows, above)?, columns(source.schema()))
    }

    /// For a node with one input.
    fn joined_below(&mut self, node: LogicalPlan) -> Result<LogicalPlan> {
        let (outputs, source) = (columns(node.schema()), node.inputs()[0].clone());
        let mut rows = source.clone();
        let node = map_named(node, |whole, _| self.value(whole, &mut rows, &source))?.data;
        let node = node.map_children(|_| Ok(Transformed::yes(rows.clone())))?.data;
        project(node.recompute_schema()?, outputs)
    }

    /// Joins the subqueries of `whole` to `rows`, and reads them from there.
    fn value(
        &mut self,
        whole: Expr,
        rows: &mut LogicalPlan,
        source: &LogicalPlan,
    ) -> Result<Transformed<Expr>> {
        whole.transform_up(|part| {
            let Some(subquery) = dependent(&part) else { return Ok(Transformed::no(part)) };
            let value;
            if let Expr::Exists(Exists { negated, .. }) = part {
                (*rows, value) =
                    DependentJoin::new(self, source, subquery).exists(rows.clone(), subquery)?;
                return Ok(Transformed::yes(if negated { !value } else { value }));
            }
            let mut subquery = subquery.clone();
            if !has_at_most_one_row(&subquery) {
                let first = first_value(subquery.schema().qualified_field(0).into(), Vec::new());
                let calls = [first.alias(self.fresh()), count_all().unalias().alias(self.fresh())];
                subquery =
                    LogicalPlanBuilder::from(subquery).aggregate(None::<Expr>, calls)?.build()?;
            }
            let paired = DependentJoin::new(self, source, &subquery).pair(
                rows.clone(),
                &subquery,
                JoinType::Left,
            )?;
            let mut values = paired.values()?;
            *rows = paired.rows;
            Ok(Transformed::yes(if values.len() == 1 {
                values.remove(0)
            } else {
                ONLY_ROW.call(values)
            }))
        })
    }

    /// For a join with subqueries in its ON. Each is joined to the side that it names.
    fn join(&mut self, mut join: Join) -> Result<LogicalPlan> {
        let on = join.filter.take().unwrap_or(lit(true));
        if join.join_type == JoinType::Inner {
            return self.filter(LogicalPlan::Join(join), split_conjunction_owned(on));
        }
        let (outputs, sources) = (columns(&join.schema), [join.left.clone(), join.right.clone()]);
        let names = |rows: &LogicalPlan, side: usize| {
            rows.all_out_ref_exprs().iter().any(|it| resolve(it, sources[side].schema()).is_some())
        };
        if has(&on, |part| dependent(part).is_some_and(|rows| names(rows, 0) && names(rows, 1))) {
            return project(self.lateral(Join { filter: Some(on), ..join })?, outputs);
        }
        let on = on.transform_up(|part| {
            let Some(side) = dependent(&part).map(|rows| usize::from(names(rows, 1))) else {
                return Ok(Transformed::no(part));
            };
            let rows = if side == 0 { &mut join.left } else { &mut join.right };
            self.value(part, Arc::make_mut(rows), &sources[side])
        })?;
        join.filter = super::dependent_join::qualified(vec![on.data], [&join.left, &join.right])?;
        project(LogicalPlan::Join(join).recompute_schema()?, outputs)
    }

    /// Takes the side that may be missing, filtered by ON, for a subquery of the other.
    fn lateral(&mut self, join: Join) -> Result<LogicalPlan> {
        use JoinType::*;
        let (source, other, kind) = match join.join_type {
            kind @ (Inner | Left | LeftSemi | LeftAnti) => (join.left, join.right, kind),
            kind @ (Right | RightSemi | RightAnti) => (join.right, join.left, kind.swap()),
            _ => {
                return not_impl_err!(
                    "in a FULL JOIN's ON, a subquery can name only one of the sides"
                );
            }
        };
        let on = join.on.into_iter().map(|(left, right)| left.eq(right)).chain(join.filter);
        let mut on = conjunction(on.filter(|it| *it != lit(true)))
            .map(split_conjunction_owned)
            .unwrap_or_default();
        let mut subquery = LogicalPlan::clone(&other);
        if kind != Inner && !on.is_empty() {
            let inside = on.drain(..).map(|it| from_inside(it, source.schema()));
            subquery = self.filter(subquery, inside.collect::<Result<_>>()?)?;
        }
        let (mut join, rows) =
            (DependentJoin::new(self, &source, &subquery), LogicalPlan::clone(&source));
        if matches!(kind, LeftSemi | LeftAnti) {
            return project(
                join.keep(rows, &subquery, kind == LeftSemi)?,
                columns(source.schema()),
            );
        }
        let paired = join.pair(rows, &subquery, kind)?;
        let outputs = [columns(source.schema()), named(paired.values()?, other.schema())].concat();
        self.filter(project(paired.rows, outputs)?, on)
    }
}
