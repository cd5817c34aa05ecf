//! Functions of text and bytes, where DataFusion's panic, or give what neither engine gives.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListBuilder, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::compute::kernels::length::length as byte_length;
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::common::{Result, exec_err};

use super::call::Call;
use super::define::Function;
use super::kinds::{bytes, integer, list, spelled, text};

pub(super) fn all() -> Vec<Function> {
    let padding = |name| Function::named(name).takes_if(pad_types).runs(pad);
    let narrow = |given: &DataType| (*given == DataType::Int32).then_some(DataType::Int32);
    vec![
        Function::named("concat").takes_if(|types| one_text_type(types, 1)),
        Function::named("concat_ws").takes_if(|types| one_text_type(types, 2)).runs(|call| {
            let separator = call.texts(0)?;
            call.check_rows(|row| Some(separator(row)?.len() * (call.count() - 2)))?;
            call.stock()
        }),
        Function::named("character_length")
            .takes(&[text])
            .takes(&[bytes])
            .takes(&[list])
            .takes(&[spelled])
            .gives(DataType::Int32)
            .runs(length),
        Function::named("substr").takes_optional(&[text, not_text], &[integer]),
        Function::named("octet_length")
            .takes(&[text])
            .takes(&[bytes])
            .gives(DataType::Int32)
            .runs(|call| Ok(cast(&byte_length(&call.array(0)?)?, &DataType::Int32)?)),
        Function::named("overlay"),
        Function::named("left").takes(&[spelled, integer]),
        Function::named("right").takes(&[spelled, integer]),
        Function::named("repeat").takes(&[text, integer]).runs(|call| {
            let value = call.texts(0)?;
            call.check_copies(1, |row| Some(value(row)?.len())).and_then(|()| call.stock())
        }),
        Function::named("replace").runs(replace),
        Function::named("string_split")
            .takes(&[text, text])
            .gives(DataType::new_list(DataType::Utf8, true))
            .runs(split),
        Function::named("typeof").takes(&[|given| Some(given.clone())]).gives(DataType::Utf8).runs(
            |call| call.each::<StringArray, _>(|_| Some(Ok(crate::types::name(call.type_of(0))))),
        ),
        Function::named("split_part"),
        Function::named("chr").takes(&[integer]),
        padding("lpad"),
        padding("rpad"),
        Function::named("to_hex").takes(&[narrow]).takes(&[integer]).runs(to_hex),
        Function::named("encode").runs(encode),
        Function::named("decode").takes(&[text, text]).gives(DataType::Binary).runs(decode),
    ]
}

/// In PostgreSQL, `substring(a FROM 'b')` searches for a pattern.
fn not_text(given: &DataType) -> Option<DataType> {
    integer(given).filter(|_| !given.is_string())
}

/// Each value is cast to text, and so is spelled as SQL spells it.
fn one_text_type(types: &[DataType], least: usize) -> Option<Vec<DataType>> {
    let texts: Vec<_> = types.iter().map(spelled).collect::<Option<_>>()?;
    let widest =
        [DataType::LargeUtf8, DataType::Utf8View].into_iter().find(|it| texts.contains(it));
    (types.len() >= least).then(|| vec![widest.unwrap_or(DataType::Utf8); types.len()])
}

fn length(call: &Call) -> Result<ArrayRef> {
    Ok(match call.type_of(0).is_string() {
        true => cast(&call.stock()?, &DataType::Int32)?,
        false => byte_length(&call.array(0)?)?,
    })
}

fn replace(call: &Call) -> Result<ArrayRef> {
    if let (Ok(value), Ok(old), Ok(new)) = (call.texts(0), call.texts(1), call.texts(2)) {
        call.check_rows(|row| {
            let (value, old, new) = (value(row)?, old(row)?, new(row)?);
            (new.len() > old.len() && !old.is_empty())
                .then(|| value.matches(old).count().saturating_mul(new.len()))
        })?;
    }
    call.stock()
}

/// An empty separator parts the characters, and a NULL one nothing.
fn split(call: &Call) -> Result<ArrayRef> {
    let (value, separator, mut lists) =
        (call.texts(0)?, call.texts(1)?, ListBuilder::new(StringBuilder::new()));
    call.check_rows(|row| Some(size_of::<&str>() * value(row)?.matches(separator(row)?).count()))?;
    lists.extend((0..call.rows).map(|row| {
        let parts: Vec<_> = match (value(row)?, separator(row)) {
            (value, None) => vec![value],
            (value, Some("")) => value.split_inclusive(|_| true).collect(),
            (value, Some(separator)) => value.split(separator).collect(),
        };
        Some(parts.into_iter().map(Some))
    }));
    Ok(Arc::new(lists.finish()))
}

fn pad_types(types: &[DataType]) -> Option<Vec<DataType>> {
    let ([value, length] | [value, length, _]) = types else { return None };
    let fill = types.get(2).map(spelled);
    [Some(spelled(value)), Some(integer(length)), fill].into_iter().flatten().collect()
}

/// DataFusion's panics on a negative length, which means 0.
fn pad(call: &Call) -> Result<ArrayRef> {
    call.check_copies(1, |_| Some(1))?;
    let length = call.values::<Int64Type>(1)?;
    if (0..call.rows).filter_map(&length).all(|it| it >= 0) {
        return call.stock();
    }
    let lengths: Int64Array = (0..call.rows).map(|row| Some(length(row)?.max(0))).collect();
    call.stock_with(|arguments| arguments[1] = (Arc::new(lengths) as ArrayRef).into())
}

/// A negative number has as many digits as its type.
fn to_hex(call: &Call) -> Result<ArrayRef> {
    if *call.type_of(0) == DataType::Int64 {
        return call.stock();
    }
    let value = call.values::<Int32Type>(0)?;
    call.each::<StringArray, _>(|row| Some(Ok(format!("{:x}", value(row)?))))
}

/// PostgreSQL's base64 is padded, and has a newline after each 76 characters of data.
fn encode(call: &Call) -> Result<ArrayRef> {
    let (encoded, format) = (cast(&call.stock()?, &DataType::Utf8)?, call.texts(1)?);
    let encoded = encoded.as_string::<i32>();
    let texts = call.each::<StringArray, _>(|row| {
        let digits = encoded.is_valid(row).then(|| encoded.value(row))?;
        if format(row)? == "hex" {
            return Some(Ok(digits.to_owned()));
        }
        let (mut text, mut rest) = (String::new(), digits.trim_end_matches('='));
        while let Some((line, after)) = rest.split_at_checked(76) {
            text.extend([line, "\n"]);
            rest = after;
        }
        Some(Ok(text + rest + &"=".repeat(rest.len().next_multiple_of(4) - rest.len())))
    })?;
    Ok(cast(&texts, call.result_type())?)
}

/// As in PostgreSQL, white space is passed over, and base64 must be padded.
fn decode(call: &Call) -> Result<ArrayRef> {
    let (encoded, format) = (call.texts(0)?, call.texts(1)?);
    let digits = call.each::<StringArray, _>(|row| {
        let digits: String = encoded(row)?.split_ascii_whitespace().collect();
        Some(match format(row)? != "hex" && !digits.len().is_multiple_of(4) {
            true => exec_err!("base64 comes in groups of four characters: pad it with ="),
            false => Ok(digits),
        })
    })?;
    let digits = cast(&digits, &DataType::Binary)?;
    call.stock_with(|arguments| arguments[0] = digits.into())
}
