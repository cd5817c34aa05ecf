//! One sheet of an Excel workbook, as the CSV that it stands for. Its header and types are then found as
//! any file's are. Texts are quoted, and numbers and dates are not.

use std::io::{BufReader, Read, Seek};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use super::position_of;
use crate::columns::check_width;
use crate::{Error, Result};

/// Excel shows no more, and so `0.1 + 0.2` is 0.3 there.
const SHOWN_DIGITS: usize = 15;
const DAY_MILLIS: f64 = 86_400_000.0;

pub(super) fn as_csv(file: impl Read + Seek, sheet: Option<&str>) -> Result<Vec<u8>> {
    let mut book = Xlsx::new(BufReader::new(file)).map_err(|error| {
        Error::rejected(error).within("it is a ZIP archive and no whole .xlsx workbook")
    })?;
    let sheet = choose(&mut book, sheet)?;
    let mut rows = Vec::<(u32, String, u32)>::new();
    let mut cells = book.worksheet_cells_reader(&sheet).map_err(Error::rejected)?;
    while let Some(cell) = cells.next_cell_with_formula().map_err(Error::rejected)? {
        let (row, column) = cell.pos;
        let place = || format!("row {}, column {} of sheet {sheet}", row + 1, column + 1);
        let text = match cell.value {
            DataRef::Empty if cell.formula.is_none() => continue,
            DataRef::Empty => {
                let why = "has a formula that was never computed: save the file from a spreadsheet";
                return Err(Error::invalid(format!("{} {why}", place())));
            }
            value => text(value),
        };
        check_width(column as usize + 1)?;
        match rows.last_mut() {
            Some((last, line, filled)) if *last == row && *filled < column => {
                line.extend([",".repeat((column - *filled) as usize), text]);
                *filled = column;
            }
            Some((last, ..)) if *last >= row => {
                return Err(Error::invalid(format!("{} is out of order", place())));
            }
            _ => rows.push((row, ",".repeat(column as usize) + &text, column)),
        }
    }
    Ok(rectangle(rows))
}

/// Each row comes with its number, and that of its last column. Empty columns on the left are dropped.
fn rectangle(rows: Vec<(u32, String, u32)>) -> Vec<u8> {
    let margin =
        rows.iter().map(|(_, line, _)| line.bytes().take_while(|&it| it == b',').count()).min();
    let widest = rows.iter().map(|(.., last)| *last).max().unwrap_or(0);
    let (mut csv, mut next) = (Vec::new(), 0);
    for (row, line, last) in rows {
        csv.extend(std::iter::repeat_n(b'\n', (row - next).min(1 << 20) as usize));
        csv.extend(&line.as_bytes()[margin.unwrap_or(0)..]);
        csv.extend(std::iter::repeat_n(b',', (widest - last) as usize).chain([b'\n']));
        next = row.saturating_add(1);
    }
    csv
}

/// With none asked for, the only one that is shown and has a value.
fn choose(book: &mut Xlsx<impl Read + Seek>, asked: Option<&str>) -> Result<String> {
    let mut sheets = book.sheets_metadata().to_vec();
    sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
    let names = || sheets.iter().map(|sheet| sheet.name.as_str());
    if let Some(asked) = asked {
        let same = names().position(|name| name.to_lowercase() == asked.trim().to_lowercase());
        let found = same.or_else(|| position_of(asked, names())).map(|at| sheets[at].name.clone());
        let all = Vec::from_iter(names());
        return found
            .ok_or_else(|| Error::invalid(format!("it has no sheet {asked:?}, only {all:?}")));
    }
    let mut filled = Vec::new();
    for sheet in sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        filled
            .extend(has_values(book, &sheet.name).map_err(Error::rejected)?.then_some(&sheet.name));
    }
    match filled[..] {
        [] => Err(Error::invalid("the workbook is empty")),
        [only] => Ok(only.clone()),
        _ => Err(Error::invalid(format!("it has the sheets {filled:?}: give option `sheet`"))),
    }
}

fn has_values(book: &mut Xlsx<impl Read + Seek>, sheet: &str) -> Result<bool, XlsxError> {
    let mut cells = book.worksheet_cells_reader(sheet)?;
    while let Some(cell) = cells.next_cell_with_formula()? {
        if cell.value != DataRef::Empty || cell.formula.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn text(value: DataRef) -> String {
    let quoted = |text: &str| {
        if text.is_empty() { String::new() } else { format!("\"{}\"", text.replace('"', "\"\"")) }
    };
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(whole) => whole.to_string(),
        DataRef::Float(number) => shown(number),
        DataRef::Bool(truth) => truth.to_string(),
        DataRef::DateTime(serial) => moment(serial),
        DataRef::SharedString(text) => quoted(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            quoted(&text)
        }
        DataRef::Error(error) => quoted(&error.to_string()),
    }
}

fn shown(number: f64) -> String {
    let rounded = format!("{number:.*e}", SHOWN_DIGITS - 1).parse().unwrap_or(number);
    match number.abs() {
        // Its last digits are made up, which the exponent lets the reader of numbers see.
        1e15.. => format!("{rounded:E}").replace('E', "E+"),
        _ => rounded.to_string(),
    }
}

fn moment(serial: ExcelDateTime) -> String {
    #[expect(clippy::cast_possible_truncation, reason = "it saturates")]
    let millis = (serial.as_f64() * DAY_MILLIS).round() as i64;
    let clock = |millis: u64| {
        let (seconds, fraction) = (millis / 1000, millis % 1000);
        let fraction = if fraction == 0 { String::new() } else { format!(".{fraction:03}") };
        format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    };
    if serial.is_duration() || serial.as_f64() < 1.0 {
        return format!("{}{}", if millis < 0 { "-" } else { "" }, clock(millis.unsigned_abs()));
    }
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    let seconds = (u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second);
    match seconds * 1000 + u64::from(milli) {
        0 => format!("{year:04}-{month:02}-{day:02}"),
        time => format!("{year:04}-{month:02}-{day:02} {}", clock(time)),
    }
}
