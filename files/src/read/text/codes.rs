//! Finds columns that look like numbers, and have values that differ only in their trailing zeros,
//! as the diagnoses `250.0` and `250.00` do. As numbers those would merge.

use std::collections::HashMap;

use super::file::TextFile;
use super::record::{Form, Record};
use crate::Result;
use crate::read::ReadOptions;

/// Later values are still compared with these. No list of codes is longer.
const MOST_CODES: usize = 1 << 18;
/// A column whose name ends in one of these words holds amounts, in which `5.5` is `5.50`.
const AMOUNTS: [&str; 20] = [
    "amount", "amt", "balance", "bonus", "charge", "cost", "eur", "fee", "gbp", "income", "paid",
    "pay", "payment", "price", "revenue", "salary", "tax", "total", "usd", "wage",
];

pub(super) fn names_amounts(column: &str) -> bool {
    let last = column.rsplit(|it: char| !it.is_alphabetic()).find(|word| !word.is_empty());
    AMOUNTS
        .iter()
        .any(|amount| matches!(last.and_then(|it| it.strip_prefix(amount)), Some("" | "s")))
}

/// Reads the files once more, and says of each of `suspects` that has such a pair where it is.
pub(super) fn find(
    files: &[TextFile],
    suspects: &[String],
    options: &ReadOptions,
) -> Result<HashMap<String, String>> {
    // For each suspect, by value: the length of the number as it was first met, and its text.
    let mut met = vec![HashMap::<String, (usize, String)>::new(); suspects.len()];
    let mut found = HashMap::new();
    for file in files {
        let mut watched = Vec::new();
        for (position, column) in file.columns.iter().enumerate() {
            if let Some(suspect) = suspects.iter().position(|name| *name == column.name) {
                watched.push((position, suspect, file.spelling(column, options)?));
            }
        }
        let (mut records, mut record) = (file.records(options)?, Record::default());
        while found.len() < suspects.len() && records.read(&mut record)? {
            for &(position, suspect, spelling) in &watched {
                // JSON has quotes for what is not a number.
                let cell = record.cell(position).filter(|cell| cell.form != Form::Typed);
                let Some(text) = cell.map(|cell| cell.text.trim()) else { continue };
                let Some((number, _)) = spelling.read(text) else { continue };
                let (value, met) = (without_zeros(&number), &mut met[suspect]);
                match met.get(value) {
                    // Accounts write both `0` and `0.00`.
                    Some((length, first)) if *length != number.len() && value != "0" => {
                        found.entry(suspects[suspect].clone()).or_insert_with(|| {
                            let (line, name) = (record.line, &file.source.name);
                            format!("{text:?} on line {line} of {name} would merge with {first:?}")
                        });
                    }
                    None if met.len() < MOST_CODES => {
                        met.insert(value.to_owned(), (number.len(), text.to_owned()));
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(found)
}

fn without_zeros(number: &str) -> &str {
    match number.contains('.') && !number.contains(['e', 'E']) {
        true => number.trim_end_matches('0').trim_end_matches('.'),
        false => number,
    }
}
