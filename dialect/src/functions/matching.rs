//! Functions for linking records: similarities of texts, plain spellings, and keyed pseudonyms.

use std::collections::HashSet;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use sha2::{Sha224, Sha256, Sha384, Sha512};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::call::Call;
use super::define::Function;
use super::kinds::{bytes, text};

pub(super) fn all() -> Vec<Function> {
    let respelling = |name, respell: fn(&str) -> String| {
        Function::named(name).takes(&[text]).gives(DataType::Utf8).runs(move |call| {
            let value = call.texts(0)?;
            call.each::<StringArray, _>(|row| Some(Ok(respell(value(row)?))))
        })
    };
    let octets = |given: &DataType| bytes(given).or_else(|| text(given).map(|_| DataType::Utf8));
    vec![
        similarity("jaro_similarity", |a, b| {
            Ok(if a.is_empty() { 0.0 } else { strsim::jaro(a, b) })
        }),
        similarity("jaro_winkler_similarity", |a, b| {
            Ok(if a.is_empty() { 0.0 } else { strsim::jaro_winkler(a, b) })
        }),
        similarity("jaccard", jaccard),
        distance("damerau_levenshtein", |a, b| Ok(strsim::damerau_levenshtein(a, b))),
        distance("hamming", |a, b| match strsim::hamming(a, b) {
            Ok(count) if !a.is_empty() => Ok(count),
            _ => exec_err!("hamming takes two texts of one length, which is not 0"),
        }),
        respelling("nfc_normalize", |text| text.nfc().collect()),
        respelling("strip_accents", |text| {
            text.nfd().filter(|it| !is_combining_mark(*it)).nfc().collect()
        }),
        Function::named("hmac").takes(&[octets, octets, text]).gives(DataType::Binary).runs(hmac),
    ]
}

fn similarity(name: &'static str, measure: fn(&str, &str) -> Result<f64>) -> Function {
    Function::named(name).takes(&[text, text]).gives(DataType::Float64).runs(move |call| {
        let (a, b) = (call.texts(0)?, call.texts(1)?);
        call.each::<Float64Array, _>(|row| Some(measure(a(row)?, b(row)?)))
    })
}

fn distance(name: &'static str, measure: fn(&str, &str) -> Result<usize>) -> Function {
    Function::named(name).takes(&[text, text]).gives(DataType::Int64).runs(move |call| {
        let (a, b) = (call.texts(0)?, call.texts(1)?);
        call.each::<Int64Array, _>(|row| {
            let (a, b) = (a(row)?, b(row)?);
            // It fills a table with a word for each pair of characters.
            let fits = call.check_size(
                a.len().saturating_mul(b.len()).saturating_mul(8) * usize::from(name != "hamming"),
            );
            Some(fits.and_then(|()| measure(a, b)).map(|it| it as i64))
        })
    })
}

fn jaccard(a: &str, b: &str) -> Result<f64> {
    let [a, b] = [a, b].map(|text| HashSet::<char>::from_iter(text.chars()));
    match a.is_empty() || b.is_empty() {
        true => exec_err!("jaccard takes texts that are not empty"),
        false => Ok(a.intersection(&b).count() as f64 / a.union(&b).count() as f64),
    }
}

/// As in PostgreSQL's pgcrypto.
fn hmac(call: &Call) -> Result<ArrayRef> {
    fn tag<H: EagerHash>(data: &[u8], key: &[u8]) -> Result<Vec<u8>> {
        let mac = Hmac::<H>::new_from_slice(key).expect("HMAC takes a key of any length");
        Ok(mac.chain_update(data).finalize().into_bytes().to_vec())
    }
    let octets = |argument| {
        Result::<_>::Ok(arrow::compute::cast(&call.array(argument)?, &DataType::Binary)?)
    };
    let (data, keys, hash) = (octets(0)?, octets(1)?, call.texts(2)?);
    let mut pairs = data.as_binary::<i32>().iter().zip(keys.as_binary::<i32>());
    call.each::<BinaryArray, _>(|row| {
        let (data, key) = pairs.next()?;
        Some(match hash(row)?.to_ascii_lowercase().as_str() {
            "sha224" => tag::<Sha224>(data?, key?),
            "sha256" => tag::<Sha256>(data?, key?),
            "sha384" => tag::<Sha384>(data?, key?),
            "sha512" => tag::<Sha512>(data?, key?),
            _ => exec_err!("hmac takes the hash sha224, sha256, sha384 or sha512"),
        })
    })
}
