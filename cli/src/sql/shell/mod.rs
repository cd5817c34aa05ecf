//! The interactive shell.

mod commands;
mod editing;

use rustyline::error::ReadlineError;
use rustyline::history::MemHistory;
use rustyline::{Behavior, CompletionType, Config, Editor};
use veilql::command::remember;

pub use commands::command;

use crate::failure::Failure;
use crate::sql::{Next, Runner};
use crate::terminal::say;
use editing::Editing;

const PROMPT: &str = "veilql> ";
/// Within a transaction.
const OPEN_PROMPT: &str = "veilql*> ";

pub async fn run(runner: &mut Runner) -> Result<(), Failure> {
    let config =
        Config::builder().completion_type(CompletionType::List).behavior(Behavior::PreferTerm);
    let config = config.max_history_size(1000).map_err(Failure::other)?.build();
    let history = MemHistory::with_config(&config);
    let mut editor = Editor::with_history(config, history).map_err(Failure::other)?;
    editor.set_helper(Some(Editing::default()));

    say!(
        "VeilQL {}. End a statement with ;  .help lists the commands, and Ctrl-D leaves.",
        env!("CARGO_PKG_VERSION")
    );
    let remembered = remember(&runner.database, None);
    let remembered =
        remembered.inspect_err(|error| say!("warning: no history is kept: {error}")).ok();
    for entry in remembered.iter().flatten() {
        editor.add_history_entry(entry).map_err(Failure::other)?;
    }
    loop {
        if let Some(Ok(relations)) = unless_interrupted(runner.database.relations()).await? {
            editor.set_helper(Some(Editing::for_relations(&relations)));
        }
        let input = match editor.readline(if runner.database.is_in_transaction() {
            OPEN_PROMPT
        } else {
            PROMPT
        }) {
            Ok(input) if input.trim().is_empty() => continue,
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(other) => return Err(Failure::other(other)),
        };
        editor.add_history_entry(input.trim()).map_err(Failure::other)?;
        if remembered.is_some()
            && let Err(error) = remember(&runner.database, Some(input.trim()))
        {
            say!("warning: that was not added to the history: {error}");
        }
        runner.depth = 0;
        match unless_interrupted(runner.script(commands::with_its_dot(&input), None)).await? {
            Some(Ok(Next::Continue)) => {}
            Some(Ok(Next::Quit)) => return Ok(()),
            Some(Err(Failure::ClosedPipe)) => return Err(Failure::ClosedPipe),
            Some(Err(failure)) => drop(failure.report()),
            None => say!("\ncancelled; a write is committed whole or not at all"),
        }
    }
}

/// Dropping the work cancels it.
async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Result<Option<T>, Failure> {
    tokio::select! {
        biased;
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted.map(|()| None)?),
        outcome = work => Ok(Some(outcome)),
    }
}
