//! `generate_series` and `range` over dates and timestamps, as tables and as lists. Both give
//! timestamps, so that a step of hours is not lost. Series of integers are left to DataFusion.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, Schema, SchemaRef, TimeUnit,
};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_table::generate_series::{GenerateSeriesFunc, RangeFunc};
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;

use super::value::{self, out_of_range, read_nanoseconds, write_nanoseconds};
use crate::functions::call::Call;
use crate::functions::define::Function;
use crate::functions::kinds::{integer, interval, timestamp};

/// Each name, and whether its series includes the end.
const NAMES: [(&str, bool); 2] = [("generate_series", true), ("range", false)];

/// In the lists of one batch of rows.
const MOST_ITEMS: usize = 1 << 25;

#[derive(Clone, Debug)]
struct Series {
    next: Option<i128>,
    end: i128,
    step: IntervalMonthDayNano,
    rises: bool,
}

impl Series {
    fn new(start: i128, end: i128, step: IntervalMonthDayNano, has_end: bool) -> Result<Self> {
        value::moment(start).and(value::moment(end)).ok_or_else(out_of_range)?;
        let parts = [step.months.into(), step.days.into(), step.nanoseconds];
        let rises = parts.iter().any(|part| *part > 0);
        if rises == parts.iter().any(|part| *part < 0) {
            return exec_err!("the step of a series cannot be zero, or have parts of both signs");
        }
        let beyond = if rises { 1 } else { -1 } * i128::from(has_end);
        Ok(Self { next: Some(start), end: end + beyond, step, rises })
    }
}

impl Iterator for Series {
    type Item = i128;

    fn next(&mut self) -> Option<i128> {
        let this =
            self.next.filter(|it| if self.rises { *it < self.end } else { *it > self.end })?;
        self.next = value::add(value::moment(this)?, self.step).map(value::nanoseconds);
        Some(this)
    }
}

/// In nanoseconds only if the start is, and with a zone if either bound has one.
fn item_type(start: &DataType, end: &DataType) -> DataType {
    let zone = |bound: &DataType| match bound {
        DataType::Timestamp(_, zone) => zone.clone(),
        _ => None,
    };
    let unit = match start {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => TimeUnit::Nanosecond,
        _ => TimeUnit::Microsecond,
    };
    DataType::Timestamp(unit, zone(start).or(zone(end)))
}

pub(super) fn lists() -> [Function; 2] {
    NAMES.map(|(name, has_end)| {
        Function::named(name)
            .takes_optional(&[integer], &[integer, integer])
            .takes(&[timestamp, timestamp, interval])
            .gives_by(|call| {
                let item = match call.arg_fields {
                    [start, end, _] if !start.data_type().is_integer() => {
                        item_type(start.data_type(), end.data_type())
                    }
                    _ => DataType::Int64,
                };
                Ok(DataType::new_list(item, true))
            })
            .runs(move |call| match call.type_of(0) {
                DataType::Int64 => integers(call),
                _ => list(call, has_end),
            })
    })
}

fn integers(call: &Call) -> Result<ArrayRef> {
    let (first, step) = (call.integers_or(0, 0)?, call.integers_or(2, 1)?);
    // A lone argument is the end.
    let (start, end) = match call.count() {
        1 => (call.integers_or(1, 0)?, first),
        _ => (first, call.integers_or(1, 0)?),
    };
    call.check_rows(|row| {
        let span = i128::from(end(row)?) - i128::from(start(row)?);
        let items = span.checked_div(step(row)?.into())?.max(0);
        Some(usize::try_from(items * 8).unwrap_or(usize::MAX))
    })?;
    call.stock()
}

fn list(call: &Call, has_end: bool) -> Result<ArrayRef> {
    let (starts, ends) = (read_nanoseconds(&call.array(0)?)?, read_nanoseconds(&call.array(1)?)?);
    let (step, mut items) = (call.values::<IntervalMonthDayNanoType>(2)?, Vec::new());
    let lengths = call.collect(|row| {
        let (series, before) =
            (Series::new(starts[row]?, ends[row]?, step(row)?, has_end), items.len());
        Some(series.and_then(|series| {
            items.extend(series.map(Some).take(MOST_ITEMS - before));
            match items.len() < MOST_ITEMS {
                true => Ok(items.len() - before),
                false => exec_err!("the lists of {} are too long: use it in FROM", call.name),
            }
        }))
    })?;
    let item = item_type(call.type_of(0), call.type_of(1));
    let items = write_nanoseconds(items, &item)?;
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|it| it.unwrap_or(0)));
    let nulls = lengths.iter().map(Option::is_some).collect();
    let field = Field::new_list_field(item, true).into();
    Ok(Arc::new(ListArray::try_new(field, offsets, items, Some(nulls))?))
}

pub(crate) fn table_functions() -> [(&'static str, Arc<dyn TableFunctionImpl>); 2] {
    NAMES.map(|(name, has_end)| (name, Arc::new(SeriesTable { name, has_end }) as _))
}

#[derive(Debug)]
struct SeriesTable {
    name: &'static str,
    has_end: bool,
}

impl TableFunctionImpl for SeriesTable {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let constants: Option<Vec<_>> = call.exprs().iter().map(Expr::as_literal).collect();
        let Some(constants) = constants else {
            return plan_err!("in FROM, the arguments of {} must be constants", self.name);
        };
        if constants.iter().all(|it| integer(&it.data_type()).is_some()) {
            let integer = |it: &&ScalarValue| match it.is_null() {
                true => Ok(lit(ScalarValue::Null)),
                false => it.cast_to(&DataType::Int64).map(lit),
            };
            let integers = constants.iter().map(integer).collect::<Result<Vec<_>>>()?;
            let call = TableFunctionArgs::new(&integers, call.session());
            return match self.has_end {
                true => GenerateSeriesFunc {}.call_with_args(call),
                false => RangeFunc {}.call_with_args(call),
            };
        }
        let kinds = [timestamp, timestamp, interval];
        let cast = constants
            .iter()
            .zip(kinds)
            .map_while(|(it, kind)| Some(it.cast_to(&kind(&it.data_type())?)));
        let cast = cast.collect::<Result<Vec<_>>>()?;
        let ([start, end, ScalarValue::IntervalMonthDayNano(step)], 3) =
            (cast.as_slice(), constants.len())
        else {
            return plan_err!("{} takes integers, or two timestamps and an interval", self.name);
        };
        let item = item_type(&start.data_type(), &end.data_type());
        let bound = |it: &ScalarValue| read_nanoseconds(&it.to_array()?).map(|values| values[0]);
        let series = match (bound(start)?, bound(end)?, step) {
            (Some(start), Some(end), Some(step)) => {
                Some(Series::new(start, end, *step, self.has_end)?)
            }
            _ => None,
        };
        let schema = Arc::new(Schema::new(vec![Field::new("value", item, false)]));
        let rows = Arc::new(Rows { schema: schema.clone(), series });
        Ok(Arc::new(StreamingTable::try_new(schema, vec![rows])?))
    }
}

#[derive(Debug)]
struct Rows {
    schema: SchemaRef,
    series: Option<Series>,
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, size) = (self.schema.clone(), context.session_config().batch_size());
        let mut series = self.series.clone();
        let batches = std::iter::from_fn(move || {
            let values: Vec<_> = series.as_mut()?.take(size).map(Some).collect();
            (!values.is_empty()).then(|| {
                let values = write_nanoseconds(values, schema.field(0).data_type())?;
                Ok(RecordBatch::try_new(schema.clone(), vec![values])?)
            })
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}
