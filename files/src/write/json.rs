//! Rows as JSON.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, JsonFormat, NullableEncoder, WriterBuilder,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::Batches;

pub(super) fn write<F: JsonFormat>(
    schema: &Schema,
    batches: impl Batches,
    out: &mut impl Write,
) -> Result<(), ArrowError> {
    let builder = WriterBuilder::new()
        .with_explicit_nulls(true)
        .with_encoder_factory(Arc::new(NonFiniteAsText));
    let mut writer = builder.build::<_, F>(out);
    let schema = with_distinct_names(schema);
    for batch in batches {
        writer.write(&RecordBatch::try_new(schema.clone(), batch?.columns().to_vec())?)?;
    }
    writer.finish()
}

/// Of two columns with one name, a reader would drop one.
pub(super) fn with_distinct_names(schema: &Schema) -> SchemaRef {
    let mut taken = HashSet::new();
    let fields = schema.fields().iter().map(|field| {
        let mut names = std::iter::once(field.name().clone())
            .chain((2..).map(|count| format!("{}:{count}", field.name())));
        Field::clone(field)
            .with_name(names.find(|name| taken.insert(name.clone())).unwrap_or_default())
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// JSON has no NaN or infinity, and Arrow would write them as null.
#[derive(Debug)]
struct NonFiniteAsText;

impl EncoderFactory for NonFiniteAsText {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let finite = cast(array, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .map(|float| float.is_finite())
            .collect();
        let encoder =
            Floats { formatter: ArrayFormatter::try_new(array, &FormatOptions::new())?, finite };
        Ok(Some(NullableEncoder::new(Box::new(encoder), array.nulls().cloned())))
    }
}

struct Floats<'a> {
    formatter: ArrayFormatter<'a>,
    finite: Vec<bool>,
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        let quote = if self.finite[row] { "" } else { "\"" };
        out.extend(format!("{quote}{}{quote}", self.formatter.value(row)).bytes());
    }
}
