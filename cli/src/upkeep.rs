//! `veilql verify`, `upgrade`, `history`, `compact`, `vacuum`, `pin`, `accept` and `restore`.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampSecondArray, UInt64Array};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use veilql::{Backup, Commit, Database, Upgraded, VacuumOptions};

use crate::arguments::Target;
use crate::failure::Failure;
use crate::render::{Printer, print_line};
use crate::terminal::say;

pub async fn verify(target: &Target) -> Result<(), Failure> {
    let audit = target.open().await?.verify().await?;
    say!(
        "snapshot {} is whole: {} tables, {} rows, {} objects, {} bytes",
        audit.snapshot,
        audit.tables,
        audit.rows,
        audit.objects,
        audit.bytes
    );
    Ok(())
}

pub async fn upgrade(target: &Target) -> Result<(), Failure> {
    let database = target.open().await?;
    // It shows only on a terminal.
    let style = ProgressStyle::with_template("{bar:24} {pos} of {len} splits");
    let bar = ProgressBar::new(0).with_style(style.map_err(Failure::other)?);
    let shown = bar.clone();
    let done = database.upgrade(move |Upgraded { splits, splits_left, .. }| {
        shown.set_length(splits + splits_left);
        shown.set_position(splits);
    });
    let done = done.await;
    bar.finish_and_clear();
    match done?.splits {
        0 => say!("the database is in the newest format"),
        splits => say!("splits stored again: {splits}; `veilql vacuum` frees the old ones' space"),
    }
    Ok(())
}

#[derive(Args)]
pub struct History {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    printer: Printer,
    /// Show only the last N commits
    #[arg(long, value_name = "N")]
    last: Option<usize>,
}

#[derive(Args)]
pub struct Compact {
    #[command(flatten)]
    target: Target,
    /// [default: every table]
    table: Option<String>,
}

#[derive(Args)]
pub struct Vacuum {
    #[command(flatten)]
    target: Target,
    /// Keep each snapshot that was the newest within this time, such as 12h or 30d
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = humantime::parse_duration)]
    retain: Duration,
    /// Purge now: keep only the newest snapshot, and what running writers need
    #[arg(long, conflicts_with = "retain")]
    now: bool,
    /// Take other writers for dead, without waiting 10 minutes; one that is alive gets a conflict
    #[arg(long)]
    evict_writers: bool,
}

#[derive(Args)]
pub struct Pin {
    #[command(flatten)]
    target: Target,
    /// What `veilql pin` printed on another machine: check that both were shown one history
    #[arg(long, value_name = "PIN")]
    compare: Option<String>,
    /// Start from that pin, and not from whatever the host shows: on a new machine, or after a restore elsewhere
    #[arg(long, value_name = "PIN", conflicts_with = "compare")]
    trust: Option<String>,
}

#[derive(Args)]
pub struct Accept {
    #[command(flatten)]
    target: Target,
    /// The database that you expect there. Its pin starts with this
    id: String,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    target: Target,
    /// The backup's pin. Without it, what is in the store is described, and nothing is done
    #[arg(long, value_name = "PIN")]
    accept: Option<String>,
}

impl History {
    pub async fn run(&self) -> Result<(), Failure> {
        let all = self.target.open().await?.history().await?;
        let commits = &all[self.last.map_or(0, |last| all.len().saturating_sub(last))..];
        let numbers = |of: fn(&Commit) -> Option<u64>| {
            Arc::new(commits.iter().map(of).collect::<UInt64Array>()) as ArrayRef
        };
        let texts = |of: fn(&Commit) -> &String| {
            Arc::new(StringArray::from_iter_values(commits.iter().map(of))) as ArrayRef
        };
        let times = commits.iter().map(|commit| {
            i64::try_from(commit.time.duration_since(UNIX_EPOCH).ok()?.as_secs()).ok()
        });
        let rows = RecordBatch::try_from_iter([
            ("snapshot", numbers(|commit| Some(commit.snapshot))),
            ("time", Arc::new(times.collect::<TimestampSecondArray>().with_timezone_utc())),
            ("author", texts(|commit| &commit.author)),
            ("action", texts(|commit| &commit.action)),
            ("rows", numbers(|commit| commit.rows)),
        ])?;
        self.printer.whole().print_rows(&rows.schema(), vec![rows].into()).await
    }
}

impl Compact {
    pub async fn run(&self) -> Result<(), Failure> {
        let done = self.target.open().await?.compact(self.table.as_deref()).await?;
        say!("splits: {} before, {} now", done.splits_before, done.splits_after);
        Ok(())
    }
}

impl Vacuum {
    pub async fn run(&self) -> Result<(), Failure> {
        let retain = if self.now { Duration::ZERO } else { self.retain };
        let options = VacuumOptions::new().retain(retain);
        let options = if self.evict_writers { options.evict_writers() } else { options };
        let done = self.target.open().await?.vacuum(&options).await?;
        say!(
            "objects removed: {} ({} bytes); the oldest snapshot is {}",
            done.objects,
            done.bytes,
            done.oldest_snapshot
        );
        if done.rows_for_later > 0 {
            let rows = done.rows_for_later;
            say!(
                "deleted rows that only kept snapshots now hold: {rows}; a later vacuum erases them"
            );
        }
        if done.writers == 0 {
            return Ok(());
        }
        let kept = format!(
            "writers that may be at work: {}; what they need was kept. If they have died, wait 10 minutes or give --evict-writers",
            done.writers
        );
        if retain.is_zero() {
            return Err(Failure::Busy(format!("not all was erased: {kept}")));
        }
        say!("warning: {kept}");
        Ok(())
    }
}

impl Accept {
    pub async fn run(&self) -> Result<(), Failure> {
        Database::accept(&self.target.database, &self.target.options(false), &self.id).await?;
        say!("from now on, only that database opens at {}", self.target.database.display());
        Ok(())
    }
}

impl Pin {
    pub async fn run(&self) -> Result<(), Failure> {
        if let Some(pin) = &self.trust {
            Database::trust_pin(&self.target.database, &self.target.options(false), pin).await?;
            say!("the store's history includes that commit, and is now pinned");
            return Ok(());
        }
        let database = self.target.open().await?;
        let Some(other) = &self.compare else { return print_line(&database.pin().await?) };
        database.compare_pin(other).await?;
        say!("that commit is in the history which this client sees");
        Ok(())
    }
}

impl Restore {
    pub async fn run(&self) -> Result<(), Failure> {
        let (location, options) = (&self.target.database, self.target.options(false));
        let Some(pin) = &self.accept else {
            return Err(Failure::other(describe(
                &Database::inspect_backup(location, &options).await?,
            )));
        };
        let done = Database::restore(location, &options, pin).await?;
        say!(
            "the backup is whole; on each other client, run `veilql pin DB --trust` with this pin:"
        );
        print_line(&done.pin)?;
        if done.backup.is_under_retired_key {
            say!(
                "warning: its rows are under keys that you had replaced: run `veilql keys rotate`"
            );
        }
        Ok(())
    }
}

fn describe(backup: &Backup) -> String {
    let Commit { snapshot, action, time, .. } = &backup.last_commit;
    let seen = backup.seen.map(|seen| format!(", and this client has seen commit {seen}"));
    let advice = if backup.is_under_retired_key {
        "it is under a retired key, and whoever has that could have forged it: accept only a pin that you noted with the backup"
    } else {
        "if that is your backup, run this again with --accept and that pin"
    };
    format!(
        "the store is at commit {snapshot} ({action:?}, {}){}\nits pin is {}\n{advice}",
        humantime::format_rfc3339_seconds(*time),
        seen.unwrap_or_default(),
        backup.pin
    )
}
