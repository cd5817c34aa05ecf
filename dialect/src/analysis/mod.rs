//! Settles a plan's types, and gives each operator its meaning, before anything is optimised.

mod asof_joins;
mod calls;
mod column_types;
mod comparisons;
mod filtered_arguments;
mod fractions;
mod frames;
mod idle_sorts;
mod meanings;
mod repeated_rows;
mod table_functions;
mod typing;
mod volatile_calls;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

pub(crate) use asof_joins::ASOF;

use crate::{aggregates, interrupt, lowering, subqueries};

pub(crate) fn rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    vec![
        Arc::new(Rule("table_functions", table_functions::tell_apart)),
        Arc::new(Rule("calls", calls::bind)),
        Arc::new(Rule("fractions", fractions::keep)),
        Arc::new(Rule("idle_sorts", idle_sorts::drop)),
        // Before the rules that copy expressions.
        Arc::new(Rule("volatile_calls", volatile_calls::compute_once)),
        Arc::new(Rule("subquery_comparisons", subqueries::with_exists)),
        Arc::new(Rule("subqueries_with_no_row", subqueries::allow_null)),
        // It finds its arguments among the groups, so before either is rewritten.
        Arc::new(ResolveGroupingFunction::new()),
        Arc::new(Rule("hide_frames", frames::hide)),
        Arc::new(Rule("typing", typing::settle)),
        Arc::new(TypeCoercion::new()),
        Arc::new(Rule("settle_frames", frames::settle)),
        // From here on the operands of each operator have one type.
        Arc::new(Rule("meanings", meanings::assign)),
        Arc::new(Rule("filtered_arguments", filtered_arguments::guard)),
        Arc::new(Rule("zero_constants", lowering::zero_constants)),
        Arc::new(Rule("repeated_rows", repeated_rows::count)),
        Arc::new(Rule("asof_joins", asof_joins::bound)),
        Arc::new(Rule("frame_exclusions", aggregates::apply_exclusions)),
        // Last, since the others add operators to subqueries.
        Arc::new(Rule("unnest", subqueries::unnest)),
    ]
}

/// A named rewrite of the whole plan.
#[derive(Debug)]
struct Rule(&'static str, fn(LogicalPlan) -> Result<LogicalPlan>);

impl AnalyzerRule for Rule {
    fn name(&self) -> &str {
        self.0
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        interrupt::check().and_then(|()| self.1(plan))
    }
}
