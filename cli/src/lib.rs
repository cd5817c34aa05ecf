//! The `veilql` command. Rows go to standard output, and all else to standard error.

#![forbid(unsafe_code)]

mod arguments;
#[cfg(feature = "cluster")]
mod cluster;
mod demo;
mod enclave;
mod failure;
mod gateway;
mod host;
mod init;
mod joint;
mod keys;
mod leakage;
mod listening;
mod load;
mod render;
mod sharing;
mod sql;
mod terminal;
mod upkeep;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{CommandFactory, Parser, Subcommand};

use arguments::{StageFlags, Target};
use failure::Failure;

/// SQL over encrypted tables on machines that you do not trust
#[derive(Parser)]
#[command(name = "veilql", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const AFTER_HELP: &str = "\
The passphrase is asked for, or taken from VEILQL_KEY_COMMAND's output or VEILQL_PASSPHRASE.
A host's token is in VEILQL_TOKEN, and that of an agreement's host in VEILQL_JOINT_TOKEN.

Exit status: 0 success, 1 error, 2 usage, 3 integrity failure, 4 a conflict that is safe to retry.";

#[derive(Subcommand)]
enum Command {
    /// Encrypt a sample table, query it, tamper with it, and see the refusal
    Demo(StageFlags),
    /// Make an empty database, and add its key to your keyring
    Init(init::Init),
    /// Load files into a table, creating it if need be
    Load(Box<load::Load>),
    /// Start the SQL shell, or run statements up to the first error
    Sql(sql::Sql),
    /// Show a table's first rows as the host sees them, beside the plaintext
    Inspect(leakage::Inspect),
    /// Propose protections for some files and queries, and attack them
    Advise(leakage::Advise),
    /// Read and authenticate everything that the database holds
    Verify(Target),
    /// List the commits
    History(upkeep::History),
    /// Merge small splits, and sort those that CLUSTER BY has not
    Compact(upkeep::Compact),
    /// Store what an earlier release wrote again, in the newest format
    Upgrade(Target),
    /// Delete old snapshots, and what dead writers left
    Vacuum(upkeep::Vacuum),
    /// Rotate keys, add or remove ways to open the keyring, and recover a lost one
    #[command(subcommand)]
    Keys(keys::KeysCommand),
    /// Print the newest commit's pin, or compare another machine's
    Pin(upkeep::Pin),
    /// Say which of your databases a new address holds
    Accept(upkeep::Accept),
    /// Accept a backup that you have put back in the store
    Restore(upkeep::Restore),
    /// Print your public key, making a key pair if your keyring has none
    Identity(sharing::ShowIdentity),
    /// Write a file with which a reader queries some columns, from its own keyring
    Grant(sharing::Grant),
    /// Close later rows to a reader, by rotating every key
    Revoke(sharing::Revoke),
    /// Run one statement over several owners' tables in an enclave, or delegate a search
    #[command(subcommand)]
    Joint(Box<joint::JointCommand>),
    /// Sign a result, or check another's with public keys alone
    #[command(subcommand)]
    Receipt(Box<sharing::ReceiptCommand>),
    /// Serve a store to clients, and compute on its ciphertext. This side has no keys
    Host(host::Server),
    /// Run a node of a cluster, on Apache DataFusion Ballista. This side has no keys
    #[cfg(feature = "cluster")]
    #[command(subcommand)]
    Cluster(cluster::Node),
    /// Serve a database to Flight SQL clients, such as ADBC and JDBC. This side has the keys
    Serve(gateway::Server),
    /// Make a token for a gateway's client, and its entry for the token file
    Token(gateway::Token),
    /// Check a gateway's audit log, and print its entries as lines of JSON
    Audit(gateway::Audit),
    /// Measure what encryption costs on a workload derived from TPC-DS, checking every answer
    #[cfg(feature = "tpcds")]
    Tpcds(veilql_tpcds::Benchmark),
    /// Say whether this machine can run an SGX enclave, and what it lacks
    #[cfg(feature = "enclave")]
    Doctor,
    /// Measure an enclave image, or accept an SGX machine
    #[command(subcommand)]
    Enclave(enclave::EnclaveCommand),
    /// Print a script that lets your shell complete this command
    Completions { shell: clap_complete::Shell },
}

/// The first of `arguments` is the program's name. Returns the exit status.
pub fn main(arguments: Vec<OsString>) -> u8 {
    run(Arguments::parse_from(arguments).command).map_or_else(Failure::report, |()| 0)
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Demo(stage) => block_on(demo::run(&stage)),
        Command::Init(init) => block_on(init::init(&init)),
        Command::Load(load) => block_on(load.run()),
        Command::Sql(sql) => block_on(sql.run()),
        Command::Inspect(inspect) => block_on(inspect.run()),
        Command::Advise(advise) => block_on(advise.run()),
        Command::Verify(target) => block_on(upkeep::verify(&target)),
        Command::History(history) => block_on(history.run()),
        Command::Compact(compact) => block_on(compact.run()),
        Command::Upgrade(target) => block_on(upkeep::upgrade(&target)),
        Command::Vacuum(vacuum) => block_on(vacuum.run()),
        Command::Keys(keys) => block_on(keys.run()),
        Command::Pin(pin) => block_on(pin.run()),
        Command::Accept(accept) => block_on(accept.run()),
        Command::Restore(restore) => block_on(restore.run()),
        Command::Identity(identity) => block_on(identity.run()),
        Command::Grant(grant) => block_on(grant.run()),
        Command::Revoke(revoke) => block_on(revoke.run()),
        Command::Joint(joint) => block_on(joint.run()),
        Command::Receipt(receipt) => block_on(receipt.run()),
        Command::Host(server) => server.run(),
        #[cfg(feature = "cluster")]
        Command::Cluster(node) => node.run(),
        Command::Serve(server) => server.run(),
        Command::Token(token) => token.run(),
        Command::Audit(audit) => block_on(audit.run()),
        #[cfg(feature = "tpcds")]
        Command::Tpcds(benchmark) => {
            benchmark.run(std::env::current_exe()?, &mut io::stdout()).map_err(Failure::from)
        }
        #[cfg(feature = "enclave")]
        Command::Doctor => block_on(enclave::doctor()),
        Command::Enclave(command) => command.run(),
        Command::Completions { shell } => completions(shell),
    }
}

fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

fn completions(shell: clap_complete::Shell) -> Result<(), Failure> {
    // It would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "veilql", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
