//! The rows of a CSV file.

use super::charset::{Charset, Stream};
use super::fields::{Fields, MISQUOTED};
use super::layout::Layout;
use super::record::{Cell, Form, Record, Records};
use super::spelling::is_value;
use crate::columns::check_width;
use crate::read::{ReadOptions, column_name, position_of};
use crate::{Error, Result};

const TOTALS: [&str; 4] = ["total", "totals", "subtotal", "grand total"];

pub(super) struct CsvRecords {
    fields: Fields<Stream>,
    charset: Charset,
    layout: Layout,
    headers: Vec<String>,
    /// As the file has it, if it has one.
    header_row: Option<Vec<u8>>,
    text_columns: Vec<String>,
    blank_rows: u64,
    repeated_headers: u64,
}

impl CsvRecords {
    pub fn open(text: (Charset, Stream), layout: Layout, options: &ReadOptions) -> Result<Self> {
        let names = &options.columns;
        let mut fields = Fields::new(text.1, layout.delimiter, layout.is_spaced);
        fields.skip_lines(layout.skip)?;
        let mut records = Self {
            fields,
            charset: text.0,
            layout,
            headers: names.to_vec(),
            header_row: None,
            text_columns: options.text.clone(),
            blank_rows: 0,
            repeated_headers: 0,
        };
        if names.is_empty() {
            records.read_header()?;
        }
        check_width(records.headers.len())?;
        Ok(records)
    }

    fn read_header(&mut self) -> Result<()> {
        if !self.fields.advance()? {
            return Err(Error::invalid("the file is empty, and needs at least a header"));
        }
        let (line, raw) = (self.fields.line, self.fields.raw.clone());
        let name = |(bytes, _)| Ok(self.charset.text(bytes, line)?.trim().to_owned());
        self.headers = self.fields.fields().map(name).collect::<Result<_>>()?;
        while self.headers.pop_if(|last| last.is_empty()).is_some() {}
        if self.headers.iter().all(|header| header.is_empty() || is_value(header)) {
            return Err(Error::invalid(format!(
                "line {line} holds values, and must be a header: option `columns` names the columns of a file that has none"
            )));
        }
        self.header_row = Some(raw);
        Ok(())
    }

    fn is_blank(&self) -> bool {
        // DOS ended a file with Ctrl-Z.
        self.fields.raw == [0x1a]
            || self.fields.fields().all(|(text, quoted)| !quoted && text.trim_ascii().is_empty())
    }

    /// As when files are joined with `cat`.
    fn repeats_the_header(&self) -> bool {
        let raw = self.fields.raw.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.fields.raw);
        self.headers.len() > 1 && self.header_row.as_deref() == Some(raw)
    }

    /// The column that calls the row a total, which as data would double every sum.
    fn total(&self) -> Option<String> {
        let cells = self.fields.fields().map(|(text, _)| text.trim_ascii());
        let mut filled = cells.zip(&self.headers).filter(|(text, _)| !text.is_empty());
        let (label, header) = filled.next()?;
        let label = label.strip_suffix(b":").unwrap_or(label);
        let is_total = TOTALS.iter().any(|total| total.as_bytes().eq_ignore_ascii_case(label))
            && position_of(header, self.text_columns.iter().map(String::as_str)).is_none()
            && filled.any(|(text, _)| str::from_utf8(text).is_ok_and(is_value));
        is_total.then(|| column_name(header))
    }

    fn fault(&self) -> Option<String> {
        let (found, width) = (self.fields.fields().len(), self.headers.len());
        let is_padded = (width..=width + self.layout.padding).contains(&found)
            && self.fields.fields().skip(width).all(|(text, _)| text.trim_ascii().is_empty());
        if self.fields.is_misquoted {
            Some(format!("is misquoted: {MISQUOTED}"))
        } else if !is_padded {
            Some(format!(
                "has {found} fields and the header names {width}: check the quoting, option `delimiter` and option `skip`"
            ))
        } else {
            let column = self.total()?;
            Some(format!(
                "looks like a row of totals: option `skip_footer` leaves out the last lines; if it is data, give option `text` {column}"
            ))
        }
    }
}

impl Records for CsvRecords {
    fn headers(&self) -> &[String] {
        &self.headers
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            if !self.fields.advance()? {
                return Ok(false);
            }
            // With one column, an empty line could have been meant as a NULL.
            self.blank_rows += if self.headers.len() == 1 { self.fields.gap } else { 0 };
            if self.is_blank() {
                self.blank_rows += u64::from(self.fields.fields().len() >= self.headers.len());
            } else if self.repeats_the_header() {
                self.repeated_headers += 1;
            } else {
                break;
            }
        }
        let line = self.fields.line;
        record.start(line, self.charset.text(&self.fields.raw, line)?);
        if let Some(fault) = self.fault() {
            record.refuse(fault);
            return Ok(true);
        }
        for (position, (bytes, quoted)) in self.fields.fields().take(self.headers.len()).enumerate()
        {
            let form = match self.layout.is_sheet {
                true if !quoted && !bytes.is_empty() => Form::Typed,
                false if quoted => Form::Quoted,
                _ => Form::Bare,
            };
            record.set(position, Cell { text: self.charset.text(bytes, line)?, form });
        }
        Ok(true)
    }

    fn notices(&self) -> Vec<String> {
        let (header, blank, repeats) =
            (self.layout.skip + 1, self.blank_rows, self.repeated_headers);
        let title =
            format!("has its header on line {header}, below a title; option `skip` chooses");
        let notices = [
            self.layout.has_title.then_some(title),
            (blank > 0).then(|| format!("has rows with every field empty; skipped: {blank}")),
            (repeats > 0).then(|| format!("has rows that repeat its header; skipped: {repeats}")),
        ];
        notices.into_iter().flatten().collect()
    }
}
