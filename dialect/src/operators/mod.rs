//! SQL's operators and casts as functions, where DataFusion's own would wrap, cut or misorder.
//!
//! `analysis::meanings` puts them in the place of DataFusion's, once types are settled.

pub(crate) mod arithmetic;
pub(crate) mod calendar;
pub(crate) mod ordering;
pub(crate) mod time_zone;

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, ScalarUDF, binary_expr, cast};

use crate::casts;
use crate::operation::{AS_WRITTEN, NULLABLE, OR_ELSE, Operation};

pub(crate) fn all() -> Vec<Arc<ScalarUDF>> {
    let own = [
        &arithmetic::NEGATE,
        &ordering::INTERVAL_KEY,
        &ordering::NANOSECONDS,
        &ordering::COMPARE_NESTED,
        &ordering::LEAST_INTERVAL,
        &ordering::GREATEST_INTERVAL,
        &time_zone::AT_TIME_ZONE,
        &casts::CAST,
        &casts::TRY_CAST,
        &casts::TO_NUMERIC,
        &AS_WRITTEN,
        &NULLABLE,
        &OR_ELSE,
    ];
    own.into_iter()
        .chain(arithmetic::ALL.iter().map(|(_, it)| *it))
        .map(Operation::function)
        .collect()
}

/// For showing a plan: the operator or the cast that a call stands for. It must not be run.
pub fn as_syntax(part: Expr) -> Transformed<Expr> {
    let Expr::ScalarFunction(call) = &part else { return Transformed::no(part) };
    let is = |operation: &Operation| call.name() == operation.name;
    let operator = arithmetic::ALL.iter().find(|(_, it)| is(it));
    Transformed::yes(match (&call.args[..], operator) {
        ([left, right], Some((operator, _))) => binary_expr(left.clone(), *operator, right.clone()),
        ([value], _) if is(&arithmetic::NEGATE) => -value.clone(),
        ([value, Expr::Literal(model, _)], _) if is(&casts::CAST) => {
            cast(value.clone(), model.data_type())
        }
        _ => return Transformed::no(part),
    })
}
