//! The `veilql` command. Rows go to standard output, and all else to standard error.

#![forbid(unsafe_code)]

mod arguments;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
mod demo;
mod enclave;
mod failure;
mod gateway;
mod host;
mod keys;
mod leakage;
mod listening;
mod load;
mod render;
mod shell;
mod sql;
mod terminal;
mod upkeep;

use std::process::ExitCode;

use clap::Parser;

use arguments::{Arguments, Command};
use failure::Failure;

fn main() -> ExitCode {
    match run(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Demo(stage) => block_on(demo::run(&stage)),
        Command::Init(init) => block_on(commands::init(&init)),
        Command::Load(load) => block_on(load.run()),
        Command::Sql(sql) => block_on(sql.run()),
        Command::Inspect(inspect) => block_on(inspect.run()),
        Command::Advise(advise) => block_on(advise.run()),
        Command::Verify(target) => block_on(commands::verify(&target)),
        Command::History(history) => block_on(history.run()),
        Command::Compact(compact) => block_on(compact.run()),
        Command::Vacuum(vacuum) => block_on(vacuum.run()),
        Command::Keys(keys) => block_on(keys.run()),
        Command::Pin(pin) => block_on(pin.run()),
        Command::Accept(accept) => block_on(accept.run()),
        Command::Restore(restore) => block_on(restore.run()),
        Command::Host(server) => server.run(),
        #[cfg(feature = "cluster")]
        Command::Cluster(node) => node.run(),
        Command::Serve(server) => server.run(),
        Command::Audit(audit) => block_on(audit.run()),
        Command::Tpcds(benchmark) => {
            benchmark.run(std::env::current_exe()?, &mut std::io::stdout()).map_err(Failure::from)
        }
        Command::Doctor => block_on(enclave::doctor()),
        Command::Enclave(command) => command.run(),
        Command::Completions { shell } => commands::completions(shell),
    }
}

fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
