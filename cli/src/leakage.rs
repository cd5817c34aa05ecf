//! `veilql inspect` and `veilql advise`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use veilql::command::{AdviceRequest, advise, inspect};

use crate::arguments::{Target, policy};
use crate::failure::Failure;
use crate::load::{Reading, input_path};
use crate::render::{Format, Printer, print_line};
use crate::sql::read_script;
use crate::terminal::report;
use crate::terminal::{say, with_flags};

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    target: Target,
    table: String,
    /// How many rows, from the first
    #[arg(long, value_name = "N", default_value = "10")]
    rows: usize,
    #[command(flatten)]
    printer: Printer,
}

#[derive(Args)]
pub struct Advise {
    /// Files as `load` takes them. Each is for the table that it is named after, or for TABLE
    #[arg(required = true, value_name = "[TABLE=]FILE")]
    files: Vec<String>,
    /// The queries that you mean to run, with typical constants
    #[arg(short, long, value_name = "FILE")]
    queries: PathBuf,
    /// Give no column a protection under which more of its rows than this are recovered
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = clap::value_parser!(u8).range(0..=100))]
    max_recovered: u8,
    /// Also propose what does not make the queries faster on this machine, as for a distant host
    #[arg(long)]
    untimed: bool,
    /// Advise for SET veilql.integrity = 'trust-host', under which the host also joins, groups and sorts
    #[arg(long)]
    trust_host: bool,
    /// Keep to these rules, such as 'no OPE'
    #[arg(long, value_name = "RULES", value_parser = policy)]
    policy: Option<String>,
    #[arg(long, value_enum, default_value = "sql")]
    format: AdviceFormat,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, ValueEnum)]
enum AdviceFormat {
    /// CREATE TABLE statements, with the reasons as comments
    Sql,
    Json,
}

impl Inspect {
    pub async fn run(&self) -> Result<(), Failure> {
        let short = self.printer.format == Format::Table;
        let output = inspect(&self.target.open().await?, &self.table, self.rows, short).await?;
        self.printer.whole().print(&output).await?;
        report(&output);
        Ok(())
    }
}

impl Advise {
    pub async fn run(&self) -> Result<(), Failure> {
        let file = |given: &String| {
            let named = given.split_once('=').filter(|(table, _)| !table.contains('/'));
            match named.filter(|_| !Path::new(given).exists()) {
                Some((table, file)) => (Some(table.to_owned()), input_path(file.into())),
                None => (None, input_path(given.into())),
            }
        };
        let request = AdviceRequest {
            files: self.files.iter().map(file).collect(),
            reading: self.reading.given(),
            queries: read_script(&self.queries)?,
            policy: self.policy.clone(),
            most_recovered: f64::from(self.max_recovered) / 100.0,
            is_timed: !self.untimed,
            trusts_host: self.trust_host,
        };
        let advice = advise(request).await?;
        advice.notices.iter().for_each(|notice| say!("{}", with_flags(notice)));
        match self.format {
            AdviceFormat::Sql => print_line(advice.sql.trim_end())?,
            AdviceFormat::Json => {
                print_line(&serde_json::to_string(&advice).map_err(Failure::other)?)?
            }
        }
        let exposed = advice.columns.iter().filter(|column| column.gives_away);
        let exposed: Vec<_> = exposed.map(|it| format!("{}.{}", it.table, it.column)).collect();
        if !exposed.is_empty() {
            say!(
                "warning: this schema gives away {}; a lower --max-recovered leaves that work to the trusted stage",
                exposed.join(", ")
            );
        }
        Ok(())
    }
}
