//! What the first pass sees of one column of one file, under each spelling at once, and which
//! spelling follows from that.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;

use super::record::{Cell, Form};
use super::shape::Shape;
use super::spelling::{Convention, Spelling, currency, has_short_year, is_value};
use crate::read::ReadOptions;
use crate::{Error, Result};
use Convention::{American, European};

/// Each of these is NULL among numbers, dates or truth values, and text in a text column.
const NULL_WORDS: [&str; 15] = [
    "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", "<NA>", "None", "none", "nan", "-", "—",
    ".", "?",
];

const OPENING_VALUES: usize = 20;

#[derive(Clone)]
pub(super) struct Example {
    pub line: u64,
    pub text: String,
}

#[derive(Default)]
pub(super) struct Seen {
    /// The type that it is to have, if that is settled.
    pub wanted: Option<DataType>,
    /// Whether its name or the user says that it holds quantities, and not codes.
    pub is_quantity: bool,
    /// A value that may be an identifier whose last digits a spreadsheet dropped.
    rounded: Option<Example>,
    pub markers: BTreeSet<String>,
    pub has_values: bool,
    pub has_bare_cells: bool,
    /// The first value, and for each of the first few whether it is a number, a date or a truth value.
    opening: Option<(Example, Vec<bool>)>,
    currency: Option<char>,
    by_convention: [Reading; 2],
    by_pattern: Option<Shape>,
    /// A value that the two conventions read differently.
    ambiguous: Option<Example>,
    has_dates: bool,
    has_comma: bool,
    has_more_than_json_strings: bool,
}

/// The column under one convention.
#[derive(Default)]
pub(super) struct Reading {
    /// `None` while every value is missing.
    pub shape: Option<Shape>,
    /// Why it is text, though its first values were not.
    pub surprise: Option<Example>,
    /// Why it is DOUBLE, though its first values were exact.
    pub inexact: Option<Example>,
    /// The first value that was rewritten, and the outcome.
    pub respelled: Option<(String, String)>,
    /// How many values only this convention can read.
    exclusive: u64,
}

/// What settles a column that could be read in both ways.
#[derive(Clone, Copy)]
pub(super) struct Context {
    /// What the columns that have one reading agree on, for numbers and for dates.
    pub numbers: Option<Convention>,
    pub dates: Option<Convention>,
    /// A semicolon is the separator where the comma is taken.
    pub has_semicolons: bool,
}

impl Seen {
    pub fn observe(&mut self, cell: Cell, line: u64, options: &ReadOptions) {
        let text = cell.text.trim();
        self.has_values |= !text.is_empty();
        self.has_bare_cells |= cell.form == Form::Bare;
        let is_opening =
            self.opening.as_ref().is_none_or(|(_, typed)| typed.len() < OPENING_VALUES);
        if text.is_empty() || self.is_text() && !is_opening {
            return;
        }
        let is_marker = match &options.null {
            Some(marker) => marker == text,
            None => NULL_WORDS.contains(&text),
        };
        if is_marker {
            if !self.markers.contains(text) {
                self.markers.insert(text.to_owned());
            }
            return;
        }
        let example = || Example { line, text: text.chars().take(60).collect() };
        if is_opening {
            self.opening.get_or_insert_with(|| (example(), Vec::new())).1.push(is_value(text));
        }
        self.currency = self.currency.or_else(|| currency(text));
        self.has_more_than_json_strings |= cell.form != Form::JsonString;
        if let Some(spelling) = Spelling::of_pattern(options) {
            let read = spelling.read(text);
            self.by_pattern = Some(with(self.by_pattern, read.map_or(Shape::Text, |it| it.1)));
        }

        let american = self.spelling(American).read(text);
        let is_universal = cell.form == Form::Typed
            || matches!(&american, Some((same, _)) if same == text && !text.contains('.'));
        let european =
            if is_universal { american.clone() } else { self.spelling(European).read(text) };
        let both = [american, european];
        if let [Some((one, _)), Some((other, _))] = &both
            && one != other
        {
            self.ambiguous.get_or_insert_with(example);
        }
        if both.iter().flatten().any(|(_, shape)| shape.has_rounded_identifiers()) {
            self.rounded.get_or_insert_with(example);
        }
        self.has_comma |= both[1].is_some() && text.contains(',');
        self.has_dates |= both.iter().flatten().any(|(_, shape)| shape.is_temporal());
        for (index, reading) in self.by_convention.iter_mut().enumerate() {
            let shape = with(reading.shape, both[index].as_ref().map_or(Shape::Text, |it| it.1));
            if shape == Shape::Text && reading.shape.is_some_and(|it| it != Shape::Text) {
                reading.surprise = Some(example());
            }
            let is_float = |shape: Shape| shape.data_type().is_floating();
            if reading.shape.is_some_and(|it| it != shape && !is_float(it) && is_float(shape)) {
                reading.inexact = Some(example());
            }
            reading.shape = Some(shape);
            let Some((read, _)) = &both[index] else { continue };
            reading.exclusive += u64::from(both[1 - index].is_none());
            if reading.respelled.is_none() && read != text {
                reading.respelled = Some((text.to_owned(), read.to_string()));
            }
        }
    }

    pub fn has_dates(&self) -> bool {
        self.has_dates
    }

    /// The convention that its own values demand. Points or spaces between thousands are no proof,
    /// since addresses and telephone numbers have them too.
    pub fn vote(&self) -> Option<Convention> {
        let only = self.only_convention().filter(|&it| !self.is_text() && self.is_typed(it))?;
        (only == American || self.has_dates || self.has_comma).then_some(only)
    }

    pub fn settle<'a>(&self, context: Context, options: &'a ReadOptions) -> Result<Spelling<'a>> {
        let is_temporal = match &self.wanted {
            Some(wanted) if options.date_pattern.is_some() => wanted.is_temporal(),
            Some(wanted) if !wanted.is_temporal() => false,
            _ => self.by_pattern.is_some_and(Shape::is_temporal),
        };
        match Spelling::of_pattern(options).filter(|_| is_temporal) {
            Some(spelling) => Ok(spelling),
            None => Ok(self.spelling(self.convention(context, options)?)),
        }
    }

    /// `None` if every value is missing.
    pub fn shape(&self, spelling: Spelling) -> Option<Shape> {
        let shape = self.reading(spelling.convention).shape;
        Some(match spelling.pattern.map_or(shape, |_| self.by_pattern)? {
            Shape::Number(_) | Shape::Boolean if !self.has_more_than_json_strings => Shape::Text,
            shape if self.is_quantity || self.currency.is_some() => shape.as_quantity(),
            shape => shape,
        })
    }

    pub fn reading(&self, convention: Convention) -> &Reading {
        &self.by_convention[convention as usize]
    }

    /// Why it is text: under the convention that read it for longest, or for a first value, such as
    /// a unit, that is unlike those after it.
    pub fn surprise(&self) -> Option<&Example> {
        let late = self.by_convention.iter().filter_map(|it| it.surprise.as_ref());
        let (first, typed) = self.opening.as_ref()?;
        let is_odd = !typed[0] && typed.len() > 1 && !typed[1..].contains(&false);
        late.max_by_key(|it| it.line).or(is_odd.then_some(first))
    }

    /// The value that keeps a column of identifiers from being DOUBLE.
    pub fn rounded(&self) -> Option<&Example> {
        let mut shapes = self.by_convention.iter().filter_map(|reading| reading.shape);
        self.rounded.as_ref().filter(|_| shapes.any(Shape::has_rounded_identifiers))
    }

    /// The first value, if that is a date but for its century.
    pub fn short_year(&self) -> Option<&Example> {
        self.opening.as_ref().map(|(first, _)| first).filter(|first| has_short_year(&first.text))
    }

    pub fn has_typed_values(&self) -> bool {
        self.opening.as_ref().is_some_and(|(_, typed)| !typed.contains(&false))
    }

    pub fn option(&self) -> &'static str {
        if self.has_dates { "option `date_format`" } else { "option `decimal`" }
    }

    fn convention(&self, context: Context, options: &ReadOptions) -> Result<Convention> {
        let (given, around) = match self.has_dates {
            true => (options.dates, context.dates),
            false => (options.numbers, context.numbers),
        };
        if let Some(given) = given {
            return Ok(given);
        }
        if self.is_text() || !self.is_typed(American) && !self.is_typed(European) {
            return Ok(American);
        }
        if let Some(only) = self.only_convention() {
            let has_support = around == Some(European) || context.has_semicolons;
            let is_sure = self.vote().is_some() || self.wanted.is_some() || has_support;
            // Otherwise the column is text.
            return Ok(if is_sure { only } else { American });
        }
        let [american, european] = [American, European].map(|it| self.reading(it).exclusive);
        let Some(Example { line, text }) = &self.ambiguous else {
            // The rows of the other convention, if any, are bad ones.
            return Ok(if european > american { European } else { American });
        };
        let remembered = options.remembered.as_ref();
        let remembered =
            remembered.and_then(|it| if self.has_dates { it.dates } else { it.numbers });
        let customary = match self.has_dates {
            true => text.split(' ').next().is_some_and(|day| day.matches('.').count() == 2),
            false => (!text.contains(',') || text.contains(['$', '£'])) && !context.has_semicolons,
        };
        let customary = customary.then_some(if self.has_dates { European } else { American });
        match (around, customary) {
            _ if american > 0 => {}
            _ if let Some(chosen) = remembered.filter(|it| around.is_none_or(|own| own == *it)) => {
                return Ok(chosen);
            }
            (Some(one), Some(other)) if one != other => {}
            (Some(chosen), _) | (_, Some(chosen)) => return Ok(chosen),
            (None, None) => {}
        }
        let read = |it| self.spelling(it).read(text).map(|read| read.0).unwrap_or_default();
        let [one, other] = if self.has_dates { ["mdy", "dmy"] } else { ["point", "comma"] };
        Err(Error::invalid(format!(
            "{text:?} on line {line} could be {} or {}: give {flag} {one} or {flag} {other}",
            read(American),
            read(European),
            flag = self.option()
        )))
    }

    /// The one that reads values which the other cannot, if just one does.
    fn only_convention(&self) -> Option<Convention> {
        match [American, European].map(|it| self.reading(it).exclusive > 0) {
            [true, false] => Some(American),
            [false, true] => Some(European),
            _ => None,
        }
    }

    fn is_typed(&self, convention: Convention) -> bool {
        let found = || self.shape(self.spelling(convention)).map(Shape::data_type);
        self.wanted.clone().or_else(found).is_some_and(|it| !it.is_string())
    }

    /// Whether no later value can make it anything else.
    fn is_text(&self) -> bool {
        let is_lost = |shape: Option<Shape>| shape == Some(Shape::Text);
        self.wanted.as_ref().map_or_else(
            || {
                self.by_convention.iter().all(|reading| is_lost(reading.shape))
                    && (self.by_pattern.is_none() || is_lost(self.by_pattern))
            },
            DataType::is_string,
        )
    }

    fn spelling(&self, convention: Convention) -> Spelling<'static> {
        Spelling { convention, currency: self.currency, pattern: None }
    }
}

pub(super) fn with(so_far: Option<Shape>, next: Shape) -> Shape {
    so_far.map_or(next, |so_far| so_far.and(next))
}
