//! Each cryptobox on one thread, as a ratio to the plain way of doing its work in the same run.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod text;

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use aes_gcm_siv::Aes256GcmSiv;
use aes_gcm_siv::aead::Aead;
use aes_siv::KeyInit;
use aes_siv::siv::Aes256Siv;
use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, StringViewArray};
use arrow::datatypes::Int32Type;
use cretrit::SerializableCipherText;
use rand::prelude::*;
use veilql_cryptoboxes::{
    ColumnKey, Cryptobox, Det, KeyAddress, MasterKey, Ope, TokenKey, random_id,
};
use veilql_protocol::canonical::narrowest;
use veilql_protocol::hash_tree::HashTree;
use veilql_protocol::layout::{Extent, FRAME_BYTES, Format, index};
use veilql_protocol::manifest::{Encoding, Manifest};
use veilql_protocol::words::words;

const VALUES: usize = 8192;
const EXTENT_BYTES: usize = 1 << 20;
const SPLIT_ROWS: i32 = 262_144;
const RUNS: usize = 101;

fn main() {
    println!("| Work | Time | Baseline | Ratio |\n|---|---|---|---|");
    tokens();
    extents();
    order();
    keywords();
}

fn tokens() {
    let mut random = StdRng::seed_from_u64(0);
    let numbers: Vec<u64> = (0..VALUES).map(|_| random.random()).collect();
    let columns: [(&str, usize, ArrayRef); 3] = [
        ("INT", 4, Arc::new(Int32Array::from_iter_values((0..VALUES).map(|_| random.random())))),
        (
            "BIGINT",
            8,
            Arc::new(Int64Array::from_iter_values(
                numbers.iter().map(|number| number.cast_signed()),
            )),
        ),
        (
            "TEXT of 16 bytes",
            16,
            Arc::new(StringViewArray::from_iter_values(
                numbers.iter().map(|number| format!("{number:016x}")),
            )),
        ),
    ];
    let (key, mut siv) = (TokenKey::generate(), Aes256Siv::new_from_slice(&[7; 64]).unwrap());
    for (name, width, values) in columns {
        let encoding = narrowest(values.data_type()).unwrap();
        let boxes: [(&str, &dyn Cryptobox); 2] =
            [("DET", &Det::new(&key, encoding)), ("OPE", &Ope::new(&key, encoding))];
        for (scheme, cryptobox) in boxes {
            let one_at_a_time = || {
                for _ in 0..VALUES {
                    black_box(
                        siv.encrypt_inout_detached::<_, &[u8]>([], (&mut [0; 16][..width]).into())
                            .unwrap(),
                    );
                }
            };
            let (ours, theirs) = medians(|| cryptobox.tokens(&values).unwrap(), one_at_a_time);
            let each = ours * 1e9 / VALUES as f64;
            println!(
                "| {scheme}, {name} | {each:.0} ns a value | `aes-siv`, value by value | {:.2} |",
                ours / theirs
            );
        }
    }
}

fn column_key() -> (ColumnKey, KeyAddress) {
    let (master, id) = (MasterKey::generate(random_id()), random_id());
    let mut manifest = Manifest::default();
    let key = master.add_column_key(&mut manifest.keys);
    let key = master.keys(&manifest).column_key(key).unwrap();
    (key, KeyAddress { table: id, column: None, split: id })
}

/// Random 32-bit values, encrypted once by each scheme that orders them.
fn order() {
    let mut random = StdRng::seed_from_u64(0);
    let mut batch =
        || Arc::new(Int32Array::from_iter_values((0..VALUES).map(|_| random.random()))) as _;
    let batches: Vec<ArrayRef> = (0..128).map(|_| batch()).collect();
    let encoding = narrowest(batches[0].data_type()).unwrap();
    let ((key, address), ope) = (column_key(), Ope::new(&TokenKey::generate(), encoding));
    let ore = key.ore(address, encoding);
    let cretrit = cretrit::aes128v1::ore::Cipher::<4, 256>::new(&[7; 32]).unwrap();

    // Each gives the length of a ciphertext.
    let ours = |cryptobox: &dyn Cryptobox, values: &ArrayRef| {
        cryptobox.tokens(values).unwrap().as_binary_view().value(0).len()
    };
    let theirs = |values: &ArrayRef| {
        let rights = values.as_primitive::<Int32Type>().values().iter().map(|value| {
            cretrit.right_encrypt(&value.cast_unsigned().try_into().unwrap()).unwrap()
        });
        rights.fold(0, |_, right| right.to_vec().unwrap().len())
    };
    type Encrypt<'a> = &'a dyn Fn(&ArrayRef) -> usize;
    let schemes: [(&str, usize, Encrypt); 3] = [
        ("OPE", batches.len(), &|it| ours(&ope, it)),
        ("ORE", batches.len(), &|it| ours(&ore, it)),
        // All would take it many minutes.
        ("`cretrit`", 1, &theirs),
    ];
    println!(
        "\n| Scheme | Values | A value | Ratio to OPE | Bytes a value |\n|---|---|---|---|---|"
    );
    let mut baseline = None;
    for (name, count, encrypt) in schemes {
        let mut bytes = 0;
        let seconds = time(|| bytes = batches[..count].iter().map(encrypt).max().unwrap());
        let each = seconds * 1e6 / (count * VALUES) as f64;
        let ratio = each / *baseline.get_or_insert(each);
        println!("| {name} | {} | {each:.2} µs | {ratio:.0} | {bytes} |", count * VALUES);
    }
}

/// Each split's index, as a load makes it, beside finding its words.
fn keywords() {
    let ((key, address), mut column) = (column_key(), text::column(text::ROWS));
    let (mut indexing, mut finding, mut pairs, mut bytes) = (0.0, 0.0, 0, 0);
    for first in (0..text::ROWS).step_by(SPLIT_ROWS as usize) {
        let split = [column(first..text::ROWS.min(first + SPLIT_ROWS))];
        let texts = split[0].as_string::<i32>();
        finding += time(|| pairs += texts.iter().flatten().flat_map(words).count());
        let key = key.index_key(KeyAddress { split: random_id(), ..address });
        indexing += time(|| {
            let mut index = Vec::new();
            key.seal(&split, Encoding::Text, &mut index).unwrap();
            bytes += index.len();
        });
    }
    println!(
        "\n| Index of | A pair | Ratio to finding the words | Bytes a pair |\n|---|---|---|---|"
    );
    println!(
        "| {pairs} pairs | {:.3} µs | {:.1} | {:.1} |",
        indexing * 1e6 / pairs as f64,
        indexing / finding,
        bytes as f64 / pairs as f64
    );
}

fn extents() {
    let (key, address) = column_key();
    let key = key.extent_key(address);

    let plaintext = vec![7; EXTENT_BYTES];
    let seal = || {
        let mut sealed = Vec::new();
        key.seal(&plaintext, &mut sealed);
        (HashTree::append_to(&mut sealed, 16 << 10), sealed)
    };
    let extent = Extent { plain: 0..EXTENT_BYTES as u64, offset: 0, format: Format::NEWEST };
    let (tree, sealed) = seal();
    let sealed = sealed.into();
    let open = || {
        let checked = tree.read(vec![extent.stored_whole()]).check(&sealed).unwrap();
        key.open(&extent, &extent.plain, &checked[0]).unwrap()
    };
    let copy = || plaintext.clone();
    for (name, (ours, theirs)) in [("seal", medians(seal, copy)), ("open", medians(open, copy))] {
        let rate = EXTENT_BYTES as f64 / ours / 1e9;
        println!("| SEALED, {name} 1 MiB | {rate:.1} GB/s | copying it | {:.0} |", ours / theirs);
    }

    let (cipher, nonce) = (Aes256GcmSiv::new(&[7; 32].into()), [0; 12].into());
    let frames = plaintext.chunks(index(FRAME_BYTES)).map(|it| cipher.encrypt(&nonce, it).unwrap());
    let frames = Vec::from_iter(frames);
    let with_tags =
        || Vec::from_iter(frames.iter().map(|it| cipher.decrypt(&nonce, &it[..]).unwrap()));
    let (ours, theirs) = medians(open, with_tags);
    let rate = EXTENT_BYTES as f64 / ours / 1e9;
    println!(
        "| SEALED, open 1 MiB | {rate:.1} GB/s | format 1, which has no hash | {:.2} |",
        ours / theirs
    );
}

/// The median seconds of each, over runs that alternate.
fn medians<A, B>(mut ours: impl FnMut() -> A, mut theirs: impl FnMut() -> B) -> (f64, f64) {
    let median = |mut times: Vec<f64>| *times.select_nth_unstable_by(RUNS / 2, f64::total_cmp).1;
    let (ours, theirs) = (0..RUNS).map(|_| (time(&mut ours), time(&mut theirs))).unzip();
    (median(ours), median(theirs))
}

fn time<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64()
}
