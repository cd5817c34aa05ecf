//! The client evaluates VALUES, and cannot read a table there. So VALUES that has a subquery
//! becomes a union of its rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, Values};

pub(super) fn unfold_subqueries(plan: LogicalPlan) -> Result<LogicalPlan> {
    let unfold = |node| match &node {
        LogicalPlan::Values(values) if has_subquery(values)? => union(values).map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    };
    plan.transform_up_with_subqueries(unfold).data()
}

fn has_subquery(values: &Values) -> Result<bool> {
    use Expr::{Exists, InSubquery, ScalarSubquery, SetComparison};
    let is_subquery = |part: &Expr| {
        Ok(matches!(part, Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_)))
    };
    let mut all = values.values.iter().flatten();
    all.try_fold(false, |found, value| Ok(found || value.exists(is_subquery)?))
}

fn union(Values { schema, values }: &Values) -> Result<LogicalPlan> {
    let select = |row: &Vec<Expr>| {
        let named =
            row.iter().zip(schema.fields()).map(|(value, to)| value.clone().alias(to.name()));
        LogicalPlanBuilder::empty(true).project(named)?.build().map(Arc::new)
    };
    all_of(values.iter().map(select).collect::<Result<_>>()?)
}

/// The rows of one plan or more.
pub fn all_of(plans: Vec<Arc<LogicalPlan>>) -> Result<LogicalPlan> {
    match plans.as_slice() {
        [only] => Ok(LogicalPlan::clone(only)),
        _ => Union::try_new_with_loose_types(plans).map(LogicalPlan::Union),
    }
}
