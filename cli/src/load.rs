//! `veilql load`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::{Args, ValueEnum};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use veilql::command::{STANDARD_INPUT, check_reading};
use veilql::{LoadMode, LoadOptions, Progress, RejectLimit};

use crate::arguments::{Consent, Target};
use crate::failure::Failure;
use crate::terminal::report;
use crate::terminal::say;

#[derive(Args)]
pub struct Load {
    #[command(flatten)]
    target: Target,
    table: String,
    /// CSV, TSV, JSON, .xlsx, Parquet or Arrow, gzipped or not; a pattern; or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Protections for a new table, as 'id=det(person),age=ope,note=keywords'; other columns are sealed
    #[arg(long, value_name = "COLUMN=PROTECTION,...", value_delimiter = ',', value_parser = protection)]
    protect: Vec<(String, String)>,
    /// Columns of a new table by whose statistics queries may skip rows, as the host can see
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    cluster_by: Vec<String>,
    /// What becomes of the rows that the table has
    #[arg(long, value_enum, default_value = "append")]
    mode: Mode,
    /// The columns by which an upsert matches rows [default: the table's primary key]
    #[arg(long, value_name = "COLUMN,...", value_delimiter = ',')]
    key: Vec<String>,
    /// Of the new rows that share a key, keep the last
    #[arg(long)]
    last_wins: bool,
    /// Read and check every row, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// If the table has had a load with this id, skip the same files and refuse others
    #[arg(long, value_name = "ID")]
    batch_id: Option<String>,
    /// Write bad rows to this CSV file, in the clear, and load the rest
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,
    /// Fail if more rows are bad: a number, or a share such as 5%. For a replace the default is 1%
    #[arg(long, value_name = "LIMIT", requires = "rejects")]
    max_rejects: Option<RejectLimit>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    /// They stay
    Append,
    /// They are deleted
    Replace,
    /// All that have the key of a new row are deleted
    Upsert,
}

#[derive(Args)]
#[command(next_help_heading = "Reading text files (most are found from the files, unless given)")]
pub struct Reading {
    /// Which of a workbook's sheets, if several have values
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The separator: one character, or 'tab'
    #[arg(long, value_name = "CHARACTER", value_parser = checked("delimiter"))]
    delimiter: Option<String>,
    /// The one text that means NULL, besides an empty field
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Option<String>,
    /// If not UTF-8 and not marked: such as windows-1252 (Excel's CSV), utf-16le or shift_jis
    #[arg(long, value_name = "NAME", value_parser = checked("encoding"))]
    encoding: Option<String>,
    /// The number of lines above the header
    #[arg(long, value_name = "LINES", value_parser = checked("skip"))]
    skip: Option<String>,
    /// The number of lines at the end that are no data, such as totals; empty ones do not count
    #[arg(long, value_name = "LINES", value_parser = checked("skip_footer"))]
    skip_footer: Option<String>,
    /// The columns' names, for a file that has no header
    #[arg(long, value_name = "NAME,...")]
    columns: Option<String>,
    /// The decimal mark: point or comma
    #[arg(long, value_name = "MARK", value_parser = checked("decimal"))]
    decimal: Option<String>,
    /// dmy, mdy, or a pattern such as '%d/%m/%Y %H:%M'
    #[arg(long, value_name = "FORMAT", value_parser = checked("date_format"))]
    date_format: Option<String>,
    /// The first of the hundred years that %y means: 1900, 2000, or 1930 for 1930 to 2029
    #[arg(long, value_name = "YEAR", value_parser = checked("century"))]
    century: Option<String>,
    /// Columns of a new table that stay text, whatever they look like
    #[arg(long, value_name = "COLUMN,...")]
    text: Vec<String>,
    /// Columns of a new table whose numbers are no codes, so that 5.5 and 5.50 are one value
    #[arg(long, value_name = "COLUMN,...")]
    number: Vec<String>,
}

impl Reading {
    pub fn given(&self) -> Vec<(String, String)> {
        let single = [
            ("sheet", &self.sheet),
            ("delimiter", &self.delimiter),
            ("null", &self.null),
            ("encoding", &self.encoding),
            ("skip", &self.skip),
            ("skip_footer", &self.skip_footer),
            ("columns", &self.columns),
            ("decimal", &self.decimal),
            ("date_format", &self.date_format),
            ("century", &self.century),
        ];
        let single = single.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let all = single.chain(self.text.iter().map(|columns| ("text", columns)));
        let all = all.chain(self.number.iter().map(|columns| ("number", columns)));
        all.map(|(name, value)| (name.to_owned(), value.clone())).collect()
    }
}

impl Load {
    pub async fn run(&self) -> Result<(), Failure> {
        let files: Vec<_> = self.files.iter().cloned().map(input_path).collect();
        // It shows only on a terminal.
        let style = ProgressStyle::with_template("{spinner} {bar:24} {percent:>3}%  {wide_msg}");
        let bar = ProgressBar::new(1).with_style(style.map_err(Failure::other)?);
        let (consent, paused) = (self.consent, bar.clone());
        let confirm = move |warnings: &[String]| paused.suspend(|| consent.to_leaks(warnings));
        let database =
            self.target.open_with(&self.target.options(false).confirm_leaks(confirm)).await?;

        let progress = Progress::default();
        let (options, start) = (self.options().progress(progress.clone()), Instant::now());
        let outcome = tokio::select! {
            outcome = database.load(&self.table, &files, &options) => outcome,
            never = show(&progress, &bar, start) => match never {},
        };
        bar.finish_and_clear();
        report(&outcome?);
        if progress.rows() > 0 {
            say!("time: {:.1} s, {}", start.elapsed().as_secs_f64(), rate(&progress, start));
        }
        Ok(())
    }

    fn options(&self) -> LoadOptions {
        let mut options = LoadOptions::new().mode(match self.mode {
            Mode::Append => LoadMode::Append,
            Mode::Replace => LoadMode::Replace,
            Mode::Upsert => LoadMode::Upsert,
        });
        options = if self.last_wins { options.last_wins() } else { options };
        options = if self.dry_run { options.dry_run() } else { options };
        options = self.key.iter().fold(options, LoadOptions::key);
        options = self.cluster_by.iter().map(|it| it.trim()).fold(options, LoadOptions::cluster_by);
        options = self.batch_id.iter().fold(options, LoadOptions::batch_id);
        options = self.rejects.iter().fold(options, LoadOptions::rejects);
        options = self.max_rejects.into_iter().fold(options, LoadOptions::max_rejects);
        options =
            self.protect.iter().fold(options, |all, (column, with)| all.protect(column, with));
        self.reading
            .given()
            .into_iter()
            .fold(options, |all, (name, value)| all.read_with(&name, value))
    }
}

pub fn input_path(given: PathBuf) -> PathBuf {
    if given.as_os_str() == "-" { STANDARD_INPUT.into() } else { given }
}

async fn show(progress: &Progress, bar: &ProgressBar, start: Instant) -> std::convert::Infallible {
    loop {
        let (done, total) = progress.bytes();
        bar.set_length(total.max(1));
        bar.set_position(done);
        bar.set_message(match progress.rows() {
            0 => "reading".to_owned(),
            rows => format!("{} rows, {}", HumanCount(rows), rate(progress, start)),
        });
        bar.tick();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn rate(progress: &Progress, start: Instant) -> String {
    let per_second = u128::from(progress.rows()) * 1000 / start.elapsed().as_millis().max(1);
    format!("{} rows/s", HumanCount(per_second.try_into().unwrap_or(u64::MAX)))
}

fn checked(option: &'static str) -> impl Fn(&str) -> veilql::Result<String> + Clone {
    move |value| check_reading(option, value).map(|()| value.to_owned())
}

fn protection(text: &str) -> Result<(String, String), &'static str> {
    let (column, protection) =
        text.rsplit_once('=').ok_or("write COLUMN=PROTECTION, such as age=ope")?;
    Ok((column.trim().to_owned(), protection.to_owned()))
}
