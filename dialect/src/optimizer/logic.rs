//! The laws of AND, OR and NOT that hold in SQL's logic of three values.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::expr::{InList, Like};
use datafusion::logical_expr::utils::{
    conjunction, split_binary_owned, split_conjunction, split_conjunction_owned,
};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};

use super::simplify::is_comparison;
use crate::walk::can_fail;

/// `NOT operand`, with the NOT moved inwards as far as it goes.
pub(super) fn negated(operand: Expr) -> Transformed<Expr> {
    Transformed::yes(match operand {
        Expr::Not(twice) => *twice,
        Expr::IsNull(value) => Expr::IsNotNull(value),
        Expr::IsNotNull(value) => Expr::IsNull(value),
        Expr::InList(list) => Expr::InList(InList { negated: !list.negated, ..list }),
        Expr::Like(like) => Expr::Like(Like { negated: !like.negated, ..like }),
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let operands = split_binary_owned(operand, op).into_iter().map(|it| negated(it).data);
            let dual = if op == Operator::And { Operator::Or } else { Operator::And };
            operands.reduce(|left, right| binary_expr(left, dual, right)).unwrap_or_default()
        }
        Expr::BinaryExpr(binary) => match binary.op.negate().filter(|it| is_comparison(*it)) {
            Some(op) => Expr::BinaryExpr(BinaryExpr { op, ..binary }),
            None => return Transformed::no(Expr::Not(Expr::BinaryExpr(binary).into())),
        },
        other => return Transformed::no(Expr::Not(other.into())),
    })
}

/// An AND or an OR, without a side that is true or false, and without what both sides repeat.
pub(super) fn connected(BinaryExpr { left, op, right }: BinaryExpr) -> Transformed<Expr> {
    let decisive = ScalarValue::Boolean(Some(op == Operator::Or));
    let is_known = |side: &Expr| side.as_literal().is_some_and(|it| !it.is_null());
    match (*left, *right) {
        (known, other) | (other, known) if is_known(&known) => {
            Transformed::yes(if known.as_literal() == Some(&decisive) { known } else { other })
        }
        (left, right) if op == Operator::Or => factored(left, right),
        (left, right) => Transformed::no(left.and(right)),
    }
}

/// `(a AND b) OR (a AND c)` is `a AND (b OR c)`, in which `a` can be the key of a join.
fn factored(left: Expr, right: Expr) -> Transformed<Expr> {
    let in_left = split_conjunction(&left);
    // One that can fail must stay behind whatever guards it.
    let is_shared = |it: &&Expr| in_left.contains(it) && !it.is_volatile() && !can_fail(it);
    let shared: Vec<_> = split_conjunction(&right).into_iter().filter(is_shared).cloned().collect();
    if shared.is_empty() {
        return Transformed::no(left.or(right));
    }
    let rest = |side| {
        conjunction(split_conjunction_owned(side).into_iter().filter(|it| !shared.contains(it)))
    };
    let either = rest(left).zip(rest(right)).map(|(left, right)| left.or(right));
    Transformed::yes(conjunction(shared.iter().cloned().chain(either)).unwrap_or_default())
}

/// An OR of `tests` that is no deeper than it must be.
pub(super) fn any(mut tests: Vec<Expr>) -> Expr {
    match tests.len() {
        0 | 1 => tests.pop().unwrap_or(lit(false)),
        count => {
            let second_half = tests.split_off(count / 2);
            any(tests).or(any(second_half))
        }
    }
}
