//! Writes out the short forms that DataFusion would misread: FROM with no SELECT, FETCH, and
//! positions in the select list, which it takes for constants outside a plain ORDER BY or GROUP BY.

use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, Fetch, GroupByExpr, LimitClause, OrderByKind, Query, Select, SelectFlavor,
    SelectItem, Statement, UnaryOperator, Value, VisitMut, VisitorMut,
};

use super::function_kinds::has_aggregate;
use super::{Flow, finished, flow};

pub(super) fn write_out(statement: &mut Statement) -> Result<()> {
    finished(statement.visit(&mut Shorthands))
}

struct Shorthands;

impl VisitorMut for Shorthands {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_mut().map(|it| &mut it.kind)
        {
            keys.iter_mut().try_for_each(|key| flow(sort_key(&mut key.expr)))?;
        }
        flow(query.fetch.take().map_or(Ok(()), |fetch| fetch_as_limit(fetch, query)))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::FromFirst;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        plain_groups(select);
        flow(resolve_positions(select))
    }
}

fn fetch_as_limit(fetch: Fetch, query: &mut Query) -> Result<()> {
    let Fetch { with_ties: false, percent: false, quantity } = fetch else {
        return not_impl_err!("FETCH with PERCENT or WITH TIES is not supported");
    };
    let offset = match query.limit_clause.take() {
        None => None,
        Some(LimitClause::LimitOffset { limit: None, offset, limit_by }) if limit_by.is_empty() => {
            offset
        }
        Some(_) => return plan_err!("a query cannot have both LIMIT and FETCH"),
    };
    let limit = quantity.or_else(|| Some(Expr::value(Value::Number("1".into(), false))));
    query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
    Ok(())
}

/// DataFusion would sort by a constant, such as a column's name in single quotes, and so not at all.
fn sort_key(key: &mut Expr) -> Result<()> {
    unbracket(key);
    let is_constant = match &*key {
        Expr::Value(constant) => {
            matches!(constant.value, Value::SingleQuotedString(_) | Value::Null)
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => matches!(**expr, Expr::Value(_)),
        _ => false,
    };
    match is_constant {
        true => plan_err!("ORDER BY {key} sorts by a constant: give a column's name or position"),
        false => Ok(()),
    }
}

fn unbracket(expression: &mut Expr) {
    while let Expr::Nested(inner) = expression {
        *expression = std::mem::replace(&mut **inner, Expr::value(Value::Null));
    }
}

fn plain_groups(select: &mut Select) {
    let is_constant = |item: &SelectItem| matches!(expression_of(item), Some(Expr::Value(_)));
    match &mut select.group_by {
        GroupByExpr::Expressions(keys, _) => {
            let listed = std::mem::take(keys).into_iter().flat_map(|key| match key {
                Expr::Tuple(keys) if !keys.is_empty() => keys,
                key => vec![key],
            });
            *keys = listed.collect();
        }
        // A constant is no key, so an empty table still has its total.
        GroupByExpr::All(_) => {
            let items = &select.projection;
            if has_aggregate(items) && items.iter().all(|it| is_constant(it) || has_aggregate(it)) {
                select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
            }
        }
    }
}

fn resolve_positions(select: &mut Select) -> Result<()> {
    let mut keys: Vec<&mut Expr> = Vec::new();
    if let Some(Distinct::On(on)) = &mut select.distinct {
        keys.extend(on);
    }
    if let GroupByExpr::Expressions(groups, _) = &mut select.group_by {
        for group in groups {
            if let Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) = group {
                keys.extend(sets.iter_mut().flatten());
            }
        }
    }
    for key in keys {
        unbracket(key);
        let Expr::Value(constant) = &*key else { continue };
        let Value::Number(position, _) = &constant.value else { continue };
        // Up to the position, no item may be a `*` of unknown width.
        let items = position.parse().ok().and_then(|count| select.projection.get(..count));
        let items = items.and_then(|it| it.iter().map(expression_of).collect::<Option<Vec<_>>>());
        match items.and_then(|mut items| items.pop()) {
            Some(item) => *key = item.clone(),
            None => return plan_err!("the select list names no column at position {position}"),
        }
    }
    Ok(())
}

fn expression_of(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}
