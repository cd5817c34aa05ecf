//! Gives the key of a join with USING or NATURAL its SQL value: that of the side whose row is there.
//!
//! DataFusion keeps both sides' columns. For the key's bare name it takes the first in the schema,
//! and for `*` the one whose table's name sorts first, so either may be the NULL of a missing row.
//! Where that could happen, the join gets one more column, which wins those choices.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, DFSchema, Result, TableReference, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::utils::expand_wildcard;
use datafusion::logical_expr::{
    Expr, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder,
};
use datafusion::sql::sqlparser::ast::JoinConstraint::{Natural, Using};
use datafusion::sql::sqlparser::ast::{
    self, JoinOperator, Select, Statement, TableFactor, TableWithJoins, VisitorMut,
};

use super::input_columns::{Question, ask, each_bare_name};
use super::parse_name;
use super::walk::walk_mut;
use crate::analysis::ASOF;

pub(super) fn shares_keys(join: &ast::Join) -> bool {
    matches!(constraint(join), Some(Natural | Using(_)))
}

/// Of a join that keeps both sides' columns.
fn constraint(join: &ast::Join) -> Option<&ast::JoinConstraint> {
    use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match &join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) => Some(on),
        _ => None,
    }
}

/// In WHERE, DataFusion finds a key's bare name ambiguous. In a subquery it looks in the outer query.
fn ask_for_keys(select: &mut Select) {
    let joins = Vec::from_iter(select.from.iter().flat_map(constraints));
    let are_natural = select.from.len() == 1 && joins.iter().all(|it| *it == Some(&Natural));
    let mut listed = Vec::new();
    for join in &joins {
        if let Some(Using(keys)) = join {
            listed.extend(keys.iter().map(|key| parse_name(&key.to_string())));
        }
    }
    let merges_all = are_natural && !joins.is_empty();
    let mut mark = |name: String, part: &mut ast::Expr| match listed
        .iter()
        .filter(|it| **it == name)
        .count()
    {
        _ if merges_all => ask(part, Question::SharedKey, format!("all {name}")),
        0 => {}
        merges => ask(part, Question::SharedKey, format!("{merges} {name}")),
    };
    each_bare_name(&mut select.projection, &mut mark);
    each_bare_name(&mut select.selection, &mut mark);
}

fn constraints(joined: &TableWithJoins) -> Vec<Option<&ast::JoinConstraint>> {
    let mut found = Vec::from_iter(joined.joins.iter().map(constraint));
    for table in joined.joins.iter().map(|join| &join.relation).chain([&joined.relation]) {
        if let TableFactor::NestedJoin { table_with_joins, alias: None } = table {
            found.extend(constraints(table_with_joins));
        }
    }
    found
}

/// `question` says how many joins merge two columns of a name, and then that name. `None` unless
/// they leave just one.
pub(super) fn shared_key(question: &str, schema: &DFSchema) -> Option<Column> {
    let (merges, name) = question.split_once(' ')?;
    let columns = schema.columns_with_unqualified_name(name);
    let of_tables = columns.iter().filter(|it| !is_added(it)).count();
    let is_one = merges.parse::<usize>().map_or(true, |merges| of_tables == merges + 1);
    columns.into_iter().next().filter(|_| is_one)
}

/// DataFusion offers a planner its tables but not its joins. Two pairs of brackets make each join a
/// table for [`SharedKeys`], which hands the inner pair back.
pub(super) fn bracket(statement: &mut Statement) {
    let ControlFlow::Continue(()) = walk_mut(statement, &mut Bracketing);
}

struct Bracketing;

impl VisitorMut for Bracketing {
    type Break = Infallible;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        ask_for_keys(select);
        select.from = std::mem::take(&mut select.from).into_iter().map(each_bracketed).collect();
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::NestedJoin { table_with_joins: joined, .. } = table
            && joined.joins.iter().any(shares_keys)
        {
            **joined = bracketed(each_bracketed(TableWithJoins::clone(joined)));
        }
        ControlFlow::Continue(())
    }
}

fn each_bracketed(TableWithJoins { relation, joins }: TableWithJoins) -> TableWithJoins {
    joins.into_iter().fold(TableWithJoins { relation, joins: Vec::new() }, |mut joined, join| {
        let shares = shares_keys(&join);
        joined.joins.push(join);
        if shares { bracketed(bracketed(joined)) } else { joined }
    })
}

fn bracketed(joined: TableWithJoins) -> TableWithJoins {
    let relation = TableFactor::NestedJoin { table_with_joins: Box::new(joined), alias: None };
    TableWithJoins { relation, joins: Vec::new() }
}

/// Its plans must then go through [`finish`].
#[derive(Debug)]
pub(super) struct SharedKeys;

impl RelationPlanner for SharedKeys {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (inner, alias) = match table {
            TableFactor::NestedJoin { table_with_joins: outer, alias }
                if outer.joins.is_empty()
                    && matches!(outer.relation, TableFactor::NestedJoin { .. }) =>
            {
                (outer.relation, alias)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let last = match &inner {
            TableFactor::NestedJoin { table_with_joins, .. } => table_with_joins.joins.last(),
            _ => None,
        };
        let (shares, is_asof) = (last.is_some_and(shares_keys), last.is_some_and(|it| it.global));
        let mut plan = match context.plan(inner)? {
            other if !shares => other,
            LogicalPlan::Join(join) if join.join_constraint == JoinConstraint::Using => {
                with_shared_keys(join, is_asof)?
            }
            // DataFusion would make even an outer join a cross join.
            _ => return plan_err!("the join has no column in common to compare: write it with ON"),
        };
        if alias.is_some() {
            let columns = expand_wildcard(plan.schema(), &plan, None)?;
            plan = LogicalPlanBuilder::from(plan).project(columns)?.build()?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

fn with_shared_keys(mut join: Join, is_asof: bool) -> Result<LogicalPlan> {
    let keys = join.on.iter().filter_map(|(left, right)| left.try_as_col().zip(right.try_as_col()));
    let keys = Vec::from_iter(keys.map(|(left, right)| (left.clone(), right.clone())));
    if is_asof {
        mark_as_asof(&mut join)?;
    }
    let (columns, mut outputs) = (join.schema.columns(), Vec::new());
    for column in &columns {
        let Some((left, right)) = keys.iter().find(|(left, _)| left.name == column.name) else {
            outputs.push(column.clone().into());
            continue;
        };
        let own = (!is_added(column)).then(|| Expr::from(column.clone()));
        if column != left {
            outputs.extend(own);
            continue;
        }
        let namesakes = columns.iter().filter(|it| it.name == left.name && !is_added(it));
        let added = added_for(left);
        if let Some(rival) = namesakes.clone().find(|it| **it < added) {
            return plan_err!("give the table of {rival} an alias that starts with a letter");
        }
        let value = match join.join_type {
            JoinType::Right => right.clone().into(),
            JoinType::Full => coalesce(vec![left.clone().into(), right.clone().into()]),
            _ => Expr::from(left.clone()),
        };
        let shared = Some(value.alias_qualified(added.relation.clone(), &added.name));
        // Where it can, the bare name stays the left column, so that either may be grouped by.
        let pair = match join.join_type {
            JoinType::Right | JoinType::Full => [shared, own],
            _ if namesakes.clone().min() == Some(left) => [own, None],
            _ => [own, shared],
        };
        outputs.extend(pair.into_iter().flatten());
        // DataFusion takes columns for one only if they are all keys of one join.
        let group = namesakes.cloned().chain([added]).map(Expr::from);
        join.on.extend(group.map(|key| (key.clone(), key)));
    }
    LogicalPlanBuilder::from(LogicalPlan::Join(join)).project(outputs)?.build()
}

/// The last key of an ASOF JOIN is compared with `>=`.
fn mark_as_asof(join: &mut Join) -> Result<()> {
    let (Some((left, right)), None) = (join.on.pop(), &join.filter) else {
        return plan_err!("write this ASOF JOIN with ON: USING cannot compare its keys");
    };
    let equalities = join.on.drain(..).map(|(left, right)| left.eq(right));
    join.filter = Some(ASOF.call(vec![equalities.fold(left.gt_eq(right), Expr::and)]));
    Ok(())
}

/// Its table's name is the key's, in brackets, which sort before letters and digits.
fn added_for(key: &Column) -> Column {
    if is_added(key) {
        return key.clone();
    }
    let table = key.relation.as_ref().map_or("", TableReference::table);
    Column::new(Some(TableReference::bare(format!("({table})"))), &key.name)
}

fn is_added(column: &Column) -> bool {
    let table = column.relation.as_ref().map_or("", TableReference::table);
    table.starts_with('(') && table.ends_with(')')
}

/// Takes out the keys that were there only to resolve names.
pub(super) fn finish(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Join(mut join)
            if join.join_constraint == JoinConstraint::Using && has_both_sides(&join) =>
        {
            join.on.retain(|(left, right)| left != right);
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// The sides of any other may have one name, and so a true key that equals itself.
fn has_both_sides(join: &Join) -> bool {
    join.join_type == JoinType::Inner || join.join_type.is_outer()
}
