//! The functions that make a list of another's items.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, DynComparator, Int64Array, ListArray};
use arrow::compute::concat;
use arrow::datatypes::{ArrowNativeType, DataType, Int64Type};
use datafusion::common::cast::{as_list_array, as_map_array};
use datafusion::common::{Result, exec_err};

use super::items::Role::{Item, List};
use super::items::{comparator, gather, is_present, like_the_first, of_one_type};
use crate::functions::call::Call;
use crate::functions::define::Function;
use crate::functions::kinds::{integer, list, text};

pub(super) fn all() -> Vec<Function> {
    let of_list = |name| Function::named(name).gives_by(like_the_first);
    vec![
        of_list("array_remove").takes_if(of_one_type([List, Item])).runs(remove),
        of_list("array_replace").takes_if(of_one_type([List, Item, Item])).runs(replace),
        of_list("array_distinct").takes(&[list]).runs(distinct),
        of_list("array_intersect").takes_if(of_one_type([List, List])).runs(intersect),
        of_list("array_sort").takes_optional(&[list], &[text, text]).runs(sort),
        of_list("array_slice").takes_optional(&[list, integer, integer], &[integer]).runs(slice),
        Function::named("array_resize").runs(resize),
        Function::named("array_repeat").runs(|call| {
            call.check_copies(1, |_| Some(item_bytes(call, 0))).and_then(|()| call.stock())
        }),
        Function::named("arrays_zip").runs(zip),
        Function::named("map_extract").runs(look_up).gives_by(|call| {
            let DataType::Map(entries, _) = call.arg_fields[0].data_type() else {
                return exec_err!("map_extract takes a map");
            };
            let DataType::Struct(fields) = entries.data_type() else {
                return exec_err!("a map's entries must be structs");
            };
            Ok(DataType::new_list(fields[1].data_type().clone(), true))
        }),
    ]
}

/// Every item that is equal, as in PostgreSQL, and not only the first.
fn remove(call: &Call) -> Result<ArrayRef> {
    let ((items, list), (values, value)) = (call.lists(0)?, call.items(1));
    let compare = comparator(items, values)?;
    let kept = |row| Some(Ok(list(row)?.filter(|it| compare(*it, value(row)).is_ne()).collect()));
    gather(items, call.collect(kept)?)
}

fn replace(call: &Call) -> Result<ArrayRef> {
    let ((items, list), (olds, old), (news, new)) = (call.lists(0)?, call.items(1), call.items(2));
    let compare = comparator(items, olds)?;
    let rows = call.collect(|row| {
        let choose = |it| if compare(it, old(row)).is_eq() { items.len() + new(row) } else { it };
        Some(Ok(list(row)?.map(choose).collect()))
    })?;
    gather(&concat(&[items, news])?, rows)
}

/// The first of each value, in the list's order. As in DuckDB, NULL is left out.
fn firsts(
    list: Range<usize>,
    compare: &DynComparator,
    keeps: impl Fn(usize) -> bool,
) -> Vec<usize> {
    let mut kept: Vec<_> = list.filter(|it| keeps(*it)).collect();
    kept.sort_by(|a, b| compare(*a, *b));
    kept.dedup_by(|a, b| compare(*a, *b).is_eq());
    kept.sort_unstable();
    kept
}

fn distinct(call: &Call) -> Result<ArrayRef> {
    let (items, list) = call.lists(0)?;
    let (compare, present) = (comparator(items, items)?, is_present(items));
    gather(items, call.collect(|row| Some(Ok(firsts(list(row)?, &compare, &present))))?)
}

fn intersect(call: &Call) -> Result<ArrayRef> {
    let ((items, list), (others, other)) = (call.lists(0)?, call.lists(1)?);
    let (compare, across) = (comparator(items, items)?, comparator(items, others)?);
    let present = is_present(items);
    let rows = call.collect(|row| {
        let is_shared = |it| other(row).unwrap_or_default().any(|other| across(it, other).is_eq());
        Some(Ok(firsts(list(row)?, &compare, |it| present(it) && is_shared(it))))
    })?;
    gather(items, rows)
}

/// NULL comes last unless it is asked for first, as in DuckDB.
fn sort(call: &Call) -> Result<ArrayRef> {
    let (items, list) = call.lists(0)?;
    let (compare, present) = (comparator(items, items)?, is_present(items));
    let (direction, nulls) = (call.texts_or(1, "ASC")?, call.texts_or(2, "NULLS LAST")?);
    let is_second = |word: &str, choices: [&str; 2]| match choices
        .iter()
        .position(|it| it.eq_ignore_ascii_case(word))
    {
        Some(index) => Ok(index == 1),
        None => exec_err!("array_sort takes {} or {}, and not '{word}'", choices[0], choices[1]),
    };
    let rows = call.collect(|row| {
        let (mut sorted, direction, nulls) =
            (Vec::from_iter(list(row)?), direction(row)?, nulls(row)?);
        Some(is_second(direction, ["ASC", "DESC"]).and_then(|descends| {
            let nulls_first = is_second(nulls, ["NULLS LAST", "NULLS FIRST"])?;
            sorted.sort_by(|a, b| if descends { compare(*b, *a) } else { compare(*a, *b) });
            sorted.sort_by_key(|it| present(*it) == nulls_first);
            Ok(sorted)
        }))
    })?;
    gather(items, rows)
}

/// Both ends are included, and a negative one counts from the end, as in DuckDB.
fn slice(call: &Call) -> Result<ArrayRef> {
    let (items, list) = call.lists(0)?;
    let (from, to) = (call.values::<Int64Type>(1)?, call.values::<Int64Type>(2)?);
    let stride = call.integers_or(3, 1)?;
    let rows = call.collect(|row| {
        let (list, from, to, stride) = (list(row)?, from(row)?, to(row)?, stride(row)?);
        let size = |it: i64| usize::try_from(it.unsigned_abs()).unwrap_or(usize::MAX);
        let number =
            |it: i64| if it < 0 { (list.len() + 1).saturating_sub(size(it)) } else { size(it) };
        let (first, last) = if stride < 0 { (to, from) } else { (from, to) };
        let within = list.clone().take(number(last)).skip(number(first).saturating_sub(1));
        Some(match stride {
            0 => exec_err!("the stride of a slice cannot be zero"),
            1.. => Ok(within.step_by(size(stride)).collect()),
            _ => Ok(within.rev().step_by(size(stride)).collect()),
        })
    })?;
    gather(items, rows)
}

/// A size of NULL means 0, as in DuckDB.
fn resize(call: &Call) -> Result<ArrayRef> {
    call.check_copies(1, |_| Some(item_bytes(call, call.count() - 1)))?;
    let size = call.values::<Int64Type>(1)?;
    let sizes = Int64Array::from_iter_values((0..call.rows).map(|row| size(row).unwrap_or(0)));
    if sizes.values().iter().any(|it| *it < 0) {
        return exec_err!("the size of a list cannot be negative");
    }
    call.stock_with(|arguments| arguments[1] = (Arc::new(sizes) as ArrayRef).into())
}

/// About what one copy of an argument takes in a list.
fn item_bytes(call: &Call, argument: usize) -> usize {
    let (items, _) = call.items(argument);
    16 + items.to_data().get_slice_memory_size().unwrap_or(0) / items.len().max(1)
}

/// A NULL list is an empty one, as in DuckDB.
fn zip(call: &Call) -> Result<ArrayRef> {
    let zipped = call.stock()?;
    let (item, offsets, items, _) = as_list_array(&zipped)?.clone().into_parts();
    Ok(Arc::new(ListArray::try_new(item, offsets, items, None)?))
}

/// A list of the key's value, which is empty if the map lacks the key.
fn look_up(call: &Call) -> Result<ArrayRef> {
    let ((maps, map), (keys, key)) = (call.items(0), call.items(1));
    let (is_map, maps) = (is_present(maps), as_map_array(maps)?);
    let compare = comparator(maps.keys(), keys)?;
    let rows = call.collect(|row| {
        let map = Some(map(row)).filter(|it| is_map(*it))?;
        let entries = maps.offsets()[map].as_usize()..maps.offsets()[map + 1].as_usize();
        Some(Ok(entries.filter(|it| compare(*it, key(row)).is_eq()).take(1).collect()))
    })?;
    gather(maps.values(), rows)
}
