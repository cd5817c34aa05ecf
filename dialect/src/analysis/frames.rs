//! Gives a window frame's offsets, and the key that they apply to, one type in which both are exact.
//!
//! DataFusion's coercion cuts a RANGE offset to the key's type, and takes one that does not fit for
//! UNBOUNDED. It fails on many types of key, even with no offset (apache/datafusion#24915). So
//! [`hide`] keeps it from seeing such frames, and [`settle`] then does its work.

use std::sync::Arc;

use arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, IntervalMonthDayNano, TimeUnit,
};
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Window, WindowFrame, WindowFrameBound, WindowFrameUnits, lit,
};

use crate::walk::rewrite_expressions;

/// Coercion goes by the first key. While that is text, it leaves the offsets as they were written.
const STAND_IN: &str = "#frame";
const DAY: i128 = 86_400_000_000_000;

/// Must run before type coercion.
pub(super) fn hide(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite_expressions(plan, is_window, |mut expression, schema| {
        let Expr::WindowFunction(call) = &mut expression else {
            return Ok(Transformed::no(expression));
        };
        let WindowFunctionParams { window_frame: frame, order_by, .. } = &mut call.params;
        let is_plain = |key: DataType| key.is_numeric() || key.is_string() || is_instant(&key);
        let hides = frame.units == WindowFrameUnits::Range
            && (offsets(frame).next().is_some()
                || !order_by.iter().all(|key| key.expr.get_type(schema).is_ok_and(is_plain)));
        if hides {
            order_by.insert(0, lit(STAND_IN).sort(true, true));
        }
        Ok(Transformed::new_transformed(expression, hides))
    })
}

/// Must run after type coercion.
pub(super) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = rewrite_expressions(plan, is_window, |mut expression, schema| {
        let Expr::WindowFunction(call) = &mut expression else {
            return Ok(Transformed::no(expression));
        };
        let changed = match call.params.window_frame.units {
            WindowFrameUnits::Range => settle_range(&mut call.params, schema)?,
            _ => settle_count(&mut call.params.window_frame)?,
        };
        Ok(Transformed::new_transformed(expression, changed))
    })?;
    plan.transform_up_with_subqueries(split_by_keys).data()
}

fn is_window(part: &Expr) -> bool {
    matches!(part, Expr::WindowFunction(_))
}

fn is_instant(key: &DataType) -> bool {
    matches!(key, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

fn offsets(frame: &mut WindowFrame) -> impl Iterator<Item = &mut ScalarValue> {
    [&mut frame.start_bound, &mut frame.end_bound].into_iter().filter_map(|bound| match bound {
        WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => {
            Some(offset).filter(|offset| !offset.is_null())
        }
        WindowFrameBound::CurrentRow => None,
    })
}

/// If both offsets are on one side of the row, the one that should be nearer to it, and the other.
fn near_and_far(frame: &WindowFrame) -> Option<(&ScalarValue, &ScalarValue)> {
    use WindowFrameBound::{Following, Preceding};
    match (&frame.start_bound, &frame.end_bound) {
        (Preceding(far), Preceding(near)) | (Following(near), Following(far)) => {
            Some((near, far)).filter(|_| !near.is_null() && !far.is_null())
        }
        _ => None,
    }
}

/// For ROWS and GROUPS. Returns whether it changed the frame.
fn settle_count(frame: &mut WindowFrame) -> Result<bool> {
    let most = ScalarValue::from(i64::MAX.cast_unsigned());
    if offsets(frame).any(|offset| *offset > most) {
        return plan_err!("a frame's offset must fit a BIGINT");
    }
    let is_empty = near_and_far(frame).is_some_and(|(near, far)| near > far);
    if is_empty {
        let before_all = WindowFrameBound::Preceding(most);
        *frame = WindowFrame::new_bounds(WindowFrameUnits::Rows, before_all.clone(), before_all);
    }
    Ok(is_empty)
}

/// Returns whether it changed the call.
fn settle_range(call: &mut WindowFunctionParams, schema: &DFSchema) -> Result<bool> {
    let WindowFunctionParams { window_frame: frame, order_by, .. } = call;
    if order_by.len() < 2 || order_by[0].expr != lit(STAND_IN) {
        return Ok(false);
    }
    order_by.remove(0);
    if offsets(frame).next().is_none() {
        // The same rows, found by equality alone. DataFusion's comparison of lists is not its sort's.
        let counted = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::Preceding(_) => {
                WindowFrameBound::Preceding(ScalarValue::UInt64(None))
            }
            WindowFrameBound::Following(_) => {
                WindowFrameBound::Following(ScalarValue::UInt64(None))
            }
            WindowFrameBound::CurrentRow => WindowFrameBound::CurrentRow,
        };
        let (start, end) = (counted(&frame.start_bound), counted(&frame.end_bound));
        *frame = WindowFrame::new_bounds(WindowFrameUnits::Groups, start, end);
        return Ok(true);
    }
    if offsets(frame).any(|offset| offset.try_as_str().is_none()) {
        return Ok(true);
    }

    let key = &mut order_by[0].expr;
    let common = match key.get_type(schema)? {
        DataType::Dictionary(_, values) => type_offsets(frame, &values)?,
        other => type_offsets(frame, &other)?,
    };
    *key = std::mem::take(key).cast_to(&common, schema)?;
    if near_and_far(frame).is_some_and(|(near, far)| may_exceed(near, far)) {
        return not_impl_err!("a RANGE frame that can end before it starts is not supported");
    }
    // DataFusion takes a frame that ends at `n PRECEDING` to need no later row, but that of a NULL
    // or an infinity reaches to its last peer. It does wait for `-n FOLLOWING`. A start is written
    // likewise, since the window may be run backwards.
    let start = match &frame.start_bound {
        WindowFrameBound::Following(offset) => {
            WindowFrameBound::Preceding(offset.arithmetic_negate()?)
        }
        other => other.clone(),
    };
    let end = match &frame.end_bound {
        WindowFrameBound::Preceding(offset) => {
            WindowFrameBound::Following(offset.arithmetic_negate()?)
        }
        other => other.clone(),
    };
    if matches!(
        (&frame.start_bound, &frame.end_bound),
        (
            WindowFrameBound::Following(_),
            WindowFrameBound::Preceding(_) | WindowFrameBound::CurrentRow
        ) | (WindowFrameBound::CurrentRow, WindowFrameBound::Preceding(_))
    ) {
        return plan_err!("a frame cannot end before it starts");
    }
    *frame = WindowFrame::new_bounds(WindowFrameUnits::Range, start, end);
    Ok(true)
}

/// Parses the offsets. Returns the type that the key must take, in which adding one cannot overflow.
fn type_offsets(frame: &mut WindowFrame, key: &DataType) -> Result<DataType> {
    let texts: Vec<_> = offsets(frame).map(|offset| offset.to_string()).collect();
    if is_instant(key) {
        let intervals = texts.iter().map(|text| interval(text)).collect::<Result<Vec<_>>>()?;
        for (offset, interval) in offsets(frame).zip(&intervals) {
            *offset = ScalarValue::IntervalMonthDayNano(Some(*interval));
        }
        // Nanoseconds reach only from 1677 to 2262.
        let is_short = |interval: &_| longest(*interval) < 100 * 372 * DAY;
        return Ok(match key {
            DataType::Date32 if intervals.iter().all(|it| it.nanoseconds == 0) => key.clone(),
            DataType::Timestamp(TimeUnit::Nanosecond, _) if intervals.iter().all(is_short) => {
                key.clone()
            }
            DataType::Timestamp(_, zone) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            _ => DataType::Timestamp(TimeUnit::Microsecond, None),
        });
    }
    if !key.is_numeric() && !key.is_null() {
        return not_impl_err!(
            "a RANGE frame with an offset needs a number, a date or a timestamp as its key, not {key}"
        );
    }
    if let Some(text) = texts.iter().find(|text| !is_digits(text)) {
        return plan_err!("the RANGE offset of a number must be a number, not '{text}'");
    }
    let common = if key.is_floating() { key.clone() } else { exact_type(key, &texts)? };
    for (offset, text) in offsets(frame).zip(texts) {
        *offset = ScalarValue::try_from_string(text, &common)?;
    }
    Ok(common)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn exact_type(key: &DataType, offsets: &[String]) -> Result<DataType> {
    let (mut whole, mut scale) = match *key {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => {
            (usize::from(precision.saturating_sub_signed(scale)), scale.try_into().unwrap_or(0))
        }
        DataType::Int64 | DataType::UInt64 => (20, 0),
        _ => (10, 0),
    };
    for offset in offsets {
        let (before, after) = offset.split_once('.').unwrap_or((offset, ""));
        (whole, scale) = (whole.max(before.len()), scale.max(after.len()));
    }
    let is_whole = !key.is_decimal() && !offsets.iter().any(|offset| offset.contains('.'));
    match (u8::try_from(whole + scale + 1), i8::try_from(scale)) {
        (Ok(..=18), _) if is_whole => Ok(DataType::Int64),
        (Ok(..=38), Ok(scale)) => Ok(DataType::Decimal128(Decimal128Type::MAX_PRECISION, scale)),
        (Ok(..=76), Ok(scale)) => Ok(DataType::Decimal256(Decimal256Type::MAX_PRECISION, scale)),
        _ => plan_err!("a RANGE frame's key and offset have too many digits"),
    }
}

fn interval(text: &str) -> Result<IntervalMonthDayNano> {
    if is_digits(text) {
        return plan_err!(
            "the RANGE offset of a date or timestamp needs a unit, as in INTERVAL '{text} days'"
        );
    }
    let interval = parse_interval_month_day_nano(text)?;
    if shortest(interval) < 0 || longest(interval) > 100_000 * 372 * DAY {
        return plan_err!("a RANGE offset must be from 0 to 100,000 years, not '{text}'");
    }
    Ok(interval)
}

fn may_exceed(near: &ScalarValue, far: &ScalarValue) -> bool {
    match (near, far) {
        (
            ScalarValue::IntervalMonthDayNano(Some(near)),
            ScalarValue::IntervalMonthDayNano(Some(far)),
        ) => far.checked_sub(*near).is_none_or(|gap| shortest(gap) < 0),
        _ => near > far,
    }
}

/// In nanoseconds, whatever the lengths of the months.
fn shortest(interval: IntervalMonthDayNano) -> i128 {
    length(interval, 28).min(length(interval, 31))
}

fn longest(interval: IntervalMonthDayNano) -> i128 {
    length(interval, 28).max(length(interval, 31))
}

fn length(interval: IntervalMonthDayNano, days_in_a_month: i128) -> i128 {
    let days = i128::from(interval.months) * days_in_a_month + i128::from(interval.days);
    days * DAY + i128::from(interval.nanoseconds)
}

/// The calls of one node must have the same keys, and a cast may have parted them.
fn split_by_keys(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
    let first_type = |call: &Expr| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => call
            .params
            .order_by
            .first()
            .and_then(|key| key.expr.get_type(window.input.schema()).ok()),
        _ => None,
    };
    let runs: Vec<_> = window.window_expr.chunk_by(|a, b| first_type(a) == first_type(b)).collect();
    if runs.len() < 2 {
        return Ok(Transformed::no(node));
    }
    let stacked = runs.into_iter().try_fold(window.input.clone(), |input, calls| {
        Window::try_new(calls.to_vec(), input).map(|it| Arc::new(LogicalPlan::Window(it)))
    });
    Ok(Transformed::yes(Arc::unwrap_or_clone(stacked?)))
}
