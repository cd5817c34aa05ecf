//! Keeps what DataFusion's planner knows of one query from shaping another.
//!
//! It casts every VALUES inside an INSERT to the types of the INSERT's columns. It gives the right
//! side of a set operation the left side's names, which that side's ORDER BY then finds. And it
//! trusts a subquery's keys to be unique, so that it adds to a GROUP BY and narrows a window's frame.

use std::ops::ControlFlow;

use arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, DataFusionError, Result};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Subquery};
use datafusion::sql::sqlparser::ast::{
    Ident, Query, SetExpr, Statement, TableAliasColumnDef, TableFactor, Values, VisitorMut,
};

use super::marks::ROWS;
use super::walk::walk_mut;
use super::{Flow, alias_of, finished, flow, query, query_of};
use crate::optimizer::forget_unique_keys;

/// Makes a table in FROM, for [`Subqueries`], of each query that needs shielding.
pub(super) fn shield(statement: &mut Statement) -> Result<()> {
    let is_insert = matches!(statement, Statement::Insert(_));
    finished(walk_mut(statement, &mut Shielding { is_insert, depth: 0 }))
}

struct Shielding {
    is_insert: bool,
    /// How many queries are around what is being visited.
    depth: usize,
}

impl Shielding {
    fn operand(&self, body: &mut SetExpr, follows_another: bool) -> Result<()> {
        match body {
            SetExpr::SetOperation { left, right, .. } => {
                self.operand(left, follows_another)?;
                self.operand(right, true)
            }
            SetExpr::Values(_) if self.is_insert => into_table(body),
            SetExpr::Query(query) if follows_another && query.order_by.is_some() => {
                into_table(body)
            }
            SetExpr::Query(query) if follows_another => self.operand(&mut query.body, true),
            _ => Ok(()),
        }
    }
}

impl VisitorMut for Shielding {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> Flow {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        self.depth -= 1;
        match (&*query.body, self.depth) {
            (SetExpr::Values(_), 0) => ControlFlow::Continue(()),
            _ => flow(self.operand(&mut query.body, false)),
        }
    }
}

pub(super) fn into_table(body: &mut SetExpr) -> Result<()> {
    let rows = std::mem::replace(body, *query("SELECT * FROM t")?.body);
    if let SetExpr::Select(all) = body {
        let subquery = Box::new(query_of(rows));
        all.from[0].relation =
            TableFactor::Derived { lateral: false, subquery, alias: None, sample: None };
    }
    Ok(())
}

/// Plans each subquery, view and WITH query in FROM.
#[derive(Debug)]
pub(super) struct Subqueries;

impl RelationPlanner for Subqueries {
    fn plan_relation(
        &self,
        mut table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (TableFactor::Derived { alias, .. } | TableFactor::Table { alias, args: None, .. }) =
            &mut table
        else {
            return Ok(RelationPlanning::Original(Box::new(table)));
        };
        // DataFusion offers this planner the table again. No statement can spell this alias.
        let seen = Some(alias_of(Ident::new("")));
        if *alias == seen {
            *alias = None;
            return Ok(RelationPlanning::Original(Box::new(table)));
        }
        let mut alias = std::mem::replace(alias, seen);
        let is_lateral = matches!(table, TableFactor::Derived { lateral: true, .. });
        let mut plan = match only_values(&table) {
            Some(values) => untyped(values, context)?,
            None => forget_unique_keys(context.plan(table)?)?.data,
        };
        // DataFusion would not mark one whose outer columns are all in subqueries of its own.
        if is_lateral && plan.all_out_ref_exprs().is_empty() {
            let (subquery, spans) = (plan.into(), Default::default());
            plan =
                LogicalPlan::Subquery(Subquery { subquery, outer_ref_columns: Vec::new(), spans });
        }
        // An alias may name only the first columns.
        if let Some(alias) =
            alias.as_mut().filter(|it| !it.columns.is_empty() && it.name.value != ROWS)
        {
            let rest = plan.schema().fields().iter().skip(alias.columns.len());
            let named = |it: &FieldRef| TableAliasColumnDef {
                name: Ident::with_quote('"', it.name()),
                data_type: None,
            };
            alias.columns.extend(rest.map(named));
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

fn only_values(table: &TableFactor) -> Option<&Values> {
    let TableFactor::Derived { subquery, .. } = table else { return None };
    let SetExpr::Values(values) = &*subquery.body else { return None };
    let is_bare = subquery.with.is_none()
        && subquery.order_by.is_none()
        && subquery.limit_clause.is_none()
        && subquery.pipe_operators.is_empty();
    is_bare.then_some(values)
}

fn untyped(values: &Values, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let no_columns = DFSchema::empty();
    let rows = values.rows.iter().map(|row| {
        row.content.iter().map(|value| context.sql_to_expr(value.clone(), &no_columns)).collect()
    });
    LogicalPlanBuilder::values(rows.collect::<Result<_>>()?)?.build()
}
