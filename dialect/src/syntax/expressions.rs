//! Spells out the expressions that DataFusion's SQL planner would give another meaning.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, DateTimeField, ExactNumberInfo, Expr, Interval, Statement,
    UnaryOperator, Value,
};

use super::calls::call;
use super::walk::visit_expressions_mut;
use super::{finished, flow};
use crate::casts;
use crate::operators::time_zone::AT_TIME_ZONE;

pub(super) fn spell_out(statement: &mut Statement) -> Result<()> {
    finished(visit_expressions_mut(statement, |expression| {
        *expression = flow(rewrite(std::mem::replace(expression, Expr::value(Value::Null))))?;
        flow(Ok(()))
    }))
}

fn rewrite(expression: Expr) -> Result<Expr> {
    use BinaryOperator::{Gt, GtEq, Lt, LtEq};
    use ExactNumberInfo::None as Unlimited;
    Ok(match expression {
        Expr::AtTimeZone { timestamp, time_zone } => {
            call(AT_TIME_ZONE.name, [*time_zone, *timestamp])
        }
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            data_type: DataType::Numeric(Unlimited) | DataType::Decimal(Unlimited),
            expr,
            array: false,
            format: None,
        } => call(casts::TO_NUMERIC.name, [*expr]),
        Expr::Interval(Interval { value, leading_field: Some(unit), last_field: None, .. })
            if constant_text(&value).is_none() =>
        {
            so_many(*value, unit)?
        }
        Expr::Interval(interval) => Expr::Interval(in_plain_units(interval)?),
        // DataFusion would put the sign on the interval's first field alone.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(*expr, Expr::Interval(_)) => {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: Expr::Nested(expr).into() }
        }
        Expr::BinaryOp { left, op: op @ (Lt | LtEq | Gt | GtEq), right } => match (*left, *right) {
            (Expr::Tuple(left), Expr::Tuple(right)) => compare_rows(left, op, right)?,
            (left, right) => binary(left, op, right),
        },
        other => other,
    })
}

/// The first pair that differs decides, and a NULL before it leaves the answer unknown.
fn compare_rows(left: Vec<Expr>, op: BinaryOperator, right: Vec<Expr>) -> Result<Expr> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, Or};
    if left.len() != right.len() {
        return plan_err!("rows of {} and {} values cannot be compared", left.len(), right.len());
    }
    let strictly = if matches!(op, Gt | GtEq) { Gt } else { Lt };
    let mut pairs = left.into_iter().zip(right).rev();
    let last = pairs.next().map(|(left, right)| rewrite(binary(left, op, right)));
    pairs.try_fold(
        last.unwrap_or_else(|| plan_err!("a row cannot be empty"))?,
        |rest, (left, right)| {
            let decides = rewrite(binary(left.clone(), strictly.clone(), right.clone()))?;
            Ok(binary(decides, Or, binary(binary(left, Eq, right), And, rest)))
        },
    )
}

/// `INTERVAL (n) DAY`. As in DuckDB, only seconds and milliseconds keep a fraction.
fn so_many(count: Expr, unit: DateTimeField) -> Result<Expr> {
    use DateTimeField::{Millisecond, Milliseconds, Second, Seconds};
    let cast = |value: Expr, data_type| Expr::Cast {
        kind: CastKind::Cast,
        expr: value.into(),
        data_type,
        array: false,
        format: None,
    };
    let count = match (cast(count, DataType::DoublePrecision), &unit) {
        (count, Second | Seconds | Millisecond | Milliseconds) => count,
        (count, _) => cast(call("trunc", [count]), DataType::BigInt(None)),
    };
    let one = rewrite(super::expression(&format!("INTERVAL 1 {unit}"))?)?;
    Ok(Expr::Nested(binary(count, BinaryOperator::Multiply, one).into()))
}

/// Reads the constant as a cast does, and writes it as DataFusion will read it back.
fn in_plain_units(interval: Interval) -> Result<Interval> {
    let Some(text) = constant_text(&interval.value) else { return Ok(interval) };
    let is_number = text.trim().parse::<f64>().is_ok();
    let text = match &interval.leading_field {
        None => text,
        Some(unit) if !is_number => {
            return plan_err!("INTERVAL '{text}' {unit}: give only a number before the unit");
        }
        Some(unit @ (DateTimeField::Second | DateTimeField::Seconds)) => format!("{text} {unit}"),
        Some(unit) => format!("{} {unit}", text.split('.').next().unwrap_or_default()),
    };
    let value = casts::interval(&text).ok_or_else(|| {
        plan_datafusion_err!(
            "'{text}' is not an interval: write one as '2 days 3 hours' or '01:30:00'"
        )
    })?;
    let text =
        format!("{} months {} days {} nanoseconds", value.months, value.days, value.nanoseconds);
    Ok(Interval {
        value: Expr::value(Value::SingleQuotedString(text)).into(),
        leading_field: None,
        ..interval
    })
}

fn constant_text(expression: &Expr) -> Option<String> {
    match expression {
        Expr::Value(value) => match &value.value {
            Value::Number(text, _) | Value::SingleQuotedString(text) => Some(text.clone()),
            _ => None,
        },
        Expr::UnaryOp { op, expr } => Some(format!("{op}{}", constant_text(expr)?)),
        Expr::Nested(inner) => constant_text(inner),
        _ => None,
    }
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}
