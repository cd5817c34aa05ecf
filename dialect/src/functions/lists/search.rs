//! Tests of what a list holds. ANY and ALL are NULL where a NULL might have matched, while
//! `array_has` and its relatives pass over NULL items, as in DuckDB.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, lit};

use super::items::Role::{Item, List, Text};
use super::items::{comparator, is_present, of_one_type};
use crate::functions::call::Call;
use crate::functions::define::Function;

pub(super) fn all() -> Vec<Function> {
    let test = |name| Function::named(name).gives(DataType::Boolean);
    vec![
        test("compare_any").takes_if(of_one_type([Item, Text, List])).runs(compare_any).simplifies(
            |arguments| {
                let is_equality = arguments[1].as_literal()?.try_as_str()? == Some("=");
                is_equality.then(|| in_list(&arguments[0], &arguments[2], true))?
            },
        ),
        test("array_has")
            .takes_if(of_one_type([List, Item]))
            .runs(has)
            .simplifies(|arguments| in_list(&arguments[1], &arguments[0], false)),
        test("array_has_all")
            .takes_if(of_one_type([List, List]))
            .runs(|call| has_items(call, true)),
        test("array_has_any")
            .takes_if(of_one_type([List, List]))
            .runs(|call| has_items(call, false)),
    ]
}

/// A constant list as IN, which the host and the indexes can serve.
fn in_list(value: &Expr, list: &Expr, keeps_nulls: bool) -> Option<Expr> {
    let ScalarValue::List(list) = list.as_literal()? else { return None };
    let items = list.iter().next()??;
    let kind = items.data_type();
    if kind.is_floating() || kind.is_nested() || matches!(kind, DataType::Interval(_)) {
        return None;
    }
    let present = is_present(&items);
    let kept = (0..items.len()).filter(|index| keeps_nulls || present(*index));
    let constants = kept.map(|index| ScalarValue::try_from_array(&items, index).ok().map(lit));
    let constants = constants.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())?;
    Some(value.clone().in_list(constants, false))
}

fn compare_any(call: &Call) -> Result<ArrayRef> {
    let holds = match call.texts(1)?(0).unwrap_or_default() {
        "=" => Ordering::is_eq,
        "<>" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        other => return plan_err!("ANY and ALL take a comparison, and '{other}' is not one"),
    };
    let ((values, value), (items, list)) = (call.items(0), call.lists(2)?);
    let compare = comparator(values, items)?;
    let (has_value, has_item) = (is_present(values), is_present(items));
    call.each::<BooleanArray, _>(|row| {
        let (value, mut list) = (value(row), list(row)?);
        let is_known = |item| has_value(value) && has_item(item);
        let is_found = list.clone().any(|item| is_known(item) && holds(compare(value, item)));
        (is_found || list.all(is_known)).then_some(Ok(is_found))
    })
}

fn has(call: &Call) -> Result<ArrayRef> {
    let ((items, list), (values, value)) = (call.lists(0)?, call.items(1));
    let (compare, has_value) = (comparator(values, items)?, is_present(values));
    call.each::<BooleanArray, _>(|row| {
        let (value, mut list) = (value(row), list(row)?);
        (has_value(value) || list.is_empty())
            .then(|| Ok(list.any(|item| compare(value, item).is_eq())))
    })
}

fn has_items(call: &Call, needs_all: bool) -> Result<ArrayRef> {
    let ((items, list), (values, sought)) = (call.lists(0)?, call.lists(1)?);
    let (compare, has_value) = (comparator(values, items)?, is_present(values));
    call.each::<BooleanArray, _>(|row| {
        let (list, mut sought) = (list(row)?, sought(row)?.filter(|it| has_value(*it)));
        let is_found = |value| list.clone().any(|item| compare(value, item).is_eq());
        Some(Ok(if needs_all { sought.all(is_found) } else { sought.any(is_found) }))
    })
}
