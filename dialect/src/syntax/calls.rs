//! Turns the syntax that stands for a function into a call of ours: SIMILAR TO, ESCAPE, EXTRACT.

use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::logical_expr::Expr as Planned;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgumentList, FunctionArguments, Ident, Statement,
    UnaryOperator, Value, visit_expressions_mut,
};

use crate::functions;

pub(super) fn translate_patterns(statement: &mut Statement) {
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
                *expression = match negated {
                    true => Expr::UnaryOp { op: UnaryOperator::Not, expr: test.into() },
                    false => test,
                };
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}

fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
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
    fn plan_extract(&self, arguments: Vec<Planned>) -> Result<PlannerResult<Vec<Planned>>> {
        Ok(PlannerResult::Planned(functions::call("date_part", arguments)))
    }
}
