//! `round`, `trunc`, `ceil` and `floor` (apache/datafusion#15174).
//!
//! A decimal result has the places that were asked for, so its type depends on a value. It must not
//! change when the optimiser folds that value to a constant. So only a BIGINT constant sets the
//! type, and `analysis` casts any other number of places to INT, with which the scale is kept.

use arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, Float32Array, Float64Array};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, DecimalType, Float32Type,
    Float64Type, Int32Type, Int64Type,
};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::ReturnFieldArgs;

use super::call::{Call, Reader};
use super::define::Function;
use super::kinds::{double, integer, number};

#[derive(Clone, Copy, PartialEq)]
enum Toward {
    /// A half goes away from zero.
    Nearest,
    Zero,
    Up,
    Down,
}

pub(super) fn all() -> Vec<Function> {
    let places = |given: &DataType| match given {
        DataType::Int32 => Some(DataType::Int32),
        other => integer(other),
    };
    let inexact = |given: &DataType| match number(given)? {
        DataType::Int64 => double(given),
        other => Some(other),
    };
    let define = |name, toward| {
        Function::named(name).gives_by(result_type).runs(move |call| round(call, toward))
    };
    vec![
        define("round", Toward::Nearest).takes_optional(&[number], &[places]),
        define("trunc", Toward::Zero).takes_optional(&[number], &[places]),
        define("ceil", Toward::Up).takes(&[inexact]),
        define("floor", Toward::Down).takes(&[inexact]),
    ]
}

fn result_type(call: &ReturnFieldArgs) -> Result<DataType> {
    let places = match call.scalar_arguments.get(1) {
        None => 0,
        Some(Some(ScalarValue::Int64(Some(places)))) => {
            i8::try_from(*places.max(&0)).unwrap_or(i8::MAX)
        }
        Some(_) => i8::MAX,
    };
    // One more digit before the point, for 9.5.
    let narrowed = |precision: u8, scale: i8, most: u8| {
        let kept = scale.min(places);
        ((precision.saturating_sub(scale.abs_diff(kept)) + 1).min(most), kept)
    };
    Ok(match *call.arg_fields[0].data_type() {
        DataType::Decimal128(precision, scale) => {
            let (precision, scale) = narrowed(precision, scale, Decimal128Type::MAX_PRECISION);
            DataType::Decimal128(precision, scale)
        }
        DataType::Decimal256(precision, scale) => {
            let (precision, scale) = narrowed(precision, scale, Decimal256Type::MAX_PRECISION);
            DataType::Decimal256(precision, scale)
        }
        ref other => other.clone(),
    })
}

#[expect(clippy::cast_possible_truncation, reason = "a REAL is rounded as a DOUBLE, and put back")]
fn round(call: &Call, toward: Toward) -> Result<ArrayRef> {
    let places: Reader<i64> = if call.count() > 1 && *call.type_of(1) == DataType::Int32 {
        let places = call.values::<Int32Type>(1)?;
        Box::new(move |row| places(row).map(i64::from))
    } else {
        call.integers_or(1, 0)?
    };
    match (call.type_of(0), call.result_type()) {
        (DataType::Decimal128(_, from), &DataType::Decimal128(precision, to)) => {
            let result = exact::<Decimal128Type>(call, places, toward, *from, to)?;
            result.as_primitive::<Decimal128Type>().validate_decimal_precision(precision)?;
            Ok(result)
        }
        (DataType::Decimal256(_, from), &DataType::Decimal256(precision, to)) => {
            let result = exact::<Decimal256Type>(call, places, toward, *from, to)?;
            result.as_primitive::<Decimal256Type>().validate_decimal_precision(precision)?;
            Ok(result)
        }
        (DataType::Int64, _) => exact::<Int64Type>(call, places, toward, 0, 0),
        (DataType::Float32, _) => {
            let value = call.values::<Float32Type>(0)?;
            call.each::<Float32Array, _>(|row| {
                Some(Ok(float(value(row)?.into(), places(row)?, toward) as f32))
            })
        }
        _ => {
            let value = call.values::<Float64Type>(0)?;
            call.each::<Float64Array, _>(|row| Some(Ok(float(value(row)?, places(row)?, toward))))
        }
    }
}

/// `from` and `to` are the scales of the argument and the result.
fn exact<T: ArrowPrimitiveType>(
    call: &Call,
    places: Reader<i64>,
    toward: Toward,
    from: i8,
    to: i8,
) -> Result<ArrayRef> {
    let value = call.values::<T>(0)?;
    call.each_value::<T>(|row| {
        let (value, places) = (value(row)?, places(row)?.clamp(-200, from.into()));
        let rounded = without_digits(value, i64::from(from) - places, toward).and_then(|kept| {
            let zeros = || power_of_ten(i64::from(to) - places);
            if kept.is_zero() { Some(kept) } else { kept.mul_checked(zeros()?).ok() }
        });
        Some(rounded.ok_or_else(|| exec_datafusion_err!("the result of {} overflows", call.name)))
    })
}

fn without_digits<N: ArrowNativeTypeOp>(value: N, digits: i64, toward: Toward) -> Option<N> {
    if digits == 0 {
        return Some(value);
    }
    let (kept, rest) = match power_of_ten::<N>(digits) {
        Some(unit) => (value.div_wrapping(unit), value.mod_wrapping(unit)),
        None => (N::ZERO, value),
    };
    let half = || power_of_ten::<N>(digits - 1)?.mul_checked(N::usize_as(5)).ok();
    let (up, down) = match toward {
        Toward::Nearest => half()
            .map_or((false, false), |half| (rest.is_ge(half), rest.is_le(half.neg_wrapping()))),
        Toward::Zero => (false, false),
        Toward::Up => (rest.is_gt(N::ZERO), false),
        Toward::Down => (false, rest.is_lt(N::ZERO)),
    };
    kept.add_checked(N::usize_as(up.into())).ok()?.sub_checked(N::usize_as(down.into())).ok()
}

fn power_of_ten<N: ArrowNativeTypeOp>(exponent: i64) -> Option<N> {
    N::usize_as(10).pow_checked(exponent.try_into().ok()?).ok()
}

/// As DuckDB does it, by scaling in floating point.
fn float(value: f64, places: i64, toward: Toward) -> f64 {
    let whole = match toward {
        Toward::Nearest => f64::round,
        Toward::Zero => f64::trunc,
        Toward::Up => f64::ceil,
        Toward::Down => f64::floor,
    };
    if places == 0 || !value.is_finite() {
        return whole(value);
    }
    let unit = 10_f64.powf(places.unsigned_abs() as f64);
    let rounded = match places {
        // Up to here the unit is exact.
        1..=22 if toward == Toward::Nearest && is_just_under_a_half(value.abs(), unit) => {
            (value * unit).trunc() / unit
        }
        1.. => whole(value * unit) / unit,
        _ => whole(value / unit) * unit,
    };
    match rounded.is_finite() {
        true => rounded,
        false if places < 0 && toward == Toward::Nearest => 0.0,
        false => value,
    }
}

/// Whether the product ends in a half only because it was rounded up. Its error is found by
/// Dekker's method, since `mul_add` may ask the CPU for its features, which an enclave cannot.
fn is_just_under_a_half(value: f64, unit: f64) -> bool {
    let halves = |whole: f64| {
        let spread = whole * f64::from((1 << 27) + 1);
        let high = spread - (spread - whole);
        (high, whole - high)
    };
    let (product, (a, b), (c, d)) = (value * unit, halves(value), halves(unit));
    product.fract() == 0.5 && a * c - product + a * d + b * c + b * d < 0.0
}
