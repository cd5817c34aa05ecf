//! Names the outputs of an INSERT's query. DataFusion wants them to differ, though an INSERT goes
//! by their position.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{self, Expr, Ident, SelectItem, SetExpr, Statement};

use super::identifier;

pub(super) fn name_apart(statement: &mut Statement) {
    if let Statement::Insert(insert) = statement {
        insert.source.iter_mut().for_each(|source| name_outputs(&mut source.body));
    }
}

fn name_outputs(body: &mut SetExpr) {
    use ast::SetQuantifier::{AllByName, ByName, DistinctByName};
    match body {
        SetExpr::Query(query) => name_outputs(&mut query.body),
        SetExpr::SetOperation { set_quantifier: ByName | AllByName | DistinctByName, .. } => {}
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|it| name_outputs(it))
        }
        SetExpr::Select(select) => {
            let mut columns = HashSet::new();
            for (position, item) in select.projection.iter_mut().enumerate() {
                let SelectItem::UnnamedExpr(expr) = item else { continue };
                // An ORDER BY may need a column's own name.
                let column = match &*expr {
                    Expr::Identifier(name) => Some(name),
                    Expr::CompoundIdentifier(names) => names.last(),
                    _ => None,
                };
                if !column.is_some_and(|name| columns.insert(identifier(name.clone()))) {
                    let alias = Ident::with_quote('"', format!("#{position}"));
                    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                }
            }
        }
        _ => {}
    }
}
