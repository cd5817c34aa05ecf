//! An operator that passes rows on, and hides what DataFusion has inferred about their order.
//!
//! DataFusion skips a sort, or takes groups to be contiguous, where it believes that a column is
//! constant or in order. Those beliefs outlive an outer join's NULLs, are merged across a union's
//! branches, and give a join's rows the order of both its sides.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::equivalence::{EquivalenceClass, EquivalenceGroup};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{ExecutionPlan, PlanProperties};

use super::Plan;

/// Keeps its input's partitioning, and which columns equal each other.
#[derive(Debug)]
pub struct ForgetExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl ForgetExec {
    pub fn try_new(input: Plan) -> Result<Self> {
        let believed = &input.properties().eq_properties;
        let equal = believed.eq_group().iter().filter(|class| is_sound(class, believed));
        let mut kept = EquivalenceProperties::new(input.schema());
        kept.add_equivalence_group(EquivalenceGroup::new(equal.cloned()))?;
        let properties = PlanProperties::clone(input.properties()).with_eq_properties(kept);
        Ok(Self { input, properties: Arc::new(properties) })
    }

    /// `input` itself if there is nothing to hide.
    pub(super) fn over(input: Plan) -> Result<Plan> {
        let believed = &input.properties().eq_properties;
        let is_clean = believed.oeq_class().is_empty()
            && believed.eq_group().iter().all(|class| is_sound(class, believed));
        Ok(if is_clean { input } else { Arc::new(Self::try_new(input)?) })
    }

    /// Undoes [`Self::over`].
    pub(super) fn under(plan: &Plan) -> &Plan {
        plan.downcast_ref::<Self>().map_or(plan, |forget| &forget.input)
    }
}

/// Equal columns are still alike when a join pads them with NULLs. Constants and formulas are not.
fn is_sound(class: &EquivalenceClass, believed: &EquivalenceProperties) -> bool {
    class.iter().all(|member| member.is::<Column>() && believed.is_expr_constant(member).is_none())
}

impl ExecutionPlan for ForgetExec {
    operator!(|self| &self.properties, vec![&self.input]);

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::try_new(children.swap_remove(0))?))
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        Ok(FilterPushdownPropagation::if_all(result))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}

shown_as!(ForgetExec, |self| "ForgetExec");
