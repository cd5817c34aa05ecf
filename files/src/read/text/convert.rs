//! The second pass over one text file.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, StringViewBuilder, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use veilql_dialect::syntax::sql_type;

use super::file::TextFile;
use super::record::{Cell, Form, Record, Records};
use super::shape::Shape;
use super::spelling::{Spelling, currency};
use crate::read::Rows;
use crate::read::lines::Place;
use crate::read::mapping::{Batch, Mapping, Target};
use crate::read::{BATCH_BYTES, BATCH_ROWS, ReadOptions};
use crate::{Error, Result};

const SEE_DATE_FORMAT: &str = ": see option `date_format`";

pub(super) fn rows(file: TextFile, options: ReadOptions, target: Target) -> Result<Rows> {
    let names = file.columns.iter().map(|column| column.is_kept().then_some(column.name.as_str()));
    let (mapping, mut reader) = (Mapping::new(names, target)?, file.records(&options)?);
    let mut batch = TextBatch {
        quotes_everything: file.quotes_everything(),
        file,
        options,
        records: Vec::new(),
    };
    Ok(Box::new(std::iter::from_fn(move || match batch.fill(reader.as_mut()) {
        Ok(()) if batch.records.is_empty() => None,
        filled => Some(filled.and_then(|()| mapping.arrange(&batch))),
    })))
}

struct TextBatch {
    file: TextFile,
    options: ReadOptions,
    quotes_everything: bool,
    records: Vec<Record>,
}

impl TextBatch {
    fn fill(&mut self, reader: &mut dyn Records) -> Result<()> {
        let (mut rows, mut bytes) = (0, 0);
        while rows < BATCH_ROWS && bytes < BATCH_BYTES {
            self.records.resize_with(self.records.len().max(rows + 1), Record::default);
            if !reader.read(&mut self.records[rows])? {
                break;
            }
            bytes += self.records[rows].raw.len();
            rows += 1;
        }
        self.records.truncate(rows);
        if reader.headers().iter().ne(self.file.columns.iter().map(|column| &column.header)) {
            return Err(Error::invalid("the file changed while it was being read"));
        }
        Ok(())
    }

    /// Only an empty field and the text of `--null` are NULL in a text column, and not in quotes.
    fn text<'a>(&self, cell: Cell<'a>) -> Option<&'a str> {
        let is_bare =
            cell.form == Form::Bare || cell.form == Form::Quoted && self.quotes_everything;
        let is_null = cell.text.is_empty() || self.options.null.as_deref() == Some(cell.text);
        (!is_null || !is_bare).then_some(cell.text)
    }
}

impl Batch for TextBatch {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn convert(
        &self,
        position: usize,
        field: &Field,
        bad: &mut dyn FnMut(usize, String),
    ) -> Result<ArrayRef> {
        let (column, data_type) = (&self.file.columns[position], field.data_type());
        let spelling = self.file.spelling(column, &self.options)?;
        let mut misfit = |row: usize, why: &str| {
            let text = self.records[row].cell(position).map_or("", |cell| cell.text.trim());
            let text: String = text.chars().take(100).collect();
            bad(row, format!("{text:?} does not fit its type, {}{why}", sql_type(data_type)));
        };
        let mut texts = StringViewBuilder::with_capacity(self.len());
        for (row, cell) in self.records.iter().map(|record| record.cell(position)).enumerate() {
            if data_type.is_string() {
                texts.append_option(cell.and_then(|cell| self.text(cell)));
                continue;
            }
            let is_null = |text: &str| text.is_empty() || column.seen.markers.contains(text);
            let cell = cell.filter(|cell| !is_null(cell.text.trim()));
            let read = cell.map(|cell| for_arrow(cell, spelling, data_type)).transpose();
            texts.append_option(read.inspect_err(|why| misfit(row, why)).unwrap_or_default());
        }
        let texts = texts.finish();
        if data_type.is_nested() {
            return Ok(new_null_array(data_type, self.len()));
        }
        let values = cast(&texts, data_type).map_err(Error::rejected)?;
        if values.null_count() > texts.null_count() {
            let is_lost = |&row: &usize| values.is_null(row) && texts.is_valid(row);
            let why = match data_type {
                DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                    ", which holds the years 1678 to 2261: declare a TIMESTAMP(6), or give option `text`"
                }
                _ => "",
            };
            (0..self.len()).filter(is_lost).for_each(|row| misfit(row, why));
        }
        Ok(values)
    }

    fn fault(&self, row: usize) -> Option<&str> {
        self.records[row].fault.as_deref()
    }

    fn place(&self, row: usize) -> Place<'_> {
        Place { file: &self.file.source.name, unit: "line", number: self.records[row].line }
    }

    fn raw(&self, row: usize) -> String {
        self.records[row].raw.clone()
    }
}

/// The error is what to add to the message, which may be nothing.
fn for_arrow<'a>(
    cell: Cell<'a>,
    spelling: Spelling,
    data_type: &DataType,
) -> Result<Cow<'a, str>, &'static str> {
    let text = cell.text.trim();
    // Arrow would make a list of one item of it.
    if data_type.is_nested() {
        return Err(", which only Parquet and Arrow files can fill");
    }
    if !data_type.is_numeric()
        && !matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
    {
        return Ok(text.into());
    }
    let spelling = if cell.form == Form::Typed && data_type.is_numeric() {
        Spelling::default()
    } else {
        spelling
    };
    let (text, shape): (_, Shape) = spelling.read(text).ok_or(match currency(text) {
        Some(sign) if Some(sign) != spelling.currency => ", since the column has another currency",
        _ if data_type.is_temporal() => SEE_DATE_FORMAT,
        _ => "",
    })?;
    if data_type.is_temporal() && !shape.is_temporal() {
        return Err(SEE_DATE_FORMAT);
    }
    shape.exactly_as(text, data_type)
}
