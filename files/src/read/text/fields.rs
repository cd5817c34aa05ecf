//! Splits CSV into fields, keeping what `csv-core`'s callers usually lose: the line, the raw row,
//! whether a field was quoted, and whether its quotes were in order.

use std::io::BufRead;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::record::MAX_RECORD_BYTES;
use crate::{Error, Result};

pub(super) const MISQUOTED: &str = "a quote is not closed, or one inside a field is not doubled";

/// Holds the row that was read last.
pub(super) struct Fields<R> {
    input: R,
    parser: Reader,
    skips_spaces: bool,
    lines: Lines,
    text: Vec<u8>,
    /// Each field's end in `text`, and whether it was quoted.
    ends: Vec<(usize, bool)>,
    pub raw: Vec<u8>,
    pub line: u64,
    /// The empty lines just above it.
    pub gap: u64,
    pub is_misquoted: bool,
    /// Whether a space was skipped before each field but the first, empty and quoted ones aside.
    pub is_spaced: bool,
}

/// A line ends in LF, CR or both.
#[derive(Default)]
struct Lines {
    ended: u64,
    after_return: bool,
}

impl Lines {
    fn count(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.ended += u64::from(byte == b'\r' || byte == b'\n' && !self.after_return);
            self.after_return = byte == b'\r';
        }
    }
}

impl<R: BufRead> Fields<R> {
    pub fn new(input: R, delimiter: u8, skips_spaces: bool) -> Self {
        Self {
            input,
            parser: ReaderBuilder::new().delimiter(delimiter).build(),
            skips_spaces: skips_spaces && delimiter != b' ',
            lines: Lines::default(),
            text: vec![0; 4096],
            ends: Vec::new(),
            raw: Vec::new(),
            line: 0,
            gap: 0,
            is_misquoted: false,
            is_spaced: false,
        }
    }

    /// With whether each was quoted.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&[u8], bool)> + Clone {
        self.ends.iter().enumerate().map(|(position, &(end, quoted))| {
            let start = position.checked_sub(1).map_or(0, |before| self.ends[before].0);
            (&self.text[start..end], quoted)
        })
    }

    pub fn skip_lines(&mut self, lines: u64) -> Result<()> {
        while self.lines.ended < lines {
            let Some(&byte) = self.input.fill_buf().map_err(Error::rejected)?.first() else {
                break;
            };
            self.lines.count(&[byte]);
            self.input.consume(1);
        }
        Ok(())
    }

    /// Moves to the next row, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let ended = self.lines.ended;
        self.skip(|byte| matches!(byte, b'\r' | b'\n'))?;
        (self.line, self.gap) = (self.lines.ended + 1, self.lines.ended - ended);
        (self.is_misquoted, self.is_spaced) = (false, self.skips_spaces);
        self.ends.clear();
        self.raw.clear();
        while let Some(is_last) = self.field()? {
            if is_last {
                self.lines.count(&self.raw);
                self.raw.pop_if(|last| matches!(last, b'\r' | b'\n'));
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Says whether it ends its row; `None` at the end of the file.
    fn field(&mut self) -> Result<Option<bool>> {
        let is_first = self.ends.is_empty();
        let spaced = is_first || self.skips_spaces && self.skip(|byte| byte == b' ')?;
        let (raw_start, start) = (self.raw.len(), self.ends.last().map_or(0, |last| last.0));
        let mut end = start;
        let (is_last, terminator) = loop {
            let input = self.input.fill_buf().map_err(Error::rejected)?;
            let (outcome, read, written) = self.parser.read_field(input, &mut self.text[end..]);
            self.raw.extend(&input[..read]);
            self.input.consume(read);
            end += written;
            if self.raw.len() > MAX_RECORD_BYTES {
                return Err(self.misquoted().within("a row is over 64 MiB"));
            }
            match outcome {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::OutputFull => self.text.resize(self.text.len() * 2, 0),
                ReadFieldResult::End => return Ok(None),
                ReadFieldResult::Field { record_end } => break (record_end, read.min(1)),
            }
        };
        let raw = &self.raw[raw_start..self.raw.len() - terminator];
        let quoted = raw.starts_with(b"\"");
        if quoted {
            let quotes = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte == b'"').count();
            let closed = raw.trim_ascii_end();
            if closed.ends_with(b"\"") && quotes(raw) == 2 + 2 * quotes(&self.text[start..end]) {
                end -= raw.len() - closed.len();
            } else if raw.contains(&b'\n') || raw.contains(&b'\r') {
                // Nobody can tell where the rows around it end.
                return Err(self.misquoted());
            } else {
                self.is_misquoted = true;
            }
        }
        self.is_spaced &= spaced || quoted || end == start;
        self.ends.push((end, quoted));
        Ok(Some(is_last))
    }

    /// Says whether there were any.
    fn skip(&mut self, is_skipped: fn(u8) -> bool) -> Result<bool> {
        let mut any = false;
        loop {
            let input = self.input.fill_buf().map_err(Error::rejected)?;
            let skipped = input.iter().take_while(|&&byte| is_skipped(byte)).count();
            if skipped == 0 {
                return Ok(any);
            }
            self.lines.count(&input[..skipped]);
            self.input.consume(skipped);
            any = true;
        }
    }

    fn misquoted(&self) -> Error {
        Error::invalid(format!("line {}: {MISQUOTED}", self.line))
    }
}
