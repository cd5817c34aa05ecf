//! `veilql sql`: runs a script, or starts the shell.

mod shell;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Args;
use veilql::command::{Word, check_output, typed_parameters, words};
use veilql::{Database, Integrity};

use crate::arguments::{Consent, HostedStageFlags, Target};
use crate::failure::Failure;
use crate::load::input_path;
use crate::render::{Format, Printer};
use crate::terminal::report;
use crate::terminal::say;

#[derive(Args)]
pub struct Sql {
    #[command(flatten)]
    target: Target,
    /// The statements [default: a shell on a terminal, or else standard input]
    #[arg(short, long, value_name = "SQL", conflicts_with = "file", allow_hyphen_values = true)]
    command: Option<String>,
    /// A file of statements
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// The value of $NAME; with no name, of the next of $1, $2 and so on, or of ?
    #[arg(long, value_name = "[NAME=]VALUE", allow_hyphen_values = true)]
    param: Vec<String>,
    #[command(flatten)]
    printer: Printer,
    /// Write each statement's receipt here, as a line of JSON
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    stage: HostedStageFlags,
}

/// A database, and how its results are shown.
pub struct Runner {
    pub database: Database,
    pub printer: Printer,
    pub parameters: BTreeMap<String, String>,
    pub timer: bool,
    pub is_interactive: bool,
    /// The files that `.read` is in the middle of.
    pub depth: usize,
    receipts: Option<File>,
}

#[derive(PartialEq)]
pub enum Next {
    Continue,
    Quit,
}

impl Sql {
    pub async fn run(&self) -> Result<(), Failure> {
        let script = match (&self.command, &self.file) {
            (Some(command), _) => Some(command.clone()),
            (_, Some(file)) => Some(read_script(file)?),
            _ if io::stdin().is_terminal() => None,
            _ => Some(read_script("-".as_ref())?),
        };
        let (options, consent) = (self.stage.apply(self.target.options(false))?, self.consent);
        let options = options.confirm_leaks(move |warnings| consent.to_leaks(warnings));
        let database = self.target.open_with(&options).await?;
        let create = |path: &PathBuf| {
            check_output(&database, path)?;
            File::create(path).map_err(|error| Failure::file(path, error))
        };
        let mut runner = Runner {
            receipts: self.receipt.as_ref().map(create).transpose()?,
            database,
            printer: self.printer,
            parameters: parameters(&self.param)?,
            timer: false,
            is_interactive: script.is_none(),
            depth: 0,
        };
        let outcome = match script {
            Some(script) => runner.script(&script, self.file.as_deref()).await.map(drop),
            None => shell::run(&mut runner).await,
        };
        if !runner.database.is_in_transaction() {
            return outcome;
        }
        // It has no effect on the database if this fails too.
        let _ = runner.database.sql("ROLLBACK").await;
        let unfinished = "the transaction was not committed, so none of its changes is kept";
        if outcome.is_ok() && !runner.is_interactive {
            return Err(Failure::other(format!("{unfinished}: end it with COMMIT")));
        }
        say!("{unfinished}");
        outcome
    }
}

impl Runner {
    /// Runs statements, and the shell's commands between them, up to the first error.
    pub async fn script(&mut self, script: &str, file: Option<&Path>) -> Result<Next, Failure> {
        let mut rest = script;
        loop {
            let command = next_command(rest);
            let (statements, after) = rest.split_at(command.unwrap_or(rest.len()));
            for statement in veilql::statements(statements) {
                self.statement(statement).await.map_err(|failure| match failure {
                    Failure::Engine(error, _) => Failure::in_script(error, statement, script, file),
                    other => other,
                })?;
            }
            if command.is_none() {
                return Ok(Next::Continue);
            }
            let line;
            (line, rest) = after.split_at(after.find(['\n', '\r']).unwrap_or(after.len()));
            if Box::pin(shell::command(self, line)).await? == Next::Quit {
                return Ok(Next::Quit);
            }
        }
    }

    pub async fn statement(&mut self, statement: &str) -> Result<(), Failure> {
        let start = Instant::now();
        let parameters = typed_parameters(&self.database, statement, &self.parameters).await?;
        let output = self.database.stream_with(statement, &parameters).await?;
        let elapsed = start.elapsed();
        if let Some(receipts) = &mut self.receipts {
            writeln!(
                receipts,
                "{}",
                serde_json::to_string(&output.receipt).map_err(Failure::other)?
            )?;
        }
        let bare = words(statement).into_iter().filter(|(_, word)| *word != Word::Comment);
        let opening: Vec<_> =
            bare.take(2).map(|(range, _)| statement[range].to_uppercase()).collect();
        let opening: Vec<_> = opening.iter().map(String::as_str).collect();
        let is_report = matches!(opening[..], ["EXPLAIN" | "SHOW" | "DESCRIBE" | "DESC", ..]);
        if is_report { self.printer.whole() } else { self.printer }.print(&output).await?;
        report(&output);

        // It would be taken for the receipt of the query that was explained.
        let is_unrun = matches!(opening[..], ["EXPLAIN", next] if next != "ANALYZE");
        let has_read = output.schema.is_some() || matches!(opening[..], ["COPY" | "COMMIT", ..]);
        let is_shown = self.is_interactive || self.printer.format == Format::Table;
        // An answer that is not verified says so in every format.
        if has_read && !is_unrun && (is_shown || output.receipt.integrity != Integrity::Verified) {
            say!("receipt: {}", output.receipt);
        }
        if self.timer {
            say!("time: {:.3} s", elapsed.as_secs_f64());
        }
        Ok(())
    }
}

/// Where the first of the shell's commands starts: at a dot, in the place of a statement.
pub fn next_command(script: &str) -> Option<usize> {
    let mut is_between = true;
    for (range, word) in words(script).into_iter().filter(|(_, word)| *word != Word::Comment) {
        if is_between && script[range.start..].starts_with('.') {
            return Some(range.start);
        }
        is_between = word == Word::Semicolon;
    }
    None
}

/// In UTF-8, or in UTF-16 with a byte-order mark. `-` is standard input.
pub fn read_script(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let read = match input_path(path.to_owned()) == path {
        true => File::open(path).and_then(|mut file| file.read_to_end(&mut bytes)),
        false => io::stdin().read_to_end(&mut bytes),
    };
    read.map_err(|error| Failure::file(path, error))?;
    let (encoding, mark) =
        encoding_rs::Encoding::for_bom(&bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    let unreadable = || Failure::other(format!("{} is not {}", path.display(), encoding.name()));
    text.map(String::from).ok_or_else(unreadable)
}

pub fn parameters(given: &[String]) -> Result<BTreeMap<String, String>, Failure> {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || it == '_');
    let (mut values, mut unnamed) = (BTreeMap::new(), 0);
    for parameter in given {
        let (name, value) = match parameter.split_once('=').filter(|(name, _)| is_name(name)) {
            Some((name, value)) => (name.to_owned(), value),
            None => {
                unnamed += 1;
                (unnamed.to_string(), parameter.as_str())
            }
        };
        if values.insert(name.clone(), value.to_owned()).is_some() {
            return Err(Failure::other(format!("${name} is given two values")));
        }
    }
    Ok(values)
}
