//! Finds the stored columns that a query's values are computed from. `choices` adds those that only
//! choose rows.

mod choices;

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan, TableScan};
use veilql_exec::plan::provider_of;
use veilql_protocol::manifest::{Column, Protection};

use crate::StoredTable;
use crate::subtree::HostInput;
use crate::table::projection;
use choices::Choices;

/// Rows that no table holds.
const UNSTORED: &str = "a local file or a table function";

/// By `table.column`, and by whether the trusted stage scans that itself.
pub(crate) type Origins = BTreeMap<(String, bool), Origin>;

#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// Known for a column that the trusted stage scans.
    pub protection: Option<Protection>,
    /// Whether the value is a function of the column, and not a copy.
    pub is_computed: bool,
}

/// The protection of each of some columns, by `table.column`.
pub type Protections = BTreeMap<String, Protection>;

/// What a query's result rests on.
pub struct Dependencies {
    /// For each output, the columns that go into its values.
    pub values: Vec<Protections>,
    /// The columns that decide which rows there are, or in what order, in a way that their own
    /// protection does not show.
    pub choosers: Protections,
}

/// `plan` is as the SQL planner left it.
pub fn dependencies(plan: &LogicalPlan) -> Result<Dependencies> {
    let stored = |origins: Origins| {
        origins.into_iter().filter_map(|((label, _), it)| Some((label, it.protection?))).collect()
    };
    let choices = Choices::default();
    let values = trace(plan, Scopes { visible: &[], choices: Some(&choices) })?;
    Ok(Dependencies {
        values: values.into_iter().map(stored).collect(),
        choosers: choices.finish(),
    })
}

/// The stored columns that go into any call of `function` in `plan`.
pub fn origins_of_calls(plan: &LogicalPlan, function: &str) -> Result<BTreeSet<String>> {
    let mut columns = BTreeSet::new();
    plan.apply_with_subqueries(|node| {
        let is_call =
            |part: &Expr| matches!(part, Expr::ScalarFunction(it) if it.name() == function);
        let mut calls = Vec::new();
        node.apply_expressions(|whole| {
            whole.apply(|part| {
                calls.extend(is_call(part).then(|| part.clone()));
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        if !calls.is_empty() {
            columns.extend(of_expressions(node, &calls)?.0);
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(columns)
}

/// For some of the expressions of `node`: the columns that the trusted stage scans, and the rest.
pub(crate) fn of_expressions(
    node: &LogicalPlan,
    own: &[Expr],
) -> Result<(Vec<String>, Vec<String>)> {
    let inputs = node.inputs();
    let traced = inputs.iter().map(|input| trace(input, Scopes::default()));
    let traced = traced.collect::<Result<Vec<_>>>()?;
    let scopes = Scopes { visible: &scopes(&inputs, &traced), choices: None };
    let each =
        own.iter().map(|expression| value(expression, scopes)).collect::<Result<Vec<_>>>()?;
    let all = merged(each.iter());
    let labels = |scanned| all.keys().filter(|it| it.1 == scanned).map(|it| it.0.clone()).collect();
    Ok((labels(true), labels(false)))
}

/// The columns that an expression can name, and their origins.
type Scope<'a> = (&'a DFSchema, &'a [Origins]);

#[derive(Clone, Copy, Default)]
pub(crate) struct Scopes<'a> {
    /// From the outermost.
    visible: &'a [Scope<'a>],
    /// Where choices are noted, if they are wanted.
    choices: Option<&'a Choices>,
}

pub(crate) fn trace(plan: &LogicalPlan, outer: Scopes) -> Result<Vec<Origins>> {
    let inputs = plan.inputs();
    let mut traced: Vec<Vec<Origins>> = Vec::new();
    for input in &inputs {
        // A lateral join's right side can name the left's columns.
        let visible = [outer.visible, &scopes(&inputs, &traced)].concat();
        let origins = trace(input, Scopes { visible: &visible, ..outer })?;
        traced.push(origins);
    }
    let visible = [outer.visible, &scopes(&inputs, &traced)].concat();
    let scopes = Scopes { visible: &visible, ..outer };
    let values = |values: Vec<&Expr>| -> Result<Vec<_>> {
        values.into_iter().map(|expression| value(expression, scopes)).collect()
    };
    let width = plan.schema().fields().len();

    let mut outputs = match plan {
        LogicalPlan::TableScan(scan) => of_scan(scan),
        LogicalPlan::Projection(projection) => values(projection.expr.iter().collect())?,
        LogicalPlan::Aggregate(aggregate) => {
            let mut keys = values(grouping_set_to_exprlist(&aggregate.group_expr)?)?;
            keys.resize(width - aggregate.aggr_expr.len(), Origins::new());
            [keys, values(aggregate.aggr_expr.iter().collect())?].concat()
        }
        LogicalPlan::Window(window) => {
            [traced[0].clone(), values(window.window_expr.iter().collect())?].concat()
        }
        LogicalPlan::Join(join) => {
            let columns: Vec<_> = plan.schema().columns().into_iter().map(Expr::from).collect();
            let mut outputs = values(columns.iter().collect())?;
            // These keys are from USING or INTERSECT, whose output stands for both sides' columns.
            for (left, right) in &join.on {
                let own =
                    |side| Scopes { visible: &visible[outer.visible.len() + side..][..1], ..outer };
                let sides = [value(left, own(0))?, value(right, own(1))?];
                outer.choices.iter().for_each(|choices| choices.equate(&sides));
                if join.join_type == JoinType::LeftAnti {
                    continue;
                }
                let both = merged(sides.iter());
                let keys =
                    columns.iter().zip(&mut outputs).filter(|it| [left, right].contains(&it.0));
                keys.for_each(|(_, output)| output.extend(both.clone()));
            }
            outputs
        }
        LogicalPlan::Union(_) => {
            (0..width).map(|index| merged(traced.iter().map(|side| &side[index]))).collect()
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => traced[0].clone(),
        LogicalPlan::Subquery(subquery) => trace(&subquery.subquery, outer)?,
        // Of any other node, assume that it mixes everything.
        _ => {
            let named = values(plan.expressions().iter().collect())?;
            vec![computed(merged(traced.iter().flatten().chain(&named))); width]
        }
    };
    if let Some(choices) = outer.choices {
        choices.note(plan, scopes, &mut outputs)?;
    }
    Ok(outputs)
}

fn of_scan(scan: &TableScan) -> Vec<Origins> {
    let other = |label: String| Origins::from([((label, false), Origin::default())]);
    if let Some(stored) = StoredTable::of(scan) {
        let own = |it: &Column| {
            let origin = Origin { protection: Some(it.protection.clone()), is_computed: false };
            [((stored.column_label(it.id), true), origin)].into()
        };
        stored.scanned(scan).map(own).collect()
    } else if let Some(input) = provider_of::<HostInput>(scan) {
        let slots = projection(scan).into_iter().map(|index| &input.slots[index].stored);
        slots
            .map(|it| {
                it.as_ref().map(|(table, id)| other(table.column_label(*id))).unwrap_or_default()
            })
            .collect()
    } else {
        vec![other(UNSTORED.to_owned()); scan.projected_schema.fields().len()]
    }
}

fn scopes<'a>(inputs: &[&'a LogicalPlan], traced: &'a [Vec<Origins>]) -> Vec<Scope<'a>> {
    inputs.iter().zip(traced).map(|(input, it)| (input.schema().as_ref(), it.as_slice())).collect()
}

pub(crate) fn value(expression: &Expr, scopes: Scopes) -> Result<Origins> {
    let mut parts = Vec::new();
    expression.apply(|part| {
        let named = |column| {
            let found = scopes.visible.iter().rev().filter_map(move |(schema, origins)| {
                origins.get(schema.maybe_index_of_column(column)?).cloned()
            });
            found.collect::<Vec<_>>()
        };
        parts.extend(match part {
            Expr::Column(column) => named(column).into_iter().take(1).collect(),
            Expr::OuterReferenceColumn(_, column) => named(column),
            Expr::ScalarSubquery(subquery) => trace(&subquery.subquery, scopes)?,
            Expr::InSubquery(test) => trace(&test.subquery.subquery, scopes)?,
            Expr::SetComparison(test) => trace(&test.subquery.subquery, scopes)?,
            // Its outputs do not count, but its choices do.
            Expr::Exists(test) if scopes.choices.is_some() => {
                trace(&test.subquery.subquery, scopes).map(|_| Vec::new())?
            }
            _ => Vec::new(),
        });
        Ok(TreeNodeRecursion::Continue)
    })?;
    let origins = merged(parts.iter());
    Ok(if is_copy(expression) { origins } else { computed(origins) })
}

fn is_copy(expression: &Expr) -> bool {
    match expression {
        Expr::Alias(alias) => is_copy(&alias.expr),
        Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_) => true,
        _ => false,
    }
}

fn computed(mut origins: Origins) -> Origins {
    origins.values_mut().for_each(|origin| origin.is_computed = true);
    origins
}

pub(crate) fn merged<'a>(all: impl Iterator<Item = &'a Origins>) -> Origins {
    let mut merged = Origins::new();
    for (column, origin) in all.flatten() {
        merged.entry(column.clone()).or_insert_with(|| origin.clone()).is_computed |=
            origin.is_computed;
    }
    merged
}
