//! `printf` and `format`, with the common part of DuckDB's templates.

use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringViewArray};
use arrow::datatypes::DataType::{self, Boolean, Decimal128, Float64, Utf8, Utf8View};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;

use super::call::{Call, Compiled};
use super::define::Function;
use super::kinds::{plain, spelled, text};

/// Holds every integer, and their sums.
const INTEGER: DataType = Decimal128(38, 0);
/// Beyond this DuckDB's digits are not exact.
const LARGEST_FIXED: f64 = 1e18;

const WIDTH: &str = "(?<width>[1-9][0-9]{0,3})?";
const PRECISION: &str = r"(?:\.(?<precision>[0-9]{1,2}))?";

static PRINTF: LazyLock<Syntax> = LazyLock::new(|| {
    let flags = r"(?:(?<left>-)|(?<plus>\+)|(?<zeros>0)|(?<commas>,))*";
    let field = format!("%{flags}{WIDTH}{PRECISION}(?<kind>[sdif])");
    Syntax::new(&format!("(?<escaped>%%)|{field}|(?<stray>%)"), "%s, %05d or %,.2f")
});

static FORMAT: LazyLock<Syntax> = LazyLock::new(|| {
    let flags = r"(?:(?<fill>[ -z|~])?(?<align>[<>^]))?(?:(?<plus>\+)|(?<commas>,))?(?<zeros>0)?";
    let style = format!("{flags}{WIDTH}{PRECISION}(?<kind>[sdf])?");
    let field = format!(r"\{{(?<position>0|[1-9][0-9]?)?(?::{style})?\}}");
    let pattern = format!(r"(?<escaped>\{{\{{|\}}\}})|{field}|(?<stray>[{{}}])");
    Syntax::new(&pattern, "{}, {1}, {:>8} or {:,.2f}")
});

pub(super) fn all() -> Vec<Function> {
    let value = |given: &DataType| match plain(given) {
        other if other.is_integer() || *other == INTEGER => Some(INTEGER),
        other if other.is_numeric() => Some(Float64),
        Boolean => Some(Boolean),
        other => spelled(other),
    };
    let function = |(name, syntax): (_, &'static LazyLock<Syntax>)| {
        let function = Function::named(name).takes(&[text]).takes_many(&[text, value]);
        function.gives(Utf8).runs(move |call| fill_in(call, syntax))
    };
    [("printf", &PRINTF), ("format", &FORMAT)].map(function).into()
}

fn fill_in(call: &Call, syntax: &Syntax) -> Result<ArrayRef> {
    let spell =
        |index| Ok(crate::casts::cast(&call.array(index)?, &Utf8View)?.as_string_view().clone());
    let values = (1..call.count()).map(spell).collect::<Result<Vec<StringViewArray>>>()?;
    let (templates, mut compiled, mut bytes) = (call.texts(0)?, Compiled::new(), 0);
    let mut filled = |template, values: Vec<&str>| {
        let mut whole = String::new();
        for part in compiled.get(template, || syntax.parts(template, values.len()))? {
            let start = whole.len();
            match part {
                Part::Text(text) => whole += text,
                Part::Field(at, style) => {
                    whole += &style.apply(values[*at], call.type_of(at + 1))?
                }
            }
            bytes += whole.len() - start;
            call.check_size(bytes)?;
        }
        Ok(whole)
    };
    call.each::<StringArray, _>(|row| {
        let values = values.iter().map(|it| it.is_valid(row).then(|| it.value(row)));
        Some(filled(templates(row)?, values.collect::<Option<_>>()?))
    })
}

struct Syntax {
    fields: Regex,
    examples: &'static str,
}

enum Part<'a> {
    Text(&'a str),
    /// The position of a value.
    Field(usize, Style),
}

impl Syntax {
    fn new(pattern: &str, examples: &'static str) -> Self {
        Self { fields: Regex::new(pattern).expect("the pattern is valid"), examples }
    }

    fn parts<'a>(&self, template: &'a str, values: usize) -> Result<Vec<Part<'a>>> {
        let misfit = |problem| exec_datafusion_err!("{problem}: write fields as {}", self.examples);
        let (mut parts, mut end, mut in_turn, mut numbered) = (Vec::new(), 0, 0, 0);
        for found in self.fields.captures_iter(template) {
            let span = found.get_match().expect("it was found").span();
            let group = |name| group(&found, template, name);
            parts.push(Part::Text(&template[end..span.start]));
            end = span.end;
            if let Some(doubled) = group("escaped") {
                parts.push(Part::Text(&doubled[1..]));
                continue;
            }
            let position = group("position").and_then(|it| it.parse().ok());
            let at = position.unwrap_or(in_turn);
            *if position.is_some() { &mut numbered } else { &mut in_turn } += 1;
            if group("stray").is_some() || in_turn.min(numbered) > 0 {
                return Err(misfit("the template is not understood"));
            }
            if at >= values {
                return Err(misfit("the template has a field with no value"));
            }
            parts.push(Part::Field(
                at,
                Style::of(&found, template, template[span.start..].starts_with('%')),
            ));
        }
        // As when PostgreSQL's `%s` is given to `format`.
        if values > 0 && in_turn + numbered == 0 {
            return Err(misfit("the template has no field for its values"));
        }
        parts.push(Part::Text(&template[end..]));
        Ok(parts)
    }
}

fn group<'a>(found: &Captures, template: &'a str, name: &str) -> Option<&'a str> {
    Some(&template[found.get_group_by_name(name)?])
}

struct Style {
    kind: Option<char>,
    precision: Option<usize>,
    has_plus: bool,
    has_commas: bool,
    has_zeros: bool,
    width: usize,
    fill: char,
    /// `<`, `^` or `>`.
    align: Option<char>,
    /// Where text goes if `align` does not say.
    text_align: char,
}

impl Style {
    fn of(found: &Captures, template: &str, is_printf: bool) -> Self {
        let group = |name| group(found, template, name);
        let letter = |name| group(name).and_then(|it| it.chars().next());
        let number = |name| group(name).and_then(|it| it.parse().ok());
        Self {
            kind: letter("kind"),
            precision: number("precision"),
            has_plus: group("plus").is_some(),
            has_commas: group("commas").is_some(),
            has_zeros: group("zeros").is_some(),
            width: number("width").unwrap_or(0),
            fill: letter("fill").unwrap_or(' '),
            align: group("left").map(|_| '<').or(letter("align")),
            text_align: if is_printf { '>' } else { '<' },
        }
    }

    /// `value` is as a cast spells it.
    fn apply(&self, value: &str, kind: &DataType) -> Result<String> {
        let is_for_numbers = self.has_plus || self.has_commas || self.has_zeros;
        match (kind, self.kind, self.precision) {
            (&INTEGER, None | Some('d' | 'i'), None) | (Float64, None, None) => self.number(value),
            (Float64, Some('f'), places) => match value.parse::<f64>() {
                Ok(number) if number.abs() < LARGEST_FIXED => {
                    self.number(&format!("{number:.*}", places.unwrap_or(6)))
                }
                Ok(number) if !number.is_finite() => self.number(value),
                _ => exec_err!("a field of the kind f takes numbers of up to 18 digits"),
            },
            (Boolean, None | Some('s'), None) if !is_for_numbers => {
                Ok(self.padded(value, self.text_align))
            }
            (_, None | Some('s'), most) if kind.is_string() && !is_for_numbers => {
                let cut = String::from_iter(value.chars().take(most.unwrap_or(usize::MAX)));
                Ok(self.padded(&cut, self.text_align))
            }
            _ => exec_err!(
                "a field does not fit its value: d takes integers, f other numbers, and s text"
            ),
        }
    }

    fn number(&self, spelled: &str) -> Result<String> {
        let spelled = spelled.to_ascii_lowercase();
        let plus = if self.has_plus { "+" } else { "" };
        let (sign, size) = spelled.strip_prefix('-').map_or((plus, &*spelled), |it| ("-", it));
        let digits = size.find(|it: char| !it.is_ascii_digit()).unwrap_or(size.len());
        let mut size = size.to_owned();
        if self.has_commas {
            (1..digits.div_ceil(3)).for_each(|group| size.insert(digits - 3 * group, ','));
        }
        match self.has_zeros {
            false => Ok(self.padded(&format!("{sign}{size}"), '>')),
            true if digits > 0 && self.align.is_none() => {
                Ok(format!("{sign}{size:0>0$}", self.width.saturating_sub(sign.len())))
            }
            true => exec_err!("a field with leading zeros takes a finite number, and no alignment"),
        }
    }

    fn padded(&self, value: &str, default_align: char) -> String {
        let spare = self.width.saturating_sub(value.chars().count());
        let before = match self.align.unwrap_or(default_align) {
            '<' => 0,
            '^' => spare / 2,
            _ => spare,
        };
        let fill = |count| self.fill.to_string().repeat(count);
        fill(before) + value + &fill(spare - before)
    }
}
