//! The functions that are short for an expression. `macros.sql` lists them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Statement,
};

use super::function_kinds::{bare, has_aggregate, is_aggregate, is_scalar};
use super::walk::visit_expressions_mut;
use super::{expression, finished, flow, size};

/// A body that uses a parameter twice doubles it, and calls can nest.
const MOST_PARTS: usize = 20_000;

/// The parameters, and the body.
type Definition = (Vec<&'static str>, Expr);

/// By name and number of arguments.
static BODIES: LazyLock<HashMap<(&str, usize), Definition>> = LazyLock::new(|| {
    let lines =
        include_str!("macros.sql").lines().filter(|it| !it.is_empty() && !it.starts_with("--"));
    let definitions = lines.flat_map(|line| {
        let (head, body) = line.split_once(") AS ").expect("a macro has a body");
        let (names, parameters) = head.split_once('(').expect("a macro has parameters");
        let parameters = Vec::from_iter(parameters.split(", ").filter(|it| !it.is_empty()));
        names.split(", ").map(move |name| {
            let body = expression(&body.replace("$name", name)).expect("a macro's body is SQL");
            ((name, parameters.len()), (parameters.clone(), body))
        })
    });
    definitions.collect()
});

/// The names of the macros.
pub fn macro_names() -> impl Iterator<Item = &'static str> {
    BODIES.keys().map(|(name, _)| *name)
}

pub(super) fn expand(statement: &mut Statement) -> Result<()> {
    finished(visit_expressions_mut(statement, |part| {
        let is_known = is_aggregate(part);
        let Expr::Function(call) = part else { return ControlFlow::Continue(()) };
        let name = bare(&call.name).filter(|name| macro_names().any(|it| it == name));
        match name.map(|name| (expanded(&name, call), name)) {
            Some((Some(body), _)) if size(&body) <= MOST_PARTS => *part = body,
            Some((Some(_), name)) => {
                return flow(plan_err!("{name} is given too large an expression"));
            }
            Some((None, name)) if !is_known && !is_scalar(call) && call.over.is_none() => {
                let forms = BODIES.iter().filter(|((own, _), _)| *own == name);
                let mut forms =
                    Vec::from_iter(forms.map(|(_, (it, _))| format!("({})", it.join(", "))));
                forms.sort();
                return flow(plan_err!("{name} takes {}", forms.join(" or ")));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }))
}

/// `None` if the call fits no macro.
fn expanded(name: &str, call: &Function) -> Option<Expr> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let (parameters, body) = BODIES.iter().find(|(key, _)| **key == (name, list.args.len()))?.1;
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    let arguments = arguments.collect::<Option<Vec<_>>>()?;
    let picks_rows = call.filter.is_some()
        || call.null_treatment.is_some()
        || !call.within_group.is_empty()
        || list.duplicate_treatment.is_some()
        || !list.clauses.is_empty();
    if picks_rows && !is_aggregate(body)
        || call.over.is_some() && !has_aggregate(body)
        || call.parameters != FunctionArguments::None
    {
        return None;
    }
    let mut body = body.clone();
    let ControlFlow::<Infallible>::Continue(()) = visit_expressions_mut(&mut body, |part| {
        let takes_clauses = is_aggregate(part);
        match part {
            Expr::Identifier(name) => {
                let position = parameters.iter().position(|it| *it == name.value);
                position.into_iter().for_each(|it| *part = arguments[it].clone());
            }
            Expr::Function(own) if takes_clauses => {
                let (name, mut args) = (own.name.clone(), own.args.clone());
                if let FunctionArguments::List(own) = &mut args {
                    (own.duplicate_treatment, own.clauses) =
                        (list.duplicate_treatment, list.clauses.clone());
                }
                *own = Function { name, args, ..call.clone() };
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    Some(body)
}
