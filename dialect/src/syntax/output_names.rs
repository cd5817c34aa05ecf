//! Keeps a SELECT's outputs apart from its input's columns of the same names.
//!
//! In ORDER BY only a name on its own means an output first. DataFusion takes it so inside an
//! expression too. It tells the two apart by a table's name, which a subquery may lack. And it does
//! not fold the case of the names in `* EXCLUDE` and `* REPLACE`, nor look whether the latter exist.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Distinct, ExcludeSelectItem, Expr, GroupByExpr, Ident, ObjectNamePart, OrderByKind, Query,
    Select, SelectItem, SetExpr, Statement, TableFactor, Visit, VisitorMut,
    WildcardAdditionalOptions,
};

use super::function_kinds::{has_aggregate, is_aggregate};
use super::input_columns::{Question, ask};
use super::walk::{visit_expressions, walk_mut};
use super::{alias_of, identifier};

pub(super) fn keep_apart(statement: &mut Statement) {
    let ControlFlow::Continue(()) = walk_mut(statement, &mut OutputNames);
}

struct OutputNames;

impl VisitorMut for OutputNames {
    type Break = Infallible;

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        for item in &mut select.projection {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item
            {
                fold_names(options);
            }
        }
        if has_unnamed_table(select) && names_any(&select.projection, &aliases(select)) {
            name_tables(select);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let order = query.order_by.as_mut().map(|order| &mut order.kind);
        let (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) =
            (&mut *query.body, order)
        else {
            return ControlFlow::Continue(());
        };
        let aliases = aliases(select);
        for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_))) {
            let namesake = column_name(&key.expr).filter(|name| aliases.contains(name));
            if let Some(name) = namesake.filter(|_| select.distinct.is_none()) {
                ask(&mut key.expr, Question::QualifiedForSort, name);
                continue;
            }
            if !names_any(&key.expr, &aliases) {
                continue;
            }
            name_tables(select);
            if let Some(alias) = alias_for(&key.expr, select) {
                key.expr = Expr::Identifier(alias.clone());
                continue;
            }
            // Its keys are planned over the input.
            let calls = usize::from(matches!(select.distinct, Some(Distinct::On(_))));
            let groups = groups(select);
            let mut marking = InputFirst { aliases: &aliases, groups, queries: 0, calls };
            walk_mut(&mut key.expr, &mut marking)?;
        }
        ControlFlow::Continue(())
    }
}

/// The names that the select list gives to something other than the column of that name.
fn aliases(select: &Select) -> HashSet<String> {
    let renamed = select.projection.iter().filter_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } => Some(identifier(alias.clone()))
            .filter(|alias| column_name(expr).as_ref() != Some(alias)),
        _ => None,
    });
    renamed.collect()
}

fn alias_for<'a>(expression: &Expr, select: &'a Select) -> Option<&'a Ident> {
    select.projection.iter().find_map(|item| match item {
        SelectItem::ExprWithAlias { expr, alias } if expr == expression => Some(alias),
        _ => None,
    })
}

pub(super) fn column_name(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Identifier(name) => Some(identifier(name.clone())),
        Expr::CompoundIdentifier(parts) => parts.last().cloned().map(identifier),
        _ => None,
    }
}

pub(super) fn names_any(syntax: &impl Visit, names: &HashSet<String>) -> bool {
    let search = visit_expressions(syntax, |part| match part {
        Expr::Identifier(name) if names.contains(&identifier(name.clone())) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    search.is_break()
}

/// The columns that a SELECT groups by, or `None` if it does not aggregate.
fn groups(select: &Select) -> Option<HashSet<String>> {
    match &select.group_by {
        GroupByExpr::Expressions(keys, _) if !keys.is_empty() => {
            Some(keys.iter().filter_map(column_name).collect())
        }
        _ => has_aggregate(&select.projection).then(HashSet::new),
    }
}

fn has_unnamed_table(select: &mut Select) -> bool {
    tables(select).any(|table| matches!(table, TableFactor::Derived { alias: None, .. }))
}

fn name_tables(select: &mut Select) {
    for (index, table) in tables(select).enumerate() {
        if let TableFactor::Derived { alias: alias @ None, .. } = table {
            *alias = Some(alias_of(Ident::new(format!("subquery#{}", index + 1))));
        }
    }
}

fn tables(select: &mut Select) -> impl Iterator<Item = &mut TableFactor> {
    select.from.iter_mut().flat_map(|from| {
        let joined = from.joins.iter_mut().map(|join| &mut join.relation);
        std::iter::once(&mut from.relation).chain(joined)
    })
}

/// Marks the names in one key of an ORDER BY that could be an output's or an input's.
struct InputFirst<'a> {
    aliases: &'a HashSet<String>,
    groups: Option<HashSet<String>>,
    /// How many subqueries, and how many calls that read the input, are around what is being visited.
    queries: usize,
    calls: usize,
}

impl VisitorMut for InputFirst<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.queries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, part: &mut Expr) -> ControlFlow<Infallible> {
        self.calls += usize::from(reads_input(part));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, part: &mut Expr) -> ControlFlow<Infallible> {
        self.calls -= usize::from(reads_input(part));
        if let (Expr::Identifier(name), 0) = (&*part, self.queries) {
            let name = identifier(name.clone());
            let is_grouped = self.groups.as_ref().is_none_or(|keys| keys.contains(&name));
            match self.calls {
                _ if !self.aliases.contains(&name) => {}
                0 if is_grouped => ask(part, Question::InputForSort, name),
                0 => {}
                _ => ask(part, Question::Input, name),
            }
        }
        ControlFlow::Continue(())
    }
}

fn reads_input(part: &Expr) -> bool {
    is_aggregate(part) || matches!(part, Expr::Function(call) if call.over.is_some())
}

fn fold_names(options: &mut WildcardAdditionalOptions) {
    let fold = |name: &mut Ident| name.value = identifier(name.clone());
    let excluded = match &mut options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => std::slice::from_mut(name),
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => &mut [],
    };
    for part in excluded.iter_mut().flat_map(|name| &mut name.0) {
        if let ObjectNamePart::Identifier(name) = part {
            fold(name);
        }
    }
    if let Some(except) = &mut options.opt_except {
        except.additional_elements.iter_mut().chain([&mut except.first_element]).for_each(fold);
    }
    for item in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
        fold(&mut item.column_name);
        ask(&mut item.expr, Question::Replacing, item.column_name.value.clone());
    }
}
