//! Lets a SELECT's later items, and its WHERE, use an item's alias, as in DuckDB. A column with that
//! name comes first.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Select, SelectItem, Statement, VisitMut, VisitorMut};

use super::input_columns::{Question, each_bare_name};
use super::walk::walk_mut;
use super::{identifier, size};

/// Each use copies the item, so a chain of them could grow without bound. A larger one has no alias.
const MOST_PARTS: usize = 500;

pub(super) fn write_out(statement: &mut Statement) {
    let ControlFlow::Continue(()) = walk_mut(statement, &mut Selects);
}

struct Selects;

impl VisitorMut for Selects {
    type Break = Infallible;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let mut items = HashMap::new();
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, alias } = item {
                use_items(expr, &items);
                if size(expr) <= MOST_PARTS {
                    items.entry(identifier(alias.clone())).or_insert_with(|| expr.clone());
                }
            }
        }
        use_items(&mut select.selection, &items);
        ControlFlow::Continue(())
    }
}

fn use_items(syntax: &mut impl VisitMut, items: &HashMap<String, Expr>) {
    each_bare_name(syntax, |name, part| {
        if let Some(item) = items.get(&name) {
            let (left, right) = (part.clone().into(), item.clone().into());
            *part = Expr::BinaryOp { left, op: Question::Reused.operator(), right };
        }
    });
}
