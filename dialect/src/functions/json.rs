//! Functions that read JSON from text, as DuckDB's do.

use std::fmt;

use arrow::array::{BooleanArray, Int64Array, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::call::{Call, Compiled};
use super::define::Function;
use super::kinds::{integer, text};

const MOST_LEVELS: usize = 128;

pub(super) fn all() -> Vec<Function> {
    let at_path =
        |name| Function::named(name).takes_optional(&[text], &[text]).takes(&[text, integer]);
    let as_text = |name, value: fn(&RawValue) -> Option<Result<String>>| {
        at_path(name).gives(DataType::Utf8).runs(move |call| {
            let found = found(call)?;
            call.each::<StringArray, _>(|row| value(found[row]??))
        })
    };
    vec![
        as_text("json_extract", |json| Some(minified(json, 0))),
        as_text("json_extract_string", |json| match json.get().as_bytes() {
            b"null" => None,
            [b'"', ..] => Some(serde_json::from_str(json.get()).map_err(malformed)),
            _ => Some(minified(json, 0)),
        }),
        as_text("json_type", |json| Some(Ok(type_of(json.get()).to_owned()))),
        at_path("json_exists").gives(DataType::Boolean).runs(|call| {
            let found = found(call)?;
            call.each::<BooleanArray, _>(|row| Some(Ok(found[row]?.is_some())))
        }),
        at_path("json_array_length").gives(DataType::Int64).runs(|call| {
            let found = found(call)?;
            call.each::<Int64Array, _>(|row| Some(Ok(items(found[row]??).len() as i64)))
        }),
        at_path("json_keys").gives(DataType::new_list(DataType::Utf8, true)).runs(|call| {
            let mut lists = ListBuilder::new(StringBuilder::new());
            let keys = |json| members(json).into_iter().map(|(key, _)| Some(key));
            lists.extend(found(call)?.into_iter().map(|json| json.flatten().map(keys)));
            Ok(std::sync::Arc::new(lists.finish()))
        }),
        // What a cast to JSON calls.
        Function::named("as_json").takes(&[text]).gives(DataType::Utf8).runs(|call| {
            let json = call.texts(0)?;
            call.each::<StringArray, _>(|row| json(row).map(|it| parse(it).map(|_| it)))
        }),
        Function::named("json_valid").takes(&[text]).gives(DataType::Boolean).runs(|call| {
            let json = call.texts(0)?;
            call.each::<BooleanArray, _>(|row| Some(Ok(parse(json(row)?).is_ok())))
        }),
    ]
}

fn parse(text: &str) -> Result<&RawValue> {
    serde_json::from_str(text).map_err(malformed)
}

fn malformed(error: serde_json::Error) -> DataFusionError {
    exec_datafusion_err!("malformed JSON: {error}")
}

/// For each row with no NULL argument, what is at the path, if anything.
fn found<'a>(call: &'a Call) -> Result<Vec<Option<Option<&'a RawValue>>>> {
    let is_position = call.count() == 2 && call.type_of(1).is_integer();
    let (json, mut compiled) = (call.texts(0)?, Compiled::new());
    let path = call.texts_or(if is_position { 2 } else { 1 }, "$")?;
    let position = call.integers_or(if is_position { 1 } else { 2 }, 0)?;
    call.collect(|row| {
        let (json, path, position) = (json(row)?, path(row)?, position(row)?);
        Some(parse(json).and_then(|json| match is_position {
            true => Ok(Step { key: None, position: Some(position) }.from(json)),
            false => Ok(
                compiled.get(path, || steps(path))?.iter().try_fold(json, |it, step| step.from(it)),
            ),
        }))
    })
}

/// Into an object by its key, or into an array by its position, which if negative is from the end.
struct Step {
    key: Option<String>,
    position: Option<i64>,
}

impl Step {
    fn key(key: &str) -> Self {
        Self { key: Some(key.to_owned()), position: None }
    }

    fn from<'a>(&self, json: &'a RawValue) -> Option<&'a RawValue> {
        if json.get().starts_with('{') {
            return members(json)
                .into_iter()
                .find(|(key, _)| Some(key) == self.key.as_ref())
                .map(|it| it.1);
        }
        let (items, position) = (items(json), self.position?);
        let start = if position < 0 { items.len() as i64 } else { 0 };
        items.get(usize::try_from(start + position).ok()?).copied()
    }
}

/// Of `$.a[0]`, of the pointer `/a/0`, or of one bare key.
fn steps(path: &str) -> Result<Vec<Step>> {
    if let Some(pointer) = path.strip_prefix('/') {
        let step = |part: &str| Step {
            position: part.parse::<u32>().ok().map(i64::from),
            ..Step::key(&part.replace("~1", "/").replace("~0", "~"))
        };
        return Ok(pointer.split('/').map(step).collect());
    }
    let Some(mut rest) = path.strip_prefix('$') else {
        return Ok(Vec::from_iter((!path.is_empty()).then(|| Step::key(path))));
    };
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let next = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').map(|(key, rest)| (Step::key(key), rest))
        } else if let Some(bare) = rest.strip_prefix('.') {
            let (key, rest) = bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len()));
            (!key.is_empty() && !key.starts_with('*')).then(|| (Step::key(key), rest))
        } else {
            let inside = rest.strip_prefix('[').and_then(|it| it.split_once(']'));
            inside.and_then(|(number, rest)| {
                let number =
                    number.strip_prefix('#').filter(|it| it.starts_with('-')).unwrap_or(number);
                Some((Step { key: None, position: Some(number.parse().ok()?) }, rest))
            })
        };
        let Some((step, after)) = next else {
            return exec_err!("'{path}' is not a JSON path such as $.a[0], which has no wildcard");
        };
        steps.push(step);
        rest = after;
    }
    Ok(steps)
}

/// None unless it is an array.
fn items(json: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(json.get()).unwrap_or_default()
}

/// In their order, and with any repeated key. None unless it is an object.
fn members(json: &RawValue) -> Vec<(String, &RawValue)> {
    struct Members;
    impl<'a> Visitor<'a> for Members {
        type Value = Vec<(String, &'a RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    serde_json::Deserializer::from_str(json.get()).deserialize_map(Members).unwrap_or_default()
}

fn type_of(json: &str) -> &'static str {
    match json.bytes().next() {
        Some(b'{') => "OBJECT",
        Some(b'[') => "ARRAY",
        Some(b'"') => "VARCHAR",
        Some(b't' | b'f') => "BOOLEAN",
        Some(b'n') => "NULL",
        _ if json.parse::<u64>().is_ok() => "UBIGINT",
        _ if json.parse::<i64>().is_ok() => "BIGINT",
        _ => "DOUBLE",
    }
}

/// With no spaces, and each text and each fraction in its shortest spelling.
fn minified(json: &RawValue, level: usize) -> Result<String> {
    let (written, quoted) =
        (json.get(), |text: &str| serde_json::to_string(text).map_err(malformed));
    let inner = |json| minified(json, level + 1);
    Ok(match (type_of(written), written.parse::<f64>()) {
        _ if level > MOST_LEVELS => {
            return exec_err!("JSON nests to a limit of {MOST_LEVELS} levels");
        }
        ("OBJECT", _) => {
            let all =
                members(json).into_iter().map(|(key, it)| Ok(quoted(&key)? + ":" + &inner(it)?));
            format!("{{{}}}", all.collect::<Result<Vec<_>>>()?.join(","))
        }
        ("ARRAY", _) => format!(
            "[{}]",
            items(json).into_iter().map(inner).collect::<Result<Vec<_>>>()?.join(",")
        ),
        ("VARCHAR", _) => quoted(&serde_json::from_str::<String>(written).map_err(malformed)?)?,
        ("DOUBLE", Ok(number)) if number.is_finite() && written.contains(['.', 'e', 'E']) => {
            match number.abs() {
                0.0 | 1e-6..1e21 if number.fract() == 0.0 => format!("{number}.0"),
                1e-6..1e21 => number.to_string(),
                _ => format!("{number:e}"),
            }
        }
        _ if written == "-0" => "0".to_owned(),
        _ => written.to_owned(),
    })
}
