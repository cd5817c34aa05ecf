//! Answers questions about a SELECT's input, whose columns are known only while it is planned.
//!
//! A question is an operator that no statement can spell, between a value and a column's name.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Value};

use crate::walk::node_has;

/// In a constant's metadata, the column that it stands for.
const STANDS_FOR: &str = "input column";

#[derive(Clone, Copy, Debug)]
pub(super) enum Question {
    /// The input's column if there is one, and otherwise the value.
    Input,
    /// The same, for a sort. It cannot hold an output and an input of one name, so a constant stands
    /// in until [`bring_to_sorts`].
    InputForSort,
    /// The value, if the input has the column.
    Replacing,
}

impl Question {
    const ALL: [Self; 3] = [Self::Input, Self::InputForSort, Self::Replacing];

    fn operator(self) -> BinaryOperator {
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

#[derive(Debug)]
pub(super) struct InputColumns;

impl ExprPlanner for InputColumns {
    fn plan_binary_op(
        &self,
        asked: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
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
            (Question::Input, [input]) => Column::clone(input).into(),
            (Question::InputForSort, [input]) => stand_in(input, schema)?,
            _ => asked.left,
        }))
    }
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

/// Hands each sort the input columns that it needs, under other names.
pub(super) fn bring_to_sorts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let brought = plan.transform_up_with_subqueries(|node| {
        let (LogicalPlan::Sort(sort), true) =
            (&node, node_has(&node, |it| stood_for(it).is_some()))
        else {
            return Ok(Transformed::no(node));
        };
        let LogicalPlan::Projection(Projection { expr: outputs, input, schema, .. }) = &*sort.input
        else {
            return plan_err!("with DISTINCT, ORDER BY can name only what the select list gives");
        };
        let (mut outputs, mut sort) = (outputs.clone(), sort.clone());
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
