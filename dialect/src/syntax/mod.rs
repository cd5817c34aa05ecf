//! From a parsed statement to a logical plan that says what was written.

mod aggregate_calls;
mod bare_names;
mod calls;
mod early_types;
mod expressions;
mod grammar;
mod shared_keys;
mod values;
mod vetting;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{Ident, Statement};

use bare_names::BareNames;
pub use early_types::TypeNames;
pub use grammar::Grammar;
pub use values::all_of;
pub use vetting::is_write;

/// Has `planner` plan `statement`, with corrections before and after.
pub async fn plan<Planned: Future<Output = Result<LogicalPlan>>>(
    mut statement: Box<Statement>,
    planner: impl FnOnce(Box<Statement>) -> Planned,
) -> Result<LogicalPlan> {
    vetting::vet(&mut statement)?;
    expressions::spell_out(&mut statement)?;
    values::mark(&mut statement);
    let bare_names = BareNames::of(&statement);
    shared_keys::bracket(&mut statement);
    aggregate_calls::prepare(&mut statement)?;
    calls::translate(&mut statement);

    let plan = planner(statement).await?;

    bare_names.check(&plan)?;
    let plan = shared_keys::finish(plan)?;
    values::unfold_subqueries(plan)
}

/// A name as SQL reads it: in lower case, unless it is in double quotes.
pub fn identifier(identifier: Ident) -> String {
    IdentNormalizer::default().normalize(identifier)
}

pub(crate) fn with_planners(mut session: SessionStateBuilder) -> SessionStateBuilder {
    session.relation_planners().get_or_insert_default().push(Arc::new(shared_keys::SharedKeys));
    session.expr_planners().get_or_insert_default().insert(0, Arc::new(calls::Calls));
    session.expr_planners().get_or_insert_default().push(Arc::new(aggregate_calls::AggregateCalls));
    session
        .expr_planners()
        .get_or_insert_default()
        .insert(0, Arc::new(early_types::RetypedArithmetic));
    session.with_type_planner(Arc::new(TypeNames))
}
