//! Finds a CSV file's separator and header, from its first rows.

use std::collections::HashSet;

use super::fields::Fields;
use super::spelling::{is_value, shape_of};
use crate::read::ReadOptions;
use crate::{Error, Result};

pub(super) const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 200;
const MOST_TITLE_ROWS: usize = 30;
/// In order of preference, where none of them divides the header.
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub delimiter: u8,
    /// The lines above the header.
    pub skip: u64,
    /// Whether those were taken for a title.
    pub has_title: bool,
    /// Whether a space follows each separator.
    pub is_spaced: bool,
    /// How many empty fields a row may have after its last column.
    pub padding: usize,
    /// Whether quotes tell a sheet's texts from its numbers and dates.
    pub is_sheet: bool,
}

struct Row {
    line: u64,
    follows_a_blank: bool,
    is_spaced: bool,
    cells: Vec<String>,
}

/// How a sample reads with one separator and one row as its header.
struct Trial {
    layout: Layout,
    width: usize,
    /// The share of the rows below that have the header's width.
    agreement: f64,
}

impl Layout {
    /// `usual` is the separator that the file's name suggests.
    pub fn of(sample: &[u8], options: &ReadOptions, usual: Option<u8>) -> Result<Self> {
        let declared = declared_delimiter(sample);
        let skip = options.skip.unwrap_or(declared.map_or(0, |_| 1));
        let candidates = options.delimiter.or(declared).map_or(DELIMITERS.to_vec(), |it| vec![it]);
        let mut trials: Vec<_> =
            candidates.into_iter().map(|it| best_trial(sample, it, skip, options)).collect();
        let rank = |trial: &Trial| {
            let divides = trial.width > 1;
            let agreement = if divides { trial.agreement } else { 0.0 };
            (divides, agreement, divides && Some(trial.layout.delimiter) == usual, trial.width)
        };
        trials.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
        match &trials[..] {
            [best, next, ..] if best.width > 1 && rank(best) == rank(next) => {
                let [one, other] = [best, next].map(|trial| char::from(trial.layout.delimiter));
                Err(Error::invalid(format!(
                    "either {one:?} or {other:?} could separate its fields: give option `delimiter`"
                )))
            }
            // One column of numbers with decimal commas.
            [best, next, ..] if best.width == 1 && has_only_values(sample, next.layout) => {
                Ok(next.layout)
            }
            _ => trials[0].layout.unless_headless(sample, options),
        }
    }

    pub fn of_sheet(sample: &[u8], options: &ReadOptions) -> Result<Self> {
        let layout = best_trial(sample, b',', options.skip.unwrap_or(0), options).layout;
        Self { is_sheet: true, is_spaced: false, ..layout }.unless_headless(sample, options)
    }

    /// A header may have years or dates above numbers, and is otherwise unlike its columns.
    fn unless_headless(self, sample: &[u8], options: &ReadOptions) -> Result<Self> {
        let rows = rows(sample, self.delimiter, self.skip);
        let is_settled = options.skip.is_some() || !options.columns.is_empty();
        let Some((header, body)) = rows.split_first().filter(|_| !is_settled) else {
            return Ok(self);
        };
        let is_year = |name: &str| name.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
        let kind = |text: &str| shape_of(text).map(|shape| shape.is_temporal());
        let is_data = |&(column, name): &(usize, &String)| {
            let mut below = body.iter().filter_map(|row| row.cells.get(column));
            kind(name).is_some() && !is_year(name) && below.any(|cell| kind(cell) == kind(name))
        };
        match header.cells.iter().enumerate().find(is_data) {
            None => Ok(self),
            Some((_, value)) => Err(Error::invalid(format!(
                "line {} has the value {value:?}, and must be a header: give option `columns` if the file has none, or option `skip` with the number of lines above it",
                header.line
            ))),
        }
    }
}

/// Excel's `sep=;` line.
fn declared_delimiter(sample: &[u8]) -> Option<u8> {
    match sample.strip_prefix(b"\"").unwrap_or(sample) {
        [b's', b'e', b'p', b'=', delimiter, b'"' | b'\r' | b'\n', ..] => Some(*delimiter),
        _ => None,
    }
}

fn has_only_values(sample: &[u8], layout: Layout) -> bool {
    let rows = rows(sample, layout.delimiter, layout.skip);
    rows.iter().skip(1).all(|row| matches!(&row.cells[..], [only] if is_value(only)))
}

fn rows(sample: &[u8], delimiter: u8, skip: u64) -> Vec<Row> {
    let (mut fields, mut rows, mut blank) = (Fields::new(sample, delimiter, true), vec![], false);
    let _ = fields.skip_lines(skip);
    while rows.len() < SAMPLE_ROWS && fields.advance().unwrap_or(false) {
        let cells = fields
            .fields()
            .map(|(bytes, _)| String::from_utf8_lossy(bytes).trim().to_owned())
            .collect();
        let follows_a_blank = blank || fields.gap > 0;
        let row = Row { line: fields.line, follows_a_blank, is_spaced: fields.is_spaced, cells };
        blank = row.filled() == 0;
        rows.extend((!blank).then_some(row));
    }
    // The last may be cut short.
    if sample.len() as u64 == SAMPLE_BYTES && rows.len() > 1 {
        rows.pop();
    }
    rows
}

fn best_trial(sample: &[u8], delimiter: u8, skip: u64, options: &ReadOptions) -> Trial {
    let rows = rows(sample, delimiter, skip);
    let layout =
        Layout { delimiter, skip, has_title: false, is_spaced: false, padding: 0, is_sheet: false };
    if !options.columns.is_empty() {
        return trial(layout, options.columns.len(), &rows, &rows);
    }
    let Some(first) = rows.first() else { return trial(layout, 1, &rows, &rows) };
    let mut best =
        trial(Layout { skip: first.line - 1, ..layout }, first.width(), &rows, &rows[1..]);
    for header in (1..rows.len().min(MOST_TITLE_ROWS)).filter(|_| options.skip.is_none()) {
        let (title, table) = rows.split_at(header);
        if !is_below_a_title(title, table) {
            continue;
        }
        let titled = Layout { skip: table[0].line - 1, has_title: true, ..layout };
        let other = trial(titled, table[0].width(), table, &table[1..]);
        let is_as_good = other.agreement == best.agreement && has_typed_column(table);
        if other.agreement > best.agreement.max(0.5) || is_as_good && other.agreement > 0.5 {
            best = other;
        }
    }
    best
}

/// `table` is `body` with the header, if there is one.
fn trial(layout: Layout, width: usize, table: &[Row], body: &[Row]) -> Trial {
    let beyond = |row: &Row| row.cells.len().saturating_sub(width);
    let padding = table.first().map_or(0, beyond).max(body.iter().map(beyond).min().unwrap_or(0));
    let fits = |row: &&Row| row.cells.len() >= width && row.width() <= width;
    let agreement = match body.len() {
        0 => f64::from(!layout.has_title),
        rows => body.iter().filter(fits).count() as f64 / rows as f64,
    };
    let is_spaced = width > 1 && table.iter().all(|row| row.is_spaced);
    Trial { layout: Layout { is_spaced, padding, ..layout }, width, agreement }
}

/// A title has fewer cells than the header, or is a list of labels or of comments. That alone could
/// be a header above rows with stray separators, so something more must speak for it.
fn is_below_a_title(title: &[Row], table: &[Row]) -> bool {
    let header = &table[0];
    let names: HashSet<_> = header.cells.iter().filter(|it| !it.is_empty()).collect();
    // A sheet's table may start further right than its title.
    let margin =
        table.iter().filter_map(|row| row.cells.iter().position(|it| !it.is_empty())).min();
    let is_header = names.len() == header.filled()
        && names.len() >= (header.width() - margin.unwrap_or(0) - 1).max(2)
        && !names.iter().any(|name| is_value(name));
    let is_lesser = |row: &Row| {
        let is_padded = row.cells.len() == header.cells.len();
        // A row with one cell less could be the header, above a row with a stray separator.
        let is_clear = row.filled() == 1 || row.filled() + 1 < header.filled();
        row.cells[0].ends_with(':')
            || row.cells[0].starts_with('#') && !is_padded
            || row.filled() < header.filled() && (is_clear || is_padded || header.follows_a_blank)
    };
    let is_table_row = |row: &Row| {
        let is_label = row.cells[0].ends_with(':') || row.cells[0].starts_with('#');
        !is_label && row.filled() > 1 && row.filled() == title[0].filled()
    };
    let is_a_table = title.len() > 2 && title.iter().all(is_table_row) && has_typed_column(title);
    let is_prose = || names.len() > 2 && title[0].filled() == 1 && title[0].cells[0].contains(' ');
    is_header
        && !is_a_table
        && title.iter().all(is_lesser)
        && (has_typed_column(table) || header.follows_a_blank || is_prose())
}

/// Whether some column has mostly numbers or dates below the header.
fn has_typed_column(table: &[Row]) -> bool {
    (0..table[0].width()).any(|column| {
        let cells = table[1..].iter().filter_map(|row| row.cells.get(column));
        let (values, words): (Vec<_>, Vec<_>) =
            cells.filter(|cell| !cell.is_empty()).partition(|cell| is_value(cell));
        values.len() > words.len()
    })
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Up to its last cell with text.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }
}
