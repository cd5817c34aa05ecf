//! `to_char` of a number, with PostgreSQL's patterns: `9`, `0`, `.` or `D`, `,` or `G`, `FM`, and
//! the signs `S`, `MI` and `PR`. Its others are refused.

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::Int64Type;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float32Type, Float64Type};
use datafusion::common::{Result, exec_err, not_impl_err};

use super::call::{Call, Compiled, Reader};
use super::template::{self, Part};

const REFUSED: [&str; 10] = ["B", "C", "EEEE", "L", "PL", "RN", "SG", "SP", "TH", "V"];
const KEYWORDS: [&str; 10] = ["9", "0", ".", "D", ",", "G", "FM", "MI", "PR", "S"];

pub(super) fn format(call: &Call) -> Result<ArrayRef> {
    fn read<'a, T: 'a>(values: Reader<'a, T>, to: impl Fn(T) -> Number + 'a) -> Reader<'a, Number> {
        Box::new(move |row| values(row).map(&to))
    }
    let exact = |digits: &dyn ToString, scale| Number::Exact(digits.to_string(), scale);
    let number = match *call.type_of(0) {
        DataType::Decimal128(_, scale) => {
            read(call.values::<Decimal128Type>(0)?, move |it| exact(&it, scale))
        }
        DataType::Decimal256(_, scale) => {
            read(call.values::<Decimal256Type>(0)?, move |it| exact(&it, scale))
        }
        DataType::Int64 => read(call.values::<Int64Type>(0)?, move |it| exact(&it, 0)),
        DataType::Float32 => read(call.values::<Float32Type>(0)?, |it| Number::Float(it.into(), 6)),
        _ => read(call.values::<Float64Type>(0)?, |it| Number::Float(it, 15)),
    };
    let (pattern, mut compiled) = (call.texts(1)?, Compiled::new());
    call.each::<StringArray, _>(|row| {
        let (number, pattern) = (number(row)?, pattern(row)?);
        Some(compiled.get(pattern, || Pattern::new(pattern)).and_then(|it| it.write(&number)))
    })
}

enum Number {
    /// Its digits without a point, and its scale.
    Exact(String, i8),
    /// With the digits that can be trusted.
    Float(f64, usize),
}

impl Number {
    /// Whether it is negative, and its digits before and after the point.
    fn rounded(&self, places: usize) -> Result<(bool, String, String)> {
        match self {
            Self::Float(value, _) if !value.is_finite() => {
                exec_err!("to_char cannot write {value}")
            }
            Self::Float(value, trusted) => {
                let value_of = |places| format!("{:.places$}", value.abs());
                let text = value_of(places.min(trusted.saturating_sub(value_of(0).len())));
                let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
                Ok((value.is_sign_negative(), whole.to_owned(), fraction.to_owned()))
            }
            Self::Exact(signed, scale) => {
                let (zeros, scale) = (scale.min(&0).unsigned_abs(), scale.max(&0).unsigned_abs());
                let (zeros, scale) = (usize::from(zeros), usize::from(scale));
                // With room for a carry in front, and for the digit that decides it behind.
                let padding = ("0".repeat(scale + 1), "0".repeat(zeros + places + 1));
                let all = [&padding.0, signed.trim_start_matches('-'), &padding.1].concat();
                let point = all.len() - scale - places - 1;
                let mut carry = all.as_bytes()[point + places] >= b'5';
                let mut digits: Vec<_> = all[..point + places].chars().collect();
                for digit in digits.iter_mut().rev() {
                    if carry {
                        carry = *digit == '9';
                        *digit = if carry { '0' } else { char::from(*digit as u8 + 1) };
                    }
                }
                let is_negative = signed.starts_with('-') && digits.iter().any(|it| *it != '0');
                let first = digits[..point].iter().position(|it| *it != '0').unwrap_or(point - 1);
                Ok((
                    is_negative,
                    digits[first..point].iter().collect(),
                    digits[point..].iter().collect(),
                ))
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Item {
    Digit,
    Point,
    Separator,
    Minus,
    Literal(char),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Sign {
    /// A minus or a space, just before the first digit.
    #[default]
    Usual,
    Before,
    After,
    Brackets,
    /// Where the pattern has `MI`.
    Placed,
}

#[derive(Default)]
struct Pattern {
    items: Vec<Item>,
    sign: Sign,
    /// The digits before the point, and after it.
    whole: usize,
    places: usize,
    /// The digits between the first `0` and the last are written even if they are not needed.
    first_zero: Option<usize>,
    kept_places: usize,
    is_trimmed: bool,
}

impl Pattern {
    fn new(source: &str) -> Result<Self> {
        let refusal =
            || not_impl_err!("to_char does not support the pattern '{source}' for numbers");
        let (mut pattern, mut rest) = (Self::default(), source);
        while !rest.is_empty() {
            let is_next = |it: &&str| rest.starts_with(*it) || rest.starts_with(&it.to_lowercase());
            let Some(keyword) = REFUSED.into_iter().chain(KEYWORDS).find(is_next) else {
                let mut parts = Vec::new();
                rest = template::literal(rest, &mut parts);
                pattern.items.extend(parts.iter().filter_map(|part| match part {
                    Part::Character(it) | Part::Quoted(it) => Some(Item::Literal(*it)),
                    Part::Keyword(_) => None,
                }));
                continue;
            };
            rest = &rest[keyword.len()..];
            if pattern.add(keyword).is_none() {
                return refusal();
            }
        }
        if pattern.whole + pattern.places == 0 && !source.is_empty() {
            refusal()
        } else {
            Ok(pattern)
        }
    }

    fn add(&mut self, keyword: &str) -> Option<()> {
        let has_point = self.items.contains(&Item::Point);
        let has_ended = matches!(self.sign, Sign::After | Sign::Brackets);
        let is_unsigned = self.sign == Sign::Usual;
        match keyword {
            "9" | "0" if !has_ended => {
                self.items.push(Item::Digit);
                *(if has_point { &mut self.places } else { &mut self.whole }) += 1;
                match (keyword, has_point) {
                    ("0", true) => self.kept_places = self.places,
                    ("0", false) => self.first_zero = self.first_zero.or(Some(self.whole - 1)),
                    _ => {}
                }
            }
            "." | "D" if !has_point && !has_ended => self.items.push(Item::Point),
            "," | "G" => self.items.push(Item::Separator),
            "FM" => self.is_trimmed = true,
            "S" if is_unsigned && self.whole == 0 && !has_point => self.sign = Sign::Before,
            "S" if is_unsigned => self.sign = Sign::After,
            "PR" if is_unsigned => self.sign = Sign::Brackets,
            "MI" if is_unsigned => {
                self.sign = Sign::Placed;
                self.items.push(Item::Minus);
            }
            _ => return None,
        }
        Some(())
    }

    fn write(&self, number: &Number) -> Result<String> {
        let (is_negative, mut whole, mut fraction) = number.rounded(self.places)?;
        let has_point = !fraction.is_empty() || whole.len() > self.whole;
        if whole.len() > self.whole {
            (whole, fraction) = ("#".repeat(self.whole), "#".repeat(fraction.len()));
        }
        if self.is_trimmed {
            fraction.truncate(fraction.trim_end_matches('0').len().max(self.kept_places));
        }
        if whole == "0" && !fraction.is_empty() {
            whole.clear();
        }
        let shown = whole.len().max(self.first_zero.map_or(0, |first| self.whole - first));
        let whole = format!("{whole:0>shown$}");
        let blank = if self.is_trimmed { "" } else { " " };
        let (before, after) = match (self.sign, is_negative) {
            (Sign::Usual | Sign::Before, true) => ("-", ""),
            (Sign::Usual, false) => (blank, ""),
            (Sign::Before, false) => ("+", ""),
            (Sign::After, true) => ("", "-"),
            (Sign::After, false) => ("", "+"),
            (Sign::Brackets, true) => ("<", ">"),
            (Sign::Brackets, false) => (blank, blank),
            (Sign::Placed, _) => ("", ""),
        };

        let mut digits = whole.chars().chain(fraction.chars());
        let (mut text, mut before, mut blanks) = (String::new(), Some(before), self.whole - shown);
        let (mut end, mut follows_a_digit) = (0, false);
        for item in &self.items {
            match item {
                Item::Digit if blanks > 0 => {
                    text += blank;
                    blanks -= 1;
                }
                Item::Digit | Item::Point => {
                    let next =
                        if *item == Item::Digit { digits.next() } else { has_point.then_some('.') };
                    follows_a_digit = next.is_some() && *item == Item::Digit;
                    if let Some(next) = next {
                        text.extend(before.take());
                        text.push(next);
                        end = text.len();
                    }
                }
                Item::Separator => text += if follows_a_digit { "," } else { blank },
                Item::Minus => text += if is_negative { "-" } else { blank },
                Item::Literal(it) => text.push(*it),
            }
        }
        text.insert_str(end, after);
        Ok(text)
    }
}
