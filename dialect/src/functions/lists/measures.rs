//! The functions that count, add up or spell a list.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, UInt64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::items::is_present;
use crate::functions::call::Call;
use crate::functions::define::Function;
use crate::functions::kinds::{double, item, list, number, text};

pub(super) fn all() -> Vec<Function> {
    let count = |name| Function::named(name).signed(DataType::Int64);
    let doubles = |given: &DataType| Some(DataType::new_list(double(item(given)?)?, true));
    vec![
        count("array_length"),
        count("cardinality"),
        count("array_position"),
        Function::named("array_positions").signed(DataType::new_list(DataType::Int64, true)),
        Function::named("array_ndims").takes(&[list]).gives(DataType::Int64).runs(depth),
        Function::named("array_dims").gives(DataType::Utf8).runs(bounds),
        Function::named("array_avg").takes(&[doubles]),
        Function::named("array_product").takes(&[doubles]),
        Function::named("array_sum").takes(&[decimals]).takes(&[doubles]).runs(sum).gives_by(
            |call| Ok(item(call.arg_fields[0].data_type()).cloned().unwrap_or(DataType::Null)),
        ),
        Function::named("array_distance").runs(of_vectors),
        Function::named("cosine_distance").runs(of_vectors),
        Function::named("inner_product").runs(of_vectors),
        Function::named("array_to_string").takes_optional(&[texts, text], &[text]).runs(joined),
    ]
}

fn decimals(given: &DataType) -> Option<DataType> {
    let scale = match number(item(given)?)? {
        DataType::Int64 => 0,
        DataType::Decimal128(_, scale) => scale,
        _ => return None,
    };
    Some(DataType::new_list(DataType::Decimal128(Decimal128Type::MAX_PRECISION, scale), true))
}

/// The items are cast to text, and so are spelled as SQL spells them.
fn texts(given: &DataType) -> Option<DataType> {
    let item = item(given)?;
    let spelled = text(item).or_else(|| texts(item)).unwrap_or(DataType::Utf8);
    Some(DataType::new_list(spelled, true))
}

fn joined(call: &Call) -> Result<ArrayRef> {
    let ((_, list), separator, null) = (call.lists(0)?, call.texts(1)?, call.texts_or(2, "")?);
    call.check_rows(|row| {
        Some(list(row)?.len() * (separator(row)?.len() + null(row).map_or(0, str::len)))
    })?;
    call.stock()
}

/// An empty list has none, as in PostgreSQL.
fn depth(call: &Call) -> Result<ArrayRef> {
    let (_, list) = call.lists(0)?;
    let inner = |it: &&DataType| !it.is_null();
    let levels =
        std::iter::successors(item(call.type_of(0)), |it| Some(*it).filter(inner).and_then(item));
    let depth = levels.count() as i64;
    call.each::<Int64Array, _>(|row| (!list(row)?.is_empty()).then_some(Ok(depth)))
}

/// As PostgreSQL spells them: `[1:2][1:3]`.
fn bounds(call: &Call) -> Result<ArrayRef> {
    let lengths = call.stock()?;
    let lengths = lengths.as_list_opt::<i32>();
    call.each::<StringArray, String>(|row| {
        let lengths = lengths.filter(|it| it.is_valid(row))?.value(row);
        let lengths = lengths.as_primitive_opt::<UInt64Type>()?.values().iter();
        Some(Ok(lengths.map(|length| format!("[1:{length}]")).collect()))
    })
}

/// As in DuckDB, a NULL among a vector's items is an error.
fn of_vectors(call: &Call) -> Result<ArrayRef> {
    let measures = call.stock()?;
    let (left, right) = (call.array(0)?, call.array(1)?);
    let (has_left, has_right) = (is_present(&left), is_present(&right));
    let has_gap = |row: usize| {
        let gap_in = |lists: &ArrayRef| {
            let items = cast(&lists.slice(row, 1), &DataType::new_list(DataType::Float64, true));
            items.is_ok_and(|it| it.as_list::<i32>().value(0).null_count() > 0)
        };
        measures.is_null(row)
            && has_left(row)
            && has_right(row)
            && (gap_in(&left) || gap_in(&right))
    };
    match (0..call.rows).any(has_gap) {
        true => exec_err!("{} takes lists with no NULL in them", call.name),
        false => Ok(measures),
    }
}

/// Exact numbers are added exactly.
fn sum(call: &Call) -> Result<ArrayRef> {
    let (items, list) = call.lists(0)?;
    let Some(decimals) = items.as_primitive_opt::<Decimal128Type>() else { return call.stock() };
    let present = is_present(items);
    call.each_value::<Decimal128Type>(|row| {
        let mut values = list(row)?.filter(|it| present(*it)).map(|it| decimals.value(it));
        let first = values.next()?;
        let fits =
            |it: &i128| Decimal128Type::is_valid_decimal_precision(*it, decimals.precision());
        let sum = values.try_fold(first, i128::checked_add).filter(fits);
        Some(sum.ok_or_else(|| exec_datafusion_err!("the sum of a list overflows")))
    })
}
