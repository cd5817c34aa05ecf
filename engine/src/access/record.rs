//! What the audit log is told of one statement: what it is about to read or change, and how it ended.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use veilql_cryptoboxes::{MasterKey, random_id};
use veilql_protocol::lock;

use super::{Access, AuditLog, Entry};
use crate::{Answer, ErrorKind, Result, runtime};

/// If it is dropped before it is closed, it logs that the statement was cancelled.
pub(crate) struct Record {
    log: Arc<AuditLog>,
    master: Arc<MasterKey>,
    /// The closing entry so far. `None` once that has been written.
    closing: Mutex<Option<Entry>>,
}

impl Record {
    pub fn new(
        (log, master): (Arc<AuditLog>, Arc<MasterKey>),
        who: &str,
        statement: &str,
        parameters: Option<&RecordBatch>,
    ) -> Self {
        let closing = Entry {
            request: Some(random_id().to_string()),
            statement: Some(statement.to_owned()),
            parameters: parameters.map(as_text).unwrap_or_default(),
            ..Entry::new(who, "statement")
        };
        Self { log, master, closing: Some(closing).into() }
    }

    pub fn at_snapshot(&self, number: u64) {
        lock(&self.closing).iter_mut().for_each(|closing| closing.snapshot = number);
    }

    /// Before the access. The first such entry has the statement, in case the process dies in it.
    pub async fn opening(&self, Access { action, tables, columns, .. }: Access) -> Result<()> {
        let entry = lock(&self.closing).as_mut().map(|closing| {
            let mut entry = Entry::new(&closing.who, action.name());
            if closing.tables.is_empty() {
                (entry.statement, entry.parameters) =
                    (closing.statement.clone(), closing.parameters.clone());
            }
            for (all, own) in [(&mut closing.tables, &tables), (&mut closing.columns, &columns)] {
                *all =
                    Vec::from_iter(BTreeSet::from_iter(all.drain(..).chain(own.iter().cloned())));
            }
            Entry {
                tables,
                columns,
                request: closing.request.clone(),
                snapshot: closing.snapshot,
                ..entry
            }
        });
        self.write(entry).await
    }

    /// The caller gets neither rows nor an error until this is on disk.
    pub async fn close(self, outcome: Result<Answer>) -> Result<Answer> {
        let entry = lock(&self.closing).take().map(|closing| match &outcome {
            Ok(answer) => Entry {
                rows: answer
                    .rows_written
                    .or(answer.schema.as_ref().map(|_| answer.batches.num_rows())),
                snapshot: answer.receipt.snapshot,
                ..ended(closing, "done")
            },
            Err(error) => {
                let word = if error.kind() == ErrorKind::Denied { "denied" } else { "failed" };
                Entry { error: Some(error.to_string()), ..ended(closing, word) }
            }
        });
        let written = self.write(entry).await;
        written
            .map_err(|error| error.within("the statement has run, and any change stands"))
            .and(outcome)
    }

    fn write(&self, entry: Option<Entry>) -> impl Future<Output = Result<()>> + use<> {
        let (log, master) = (self.log.clone(), self.master.clone());
        async {
            runtime::blocking(move || entry.map_or(Ok(()), |it| log.record(it, &master))).await
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if let Some(closing) = lock(&self.closing).take() {
            let written = self.write(Some(ended(closing, "cancelled")));
            runtime::detach(async { drop(written.await) });
        }
    }
}

fn ended(closing: Entry, outcome: &str) -> Entry {
    Entry { outcome: Some(outcome.to_owned()), ..closing }
}

fn as_text(values: &RecordBatch) -> Vec<Vec<Option<String>>> {
    let nulls = Vec::from_iter(values.columns().iter().map(|column| column.logical_nulls()));
    let set = |row| {
        let value = |(column, nulls): (_, &Option<arrow::buffer::NullBuffer>)| {
            let text = || array_value_to_string(column, row).unwrap_or_else(|it| it.to_string());
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(text)
        };
        values.columns().iter().map(AsRef::as_ref).zip(&nulls).map(value).collect()
    };
    (0..values.num_rows()).map(set).collect()
}
