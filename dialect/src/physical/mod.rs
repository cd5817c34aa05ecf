//! The settings and physical rules of whichever side runs a plan.

mod check;
mod each_node;
mod exchanges;
mod failures;
mod forget;
mod limits;
mod pushdown;
mod sorts;
mod totals;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::ensure_coop::EnsureCooperative;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::pushdown_sort::PushdownSort;
use datafusion::physical_optimizer::update_aggr_exprs::OptimizeAggregateOrder;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::projection::remove_unnecessary_projections;
use datafusion::prelude::SessionConfig;

use crate::Plan;

pub use each_node::EachNode;
pub use failures::can_fail;
pub use forget::ForgetExec;

/// The settings that a statement's meaning depends on.
pub fn config() -> SessionConfig {
    let mut config = SessionConfig::new();
    let options = config.options_mut();
    options.sql_parser.parse_float_as_decimal = true;
    // A LIMIT or an aggregate outside may depend on a subquery's order.
    options.sql_parser.enable_subquery_sort_elimination = false;
    // For the sake of one MIN or MAX, it skips rows that another aggregate needs.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    config
}

pub type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// With DataFusion's choice of each join's sides and mode. `adapt_joins` then sees each node.
pub fn rules(adapt_joins: fn(Plan) -> Result<Transformed<Plan>>) -> Vec<PhysicalRule> {
    rules_with(vec![Arc::new(JoinSelection::new()), Arc::new(EachNode("adapt_joins", adapt_joins))])
}

/// DataFusion's rules that move a limit into an aggregate, a window or an exchange are left out:
/// each has lost rows, and they speed up few queries.
///
/// `joins` are of the side that runs the plan. They must give each join its mode, and run before the
/// plan has its exchanges.
pub fn rules_with(joins: Vec<PhysicalRule>) -> Vec<PhysicalRule> {
    let totals: PhysicalRule =
        Arc::new(WholePlan("totals_from_statistics", totals::from_statistics));
    let rest: Vec<PhysicalRule> = vec![
        Arc::new(pushdown::Guarded(FilterPushdown::new())),
        // Before the exchanges, whose choice also goes by order.
        Arc::new(EachNode("forget_orders", sorts::forget_below)),
        Arc::new(WholePlan("exchanges", exchanges::add)),
        Arc::new(EachNode("sorts", sorts::add)),
        Arc::new(CombinePartialFinalAggregate::new()),
        Arc::new(OptimizeAggregateOrder::new()),
        Arc::new(WholePlan("projections", push_projections)),
        Arc::new(EachNode("limits", limits::stop_early)),
        Arc::new(PushdownSort::new()),
        Arc::new(EnsureCooperative::new()),
        // The filters that joins and top-k make as they run. They hold on to the final operators.
        Arc::new(pushdown::Guarded(FilterPushdown::new_post_optimization())),
        Arc::new(EachNode("check", check::inputs)),
    ];
    [vec![totals], joins, rest].concat()
}

/// DataFusion's own rule would also take parts of a join's condition out of the CASE that guards them.
fn push_projections(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    // A merge join would lose the columns that only its filter reads, and a filter that has a
    // projection of its own would take its outputs for its inputs.
    let stops = |input: &Plan| {
        input.is::<SortMergeJoinExec>()
            || input.downcast_ref::<FilterExec>().is_some_and(|it| it.projection().is_some())
    };
    let push = |node: Plan| match node.children().into_iter().any(stops) {
        true => Ok(Transformed::no(node)),
        false => remove_unnecessary_projections(node),
    };
    let once = |plan: Plan| plan.transform_down(push).data();
    // A projection that has moved can leave another free to.
    once(once(plan)?)
}

fn partitions(plan: &Plan) -> usize {
    plan.output_partitioning().partition_count()
}

/// A named rewrite of the whole plan.
#[derive(Debug)]
pub struct WholePlan(pub &'static str, pub fn(Plan, &ConfigOptions) -> Result<Plan>);

impl PhysicalOptimizerRule for WholePlan {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.1(plan, config)
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        false
    }
}
