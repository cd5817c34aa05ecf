//! The harness behind `veilql tpcds`. It generates data, loads it, runs the queries, checks each
//! answer, and reports the cost as a ratio to stock DataFusion on plaintext.
//!
//! The workload is derived from TPC-DS. Its results are not official TPC results.

#![forbid(unsafe_code)]

mod answers;
mod baseline;
mod chart;
mod cluster;
mod contest;
mod data;
mod delay;
mod duckdb;
mod entrants;
mod error;
mod host_joins;
mod lookups;
mod new_process;
mod queries;
mod report;
mod setup;
mod summary;

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

pub use error::Error;
use error::{AtPath, Result};
pub use queries::load as queries;
use setup::Setup;

/// What to measure.
#[derive(Args, Debug)]
#[non_exhaustive]
pub struct Benchmark {
    /// The scale factor: about this many gigabytes of raw data
    #[arg(long, default_value_t = 1.0, value_parser = data::parse_scale)]
    scale: f64,
    /// The schemas to load
    #[arg(long, value_enum, value_delimiter = ',', default_value = "sealed,clustered,det,ope,sgx")]
    setup: Vec<Setup>,
    /// Where the trusted stage runs
    #[arg(long, alias = "enclave", value_enum, value_delimiter = ',', default_value = "client")]
    placement: Vec<StageChoice>,
    /// A folder of q1.sql, q2.sql and so on [default: the 99 queries, fetched once with cargo]
    #[arg(long, value_name = "DIR")]
    queries: Option<PathBuf>,
    /// Run just these queries, as 24,27,31
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    only: Vec<u32>,
    /// How often each query is timed, unless it takes over 10 s; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Do not also time each setup under strict integrity
    #[arg(long)]
    no_strict: bool,
    /// Do not also time the setups that have tokens with a trusted host, as SafeSpark ran them
    #[arg(long)]
    no_trust_host: bool,
    /// Also time DuckDB on an encrypted file, through a Python that has duckdb and its httpfs
    #[arg(long, value_name = "PYTHON")]
    duckdb: Option<PathBuf>,
    /// With --duckdb, also time look-ups by key in a table of so many thousand rows
    #[arg(long, value_name = "THOUSANDS", requires = "duckdb", value_parser = clap::value_parser!(u64).range(1..=10_000))]
    lookups: Option<u64>,
    /// Also time the first setup and the baseline with each query in a new process
    #[arg(long, conflicts_with = "scheduler")]
    new_process: bool,
    /// With --new-process, also time the first setup in a new database at s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL", requires = "new_process")]
    bucket: Option<PathBuf>,
    /// Hold up each query's requests to the bucket, whose server is at AWS_ENDPOINT_URL
    #[arg(long, value_name = "MILLISECONDS", requires = "bucket")]
    bucket_delay: Option<u64>,
    /// The one query that a new process times, as JSON
    #[arg(long, hide = true)]
    trial: Option<String>,
    /// Also check the answers against DuckDB's, through a Python that has duckdb
    #[arg(long, value_name = "PYTHON")]
    oracle: Option<PathBuf>,
    /// Keep the generated data here for the next run [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where report.txt, report.json and report.svg are written
    #[arg(long, value_name = "DIR", default_value = "tpcds-report")]
    output: PathBuf,
    #[command(flatten)]
    cluster: cluster::OnCluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum StageChoice {
    /// In this process
    Client,
    /// In the enclave image, under an emulator that protects nothing
    Emulated,
}

impl Benchmark {
    /// Writes the report's files, and prints its table to `out`. A wrong answer is an error, once
    /// that is done. `runner` is the `veilql` program.
    pub fn run(&self, runner: PathBuf, out: &mut impl std::io::Write) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            // Unoptimised builds plan the longest queries with deep stacks.
            .thread_stack_size(64 << 20)
            .enable_all()
            .build()?;
        if let Some(trial) = &self.trial {
            return runtime.block_on(new_process::run(trial, &runner, out));
        }
        std::fs::create_dir_all(&self.output).at(&self.output)?;
        let queries = queries::load(self.queries.as_deref(), &self.only)?;
        let report = runtime.block_on(async {
            let parent = self.data.clone().unwrap_or_else(std::env::temp_dir);
            std::fs::create_dir_all(&parent).at(&parent)?;
            let scratch = tempfile::tempdir_in(&parent).at(&parent)?;
            let contest = entrants::load_all(self, runner, scratch.path()).await?;
            contest.run(&queries).await
        })?;

        let table = summary::table(&report);
        let json = serde_json::to_string_pretty(&report).map_err(Error::other)?;
        for (name, text) in [("txt", &table), ("json", &json), ("svg", &chart::draw(&report)?)] {
            let path = self.output.join("report").with_extension(name);
            std::fs::write(&path, text).at(&path)?;
        }
        out.write_all(table.as_bytes())?;
        match report.faults().collect::<Vec<_>>() {
            faults if faults.is_empty() => Ok(()),
            faults => Err(Error::other(faults.join("\n"))),
        }
    }
}

async fn timed<T>(work: impl Future<Output = T>) -> (f64, T) {
    let start = Instant::now();
    let result = work.await;
    (start.elapsed().as_secs_f64(), result)
}

/// Draws on standard error, if that is a terminal.
fn progress(what: impl Into<String>, steps: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix:>16} {wide_bar} {pos}/{len} {elapsed:>4} {msg:24}");
    ProgressBar::new(steps as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(what.into())
}

/// A choice as the command line spells it.
fn name_of(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
