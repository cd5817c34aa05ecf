//! What VeilQL adds to DataFusion's SQL or corrects in it, so that a statement gives PostgreSQL's or
//! DuckDB's answer, or an error. Nothing here knows of keys, hosts or stored tables.
//!
//! A statement goes through these phases. Each has one ordered list, in its `mod.rs`.
//!
//! 1. `syntax` parses it, refuses what DataFusion would ignore, and has it planned.
//! 2. `analysis` settles types, gives each operator its meaning, and makes joins of `subqueries`.
//! 3. `optimizer` is those of DataFusion's rules that keep the rows, and ours in place of the rest.
//! 4. `lowering` adapts the optimised plan to how DataFusion's operators work.
//! 5. `physical` is the rules and settings of whichever side runs the plan.
//!
//! `operators` and `casts` stand in for DataFusion's arithmetic and conversions, by the rules in
//! `types`. `functions` and `aggregates` replace DataFusion's of the same names. Each file in
//! `tests/sql` also runs on stock DataFusion, and must fail there, so an upgrade shows what can be
//! deleted.

#![forbid(unsafe_code)]

#[macro_use]
mod macros;

mod aggregates;
mod analysis;
mod casts;
mod functions;
pub mod interrupt;
mod lowering;
mod operation;
mod operators;
mod optimizer;
mod physical;
#[cfg(feature = "sql")]
pub mod plaintext;
mod subqueries;
#[cfg(feature = "sql")]
pub mod syntax;
pub mod types;
pub mod walk;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;

pub use casts::{cast, one_nan};
pub use operators::as_syntax;
pub use optimizer::prune_columns;
pub use physical::{
    EachNode, ForgetExec, PhysicalRule, WholePlan, can_fail, config, rules as physical_rules,
    rules_with as physical_rules_with,
};

pub type Plan = Arc<dyn ExecutionPlan>;

/// A session that can run a plan which [`optimize`] gave. `config` must start from [`config`].
pub fn running_session(config: SessionConfig) -> SessionState {
    with_functions(builder(config).build())
}

/// A session that can also plan. `config` must start from [`config`].
#[cfg(feature = "sql")]
pub fn planning_session(config: SessionConfig) -> SessionState {
    with_functions(syntax::with_planners(builder(config)).build())
}

/// Adds the functions that a plan may name, in place of DataFusion's of the same names.
pub fn register_functions(registry: &mut dyn FunctionRegistry) -> Result<()> {
    use subqueries::{ONLY_ROW, ROW, WITH_TIES, WITHIN_LIMIT};
    let of_rules = [&analysis::ASOF, &lowering::CHAIN, &ONLY_ROW, &ROW, &WITH_TIES, &WITHIN_LIMIT];
    let scalars =
        [operators::all(), functions::all(), of_rules.map(|it| it.function()).into()].concat();
    scalars.into_iter().try_for_each(|it| registry.register_udf(it).map(drop))?;
    aggregates::all().into_iter().try_for_each(|it| registry.register_udaf(it).map(drop))?;
    aggregates::windows().into_iter().try_for_each(|it| registry.register_udwf(it).map(drop))
}

/// Settles the types of a plan that is as the SQL planner left it.
pub fn analyze(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})
}

/// Makes a plan that [`analyze`] gave ready to run.
pub fn optimize(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    lowering::lower(state.optimizer().optimize(plan, state, |_, _| {})?)
}

fn builder(config: SessionConfig) -> SessionStateBuilder {
    SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_analyzer_rules(analysis::rules())
        .with_optimizer_rules(optimizer::rules())
        .with_physical_optimizer_rules(physical::rules(|node| Ok(Transformed::no(node))))
}

fn with_functions(mut state: SessionState) -> SessionState {
    register_functions(&mut state).expect("a session takes any function");
    for (name, function) in functions::table_functions() {
        state.register_udtf(name, function);
    }
    state
}
