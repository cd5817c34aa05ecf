//! Joins one subquery to the rows that it names.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality, Result, ScalarValue};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Distinct, Expr, Join, JoinConstraint, JoinType, Limit, LogicalPlan, LogicalPlanBuilder, lit,
    when,
};

use super::lift::Lifted;
use super::{Names, as_total, column, columns, extend, filter, project};

pub(super) struct DependentJoin<'a> {
    pub names: &'a mut Names,
    /// The outer rows, or more.
    pub source: &'a LogicalPlan,
    /// The columns of `source` that the subquery names. Any others are of a query further out, and
    /// count as constants until its turn comes.
    pub outer: Vec<Column>,
}

/// Outer rows, each beside its rows of the subquery.
pub(super) struct Paired {
    pub rows: LogicalPlan,
    /// The subquery's columns.
    values: Vec<Expr>,
    /// Whether the subquery has a row here, if that can be false or NULL.
    present: Option<Expr>,
}

impl Paired {
    /// NULL where the subquery has no row.
    pub fn values(&self) -> Result<Vec<Expr>> {
        self.values.iter().map(|value| self.if_present(value.clone())).collect()
    }

    fn if_present(&self, value: Expr) -> Result<Expr> {
        self.present.clone().map_or(Ok(value.clone()), |present| when(present, value).end())
    }

    /// Rewrites an expression over the subquery's columns, which `schema` names.
    fn substituted(&self, value: Expr, schema: &DFSchema) -> Result<Expr> {
        let substituted = value.unalias().transform_up(|part| match &part {
            Expr::Column(it) => {
                Ok(Transformed::yes(self.values[schema.index_of_column(it)?].clone()))
            }
            _ => Ok(Transformed::no(part)),
        });
        substituted.data()
    }
}

impl<'a> DependentJoin<'a> {
    pub fn new(names: &'a mut Names, source: &'a LogicalPlan, subquery: &LogicalPlan) -> Self {
        let mut outer = Vec::new();
        for reference in subquery.all_out_ref_exprs() {
            outer.extend(resolve(&reference, source.schema()).filter(|it| !outer.contains(it)));
        }
        Self { names, source, outer }
    }

    /// Among `outer`.
    pub fn position(&self, part: &Expr) -> Option<usize> {
        let column = resolve(part, self.source.schema())?;
        self.outer.iter().position(|it| *it == column)
    }

    /// Keeps those of `rows` for which the subquery has a row, or those for which it has none.
    pub fn keep(
        &mut self,
        rows: LogicalPlan,
        subquery: &LogicalPlan,
        has_row: bool,
    ) -> Result<LogicalPlan> {
        let subquery = for_existence(subquery);
        if is_computed(subquery) {
            let (rows, test) = self.exists(rows, subquery)?;
            return filter(rows, [if has_row { test } else { !test }]);
        }
        let kind = if has_row { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let lifted = self.lift(subquery, false)?;
        Ok(self.join_lifted(rows, None, lifted, &DFSchema::empty(), kind)?.rows)
    }

    /// `rows` with more columns, and whether the subquery has a row for each.
    pub fn exists(
        &mut self,
        rows: LogicalPlan,
        subquery: &LogicalPlan,
    ) -> Result<(LogicalPlan, Expr)> {
        let subquery = for_existence(subquery);
        if is_computed(subquery) {
            let Paired { rows, present, .. } = self.pair(rows, subquery, JoinType::Left)?;
            return Ok((rows, present.map_or(lit(true), Expr::is_true)));
        }
        let lifted = self.lift(subquery, false)?;
        let rows =
            self.join_lifted(rows, None, lifted, &DFSchema::empty(), JoinType::LeftMark)?.rows;
        let mark = columns(rows.schema()).pop().unwrap_or_default();
        Ok((rows, mark))
    }

    /// An inner join, or a left one. The subquery's last steps are taken after it, where they can read
    /// the outer row.
    pub fn pair(
        &mut self,
        rows: LogicalPlan,
        subquery: &LogicalPlan,
        kind: JoinType,
    ) -> Result<Paired> {
        match subquery {
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_) | LogicalPlan::Sort(_) => {
                self.pair(rows, subquery.inputs()[0], kind)
            }
            LogicalPlan::Projection(node) => {
                let below = self.pair_in_columns(rows, &node.input, kind)?;
                let value = |it: &Expr| {
                    self.resolved(below.substituted(it.clone(), node.input.schema())?, None)
                };
                let values = node.expr.iter().map(value).collect::<Result<_>>()?;
                Ok(Paired { values, ..below })
            }
            LogicalPlan::Filter(node) if is_computed(subquery) => {
                let below = self.pair_in_columns(rows, &node.input, kind)?;
                let test = below.substituted(node.predicate.clone(), node.input.schema())?;
                let (test, name) =
                    (below.if_present(self.resolved(test, None)?)?, self.names.fresh());
                Ok(match kind {
                    JoinType::Inner => Paired { rows: filter(below.rows, [test])?, ..below },
                    _ => {
                        let rows = extend(below.rows, [test.alias(&name)])?;
                        Paired { rows, present: Some(column(&name)), ..below }
                    }
                })
            }
            LogicalPlan::EmptyRelation(_) if is_computed(subquery) => {
                Ok(Paired { rows, values: Vec::new(), present: None })
            }
            _ if as_total(subquery).is_some() => {
                let (rows, values) = self.join_total(rows, None, subquery)?;
                Ok(Paired { rows, values, present: None })
            }
            _ => {
                let lifted = self.lift(subquery, false)?;
                self.join_lifted(rows, None, lifted, subquery.schema(), kind)
            }
        }
    }

    /// Each value is computed once, however often it is then read.
    fn pair_in_columns(
        &mut self,
        rows: LogicalPlan,
        subquery: &LogicalPlan,
        kind: JoinType,
    ) -> Result<Paired> {
        let (mut paired, mut computed) = (self.pair(rows, subquery, kind)?, Vec::new());
        for position in 0..paired.values.len() {
            if paired.values[position].try_as_col().is_none() {
                let name = self.names.fresh();
                let value = std::mem::replace(&mut paired.values[position], column(&name));
                computed.push(paired.if_present(value)?.alias(name));
            }
        }
        let rows = if computed.is_empty() { paired.rows } else { extend(paired.rows, computed)? };
        Ok(Paired { rows, ..paired })
    }

    /// Where no input matches, an aggregate has its value for no rows, such as a count of 0.
    pub fn join_total(
        &mut self,
        rows: LogicalPlan,
        keys: Option<&[String]>,
        total: &LogicalPlan,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let Some(node) = as_total(total) else { return Ok((rows, Vec::new())) };
        let lifted = self.aggregate(total, node)?;
        let Paired { rows, values, .. } =
            self.join_lifted(rows, keys, lifted, &node.schema, JoinType::Left)?;
        let result = |((value, call), field): ((Expr, &Expr), &arrow::datatypes::FieldRef)| {
            let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
                return Ok(value);
            };
            let empty = match call.func.name() {
                "approx_distinct" => ScalarValue::new_zero(field.data_type())?,
                _ => call.func.default_value(field.data_type())?,
            };
            if empty.is_null() { Ok(value) } else { or_else(value, lit(empty)) }
        };
        let results = values.into_iter().zip(&node.aggr_expr).zip(node.schema.fields());
        Ok((rows, results.map(result).collect::<Result<_>>()?))
    }

    /// The `outputs` take new names, since `rows` may have columns of theirs.
    fn join_lifted(
        &mut self,
        rows: LogicalPlan,
        keys: Option<&[String]>,
        lifted: Lifted,
        outputs: &DFSchema,
        kind: JoinType,
    ) -> Result<Paired> {
        let (on, mut all) = (self.conditions(&lifted, keys)?, lifted.carried());
        let (alias, mut values) = (self.names.fresh(), Vec::new());
        for value in columns(outputs).into_iter().chain([lit(true)]) {
            let name = self.names.fresh();
            values.push(Expr::from(Column::new(Some(alias.as_str()), &name)));
            all.push(value.alias(name));
        }
        let side = LogicalPlanBuilder::from(project(lifted.rows, all)?).alias(alias)?.build()?;
        let present = values.pop().filter(|_| kind == JoinType::Left);
        Ok(Paired { rows: joined(rows, side, kind, on)?, values, present })
    }
}

/// The column of `schema` that an outer reference names.
pub(super) fn resolve(part: &Expr, schema: &DFSchema) -> Option<Column> {
    let Expr::OuterReferenceColumn(_, column) = part else { return None };
    schema.maybe_index_of_column(column).map(|position| schema.qualified_field(position).into())
}

/// Whether the plan computes at most one row, from an aggregate or from nothing.
fn is_computed(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{EmptyRelation, Filter, Projection, Sort, Subquery, SubqueryAlias};
    match plan {
        Filter(_) | Projection(_) | Sort(_) | Subquery(_) | SubqueryAlias(_) => {
            is_computed(plan.inputs()[0])
        }
        EmptyRelation(it) => it.produce_one_row && it.schema.fields().is_empty(),
        other => as_total(other).is_some(),
    }
}

pub(super) fn has_at_most_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Limit(limit) if matches!(count(&limit.fetch), Some(0 | 1)) => true,
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            has_at_most_one_row(plan.inputs()[0])
        }
        other => is_computed(other),
    }
}

/// Leaves out what cannot change whether there is a row.
fn for_existence(rows: &LogicalPlan) -> &LogicalPlan {
    use LogicalPlan::{Projection, Sort, SubqueryAlias};
    match rows {
        Projection(_) | Sort(_) | SubqueryAlias(_) | LogicalPlan::Distinct(Distinct::All(_)) => {
            for_existence(rows.inputs()[0])
        }
        LogicalPlan::Limit(Limit { skip: None, fetch, input }) if count(fetch) >= Some(1) => {
            for_existence(input)
        }
        _ => rows,
    }
}

fn count(limit: &Option<Box<Expr>>) -> Option<i64> {
    match limit.as_deref()?.as_literal()? {
        ScalarValue::Int64(rows) => *rows,
        _ => None,
    }
}

pub(super) fn or_else(value: Expr, otherwise: Expr) -> Result<Expr> {
    when(value.clone().is_not_null(), value).otherwise(otherwise)
}

pub(super) fn joined(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    on: Vec<Expr>,
) -> Result<LogicalPlan> {
    let on = qualified(on, [&left, &right])?.or((kind != JoinType::Inner).then(|| lit(true)));
    let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
    Join::try_new(left, right, Vec::new(), on, kind, JoinConstraint::On, nulls, false)
        .map(LogicalPlan::Join)
}

/// All of `conditions`, with each column under the name of its table.
pub(super) fn qualified(conditions: Vec<Expr>, sides: [&LogicalPlan; 2]) -> Result<Option<Expr>> {
    let qualify = |part: Expr| {
        let find =
            |it| sides.iter().find_map(|side| side.schema().qualified_field_from_column(it).ok());
        let found = part.try_as_col().and_then(find).map(Expr::from);
        Ok(found.map_or(Transformed::no(part), Transformed::yes))
    };
    conjunction(conditions).map(|all| all.transform_up(qualify).data()).transpose()
}
