//! Searches and rewrites of a plan's expressions.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};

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

/// Rewrites, from its leaves up, each expression of which some part `matters`. Names are kept.
pub(crate) fn rewrite_expressions(
    plan: LogicalPlan,
    matters: fn(&Expr) -> bool,
    rewrite: fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<LogicalPlan> {
    plan.transform_up_with_subqueries(|node| {
        if !node_has(&node, matters) {
            return Ok(Transformed::no(node));
        }
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        node.map_expressions(|expression| {
            let name = names.save(&expression);
            let rewritten = expression.transform_up(|part| rewrite(part, &schema))?;
            Ok(rewritten.update_data(|rewritten| name.restore(rewritten)))
        })
    })
    .data()
}
