//! Times a query in a process of its own, in which no engine has cached anything. Both engines open
//! their tables and start their threads before the clock does.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::prelude::SessionContext;
use serde::{Deserialize, Serialize};
use veilql::Integrity;
use veilql_protocol::encoding::{from_ipc, to_ipc};

use crate::StageChoice;
use crate::baseline::Baseline;
use crate::error::{AtPath, Error, Result};
use crate::setup::{Place, Store, Trust};
use crate::timed;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Subject {
    Baseline { folder: PathBuf, tables: Vec<String> },
    Veilql(Place),
}

#[derive(Serialize, Deserialize)]
struct Trial {
    subject: Subject,
    query: String,
    rows: PathBuf,
}

/// How to start such a process.
pub(crate) struct NewProcess {
    pub runner: PathBuf,
    pub subject: Subject,
    /// Of the S3 server, if it is not the environment's.
    pub endpoint: Option<String>,
}

impl NewProcess {
    /// The seconds, and the rows. It is an error if VeilQL's are not verified.
    pub fn time(&self, query: &str) -> Result<(f64, Vec<RecordBatch>)> {
        let file = tempfile::NamedTempFile::new()?;
        let (subject, query, rows) = (self.subject.clone(), query.to_owned(), file.path().into());
        let trial = serde_json::to_string(&Trial { subject, query, rows }).map_err(Error::other)?;
        let mut command = Command::new(&self.runner);
        command.envs(self.endpoint.iter().map(|it| (crate::delay::ENDPOINT, it)));
        let ran = command.args(["tpcds", "--trial", &trial]).output().at(&self.runner)?;
        if !ran.status.success() {
            return Err(Error::other(String::from_utf8_lossy(&ran.stderr).trim()));
        }
        let seconds = String::from_utf8_lossy(&ran.stdout).trim().parse().map_err(Error::other)?;
        let (_, rows) = from_ipc(fs::read(&file).at(file.path())?.into()).map_err(Error::other)?;
        Ok((seconds, rows))
    }
}

/// The new process's part.
pub(crate) async fn run(trial: &str, runner: &Path, out: &mut impl Write) -> Result<()> {
    let Trial { subject, query, rows: file } = serde_json::from_str(trial).map_err(Error::other)?;
    let (seconds, rows) = match subject {
        Subject::Baseline { folder, tables } => {
            let session = SessionContext::new_with_config(Baseline::config());
            let baseline = Baseline::over(session, &tables, &folder).await?;
            baseline.sql("SELECT 1").await?;
            let (seconds, rows) = timed(baseline.sql(&query)).await;
            (seconds, rows?)
        }
        Subject::Veilql(place) => {
            let database =
                Store::at(place, runner).open(StageChoice::Client, Trust::Default).await?;
            let (seconds, output) = timed(database.sql(&query)).await;
            let output = output?;
            if output.receipt.integrity != Integrity::Verified {
                return Err(Error::other("the answer is not verified"));
            }
            (seconds, output.batches)
        }
    };
    let schema = rows.first().map_or_else(|| Schema::empty().into(), RecordBatch::schema);
    fs::write(&file, to_ipc(&schema, &rows).map_err(Error::other)?).at(&file)?;
    Ok(writeln!(out, "{seconds}")?)
}
