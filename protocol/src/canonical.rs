//! Turns values into bit strings that compare as the values do, whatever their Arrow type.
//!
//! Integers are in offset binary. Floats follow IEEE 754's total order, except that both zeros
//! are +0, as SQL's `=` has them. Strings are their bytes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Decimal256Array, Int64Array, LargeBinaryArray,
    StringViewArray,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Float32Type,
    Float64Type, Int64Type, TimeUnit, UInt64Type, i256,
};
use serde::{Deserialize, Serialize};

use crate::{Fault, FaultKind};

const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// How a value becomes the bit string that a token is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    Boolean,
    /// A signed count of 10^-`scale`.
    Number {
        scale: i8,
        bits: u16,
    },
    Float {
        bits: u16,
    },
    /// Days since 1970.
    Date,
    /// A count of 10^-`digits` seconds since 1970: in UTC if `zoned`, else on the wall clock.
    Timestamp {
        digits: u8,
        zoned: bool,
    },
    Text,
    Binary,
}

/// The narrowest encoding that holds every value of the type.
pub fn narrowest(data_type: &DataType) -> Option<Encoding> {
    let number = |scale, bits| Encoding::Number { scale, bits };
    Some(match data_type {
        DataType::Boolean => Encoding::Boolean,
        DataType::Float16 | DataType::Float32 => Encoding::Float { bits: 32 },
        DataType::Float64 => Encoding::Float { bits: 64 },
        integer if integer.is_integer() => {
            let bits = u16::try_from(integer.primitive_width()? * 8).ok()?;
            number(0, bits + u16::from(integer.is_unsigned_integer()))
        }
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => {
            // log2(10) is just under 3.322, and the sign takes a bit.
            number(*scale, u16::try_from((u32::from(*precision) * 3322).div_ceil(1000) + 1).ok()?)
        }
        DataType::Date32 => Encoding::Date,
        DataType::Date64 => Encoding::Timestamp { digits: 3, zoned: false },
        DataType::Timestamp(unit, zone) => {
            let digits = match unit {
                TimeUnit::Second => 0,
                TimeUnit::Millisecond => 3,
                TimeUnit::Microsecond => 6,
                TimeUnit::Nanosecond => 9,
            };
            Encoding::Timestamp { digits, zoned: zone.is_some() }
        }
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Encoding::Text,
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => Encoding::Binary,
        _ => return None,
    })
}

/// The encoding that a type shares with its wider and narrower kin, so that they can join.
pub fn widened(encoding: Encoding) -> Encoding {
    match encoding {
        Encoding::Number { scale, bits } => {
            Encoding::Number { scale, bits: bits.next_power_of_two().max(64) }
        }
        Encoding::Float { .. } => Encoding::Float { bits: 64 },
        other => other,
    }
}

/// Whether `outer` holds every value of `inner`, counted in the same unit.
pub fn holds(outer: Encoding, inner: Encoding) -> bool {
    match (outer, inner) {
        (
            Encoding::Number { scale, bits },
            Encoding::Number { scale: inner_scale, bits: inner_bits },
        ) => scale == inner_scale && bits >= inner_bits,
        (Encoding::Float { bits }, Encoding::Float { bits: inner_bits }) => bits >= inner_bits,
        _ => outer == inner,
    }
}

/// The length of an encoded value; `None` if it varies.
pub fn bits(encoding: Encoding) -> Option<u16> {
    match encoding {
        Encoding::Boolean => Some(1),
        Encoding::Number { bits, .. } | Encoding::Float { bits } => Some(bits),
        Encoding::Date => Some(32),
        Encoding::Timestamp { .. } => Some(64),
        Encoding::Text | Encoding::Binary => None,
    }
}

/// Text as `LOWER` tokens take it.
pub fn lowered(values: &ArrayRef) -> Result<ArrayRef, Fault> {
    let text = cast(values, &DataType::Utf8View).map_err(Fault::internal)?;
    let lowered = text.as_string_view().iter().map(|text| text.map(str::to_lowercase));
    Ok(Arc::new(lowered.collect::<StringViewArray>()))
}

/// An array's values as bit strings, each starting at a byte's top bit. NULLs hold anything.
pub enum Canonical {
    Fixed { bytes: Vec<u8>, width: usize },
    Variable(LargeBinaryArray),
}

impl Canonical {
    pub fn new(values: &ArrayRef, encoding: Encoding) -> Result<Self, Fault> {
        let same_unit = narrowest(values.data_type()).is_some_and(|own| match (own, encoding) {
            // Widths are checked value by value.
            (Encoding::Number { scale: own, .. }, Encoding::Number { scale, .. }) => own == scale,
            _ => holds(encoding, own),
        });
        if !same_unit {
            return Err(Fault::internal(format!(
                "{} has no {encoding:?} encoding",
                values.data_type()
            )));
        }
        let to = |data_type| cast(values, &data_type).map_err(Fault::internal);
        let Some(bits) = bits(encoding) else {
            return Ok(Self::Variable(to(DataType::LargeBinary)?.as_binary().clone()));
        };
        let mut packer = Packer::new(values.as_ref(), bits);
        match encoding {
            Encoding::Boolean => {
                packer
                    .extend(values.as_boolean().values().iter().map(|bit| i128::from(bit) - 1))?;
            }
            Encoding::Float { bits: 32 } => {
                let floats = to(DataType::Float32)?;
                let floats = floats.as_primitive::<Float32Type>().values().iter();
                packer.extend(
                    floats.map(|float| float_rank(float.to_bits().cast_signed().into(), 32)),
                )?;
            }
            Encoding::Float { .. } => {
                let floats = to(DataType::Float64)?;
                let floats = floats.as_primitive::<Float64Type>().values().iter();
                packer.extend(floats.map(|float| float_rank(float.to_bits().cast_signed(), 64)))?;
            }
            Encoding::Number { bits: 64, .. } if values.data_type().is_signed_integer() => {
                // Keys are mostly these, and need no check of their width.
                let counts = to(DataType::Int64)?;
                let counts = counts.as_primitive::<Int64Type>().values().iter();
                let words = Vec::from_iter(counts.map(|count| (count ^ i64::MIN).to_be_bytes()));
                packer.bytes = words.into_flattened();
            }
            _ => for_each_count(values, |count| packer.push(count))?,
        }
        Ok(Self::Fixed { bytes: packer.bytes, width: packer.width })
    }

    #[inline]
    pub fn value(&self, row: usize) -> &[u8] {
        match self {
            Self::Fixed { bytes, width } => &bytes[row * width..][..*width],
            Self::Variable(values) => values.value(row),
        }
    }
}

/// Maps a float's bits, sign-extended, to an integer in the same order.
fn float_rank(float: i64, bits: u32) -> i128 {
    let magnitude = i128::from(float) & ((1 << (bits - 1)) - 1);
    if float < 0 { -magnitude } else { magnitude }
}

/// Visits the integers that Arrow holds for a number, date or timestamp.
fn for_each_count(
    values: &ArrayRef,
    visit: impl FnMut(i256) -> Result<(), Fault>,
) -> Result<(), Fault> {
    fn wide<T: Into<i128> + Copy>(counts: &[T]) -> impl Iterator<Item = i256> {
        counts.iter().map(|&count| i256::from_i128(count.into()))
    }
    match values.data_type() {
        DataType::UInt64 => wide(values.as_primitive::<UInt64Type>().values()).try_for_each(visit),
        DataType::Decimal32(..) => {
            wide(values.as_primitive::<Decimal32Type>().values()).try_for_each(visit)
        }
        DataType::Decimal64(..) => {
            wide(values.as_primitive::<Decimal64Type>().values()).try_for_each(visit)
        }
        DataType::Decimal128(..) => {
            wide(values.as_primitive::<Decimal128Type>().values()).try_for_each(visit)
        }
        DataType::Decimal256(..) => {
            values.as_primitive::<Decimal256Type>().values().iter().copied().try_for_each(visit)
        }
        _ => {
            let counts = cast(values, &DataType::Int64).map_err(Fault::internal)?;
            wide(counts.as_primitive::<Int64Type>().values()).try_for_each(visit)
        }
    }
}

/// Writes signed integers of `bits` bits in offset binary.
struct Packer<'a> {
    values: &'a dyn Array,
    bytes: Vec<u8>,
    width: usize,
    shift: u8,
    range: std::ops::RangeInclusive<i256>,
}

impl<'a> Packer<'a> {
    fn new(values: &'a dyn Array, bits: u16) -> Self {
        let width = usize::from(bits.div_ceil(8));
        let bytes = Vec::with_capacity(values.len() * width);
        Self { values, bytes, width, shift: (bits.wrapping_neg() % 8) as u8, range: range(bits) }
    }

    fn extend(&mut self, counts: impl Iterator<Item = i128>) -> Result<(), Fault> {
        counts.map(i256::from_i128).try_for_each(|count| self.push(count))
    }

    #[inline]
    fn push(&mut self, count: i256) -> Result<(), Fault> {
        if !self.range.contains(&count) && self.values.is_valid(self.bytes.len() / self.width) {
            return Err(Fault::new(
                FaultKind::Query,
                format!(
                    "a value has more digits than its type, {}, allows",
                    self.values.data_type()
                ),
            ));
        }
        let offset = count.wrapping_sub(*self.range.start()) << self.shift;
        self.bytes.extend_from_slice(&offset.to_be_bytes()[32 - self.width..]);
        Ok(())
    }
}

fn range(bits: u16) -> std::ops::RangeInclusive<i256> {
    let least = i256::MINUS_ONE << u8::try_from(bits - 1).unwrap_or(u8::MAX);
    least..=least.wrapping_neg().wrapping_sub(i256::ONE)
}

/// Where a constant falls among the values that an encoding can hold.
#[derive(Debug, PartialEq)]
pub enum Position {
    /// It is this value.
    At(ArrayRef),
    /// It lies strictly between this value and the next, if any.
    After(ArrayRef),
    BeforeAll,
}

/// Places a constant, which may be finer or wider than the encoding, without rounding it. `None`
/// if the two cannot be compared. `constant` is an array of one value, not NULL.
pub fn locate(constant: &ArrayRef, encoding: Encoding) -> Option<Position> {
    let own = narrowest(constant.data_type())?;
    let ten_to = |power: i32| i256::from_i128(10).checked_pow(power.max(0).cast_unsigned());
    let nanos = |encoding| match encoding {
        Encoding::Date => Some((i256::from_i128(NANOS_PER_DAY), false)),
        Encoding::Timestamp { digits, zoned } => Some((ten_to(9 - i32::from(digits))?, zoned)),
        _ => None,
    };
    let (multiplier, divisor) = match (own, encoding) {
        (Encoding::Number { scale: from, .. }, Encoding::Number { scale: to, .. }) => {
            let finer = i32::from(to) - i32::from(from);
            (ten_to(finer)?, ten_to(-finer)?)
        }
        (Encoding::Float { bits: 64 }, Encoding::Float { bits: 32 }) => {
            return locate_among_singles(constant.as_primitive::<Float64Type>().value(0));
        }
        _ if holds(encoding, own) => return Some(Position::At(constant.clone())),
        _ => {
            let ((from, from_zoned), (to, to_zoned)) = (nanos(own)?, nanos(encoding)?);
            (from_zoned == to_zoned).then_some((from, to))?
        }
    };

    let mut count = i256::ZERO;
    for_each_count(constant, |found| {
        count = found;
        Ok(())
    })
    .ok()?;
    let scaled = count.checked_mul(multiplier)?;
    let remainder = scaled.checked_rem(divisor)?;
    let floor =
        scaled.checked_div(divisor)? - if remainder.is_negative() { i256::ONE } else { i256::ZERO };
    let range = range(bits(encoding)?);
    Some(if floor < *range.start() {
        Position::BeforeAll
    } else if floor <= *range.end() && remainder == i256::ZERO {
        Position::At(array_of(floor, encoding)?)
    } else {
        Position::After(array_of(floor.min(*range.end()), encoding)?)
    })
}

#[expect(clippy::cast_possible_truncation, reason = "the rounding is checked")]
fn locate_among_singles(constant: f64) -> Option<Position> {
    let array = |value: f32| Arc::new(arrow::array::Float32Array::from(vec![value]));
    let nearest = constant as f32;
    Some(match f64::from(nearest).partial_cmp(&constant)? {
        std::cmp::Ordering::Equal => Position::At(array(nearest)),
        std::cmp::Ordering::Less => Position::After(array(nearest)),
        std::cmp::Ordering::Greater => Position::After(array(nearest.next_down())),
    })
}

fn array_of(count: i256, encoding: Encoding) -> Option<ArrayRef> {
    match encoding {
        Encoding::Number { scale, .. } => Some(Arc::new(
            Decimal256Array::from(vec![count]).with_precision_and_scale(76, scale).ok()?,
        )),
        Encoding::Date => {
            Some(Arc::new(Date32Array::from(vec![i32::try_from(count.to_i128()?).ok()?])))
        }
        Encoding::Timestamp { digits, zoned } => {
            let units = [
                TimeUnit::Second,
                TimeUnit::Millisecond,
                TimeUnit::Microsecond,
                TimeUnit::Nanosecond,
            ];
            let data_type = DataType::Timestamp(
                *units.get(usize::from(digits / 3))?,
                zoned.then(|| "+00:00".into()),
            );
            cast(&Int64Array::from(vec![i64::try_from(count.to_i128()?).ok()?]), &data_type).ok()
        }
        _ => None,
    }
}
