//! Files, into tables and out of them.

mod bad_rows;
mod formats;
mod in_sql;
mod inference;
mod loading;
mod parquet;
mod spellings;
mod workbooks;

use veilql::{Database, LoadOptions, Placement};

use crate::support::{Scratch, rows};

struct Loader {
    scratch: Scratch,
    database: Database,
}

impl Loader {
    async fn new() -> Self {
        let scratch = Scratch::new();
        Self { database: scratch.create(Placement::Client).await, scratch }
    }

    /// Appends to the table `t`, and gives the notices. `flags` is as in `decimal=comma skip=1`.
    async fn append(&self, contents: impl AsRef<[u8]>, flags: &str) -> Result<String, String> {
        let options = flags.split_whitespace().fold(LoadOptions::new(), |options, flag| match flag
            .split_once('=')
            .unwrap()
        {
            ("rejects", file) => options.rejects(self.scratch.path(file)),
            (name, value) => options.read_with(name, value),
        });
        let loaded =
            self.database.load("t", &[self.scratch.write("input", contents)], &options).await;
        loaded.map(|output| output.notices.join("\n")).map_err(|error| error.to_string())
    }

    /// As [`Self::append`], to a new table.
    async fn create(&self, contents: impl AsRef<[u8]>, flags: &str) -> Result<String, String> {
        self.rows("DROP TABLE IF EXISTS t").await;
        self.append(contents, flags).await
    }

    async fn rows(&self, script: &str) -> Vec<String> {
        rows(&self.database, script).await
    }

    /// The definition of `t`, and its rows.
    async fn table(&self) -> Vec<String> {
        [self.rows("SHOW CREATE TABLE t").await, self.rows("SELECT * FROM t").await].concat()
    }
}
