//! Lets one operand of AND or OR keep rows from another that would fail on them, as in
//! `b <> 0 AND a / b > 1`.
//!
//! DataFusion evaluates both on every row (apache/datafusion#8927), but it keeps to CASE. Operands
//! that cannot fail go first, and the others in the order in which they were written.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_binary_owned;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, LogicalPlan, Operator, binary_expr, lit};

use crate::walk::{can_fail, map_named, node_has, size};

/// A guard repeats its operands, so guards inside guards would grow without bound.
const MAX_REPEATED_NODES: usize = 2_000;

/// What is made of a condition's value.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// NULL and false come to the same.
    Test,
    Value,
}

pub(super) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_connective =
        |part: &Expr| matches!(part, Expr::BinaryExpr(it) if it.op.is_logic_operator());
    let rewritten = plan.transform_up_with_subqueries(|node| {
        if !node_has(&node, is_connective) {
            return Ok(Transformed::no(node));
        }
        let node = match node {
            LogicalPlan::Filter(mut filter) => {
                filter.predicate = guarded(filter.predicate, Use::Test)?;
                LogicalPlan::Filter(filter)
            }
            LogicalPlan::Join(mut join) => {
                join.filter = join.filter.map(|it| guarded(it, Use::Test)).transpose()?;
                LogicalPlan::Join(join)
            }
            other => map_named(other, |it, _| guarded(it, Use::Value).map(Transformed::yes))?.data,
        };
        Ok(Transformed::yes(node))
    });
    rewritten.data()
}

fn guarded(expression: Expr, usage: Use) -> Result<Expr> {
    let rewritten = expression.transform_down(|part| {
        Ok(match part {
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                Transformed::new(connected(part, op, usage)?, true, TreeNodeRecursion::Jump)
            }
            other if usage == Use::Test => {
                Transformed::new(guarded(other, Use::Value)?, true, TreeNodeRecursion::Jump)
            }
            other => Transformed::no(other),
        })
    });
    rewritten.data()
}

fn connected(chain: Expr, op: Operator, usage: Use) -> Result<Expr> {
    if !can_fail(&chain) {
        return Ok(chain);
    }
    let operands = split_binary_owned(chain, op).into_iter().map(|it| guarded(it, usage));
    let (risky, safe): (Vec<_>, Vec<_>) =
        operands.collect::<Result<Vec<_>>>()?.into_iter().partition(can_fail);
    let all = |operands: Vec<Expr>| {
        operands.into_iter().reduce(|left, right| binary_expr(left, op, right))
    };
    let safe = all(safe);
    let mut steps: Vec<_> = safe.iter().cloned().chain(risky).collect();
    let nodes: usize = steps.iter().map(|it| size(it, MAX_REPEATED_NODES + 1)).sum();
    if usage == Use::Value && (steps.iter().any(Expr::is_volatile) || nodes > MAX_REPEATED_NODES) {
        return Ok(all(steps).unwrap_or_default());
    }

    let undecided = if usage == Use::Value { all(steps.clone()) } else { steps.last().cloned() };
    steps.pop();
    let decides = |step: Expr| match (op, usage) {
        (Operator::Or, _) => (step.into(), lit(true).into()),
        (_, Use::Test) => (step.is_not_true().into(), lit(false).into()),
        (_, Use::Value) => (step.is_false().into(), lit(false).into()),
    };
    let case = Expr::Case(Case::new(
        None,
        steps.into_iter().map(decides).collect(),
        undecided.map(Box::new),
    ));
    // The host and the scans can use only conditions that stand outside the CASE.
    Ok(match safe {
        Some(safe) if op == Operator::And && usage == Use::Test && !safe.is_volatile() => {
            safe.and(case)
        }
        _ => case,
    })
}
