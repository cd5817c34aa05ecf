//! What the servers share: an address, TLS, a log, and a way to stop.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use veilql::command::random_token;
use veilql_remote::{Access, Guarded, Listener, TlsIdentity, Tokens, serve};

use crate::failure::Failure;
use crate::terminal::say;

/// Planning recurses over the plan. This is address space only: pages are used as they are touched.
const STACK_BYTES: usize = 256 << 20;

#[derive(Args)]
pub struct Listening {
    #[command(flatten)]
    port: Port,
    /// How long calls under way may take to finish after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    drain_seconds: u32,
}

#[derive(Args)]
pub struct TokenFile {
    /// The tokens that are accepted, one to a line, each with its scope: read, write or erase
    /// [default: VEILQL_TOKEN, or a new one, which is shown]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Port {
    /// Such as 127.0.0.1:7311; with port 0, any free port. The address is printed
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    pub listen: SocketAddr,
    /// The certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS
    #[arg(long)]
    pub danger_unprotected: bool,
}

impl Listening {
    /// Binds, then makes the service, and serves it until a signal.
    pub fn run<S: Guarded>(
        &self,
        service: impl Future<Output = Result<S, Failure>>,
    ) -> Result<(), Failure> {
        run_server(async { self.serve(self.port.bind().await?, service.await?).await })
    }

    async fn serve(&self, listener: Listener, service: impl Guarded) -> Result<(), Failure> {
        let stop = stop_signal()?;
        let grace = Duration::from_secs(self.drain_seconds.into());
        serve(listener, service, |url| println!("{url}"), stop, grace).await.map_err(Failure::other)
    }
}

impl TokenFile {
    pub fn read(&self) -> Result<Tokens, Failure> {
        let text = match &self.token_file {
            Some(file) => encoding_rs::UTF_8.decode(&read(file)?).0.into_owned(),
            None => token_in("VEILQL_TOKEN"),
        };
        Tokens::parse(&text).map_err(Failure::other)
    }
}

impl Port {
    pub async fn bind(&self) -> Result<Listener, Failure> {
        let tls = match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), Some(key)) => {
                Some(TlsIdentity { certificate: read(certificate)?, key: read(key)? })
            }
            _ => None,
        };
        let access = Access { tls, danger_unprotected: self.danger_unprotected };
        Listener::bind(self.listen, access).await.map_err(Failure::other)
    }
}

/// The token in `variable`, or else a new one, which is shown.
pub fn token_in(variable: &str) -> String {
    let given = std::env::var_os(variable).map(|token| token.to_string_lossy().into_owned());
    given.unwrap_or_else(|| {
        let token = random_token();
        say!("no token is set, so this run takes a new one: {variable}={token}");
        token
    })
}

/// Runs `server` with a log on standard error.
pub fn run_server(server: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    // Other crates' events and a panic's message may quote tokens or values.
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.finish().with(Targets::new().with_target("veilql", Level::INFO)).init();
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(at = panic.location().map(tracing::field::display), "panic");
    }));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.enable_all().thread_stack_size(STACK_BYTES).build()?;
    let served = runtime.block_on(server);
    // Whatever still runs has had its time to drain.
    runtime.shutdown_timeout(Duration::from_secs(1));
    served
}

/// Completes at the next SIGTERM or SIGINT.
#[cfg(unix)]
pub fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Completes at the next Ctrl-C.
#[cfg(windows)]
pub fn stop_signal() -> Result<impl Future<Output = ()>, Failure> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { _ = interrupt.recv().await })
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    std::fs::read(path).map_err(|error| Failure::file(path, error))
}

pub fn bytes(mib: NonZeroU32) -> usize {
    (mib.get() as usize).saturating_mul(1 << 20)
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = text.to_socket_addrs().map_err(|error| error.to_string())?;
    addresses.next().ok_or_else(|| "that name has no address".to_owned())
}
