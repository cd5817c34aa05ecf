//! Puts `operators` and `casts` in the place of DataFusion's arithmetic and casts, the casts that
//! coercion added among them.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast, lit};

use crate::casts::{self, CAST, TRY_CAST};
use crate::operators::arithmetic::{self, NEGATE};
use crate::types::{Family, is_in_nanoseconds};
use crate::walk::rewrite_and_retype;

pub(super) fn assign(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_and_retype(plan, expression, Ok)
}

fn expression(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(Transformed::yes(match expression {
        Expr::BinaryExpr(binary) => match arithmetic::of(binary.op) {
            Some(operation) => operation.call(vec![*binary.left, *binary.right]),
            None => return Ok(Transformed::no(Expr::BinaryExpr(binary))),
        },
        Expr::Negative(operand) => NEGATE.call(vec![*operand]),
        Expr::Cast(Cast { ref expr, ref field })
        | Expr::TryCast(TryCast { ref expr, ref field }) => {
            let (from, to) = (expr.get_type(schema)?, field.data_type());
            let must_fit = matches!(expression, Expr::Cast(_));
            casts::check(&from, to)?;
            // Arrow does not check a date for overflow when it makes nanoseconds of it.
            let may_overflow = is_in_nanoseconds(to) && !is_in_nanoseconds(&from);
            if casts::is_native(&from, to) && !may_overflow {
                return Ok(Transformed::no(expression));
            }
            match expr.as_literal() {
                // A mistyped constant is an error even if there are no rows.
                Some(text) if must_fit && Family::of(&from) == Family::Text => {
                    lit(casts::constant(text, to)?)
                }
                _ => {
                    let operation = if must_fit { &CAST } else { &TRY_CAST };
                    operation.call(vec![Expr::clone(expr), lit(ScalarValue::try_from(to)?)])
                }
            }
        }
        other => return Ok(Transformed::no(other)),
    }))
}
