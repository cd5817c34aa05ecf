//! Bulk ingest: a stream of batches, stored as it comes and committed once.

use arrow::array::{RecordBatch, RecordBatchIterator};
use arrow::error::ArrowError;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use tokio::sync::mpsc;
use tonic::Status;
use veilql::command::quoted;
use veilql::service::Existing;
use veilql::{Answer, LoadOptions};

use crate::call::{Call, internal, malformed};
use crate::metadata::{CATALOG, SCHEMA, is_own_schema};
use crate::upload::Upload;

pub(crate) async fn ingest(
    call: &Call<'_>,
    command: CommandStatementIngest,
    mut upload: Upload,
) -> Result<Answer, Status> {
    let existing = expectation(&command)?;
    let schema = upload.schema().await?.ok_or_else(|| malformed("it has no schema"))?;
    let _turn = call.gateway.ingests.acquire().await.map_err(internal)?;

    // Only a `None` that was sent ends the rows. A channel that just closes is a failure.
    let (sender, mut receiver) = mpsc::channel::<Option<RecordBatch>>(1);
    let batches = std::iter::from_fn(move || match receiver.blocking_recv() {
        Some(batch) => batch.map(Ok),
        None => Some(Err(ArrowError::IpcError("the upload was cut short".to_owned()))),
    });
    let batches = RecordBatchIterator::new(batches.fuse(), schema);
    let options =
        if command.temporary { LoadOptions::new().temporary() } else { LoadOptions::new() };
    let session = call.session_for_ingest(command.transaction_id)?;
    let replaces = command
        .table_definition_options
        .is_some_and(|it| it.if_exists() == TableExistsOption::Replace);
    let store = call.run(async {
        // To drop the old table and make the new is one commit.
        let is_own_transaction = replaces && !session.is_in_transaction();
        let session = if is_own_transaction { session.beside() } else { session };
        if is_own_transaction {
            session.sql("BEGIN", None).await?;
        }
        if replaces {
            session.sql(&format!("DROP TABLE IF EXISTS {}", quoted(&command.table)), None).await?;
        }
        let loaded = session.ingest(command.table, batches, existing, options).await?;
        if !is_own_transaction {
            return Ok(loaded);
        }
        let mut committed = session.sql("COMMIT", None).await?;
        committed.rows_written = loaded.rows_written;
        Ok(committed)
    });
    let receive = async move {
        loop {
            let batch = upload.batch().await?;
            let last = batch.is_none();
            // If the load has failed, it says why.
            if sender.send(batch).await.is_err() || last {
                return Ok(());
            }
        }
    };
    Ok(tokio::try_join!(receive, store)?.1)
}

fn expectation(command: &CommandStatementIngest) -> Result<Existing, Status> {
    if !is_own_schema(command.catalog.as_deref(), command.schema.as_deref()) {
        return Err(Status::not_found(format!("all tables are in {CATALOG}.{SCHEMA}")));
    }
    if !command.options.is_empty() {
        return Err(Status::unimplemented("ingest takes no options"));
    }
    let options = command.table_definition_options.unwrap_or_default();
    match (options.if_not_exist(), options.if_exists()) {
        (TableNotExistOption::Create, TableExistsOption::Append) => Ok(Existing::Either),
        (TableNotExistOption::Create, TableExistsOption::Fail | TableExistsOption::Replace) => {
            Ok(Existing::Refused)
        }
        (TableNotExistOption::Fail, TableExistsOption::Append) => Ok(Existing::Required),
        _ => Err(Status::unimplemented("ingest creates a table, appends to one or replaces one")),
    }
}
