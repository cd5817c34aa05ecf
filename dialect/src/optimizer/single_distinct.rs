//! DataFusion's rewrite of DISTINCT in a call to a second grouping, with the types kept.
//!
//! It makes a sum of sums, which is wider than the sum. It also fails on a call whose two arguments
//! are the same.

use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::Rewritten;

pub(super) fn group(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let is_unary =
        |call: &Expr| matches!(call, Expr::AggregateFunction(call) if call.params.args.len() == 1);
    if !matches!(&plan, LogicalPlan::Aggregate(node) if node.aggr_expr.iter().all(is_unary)) {
        return Ok(Transformed::no(plan));
    }
    let wanted = plan.schema().clone();
    SingleDistinctToGroupBy::new().rewrite(plan, config)?.map_data(|plan| {
        let LogicalPlan::Projection(Projection { expr, input, schema, .. }) = plan else {
            return Ok(plan);
        };
        let columns = expr.into_iter().zip(schema.fields()).zip(wanted.iter());
        let columns = columns.map(|((value, given), (table, wanted))| {
            match given.data_type() == wanted.data_type() {
                true => value,
                false => cast(value.unalias(), wanted.data_type().clone())
                    .alias_qualified(table.cloned(), wanted.name()),
            }
        });
        Projection::try_new(columns.collect(), input).map(LogicalPlan::Projection)
    })
}
