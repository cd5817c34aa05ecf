//! `veilql cluster`: the untrusted nodes. They open no keyring.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use tokio::net::TcpListener;
use veilql_cluster::{ExecutorOptions, SchedulerOptions, run_executor, run_scheduler};
use veilql_host::LocalHost;

use crate::failure::Failure;
use crate::host::{Enclave, cores, open_store};
use crate::listening::{run_server, socket_address, stop_signal};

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
    port: Port,
    /// An executor that is silent for so long is taken for dead, and its work is done again
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = clap::value_parser!(u32).range(2..))]
    executor_timeout: u32,
}

#[derive(Args)]
pub struct Executor {
    /// The database's folder, on a file system that all share, or s3://BUCKET/PREFIX
    store: PathBuf,
    /// The scheduler's HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = host_and_port)]
    scheduler: (String, u16),
    #[command(flatten)]
    port: Port,
    /// A second port, on which the scheduler sends tasks [default: any free port]
    #[arg(long, value_name = "PORT")]
    task_port: Option<u16>,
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
struct Port {
    /// Such as 127.0.0.1:7400; with port 0, any free port. The address is printed
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    listen: SocketAddr,
    /// The name by which other machines reach this one [default: the address that it listens on]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// Listen beyond loopback. Ballista's ports have neither TLS nor a token: keep them on a
    /// private network
    #[arg(long)]
    danger_unprotected: bool,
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
        let (socket, stop) = (self.port.bind().await?, stop_signal()?);
        let options = SchedulerOptions {
            advertised_host: self.port.advertise,
            executor_timeout: Duration::from_secs(self.executor_timeout.into()),
            allow_files: self.port.allow_files,
        };
        println!("{}", socket.local_addr()?);
        tokio::select! {
            served = run_scheduler(socket, options) => served.map_err(Failure::other),
            () = stop => Ok(()),
        }
    }
}

impl Executor {
    async fn serve(self) -> Result<(), Failure> {
        let socket = self.port.bind().await?;
        let (address, slots) =
            (socket.local_addr()?, self.slots.map_or_else(cores, |it| Ok(it.get()))?);
        let enclave = self.enclave.supervisor(self.enclave_image.as_deref(), slots, self.quote)?;
        let host = LocalHost::new(open_store(&self.store).await?, None).map_err(Failure::other)?;
        let options = ExecutorOptions {
            scheduler_host: self.scheduler.0,
            scheduler_port: self.scheduler.1,
            task_port: self.task_port.unwrap_or(0),
            advertised_host: self.port.advertise,
            slots,
            scratch: self.scratch.unwrap_or_else(std::env::temp_dir),
            allow_files: self.port.allow_files,
        };
        let ready = move || println!("{address}");
        run_executor(socket, host, enclave, options, ready, stop_signal()?)
            .await
            .map_err(Failure::other)
    }
}

impl Port {
    async fn bind(&self) -> Result<TcpListener, Failure> {
        let address = self.listen;
        if !address.ip().to_canonical().is_loopback() && !self.danger_unprotected {
            return Err(Failure::other(format!(
                "{address} is beyond loopback, and a cluster's ports have neither TLS nor a token: that takes --danger-unprotected"
            )));
        }
        if address.ip().is_unspecified() && self.advertise.is_none() {
            return Err(Failure::other(format!(
                "others cannot reach {address} by that name: give --advertise HOST"
            )));
        }
        let bound = TcpListener::bind(address).await;
        bound.map_err(|error| Failure::other(format!("cannot listen on {address}: {error}")))
    }
}

fn host_and_port(text: &str) -> Result<(String, u16), String> {
    let parts = text.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
    let parts = parts.and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?)));
    parts.ok_or_else(|| "give HOST:PORT".to_owned())
}
