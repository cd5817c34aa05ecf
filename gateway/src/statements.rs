//! Queries, updates and prepared statements.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow_flight::FlightInfo;
use arrow_flight::sql::ActionCreatePreparedStatementResult;
use bytes::Bytes;
use prost::Message;
use tonic::Status;
use veilql::Answer;
use veilql_protocol::encoding::{from_ipc, to_ipc};

use crate::call::{Call, internal, malformed, status};
use crate::portable;

const RECEIPT_KEY: &str = "veilql.receipt";

/// A statement, and the values that are bound to it. Encoded, it is a prepared statement's handle:
/// the gateway keeps nothing, and checks the role each time that it runs.
#[derive(Message)]
pub(crate) struct Statement {
    #[prost(string, tag = "1")]
    sql: String,
    /// As Arrow IPC, or empty.
    #[prost(bytes = "bytes", tag = "2")]
    parameters: Bytes,
    /// Empty outside one.
    #[prost(bytes = "bytes", tag = "3")]
    transaction: Bytes,
}

impl Statement {
    pub fn new(sql: String, transaction: Option<Bytes>) -> Self {
        Self { sql, parameters: Bytes::new(), transaction: transaction.unwrap_or_default() }
    }

    pub fn from_handle(handle: Bytes) -> Result<Self, Status> {
        Self::decode(handle).map_err(malformed)
    }

    pub fn handle(&self) -> Bytes {
        self.encode_to_vec().into()
    }

    pub fn bind(self, values: Option<RecordBatch>) -> Result<Self, Status> {
        let Some(values) = values else { return Ok(self) };
        let parameters = to_ipc(&values.schema(), &[values]).map_err(malformed)?.into();
        Ok(Self { parameters, ..self })
    }

    pub async fn prepare(
        &self,
        call: &Call<'_>,
    ) -> Result<ActionCreatePreparedStatementResult, Status> {
        let _turn = call.turn().await?;
        let description =
            call.session_for(&self.transaction)?.describe(&self.sql).await.map_err(status)?;
        // An empty schema tells JDBC that the statement is an update.
        let result =
            description.result.map_or_else(Schema::empty, |it| portable::result_schema(&it));
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: self.handle(),
            dataset_schema: encoded(&result)?,
            parameter_schema: encoded(&portable::parameter_schema(&description.parameters))?,
        })
    }

    pub async fn update(&self, call: &Call<'_>) -> Result<Answer, Status> {
        let _turn = call.turn().await?;
        call.run(call.session_for(&self.transaction)?.sql(&self.sql, self.values()?)).await
    }

    pub async fn query(&self, call: &Call<'_>) -> Result<FlightInfo, Status> {
        let output = self.update(call).await?;
        let receipt = receipt(&output)?;
        let schema = output.schema.map_or_else(Schema::empty, |it| portable::result_schema(&it));
        let schema =
            Arc::new(schema.with_metadata([(RECEIPT_KEY.to_owned(), receipt.clone())].into()));
        let has_rows = !schema.fields().is_empty();
        let mut info = call.gateway.results.hold(
            call.admitted.caller,
            schema,
            output.batches,
            receipt.into(),
        )?;
        if let Some(written) = output.rows_written.filter(|_| !has_rows) {
            info.total_records = written.try_into().unwrap_or(-1);
        }
        Ok(info)
    }

    fn values(&self) -> Result<Option<RecordBatch>, Status> {
        if self.parameters.is_empty() {
            return Ok(None);
        }
        let (schema, mut batches) = from_ipc(self.parameters.clone()).map_err(malformed)?;
        Ok(Some(batches.pop().unwrap_or_else(|| RecordBatch::new_empty(schema))))
    }
}

pub(crate) fn receipt(output: &Answer) -> Result<String, Status> {
    serde_json::to_string(&output.receipt).map_err(internal)
}

pub(crate) fn encoded(schema: &Schema) -> Result<Bytes, Status> {
    Ok(FlightInfo::new().try_with_schema(schema).map_err(internal)?.schema)
}
