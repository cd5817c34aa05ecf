//! Carries syntax that DataFusion's SQL planner lacks through it, in marks that `analysis` reads.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, not_impl_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, Join, JoinConstraint, JoinOperator, Query, Select, SelectItem,
    SetExpr, Statement, TableAliasColumnDef, TableFactor, Value, Visit, VisitorMut,
    WindowFrameBound, WindowType,
};

use super::calls::call;
use super::function_kinds::{bare, is_aggregate};
use super::input_columns::{Question, ask};
use super::walk::{visit_expressions, walk_mut};
use super::{Flow, alias_of, finished, flow, query};
use crate::aggregates::EXCLUSIONS;
use crate::analysis::ASOF;
use crate::operation::AS_WRITTEN;
use crate::subqueries::ROW;

/// The alias of the subquery in `(a, b) IN (...)`.
pub(super) const ROWS: &str = "#rows";

/// Named windows must have been written out.
pub(super) fn add(statement: &mut Statement) -> Result<()> {
    finished(walk_mut(statement, &mut Marking))
}

struct Marking;

impl VisitorMut for Marking {
    type Break = DataFusionError;

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        flow(select.from.iter_mut().flat_map(|table| &mut table.joins).try_for_each(asof))
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> Flow {
        match table {
            TableFactor::NestedJoin { table_with_joins, .. } => {
                flow(table_with_joins.joins.iter_mut().try_for_each(asof))
            }
            _ => flow(series_of_a_row(table)),
        }
    }

    fn post_visit_expr(&mut self, part: &mut Expr) -> Flow {
        let takes_rows = is_aggregate(part);
        match part {
            Expr::InSubquery { expr, subquery, .. } => flow(row_test(expr, subquery))?,
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. }
            | Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => {
                if let Expr::Subquery(subquery) = &mut **right {
                    flow(row_test(left, subquery))?;
                }
            }
            Expr::Function(call) if takes_rows || call.over.is_some() => {
                name_operands(call);
                exclusion(call);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// `respelling` made GLOBAL of ASOF. With USING it stays so, for `shared_keys` to mark.
fn asof(join: &mut Join) -> Result<()> {
    use JoinOperator::{Inner, Left, LeftOuter};
    let constraint = match &mut join.join_operator {
        _ if !join.global => return Ok(()),
        JoinOperator::Join(it) | Inner(it) | Left(it) | LeftOuter(it) => Some(it),
        _ => None,
    };
    match constraint {
        Some(JoinConstraint::On(on)) => *on = call(ASOF.name, [on.clone()]),
        Some(JoinConstraint::Using(_)) => {}
        _ => return not_impl_err!("an ASOF JOIN is inner or LEFT, and takes ON or USING"),
    }
    Ok(())
}

fn row_test(value: &mut Expr, subquery: &mut Query) -> Result<()> {
    let Expr::Tuple(values) = value else { return Ok(()) };
    let names =
        Vec::from_iter((0..values.len()).map(|position| Ident::new(format!("c{position}"))));
    let mut alias = alias_of(Ident::with_quote('"', ROWS));
    alias.columns = names.iter().map(|it| TableAliasColumnDef::from_name(&it.value)).collect();
    let rows = Box::new(std::mem::replace(subquery, query("SELECT 1 FROM t")?));
    if let SetExpr::Select(select) = &mut *subquery.body {
        select.projection =
            vec![SelectItem::UnnamedExpr(call(ROW.name, names.into_iter().map(Expr::Identifier)))];
        select.from[0].relation = TableFactor::Derived {
            lateral: false,
            subquery: rows,
            alias: Some(alias),
            sample: None,
        };
    }
    *value = call(ROW.name, std::mem::take(values));
    Ok(())
}

/// DataFusion's table functions take only constants, so `range(t.n)` unnests a list.
fn series_of_a_row(table: &mut TableFactor) -> Result<()> {
    let (name, arguments, alias) = match table {
        TableFactor::Table { name, args: Some(args), alias, sample: None, .. } => {
            (name, &args.args, alias)
        }
        TableFactor::Function { name, args, alias, .. } => (name, &*args, alias),
        _ => return Ok(()),
    };
    let name = bare(name).filter(|it| matches!(it.as_str(), "generate_series" | "range"));
    let Some(name) = name.filter(|_| reads_rows(arguments)) else { return Ok(()) };
    let values = arguments.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    });
    let mut subquery = Box::new(query("SELECT 1")?);
    if let SetExpr::Select(select) = &mut *subquery.body {
        let expr = call("unnest", [call(&name, values)]);
        select.projection = vec![SelectItem::ExprWithAlias { expr, alias: Ident::new(&name) }];
    }
    *table = TableFactor::Derived { lateral: true, subquery, alias: alias.take(), sample: None };
    Ok(())
}

/// `respelling` put the frame in a call, as the bound of another.
fn exclusion(call: &mut Function) {
    let Some(WindowType::WindowSpec(window)) = &mut call.over else { return };
    if let Some(WindowFrameBound::Preceding(Some(bound))) =
        window.window_frame.as_ref().map(|it| &it.start_bound)
        && let Expr::Function(Function { name, over: Some(WindowType::WindowSpec(own)), .. }) =
            &**bound
        && let Some(mark) = bare(name).filter(|it| EXCLUSIONS.contains(&it.as_str()))
    {
        // DataFusion would drop a bare constant.
        let mark = Expr::value(Value::SingleQuotedString(mark));
        window.partition_by.push(super::calls::call(AS_WRITTEN.name, [mark]));
        window.window_frame = own.window_frame.clone();
    }
}

/// DataFusion finds a call's result by a name that leaves out casts and subqueries. An operand with
/// one is named by its text, so that two calls that differ only there can be told apart.
fn name_operands(call: &mut Function) {
    let mut operands = Vec::from_iter(call.filter.as_deref_mut());
    let mut keys = Vec::from_iter(&mut call.within_group);
    if let FunctionArguments::List(list) = &mut call.args {
        for argument in &mut list.args {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument {
                operands.push(value);
            }
        }
        for clause in &mut list.clauses {
            if let FunctionArgumentClause::OrderBy(own) = clause {
                keys.extend(own);
            }
        }
    }
    if let Some(WindowType::WindowSpec(window)) = &mut call.over {
        operands.extend(&mut window.partition_by);
        keys.extend(&mut window.order_by);
    }
    for operand in operands.into_iter().chain(keys.into_iter().map(|key| &mut key.expr)) {
        if reads_rows(operand)
            && any_part(operand, |it| is_subquery(it) || matches!(it, Expr::Cast { .. }))
        {
            let text = operand.to_string();
            ask(operand, Question::Named, text);
        }
    }
}

fn is_subquery(part: &Expr) -> bool {
    use Expr::{Exists, InSubquery, Subquery};
    matches!(part, Exists { .. } | InSubquery { .. } | Subquery(_))
}

fn reads_rows(syntax: &impl Visit) -> bool {
    any_part(syntax, |it| {
        is_subquery(it) || matches!(it, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
    })
}

fn any_part(syntax: &impl Visit, is_it: impl Fn(&Expr) -> bool) -> bool {
    let found =
        |part: &Expr| if is_it(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    visit_expressions(syntax, found).is_break()
}
