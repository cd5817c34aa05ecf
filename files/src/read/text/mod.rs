//! CSV, JSON and sheets, in two passes: one over every row to settle spellings and types, and one to
//! convert the rows. Numbers that could be codes take a third, between those.

mod charset;
mod codes;
mod column;
mod convert;
mod csv;
mod fields;
mod file;
mod json;
mod layout;
mod number;
mod record;
mod shape;
mod spelling;

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::{DataType, Field};

pub(super) use spelling::Convention;

use super::mapping::{Target, absent, position_of};
use super::source::Source;
use super::{ReadOptions, Surveyed, chained};
use crate::read::Rows;
use crate::{Error, Result};
use column::{Context, Example, Seen, with};
use file::TextFile;
use shape::Shape;
use spelling::Spelling;

pub(super) struct TextFiles {
    files: Vec<TextFile>,
    options: ReadOptions,
    fields: Vec<Field>,
    notices: Vec<String>,
}

impl TextFiles {
    pub fn survey(
        sources: Vec<Source>,
        options: &ReadOptions,
        existing: Option<&[Field]>,
    ) -> Result<Self> {
        options.check()?;
        let survey = |source: Source| {
            let name = source.name.clone();
            TextFile::survey(source, options, existing).map_err(|error| error.within(name))
        };
        let mut files = sources.into_iter().map(survey).collect::<Result<Vec<_>>>()?;
        let overall = agreed(files.iter().flat_map(|file| &file.columns).map(|it| &it.seen));
        for file in &mut files {
            let own = agreed(file.columns.iter().map(|column| &column.seen));
            let [numbers, dates] = [0, 1].map(|kind| own[kind].or(overall[kind]));
            file.context = Context { numbers, dates, ..file.context };
        }
        let mut all =
            Self { files, options: options.clone(), fields: Vec::new(), notices: Vec::new() };
        let suspects = all.settle_types()?;
        let codes = all.keep_codes(&suspects)?;
        all.explain(existing, codes)?;
        Ok(all)
    }

    /// Returns the new columns of numbers that could be codes.
    fn settle_types(&mut self) -> Result<Vec<String>> {
        let mut columns: Vec<(&str, Option<Shape>, &Option<DataType>)> = Vec::new();
        for file in &self.files {
            for column in file.kept() {
                let shape = column.seen.shape(file.spelling(column, &self.options)?);
                match columns.iter_mut().find(|(name, ..)| *name == column.name) {
                    Some((_, all, _)) => *all = shape.map(|shape| with(*all, shape)).or(*all),
                    None => columns.push((&column.name, shape, &column.seen.wanted)),
                }
            }
        }
        let names = || columns.iter().map(|column| column.0);
        for (given, purpose) in
            [(&self.options.text, "keep as text"), (&self.options.number, "read as numbers")]
        {
            if let Some(unknown) = given.iter().find(|it| position_of(it, names()).is_none()) {
                let error = Error::invalid(format!("there is no column {unknown} to {purpose}"));
                return Err(error.suggesting(unknown, names()));
            }
        }
        let suspects = (columns.iter())
            .filter(|(_, shape, wanted)| {
                wanted.is_none() && shape.is_some_and(Shape::could_be_codes)
            })
            .map(|(name, ..)| (*name).to_owned())
            .collect();
        let field = |(name, shape, wanted): (&str, Option<Shape>, &Option<DataType>)| {
            let found = || shape.unwrap_or(Shape::Text).data_type();
            Field::new(name, wanted.clone().unwrap_or_else(found), true)
        };
        self.fields = columns.into_iter().map(field).collect();
        Ok(suspects)
    }

    /// Makes text of those `suspects` in which two values would become one number, and returns them.
    fn keep_codes(&mut self, suspects: &[String]) -> Result<BTreeSet<String>> {
        let found = codes::find(&self.files, suspects, &self.options)?;
        for field in self.fields.iter_mut().filter(|field| suspects.contains(field.name())) {
            let name = field.name().clone();
            self.notices.push(match found.get(&name) {
                Some(pair) => {
                    field.set_data_type(DataType::Utf8View);
                    format!("column {name}: it is text, because as a number {pair}; option `number` {name} allows that")
                }
                None => format!(
                    "column {name}: its numbers do not keep the trailing zeros that they were written with; option `text` {name} does"
                ),
            });
        }
        Ok(found.into_keys().collect())
    }

    /// Says what was assumed, once for each column.
    fn explain(
        &mut self,
        existing: Option<&[Field]>,
        mut explained: BTreeSet<String>,
    ) -> Result<()> {
        let mut markers = BTreeSet::new();
        for file in &self.files {
            let (file_name, options) = (&file.source.name, &self.options);
            self.notices.extend(file.notices.iter().map(|notice| format!("{file_name} {notice}")));
            let names: Vec<_> = file.kept().map(|column| column.name.as_str()).collect();
            self.notices.extend(absent(file_name, &names, existing.unwrap_or(&self.fields)));
            for column in file.kept() {
                let field = self.fields.iter().find(|field| *field.name() == column.name);
                let data_type = field.map_or(&DataType::Null, Field::data_type);
                let has_markers = !data_type.is_string() && options.null.is_none();
                markers.extend(column.seen.markers.iter().filter(|_| has_markers));
                let spelling = file.spelling(column, options)?;
                let notice = assumption(&column.seen, spelling, data_type, file_name);
                let notice = notice.filter(|_| explained.insert(column.name.clone()));
                self.notices.extend(notice.map(|it| format!("column {}: {it}", column.name)));
            }
        }
        for marker in markers {
            self.notices.push(format!(
                "{marker:?} stands among numbers or dates, so it is read as NULL there, and not in text columns; option `null` chooses"
            ));
        }
        Ok(())
    }
}

/// What a user might not expect of a column of `file`.
fn assumption(seen: &Seen, spelling: Spelling, data_type: &DataType, file: &str) -> Option<String> {
    let because = |what: &str, Example { line, text }: &Example| {
        format!("it is {what}, because line {line} of {file} has {text:?}")
    };
    let (reading, is_found) = (seen.reading(spelling.convention), seen.wanted.is_none());
    if !data_type.is_string() {
        let inexact = reading.inexact.as_ref().filter(|_| is_found && data_type.is_floating());
        let respelled = reading.respelled.as_ref().filter(|_| spelling.pattern.is_none());
        return inexact.map(|it| because("DOUBLE, and not exact", it)).or_else(|| {
            let (written, read) = respelled?;
            Some(format!(
                "{written:?} is read as {read}; {} or option `text` chooses",
                seen.option()
            ))
        });
    }
    if !is_found {
        return None;
    }
    if let Some(example) = seen.rounded() {
        let remedy = "a spreadsheet may have cut the digits off an identifier, and only a new export has them; option `number` makes it DOUBLE";
        return Some(format!("{}: {remedy}", because("text", example)));
    }
    let remedy = "option `date_format` such as %d/%m/%y, with option `century`, makes it a date";
    let short_year = || seen.short_year().map(|it| format!("{}; {remedy}", because("text", it)));
    match seen.shape(spelling)? {
        Shape::Text => short_year().or_else(|| seen.surprise().map(|it| because("text", it))),
        shape if shape.data_type().is_string() => None,
        _ => Some(format!("it is text, because other files differ from {file}")),
    }
}

/// The convention that all the columns with an opinion have, for numbers and for dates.
fn agreed<'a>(columns: impl Iterator<Item = &'a Seen> + Clone) -> [Option<Convention>; 2] {
    [false, true].map(|dates| {
        let mut votes = columns.clone().filter(|it| it.has_dates() == dates).filter_map(Seen::vote);
        votes.next().filter(|first| votes.all(|vote| vote == *first))
    })
}

impl Surveyed for TextFiles {
    fn fields(&self) -> Vec<Field> {
        self.fields.clone()
    }

    fn notices(&self) -> Vec<String> {
        self.notices.clone()
    }

    fn spelling(&self) -> BTreeMap<String, String> {
        let Self { files, options, .. } = self;
        let [numbers, dates] =
            agreed(files.iter().flat_map(|file| &file.columns).map(|it| &it.seen));
        let word = |found: Option<Convention>, words: [&str; 2]| {
            found.map(|it| words[it as usize].to_owned())
        };
        let dates = options.date_pattern.clone().or(word(options.dates.or(dates), ["mdy", "dmy"]));
        let all = [
            ("decimal", word(options.numbers.or(numbers), ["point", "comma"])),
            ("date_format", dates),
            ("century", options.century.map(|year| year.to_string())),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    fn rows(self: Box<Self>, target: Target) -> Rows {
        let Self { files, options, .. } = *self;
        let named = files.into_iter().map(|file| (file.source.name.clone(), file));
        chained(named.collect(), move |file| convert::rows(file, options.clone(), target.clone()))
    }
}

/// One value, in the type that a column of it would get.
pub fn value_of(text: &str) -> Result<ArrayRef> {
    let value = StringViewArray::from(vec![text]);
    arrow::compute::cast(&value, &Shape::of(text).data_type()).map_err(Error::rejected)
}
