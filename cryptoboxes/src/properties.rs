//! Seeded property tests: tokens compare as their values do, for every type that has them.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, TimeUnit, i256};
use rand::prelude::*;
use veilql_protocol::manifest::Encoding;

use crate::aead::Secret;
use crate::{Cryptobox, Det, Ope, TokenKey};
use veilql_protocol::canonical::{Position, locate, narrowest, widened};

const ROWS: usize = 150;

/// Values of every magnitude, with repeats, neighbours, extremes and NULLs.
fn integers(random: &mut StdRng, least: i128, greatest: i128) -> Vec<Option<i128>> {
    let mut values = vec![None, Some(least), Some(greatest), Some(0), None];
    while values.len() < ROWS {
        let value =
            random.random_range(least..greatest) >> random.random_range(0..=greatest.ilog2());
        values.extend([Some(value), Some(value), Some(value + 1)]);
    }
    values
}

fn samples(random: &mut StdRng) -> Vec<ArrayRef> {
    let mut samples: Vec<ArrayRef> =
        vec![Arc::new(BooleanArray::from(vec![Some(true), None, Some(false)]))];
    let decimal = |values, precision, scale| {
        Decimal128Array::from(values).with_precision_and_scale(precision, scale).unwrap()
    };
    macro_rules! integer {
        ($($native:ty => $($data_type:expr),+;)*) => {$({
            let values = decimal(integers(random, <$native>::MIN.into(), <$native>::MAX.into()), 38, 0);
            let mut array: ArrayRef = Arc::new(values);
            $(array = cast(&array, &$data_type).unwrap(); samples.push(array.clone());)+
        })*};
    }
    integer! {
        i8 => DataType::Int8;
        i16 => DataType::Int16;
        i32 => DataType::Int32, DataType::Date32;
        i64 => DataType::Int64, DataType::Timestamp(TimeUnit::Nanosecond, Some("+02:00".into()));
        u8 => DataType::UInt8;
        u32 => DataType::UInt32;
        u64 => DataType::UInt64;
    }
    for precision in 1..=38 {
        let greatest = 10_i128.pow(precision.into()) - 1;
        samples.push(Arc::new(decimal(integers(random, -greatest, greatest), precision, 1)));
    }
    let huge = integers(random, -(10_i128.pow(38) - 1), 10_i128.pow(38) - 1).into_iter();
    let huge = huge
        .map(|value| value.map(|value| i256::from_i128(value) * i256::from_i128(10_i128.pow(38))));
    samples
        .push(Arc::new(Decimal256Array::from_iter(huge).with_precision_and_scale(76, 0).unwrap()));

    let special =
        [0.0, f64::MIN_POSITIVE, f64::MAX, f64::MIN, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let floats = special.into_iter().chain((0..ROWS).map(|_| f64::from_bits(random.random())));
    samples.push(Arc::new(Float64Array::from_iter_values(floats)));
    samples.push(Arc::new(Float32Array::from_iter_values(
        (0..ROWS).map(|_| f32::from_bits(random.random())),
    )));

    let words = (0..ROWS).map(|_| {
        let length = random.random_range(0..20);
        (0..length)
            .map(|_| *['a', 'a', 'a', 'a', 'A', ' ', '\0', 'é'].choose(random).unwrap())
            .collect::<String>()
    });
    let words: ArrayRef = Arc::new(StringViewArray::from_iter_values(words));
    samples.extend([
        cast(&words, &DataType::Utf8).unwrap(),
        cast(&words, &DataType::Binary).unwrap(),
        words,
    ]);
    samples
}

fn orders(array: &ArrayRef) -> Vec<Ordering> {
    let compare = make_comparator(array, array, SortOptions::default()).unwrap();
    (0..array.len() * array.len())
        .map(|pair| compare(pair / array.len(), pair % array.len()))
        .collect()
}

#[test]
fn tokens_compare_as_values_do() {
    for seed in 0..3 {
        let mut random = StdRng::seed_from_u64(seed);
        let key = TokenKey(Secret(random.random()));
        for values in samples(&mut random) {
            let (expected, narrow) = (orders(&values), narrowest(values.data_type()).unwrap());
            for encoding in [narrow, widened(narrow)] {
                let (ope, det) = (Ope::new(&key, encoding), Det::new(&key, encoding));
                let (ordered, equal) = (ope.tokens(&values).unwrap(), det.tokens(&values).unwrap());
                assert_eq!(Some(ordered.data_type().clone()), ope.token_type());
                assert!(orders(&ordered) == expected, "OPE, {encoding:?}, seed {seed}");
                let same =
                    orders(&equal).into_iter().zip(&expected).all(|(a, b)| a.is_eq() == b.is_eq());
                assert!(same, "DET, {encoding:?}, seed {seed}");
            }
        }
    }
}

#[test]
fn every_smallint_is_in_order() {
    let values: ArrayRef = Arc::new(Int16Array::from_iter_values(i16::MIN..=i16::MAX));
    let tokens = Ope::new(&TokenKey::generate(), narrowest(&DataType::Int16).unwrap())
        .tokens(&values)
        .unwrap();
    assert!(tokens.as_binary_view().iter().is_sorted_by(|a, b| a < b));
}

#[test]
fn equal_values_of_different_types_share_a_token_under_one_key_only() {
    let key = TokenKey::generate();
    let token = |key: &TokenKey, values: ArrayRef| {
        let encoding = widened(narrowest(values.data_type()).unwrap());
        Det::new(key, encoding).tokens(&values).unwrap()
    };
    let int = || Arc::new(Int32Array::from(vec![-7]));
    assert_eq!(&token(&key, int()), &token(&key, Arc::new(Int64Array::from(vec![-7]))));
    assert_ne!(&token(&key, int()), &token(&TokenKey::generate(), int()));
    assert_eq!(
        &token(&key, Arc::new(Float32Array::from(vec![-0.0]))),
        &token(&key, Arc::new(Float64Array::from(vec![0.0])))
    );
}

#[test]
fn a_value_wider_than_its_precision_is_refused() {
    let values: ArrayRef =
        Arc::new(Decimal128Array::from(vec![1 << 40]).with_precision_and_scale(3, 0).unwrap());
    let ope = Ope::new(&TokenKey::generate(), narrowest(values.data_type()).unwrap());
    assert!(ope.tokens(&values).unwrap_err().message.contains("more digits"));
}

#[test]
fn constants_are_placed_without_rounding() {
    let number = |count: i128, scale| -> ArrayRef {
        Arc::new(
            Decimal256Array::from(vec![i256::from_i128(count)])
                .with_precision_and_scale(76, scale)
                .unwrap(),
        )
    };
    let cents = Encoding::Number { scale: 2, bits: 16 };
    assert_eq!(locate(&number(11, 0), cents), Some(Position::At(number(1100, 2))));
    assert_eq!(locate(&number(10_999, 3), cents), Some(Position::After(number(1099, 2))));
    assert_eq!(locate(&number(-1, 3), cents), Some(Position::After(number(-1, 2))));
    assert_eq!(locate(&number(400, 0), cents), Some(Position::After(number(32_767, 2))));
    assert_eq!(locate(&number(-400, 0), cents), Some(Position::BeforeAll));

    let noon: ArrayRef = Arc::new(TimestampSecondArray::from(vec![-43_200]));
    assert_eq!(
        locate(&noon, Encoding::Date),
        Some(Position::After(Arc::new(Date32Array::from(vec![-1]))))
    );
    assert_eq!(locate(&noon, Encoding::Timestamp { digits: 3, zoned: true }), None);
    assert_eq!(locate(&noon, cents), None);

    let tenth: ArrayRef = Arc::new(Float64Array::from(vec![0.1]));
    let below = Arc::new(Float32Array::from(vec![0.1_f32.next_down()]));
    assert_eq!(locate(&tenth, Encoding::Float { bits: 32 }), Some(Position::After(below)));
}
