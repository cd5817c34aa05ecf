//! Heads each output with what was typed, and lets several have one heading.
//!
//! DataFusion wants a SELECT's names to differ. So a repeated one is planned with a number after it,
//! which is taken off again if it reaches the statement's result.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{Column, Result, TableReference};
use datafusion::logical_expr::{Expr as Planned, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, OrderBy, Query, Select, SelectItem, SetExpr, Statement, TableFactor, VisitorMut,
};

use super::identifier;
use super::input_columns::{Question, ask};
use super::output_names::{column_name, names_any};
use super::walk::walk_mut;

#[derive(Default)]
pub(super) struct Headings {
    /// Each numbered name, and the heading that it stands for.
    numbered: HashMap<String, String>,
    /// The ORDER BY of each SELECT that is yet to be visited, by its address.
    orders: HashMap<usize, OrderBy>,
}

impl Headings {
    /// Must come before any step that rewrites an expression.
    pub fn give(statement: &mut Statement) -> Self {
        let mut headings = Self::default();
        let ControlFlow::Continue(()) = walk_mut(statement, &mut headings);
        headings
    }

    pub fn restore(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let columns = plan.schema().columns();
        if !columns.iter().any(|it| self.numbered.contains_key(&it.name)) {
            return Ok(plan);
        }
        let restored = columns.into_iter().enumerate().map(|(position, column): (_, Column)| {
            let heading = self.numbered.get(&column.name).unwrap_or(&column.name).clone();
            Planned::from(column)
                .alias_qualified(Some(TableReference::bare(format!("#{position}"))), heading)
        });
        LogicalPlanBuilder::from(plan).project(restored)?.build()
    }

    /// The statement with its outermost aliases numbered, if a `*` beside them may have their names.
    /// Those that another clause uses are left, since it could mean either.
    pub fn apart_from_stars(&mut self, statement: &Statement) -> Option<Box<Statement>> {
        let Statement::Query(query) = statement else { return None };
        let select = query.body.as_select().filter(|_| query.pipe_operators.is_empty())?;
        let has_alias = |it: &SelectItem| matches!(it, SelectItem::ExprWithAlias { .. });
        if stars(select).is_empty() || !select.projection.iter().any(has_alias) {
            return None;
        }
        let mut apart = select.clone();
        for item in &mut apart.projection {
            let SelectItem::ExprWithAlias { alias, .. } = item else { continue };
            let heading = identifier(alias.clone());
            let names = HashSet::from([heading.clone()]);
            let is_used = names_any(&query.order_by, &names)
                || names_any(&select.distinct, &names)
                || names_any(&select.group_by, &names)
                || names_any(&select.having, &names)
                || names_any(&select.qualify, &names);
            if !is_used && !self.numbered.contains_key(&heading) {
                *alias = Ident::with_quote('"', self.number(heading));
            }
        }
        let query = Query { body: SetExpr::Select(apart.into()).into(), ..Query::clone(query) };
        Some(Statement::Query(query.into()).into())
    }

    fn number(&mut self, heading: String) -> String {
        let name = format!("{heading}#{}", self.numbered.len() + 1);
        self.numbered.insert(name.clone(), heading);
        name
    }
}

impl VisitorMut for Headings {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        if let (SetExpr::Select(select), Some(order)) = (&*query.body, &query.order_by) {
            self.orders.insert((&raw const **select).addr(), order.clone());
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let (order, stars) = (self.orders.remove(&(&raw const *select).addr()), stars(select));
        let mut seen = Vec::<(String, Expr, bool)>::new();
        for item in &mut select.projection {
            let (expr, heading, is_column) = match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    (expr, identifier(alias.clone()), false)
                }
                SelectItem::UnnamedExpr(expr) => match column_name(bare(expr)) {
                    Some(name) => (expr, name, true),
                    // It may stand for several columns.
                    None if is_unnest(expr) => continue,
                    None => {
                        let text = expr.to_string();
                        (expr, text, false)
                    }
                },
                _ => continue,
            };
            let names = HashSet::from([heading.clone()]);
            let is_used = || {
                names_any(&order, &names)
                    || names_any(&select.group_by, &names)
                    || names_any(&select.having, &names)
                    || names_any(&select.qualify, &names)
            };
            // If another clause could mean either, DataFusion is left to refuse it.
            let mut namesakes = seen.iter().filter(|(name, ..)| *name == heading);
            let is_repeated =
                namesakes.any(|(_, other, is_one_too)| match is_column && *is_one_too {
                    true => !are_of_two_tables(expr, other),
                    false => other == expr || !is_used(),
                });
            seen.push((heading.clone(), expr.clone(), is_column));
            let name = match (is_repeated, is_column) {
                (true, _) => self.number(heading),
                (false, false) => heading,
                (false, true) => {
                    let kept = stars.iter().filter(|(_, left_out)| !left_out.contains(&heading));
                    let tables = Vec::from_iter(kept.map(|(table, _)| table.as_str()));
                    if !tables.is_empty() {
                        let question = format!("{}\0{}", self.number(heading), tables.join("\0"));
                        ask(expr, Question::BesideStars, question);
                    }
                    continue;
                }
            };
            if !matches!(item, SelectItem::ExprWithAlias { alias, .. } if identifier(alias.clone()) == name)
            {
                let expr = seen.last().map(|(_, expr, _)| expr.clone()).expect("it was just added");
                *item = SelectItem::ExprWithAlias { expr, alias: Ident::with_quote('"', name) };
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::Pivot { aggregate_functions: calls, .. } = table
            && calls.len() > 1
        {
            for call in calls {
                call.alias.get_or_insert_with(|| Ident::with_quote('"', call.expr.to_string()));
            }
        }
        ControlFlow::Continue(())
    }
}

fn bare(value: &Expr) -> &Expr {
    if let Expr::Nested(inner) = value { bare(inner) } else { value }
}

fn is_unnest(value: &Expr) -> bool {
    matches!(value, Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("unnest"))
}

/// Such columns can share a name in DataFusion too.
fn are_of_two_tables(one: &Expr, other: &Expr) -> bool {
    let [one, other] = [one, other].map(|value| match value {
        Expr::CompoundIdentifier(parts) => parts.iter().rev().nth(1).cloned().map(identifier),
        _ => None,
    });
    one.zip(other).is_some_and(|(one, other)| one != other)
}

/// For each `*`, its table or an empty name, and the columns that it leaves out or replaces.
fn stars(select: &Select) -> Vec<(String, HashSet<String>)> {
    let star = |item: &SelectItem| {
        let (table, options) = match item {
            SelectItem::Wildcard(options) => (String::new(), options),
            SelectItem::QualifiedWildcard(table, options) => {
                (super::parse_name(table.to_string().trim_end_matches(".*")), options)
            }
            _ => return None,
        };
        let left_out = [
            options.opt_exclude.as_ref().map(ToString::to_string),
            options.opt_except.as_ref().map(ToString::to_string),
        ];
        let words = left_out.iter().flatten().flat_map(|it| it.split([' ', ',', '(', ')', '.']));
        Some((table, words.map(super::parse_name).collect()))
    };
    select.projection.iter().filter_map(star).collect()
}
