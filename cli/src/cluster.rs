//! `veilql cluster`: the untrusted nodes. They open no keyring.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use veilql::Options;
use veilql::command::machine_memory;
use veilql_cluster::{Connector, ExecutorOptions, SchedulerOptions, run_executor, run_scheduler};
use veilql_host::LocalHost;
use veilql_remote::Listener;

use crate::arguments::Reach;
use crate::failure::Failure;
use crate::host::{Enclave, cores, open_store};
use crate::listening::{Port, TokenFile, run_server, stop_signal};

/// How much of the machine an executor's host operators may use, as in Ballista.
const MEMORY_PERCENT: u64 = 70;

#[derive(Subcommand)]
pub enum Node {
    /// Take clients' jobs, and give their tasks to the executors
    Scheduler(Scheduler),
    /// Run tasks on a store, with an enclave of its own
    Executor(Executor),
}

#[derive(Args)]
pub struct Scheduler {
    #[command(flatten)]
    port: NodePort,
    /// An executor that is silent for so long is taken for dead, and its work is done again
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = clap::value_parser!(u32).range(2..))]
    executor_timeout: u32,
}

#[derive(Args)]
pub struct Executor {
    /// The database's folder, on a file system that all share, or s3://BUCKET/PREFIX
    store: PathBuf,
    /// The scheduler's HOST:PORT, or grpc+tls://HOST:PORT. It is shown VEILQL_TOKEN, as are the other
    /// executors, and that must have the scope write
    #[arg(long, value_name = "ADDR")]
    scheduler: String,
    #[command(flatten)]
    port: NodePort,
    #[command(flatten)]
    reach: Reach,
    /// How many tasks run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    slots: Option<NonZeroU32>,
    /// Where shuffle files are kept [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,
    /// The enclave that runs trusted tasks
    #[arg(long, value_enum, default_value = "sgx")]
    enclave: Enclave,
    /// The image [default: VEILQL_ENCLAVE_IMAGE, or where edp-runner/build-enclave leaves it]
    #[arg(long, value_name = "FILE")]
    enclave_image: Option<PathBuf>,
    /// Asks for quotes of an emulator's reports too, which only the tests' quoting service gives
    #[arg(long, hide = true)]
    quote: bool,
}

#[derive(Args)]
struct NodePort {
    #[command(flatten)]
    port: Port,
    #[command(flatten)]
    tokens: TokenFile,
    /// The name by which other machines reach this one [default: the address that it listens on]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Let plain Ballista jobs, such as the benchmark's baseline, read and write this machine's files
    #[arg(long)]
    allow_files: bool,
}

impl Node {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Scheduler(scheduler) => run_server(scheduler.serve()),
            Self::Executor(executor) => run_server(executor.serve()),
        }
    }
}

impl Scheduler {
    async fn serve(self) -> Result<(), Failure> {
        let (listener, stop) = (self.port.bind().await?, stop_signal()?);
        let options = SchedulerOptions {
            tokens: self.port.tokens.read()?,
            advertised_host: self.port.advertise,
            executor_timeout: Duration::from_secs(self.executor_timeout.into()),
            allow_files: self.port.allow_files,
        };
        println!(
            "{}",
            if listener.has_tls() { listener.url() } else { listener.address().to_string() }
        );
        tokio::select! {
            served = run_scheduler(listener, options) => served.map_err(Failure::other),
            () = stop => Ok(()),
        }
    }
}

impl Executor {
    async fn serve(self) -> Result<(), Failure> {
        let listener = self.port.bind().await?;
        let mut credentials = self.reach.apply(Options::new()).credentials()?;
        if credentials.token.is_none() {
            return Err(Failure::other(
                "an executor needs the scheduler's token: set VEILQL_TOKEN",
            ));
        }
        credentials.danger_plain_token |= self.port.port.danger_unprotected;
        let (address, slots) =
            (listener.address(), self.slots.map_or_else(cores, |it| Ok(it.get()))?);
        let enclave = self.enclave.supervisor(self.enclave_image.as_deref(), slots, self.quote)?;
        let host = LocalHost::new(open_store(&self.store).await?, None).map_err(Failure::other)?;
        let options = ExecutorOptions {
            connector: Connector::new(&self.scheduler, credentials).map_err(Failure::other)?,
            tokens: self.port.tokens.read()?,
            advertised_host: self.port.advertise,
            slots,
            memory_bytes: (machine_memory() / 100 * MEMORY_PERCENT)
                .try_into()
                .unwrap_or(usize::MAX),
            scratch: self.scratch.unwrap_or_else(std::env::temp_dir),
            allow_files: self.port.allow_files,
        };
        let ready = move || println!("{address}");
        run_executor(listener, host, enclave, options, ready, stop_signal()?)
            .await
            .map_err(Failure::other)
    }
}

impl NodePort {
    async fn bind(&self) -> Result<Listener, Failure> {
        let address = self.port.listen;
        if address.ip().is_unspecified() && self.advertise.is_none() {
            return Err(Failure::other(format!(
                "others cannot reach {address} by that name: give --advertise HOST"
            )));
        }
        self.port.bind().await
    }
}
