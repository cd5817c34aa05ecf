//! Searches and rewrites of a plan's expressions.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::expr::Exists;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Subquery};

use crate::casts::TRY_CAST;
use crate::operation::NULLABLE;
use crate::operators::ordering::NANOSECONDS;

/// Takes a part of an expression, and the columns that it can name.
type Rewrite = fn(Expr, &DFSchema) -> Result<Transformed<Expr>>;

pub fn has(expression: &Expr, is_it: impl Fn(&Expr) -> bool) -> bool {
    expression.exists(|part| Ok(is_it(part))).expect("the test cannot fail")
}

/// In the node's own expressions, not its inputs'.
pub(crate) fn node_has(node: &LogicalPlan, is_it: impl Fn(&Expr) -> bool) -> bool {
    let mut found = false;
    let walk = node.apply_expressions(|expression| {
        found |= has(expression, &is_it);
        Ok(TreeNodeRecursion::Continue)
    });
    walk.expect("the test cannot fail");
    found
}

/// Whether the expression may raise an error on some rows and not on others.
pub(crate) fn can_fail(expression: &Expr) -> bool {
    has(expression, |part| matches!(part, Expr::ScalarFunction(call) if !never_fails(call.name())))
}

pub(crate) fn never_fails(function: &str) -> bool {
    // The host and the keyword indexes must find the first two outside any guard.
    ["lower", "matches", "upper", "get_field", NULLABLE.name, NANOSECONDS.name, TRY_CAST.name]
        .contains(&function)
}

/// Whether the plan, or a subquery of it, calls a volatile function.
pub fn is_volatile(plan: &LogicalPlan) -> bool {
    plan_has(plan, Expr::is_volatile_node)
}

/// Whether it is a call whose result may depend on the order in which rows come.
pub(crate) fn takes_input_order(part: &Expr) -> bool {
    match part {
        Expr::AggregateFunction(call) => {
            call.params.order_by.is_empty()
                && !matches!(call.func.name(), "avg" | "count" | "max" | "min" | "sum")
        }
        Expr::WindowFunction(call) => {
            call.params.order_by.is_empty() && call.params.partition_by.is_empty()
        }
        _ => false,
    }
}

/// How many parts the expression has, counted up to `most`.
pub(crate) fn size(expression: &Expr, most: usize) -> usize {
    let mut parts = 0;
    let _ = expression.exists(|_| {
        parts += 1;
        Ok(parts >= most)
    });
    parts
}

/// In any node, those of subqueries too.
pub(crate) fn plan_has(plan: &LogicalPlan, is_it: impl Fn(&Expr) -> bool) -> bool {
    let search = plan.apply_with_subqueries(|node| match node_has(node, &is_it) {
        true => Ok(TreeNodeRecursion::Stop),
        false => Ok(TreeNodeRecursion::Continue),
    });
    search.expect("the test cannot fail") == TreeNodeRecursion::Stop
}

/// Rewrites, from its leaves up, each expression of which some part `matters`. Names are kept.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    matters: fn(&Expr) -> bool,
    rewrite: Rewrite,
) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| match node_has(&node, matters) {
        true => map_named(node, |whole, schema| whole.transform_up(|part| rewrite(part, schema))),
        false => Ok(Transformed::no(node)),
    })
    .data()
}

/// Gives `rewrite` each of the node's own expressions, with the columns that it can name. The
/// node's outputs keep their names.
pub(crate) fn map_named(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr, &DFSchemaRef) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    crate::interrupt::check()?;
    let (inputs, names) = (node.inputs(), NamePreserver::new(&node));
    let all = match inputs[..] {
        [only] => only.schema().clone(),
        _ => Arc::new(merge_schema(&inputs)),
    };
    // A join's keys come first, in pairs. The two sides of a set operation may share names.
    let keys = if let LogicalPlan::Join(join) = &node { join.on.len() * 2 } else { 0 };
    let sides: Vec<_> = inputs.iter().cycle().take(keys).map(|it| it.schema().clone()).collect();
    let (mut sides, has_names) =
        (sides.into_iter(), !matches!(node, LogicalPlan::Values(_) | LogicalPlan::Sort(_)));
    let mut named = |expression: Expr| {
        let name = has_names.then(|| names.save(&expression));
        let rewritten = rewrite(expression, &sides.next().unwrap_or_else(|| all.clone()))?;
        Ok(match name.filter(|_| rewritten.transformed) {
            Some(name) => rewritten.update_data(|it| name.restore(it)),
            None => rewritten,
        })
    };
    node.map_expressions(|expression| match expression {
        Expr::GroupingSet(_) => expression.map_children(&mut named),
        other => named(other),
    })
}

/// Computes the `chosen` parts of a node's expressions below it, in columns that take the next of
/// `names`. The node must have one input, and keeps its outputs.
pub(crate) fn with_columns(
    node: LogicalPlan,
    chosen: impl Fn(&Expr) -> bool,
    names: &mut impl Iterator<Item = String>,
) -> Result<LogicalPlan> {
    let (outputs, output_names) = (node.schema().columns(), NamePreserver::new(&node));
    let mut made = Vec::<(Expr, String)>::new();
    let node = node.map_expressions(|expression| {
        let output_name = output_names.save(&expression);
        let replaced = expression.transform_down(|part| {
            if !chosen(&part) {
                return Ok(Transformed::no(part));
            }
            let same = made.iter().position(|(other, _)| *other == part && !part.is_volatile());
            let position = same.unwrap_or(made.len());
            made.extend(same.is_none().then(|| (part, names.next().unwrap_or_default())));
            Ok(Transformed::yes(Column::from_name(&made[position].1).into()))
        })?;
        Ok(replaced.update_data(|replaced| output_name.restore(replaced)))
    })?;
    let node = node.data.map_children(|input| {
        let mut columns = Vec::from_iter(input.schema().iter().map(Expr::from));
        columns.extend(made.drain(..).map(|(value, name)| value.alias(name)));
        LogicalPlanBuilder::from(input).project(columns)?.build().map(Transformed::yes)
    })?;
    let outputs = outputs.into_iter().map(Expr::from);
    LogicalPlanBuilder::from(node.data.recompute_schema()?).project(outputs)?.build()
}

/// For rewrites that may change a type. Each node is rewritten after its inputs and after its own
/// expressions, and everything that names its columns learns their new types, subqueries too.
pub(crate) fn rewrite_and_retype(
    plan: LogicalPlan,
    expression: Rewrite,
    node: fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<LogicalPlan> {
    Retyping { expression, node }.plan(plan, &[])
}

struct Retyping {
    expression: Rewrite,
    node: fn(LogicalPlan) -> Result<LogicalPlan>,
}

impl Retyping {
    fn plan(&self, plan: LogicalPlan, outer: &[DFSchemaRef]) -> Result<LogicalPlan> {
        // After the outer queries come the nodes whose parents are still to be done. Among those are
        // the tables that a LATERAL subquery can name.
        let mut scopes = outer.to_vec();
        let retyped = plan.transform_up(|node| {
            scopes.truncate(scopes.len() - node.inputs().len());
            let node = map_named(node, |whole, schema| {
                whole.transform_up(|part| self.part(part, schema, &scopes))
            })?;
            let node = match (self.node)(node.data)?.recompute_schema()? {
                LogicalPlan::Subquery(rows) => {
                    let outer_ref_columns = rows.subquery.all_out_ref_exprs();
                    LogicalPlan::Subquery(Subquery { outer_ref_columns, ..rows })
                }
                other => other,
            };
            scopes.push(node.schema().clone());
            Ok(Transformed::yes(node))
        });
        retyped.data()
    }

    fn part(
        &self,
        mut part: Expr,
        schema: &DFSchemaRef,
        outer: &[DFSchemaRef],
    ) -> Result<Transformed<Expr>> {
        match &mut part {
            Expr::OuterReferenceColumn(field, column) => {
                let found =
                    outer.iter().rev().find_map(|it| it.qualified_field_from_column(column).ok());
                found.into_iter().for_each(|(_, own)| *field = own.clone());
            }
            Expr::ScalarSubquery(rows) | Expr::Exists(Exists { subquery: rows, .. }) => {
                let plan = Arc::unwrap_or_clone(std::mem::take(&mut rows.subquery));
                rows.subquery =
                    Arc::new(self.plan(plan, &[outer, std::slice::from_ref(schema)].concat())?);
                rows.outer_ref_columns = rows.subquery.all_out_ref_exprs();
            }
            _ => {}
        }
        (self.expression)(part, schema)
    }
}
