//! The optimiser's rules. They are listed here, so that an upgrade of DataFusion adds none unseen.

mod filter_pushdown;
mod join_keys;
mod logic;
mod simplify;
mod single_distinct;
mod unique_keys;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::ApplyOrder::{self, BottomUp, TopDown};
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_group_by_constant::EliminateGroupByConstant;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

pub(crate) use join_keys::finish as finish_join_keys;
#[cfg(feature = "sql")]
pub(crate) use unique_keys::forget as forget_unique_keys;
pub use unique_keys::prune_columns;

use crate::interrupt;

type Rewritten = Result<Transformed<LogicalPlan>>;

/// DataFusion's rules that read a struct's fields early are left out: they have mixed up columns.
pub(crate) fn rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(OptimizeUnions::new()),
        Arc::new(Rule("simplify", Some(BottomUp), simplify::simplify)),
        Arc::new(Rule("plain_groups", None, unique_keys::plain_groups)),
        Arc::new(Rule("narrow_joins", None, unique_keys::narrow_joins)),
        Arc::new(Rule("extract_join_keys", None, join_keys::extract)),
        Arc::new(EliminateFilter::new()),
        Arc::new(Rule("reorder_joins", None, join_keys::reorder)),
        Arc::new(EliminateLimit::new()),
        Arc::new(PropagateEmptyRelation::new()),
        Arc::new(EliminateOuterJoin::new()),
        // Before filters move, since they cannot pass a limit.
        Arc::new(PushDownLimit::new()),
        Arc::new(Rule("filter_pushdown", Some(TopDown), filter_pushdown::push)),
        Arc::new(Rule("single_distinct", Some(TopDown), single_distinct::group)),
        Arc::new(EliminateGroupByConstant::new()),
        Arc::new(CommonSubexprEliminate::new()),
        Arc::new(Rule("prune_columns", None, unique_keys::prune)),
    ]
}

/// A named rewrite of each node, in the order that is given, or else of the whole plan.
#[derive(Debug)]
struct Rule(&'static str, Option<ApplyOrder>, fn(LogicalPlan, &dyn OptimizerConfig) -> Rewritten);

impl OptimizerRule for Rule {
    fn name(&self) -> &str {
        self.0
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.1
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        interrupt::check().and_then(|()| self.2(plan, config))
    }
}
