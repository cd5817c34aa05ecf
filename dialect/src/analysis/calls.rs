//! Makes a plan call the functions that will run it, and pattern operators call functions.
//!
//! DataFusion's planner builds its own functions for some syntax, such as `list[1]`, while the side
//! that runs a plan finds a function by its name.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Like, LogicalPlan, Operator, cast, lit,
};

use crate::functions;
use crate::walk::{has, rewrite_expressions};

/// Must run before type coercion.
pub(super) fn bind(plan: LogicalPlan) -> Result<LogicalPlan> {
    let matters = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => pattern_test(binary.op).is_some(),
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
            has(part, |it| matches!(it, Expr::Alias(_)))
        }
        _ => matches!(part, Expr::ScalarFunction(_) | Expr::Like(_)),
    };
    rewrite_expressions(plan, matters, |expression, schema| match expression {
        Expr::ScalarFunction(call) => function(call, schema).map(Transformed::yes),
        // `syntax::marks` named them.
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
            expression.map_children(|operand| Ok(operand.unalias_nested()))
        }
        Expr::Like(like) if like.case_insensitive => {
            Ok(Transformed::yes(ilike(like.negated, *like.expr, *like.pattern)))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => Ok(match pattern_test(op) {
            Some((test, is_negated)) => Transformed::yes(test(is_negated, *left, *right)),
            None => Transformed::no(Expr::BinaryExpr(BinaryExpr { left, op, right })),
        }),
        other => Ok(Transformed::no(other)),
    })
}

fn function(mut call: ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    call.func = functions::named(call.name()).unwrap_or(call.func);
    // The result's type must not come to depend on these places: see `functions::rounding`.
    if let ("round" | "trunc", [_, places]) = (call.func.name(), call.args.as_mut_slice())
        && !matches!(places, Expr::Literal(ScalarValue::Int64(_), _))
        && places.get_type(schema).ok() != Some(DataType::Int32)
    {
        *places = cast(std::mem::take(places), DataType::Int32);
    }
    Ok(Expr::ScalarFunction(call))
}

/// Of whether it is negated, the text, and the pattern.
type Test = fn(bool, Expr, Expr) -> Expr;

fn pattern_test(operator: Operator) -> Option<(Test, bool)> {
    use Operator::*;
    let test: Test = match operator {
        RegexMatch | RegexNotMatch => |not, text, pattern| regex(not, vec![text, pattern]),
        RegexIMatch | RegexNotIMatch => {
            |not, text, pattern| regex(not, vec![text, pattern, lit("i")])
        }
        ILikeMatch | NotILikeMatch => ilike,
        _ => return None,
    };
    Some((test, matches!(operator, RegexNotMatch | RegexNotIMatch | NotILikeMatch)))
}

fn regex(is_negated: bool, arguments: Vec<Expr>) -> Expr {
    let test = functions::call("has_match", arguments);
    if is_negated { Expr::Not(test.into()) } else { test }
}

/// Both engines compare in lower case. Arrow folds case, by which `ſ` is `s` and `İ` is not `i`.
fn ilike(is_negated: bool, text: Expr, pattern: Expr) -> Expr {
    let key = |it| Box::new(functions::call("ilike_key", vec![it]));
    Expr::Like(Like::new(is_negated, key(text), key(pattern), None, false))
}
