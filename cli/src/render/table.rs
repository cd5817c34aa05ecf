//! Rows for people. On a terminal they are cut to fit it, and every cut is marked.

use std::io::Write;
use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Schema};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};
use veilql::Batches;

use crate::failure::Failure;
use crate::terminal::{counted, harmless};

const CUT: &str = "…";
/// The borders, the header, the count, the receipt and two prompts.
const OTHER_LINES: usize = 9;
/// Columns are left out before text is made narrower than this.
const NARROWEST: usize = 12;
/// What a column takes beside its text.
const MARGIN: usize = 3;

#[derive(Clone, Copy)]
pub struct Screen {
    width: usize,
    /// For the rows, whose text wraps into any that are left over.
    lines: usize,
}

impl Screen {
    pub fn of_stdout(max_rows: Option<usize>) -> Self {
        let (height, width) = Term::stdout().size();
        let lines = match max_rows {
            None => usize::from(height).saturating_sub(OTHER_LINES).max(4),
            Some(0) => usize::MAX,
            Some(rows) => rows,
        };
        Self { width: usize::from(width).max(2 * NARROWEST), lines }
    }
}

struct Column {
    /// `None` for the one that stands for those that are left out.
    position: Option<usize>,
    header: String,
    width: usize,
    least_width: usize,
    is_number: bool,
    /// Part of a number or a date would mislead.
    is_cuttable: bool,
}

/// It reads the rows twice: for the widths, and to write them.
pub fn write(
    schema: &Schema,
    batches: &Batches,
    screen: Option<Screen>,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let rows = usize::try_from(batches.num_rows()).map_err(Failure::other)?;
    let lines = screen.map_or(usize::MAX, |screen| screen.lines);
    let hidden = if rows > lines { lines.div_ceil(2)..rows - lines / 2 } else { rows..rows };
    let shown = || {
        let (hidden, mut before) = (hidden.clone(), 0);
        batches.iter().map(move |batch| {
            let (batch, first) = (batch?, before);
            before += batch.num_rows();
            let each = batch.columns().iter().map(|values| texts(values, first, &hidden));
            Ok::<_, Failure>(each.collect::<Result<Vec<_>, _>>()?)
        })
    };
    let mut columns = Vec::from_iter(schema.fields().iter().enumerate().map(Column::new));
    for cells in shown() {
        columns.iter_mut().zip(cells?).for_each(|(column, cells)| column.widen(&cells));
    }
    let shown_columns = screen.map_or(columns.len(), |screen| fit(&mut columns, screen.width));
    let (shown_rows, mut written) = (rows - hidden.len(), 0);

    let dashes: String = columns.iter().map(|it| "-".repeat(it.width + 2) + "+").collect();
    writeln!(out, "+{dashes}")?;
    write_row(&columns, |column| column.lines(Some(&column.header), true, screen.map(|_| 3)), out)?;
    writeln!(out, "+{dashes}")?;
    for cells in shown() {
        let cells = cells?;
        let cell = |column: usize, row: usize| cells[column][row].as_deref();
        for row in 0..cells.first().map_or(0, Vec::len) {
            let text = |column: &Column| column.position.map_or(Some(CUT), |it| cell(it, row));
            write_row(
                &columns,
                |it| it.lines(text(it), false, screen.map(|_| lines / shown_rows)),
                out,
            )?;
            written += 1;
            if written == hidden.start && !hidden.is_empty() {
                write_row(&columns, |column| vec![column.padded(CUT, true)], out)?;
            }
        }
    }
    if rows > 0 || screen.is_none() {
        writeln!(out, "+{dashes}")?;
    }
    if screen.is_some() {
        let mut summary = counted(rows, "row");
        if shown_rows < rows {
            summary += &format!(", {shown_rows} shown (.maxrows)");
        }
        if shown_columns < schema.fields().len() {
            summary +=
                &format!("; {} columns, {shown_columns} shown (.mode line)", schema.fields().len());
        }
        writeln!(out, "{}", style(summary).dim())?;
    }
    Ok(())
}

pub fn write_lines(
    schema: &Schema,
    batches: &Batches,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let names: Vec<_> = schema.fields().iter().map(|field| harmless(field.name(), &[])).collect();
    let width = names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0);
    let next_line = format!("\n{:width$}   ", "");
    for batch in batches.iter() {
        let batch = batch?;
        let columns = batch.columns().iter().map(|values| texts(values, 0, &(0..0)));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            for (name, column) in names.iter().zip(&columns) {
                let value = column[row].as_deref().unwrap_or("NULL").replace('\n', &next_line);
                writeln!(out, "{} = {value}", pad_str(name, width, Alignment::Right, None))?;
            }
            writeln!(out)?;
        }
    }
    Ok(())
}

/// `None` is NULL. `first` is the number of the first row.
fn texts(
    values: &ArrayRef,
    first: usize,
    hidden: &Range<usize>,
) -> Result<Vec<Option<String>>, ArrowError> {
    let options = FormatOptions::new().with_null("NULL");
    let (formatter, nulls) = (ArrayFormatter::try_new(values, &options)?, values.logical_nulls());
    let text = |row| {
        let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let text = (!is_null).then(|| formatter.value(row).try_to_string()).transpose()?;
        Ok(text.map(|text| harmless(&text, &['\n']).into_owned()))
    };
    (0..values.len()).filter(|row| !hidden.contains(&(first + row))).map(text).collect()
}

/// Leaves out columns from the middle, and narrows the widest. Returns how many are left.
fn fit(columns: &mut Vec<Column>, width: usize) -> usize {
    let total = |columns: &[Column], of: fn(&Column) -> usize| {
        1 + columns.iter().map(|column| of(column) + MARGIN).sum::<usize>()
    };
    let mut shown = columns.len();
    if total(columns, |it| it.least_width) > width && shown > 1 {
        while shown > 1 && total(columns, |it| it.least_width) + 1 + MARGIN > width {
            columns.remove(shown / 2);
            shown -= 1;
        }
        columns.insert(
            shown.div_ceil(2),
            Column {
                position: None,
                header: CUT.to_owned(),
                width: 1,
                least_width: 1,
                is_number: false,
                is_cuttable: false,
            },
        );
    }
    columns.iter_mut().for_each(|column| column.width = column.width.min(width));
    while total(columns, |it| it.width) > width {
        let widest = columns.iter_mut().max_by_key(|it| (it.width > it.least_width, it.width));
        widest.into_iter().for_each(|column| column.width -= 1);
    }
    shown
}

fn write_row(
    columns: &[Column],
    lines: impl Fn(&Column) -> Vec<String>,
    out: &mut impl Write,
) -> Result<(), Failure> {
    let cells: Vec<_> = columns.iter().map(lines).collect();
    for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
        for (cell, column) in cells.iter().zip(columns) {
            write!(out, "| {} ", cell.get(line).unwrap_or(&" ".repeat(column.width)))?;
        }
        writeln!(out, "|")?;
    }
    Ok(())
}

impl Column {
    fn new((position, field): (usize, &FieldRef)) -> Self {
        let (header, is_number) =
            (harmless(field.name(), &[]).into_owned(), field.data_type().is_numeric());
        let (width, is_cuttable) =
            (measure_text_width(&header).max(1), !is_number && !field.data_type().is_temporal());
        Self {
            position: Some(position),
            header,
            width,
            least_width: width.min(NARROWEST),
            is_number,
            is_cuttable,
        }
    }

    fn widen(&mut self, cells: &[Option<String>]) {
        let lines = cells.iter().flat_map(|cell| cell.as_deref().unwrap_or("NULL").split('\n'));
        let widest = lines.map(measure_text_width).max().unwrap_or(0);
        self.width = self.width.max(widest);
        self.least_width =
            self.least_width.max(if self.is_cuttable { widest.min(NARROWEST) } else { widest });
    }

    /// `most` is `None` away from a terminal.
    fn lines(&self, cell: Option<&str>, is_header: bool, most: Option<usize>) -> Vec<String> {
        let text = cell.unwrap_or("NULL");
        let Some(most) = most else {
            return text.split('\n').map(|line| self.padded(line, false)).collect();
        };
        let mut lines = Vec::new();
        let mut rest = Some(text);
        while let Some(text) = rest {
            let line;
            (line, rest) = first_line(text, self.width);
            if rest.is_some() && lines.len() + 1 >= most {
                let start: String = text.chars().take(4 * self.width).collect();
                let start = start.replace('\n', "\\n");
                let cut = truncate_str(&start, self.width, CUT);
                lines.push(self.padded(&cut, true));
                break;
            }
            lines.push(self.padded(line, true));
        }
        let styled = |line: String| match (is_header, cell) {
            (true, _) => style(line).bold().to_string(),
            (_, None) => style(line).dim().to_string(),
            _ => line,
        };
        lines.into_iter().map(styled).collect()
    }

    fn padded(&self, line: &str, on_terminal: bool) -> String {
        let side = if self.is_number && on_terminal { Alignment::Right } else { Alignment::Left };
        pad_str(line, self.width, side, None).into_owned()
    }
}

/// As much of `text` as fits, broken at a space if there is one, and the rest.
fn first_line(text: &str, width: usize) -> (&str, Option<&str>) {
    let (mut used, mut space) = (0, None);
    for (at, character) in text.char_indices() {
        if character == '\n' {
            return (&text[..at], Some(&text[at + 1..]));
        }
        if character == ' ' && used > width / 3 {
            space = Some(at);
        }
        used += measure_text_width(character.encode_utf8(&mut [0; 4]));
        if used > width && at > 0 {
            let (end, next) = space.map_or((at, at), |space| (space, space + 1));
            return (&text[..end], Some(&text[next..]));
        }
    }
    (text, None)
}
