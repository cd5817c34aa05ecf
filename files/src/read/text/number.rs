//! How a number is written, and which types hold all that a column of such numbers says.

use std::borrow::Cow;

use arrow::datatypes::DataType;

/// More decimal places than this are taken for a float that was printed in full.
const MAX_EXACT_SCALE: usize = 9;
/// A double that is printed in full has no more significant digits.
const FLOAT_DIGITS: usize = 17;
/// A spreadsheet rounds a longer whole number, and writes it with an exponent.
const SPREADSHEET_DIGITS: usize = 11;
/// A double gives back any number with no more significant digits, within its range.
const EXACT_FLOAT_DIGITS: usize = 15;
/// A longer number with an exponent is a measurement, unless a spreadsheet wrote it.
const IDENTIFIER_DIGITS: usize = 20;

/// One number, or a column of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Number {
    whole_digits: usize,
    scale: usize,
    /// As `scale`, without trailing zeros.
    needed_scale: usize,
    least_scale: usize,
    /// The greatest scale of a number that ends in a needless zero.
    padded_scale: usize,
    significant: usize,
    beyond_i64: bool,
    /// Has an exponent, or is NaN or infinite.
    approximate: bool,
    /// Starts with a needless zero, as an identifier does.
    is_padded: bool,
    has_plus: bool,
    has_minus: bool,
    has_fraction: bool,
    /// A double would not give back its digits.
    beyond_f64: bool,
    /// A long whole number whose exponent stands for its last digits, as in `1.23457E+11`.
    is_rounded: bool,
    /// Has an exponent that could be part of a code, as in `1E5` and `12e3`.
    is_lettered: bool,
    /// The column is known to hold no codes.
    is_quantity: bool,
}

impl Number {
    pub fn of(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        if matches!(unsigned, "NaN" | "inf" | "Inf" | "Infinity") {
            return Some(Self { approximate: true, least_scale: usize::MAX, ..Self::default() });
        }
        let mantissa = unsigned.split(['e', 'E']).next()?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = || whole.bytes().chain(fraction.bytes());
        let approximate = mantissa.len() < unsigned.len();
        // As `12E3` is, where a program would write `1.2E4` or `12e3`.
        let is_code = unsigned.split_once('E').is_some_and(|(_, exponent)| {
            whole.len() > 1 && whole == mantissa && !exponent.starts_with(['+', '-'])
        });
        if digits().next().is_none()
            || !digits().all(|byte| byte.is_ascii_digit())
            || approximate && (is_code || !text.parse().is_ok_and(f64::is_finite))
        {
            return None;
        }
        let exponent = unsigned.get(mantissa.len() + 1..).unwrap_or("0");
        let shift = exponent.parse::<isize>().ok()?;
        let needed_scale = fraction.trim_end_matches('0').len();
        let from_first = || digits().skip_while(|&digit| digit == b'0');
        let significant = from_first().count();
        let whole_length = whole.len().saturating_add_signed(shift);
        let is_padded_after = !approximate && needed_scale < fraction.len();
        Some(Self {
            whole_digits: whole.len(),
            scale: fraction.len(),
            needed_scale,
            least_scale: if approximate { usize::MAX } else { fraction.len() },
            padded_scale: if is_padded_after && significant > 0 { fraction.len() } else { 0 },
            significant,
            beyond_i64: whole.len() > 18 && text.parse::<i64>().is_err(),
            approximate,
            is_padded: whole.len() > 1 && whole.starts_with('0'),
            has_plus: text.starts_with('+'),
            has_minus: text.starts_with('-'),
            has_fraction: whole.len() + needed_scale > whole_length,
            beyond_f64: (significant > EXACT_FLOAT_DIGITS || approximate)
                && !is_printed_double(text, from_first()),
            is_rounded: approximate
                && !text.starts_with('-')
                && whole_length > significant.max(SPREADSHEET_DIGITS)
                && (whole_length <= IDENTIFIER_DIGITS || unsigned.contains("E+")),
            is_lettered: approximate
                && whole == mantissa
                && !exponent.starts_with(['+', '-'])
                && (whole.len() > 1 || unsigned.contains('E')),
            is_quantity: false,
        })
    }

    /// The column that has both.
    pub fn and(self, other: Self) -> Self {
        Self {
            whole_digits: self.whole_digits.max(other.whole_digits),
            scale: self.scale.max(other.scale),
            needed_scale: self.needed_scale.max(other.needed_scale),
            least_scale: self.least_scale.min(other.least_scale),
            padded_scale: self.padded_scale.max(other.padded_scale),
            significant: self.significant.max(other.significant),
            beyond_i64: self.beyond_i64 || other.beyond_i64,
            approximate: self.approximate || other.approximate,
            is_padded: self.is_padded || other.is_padded,
            has_plus: self.has_plus || other.has_plus,
            has_minus: self.has_minus || other.has_minus,
            has_fraction: self.has_fraction || other.has_fraction,
            beyond_f64: self.beyond_f64 || other.beyond_f64,
            is_rounded: self.is_rounded || other.is_rounded,
            is_lettered: self.is_lettered || other.is_lettered,
            is_quantity: self.is_quantity || other.is_quantity,
        }
    }

    pub fn as_quantity(self) -> Self {
        Self { is_quantity: true, ..self }
    }

    /// Whether two values could differ only in their trailing zeros. They cannot where a program
    /// wrote all with the same number of places, or each with the fewest.
    pub fn could_be_codes(self) -> bool {
        self.padded_scale > self.least_scale && !self.is_quantity && self.data_type().is_some()
    }

    pub fn has_rounded_identifiers(self) -> bool {
        self.is_rounded && !self.has_fraction
    }

    pub fn exactly_as<'a>(
        self,
        text: Cow<'a, str>,
        data_type: &DataType,
    ) -> Result<Cow<'a, str>, &'static str> {
        if self.is_padded {
            return Err(", which would drop its leading zero");
        }
        let scale = match data_type {
            DataType::Decimal32(_, scale)
            | DataType::Decimal64(_, scale)
            | DataType::Decimal128(_, scale)
            | DataType::Decimal256(_, scale) => usize::try_from(*scale).unwrap_or(0),
            _ if data_type.is_integer() => 0,
            _ => return self.fits_float(&text, data_type).then_some(text).ok_or(""),
        };
        if self.approximate {
            let written_out = written_out(&text).ok_or("")?;
            let number = Self::of(&written_out).ok_or("")?;
            if number.whole_digits > self.significant.max(SPREADSHEET_DIGITS) {
                return Err(", and a spreadsheet may have rounded it");
            }
            return number.exactly_as(written_out.into(), data_type);
        }
        match text.split_once('.') {
            _ if self.needed_scale > scale => Err(""),
            Some(_) if self.significant == 0 => Ok("0".into()),
            Some((whole, _)) if scale == 0 => Ok(whole.to_owned().into()),
            _ => Ok(text),
        }
    }

    /// A double may round a fraction. It may not change a whole number, which could be an identifier,
    /// and a REAL must give back what was written.
    fn fits_float(self, text: &str, data_type: &DataType) -> bool {
        let (Ok(double), Ok(single)) = (text.parse::<f64>(), text.parse::<f32>()) else {
            return false;
        };
        let whole = text.trim_start_matches('+').split('.').next().unwrap_or_default();
        let keeps_digits = match self.approximate {
            false if self.whole_digits > 15 => {
                self.needed_scale == 0 && format!("{double:.0}") == whole
            }
            _ => double != 0.0 || self.significant == 0,
        };
        let is_single = || f64::from(single) == double || single.to_string().parse() == Ok(double);
        double.is_nan() || keeps_digits && (*data_type == DataType::Float64 || is_single())
    }

    pub fn data_type(self) -> Option<DataType> {
        let (digits, fits_float) =
            (self.whole_digits + self.scale, self.significant <= FLOAT_DIGITS);
        let is_dialled = self.has_plus && !self.has_minus && self.scale == 0 && !self.approximate;
        let is_code = is_dialled || self.is_lettered || self.has_rounded_identifiers();
        if self.is_padded || is_code && !self.is_quantity {
            None
        } else if self.approximate || self.scale > MAX_EXACT_SCALE && fits_float && !self.beyond_f64
        {
            // `numpy` prints 19 digits, of which a double has all that matter.
            (!self.beyond_f64 && (fits_float || self.whole_digits == 1))
                .then_some(DataType::Float64)
        } else if self.scale == 0 && !self.beyond_i64 {
            Some(DataType::Int64)
        } else {
            // Room is left for larger values in later loads.
            let precision = if digits <= 16 { 18 } else { 38 };
            (digits <= 38).then_some(DataType::Decimal128(precision, self.scale.try_into().ok()?))
        }
    }
}

/// Whether a double prints as `text`, whose significant digits are `digits`: at its shortest, or with
/// as many digits.
fn is_printed_double(text: &str, digits: impl Iterator<Item = u8>) -> bool {
    let Ok(double) = text.parse::<f64>() else { return false };
    let digits: String = digits.map(char::from).collect();
    let digits = digits.trim_end_matches('0');
    let has_digits = |printed: String| {
        let mantissa = printed.split('e').next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_end_matches('0') == digits
    };
    has_digits(format!("{double:e}"))
        || has_digits(format!("{double:.*e}", digits.len().saturating_sub(1)))
}

/// Without its exponent.
fn written_out(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with(['-', '+'])));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let shift = exponent.parse::<i8>().ok()?;
    let zeros = "0".repeat(shift.unsigned_abs().into());
    let digits = format!("{zeros}{whole}{fraction}{zeros}");
    let point = (zeros.len() + whole.len()).checked_add_signed(shift.into())?;
    let whole = digits[..point].trim_start_matches('0');
    Some(format!("{sign}{whole:0>1}.{}0", digits[point..].trim_end_matches('0')))
}
