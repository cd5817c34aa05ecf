//! DuckDB, in a Python process that lasts for the whole run: as a rival, or as the oracle.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use arrow::array::RecordBatch;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::data::Table;
use crate::error::{AtPath, Error, Result};

pub(crate) struct DuckDb {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    pub version: String,
}

impl DuckDb {
    /// On an encrypted database file.
    pub fn rival(python: &Path, file: &Path) -> Result<Self> {
        let mut duckdb = Self::start(python)?;
        // DuckDB writes encrypted files only with the OpenSSL that this extension brings.
        duckdb.time("LOAD httpfs")?;
        duckdb.time(&format!(
            "ATTACH {} AS tpcds (ENCRYPTION_KEY 'tpcds'); USE tpcds",
            quoted(file)
        ))?;
        Ok(duckdb)
    }

    /// With PostgreSQL's division of integers and order of NULLs, which are VeilQL's.
    pub fn oracle(python: &Path) -> Result<Self> {
        let mut duckdb = Self::start(python)?;
        duckdb.time("SET integer_division = true")?;
        duckdb.time("SET default_null_order = 'nulls_last_on_asc_first_on_desc'")?;
        Ok(duckdb)
    }

    fn start(python: &Path) -> Result<Self> {
        let mut child = Command::new(python)
            .args(["-c", include_str!("run_duckdb.py")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .at(python)?;
        let (requests, replies) =
            child.stdin.take().zip(child.stdout.take()).ok_or("it has no pipes").at(python)?;
        let mut duckdb =
            Self { child, requests, replies: BufReader::new(replies), version: String::new() };
        duckdb.version = duckdb.reply()?;
        Ok(duckdb)
    }

    pub fn load(&mut self, table: &Table, sorted_by: Option<&str>) -> Result<()> {
        let (name, file) = (table.name, quoted(&table.file));
        let order = sorted_by.map(|column| format!("ORDER BY {column}")).unwrap_or_default();
        self.time(&format!("CREATE TABLE {name} AS FROM {file} {order}; CHECKPOINT")).map(drop)
    }

    pub fn rows(&mut self, query: &str) -> Result<Vec<RecordBatch>> {
        let folder = tempfile::tempdir()?;
        let file = folder.path().join("rows.parquet");
        self.time(&format!("COPY ({query}\n) TO {}", quoted(&file)))?;
        let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(&file)?);
        reader.and_then(|it| it.build()).at(&file)?.collect::<std::result::Result<_, _>>().at(&file)
    }

    /// The seconds that DuckDB takes from the statement's text to its rows.
    pub fn time(&mut self, statement: &str) -> Result<f64> {
        writeln!(self.requests, "{}", serde_json::Value::from(statement))?;
        self.reply()?.parse().map_err(Error::other)
    }

    fn reply(&mut self) -> Result<String> {
        let mut line = String::new();
        match self.replies.read_line(&mut line)? {
            0 => Err(Error::other("DuckDB stopped: docs/benchmarks.md says what it needs")),
            _ => Ok(line.trim().to_owned()),
        }
    }
}

fn quoted(file: &Path) -> String {
    format!("'{}'", file.to_string_lossy().replace('\'', "''"))
}

impl Drop for DuckDb {
    fn drop(&mut self) {
        // Either fails only if the child has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
