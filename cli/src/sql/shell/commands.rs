//! The commands that start with a dot. Scripts can have them too.

use std::path::Path;

use arrow::util::display::array_value_to_string;
use clap::ValueEnum;
use veilql::command::quoted;

use crate::failure::Failure;
use crate::render::{Format, print_line};
use crate::sql::{Next, Runner, read_script};

const MOST_NESTED_FILES: usize = 16;

/// Each with its arguments and what it does.
pub const COMMANDS: [(&str, &str, &str); 9] = [
    (".tables", "", "list the tables and views, with their protections"),
    (".schema", "[NAME]", "print their CREATE statements"),
    (".mode", "FORMAT", "print rows as table, line, csv, json or jsonl"),
    (".maxrows", "N|auto", "show at most N rows of a table; 0 shows all"),
    (".timer", "on|off", "print how long each statement takes"),
    (".param", "NAME VALUE", "give $NAME a value"),
    (".read", "FILE", "run a file's statements"),
    (".help", "", "print this"),
    (".quit", "", "leave, as Ctrl-D does"),
];

const HINTS: &str = "
Tab completes, Up and Ctrl-R search the history, and Ctrl-C cancels.

EXPLAIN LEAKAGE SELECT ...;        what the host would learn from a query
DESCRIBE t;                        each column's type and protection
SELECT ... FROM 'file.csv' ...;    a local file, which the host never sees
COPY (SELECT ...) TO 'file.csv';   export, in the clear
SHOW POLICY;  SHOW SETTINGS;       what is in force";

pub async fn command(runner: &mut Runner, line: &str) -> Result<Next, Failure> {
    let line = line.trim().trim_end_matches(';').trim_end();
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let (name, argument) = (name.to_lowercase(), argument.trim());
    let usage = || match COMMANDS.iter().find(|command| command.0 == name) {
        Some((name, arguments, help)) => {
            Failure::other(format!("write {name} {arguments}, to {help}"))
        }
        None => Failure::other(format!("{name} is no command: .help lists them")),
    };
    match (name.as_str(), argument) {
        (".tables", "") => runner.statement("SHOW TABLES").await?,
        (".schema", _) => schema(runner, argument).await?,
        (".mode", _) => {
            runner.printer.format = Format::from_str(argument, true).map_err(|_| usage())?
        }
        (".maxrows", "auto") => runner.printer.max_rows = None,
        (".maxrows", _) => runner.printer.max_rows = Some(argument.parse().map_err(|_| usage())?),
        (".timer", "on" | "off") => runner.timer = argument == "on",
        (".param", _) => {
            let (name, value) = argument.split_once([' ', '=']).ok_or_else(usage)?;
            let name = name.trim_start_matches('$').to_owned();
            runner.parameters.insert(name, unquoted(value.trim()).to_owned());
        }
        (".read", file) if !matches!(file, "" | "-") => {
            return read(runner, unquoted(file).as_ref()).await;
        }
        (".help", _) => {
            for (name, arguments, help) in COMMANDS {
                print_line(&format!("{:20} {help}", format!("{name} {arguments}")))?;
            }
            print_line(HINTS)?;
        }
        (".quit" | ".exit", "") => return Ok(Next::Quit),
        _ => return Err(usage()),
    }
    Ok(Next::Continue)
}

/// What people try first at any prompt.
pub fn with_its_dot(input: &str) -> &str {
    match input.trim().trim_end_matches(';') {
        "exit" | "quit" | "\\q" => ".quit",
        "help" | "\\?" => ".help",
        _ => input,
    }
}

fn unquoted(text: &str) -> &str {
    let inside = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or_else(|| inside('"')).unwrap_or(text)
}

async fn schema(runner: &Runner, name: &str) -> Result<(), Failure> {
    let names = match name {
        "" => runner.database.relations().await?.iter().map(|it| quoted(&it.name)).collect(),
        _ => vec![name.to_owned()],
    };
    for name in names {
        let shown = runner.database.sql(&format!("SHOW CREATE TABLE {name}")).await?;
        print_line(&array_value_to_string(shown.batches[0].column(0), 0)?)?;
    }
    Ok(())
}

async fn read(runner: &mut Runner, file: &Path) -> Result<Next, Failure> {
    if runner.depth == MOST_NESTED_FILES {
        return Err(Failure::other(format!(".read nests to a limit of {MOST_NESTED_FILES} files")));
    }
    runner.depth += 1;
    let next = runner.script(&read_script(file)?, Some(file)).await;
    runner.depth -= 1;
    next
}
