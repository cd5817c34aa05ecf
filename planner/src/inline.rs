//! Rows that are not stored, such as those of VALUES, `generate_series` and local files. The client
//! makes them and seals them into the job, because their plans do not survive serialisation.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{Column, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use veilql_exec::plan::{NumberedTable, prepare, scan_of};
use veilql_exec::raise;
use veilql_protocol::encoding::to_ipc;

use crate::subtree::renamed;
use crate::table::ordinal;

pub const MAX_INLINE_BYTES: usize = 256 << 20;

/// A plan that reads source `number` in place of `original`.
pub(crate) fn stand_in(original: &LogicalPlan, number: usize) -> Result<LogicalPlan> {
    let (name, schema) = (format!("source#{number}"), schema(original));
    let values = schema
        .fields()
        .iter()
        .map(|field| Column::new(Some(name.as_str()), field.name()).into())
        .collect();
    renamed(
        values,
        scan_of(name.as_str(), NumberedTable { number: ordinal(number)?, schema })?,
        original.schema(),
    )
}

/// The rows of `original`, as Arrow IPC.
pub(crate) async fn evaluate(original: LogicalPlan, state: &SessionState) -> Result<Vec<u8>> {
    let schema = schema(&original);
    let batch = |columns, rows| {
        RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )
    };
    let mut batches = Vec::new();
    if let LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row, .. }) = original {
        let rows = usize::from(produce_one_row);
        batches.push(batch(
            schema.fields().iter().map(|field| new_null_array(field.data_type(), rows)).collect(),
            rows,
        )?);
    } else {
        let bounded = match &original {
            LogicalPlan::TableScan(scan) if scan.fetch.is_some() => {
                LogicalPlanBuilder::from(original.clone()).limit(0, scan.fetch)?.build()?
            }
            _ => original,
        };
        let plan = prepare(&bounded, state).await?;
        let (mut stream, mut bytes) = (execute_stream(plan, state.task_ctx())?, 0);
        while let Some(rows) = stream.try_next().await? {
            bytes += rows.get_array_memory_size();
            if bytes > MAX_INLINE_BYTES {
                return plan_err!(
                    "VALUES, a table function or the query in a MERGE's USING gives more than {} MiB of rows",
                    MAX_INLINE_BYTES >> 20
                );
            }
            batches.push(batch(rows.columns().to_vec(), rows.num_rows())?);
        }
    }
    to_ipc(&schema, &batches).map_err(raise)
}

/// The original's fields, under names that are unique without their qualifiers.
fn schema(original: &LogicalPlan) -> SchemaRef {
    let row_of_nulls =
        matches!(original, LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, .. }));
    let fields = original.schema().fields().iter().enumerate().map(|(index, field)| {
        Field::clone(field)
            .with_name(format!("f{index}"))
            .with_nullable(field.is_nullable() || row_of_nulls)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}
