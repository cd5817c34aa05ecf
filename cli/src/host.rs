//! `veilql host`: the untrusted server. It opens no keyring.

use std::fs;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueEnum};
use veilql::Options;
use veilql_edp_runner::{Isolation, Supervisor};
use veilql_host::{LocalHost, Store};
use veilql_remote::Service;

use crate::failure::Failure;
use crate::listening::{Listening, TokenFile, bytes};

#[derive(Args)]
pub struct Server {
    /// A folder, made if need be, or s3://BUCKET/PREFIX
    store: PathBuf,
    #[command(flatten)]
    listening: Listening,
    #[command(flatten)]
    tokens: TokenFile,
    /// Another owner's folder or bucket, or a copy of it, that joint queries may read
    #[arg(long, value_name = "STORE", requires = "enclave")]
    also: Vec<PathBuf>,
    /// An enclave for clients to send jobs to [default: none]
    #[arg(long, value_enum)]
    enclave: Option<Enclave>,
    /// The image [default: VEILQL_ENCLAVE_IMAGE, or where edp-runner/build-enclave leaves it]
    #[arg(long, value_name = "FILE", requires = "enclave")]
    enclave_image: Option<PathBuf>,
    /// Asks for quotes of an emulator's reports too, which only the tests' quoting service gives
    #[arg(long, hide = true, requires = "enclave")]
    quote: bool,
    #[command(flatten)]
    limits: HostLimitFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Enclave {
    /// On SGX hardware, with a quote for each job
    Sgx,
    /// The enclave image, under an emulator that protects nothing
    Emulated,
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
struct HostLimitFlags {
    /// Queries that run at once; others wait. As many splits may be in transfer
    #[arg(long, value_name = "N", default_value = "8")]
    max_queries: NonZeroU16,
    /// Memory for the operators of all queries together
    #[arg(long, value_name = "MIB", default_value = "4096")]
    max_memory_mib: NonZeroU32,
    /// The largest object or plan that a client may send, and the largest read of a query
    #[arg(long, value_name = "MIB", default_value = "1024")]
    max_message_mib: NonZeroU32,
    /// Levels of nesting in a plan; an operator or an expression takes two
    #[arg(long, value_name = "N", default_value = "1000")]
    max_plan_depth: NonZeroU16,
}

impl Server {
    pub fn run(&self) -> Result<(), Failure> {
        let tokens = self.tokens.read()?;
        self.listening.run(async { Ok(self.service().await?.endpoint(tokens)) })
    }

    async fn service(&self) -> Result<Service, Failure> {
        let threads = cores()?;
        let operators = veilql_host::PlanLimits {
            memory_bytes: bytes(self.limits.max_memory_mib),
            plan_depth: self.limits.max_plan_depth.get().into(),
            threads,
        };
        let calls = veilql_remote::ServerLimits {
            message_bytes: bytes(self.limits.max_message_mib),
            concurrency: self.limits.max_queries.get().into(),
        };
        let enclave = self
            .enclave
            .map(|it| it.supervisor(self.enclave_image.as_deref(), threads, self.quote))
            .transpose()?;
        let mut others = Vec::new();
        for store in &self.also {
            if !store.to_string_lossy().contains("://") {
                fs::read_dir(store).map_err(|error| Failure::file(store, error))?;
            }
            others.push(open_store(store).await?);
        }
        let host =
            LocalHost::new(open_store(&self.store).await?.with_others(others), Some(operators))
                .map_err(Failure::other)?;
        Ok(Service::new(Arc::new(host), enclave, calls))
    }
}

impl Enclave {
    pub fn supervisor(
        self,
        image: Option<&Path>,
        threads: u32,
        quote: bool,
    ) -> Result<Supervisor, Failure> {
        let isolation = match self {
            Self::Sgx => Isolation::Hardware,
            Self::Emulated => {
                tracing::warn!("the enclave is emulated, which protects nothing");
                Isolation::Emulated
            }
        };
        let options = image.into_iter().fold(Options::new(), Options::enclave_image);
        let (runner, image) = (crate::arguments::enclave_runner()?, options.enclave_image_path()?);
        let supervisor = Supervisor::new(runner, image, threads, isolation);
        if quote { supervisor.and_then(Supervisor::quoting) } else { supervisor }
            .map_err(Failure::other)
    }
}

pub fn cores() -> Result<u32, Failure> {
    Ok(std::thread::available_parallelism()?.get().try_into().unwrap_or(u32::MAX))
}

pub async fn open_store(store: &Path) -> Result<Store, Failure> {
    let opened = match store.to_string_lossy() {
        url if url.starts_with("s3://") => Store::bucket(&url).await,
        url if url.contains("://") => {
            return Err(Failure::other("a host's store is a folder or an s3:// address"));
        }
        _ => {
            fs::create_dir_all(store).map_err(|error| Failure::file(store, error))?;
            Store::folder(store)
        }
    };
    opened.map_err(Failure::other)
}
