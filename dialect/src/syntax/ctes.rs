//! Gives WITH its SQL scope, and refuses the uses of it that DataFusion would answer wrongly.
//!
//! DataFusion does not let an inner WITH take an outer one's name. Under RECURSIVE it drops the
//! ORDER BY, LIMIT and WITH of any UNION. And it runs a query again at each use, which shows if the
//! query calls a volatile function.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, not_impl_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    Cte, Expr, Ident, Query, SetExpr, SetQuantifier, Statement, TableFactor, VisitorMut, With,
};

use super::function_kinds::bare;
use super::walk::{visit_relations, walk_mut};
use super::{Flow, alias_of, finished, flow, identifier, query_of};
use crate::walk::is_volatile;

#[derive(Default)]
pub(super) struct Ctes {
    in_scope: Vec<Definition>,
    /// The WITH of each query that is being visited, which is put back afterwards.
    withs: Vec<Option<With>>,
    /// How many expressions are around what is being visited.
    depth: usize,
    /// The planned names of those that would run more than once.
    repeated: HashSet<String>,
}

struct Definition {
    name: String,
    /// Unlike that of any other in scope.
    planned_name: String,
    uses: usize,
    /// The depth of a definition that is still being visited, and may name itself.
    open_at: Option<usize>,
}

impl Ctes {
    pub fn resolve(statement: &mut Statement) -> Result<Self> {
        let mut ctes = Self::default();
        finished(walk_mut(statement, &mut ctes))?;
        Ok(ctes)
    }

    pub fn check(&self, plan: &LogicalPlan) -> Result<()> {
        let search = plan.apply_with_subqueries(|node| match node {
            LogicalPlan::SubqueryAlias(cte)
                if self.repeated.contains(cte.alias.table()) && is_volatile(node) =>
            {
                not_impl_err!(
                    "{} calls a volatile function, such as random(), and is used more than once: store its rows in a table first",
                    cte.alias
                )
            }
            _ => Ok(TreeNodeRecursion::Continue),
        });
        search.map(drop)
    }

    /// `outer` of those in scope come from outside this WITH.
    fn define(&mut self, cte: &mut Cte, may_recur: bool, outer: usize) -> Flow {
        let name = identifier(cte.alias.name.clone());
        // A name that comes twice in one WITH is left for DataFusion to refuse.
        let planned_name = match self.in_scope[..outer].iter().any(|it| it.name == name) {
            true => format!("{name}#{outer}"),
            false => name.clone(),
        };
        if planned_name != name {
            cte.alias.name = Ident::with_quote('"', &planned_name);
        }
        let mut definition = Definition { name, planned_name, uses: 0, open_at: None };
        if may_recur {
            self.in_scope.push(Definition { open_at: Some(self.depth), ..definition });
            walk_mut(&mut cte.query, self)?;
            definition = self.in_scope.remove(self.in_scope.len() - 1);
            flow(self.settle_recursion(&mut cte.query, definition.uses > 0))?;
        } else {
            walk_mut(&mut cte.query, self)?;
        }
        self.in_scope.push(Definition { uses: 0, open_at: None, ..definition });
        ControlFlow::Continue(())
    }

    fn settle_recursion(&mut self, query: &mut Query, recurs: bool) -> Result<()> {
        use SetQuantifier::{AllByName, ByName, DistinctByName};
        let SetExpr::SetOperation { set_quantifier, right: step, .. } = &*query.body else {
            return Ok(());
        };
        if !recurs {
            // In brackets it is planned as any other query.
            *query = query_of(SetExpr::Query(Box::new(query.clone())));
            return Ok(());
        }
        if matches!(set_quantifier, AllByName | ByName | DistinctByName)
            || *query != query_of(SetExpr::clone(&query.body))
        {
            return not_impl_err!(
                "BY NAME, or a WITH, ORDER BY or LIMIT of its own, is not supported in a recursive query"
            );
        }
        let ControlFlow::<std::convert::Infallible>::Continue(()) = visit_relations(step, |name| {
            let name = bare(name);
            let outer = self.in_scope.iter().find(|it| Some(&it.planned_name) == name.as_ref());
            self.repeated.extend(outer.map(|it| it.planned_name.clone()));
            ControlFlow::Continue(())
        });
        Ok(())
    }
}

impl VisitorMut for Ctes {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        let (mut with, outer) = (query.with.take(), self.in_scope.len());
        if let Some(With { recursive, cte_tables, .. }) = &mut with {
            cte_tables.iter_mut().try_for_each(|cte| self.define(cte, *recursive, outer))?;
        }
        self.withs.push(with);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        query.with = self.withs.pop().flatten();
        let own = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        let ended = self.in_scope.drain(self.in_scope.len() - own..);
        self.repeated.extend(ended.filter(|it| it.uses > 1).map(|it| it.planned_name));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        let TableFactor::Table { name, alias, args: None, .. } = table else {
            return ControlFlow::Continue(());
        };
        let written = bare(name);
        let Some(cte) = self.in_scope.iter_mut().rfind(|it| Some(&it.name) == written.as_ref())
        else {
            return ControlFlow::Continue(());
        };
        if cte.open_at.is_some_and(|depth| depth < self.depth) {
            return flow(not_impl_err!(
                "naming a recursive query in a subquery of its own is not supported: join it in FROM"
            ));
        }
        cte.uses += 1;
        if cte.planned_name != cte.name {
            *name = Ident::with_quote('"', &cte.planned_name).into();
            alias.get_or_insert_with(|| alias_of(Ident::with_quote('"', &cte.name)));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, _: &mut Expr) -> Flow {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> Flow {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}
