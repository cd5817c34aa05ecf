//! Tells scalar functions from aggregates before a statement is planned.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::execution::SessionStateDefaults;
use datafusion::sql::sqlparser::ast::{Expr, Function, ObjectName, Visit};

use super::identifier;
use super::walk::visit_expressions;

static SCALARS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let (stock, ours) = (SessionStateDefaults::default_scalar_functions(), crate::functions::all());
    let names = stock.iter().chain(&ours).flat_map(|it| names(it.name(), it.aliases()));
    // The planner knows these by name.
    names.chain(["make_map", "unnest", "unnest_outer"].map(String::from)).collect()
});

static AGGREGATES: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let (stock, ours) =
        (SessionStateDefaults::default_aggregate_functions(), crate::aggregates::all());
    stock.iter().chain(&ours).flat_map(|it| names(it.name(), it.aliases())).collect()
});

fn names(name: &str, aliases: &[String]) -> Vec<String> {
    [&[name.to_owned()], aliases].concat()
}

pub(super) fn is_scalar(call: &Function) -> bool {
    bare(&call.name).is_some_and(|name| SCALARS.contains(&name))
}

/// False for an aggregate that is used as a window function.
pub(super) fn is_aggregate(expression: &Expr) -> bool {
    let Expr::Function(call) = expression else { return false };
    call.over.is_none() && bare(&call.name).is_some_and(|name| AGGREGATES.contains(&name))
}

pub(super) fn has_aggregate(syntax: &impl Visit) -> bool {
    let search = visit_expressions(syntax, |part| match is_aggregate(part) {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    });
    search.is_break()
}

/// A name of one part, as SQL reads it.
pub(super) fn bare(name: &ObjectName) -> Option<String> {
    let [part] = name.0.as_slice() else { return None };
    part.as_ident().cloned().map(identifier)
}
