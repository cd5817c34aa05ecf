//! From a parsed statement to a logical plan that says what was written.

mod aggregate_calls;
mod bare_names;
mod calls;
mod ctes;
mod early_types;
mod expressions;
mod function_kinds;
mod grammar;
mod headings;
mod input_columns;
mod macros;
mod marks;
mod named_windows;
mod names;
mod nesting;
mod output_names;
mod parameters;
mod pivots;
mod respelling;
mod reused_aliases;
mod shared_keys;
mod shorthands;
mod subquery_scope;
mod tables;
mod values;
mod vetting;
mod walk;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, SetExpr, Statement, TableAlias};
use datafusion::sql::sqlparser::parser::Parser;

use bare_names::BareNames;
use ctes::Ctes;
use early_types::TypeNames;
pub use grammar::Grammar;
use headings::Headings;
pub use macros::macro_names;
pub use names::{CONSTRAINTS, did_you_mean, identifier, parse_name, quoted, sql_type};
pub use parameters::{ParameterTypes, inferred_parameters, parameter_position};
pub use pivots::{list_pivot_values, pivot_values_query};
pub use respelling::{ALL_COLUMNS, respell};
pub use values::all_of;
pub use vetting::is_write;
use walk::visit_expressions;
pub use walk::{walk, walk_mut};

/// Has DataFusion plan `statement`, with corrections before and after.
pub async fn plan(
    state: &SessionState,
    mut statement: Box<Statement>,
    parameters: ParameterTypes,
) -> Result<LogicalPlan> {
    let mut headings = Headings::give(&mut statement);
    macros::expand(&mut statement)?;
    nesting::check(&statement)?;
    vetting::vet(&mut statement)?;
    expressions::spell_out(&mut statement)?;
    values::mark(&mut statement);
    shorthands::write_out(&mut statement)?;
    named_windows::write_out(&mut statement)?;
    let ctes = Ctes::resolve(&mut statement)?;
    output_names::keep_apart(&mut statement);
    subquery_scope::shield(&mut statement)?;
    let bare_names = BareNames::of(&statement);
    shared_keys::bracket(&mut statement);
    aggregate_calls::prepare(&mut statement)?;
    marks::add(&mut statement)?;
    reused_aliases::write_out(&mut statement);
    calls::translate(&mut statement);

    let other_spelling = headings.apart_from_stars(&statement);
    let plan = match (parameters.clone().plan(state, statement).await, other_spelling) {
        (Err(error), Some(other)) => parameters.plan(state, other).await.map_err(|_| error)?,
        (plan, _) => plan?,
    };

    bare_names.check(&plan)?;
    ctes.check(&plan)?;
    let plan = input_columns::bring_to_sorts(plan)?;
    let plan = shared_keys::finish(plan)?;
    headings.restore(values::unfold_subqueries(plan)?)
}

pub(crate) fn with_planners(mut session: SessionStateBuilder) -> SessionStateBuilder {
    session.relation_planners().get_or_insert_default().push(Arc::new(tables::Tables));
    session.relation_planners().get_or_insert_default().push(Arc::new(subquery_scope::Subqueries));
    session.expr_planners().get_or_insert_default().push(Arc::new(input_columns::InputColumns));
    session.relation_planners().get_or_insert_default().push(Arc::new(shared_keys::SharedKeys));
    session.expr_planners().get_or_insert_default().insert(0, Arc::new(calls::Calls));
    session.expr_planners().get_or_insert_default().push(Arc::new(aggregate_calls::AggregateCalls));
    session
        .expr_planners()
        .get_or_insert_default()
        .insert(0, Arc::new(early_types::RetypedArithmetic));
    session.with_type_planner(Arc::new(TypeNames))
}

/// How a visit to a statement's parts goes on, or fails.
type Flow<T = ()> = ControlFlow<DataFusionError, T>;

fn flow<T>(outcome: Result<T>) -> Flow<T> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn finished(visit: Flow) -> Result<()> {
    visit.break_value().map_or(Ok(()), Err)
}

/// Of SQL that a step has written.
fn query(sql: &str) -> Result<Query> {
    Ok(*Parser::new(&Grammar::default()).try_with_sql(sql)?.parse_query()?)
}

fn expression(sql: &str) -> Result<Expr> {
    Ok(Parser::new(&Grammar::default()).try_with_sql(sql)?.parse_expr()?)
}

/// How many parts an expression has.
fn size(expression: &Expr) -> usize {
    let mut parts = 0;
    let _ = visit_expressions(expression, |_| {
        parts += 1;
        ControlFlow::<()>::Continue(())
    });
    parts
}

fn alias_of(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

/// A query with no clauses of its own.
fn query_of(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}
