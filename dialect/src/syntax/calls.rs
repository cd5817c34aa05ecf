//! Turns the syntax that stands for a function into a call of ours: SIMILAR TO, ESCAPE, EXTRACT,
//! JSON's cast and arrows, and ANY or ALL of a list.

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr as Planned, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType as SqlType, Expr, Function, FunctionArg,
    FunctionArgumentList, FunctionArguments, Ident, Statement, UnaryOperator, Value,
};

use super::walk::visit_expressions_mut;
use crate::functions;

pub(super) fn translate(statement: &mut Statement) {
    let take = |operand: &mut Expr| std::mem::replace(operand, Expr::value(Value::Null));
    let _ = visit_expressions_mut(statement, |expression| {
        match expression {
            Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
                if let Some(escape) = escape_char.take() {
                    **pattern = call("like_escape", [take(pattern), Expr::Value(escape)]);
                }
            }
            Expr::SimilarTo { negated, expr, pattern, escape_char } => {
                let escape = escape_char.take().map(Expr::Value);
                let regex = call("similar_to_escape", [take(pattern)].into_iter().chain(escape));
                let test = call("regexp_like", [take(expr), regex]);
                *expression = if *negated { not(test) } else { test };
            }
            Expr::BinaryOp {
                left,
                op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow),
                right,
            } => {
                let name = if *op == BinaryOperator::Arrow {
                    "json_extract"
                } else {
                    "json_extract_string"
                };
                *expression = call(name, [take(left), take(right)]);
            }
            Expr::Cast {
                expr,
                data_type: SqlType::JSON,
                kind: CastKind::Cast | CastKind::DoubleColon,
                ..
            } => {
                *expression = call("as_json", [take(expr)]);
            }
            // DataFusion plans a list with no outer columns, and a row with no expressions.
            Expr::Array(list) if !list.elem.is_empty() => {
                *expression = call("make_array", std::mem::take(&mut list.elem))
            }
            Expr::BinaryOp { left, right, .. } => [left, right].into_iter().for_each(|it| row(it)),
            Expr::InList { expr, list, .. } => list.iter_mut().chain([&mut **expr]).for_each(row),
            Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => {
                *expression = call("bit_not", [take(expr)])
            }
            Expr::AnyOp { left, compare_op, right, .. }
                if !matches!(**right, Expr::Subquery(_)) =>
            {
                let operator = Expr::value(Value::SingleQuotedString(compare_op.to_string()));
                *expression = call("compare_any", [take(left), operator, take(right)]);
            }
            Expr::AllOp { left, compare_op, right } if !matches!(**right, Expr::Subquery(_)) => {
                let operator = Expr::value(Value::SingleQuotedString(opposite(compare_op)));
                *expression = not(call("compare_any", [take(left), operator, take(right)]));
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}

fn row(operand: &mut Expr) {
    if let Expr::Tuple(values) = operand {
        *operand = call("struct", std::mem::take(values));
    }
}

fn not(test: Expr) -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Not, expr: test.into() }
}

fn opposite(comparison: &BinaryOperator) -> String {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let pairs = [(Eq, NotEq), (NotEq, Eq), (Lt, GtEq), (GtEq, Lt), (Gt, LtEq), (LtEq, Gt)];
    let pair = pairs.iter().find(|(it, _)| it == comparison);
    pair.map_or(comparison, |(_, opposite)| opposite).to_string()
}

pub(super) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|it| FunctionArg::Unnamed(it.into())).collect();
    let list = FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() };
    Expr::Function(Function {
        name: vec![Ident::new(name)].into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(list),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Must come before DataFusion's planners, whose functions take and give other types.
#[derive(Debug)]
pub(super) struct Calls;

impl ExprPlanner for Calls {
    /// A bare NULL beside a list is a list, and not an item to add.
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if raw.op == BinaryOperator::StringConcat {
            match (raw.left.get_type(schema), raw.right.get_type(schema)) {
                (Ok(list @ DataType::List(_)), Ok(DataType::Null)) => {
                    raw.right = cast(raw.right, list)
                }
                (Ok(DataType::Null), Ok(list @ DataType::List(_))) => {
                    raw.left = cast(raw.left, list)
                }
                _ => {}
            }
        }
        Ok(PlannerResult::Original(raw))
    }

    fn plan_extract(&self, arguments: Vec<Planned>) -> Result<PlannerResult<Vec<Planned>>> {
        Ok(PlannerResult::Planned(functions::call("date_part", arguments)))
    }

    fn plan_substring(&self, arguments: Vec<Planned>) -> Result<PlannerResult<Vec<Planned>>> {
        Ok(PlannerResult::Planned(functions::call("substr", arguments)))
    }

    fn plan_overlay(&self, arguments: Vec<Planned>) -> Result<PlannerResult<Vec<Planned>>> {
        Ok(PlannerResult::Planned(functions::call("overlay", arguments)))
    }
}
