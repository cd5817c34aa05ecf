//! Compares the items of lists, and builds lists of them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DynComparator, ListArray, UInt64Array, make_comparator,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, cast, take};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type, IntervalMonthDayNanoType};
use datafusion::common::Result;
use datafusion::logical_expr::ReturnFieldArgs;
use datafusion::logical_expr::binary::comparison_coercion;

use crate::functions::kinds::{item, plain};

#[derive(Clone, Copy)]
pub(super) enum Role {
    List,
    Item,
    Text,
}

/// A form in which the lists' items and the single items all get one type.
pub(super) fn of_one_type<const N: usize>(
    roles: [Role; N],
) -> impl Fn(&[DataType]) -> Option<Vec<DataType>> {
    move |types| {
        let mut shared = Some(DataType::Null).filter(|_| types.len() == N)?;
        for (role, given) in roles.iter().zip(types) {
            shared = match role {
                Role::List => common(&shared, plain(item(given)?))?,
                Role::Item => common(&shared, plain(given))?,
                Role::Text => shared,
            };
        }
        let cast = |role: &Role| match role {
            Role::List => DataType::new_list(shared.clone(), true),
            Role::Item => shared.clone(),
            Role::Text => DataType::Utf8,
        };
        Some(roles.iter().map(cast).collect())
    }
}

fn common(left: &DataType, right: &DataType) -> Option<DataType> {
    match (left, right) {
        (DataType::Null, other) | (other, DataType::Null) => Some(other.clone()),
        _ if left.is_nested() != right.is_nested() => None,
        _ => comparison_coercion(left, right),
    }
}

pub(super) fn like_the_first(call: &ReturnFieldArgs) -> Result<DataType> {
    Ok(call.arg_fields[0].data_type().clone())
}

/// In SQL's order, with NULL last and equal to itself.
pub(super) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    let options = SortOptions { descending: false, nulls_first: false };
    Ok(make_comparator(&keys(left)?, &keys(right)?, options)?)
}

/// Arrow would tell the two zeros apart, and a day from 24 hours.
fn keys(items: &ArrayRef) -> Result<ArrayRef> {
    if let Some(intervals) = items.as_primitive_opt::<IntervalMonthDayNanoType>() {
        return Ok(Arc::new(intervals.unary::<_, Decimal128Type>(|it| {
            let days = i128::from(it.months) * 30 + i128::from(it.days);
            days * 86_400_000_000_000 + i128::from(it.nanoseconds)
        })));
    }
    if !items.data_type().is_floating() {
        return Ok(items.clone());
    }
    let (floats, key) =
        (cast(items, &DataType::Float64)?, |it: f64| if it.is_nan() { f64::NAN } else { it + 0.0 });
    Ok(Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(key)))
}

pub(super) fn is_present(items: &ArrayRef) -> impl Fn(usize) -> bool + use<> {
    let nulls = items.logical_nulls();
    move |index| nulls.as_ref().is_none_or(|it| it.is_valid(index))
}

/// A list for each row, of the items at those positions.
pub(super) fn gather(items: &ArrayRef, rows: Vec<Option<Vec<usize>>>) -> Result<ArrayRef> {
    let positions = rows.iter().flatten().flatten().map(|position| *position as u64);
    let items = take(items, &UInt64Array::from_iter_values(positions), None)?;
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|it| it.as_ref().map_or(0, Vec::len)));
    let field = Field::new_list_field(items.data_type().clone(), true).into();
    let nulls = rows.iter().map(Option::is_some).collect();
    Ok(Arc::new(ListArray::try_new(field, offsets, items, Some(nulls))?))
}
