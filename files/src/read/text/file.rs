//! The first pass over one text file.

use std::io::Read;

use arrow::datatypes::{DataType, Field};

use super::charset::Charset;
use super::codes::names_amounts;
use super::column::{Context, Seen};
use super::csv::CsvRecords;
use super::json::JsonRecords;
use super::layout::{Layout, SAMPLE_BYTES};
use super::record::{Record, Records, WithoutFooter};
use super::spelling::Spelling;
use crate::read::source::{Format, Source};
use crate::read::{ReadOptions, column_name, position_of};
use crate::{Error, Result};

pub(super) struct TextFile {
    pub source: Source,
    pub columns: Vec<FileColumn>,
    pub context: Context,
    pub notices: Vec<String>,
    /// `None` for JSON.
    layout: Option<Layout>,
}

pub(super) struct FileColumn {
    /// As the file has it, which may be empty.
    pub header: String,
    pub name: String,
    pub seen: Seen,
}

impl FileColumn {
    /// Spreadsheets write columns with no name and no values.
    pub fn is_kept(&self) -> bool {
        self.seen.has_values || !self.header.trim().is_empty()
    }
}

impl TextFile {
    pub fn survey(
        source: Source,
        options: &ReadOptions,
        existing: Option<&[Field]>,
    ) -> Result<Self> {
        let source = source.with_sheet(options.sheet.as_deref())?;
        let layout = layout(&source, options)?;
        let has_semicolons = layout.is_some_and(|layout| layout.delimiter == b';');
        let context = Context { numbers: None, dates: None, has_semicolons };
        let mut file = Self { source, columns: Vec::new(), context, notices: Vec::new(), layout };

        let (mut records, mut record) = (file.records(options)?, Record::default());
        let mut first_fault = None;
        loop {
            let is_read = records.read(&mut record)?;
            for header in &records.headers()[file.columns.len()..] {
                file.columns.push(column(header, file.columns.len(), options, existing));
            }
            if !is_read {
                break;
            }
            first_fault = first_fault.or_else(|| Some((record.line, record.fault.clone()?)));
            for (position, column) in file.columns.iter_mut().enumerate() {
                let cell = record.cell(position);
                cell.into_iter().for_each(|cell| column.seen.observe(cell, record.line, options));
            }
        }
        // As a failed export leaves it. To replace a table's rows with it would lose them.
        if file.columns.is_empty() {
            let fault = first_fault.map(|(line, fault)| format!("line {line} {fault}"));
            return Err(Error::invalid(fault.as_deref().unwrap_or("the file is empty")));
        }
        file.notices = records.notices();
        Ok(file)
    }

    pub fn records(&self, options: &ReadOptions) -> Result<Box<dyn Records>> {
        let text = Charset::open(&self.source, options.encoding, true).map_err(Error::rejected)?;
        let known = self.columns.iter().map(|column| column.header.clone());
        let records: Box<dyn Records> = match self.layout {
            Some(layout) => Box::new(CsvRecords::open(text, layout, options)?),
            None => Box::new(JsonRecords::open(text, known.collect())?),
        };
        Ok(match options.skip_footer {
            0 => records,
            rows => Box::new(WithoutFooter { records, rows, ahead: Default::default() }),
        })
    }

    /// A file that quotes even its numbers, and all else, means nothing by a quote.
    pub fn quotes_everything(&self) -> bool {
        self.kept().all(|column| !column.seen.has_bare_cells)
            && self.kept().any(|column| column.seen.has_typed_values())
    }

    pub fn kept(&self) -> impl Iterator<Item = &FileColumn> {
        self.columns.iter().filter(|column| column.is_kept())
    }

    pub fn spelling<'a>(&self, of: &FileColumn, options: &'a ReadOptions) -> Result<Spelling<'a>> {
        let place = || format!("{}: column {}", self.source.name, of.name);
        of.seen.settle(self.context, options).map_err(|error| {
            let error = error.within(place());
            match of.seen.wanted {
                Some(_) => error,
                None => error
                    .with_remedy(format!("option `text` {} keeps it as it is written", of.name)),
            }
        })
    }
}

fn layout(source: &Source, options: &ReadOptions) -> Result<Option<Layout>> {
    let mut sample = Vec::new();
    Charset::open(source, options.encoding, false)
        .and_then(|(_, text)| text.take(SAMPLE_BYTES).read_to_end(&mut sample))
        .map_err(Error::rejected)?;
    if sample.iter().take_while(|byte| !matches!(byte, b'\r' | b'\n')).any(|&byte| byte == 0) {
        return Err(Error::invalid(
            "the file is not text, or needs option `encoding` such as utf-16le",
        ));
    }
    let opening: Vec<_> =
        sample.iter().filter(|byte| !byte.is_ascii_whitespace()).take(3).collect();
    match opening[..] {
        _ if source.format == Format::Sheet => Layout::of_sheet(&sample, options).map(Some),
        _ if options.delimiter.is_some() => Layout::of(&sample, options, None).map(Some),
        [b'[', b'{', b'"' | b'}'] | [b'[', b']'] | [b'{', b'"' | b'}', ..] => Ok(None),
        [b'[', ..] if source.has_extension(&["json"]) => Ok(None),
        _ if source.has_extension(&["jsonl", "ndjson"]) => Ok(None),
        _ => {
            let usual = source.has_extension(&["tsv", "tab"]).then_some(b'\t');
            Layout::of(&sample, options, usual).map(Some)
        }
    }
}

fn column(
    header: &str,
    position: usize,
    options: &ReadOptions,
    existing: Option<&[Field]>,
) -> FileColumn {
    let name = Some(column_name(header)).filter(|name| !name.is_empty());
    let name = name.unwrap_or_else(|| format!("column{}", position + 1));
    let declared = existing.and_then(|fields| {
        let names = || fields.iter().map(|field| field.name().as_str());
        Some(&fields[position_of(header, names()).or_else(|| position_of(&name, names()))?])
    });
    let is_among =
        |names: &[String]| position_of(&name, names.iter().map(String::as_str)).is_some();
    let mut seen = Seen::default();
    seen.is_quantity = is_among(&options.number) || names_amounts(&name);
    seen.wanted = declared.map(|it| it.data_type().clone());
    seen.wanted = seen.wanted.or(is_among(&options.text).then_some(DataType::Utf8View));
    let name = declared.map_or(name, |field| field.name().clone());
    FileColumn { header: header.to_owned(), name, seen }
}
