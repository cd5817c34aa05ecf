//! Holds an agreement's result until it is whole, and then builds it again from its values alone. An
//! operator's arrays can have other rows' values behind a NULL, or in a buffer that they share.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::Result;
use veilql_exec::{fault_of, raise};
use veilql_protocol::encoding::to_ipc;
use veilql_protocol::{Fault, FaultKind};

use crate::task::Sink;

const MOST_BYTES: usize = 128 << 20;
const BATCH_ROWS: usize = 8192;

/// Rows as Arrow IPC that has their values, and nothing else.
pub fn values_only(schema: &SchemaRef, batches: &[RecordBatch]) -> Result<Vec<u8>, Fault> {
    let mut values = Values::new(schema).map_err(|error| fault_of(&error))?;
    values.add(batches).map_err(|error| fault_of(&error))?;
    values.encode()
}

struct Values {
    schema: SchemaRef,
    converter: RowConverter,
    rows: Rows,
}

impl Values {
    fn new(schema: &SchemaRef) -> Result<Self> {
        let fields = schema.fields().iter().map(|it| SortField::new(it.data_type().clone()));
        let converter = RowConverter::new(fields.collect())?;
        Ok(Self { schema: schema.clone(), rows: converter.empty_rows(0, 0), converter })
    }

    fn add(&mut self, batches: &[RecordBatch]) -> Result<()> {
        Ok(batches.iter().try_for_each(|it| self.converter.append(&mut self.rows, it.columns()))?)
    }

    fn encode(&self) -> Result<Vec<u8>, Fault> {
        let Self { schema, converter, rows } = self;
        let batch = |start: usize| {
            let own = start..rows.num_rows().min(start + BATCH_ROWS);
            let options = RecordBatchOptions::new().with_row_count(Some(own.len()));
            let columns = converter.convert_rows(own.map(|row| rows.row(row)))?;
            let fields = schema.fields().iter().zip(&columns);
            let fields =
                fields.map(|(it, own)| Field::new(it.name(), own.data_type().clone(), true));
            let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
            RecordBatch::try_new_with_options(schema, columns, &options)
        };
        let batches = (0..rows.num_rows().max(1)).step_by(BATCH_ROWS).map(batch);
        let batches = batches.collect::<Result<Vec<_>, _>>().map_err(Fault::internal)?;
        to_ipc(&batches[0].schema(), &batches)
    }
}

pub(super) struct WholeResult {
    max_rows: Option<u64>,
    held: Option<Values>,
    /// Why it stopped the query, if it did.
    pub refusal: Option<Fault>,
}

impl WholeResult {
    pub fn within(max_rows: Option<u64>) -> Self {
        Self { max_rows, held: None, refusal: None }
    }

    pub fn finish(self) -> Result<Vec<u8>, Fault> {
        self.held.ok_or_else(|| Fault::internal("no result"))?.encode()
    }
}

impl Sink for WholeResult {
    const HIDES_FAILURE: bool = true;

    async fn take(&mut self, schema: &SchemaRef, batches: &[RecordBatch]) -> Result<()> {
        let values = match &mut self.held {
            Some(held) => held,
            none => none.insert(Values::new(schema)?),
        };
        values.add(batches)?;
        let most = match self.max_rows {
            Some(most) if values.rows.num_rows() as u64 > most => {
                format!("the agreement's {most} rows")
            }
            _ if values.rows.size() > MOST_BYTES => format!("{} MiB", MOST_BYTES >> 20),
            _ => return Ok(()),
        };
        let refusal = Fault::new(FaultKind::Query, format!("the result exceeds {most}"));
        Err(raise(self.refusal.insert(refusal).clone()))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, BooleanArray, Int64Array, StringArray};
    use arrow::compute::nullif;
    use futures::executor::block_on;
    use veilql_protocol::encoding::from_ipc;

    use super::*;

    #[test]
    fn a_value_behind_a_null_does_not_leave() {
        let masked =
            |values: ArrayRef| nullif(&values, &BooleanArray::from(vec![true, false])).unwrap();
        let numbers = Int64Array::from(vec![i64::from_le_bytes(*b"a secret"), 1]);
        let texts = StringArray::from(vec!["a secret", "shown"]);
        let columns = [("n", masked(Arc::new(numbers))), ("t", masked(Arc::new(texts)))];
        let batches = [RecordBatch::try_from_iter(columns).unwrap()];
        let secrets = |bytes: &[u8]| bytes.windows(8).filter(|it| it == b"a secret").count();
        assert_eq!(secrets(&to_ipc(&batches[0].schema(), &batches).unwrap()), 2);

        let mut result = WholeResult::within(None);
        block_on(result.take(&batches[0].schema(), &batches)).unwrap();
        let bytes = result.finish().unwrap();
        assert_eq!((secrets(&bytes), from_ipc(bytes.into()).unwrap().1), (0, batches.into()));
    }
}
