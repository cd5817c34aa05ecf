//! Refuses a name that DataFusion would take from the outer query by mistake.
//!
//! It looks there whenever a subquery has not just one column of that name. So
//! `id IN (SELECT id FROM a, b)` would compare each `id` with itself.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::utils::find_out_reference_exprs;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, Select, Statement, TableFactor, Visitor};

use super::identifier;
use super::walk::walk;

/// The names that stand without a table in inner SELECTs of several tables. A plan no longer shows
/// how a name was written.
#[derive(Default)]
pub(super) struct BareNames {
    names: HashSet<String>,
    /// For each SELECT being visited, whether it has several tables.
    selects: Vec<bool>,
}

impl BareNames {
    pub fn of(statement: &Statement) -> Self {
        let mut found = Self::default();
        let ControlFlow::Continue(()) = walk(statement, &mut found);
        found
    }

    pub fn check(&self, plan: &LogicalPlan) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expression| {
                for reference in find_out_reference_exprs(expression) {
                    if let Expr::OuterReferenceColumn(_, column) = reference
                        && self.names.contains(&column.name)
                        && columns_named(&column.name, node) > 1
                    {
                        let name = column.name;
                        return plan_err!(
                            "several tables of a subquery have a column {name}: say which, as in t.{name}"
                        );
                    }
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
        .map(drop)
    }
}

fn columns_named(name: &str, node: &LogicalPlan) -> usize {
    node.inputs().iter().map(|input| input.schema().fields_with_unqualified_name(name).len()).sum()
}

impl Visitor for BareNames {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Infallible> {
        self.selects.push(match select.from.as_slice() {
            [] => false,
            [one] => {
                !one.joins.is_empty() || matches!(one.relation, TableFactor::NestedJoin { .. })
            }
            _ => true,
        });
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &Select) -> ControlFlow<Infallible> {
        self.selects.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &ast::Expr) -> ControlFlow<Infallible> {
        if let (ast::Expr::Identifier(name), [_, .., true]) = (expression, self.selects.as_slice())
        {
            self.names.insert(identifier(name.clone()));
        }
        ControlFlow::Continue(())
    }
}
