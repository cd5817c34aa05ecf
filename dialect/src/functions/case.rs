//! Changes of case map one character to one, as in both engines. Rust's make `SS` of `ß`.
//!
//! `lower` is left as it is, because the stored tokens of a LOWER column are of its results.

use arrow::array::{ArrayRef, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;

use super::call::Call;
use super::define::Function;
use super::kinds::text;

pub(super) fn all() -> Vec<Function> {
    vec![
        Function::named("upper")
            .takes(&[text])
            .runs(|call| unless_ascii(call, |text| text.chars().map(upper).collect())),
        Function::named("initcap").takes(&[text]).runs(|call| unless_ascii(call, initcap)),
        // What ILIKE compares.
        Function::named("ilike_key").takes(&[text]).gives(DataType::Utf8).runs(|call| {
            let text = call.texts(0)?;
            call.each::<StringArray, String>(|row| {
                let text = text(row)?;
                Some(Ok(if text.is_ascii() {
                    text.to_ascii_lowercase()
                } else {
                    text.chars().map(lower).collect()
                }))
            })
        }),
    ]
}

/// DataFusion's function is right for ASCII, and faster.
fn unless_ascii(call: &Call, change: fn(&str) -> String) -> Result<ArrayRef> {
    let text = call.texts(0)?;
    if (0..call.rows).filter_map(&text).all(str::is_ascii) {
        return call.stock();
    }
    let changed = call.each::<StringArray, _>(|row| Some(Ok(change(text(row)?))))?;
    Ok(cast(&changed, call.result_type())?)
}

fn initcap(text: &str) -> String {
    let mut is_in_a_word = false;
    let change = |next: char| {
        let changed = if is_in_a_word { lower(next) } else { upper(next) };
        is_in_a_word = next.is_alphanumeric();
        changed
    };
    text.chars().map(change).collect()
}

/// Only `İ` has a longer lower case, which starts with `i`.
fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

fn upper(letter: char) -> char {
    let mut capitals = letter.to_uppercase();
    // Greek letters with an iota below have one capital as well as two.
    let distance = match u32::from(letter) {
        0x1F80..=0x1F87 | 0x1F90..=0x1F97 | 0x1FA0..=0x1FA7 => 8,
        0x1FB3 | 0x1FC3 | 0x1FF3 => 9,
        _ if capitals.len() == 1 => return capitals.next().unwrap_or(letter),
        _ => 0,
    };
    char::from_u32(u32::from(letter) + distance).unwrap_or(letter)
}
