//! VALUES: its types are left for `analysis` to choose, and its subqueries are taken out.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, Values};
use datafusion::sql::sqlparser::ast::{self, SetExpr, Statement, VisitorMut};

use super::calls::call;
use super::walk::walk_mut;
use crate::operation::{AS_WRITTEN, as_written};

/// The SQL planner casts values to a type of its choice, and anywhere in an INSERT to the table's.
/// That is right only for the INSERT's own rows.
pub(super) fn mark(statement: &mut Statement) {
    let skips = matches!(statement, Statement::Insert(insert)
        if insert.source.as_ref().is_some_and(|it| matches!(*it.body, SetExpr::Values(_))));
    let ControlFlow::Continue(()) = walk_mut(statement, &mut Marking { skips });
}

struct Marking {
    /// Whether the next query is the INSERT's own rows.
    skips: bool,
}

impl VisitorMut for Marking {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Infallible> {
        let mut bodies =
            Vec::from_iter((!std::mem::take(&mut self.skips)).then_some(&mut *query.body));
        while let Some(body) = bodies.pop() {
            match body {
                SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, right]),
                SetExpr::Values(values) => {
                    for value in values.rows.iter_mut().flat_map(|row| &mut row.content) {
                        *value = call(AS_WRITTEN.name, [value.clone()]);
                    }
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}

/// The client evaluates VALUES, and cannot read a table there. So VALUES that has a subquery or an
/// outer column becomes a union of its rows.
pub(super) fn unfold_subqueries(plan: LogicalPlan) -> Result<LogicalPlan> {
    let unfold = |node| match &node {
        LogicalPlan::Values(values) if has_subquery(values)? => union(values).map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    };
    plan.transform_up_with_subqueries(unfold).data()
}

fn has_subquery(values: &Values) -> Result<bool> {
    use Expr::{Exists, InSubquery, OuterReferenceColumn, ScalarSubquery, SetComparison};
    let is_subquery = |part: &Expr| {
        Ok(matches!(
            part,
            Exists(_)
                | InSubquery(_)
                | ScalarSubquery(_)
                | SetComparison(_)
                | OuterReferenceColumn(..)
        ))
    };
    let mut all = values.values.iter().flatten();
    all.try_fold(false, |found, value| Ok(found || value.exists(is_subquery)?))
}

fn union(Values { schema, values }: &Values) -> Result<LogicalPlan> {
    let select = |row: &Vec<Expr>| {
        let named = row
            .iter()
            .zip(schema.fields())
            .map(|(value, to)| as_written(value).unwrap_or(value).clone().alias(to.name()));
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
