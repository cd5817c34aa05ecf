//! One row of a text file, whatever the file's format.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Result;

/// A quote or a line that never ends would otherwise take the rest of the file into memory.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;

pub(super) trait Records: Send {
    /// They may grow as rows are read. A column with no name has an empty one.
    fn headers(&self) -> &[String];

    /// Fills `record` with the next row, if there is one.
    fn read(&mut self, record: &mut Record) -> Result<bool>;

    /// What was assumed so far, each to follow the file's name.
    fn notices(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Leaves out the last `rows`, whatever they hold. Empty lines do not count.
pub(super) struct WithoutFooter {
    pub records: Box<dyn Records>,
    pub rows: usize,
    pub ahead: VecDeque<Record>,
}

impl Records for WithoutFooter {
    fn headers(&self) -> &[String] {
        self.records.headers()
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        while self.records.read(record)? {
            self.ahead.push_back(std::mem::take(record));
            if self.ahead.len() > self.rows {
                *record = self.ahead.pop_front().unwrap_or_default();
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn notices(&self) -> Vec<String> {
        let footer =
            self.ahead.front().map(|it| format!("has a footer from line {}; skipped", it.line));
        self.records.notices().into_iter().chain(footer).collect()
    }
}

#[derive(Default)]
pub(super) struct Record {
    pub line: u64,
    /// As the file has it.
    pub raw: String,
    /// Why it cannot be read. It then has no cells.
    pub fault: Option<String>,
    text: String,
    cells: Vec<Option<(Range<usize>, Form)>>,
}

#[derive(Clone, Copy)]
pub(super) struct Cell<'a> {
    pub text: &'a str,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Bare,
    Quoted,
    JsonString,
    /// Any other JSON value as it was written, or a sheet's number or date. No convention applies to it.
    Typed,
}

impl Record {
    pub fn start(&mut self, line: u64, raw: &str) {
        (self.line, self.fault) = (line, None);
        raw.clone_into(&mut self.raw);
        self.text.clear();
        self.cells.clear();
    }

    pub fn set(&mut self, position: usize, cell: Cell) {
        if self.cells.len() <= position {
            self.cells.resize(position + 1, None);
        }
        let start = self.text.len();
        self.text.push_str(cell.text);
        self.cells[position] = Some((start..self.text.len(), cell.form));
    }

    pub fn refuse(&mut self, fault: String) {
        self.cells.clear();
        self.fault = Some(fault);
    }

    pub fn cell(&self, position: usize) -> Option<Cell<'_>> {
        let (range, form) = self.cells.get(position)?.clone()?;
        Some(Cell { text: &self.text[range], form })
    }
}
