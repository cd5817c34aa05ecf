//! Batch ids. A table remembers each with a digest of what was loaded, so that the same input is
//! skipped and another is refused.

use std::collections::HashMap;

use veilql_files::read::{Contents, row_hashes};
use veilql_protocol::Digest;
use veilql_protocol::manifest::{Manifest, Table};

use crate::engine::Engine;
use crate::sql::parse::Load;
use crate::storage::{Note, Rows};
use crate::transaction::Transaction;
use crate::{Answer, Error, Result, runtime};

/// One load that has a batch id.
pub(crate) struct Batch {
    id: String,
    table: String,
    /// Complete once the input has been read.
    pub contents: Contents,
}

impl Load {
    pub fn batch(&self) -> Option<Batch> {
        let id = self.options.batch_id.clone()?;
        Some(Batch { id, table: self.table.clone(), contents: self.contents.clone() })
    }
}

impl Batch {
    pub fn is_in(&self, manifest: &Manifest) -> bool {
        manifest.table(&self.table).is_some_and(|table| table.batches.contains(&self.id))
    }

    pub fn recorded(&self, manifest: &Manifest) -> Option<Digest> {
        manifest.table(&self.table)?.batch_digests.get(&self.id).copied()
    }

    pub fn record(&self, table: &mut Table) {
        table.batches.insert(self.id.clone());
        table.batch_digests.insert(self.id.clone(), self.contents.digest());
    }

    /// What ends the load's entry in the history.
    pub fn label(&self) -> String {
        format!(", batch {}", self.id)
    }

    /// The outcome of a load whose id has a digest in `manifest`.
    pub fn repeat(&self, engine: &Engine, manifest: &Manifest) -> Result<Answer> {
        match self.recorded(manifest) == Some(self.contents.digest()) {
            true => Ok(self.skipped(engine, manifest)),
            false => Err(self.refusal("with other contents")),
        }
    }

    pub fn skipped(&self, engine: &Engine, manifest: &Manifest) -> Answer {
        Answer {
            rows_written: Some(0),
            notices: vec![self.notice()],
            ..Answer::empty(engine.receipt(manifest.number()))
        }
    }

    /// For an id with no digest, as release 0.1.0 leaves it. The input is taken for the same if it has
    /// as many rows as that load had, and the table has each of them. Every split is read, whatever
    /// it holds, and none is written.
    pub async fn confirm(&self, transaction: &mut Transaction, rows: Rows) -> Result<Note> {
        let stored = transaction.reader(&self.table)?.all_rows();
        let (count, are_stored) = runtime::blocking(move || compare(rows, stored)).await?;
        let history = transaction.engine.catalog.history.since(&transaction.manifest().history, 0);
        let (label, history) = (self.label(), history.await?.commits);
        let is_as_long =
            history.iter().any(|(_, it)| it.action.ends_with(&label) && it.rows == Some(count));
        if !is_as_long || !are_stored {
            return Err(self.refusal(
                "from a release that kept no digest of it, and the table does not show that it had these rows",
            ));
        }
        self.record(transaction.table_mut(&self.table)?);
        transaction.notices = vec![self.notice()];
        Ok(Note::of_rows(format!("confirm batch {} of {}", self.id, self.table), 0))
    }

    fn notice(&self) -> String {
        format!("batch {} is in {} already, so nothing was loaded", self.id, self.table)
    }

    fn refusal(&self, why: &str) -> Error {
        Error::invalid(format!("{} has a batch {} already, {why}", self.table, self.id))
            .with_remedy("nothing was loaded: if these rows are new, change option `batch_id`")
    }
}

/// The number of `given` rows, and whether `stored` has each of them as often.
fn compare(given: Rows, stored: Rows) -> Result<(u64, bool)> {
    let mut missing = HashMap::<_, u64>::new();
    for columns in given {
        let hashes = row_hashes(&columns?).map_err(Error::rejected)?;
        hashes.into_iter().for_each(|row| *missing.entry(row).or_default() += 1);
    }
    let count = missing.values().sum();
    for columns in stored {
        for row in row_hashes(&columns?).map_err(Error::rejected)? {
            missing.entry(row).and_modify(|copies| *copies = copies.saturating_sub(1));
        }
    }
    Ok((count, missing.values().all(|copies| *copies == 0)))
}
