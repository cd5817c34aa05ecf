//! Refuses a nesting of CASE that DataFusion would take exponential time over.
//!
//! It works out the type of a CASE by three passes over its results, and does so again for each
//! function or operator between two of them.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Statement, Visitor,
};

use super::function_kinds::bare;
use super::walk::walk;
use super::{Flow, finished, flow};

const MOST_LEVELS: usize = 6;

pub(super) fn check(statement: &Statement) -> Result<()> {
    finished(walk(statement, &mut Nesting::default()))
}

#[derive(Default)]
struct Nesting {
    /// The addresses of the results that are not choices themselves.
    computed: HashSet<*const Expr>,
    /// How many of those are around what is being visited.
    levels: usize,
}

impl Visitor for Nesting {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, part: &Expr) -> Flow {
        self.levels += usize::from(self.computed.contains(&(&raw const *part)));
        let Some(results) = results(part) else { return ControlFlow::Continue(()) };
        if self.levels > MOST_LEVELS {
            return flow(plan_err!(
                "CASE and coalesce nest to a limit of {MOST_LEVELS} inside the functions and operators of each other's results: compute some in a subquery"
            ));
        }
        let computed = results.into_iter().filter(|it| self::results(it).is_none());
        self.computed.extend(computed.map(std::ptr::from_ref));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, part: &Expr) -> Flow {
        self.levels -= usize::from(self.computed.remove(&(&raw const *part)));
        ControlFlow::Continue(())
    }
}

/// `None` unless it is planned as a CASE. `typing` deals with the first argument of `coalesce`.
fn results(part: &Expr) -> Option<Vec<&Expr>> {
    match part {
        Expr::Nested(inner) => results(inner).map(|_| Vec::new()),
        Expr::Case { conditions, else_result, .. } => {
            Some(conditions.iter().map(|it| &it.result).chain(else_result.as_deref()).collect())
        }
        Expr::Function(call) if let FunctionArguments::List(list) = &call.args => {
            bare(&call.name).filter(|it| ["coalesce", "ifnull", "nvl", "nvl2"].contains(&&**it))?;
            let values = list.args.iter().skip(1).filter_map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
                _ => None,
            });
            Some(values.collect())
        }
        _ => None,
    }
}
