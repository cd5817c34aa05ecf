//! Rows on standard output.

mod table;

use std::io::{self, BufWriter, IsTerminal, Write};

use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use clap::{Args, ValueEnum};
use tokio::sync::mpsc;
use veilql::command::{Csv, FileFormat};
use veilql::{Batches, Output};

use crate::failure::Failure;
use crate::terminal::{counted, harmless, say};
use table::Screen;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    /// With a header; NULL is an empty field, and the empty string is ""
    Csv,
    /// One array of objects for each statement that returns rows
    Json,
    /// One object on each line
    Jsonl,
    /// One value on each line, for wide rows
    Line,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Printer {
    #[arg(long, value_enum, default_value = "table")]
    pub format: Format,
    /// In CSV, do not put a ' before text that a spreadsheet would run as a formula
    #[arg(long)]
    pub raw: bool,
    /// The most rows that a table shows on a terminal, or 0 for all [default: as many as fit]
    #[arg(long, value_name = "N")]
    pub max_rows: Option<usize>,
}

impl Printer {
    /// For rows that are of no use unless all are shown.
    pub fn whole(self) -> Self {
        Self { max_rows: self.max_rows.or(Some(0)), ..self }
    }

    pub async fn print(self, output: &Output<impl Clone + Into<Batches>>) -> Result<(), Failure> {
        let Some(schema) = &output.schema else { return Ok(()) };
        self.print_rows(schema, output.batches.clone().into()).await
    }

    pub async fn print_rows(self, schema: &SchemaRef, batches: Batches) -> Result<(), Failure> {
        let guarded = if io::stdout().is_terminal() {
            // On another thread, so that Ctrl-C is heard. That one stops when nobody takes its lines.
            let ((sender, mut chunks), schema) = (mpsc::channel(1), schema.clone());
            let writing = tokio::task::spawn_blocking(move || {
                let mut out = Lines(sender, Vec::new());
                let guarded = self.write(
                    &schema,
                    &batches,
                    Some(Screen::of_stdout(self.max_rows)),
                    &mut out,
                )?;
                Ok::<_, Failure>(out.flush().map(|()| guarded)?)
            });
            while let Some(chunk) = chunks.recv().await {
                let text = String::from_utf8_lossy(&chunk);
                // A table has its cells made harmless, and colours of its own.
                let text = if self.format == Format::Table {
                    text
                } else {
                    harmless(&text, &['\n', '\t'])
                };
                io::stdout().write_all(text.as_bytes())?;
            }
            writing.await.map_err(Failure::other)??
        } else {
            let mut out = BufWriter::new(io::stdout());
            self.write(schema, &batches, None, &mut out)
                .and_then(|it| Ok(out.flush().map(|()| it)?))?
        };
        if guarded > 0 {
            let values = counted(guarded, "value");
            say!("{values} got a leading ', so that no spreadsheet runs them; --raw leaves it out");
        }
        Ok(())
    }

    /// Returns how many values were guarded from a spreadsheet.
    fn write(
        self,
        schema: &SchemaRef,
        batches: &Batches,
        screen: Option<Screen>,
        out: &mut (impl Write + Send),
    ) -> Result<u64, Failure> {
        let format = match self.format {
            Format::Table => return table::write(schema, batches, screen, out).map(|()| 0),
            Format::Line => return table::write_lines(schema, batches, out).map(|()| 0),
            Format::Csv => FileFormat::Csv(Csv { raw: self.raw, ..Csv::default() }),
            Format::Json => FileFormat::Json,
            Format::Jsonl => FileFormat::JsonLines,
        };
        let batches =
            batches.iter().map(|it| it.map_err(|error| ArrowError::ExternalError(error.into())));
        Ok(format.write(schema, batches, out)?)
    }
}

/// Passes on whole lines, so that no character is cut in two.
struct Lines(mpsc::Sender<Vec<u8>>, Vec<u8>);

impl Write for Lines {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.extend_from_slice(bytes);
        if self.1.len() > 16 << 10 && (bytes.ends_with(b"\n") || bytes.ends_with(b"}")) {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.blocking_send(std::mem::take(&mut self.1)).map_err(io::Error::other)
    }
}

/// `println!` would panic on a closed pipe.
pub fn print_line(line: &str) -> Result<(), Failure> {
    let line = if io::stdout().is_terminal() { harmless(line, &['\n']) } else { line.into() };
    Ok(writeln!(io::stdout(), "{line}")?)
}
