//! Lets a SELECT's later items, and its WHERE, use an item's alias, as in DuckDB. A column with that
//! name comes first.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Query, Select, SelectItem, Statement, VisitMut, VisitorMut,
};

use super::input_columns::Question;
use super::{identifier, size};

/// Each use copies the item, so a chain of them could grow without bound. A larger one has no alias.
const MOST_PARTS: usize = 500;

pub(super) fn write_out(statement: &mut Statement) {
    let ControlFlow::Continue(()) = statement.visit(&mut Selects);
}

struct Selects;

impl VisitorMut for Selects {
    type Break = Infallible;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let mut uses = Uses::default();
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, alias } = item {
                expr.visit(&mut uses)?;
                if size(expr) <= MOST_PARTS {
                    uses.items.entry(identifier(alias.clone())).or_insert_with(|| expr.clone());
                }
            }
        }
        select.selection.visit(&mut uses)
    }
}

#[derive(Default)]
struct Uses {
    items: HashMap<String, Expr>,
    /// How many subqueries are around what is being visited.
    depth: usize,
}

impl VisitorMut for Uses {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, part: &mut Expr) -> ControlFlow<Infallible> {
        if let (Expr::Identifier(name), 0) = (&*part, self.depth)
            && let Some(item) = self.items.get(&identifier(name.clone()))
        {
            let (left, right) = (part.clone().into(), item.clone().into());
            *part = Expr::BinaryOp { left, op: Question::Reused.operator(), right };
        }
        ControlFlow::Continue(())
    }
}
