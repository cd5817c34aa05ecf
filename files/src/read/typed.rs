//! Input that is typed already: Parquet files, Arrow files and Arrow batches.

use std::io::{BufRead, BufReader};

use arrow::array::{
    ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchReader, make_comparator,
};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::util::display::array_value_to_string;
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use veilql_dialect::types::stored_type;

use super::lines::Place;
use super::mapping::{Batch, Mapping, Target, absent, column_name};
use super::source::{Format, Source};
use super::{ReadOptions, Surveyed, chained, parquet_file};
use crate::read::{Rows, or_failure};
use crate::write::Csv;
use crate::{Error, Result};

pub type Reader = Box<dyn RecordBatchReader + Send>;

pub(super) struct Batches(pub Reader);

impl Surveyed for Batches {
    fn fields(&self) -> Vec<Field> {
        fields(&self.0.schema())
    }

    fn notices(&self) -> Vec<String> {
        Vec::new()
    }

    fn rows(self: Box<Self>, target: Target) -> Rows {
        or_failure(conformed(self.0, String::new(), target))
    }
}

pub(super) struct TypedFiles {
    sources: Vec<Source>,
    fields: Vec<Field>,
    notices: Vec<String>,
}

impl TypedFiles {
    /// A new table's column takes its type from the first file that has it, or a wider number or
    /// finer time.
    pub fn survey(
        sources: Vec<Source>,
        options: &ReadOptions,
        existing: Option<&[Field]>,
    ) -> Result<Self> {
        let (mut all, mut each) = (Vec::<Field>::new(), Vec::new());
        for source in &sources {
            let schema = open(source).map_err(|error| error.within(&source.name))?.schema();
            for field in schema.fields() {
                let name = column_name(field.name());
                match all.iter_mut().find(|known| *known.name() == name) {
                    Some(known) => known.set_data_type(wider(known.data_type(), field.data_type())),
                    None => all.push(Field::clone(field).with_name(name)),
                }
            }
            each.push(fields(&schema));
        }
        let all = fields(&Schema::new(all));
        let mut notices = Vec::new();
        for (source, own) in sources.iter().zip(each) {
            let names: Vec<_> = own.iter().map(|field| field.name().as_str()).collect();
            notices.extend(absent(&source.name, &names, existing.unwrap_or(&all)));
        }
        if options.are_given {
            notices
                .push("Parquet and Arrow files are typed, so options for text are unused".into());
        }
        Ok(Self { sources, fields: all, notices })
    }
}

impl Surveyed for TypedFiles {
    fn fields(&self) -> Vec<Field> {
        self.fields.clone()
    }

    fn notices(&self) -> Vec<String> {
        self.notices.clone()
    }

    fn rows(self: Box<Self>, target: Target) -> Rows {
        let named = self.sources.into_iter().map(|source| (source.name.clone(), source));
        chained(named.collect(), move |file| conformed(open(&file)?, file.name, target.clone()))
    }
}

fn wider(first: &DataType, next: &DataType) -> DataType {
    if let (DataType::Timestamp(one, zone), DataType::Timestamp(other, _)) = (first, next) {
        return DataType::Timestamp(*one.max(other), zone.clone());
    }
    let either = || if first.is_null() { next } else { first }.clone();
    binary_numeric_coercion(first, next).unwrap_or_else(either)
}

fn open(source: &Source) -> Result<Reader> {
    let cursor = || source.cursor(true).map(BufReader::new).map_err(Error::rejected);
    Ok(match source.format {
        Format::ArrowFile => {
            Box::new(FileReader::try_new(cursor()?, None).map_err(Error::rejected)?)
        }
        Format::ArrowStream => {
            let mut stream = StreamReader::try_new(cursor()?, None).map_err(Error::rejected)?;
            let schema = stream.schema();
            let batches = std::iter::from_fn(move || {
                stream.next().or_else(|| {
                    let is_at_end = stream.get_mut().fill_buf().is_ok_and(<[u8]>::is_empty);
                    let why = "more follows the stream's end: give each stream as a file";
                    (!is_at_end).then(|| Err(ArrowError::IpcError(why.to_owned())))
                })
            });
            Box::new(RecordBatchIterator::new(batches, schema))
        }
        _ => parquet_file::open(source)?,
    })
}

fn fields(schema: &Schema) -> Vec<Field> {
    let stored = |it: &Field| Field::new(column_name(it.name()), stored_type(it.data_type()), true);
    schema.fields().iter().map(|field| stored(field)).collect()
}

fn conformed(reader: Reader, file: String, target: Target) -> Result<Rows> {
    let schema = reader.schema();
    let mapping = Mapping::new(schema.fields().iter().map(|it| Some(it.name().as_str())), target)?;
    let mut before = 0;
    Ok(Box::new(reader.map(move |batch| {
        let batch = Typed { rows: batch.map_err(Error::rejected)?, file: &file, before };
        before += batch.len();
        mapping.arrange(&batch)
    })))
}

struct Typed<'a> {
    rows: RecordBatch,
    file: &'a str,
    /// The number of the file's earlier rows.
    before: usize,
}

impl Batch for Typed<'_> {
    fn len(&self) -> usize {
        self.rows.num_rows()
    }

    /// A value fits if it can be cast back unchanged.
    fn convert(
        &self,
        position: usize,
        field: &Field,
        bad: &mut dyn FnMut(usize, String),
    ) -> Result<ArrayRef> {
        let values = self.rows.columns().get(position);
        let values =
            values.ok_or_else(|| Error::invalid("a batch does not match its reader's schema"))?;
        let (from, to) = (values.data_type(), field.data_type());
        // Arrow would take a number for a count of days or seconds, and back.
        let kinds = [&stored_type(from), to];
        if kinds.iter().any(|it| it.is_numeric()) && kinds.iter().any(|it| it.is_temporal()) {
            return Err(Error::invalid(format!("it is {from} here, and {to} in the table")));
        }
        // Arrow's own way to nanoseconds overflows.
        let milliseconds = DataType::Timestamp(TimeUnit::Millisecond, None);
        let start = match (from, to) {
            (DataType::Date64, DataType::Timestamp(..)) => cast(values, &milliseconds),
            _ => Ok(values.clone()),
        };
        let converted = start.and_then(|values| cast(&values, to)).map_err(Error::rejected)?;
        if from == to || from.is_null() || stored_type(from) == *to {
            return Ok(converted);
        }
        let back = cast(&converted, from).map_err(Error::rejected)?;
        if &back != values {
            let compare = make_comparator(values, &back, SortOptions::default());
            let compare = compare.map_err(Error::rejected)?;
            for row in (0..values.len()).filter(|&row| compare(row, row).is_ne()) {
                let value = array_value_to_string(values, row).unwrap_or_default();
                bad(row, format!("the {from} value {value} would change if stored as {to}"));
            }
        }
        Ok(converted)
    }

    fn place(&self, row: usize) -> Place<'_> {
        Place { file: self.file, unit: "row", number: (self.before + row + 1) as u64 }
    }

    fn raw(&self, row: usize) -> String {
        let columns = self.rows.columns().iter();
        let values: Vec<_> = columns.map(|it| array_value_to_string(it, row).ok()).collect();
        let line = Csv::default().line(values.iter().map(|it| Some((it.as_deref()?, false))));
        line.trim_end().to_owned()
    }
}
