//! PIVOT, which makes a column of each value of another, and UNPIVOT, which makes rows of columns.

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, UnnestOptions, not_impl_err, plan_err};
use datafusion::functions_nested::expr_fn::make_array;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr as Planned, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    Expr, ExprWithAlias, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, NullInclusion,
    PivotValueSource, SelectItem, SetExpr, Statement, TableFactor, Value, VisitMut, VisitorMut,
};

use super::function_kinds::bare;
use super::output_names::column_name;
use super::respelling::GROUPS;
use super::walk::walk_mut;
use super::{identifier, query};

const MOST_VALUES: usize = 1000;

/// For the first PIVOT that does not list its values: a query for them. Give its rows to
/// [`list_pivot_values`], and ask again.
pub fn pivot_values_query(statement: &mut Statement) -> Result<Option<Box<Statement>>> {
    let mut found = None;
    first_unlisted(statement, |table, key, _| found = Some((table.clone(), key.clone())));
    let (Some((table, key)), Statement::Query(whole)) = (found, statement) else { return Ok(None) };
    let distinct = format!(
        "SELECT DISTINCT v, CAST(v AS TEXT) AS name FROM (SELECT 1 FROM t) AS t WHERE v IS NOT NULL ORDER BY v LIMIT {}",
        MOST_VALUES + 1
    );
    let mut values = query(&distinct)?;
    if let SetExpr::Select(outer) = &mut *values.body
        && let TableFactor::Derived { subquery, .. } = &mut outer.from[0].relation
        && let SetExpr::Select(inner) = &mut *subquery.body
    {
        inner.projection = vec![SelectItem::ExprWithAlias { expr: key, alias: Ident::new("v") }];
        inner.from[0].relation = table;
    }
    // Only those that come before the PIVOT's own.
    values.with = whole.with.clone().and_then(|mut with| {
        let is_listed = |it: &mut _| !first_unlisted(it, |_, _, _| {});
        let listed = with.cte_tables.iter_mut().map(is_listed).take_while(|it| *it).count();
        with.cte_tables.truncate(listed);
        (listed > 0).then_some(with)
    });
    Ok(Some(Box::new(Statement::Query(values.into()))))
}

pub fn list_pivot_values(statement: &mut Statement, rows: &[RecordBatch]) -> Result<()> {
    let mut values = Vec::new();
    for batch in rows {
        let names = arrow::compute::cast(batch.column(1), &DataType::Utf8)?;
        let texts = names
            .as_string::<i32>()
            .iter()
            .flatten()
            .map(|it| Value::SingleQuotedString(it.to_owned()));
        values.extend(texts.map(|it| ExprWithAlias { expr: Expr::value(it), alias: None }));
    }
    if values.len() > MOST_VALUES {
        return plan_err!("a PIVOT makes at most {MOST_VALUES} columns: list its values with IN");
    }
    first_unlisted(statement, |_, _, source| *source = PivotValueSource::List(values.clone()));
    Ok(())
}

/// Returns whether there is one.
fn first_unlisted(
    syntax: &mut impl VisitMut,
    visit: impl FnMut(&TableFactor, &Expr, &mut PivotValueSource),
) -> bool {
    struct Search<F>(F);
    impl<F: FnMut(&TableFactor, &Expr, &mut PivotValueSource)> VisitorMut for Search<F> {
        type Break = ();

        fn post_visit_table_factor(&mut self, pivot: &mut TableFactor) -> ControlFlow<()> {
            if let TableFactor::Pivot { table, value_column, value_source, .. } = pivot
                && let [key] = &value_column[..]
                && *value_source == PivotValueSource::Any(Vec::new())
            {
                self.0(table, key, value_source);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        }
    }
    walk_mut(syntax, &mut Search(visit)).is_break()
}

pub(super) fn pivot(
    rows: LogicalPlan,
    calls: Vec<ExprWithAlias>,
    (keys, values): (Vec<Expr>, PivotValueSource),
    groups: Option<Expr>,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let PivotValueSource::List(values) = values else {
        return not_impl_err!("this PIVOT must list its values, as in IN ('a', 'b')");
    };
    let mut plan = |value| context.sql_to_expr(value, rows.schema());
    let keys = keys.into_iter().map(&mut plan).collect::<Result<Vec<_>>>()?;
    let calls = calls.into_iter().map(|it| Ok((plan(it.expr)?, it.alias.map(identifier))));
    let calls = calls.collect::<Result<Vec<_>>>()?;
    let groups: Vec<_> = match groups {
        None => {
            let read: HashSet<_> = keys
                .iter()
                .chain(calls.iter().map(|it| &it.0))
                .flat_map(Planned::column_refs)
                .collect();
            rows.schema()
                .columns()
                .into_iter()
                .filter(|it| !read.contains(it))
                .map(Planned::from)
                .collect()
        }
        Some(groups) => listed_groups(groups)?.into_iter().map(&mut plan).collect::<Result<_>>()?,
    };
    let (mut aggregates, mut outputs) = (Vec::new(), Vec::new());
    for ExprWithAlias { expr, alias } in values {
        let values = if let Expr::Tuple(values) = expr { values } else { vec![expr] };
        if values.len() != keys.len() {
            return plan_err!("each value of this PIVOT must have {} parts", keys.len());
        }
        let heading =
            alias.map_or_else(|| Vec::from_iter(values.iter().map(heading)).join("_"), identifier);
        let tests = keys.iter().zip(values).map(|(key, value)| match plan(value)? {
            Planned::Literal(value, _) if value.is_null() => Ok(key.clone().is_null()),
            // DuckDB reads a bare word as text.
            value if value.any_column_refs() => plan_err!("a PIVOT's values must be constants"),
            value => Ok(key.clone().eq(value)),
        });
        let tests = tests.collect::<Result<Vec<_>>>()?;
        for (call, name) in &calls {
            let output = call.clone().transform_up(|part| {
                let Planned::AggregateFunction(mut call) = part else {
                    return Ok(Transformed::no(part));
                };
                let own = call.params.filter.take().map(|it| *it);
                call.params.filter = conjunction(tests.iter().cloned().chain(own)).map(Box::new);
                let name = format!("#pivot{}", aggregates.len());
                aggregates.push(Planned::AggregateFunction(call).alias(&name));
                Ok(Transformed::yes(Column::from_name(name).into()))
            });
            outputs.push(
                output
                    .data()?
                    .alias(name.as_ref().map_or(heading.clone(), |it| format!("{heading}_{it}"))),
            );
        }
    }
    let (count, grouped) =
        (groups.len(), LogicalPlanBuilder::from(rows).aggregate(groups, aggregates)?);
    let groups = Vec::from_iter(grouped.schema().iter().take(count).map(Planned::from));
    grouped.project(groups.into_iter().chain(outputs))?.build()
}

fn heading(value: &Expr) -> String {
    match value {
        Expr::Value(constant) => constant.value.clone().into_string().unwrap_or(value.to_string()),
        Expr::TypedString(typed) => heading(&Expr::Value(typed.value.clone())),
        other => other.to_string(),
    }
}

/// `respelling` put them in the place of the default.
fn listed_groups(default: Expr) -> Result<Vec<Expr>> {
    match default {
        Expr::Function(call) if bare(&call.name).is_some_and(|it| it == GROUPS) => {
            let FunctionArguments::List(list) = call.args else { return Ok(Vec::new()) };
            let group = |argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(group))
                    if column_name(&group).is_some() =>
                {
                    Ok(group)
                }
                _ => plan_err!("a PIVOT's GROUP BY takes columns"),
            };
            list.args.into_iter().map(group).collect()
        }
        _ => not_impl_err!("DEFAULT ON NULL is not supported"),
    }
}

pub(super) fn unpivot(
    rows: LogicalPlan,
    (name, value): (Ident, Expr),
    listed: Vec<ExprWithAlias>,
    nulls: Option<NullInclusion>,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for ExprWithAlias { expr, alias } in listed {
        let planned = context.sql_to_expr(expr, rows.schema())?;
        let [column] = Vec::from_iter(planned.column_refs())[..] else {
            return not_impl_err!("each item of an UNPIVOT must name one column");
        };
        names.push(lit(alias.map_or(column.name.clone(), |it| it.value)));
        values.push(planned);
    }
    let Some(value) = column_name(&value) else {
        return not_impl_err!("an UNPIVOT makes one column of values");
    };
    let read: HashSet<_> = values.iter().flat_map(Planned::column_refs).cloned().collect();
    let kept =
        rows.schema().columns().into_iter().filter(|it| !read.contains(it)).map(Planned::from);
    let lists = [(identifier(name), names), (value.clone(), values)];
    let rows = side_by_side(rows, kept.collect(), lists.into())?;
    match nulls {
        Some(NullInclusion::IncludeNulls) => rows.build(),
        _ => rows.filter(Planned::from(Column::from_name(value)).is_not_null())?.build(),
    }
}

/// For each row, the `kept` columns beside the first value of each list, then the second, and so on.
pub(super) fn side_by_side(
    rows: LogicalPlan,
    mut kept: Vec<Planned>,
    lists: Vec<(String, Vec<Planned>)>,
) -> Result<LogicalPlanBuilder> {
    let names = lists.iter().map(|(name, _)| Column::from_name(name)).collect();
    kept.extend(lists.into_iter().map(|(name, values)| make_array(values).alias(name)));
    LogicalPlanBuilder::from(rows)
        .project(kept)?
        .unnest_columns_with_options(names, UnnestOptions::new())
}
