//! Keeps DataFusion's physical filter pushdown off the columns that it would get wrong.
//!
//! Physical columns have no qualifiers, and DataFusion 55 moves a filter down by its columns' names.
//! Above a join that gives both `a.x` and `b.x`, a filter on one can land on the other
//! (apache/datafusion#25259). It would also compute a volatile column again, order lists and structs
//! unlike a top-k (#25999), and keep a filter from one round of a recursion for the next (#26669).

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, FilterDescription, FilterPushdownPhase,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;

use crate::Plan;

#[derive(Debug)]
pub(super) struct Guarded(pub FilterPushdown);

impl PhysicalOptimizerRule for Guarded {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))? {
            return Ok(plan);
        }
        let fence = |input: Plan| {
            let mut open = unambiguous_columns(input.as_ref());
            open.retain(|&column| can_be_tested_below(input.as_ref(), column));
            Ok(match open.len() == input.schema().fields().len() {
                true => Transformed::no(input),
                false => Transformed::yes(Arc::new(Fence { input, open }) as _),
            })
        };
        let unfence = |node: Plan| {
            let input = node.downcast_ref::<Fence>().map(|fence| fence.input.clone());
            Ok(input.map_or(Transformed::no(node), Transformed::yes))
        };
        self.0.optimize(plan.transform_up(fence).data()?, config)?.transform_up(unfence).data()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

fn can_be_tested_below(node: &dyn ExecutionPlan, column: usize) -> bool {
    if node.schema().field(column).data_type().is_nested() {
        false
    } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let value = &projection.expr()[column].expr;
        // With several, a filter would double at each projection of a chain.
        !is_volatile(value) && columns_in(value) <= 1
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        // A cast has the name of its operand.
        aggregate.group_expr().expr().get(column).is_none_or(|(key, _)| key.is::<Column>())
    } else {
        true
    }
}

fn columns_in(value: &Arc<dyn PhysicalExpr>) -> usize {
    usize::from(value.is::<Column>()) + value.children().into_iter().map(columns_in).sum::<usize>()
}

/// The node's output columns whose names mean one thing in it and in each of its inputs.
fn unambiguous_columns(node: &dyn ExecutionPlan) -> HashSet<usize> {
    let output = node.schema();
    let inputs: Vec<_> = node.children().iter().map(|input| input.schema()).collect();
    let mut repeated = repeated_names(std::slice::from_ref(&output));
    // A semi-join also copies a filter on its key to the side that it does not output.
    let is_semi_join = node
        .downcast_ref::<HashJoinExec>()
        .is_some_and(|join| matches!(join.join_type(), JoinType::LeftSemi | JoinType::RightSemi));
    repeated.extend(inputs.chunks(if is_semi_join { 2 } else { 1 }).flat_map(repeated_names));
    (0..output.fields().len())
        .filter(|&index| !repeated.contains(output.field(index).name()))
        .collect()
}

fn repeated_names(schemas: &[SchemaRef]) -> HashSet<&String> {
    let mut seen = HashSet::new();
    let names = schemas.iter().flat_map(|schema| schema.fields()).map(|field| field.name());
    names.filter(|name| !seen.insert(*name)).collect()
}

/// Lets through only filters on the `open` columns. It exists only while the rule runs.
#[derive(Debug)]
struct Fence {
    input: Plan,
    open: HashSet<usize>,
}

impl ExecutionPlan for Fence {
    operator!(|self| self.input.properties(), vec![&self.input]);

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let child = ChildFilterDescription::from_child_with_allowed_indices(
            &filters,
            self.open.clone(),
            &self.input,
        )?;
        Ok(FilterDescription::new().with_child(child))
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), open: self.open.clone() }))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a fence was left in the plan")
    }
}

shown_as!(Fence, |self| "Fence");
