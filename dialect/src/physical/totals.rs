//! Answers COUNT, MIN and MAX from statistics only where those are a table's own.
//!
//! DataFusion takes them to be exact after casts, filters and joins too, so that the least of some
//! numbers as text is the text of the least (apache/datafusion#25227, #25861, #25863).

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::ProjectionExec;

use super::Plan;

pub(super) fn from_statistics(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let answer = |node: Plan| {
        let last = node.downcast_ref::<AggregateExec>();
        let last = last.filter(|it| *it.mode() == AggregateMode::Final);
        match last.and_then(|it| it.input().downcast_ref()).is_some_and(reads_stored_columns) {
            true => AggregateStatistics::new().optimize(node, config).map(Transformed::yes),
            false => Ok(Transformed::no(node)),
        }
    };
    plan.transform_up(answer).data()
}

fn reads_stored_columns(aggregate: &AggregateExec) -> bool {
    let mut arguments = aggregate.aggr_expr().iter().flat_map(|call| call.expressions());
    arguments.all(|it| it.is::<Column>() || it.is::<Literal>()) && is_table(aggregate.input())
}

fn is_table(plan: &Plan) -> bool {
    match plan.downcast_ref::<ProjectionExec>() {
        Some(projection) => {
            projection.expr().iter().all(|it| it.expr.is::<Column>())
                && is_table(projection.input())
        }
        None => plan.children().is_empty(),
    }
}
