//! Arrow's own writer takes no nested types, writes NULL and the empty string alike, and lets text
//! run as a formula.

use std::io::Write;

use arrow::array::Array;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use veilql_dialect::types::stored_type;

use super::Batches;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub struct Csv {
    pub delimiter: u8,
    pub header: bool,
    /// Whether text that a spreadsheet would run is left as it is.
    pub raw: bool,
}

impl Default for Csv {
    fn default() -> Self {
        Self { delimiter: b',', header: true, raw: false }
    }
}

impl Csv {
    pub(super) fn write(
        self,
        schema: &Schema,
        batches: impl Batches,
        out: &mut impl Write,
    ) -> Result<u64, ArrowError> {
        if self.header {
            let names = schema.fields().iter().map(|field| Some((field.name().as_str(), true)));
            out.write_all(self.line(names).as_bytes())?;
        }
        let is_text: Vec<_> =
            schema.fields().iter().map(|it| !stored_type(it.data_type()).is_numeric()).collect();
        let (options, mut guarded) = (FormatOptions::new().with_null("NULL"), 0);
        for batch in batches {
            let batch = batch?;
            let columns = batch.columns().iter().map(|column| {
                Ok((column.logical_nulls(), ArrayFormatter::try_new(column, &options)?))
            });
            let columns = columns.collect::<Result<Vec<_>, ArrowError>>()?;
            for row in 0..batch.num_rows() {
                let values = columns.iter().map(|(nulls, formatter)| match nulls {
                    Some(nulls) if nulls.is_null(row) => Ok(None),
                    _ => formatter.value(row).try_to_string().map(Some),
                });
                let values = values.collect::<Result<Vec<_>, _>>()?;
                let fields =
                    values.iter().zip(&is_text).map(|(it, text)| Some((it.as_deref()?, *text)));
                guarded += fields.clone().flatten().filter(|it| self.guards(*it)).count() as u64;
                out.write_all(self.line(fields).as_bytes())?;
            }
        }
        Ok(guarded)
    }

    /// Each field is NULL, or a value and whether that is text.
    pub fn line<'a>(self, fields: impl IntoIterator<Item = Option<(&'a str, bool)>>) -> String {
        let delimiter = char::from(self.delimiter);
        let written = |field: (&str, bool)| {
            let (text, guard) = (field.0, if self.guards(field) { "'" } else { "" });
            // A spreadsheet may split at any of the usual separators.
            let needs_quotes = text.contains([delimiter, ',', ';', '\t', '"', '\r', '\n']);
            match needs_quotes || text.is_empty() || text.trim() != text {
                true => format!("\"{guard}{}\"", text.replace('"', "\"\"")),
                false => format!("{guard}{text}"),
            }
        };
        let fields: Vec<_> =
            fields.into_iter().map(|it| it.map(written).unwrap_or_default()).collect();
        fields.join(delimiter.encode_utf8(&mut [0; 4])) + "\n"
    }

    fn guards(self, (text, is_text): (&str, bool)) -> bool {
        let is_formula = text.starts_with(['\t', '\r'])
            || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        is_text && is_formula && !self.raw
    }
}

pub fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !matches!(byte, b'"' | b'\n' | b'\r') => Ok(*byte),
        _ => Err(Error::invalid(format!(
            "{text:?} cannot be the delimiter: give one ASCII character, or tab"
        ))),
    }
}
