//! Writes out the short forms that DataFusion would misread: FROM with no SELECT, FETCH, ORDER BY
//! ALL, and positions in the select list, which it takes for constants outside a plain ORDER BY or GROUP BY.

use datafusion::common::{DataFusionError, Result, not_impl_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, Fetch, GroupByExpr, LimitClause, OrderByExpr, OrderByKind,
    Query, Select, SelectFlavor, SelectItem, Statement, UnaryOperator, Value, VisitorMut,
};

use super::calls::call;
use super::function_kinds::has_aggregate;
use super::subquery_scope::into_table;
use super::walk::walk_mut;
use super::{Flow, expression, finished, flow};
use crate::subqueries::WITH_TIES;

pub(super) fn write_out(statement: &mut Statement) -> Result<()> {
    finished(walk_mut(statement, &mut Shorthands))
}

struct Shorthands;

impl VisitorMut for Shorthands {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        flow(order_by_all(query))?;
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
        flow(total_for_having(select))?;
        flow(resolve_positions(select))
    }
}

fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

/// DataFusion takes it only after a SELECT of plain columns, which is all that a `*` gives.
fn order_by_all(query: &mut Query) -> Result<()> {
    let Some(order) = &mut query.order_by else { return Ok(()) };
    let options = match &order.kind {
        OrderByKind::All(options) => *options,
        OrderByKind::Expressions(keys) => match &keys[..] {
            [OrderByExpr { expr: Expr::Identifier(all), options, .. }]
                if all.quote_style.is_none() && all.value.eq_ignore_ascii_case("all") =>
            {
                *options
            }
            _ => return Ok(()),
        },
    };
    order.kind = OrderByKind::All(options);
    let items = query.body.as_select().map(|select| &select.projection);
    if let Some(items) = items.filter(|it| it.iter().all(|it| expression_of(it).is_some())) {
        let key = |position| OrderByExpr { expr: number(position), options, with_fill: None };
        order.kind = OrderByKind::Expressions((1..=items.len()).map(key).collect());
        return Ok(());
    }
    into_table(&mut query.body)
}

fn fetch_as_limit(fetch: Fetch, query: &mut Query) -> Result<()> {
    let Fetch { with_ties, percent: false, quantity } = fetch else {
        return not_impl_err!("FETCH with PERCENT is not supported");
    };
    let offset = match query.limit_clause.take() {
        None => None,
        Some(LimitClause::LimitOffset { limit: None, offset, limit_by }) if limit_by.is_empty() => {
            offset
        }
        Some(_) => return plan_err!("a query cannot have both LIMIT and FETCH"),
    };
    let count = quantity.unwrap_or_else(|| number(1));
    let limit = Some(if with_ties { call(WITH_TIES.name, [count]) } else { count });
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
            // `GROUP BY ()` is a total.
            if matches!(&keys[..], [Expr::Tuple(none)] if none.is_empty())
                && has_aggregate(&select.projection)
            {
                keys.clear();
            }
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

/// DataFusion takes a HAVING only beside groups or an aggregate.
fn total_for_having(select: &mut Select) -> Result<()> {
    let has_no_group =
        matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    if let Some(having) = select
        .having
        .take_if(|it| has_no_group && !has_aggregate(it) && !has_aggregate(&select.projection))
    {
        let (left, right) = (expression("count(*) >= 0")?.into(), having.into());
        select.having = Some(Expr::BinaryOp { left, op: BinaryOperator::And, right });
    }
    Ok(())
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
