//! Plans what DataFusion lacks in FROM: PIVOT, UNPIVOT, TABLESAMPLE and SUMMARIZE.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, not_impl_err, plan_err};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::sql::sqlparser::ast::{
    TableFactor, TableSample, TableSampleKind, TableSampleQuantity, TableSampleUnit,
};

use super::pivots::{pivot, side_by_side, unpivot};
use super::respelling::SUMMARIZED;
use super::{expression, sql_type};

#[derive(Debug)]
pub(super) struct Tables;

impl RelationPlanner for Tables {
    fn plan_relation(
        &self,
        mut table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (plan, alias) = match table {
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source,
                default_on_null,
                alias,
            } => {
                let (rows, keys) = (context.plan(*table)?, (value_column, value_source));
                (pivot(rows, aggregate_functions, keys, default_on_null, context)?, alias)
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => (
                unpivot(context.plan(*table)?, (name, value), columns, null_inclusion, context)?,
                alias,
            ),
            TableFactor::Table { ref mut sample, .. }
            | TableFactor::Derived { ref mut sample, lateral: false, .. }
                if let Some(
                    TableSampleKind::BeforeTableAlias(size)
                    | TableSampleKind::AfterTableAlias(size),
                ) = sample.clone() =>
            {
                *sample = None;
                (sampled(context.plan(table)?, *size)?, None)
            }
            TableFactor::Derived { ref mut alias, .. }
                if alias.as_ref().is_some_and(|it| it.name.value == SUMMARIZED) =>
            {
                *alias = None;
                (summary(context.plan(table)?, context)?, None)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

/// Every method reads all the rows and takes each with the same chance, so the host learns nothing.
fn sampled(rows: LogicalPlan, sample: TableSample) -> Result<LogicalPlan> {
    let TableSample {
        name: method,
        quantity: Some(TableSampleQuantity { value, unit, .. }),
        seed: None,
        bucket: None,
        offset,
        ..
    } = sample
    else {
        return not_impl_err!("TABLESAMPLE takes a number of rows or a percentage, and no seed");
    };
    if offset.is_some() {
        return not_impl_err!("put a LIMIT between TABLESAMPLE and OFFSET");
    }
    let (rows, size) = (LogicalPlanBuilder::from(rows), value.to_string());
    let is_share = unit.map_or(method.is_some(), |unit| unit == TableSampleUnit::Percent);
    match (is_share, size.parse::<f64>(), size.parse::<usize>()) {
        (true, Ok(percent @ 0.0..=100.0), _) => {
            rows.filter(random().lt(lit(percent / 100.0)))?.build()
        }
        (false, _, Ok(count)) => {
            rows.sort([random().sort(true, false)])?.limit(0, Some(count))?.build()
        }
        _ => plan_err!("TABLESAMPLE takes a whole number of rows, or a percentage from 0 to 100"),
    }
}

/// DuckDB's columns. Each has its SQL, for the column `$` of the type `@`, and whether that must be
/// a number.
const SUMMARY: [(&str, &str, bool); 10] = [
    ("min", "CAST(min($) AS TEXT)", false),
    ("max", "CAST(max($) AS TEXT)", false),
    ("approx_unique", "approx_distinct(CAST($ AS TEXT))", false),
    ("avg", "CAST(avg($) AS TEXT)", true),
    ("std", "CAST(stddev($) AS TEXT)", true),
    ("q25", "CAST(CAST(approx_percentile_cont(CAST($ AS DOUBLE), 0.25) AS @) AS TEXT)", true),
    ("q50", "CAST(CAST(approx_percentile_cont(CAST($ AS DOUBLE), 0.5) AS @) AS TEXT)", true),
    ("q75", "CAST(CAST(approx_percentile_cont(CAST($ AS DOUBLE), 0.75) AS @) AS TEXT)", true),
    ("count", "count(*)", false),
    (
        "null_percentage",
        "CAST(100.0 * (count(*) - count($)) / nullif(count(*), 0) AS DECIMAL(9,2))",
        false,
    ),
];

/// A row for each column, from one pass over the rows.
fn summary(rows: LogicalPlan, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let fields = rows.schema().fields().clone();
    let numbered =
        rows.schema().iter().enumerate().map(|(at, it)| Expr::from(it).alias(format!("c{at}")));
    let rows = LogicalPlanBuilder::from(rows.clone()).project(numbered)?;
    let mut lists = vec![
        ("column_name".to_owned(), fields.iter().map(|it| lit(it.name())).collect()),
        ("column_type".to_owned(), fields.iter().map(|it| lit(sql_type(it.data_type()))).collect()),
    ];
    let mut aggregates = Vec::new();
    for (name, sql, takes_numbers) in SUMMARY {
        let mut values = Vec::new();
        for (position, field) in fields.iter().enumerate() {
            if takes_numbers && !field.data_type().is_numeric() {
                values.push(cast(Expr::default(), DataType::Utf8View));
                continue;
            }
            let sql = sql
                .replace('$', &format!("c{position}"))
                .replace('@', &sql_type(field.data_type()));
            let value =
                context.sql_to_expr(expression(&sql)?, rows.schema())?.transform_up(|part| {
                    let Expr::AggregateFunction(_) = part else { return Ok(Transformed::no(part)) };
                    let name = format!("#summary{}", aggregates.len());
                    aggregates.push(part.alias(&name));
                    Ok(Transformed::yes(Column::from_name(name).into()))
                });
            values.push(value.data()?);
        }
        lists.push((name.to_owned(), values));
    }
    side_by_side(rows.aggregate(None::<Expr>, aggregates)?.build()?, Vec::new(), lists)?.build()
}
