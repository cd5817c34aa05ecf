//! CAST, with SQL's meaning. Arrow's cuts where SQL rounds, reads a number as a date, applies an
//! offset that SQL ignores, and spells values in its own way.

mod from_text;
pub(crate) mod nanoseconds;
mod to_text;
pub(crate) mod zones;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, ListArray, StringArray, StructArray};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{self, can_cast_types};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{
    Decimal128Type, Decimal256Type, FieldRef, Fields, Float32Type, Float64Type,
};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, Result, ScalarValue, exec_datafusion_err, plan_err};

#[cfg(feature = "sql")]
pub(crate) use from_text::interval;

use crate::operation::{Nulls, Operation, Typing};
use crate::types::{self, Family, INTERVAL, digits, widens};

/// Its second operand is a NULL of the type to cast to.
pub(crate) static CAST: Operation = Operation {
    name: "cast_to",
    symbol: None,
    types: operand_types,
    nulls: Nulls::WithFirstOperand,
    run: |operands, to| cast(&operands[0].values, to),
};

pub(crate) static TRY_CAST: Operation = Operation {
    name: "try_cast_to",
    nulls: Nulls::Anytime,
    run: |operands, to| try_cast(&operands[0].values, to),
    ..CAST
};

/// A cast to NUMERIC with no precision. As in PostgreSQL it keeps an exact number's digits, and 15
/// of a float's.
pub(crate) static TO_NUMERIC: Operation = Operation {
    name: "to_numeric",
    symbol: None,
    types: |operands| {
        let [from] = take_function_args("NUMERIC", operands)?;
        let to =
            digits(from).map_or(Decimal128(38, 18), |(whole, scale)| types::decimal(whole, scale));
        check(from, &to).map(|()| (operands.to_vec(), to))
    },
    nulls: Nulls::WithAnyOperand,
    run: |operands, to| {
        let values = &operands[0].values;
        let places = match values.data_type() {
            Float32 => 5,
            Float64 => 14,
            _ => return cast(values, to),
        };
        let floats = cast(values, &Float64)?;
        let spelled = floats
            .as_primitive::<Float64Type>()
            .iter()
            .map(|it| Some(format!("{:.places$e}", it?)));
        cast(&(Arc::new(spelled.collect::<StringArray>()) as ArrayRef), to)
    },
};

fn operand_types(operands: &[DataType]) -> Result<Typing> {
    let [from, to] = take_function_args("CAST", operands)?;
    check(from, to).map(|()| (operands.to_vec(), to.clone()))
}

/// Whether DataFusion's own cast is right. The planner and the scans see through that one.
pub(crate) fn is_native(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (List(from), List(to)) => is_native(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) if from.len() == to.len() => {
            let native =
                |(from, to): (&FieldRef, &FieldRef)| is_native(from.data_type(), to.data_type());
            !in_step(from, to) || from.iter().zip(to).all(native)
        }
        _ if widens(from, to) || from.is_integer() && to.is_floating() => true,
        (Binary | LargeBinary | BinaryView | List(_), _) if Family::of(to) == Family::Text => false,
        (_, Binary | LargeBinary | BinaryView) if Family::of(from) == Family::Text => false,
        _ => Family::of(from) == Family::Other || Family::of(to) == Family::Other,
    }
}

/// Whether fields of one name have one position. DataFusion pairs the fields of others by name.
fn in_step(from: &Fields, to: &Fields) -> bool {
    from.iter().zip(to).all(|(from, to)| from.name() == to.name())
}

/// Refuses a cast that neither engine has.
pub(crate) fn check(from: &DataType, to: &DataType) -> Result<()> {
    use Family::{Interval, Moment, Number, Text, Time};
    let remedy = match (from, to, Family::of(from), Family::of(to)) {
        (List(from), List(to), ..) => return check(from.data_type(), to.data_type()),
        (List(item), _, _, Text) => return check(item.data_type(), to),
        (Struct(from), Struct(to), ..) => {
            return from
                .iter()
                .zip(to)
                .try_for_each(|(from, to)| check(from.data_type(), to.data_type()));
        }
        (.., Number, Moment) => {
            ": write a date in quotes, or call to_timestamp on seconds since 1970"
        }
        (.., Number, Interval) => ": multiply it by an interval, such as INTERVAL '1 day'",
        (.., Moment | Time | Interval, Number) => ": use extract, as in extract(epoch FROM x)",
        (.., Number, Time) | (Date32 | Date64, _, _, Time) => "",
        (.., Text, Interval) | (.., Interval, Interval) | (.., Number, Family::Boolean) => {
            return Ok(());
        }
        _ if can_cast_types(from, to) => return Ok(()),
        _ => "",
    };
    plan_err!("{} cannot be cast to {}{remedy}", types::name(from), types::name(to))
}

/// Fails on a value that the type cannot hold.
pub fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert(values, to, true)
}

pub(crate) fn constant(value: &ScalarValue, to: &DataType) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&cast(&value.to_array()?, to)?, 0)
}

/// Gives NULL for a value that the type cannot hold.
fn try_cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert(values, to, false)
}

fn convert(values: &ArrayRef, to: &DataType, must_fit: bool) -> Result<ArrayRef> {
    let converted: ArrayRef = match (values.data_type(), to) {
        (from, _) if from == to => return Ok(values.clone()),
        (List(_), List(item)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = convert(&items, item.data_type(), must_fit)?;
            Arc::new(ListArray::try_new(item.clone(), offsets, items, nulls)?)
        }
        (Struct(from), Struct(fields)) if from.len() == fields.len() && in_step(from, fields) => {
            let structs = values.as_struct();
            let columns = structs.columns().iter().zip(fields);
            let columns =
                columns.map(|(values, field)| convert(values, field.data_type(), must_fit));
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), columns, structs.nulls().cloned())?)
        }
        // Only DuckDB has TRY_CAST, and it rounds such a text.
        (from, _) if !must_fit && from.is_string() && to.is_integer() => {
            or_null(&or_null(values, &Decimal128(38, 0))?, to)?
        }
        _ => or_null(values, to)?,
    };
    if must_fit && converted.logical_null_count() > values.logical_null_count() {
        let lost = (0..values.len()).find(|&row| values.is_valid(row) && converted.is_null(row));
        return Err(misfit(&values.slice(lost.unwrap_or_default(), 1), to));
    }
    Ok(converted)
}

fn misfit(value: &ArrayRef, to: &DataType) -> DataFusionError {
    let spelled =
        to_text::spell(value).ok().and_then(|it| it.iter().next().flatten().map(str::to_owned));
    let (spelled, name) = (spelled.unwrap_or_default(), nanoseconds::describe(to));
    match (Family::of(value.data_type()), to) {
        (Family::Text, Binary | LargeBinary | BinaryView) => exec_datafusion_err!(
            "cannot cast '{spelled}' to {name}: write \\x once, and then pairs of hex digits"
        ),
        (Family::Text, _) => exec_datafusion_err!("cannot cast '{spelled}' to {name}"),
        (_, Duration(_)) => exec_datafusion_err!(
            "cannot store the interval {spelled}: a column holds only days and a time of under 24 hours"
        ),
        _ => exec_datafusion_err!("cannot cast {spelled} to {name}: it is out of range"),
    }
}

fn or_null(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    Ok(match (Family::of(from), Family::of(to)) {
        (Family::Text, Family::Text) | (Family::Null, _) => compute::cast(values, to)?,
        (_, Family::Text) => compute::cast(&to_text::spell(values)?, to)?,
        (Family::Text, _) => {
            from_text::read(compute::cast(values, &Utf8View)?.as_string_view(), to)?
        }
        (Family::Number, Family::Number) => number(values, to)?,
        (Family::Number, Family::Boolean) => compute::cast(&number(values, &Float64)?, to)?,
        (Family::Moment, Family::Time) => {
            let times = nanoseconds::of(values)?.unary(|it| it.rem_euclid(nanoseconds::DAY));
            nanoseconds::try_into(&times, to)?
        }
        // Parquet stores a length of time, but no interval. What would come back changed is refused.
        (Family::Interval, Family::Interval) if *from == INTERVAL => {
            let stored = nanoseconds::try_into(&nanoseconds::of(values)?, to)?;
            compute::nullif(&stored, &distinct(&try_cast(&stored, from)?, values)?)?
        }
        (Family::Interval, Family::Interval) if matches!(from, Interval(_)) => {
            compute::cast(values, to)?
        }
        (source, target) if source.is_temporal() && source == target => {
            nanoseconds::try_into(&nanoseconds::of(values)?, to)?
        }
        _ => compute::cast(values, to)?,
    })
}

/// A half goes to the even integer from a float, and away from zero from a decimal, as in both engines.
fn number(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = values.data_type();
    let step: ArrayRef = match from {
        _ if from.is_floating() && to.is_integer() => {
            let floats = compute::cast(values, &Float64)?;
            Arc::new(
                floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even),
            )
        }
        Float64 if *to == Float32 => {
            #[expect(clippy::cast_possible_truncation, reason = "that is the cast")]
            let narrowed =
                |wide: f64| Some(wide as f32).filter(|it| it.is_finite() || !wide.is_finite());
            Arc::new(values.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(narrowed))
        }
        _ if from.is_decimal() && to.is_integer() => compute::cast(values, &Decimal128(38, 0))?,
        _ if from.is_decimal() && to.is_floating() => return number(&nearest_floats(values)?, to),
        _ => values.clone(),
    };
    Ok(compute::cast(&step, to)?)
}

/// Arrow rounds twice, so that its 0.1 of one scale is not its 0.1 of another.
fn nearest_floats(decimals: &ArrayRef) -> Result<ArrayRef> {
    let (_, scale) = digits(decimals.data_type()).unwrap_or_default();
    let by_text = |unscaled: &dyn std::fmt::Display| {
        format!("{unscaled}e{}", -scale).parse().unwrap_or(f64::NAN)
    };
    let floats: Float64Array = match decimals.data_type() {
        // A division rounds once if both its operands are exact.
        Decimal128(_, 0..=22) => {
            let divisor = 10_i128.pow(scale.unsigned_abs().into()) as f64;
            decimals.as_primitive::<Decimal128Type>().unary(|unscaled| {
                match i64::try_from(unscaled) {
                    Ok(small) if small.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => {
                        small as f64 / divisor
                    }
                    _ => by_text(&unscaled),
                }
            })
        }
        _ => {
            let wide = compute::cast(decimals, &Decimal256(76, scale))?;
            wide.as_primitive::<Decimal256Type>().unary(|unscaled| by_text(&unscaled))
        }
    };
    Ok(Arc::new(floats))
}

/// The processor gives some NaNs a minus sign, and Arrow sorts those before all numbers.
pub fn one_nan(values: ArrayRef) -> ArrayRef {
    match values.data_type() {
        Float64 => {
            let floats = values.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|it| if it.is_nan() { f64::NAN } else { it }))
        }
        Float32 => {
            let floats = values.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|it| if it.is_nan() { f32::NAN } else { it }))
        }
        _ => values,
    }
}
