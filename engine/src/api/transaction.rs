//! A transaction as a value.

use std::ops::Deref;

use crate::{Database, Output, Result};

/// An open transaction. It runs statements and loads as a [`Database`] does, and is rolled back if it is
/// dropped.
#[derive(Debug)]
#[must_use = "a transaction that is dropped is rolled back"]
pub struct Transaction(Database);

impl Database {
    /// Starts a transaction with this session's settings and temporary tables. Statements on `self` are
    /// no part of it.
    ///
    /// ```
    /// # veilql::doc_example!(database {
    /// database.sql("CREATE TABLE accounts AS SELECT id, 100 AS balance FROM range(2) r(id)").await?;
    /// let transfer = database.begin().await?;
    /// transfer.sql("UPDATE accounts SET balance = balance - 10 WHERE id = 0").await?;
    /// transfer.sql("UPDATE accounts SET balance = balance + 10 WHERE id = 1").await?;
    /// assert_eq!(transfer.commit().await?.receipt.snapshot, 2);
    /// # });
    /// ```
    pub async fn begin(&self) -> Result<Transaction> {
        let own = self.beside();
        own.sql("BEGIN").await?;
        Ok(Transaction(own))
    }
}

impl Transaction {
    /// Stores all its changes as one commit, with one receipt for all its statements. After an
    /// [`ErrorKind::Conflict`](crate::ErrorKind::Conflict), nothing has changed and it can be run again.
    pub async fn commit(self) -> Result<Output> {
        self.0.sql("COMMIT").await
    }

    /// Discards its changes.
    pub async fn rollback(self) -> Result<()> {
        self.0.sql("ROLLBACK").await.map(drop)
    }
}

impl Deref for Transaction {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.0
    }
}
