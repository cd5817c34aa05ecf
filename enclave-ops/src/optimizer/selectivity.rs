//! Guesses what a filter leaves of its input.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, InListExpr, IsNotNullExpr, IsNullExpr, Literal, NotExpr,
};

use super::{Expr, position_of, read_by};
use crate::estimate::Estimate;

/// What passes a test of which nothing is known.
pub(super) const UNKNOWN_SHARE: f64 = 0.3;
/// What is equal to a value, or NULL, if there is nothing to go by.
const RARE_SHARE: f64 = 0.05;

pub(super) fn filtered(input: &Estimate, test: &Expr) -> Estimate {
    let mut narrowed = input.clone();
    let rows = input.rows * share(&mut narrowed, test);
    narrowed.with_rows(rows)
}

/// The share of rows that pass. It narrows the columns that are tested, so a range's two ends add up.
fn share(input: &mut Estimate, test: &Expr) -> f64 {
    if let Some(test) = test.downcast_ref::<BinaryExpr>() {
        let (left, right) = (test.left(), test.right());
        match *test.op() {
            Operator::And => share(input, left) * share(input, right),
            Operator::Or => {
                let (mut a, mut b) = (input.clone(), input.clone());
                let shares = share(&mut a, left) + share(&mut b, right);
                for ((both, a), b) in input.columns.iter_mut().zip(a.columns).zip(b.columns) {
                    both.distinct = both.distinct.min(a.distinct + b.distinct);
                    both.domain = both.domain.min(a.domain + b.domain);
                }
                shares.min(1.0)
            }
            operator if read_by([left]).is_empty() => {
                compared(input, right, operator.swap().unwrap_or(operator), left)
            }
            operator => compared(input, left, operator, right),
        }
    } else if let Some(test) = test.downcast_ref::<InListExpr>() {
        match test.negated() {
            true => 1.0 - RARE_SHARE,
            false => among(input, test.expr(), test.list().len() as f64),
        }
    } else if let Some(test) = test.downcast_ref::<CaseExpr>()
        && let [(guard, guarded)] = test.when_then_expr()
    {
        // How the dialect writes an AND whose second part can fail.
        share(input, guard) * share(input, guarded)
    } else if let Some(test) = test.downcast_ref::<NotExpr>() {
        (1.0 - share(&mut input.clone(), test.arg())).max(RARE_SHARE)
    } else if test.is::<IsNullExpr>() {
        RARE_SHARE
    } else if test.is::<IsNotNullExpr>() {
        1.0 - RARE_SHARE
    } else {
        UNKNOWN_SHARE
    }
}

fn compared(input: &mut Estimate, value: &Expr, operator: Operator, other: &Expr) -> f64 {
    let is_below = match operator {
        Operator::Eq | Operator::IsNotDistinctFrom if read_by([other]).is_empty() => {
            return among(input, value, 1.0);
        }
        Operator::Eq | Operator::IsNotDistinctFrom => return RARE_SHARE,
        Operator::NotEq | Operator::IsDistinctFrom => return 1.0 - RARE_SHARE,
        Operator::Lt | Operator::LtEq => true,
        Operator::Gt | Operator::GtEq => false,
        _ => return UNKNOWN_SHARE,
    };
    // A wider integer counts in the same units, and another scale does not.
    let column = position_of(value).or_else(|| {
        let cast = value.downcast_ref::<CastExpr>().filter(|it| it.cast_type().is_integer());
        position_of(cast?.expr())
    });
    let limit = other.downcast_ref().map(Literal::value).and_then(units);
    let Some((column, limit)) = column.map(|it| &mut input.columns[it]).zip(limit) else {
        return UNKNOWN_SHARE;
    };
    let Some((least, greatest)) = column.bounds else { return UNKNOWN_SHARE };
    let limit = limit.clamp(least, greatest);
    let left = if is_below { (least, limit) } else { (limit, greatest) };
    let share = (left.1 - left.0 + 1.0) / (greatest - least + 1.0);
    column.bounds = Some(left);
    column.distinct = (column.distinct * share).max(1.0);
    column.domain = (column.domain * share).max(1.0);
    share
}

/// The share that has one of `count` values.
fn among(input: &mut Estimate, value: &Expr, count: f64) -> f64 {
    let value = value.downcast_ref::<CastExpr>().map_or(value, CastExpr::expr);
    let Some(column) = position_of(value).map(|it| &mut input.columns[it]) else {
        return (RARE_SHARE * count).min(UNKNOWN_SHARE);
    };
    let share = (count / column.distinct).min(1.0);
    column.distinct = column.distinct.min(count);
    share
}

/// As the integer that Arrow holds.
fn units(value: &ScalarValue) -> Option<f64> {
    use ScalarValue::*;
    Some(match *value {
        Int8(it) => it?.into(),
        Int16(it) => it?.into(),
        Int32(it) | Date32(it) => it?.into(),
        Int64(it)
        | TimestampSecond(it, _)
        | TimestampMillisecond(it, _)
        | TimestampMicrosecond(it, _)
        | TimestampNanosecond(it, _) => it? as f64,
        Decimal128(it, ..) => it? as f64,
        _ => return None,
    })
}
