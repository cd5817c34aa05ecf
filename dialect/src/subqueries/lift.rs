//! Rids a subquery of its outer columns, so that one run of it serves all the outer rows.
//!
//! Conditions on those columns rise to the top, where they join the subquery to the outer rows. An
//! operator on a set of rows, such as an aggregate, must then work apart for each outer row. If the
//! conditions are equalities, it takes their inner sides for keys. If not, the rows are first joined
//! with the domain, and it takes the domain's keys.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, not_impl_err};
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, ExprSchemable, Join, JoinType, LogicalPlan,
    LogicalPlanBuilder, Operator, SortExpr, Union, Window, WindowFrameUnits, binary_expr,
};

use super::dependent_join::{DependentJoin, joined, or_else};
use super::{as_total, column, columns, domain, extend, filter, named, plain_forms, project};
use crate::walk::{has, node_has, takes_input_order};

/// For one outer row, the subquery's rows are those of `rows` that meet the conditions, or that have
/// its keys. All else here names columns that `rows` has beside the subquery's own.
pub(super) struct Lifted {
    pub rows: LogicalPlan,
    pub conditions: Vec<Expr>,
    /// Of the domain, once that is joined in. There are then no conditions.
    pub keys: Option<Vec<String>>,
    /// Kept only for an operator above that minds it.
    order: Vec<SortExpr>,
}

impl Lifted {
    fn of(rows: LogicalPlan, keys: Option<Vec<String>>) -> Self {
        Self { rows, conditions: Vec::new(), keys, order: Vec::new() }
    }

    /// The columns that must reach the top.
    pub fn carried(&self) -> Vec<Expr> {
        let users = self.conditions.iter().chain(self.order.iter().map(|key| &key.expr));
        let mut names = Vec::from_iter(users.flat_map(Expr::column_refs).map(|it| &it.name));
        names.extend(self.keys.iter().flatten());
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(|name| column(name)).collect()
    }

    fn project(self, outputs: Vec<Expr>) -> Result<Self> {
        let outputs = [outputs, self.carried()].concat();
        Ok(Self { rows: project(self.rows, outputs)?, ..self })
    }

    fn unordered(self) -> Self {
        Self { order: Vec::new(), ..self }
    }
}

impl DependentJoin<'_> {
    pub(super) fn lift(&mut self, plan: &LogicalPlan, in_order: bool) -> Result<Lifted> {
        if !(in_order && is_sorted(plan) || self.is_in_plan(plan)) {
            return Ok(Lifted::of(plan.clone(), None));
        }
        let plain = match plan {
            LogicalPlan::Limit(limit) => plain_forms::limit(limit, self.names)?,
            LogicalPlan::Distinct(Distinct::On(on)) => plain_forms::distinct_on(on, self.names)?,
            LogicalPlan::Aggregate(it) if matches!(it.group_expr[..], [Expr::GroupingSet(_)]) => {
                plain_forms::grouping_sets(it, self.names)?
            }
            _ => return self.lift_node(plan, in_order),
        };
        self.lift(&plain, in_order)
    }

    fn lift_node(&mut self, plan: &LogicalPlan, in_order: bool) -> Result<Lifted> {
        match plan {
            LogicalPlan::Subquery(node) => self.lift(&node.subquery, in_order),
            LogicalPlan::Filter(node) => {
                let below = self.lift(&node.input, in_order)?;
                self.filter(below, node.predicate.clone())
            }
            LogicalPlan::Projection(node) => {
                let below = self.input_of(plan, in_order)?;
                let outputs = self.all_inside(node.expr.clone(), &below)?;
                below.project(named(outputs, &node.schema))
            }
            LogicalPlan::SubqueryAlias(node) => {
                let below =
                    self.lift(&node.input, in_order)?.project(columns(node.input.schema()))?;
                let rows =
                    LogicalPlanBuilder::from(below.rows).alias(node.alias.clone())?.build()?;
                Ok(Lifted { rows, ..below })
            }
            LogicalPlan::Sort(node) if !in_order => self.lift(&node.input, false),
            LogicalPlan::Sort(node) => {
                let (mut below, mut keys) = (self.input_of(plan, false)?, Vec::new());
                for key in &node.expr {
                    let name = self.names.fresh();
                    keys.push(self.inside(key.expr.clone(), &below)?.alias(&name));
                    below.order.push(key.with_expr(column(&name)));
                }
                Ok(Lifted { rows: extend(below.rows, keys)?, ..below })
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let below = self.lift(input, false)?;
                let below = self.keyed(below)?.project(columns(input.schema()))?;
                Ok(Lifted {
                    rows: LogicalPlanBuilder::from(below.rows).distinct()?.build()?,
                    ..below
                })
            }
            LogicalPlan::Aggregate(_) if as_total(plan).is_some() => {
                // The domain stands in for the outer rows.
                let every =
                    self.with_domain(Lifted::of(LogicalPlanBuilder::empty(true).build()?, None))?;
                let (rows, results) = self.join_total(every.rows, every.keys.as_deref(), plan)?;
                Lifted::of(rows, every.keys).project(named(results, plan.schema()))
            }
            LogicalPlan::Aggregate(node) => self.aggregate(plan, node),
            LogicalPlan::Window(node) => self.window(plan, node, in_order),
            LogicalPlan::Join(node) => self.join(node),
            LogicalPlan::Union(node) => self.union(node),
            LogicalPlan::Unnest(node) => {
                let below = self.lift(&node.input, false)?;
                let rows = unnest_with_options(
                    below.rows,
                    node.exec_columns.clone(),
                    node.options.clone(),
                )?;
                Ok(Lifted { rows, ..below })
            }
            _ => not_impl_err!("a recursive query cannot name a column of an outer query"),
        }
    }

    /// With the domain, if the node's own expressions name outer columns.
    fn input_of(&mut self, node: &LogicalPlan, in_order: bool) -> Result<Lifted> {
        let below = self.lift(node.inputs()[0], in_order)?;
        match node_has(node, |part| self.position(part).is_some()) {
            true => self.with_domain(below),
            false => Ok(below),
        }
    }

    fn with_domain(&mut self, mut lifted: Lifted) -> Result<Lifted> {
        if lifted.keys.is_some() {
            return Ok(lifted);
        }
        let keys = Vec::from_iter(self.outer.iter().map(|_| self.names.fresh()));
        if !keys.is_empty() {
            let values = domain::domain(self.source, &self.outer, &keys)?;
            lifted.rows = match lifted.rows {
                LogicalPlan::EmptyRelation(it) if it.produce_one_row => values,
                rows => joined(rows, values, JoinType::Inner, Vec::new())?,
            };
        }
        lifted.keys = Some(keys);
        let conditions = self.all_inside(std::mem::take(&mut lifted.conditions), &lifted)?;
        Ok(Lifted { rows: filter(lifted.rows, conditions)?, ..lifted })
    }

    /// Such that an outer row picks one value of each column that the conditions read.
    fn keyed(&mut self, lifted: Lifted) -> Result<Lifted> {
        let picks_one = |condition: &Expr| {
            !condition.is_volatile()
                && (!condition.any_column_refs()
                    || self
                        .sides(condition)
                        .is_some_and(|(inner, ..)| inner.try_as_col().is_some()))
        };
        match lifted.conditions.iter().all(picks_one) {
            true => Ok(lifted),
            false => self.with_domain(lifted),
        }
    }

    /// Of an equality between the inner row and the outer: the inner side, and the rest.
    fn sides<'e>(&self, condition: &'e Expr) -> Option<(&'e Expr, Operator, &'e Expr)> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let mut pairs = [(&**left, *op, &**right), (&**right, *op, &**left)].into_iter();
        pairs.find(|(inner, op, outer)| {
            matches!(op, Operator::Eq | Operator::IsNotDistinctFrom)
                && inner.any_column_refs()
                && !self.is_in(inner)
                && !outer.any_column_refs()
        })
    }

    fn filter(&mut self, mut below: Lifted, predicate: Expr) -> Result<Lifted> {
        let all = split_conjunction_owned(predicate);
        if below.keys.is_some() {
            let all = self.all_inside(all, &below)?;
            return Ok(Lifted { rows: filter(below.rows, all)?, ..below });
        }
        let (lifted, local): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| self.is_in(it));
        let mut copies = Vec::<(Expr, String)>::new();
        for condition in lifted {
            let sides = self.sides(&condition);
            let mut copy = |value: &Expr| {
                let known = copies.iter().position(|(other, _)| other == value);
                let position = known.unwrap_or(copies.len());
                copies.extend(known.is_none().then(|| (value.clone(), self.names.fresh())));
                column(&copies[position].1)
            };
            below.conditions.push(match sides {
                Some((inner, op, outer)) => binary_expr(copy(inner), op, outer.clone()),
                None => {
                    let copied = condition.transform_up(|part| match part {
                        Expr::Column(_) => Ok(Transformed::yes(copy(&part))),
                        other => Ok(Transformed::no(other)),
                    });
                    copied.data()?
                }
            });
        }
        let copies = copies.into_iter().map(|(value, name)| value.alias(name));
        Ok(Lifted { rows: extend(filter(below.rows, local)?, copies)?, ..below })
    }

    /// If it has no groups, it lacks the row of an outer row that no input matches.
    pub(super) fn aggregate(&mut self, plan: &LogicalPlan, node: &Aggregate) -> Result<Lifted> {
        let mut below = self.input_of(plan, node_has(plan, takes_input_order))?;
        below = self.keyed(below)?;
        let (order, mut outputs) = (std::mem::take(&mut below.order), Vec::new());
        let (mut groups, mut calls) = (below.carried(), Vec::new());
        // A key that is written twice has one column.
        let keys = grouping_set_to_exprlist(&node.group_expr)?;
        for (position, part) in keys.iter().copied().chain(&node.aggr_expr).enumerate() {
            let mut part = self.inside(part.clone().unalias_nested().data, &below)?;
            if takes_input_order(&part)
                && let Expr::AggregateFunction(call) = &mut part
                && !call.params.distinct
            {
                call.params.order_by.clone_from(&order);
            }
            let name = self.names.fresh();
            outputs.push(column(&name));
            if position < keys.len() { &mut groups } else { &mut calls }.push(part.alias(name));
        }
        let rows = LogicalPlanBuilder::from(below.rows).aggregate(groups, calls)?.build()?;
        Lifted { rows, ..below }.project(named(outputs, &node.schema))
    }

    fn window(&mut self, plan: &LogicalPlan, node: &Window, in_order: bool) -> Result<Lifted> {
        let mut below = self.input_of(plan, in_order || node_has(plan, takes_input_order))?;
        below = self.keyed(below)?;
        let order = std::mem::take(&mut below.order);
        let results = &node.schema.fields()[node.input.schema().fields().len()..];
        for (call, result) in node.window_expr.iter().zip(results) {
            let mut call = self.inside(call.clone().unalias_nested().data, &below)?;
            let minds_order = takes_input_order(&call);
            if let Expr::WindowFunction(call) = &mut call {
                let ranks = call.fun.name().ends_with("rank") || call.fun.name() == "cume_dist";
                if minds_order && !ranks && call.params.window_frame.units == WindowFrameUnits::Rows
                {
                    call.params.order_by.clone_from(&order);
                }
                call.params.partition_by.splice(..0, below.carried());
            }
            below.rows = LogicalPlanBuilder::from(below.rows)
                .window([call.alias(result.name())])?
                .build()?;
        }
        Ok(Lifted { order: if in_order { order } else { Vec::new() }, ..below })
    }

    fn union(&mut self, node: &Union) -> Result<Lifted> {
        let outputs = Vec::from_iter(node.schema.iter().map(|_| self.names.fresh()));
        let keys = Vec::from_iter(self.outer.iter().map(|_| self.names.fresh()));
        let mut arms = Vec::new();
        for input in &node.inputs {
            let arm = self.lift(input, false)?;
            let arm = self.with_domain(arm)?;
            let own = arm.keys.iter().flatten().map(|name| column(name));
            let values = columns(input.schema()).into_iter().chain(own);
            let values = values.zip(outputs.iter().chain(&keys)).map(|(it, name)| it.alias(name));
            arms.push(Arc::new(project(arm.rows, values)?));
        }
        let rows = LogicalPlan::Union(Union::try_new_with_loose_types(arms)?);
        Lifted::of(rows, Some(keys))
            .project(named(outputs.iter().map(|it| column(it)), &node.schema))
    }

    fn join(&mut self, node: &Join) -> Result<Lifted> {
        use JoinType::*;
        let [left, right] =
            [self.lift(&node.left, false)?, self.lift(&node.right, false)?].map(Lifted::unordered);
        let on = node.filter.clone().map(split_conjunction_owned).unwrap_or_default();
        // `kept` is the side whose rows stay without a match, or that has the domain.
        let keeps_right = matches!(node.join_type, Right | RightSemi | RightAnti | RightMark)
            || node.join_type == Inner && left.keys.is_none();
        let (mut kept, mut other) = if keeps_right { (right, left) } else { (left, right) };
        let is_apart = other.keys.is_none()
            && other.conditions.is_empty()
            && !on.iter().any(|it| self.is_in(it));
        if node.join_type == Full {
            (kept, other) = (self.with_domain(kept)?, self.with_domain(other)?);
        } else if node.join_type != Inner && !is_apart {
            kept = self.with_domain(kept)?;
        }
        let (on, above) = match &kept.keys {
            Some(keys) => {
                let own = self.all_inside(on, &kept)?;
                ([own, self.conditions(&other, Some(keys))?].concat(), Vec::new())
            }
            None => {
                kept.conditions.append(&mut other.conditions);
                on.into_iter().partition(|it| !self.is_in(it))
            }
        };
        let [left, right] =
            if keeps_right { [other.rows, kept.rows] } else { [kept.rows, other.rows] };
        let on = super::dependent_join::qualified(on, [&left, &right])?;
        let (left, right) = (Arc::new(left), Arc::new(right));
        kept.rows = LogicalPlan::Join(Join { left, right, filter: on, ..node.clone() })
            .recompute_schema()?;
        if let (Full, Some(keys), Some(others)) = (node.join_type, &mut kept.keys, other.keys) {
            let mut either = Vec::new();
            for (key, other) in keys.iter_mut().zip(others) {
                let own = std::mem::replace(key, self.names.fresh());
                either.push(or_else(column(&own), column(&other))?.alias(&*key));
            }
            kept.rows = extend(kept.rows, either)?;
        }
        above.into_iter().try_fold(kept, |rows, condition| self.filter(rows, condition))
    }

    /// What pairs the rows with the outer rows, or with rows that have these `keys` of the domain.
    pub(super) fn conditions(&self, lifted: &Lifted, keys: Option<&[String]>) -> Result<Vec<Expr>> {
        let Some(own) = &lifted.keys else {
            return lifted.conditions.iter().map(|it| self.resolved(it.clone(), keys)).collect();
        };
        let same = |(position, own): (usize, &String)| {
            let other = match keys {
                Some(keys) => column(&keys[position]),
                None => domain::key(&self.outer[position], self.source.schema())?,
            };
            Ok(binary_expr(other, Operator::IsNotDistinctFrom, column(own)))
        };
        own.iter().enumerate().map(same).collect()
    }

    /// With each outer column read from the `keys` of the domain, or else from the outer row.
    pub(super) fn resolved(&self, value: Expr, keys: Option<&[String]>) -> Result<Expr> {
        let schema: &DFSchema = self.source.schema();
        let resolved = value.transform_up(|part| {
            let Some(position) = self.position(&part) else { return Ok(Transformed::no(part)) };
            let own = Expr::from(Column::clone(&self.outer[position]));
            Ok(Transformed::yes(match keys {
                Some(keys) => domain::value(column(&keys[position]), &own.get_type(schema)?)?,
                None => own,
            }))
        });
        resolved.data()
    }

    /// For an expression over rows that have the domain, or one that names no outer column.
    fn inside(&self, value: Expr, rows: &Lifted) -> Result<Expr> {
        self.resolved(value, rows.keys.as_deref())
    }

    fn all_inside(&self, values: Vec<Expr>, rows: &Lifted) -> Result<Vec<Expr>> {
        values.into_iter().map(|value| self.inside(value, rows)).collect()
    }

    fn is_in(&self, value: &Expr) -> bool {
        has(value, |part| self.position(part).is_some())
    }

    fn is_in_plan(&self, plan: &LogicalPlan) -> bool {
        let names_one = |node: &LogicalPlan| Ok(node_has(node, |it| self.position(it).is_some()));
        plan.exists(names_one).expect("the test cannot fail")
    }
}

fn is_sorted(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Filter, Limit, Projection, Sort, SubqueryAlias};
    match plan {
        Filter(_) | Limit(_) | Projection(_) | SubqueryAlias(_) => is_sorted(plan.inputs()[0]),
        other => matches!(other, Sort(_) | LogicalPlan::Distinct(Distinct::On(_))),
    }
}
