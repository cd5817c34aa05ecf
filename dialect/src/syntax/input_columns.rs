//! Answers questions about a SELECT's input, whose columns are known only while it is planned.
//!
//! A question is an operator that no statement can spell, between a value and a column's name.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::utils::find_out_reference_exprs;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Query, Value, VisitMut, VisitorMut};

use super::identifier;
use super::shared_keys::shared_key;
use super::walk::walk_mut;
use crate::walk::{has, is_volatile, node_has};

/// In a constant's metadata, the column that it stands for.
const STANDS_FOR: &str = "input column";

#[derive(Clone, Copy, Debug)]
pub(super) enum Question {
    /// The input's column if there is one, and otherwise the value.
    Input,
    /// The same, for a sort. It cannot hold an output and an input of one name, so a constant stands
    /// in until [`bring_to_sorts`].
    InputForSort,
    /// As the last, for a value that names its table.
    QualifiedForSort,
    /// The value, if the input has the column.
    Replacing,
    /// The value, under the name.
    Named,
    /// The column, which takes the name if a `*` has it too. After the name come the tables of those.
    BesideStars,
    /// The key that all columns of the name make, if the joins merge them. See [`shared_key`].
    SharedKey,
    /// Between a name and an item with that alias: the column if there is one, and otherwise the item.
    Reused,
}

impl Question {
    const ALL: [Self; 7] = [
        Self::Input,
        Self::InputForSort,
        Self::QualifiedForSort,
        Self::Replacing,
        Self::Named,
        Self::BesideStars,
        Self::SharedKey,
    ];

    pub fn operator(self) -> BinaryOperator {
        BinaryOperator::Custom(format!("{self:?}"))
    }
}

pub(super) fn ask(value: &mut ast::Expr, question: Question, name: String) {
    *value = ast::Expr::BinaryOp {
        left: Box::new(std::mem::replace(value, ast::Expr::value(Value::Null))),
        op: question.operator(),
        right: Box::new(ast::Expr::value(Value::SingleQuotedString(name))),
    };
}

/// Visits the names that stand without a table, outside any subquery.
pub(super) fn each_bare_name(
    syntax: &mut impl VisitMut,
    visit: impl FnMut(String, &mut ast::Expr),
) {
    struct Names<F> {
        visit: F,
        subqueries: usize,
    }
    impl<F: FnMut(String, &mut ast::Expr)> VisitorMut for Names<F> {
        type Break = Infallible;

        fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.subqueries += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
            self.subqueries -= 1;
            ControlFlow::Continue(())
        }

        fn post_visit_expr(&mut self, part: &mut ast::Expr) -> ControlFlow<Infallible> {
            if let (ast::Expr::Identifier(name), 0) = (&*part, self.subqueries) {
                (self.visit)(identifier(name.clone()), part);
            }
            ControlFlow::Continue(())
        }
    }
    let ControlFlow::Continue(()) = walk_mut(syntax, &mut Names { visit, subqueries: 0 });
}

#[derive(Debug)]
pub(super) struct InputColumns;

impl ExprPlanner for InputColumns {
    fn plan_binary_op(
        &self,
        asked: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        crate::interrupt::check()?;
        if matches!(&asked.op, BinaryOperator::Custom(_)) && asked.op == Question::Reused.operator()
        {
            return reused(asked.left, asked.right, schema).map(PlannerResult::Planned);
        }
        let name = asked.right.as_literal().and_then(|name| name.try_as_str().flatten());
        let question =
            name.and_then(|_| Question::ALL.into_iter().find(|it| it.operator() == asked.op));
        let Some((question, name)) = question.zip(name) else {
            return Ok(PlannerResult::Original(asked));
        };
        let columns = schema.columns_with_unqualified_name(name);
        // An output has no table.
        let inputs = Vec::from_iter(columns.iter().filter(|column| column.relation.is_some()));
        Ok(PlannerResult::Planned(match (question, inputs.as_slice()) {
            (Question::Replacing, _) if columns.is_empty() => {
                return plan_err!("* has no column {name} to replace");
            }
            (Question::Named, _) => asked.left.alias(name),
            (Question::BesideStars, _) => beside_stars(asked.left, name, schema),
            (Question::SharedKey, _) => shared_key(name, schema).map_or(asked.left, Expr::from),
            (Question::Input, [input]) => Column::clone(input).into(),
            (Question::InputForSort, [input]) => stand_in(input, schema)?,
            (Question::QualifiedForSort, _)
                if let Some(input) =
                    inputs.iter().find(|it| asked.left.try_as_col() == Some(it)) =>
            {
                stand_in(input, schema)?
            }
            _ => asked.left,
        }))
    }
}

fn reused(name: Expr, item: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_unknown = |it: &Column| !schema.has_column_with_unqualified_name(&it.name);
    let draws = |part: &Expr| match part {
        Expr::ScalarSubquery(rows) => is_volatile(&rows.subquery),
        Expr::Exists(test) => is_volatile(&test.subquery.subquery),
        Expr::InSubquery(test) => is_volatile(&test.subquery.subquery),
        other => other.is_volatile_node(),
    };
    match name.try_as_col().filter(|it| is_unknown(it)) {
        None => Ok(name),
        Some(name) if has(&item, draws) => {
            plan_err!("{name} calls a volatile function, so it can be used only outside its SELECT")
        }
        Some(_) => Ok(item),
    }
}

fn beside_stars(value: Expr, question: &str, schema: &DFSchema) -> Expr {
    let (name, tables) = question.split_once('\0').unwrap_or_default();
    let is_in_one = |column: &Column| {
        let own = column.relation.as_ref().map(|it| it.table());
        schema.has_column(column) && tables.split('\0').any(|it| it.is_empty() || Some(it) == own)
    };
    if value.try_as_col().is_some_and(is_in_one) { value.alias(name) } else { value }
}

fn stand_in(column: &Column, schema: &DFSchema) -> Result<Expr> {
    let null = ScalarValue::try_from(Expr::from(column.clone()).get_type(schema)?)?;
    let metadata = BTreeMap::from([(STANDS_FOR.to_owned(), column.quoted_flat_name())]);
    Ok(Expr::Literal(null, Some(metadata.into())))
}

fn stood_for(part: &Expr) -> Option<&String> {
    let Expr::Literal(_, Some(metadata)) = part else { return None };
    metadata.inner().get(STANDS_FOR)
}

/// The columns of a SELECT's input that its outputs lack, and that its sort's subqueries name.
fn lacked_by_subqueries(sort: &LogicalPlan, outputs: &LogicalPlan) -> Result<Vec<Expr>> {
    let (LogicalPlan::Projection(outputs), mut lacked) = (outputs, Vec::new()) else {
        return Ok(Vec::new());
    };
    sort.apply_subqueries(|subquery| {
        subquery.apply_with_subqueries(|node| {
            for reference in node.expressions().iter().flat_map(find_out_reference_exprs) {
                if let Expr::OuterReferenceColumn(_, column) = reference
                    && outputs.input.schema().has_column(&column)
                    && !outputs.schema.has_column(&column)
                    && !lacked.contains(&Expr::from(column.clone()))
                {
                    lacked.push(column.into());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(lacked)
}

/// Hands each sort the input columns that it needs.
pub(super) fn bring_to_sorts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let brought = plan.transform_up_with_subqueries(|node| {
        let LogicalPlan::Sort(sort) = &node else { return Ok(Transformed::no(node)) };
        let for_subqueries = lacked_by_subqueries(&node, &sort.input)?;
        if for_subqueries.is_empty() && !node_has(&node, |it| stood_for(it).is_some()) {
            return Ok(Transformed::no(node));
        }
        let LogicalPlan::Projection(Projection { expr: outputs, input, schema, .. }) = &*sort.input
        else {
            return plan_err!("with DISTINCT, ORDER BY can name only what the select list gives");
        };
        let (mut outputs, mut sort) = ([outputs.clone(), for_subqueries].concat(), sort.clone());
        for key in &mut sort.expr {
            let replaced = key.expr.clone().transform_up(|part| {
                let Some(column) = stood_for(&part) else { return Ok(Transformed::no(part)) };
                let name = format!("#input{}", outputs.len());
                outputs.push(Expr::from(Column::from_qualified_name(column)).alias(&name));
                Ok(Transformed::yes(Column::from_name(name).into()))
            });
            key.expr = replaced.data()?;
        }
        sort.input =
            Arc::new(LogicalPlan::Projection(Projection::try_new(outputs, input.clone())?));
        let sorted = LogicalPlanBuilder::from(LogicalPlan::Sort(sort));
        sorted.project(schema.iter().map(Expr::from))?.build().map(Transformed::yes)
    });
    brought.data()
}
