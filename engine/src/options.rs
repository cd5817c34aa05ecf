//! How to open a database, and the files and environment variables that stand in for each choice.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use veilql_protocol::Fault;
use veilql_protocol::cluster::Cluster;
use veilql_protocol::host::Host;
use veilql_remote::Credentials;
use zeroize::Zeroizing;

use crate::keyring::Credential;
use crate::{Error, ErrorKind, Result, machine};

/// Where the trusted stage runs. VeilQL never falls back from one to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Placement {
    /// In this process.
    #[default]
    Client,
    /// In an SGX enclave, which gets keys once its quote has passed [`Options::sgx_policy`].
    Sgx,
    /// In the enclave image, under an emulator that **protects nothing**: for development and tests.
    Emulated,
}

/// Bounds on each statement.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct StatementLimits {
    /// The most that `veilql.memory_limit` may be. Host operators in this process share as much.
    pub memory_bytes: usize,
    pub result_bytes: usize,
    /// Of nested expressions, and also the number of tables and SELECTs.
    pub depth: usize,
    /// The most that `veilql.statement_timeout` may be, and its default.
    pub timeout: Option<std::time::Duration>,
}

type HostWrapper = dyn Fn(Arc<dyn Host>) -> Arc<dyn Host> + Send + Sync;
pub(crate) type Confirm = dyn Fn(&[String]) -> bool + Send + Sync;
type Connector = dyn Fn(Credentials) -> Result<Arc<dyn Cluster>, Fault> + Send + Sync;

/// How to open a [`Database`](crate::Database).
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Options {
    credential: Option<Credential>,
    keyring: Option<PathBuf>,
    state: Option<PathBuf>,
    image: Option<PathBuf>,
    runner: Option<PathBuf>,
    threads: Option<u32>,
    token: Option<Zeroizing<String>>,
    tls_ca: Option<PathBuf>,
    sgx_policy: Option<PathBuf>,
    author: Option<String>,
    joint_token: Option<Zeroizing<String>>,
    pub(crate) grant: Option<PathBuf>,
    pub(crate) stores: Vec<PathBuf>,
    pub(crate) listed_splits: Option<usize>,
    pub(crate) sgx_root: Option<Vec<u8>>,
    pub(crate) danger_trust_emulated: bool,
    pub(crate) danger_plain_token: bool,
    pub(crate) policy: Option<String>,
    pub(crate) confirm: Option<Arc<Confirm>>,
    pub(crate) limits: Option<StatementLimits>,
    pub(crate) split_rows: Option<usize>,
    pub(crate) never_caches: bool,
    pub(crate) placement: Placement,
    host_wrapper: Option<Arc<HostWrapper>>,
    pub(crate) cluster: Option<Arc<Connector>>,
}

impl Options {
    /// The defaults, under which keys and pins are found as the command finds them.
    pub fn new() -> Self {
        Self::default()
    }

    /// A passphrase or a recovery key. By default, what `VEILQL_KEY_COMMAND` prints, or else
    /// `VEILQL_PASSPHRASE`, or else `VEILQL_RECOVERY_KEY`.
    pub fn passphrase(self, passphrase: impl Into<String>) -> Self {
        let passphrase = Zeroizing::new(passphrase.into());
        self.passphrase_from(move || Ok(String::clone(&passphrase)))
    }

    /// Asks for the passphrase only once the store and the keyring have been found.
    pub fn passphrase_from(
        mut self,
        ask: impl Fn() -> std::io::Result<String> + Send + Sync + 'static,
    ) -> Self {
        self.credential = Some(Credential::Passphrase(Arc::new(ask)));
        self
    }

    /// In place of a passphrase: a shell command, such as a KMS client, that prints a secret.
    pub fn key_command(mut self, command: impl Into<String>) -> Self {
        self.credential = Some(Credential::Command(command.into()));
        self
    }

    /// The keyring file. By default, `VEILQL_KEYRING` or `~/.config/veilql/keyring.json`.
    pub fn keyring(mut self, path: impl Into<PathBuf>) -> Self {
        self.keyring = Some(path.into());
        self
    }

    /// The file of rollback pins. By default, `VEILQL_STATE` or `~/.local/state/veilql/state.json`.
    pub fn state(mut self, path: impl Into<PathBuf>) -> Self {
        self.state = Some(path.into());
        self
    }

    /// Whom the history names for each commit. By default, `VEILQL_AUTHOR` or this process's user.
    pub fn author(mut self, name: impl Into<String>) -> Self {
        self.author = Some(name.into());
        self
    }

    /// The bearer token for a `veilql host` or a cluster. By default, `VEILQL_TOKEN`.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(Zeroizing::new(token.into()));
        self
    }

    /// Opens a database as a reader: with this [grant](crate::Database::grant), and the keyring's
    /// [identity](crate::Identity).
    pub fn grant(mut self, path: impl Into<PathBuf>) -> Self {
        self.grant = Some(path.into());
        self
    }

    /// The bearer token for the host that an [agreement](crate::joint) names. By default,
    /// `VEILQL_JOINT_TOKEN`. That host is another party's choice, so it never gets [`Self::token`].
    pub fn joint_token(mut self, token: impl Into<String>) -> Self {
        self.joint_token = Some(Zeroizing::new(token.into()));
        self
    }

    /// Adds a folder or a bucket in which an [agreement](crate::joint) that has no host finds its splits.
    /// By default they are those that its sources name.
    pub fn store(mut self, location: impl Into<PathBuf>) -> Self {
        self.stores.push(location.into());
        self
    }

    /// A PEM file of the authorities to trust for `grpc+tls://`. By default, `VEILQL_TLS_CA` or the
    /// system's.
    pub fn tls_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls_ca = Some(path.into());
        self
    }

    /// Allows [`Placement::Emulated`] on a `veilql host` or a cluster, **which can then read the
    /// keys** of every column that is queried.
    pub fn danger_trust_emulated(mut self) -> Self {
        self.danger_trust_emulated = true;
        self
    }

    /// Sends the token over `grpc://` beyond loopback, **where others can read it**.
    pub fn danger_plain_token(mut self) -> Self {
        self.danger_plain_token = true;
        self
    }

    /// The rules of a new database, such as `no OPE, no PLAIN`. They are in its first commit.
    pub fn policy(mut self, rules: impl Into<String>) -> Self {
        self.policy = Some(rules.into());
        self
    }

    /// Gives `confirm` the warnings that a write's DET or OPE tokens would give columns away, before
    /// the host gets those. If it returns `false` the write fails. It may block.
    ///
    /// By default the write goes on, and the warnings are among its [notices](crate::Output::notices).
    pub fn confirm_leaks(
        mut self,
        confirm: impl Fn(&[String]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.confirm = Some(Arc::new(confirm));
        self
    }

    /// Where the trusted stage runs: by default, in this process.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.placement = placement;
        self
    }

    /// Runs queries on the executors of the `veilql cluster scheduler` at `HOST:PORT` or
    /// `grpc+tls://HOST:PORT`, which must serve this database's store. The placement must be one of the enclaves.
    #[cfg(feature = "cluster")]
    pub fn cluster(mut self, scheduler: impl Into<String>) -> Self {
        let scheduler = scheduler.into();
        self.cluster = Some(Arc::new(move |credentials| {
            Ok(Arc::new(veilql_cluster::Ballista::at(&scheduler, credentials)?))
        }));
        self
    }

    /// A JSON file of the enclaves and platforms to accept under [`Placement::Sgx`]. By default,
    /// `VEILQL_SGX_POLICY`, or else this client's own image, on a patched platform that
    /// [`Database::accept_platform`](crate::Database::accept_platform) was given.
    pub fn sgx_policy(mut self, path: impl Into<PathBuf>) -> Self {
        self.sgx_policy = Some(path.into());
        self
    }

    /// The `.sgxs` image. By default, `VEILQL_ENCLAVE_IMAGE` or where `build-enclave` leaves it.
    pub fn enclave_image(mut self, path: impl Into<PathBuf>) -> Self {
        self.image = Some(path.into());
        self
    }

    /// The `veilql` program, which loads the image. By default it is looked for on `PATH`.
    pub fn enclave_runner(mut self, path: impl Into<PathBuf>) -> Self {
        self.runner = Some(path.into());
        self
    }

    /// How many parts a query or load is divided into. By default, one for each core.
    pub fn threads(mut self, threads: u32) -> Self {
        self.threads = Some(threads.max(1));
        self
    }

    /// For the gateway. Not part of the API.
    #[doc(hidden)]
    pub fn limits(mut self, limits: StatementLimits) -> Self {
        self.limits = Some(limits);
        self
    }

    /// The keyring file that these options select.
    pub fn keyring_path(&self) -> Result<PathBuf> {
        client_file(
            self.keyring.as_deref(),
            "VEILQL_KEYRING",
            ("XDG_CONFIG_HOME", ".config"),
            "keyring.json",
        )
    }

    /// The file of pins that these options select.
    pub fn state_path(&self) -> Result<PathBuf> {
        client_file(
            self.state.as_deref(),
            "VEILQL_STATE",
            ("XDG_STATE_HOME", ".local/state"),
            "state.json",
        )
    }

    /// The enclave image that these options select. It exists.
    pub fn enclave_image_path(&self) -> Result<PathBuf> {
        if let Some(path) = self.image.clone().or_else(|| variable("VEILQL_ENCLAVE_IMAGE")) {
            std::fs::metadata(&path).map_err(|error| {
                Error::file(&path, error).within("cannot read the enclave image")
            })?;
            return Ok(path);
        }
        let cache = variable("VEILQL_CACHE").or_else(|| user_folder(("XDG_CACHE_HOME", ".cache")));
        let built = cache
            .iter()
            .flat_map(|cache| ["enclave.sgxs", "enclave-quick.sgxs"].map(|name| cache.join(name)));
        built.into_iter().find(|path| path.exists()).ok_or_else(|| {
            let remedy = "build it with edp-runner/build-enclave, or set VEILQL_ENCLAVE_IMAGE";
            Error::new(ErrorKind::Unavailable, format!("there is no enclave image: {remedy}"))
        })
    }

    pub(crate) fn author_name(&self) -> String {
        let named = self.author.clone().or_else(|| std::env::var("VEILQL_AUTHOR").ok());
        named.filter(|name| !name.trim().is_empty()).unwrap_or_else(|| machine::USER.clone())
    }

    pub(crate) fn sgx_policy_path(&self) -> Option<PathBuf> {
        self.sgx_policy.clone().or_else(|| variable("VEILQL_SGX_POLICY"))
    }

    /// For a host or a cluster. Not part of the API.
    #[doc(hidden)]
    pub fn credentials(&self) -> Result<Credentials> {
        let read = |path: PathBuf| std::fs::read(&path).map_err(|error| Error::file(&path, error));
        let authorities = self.tls_ca.clone().or_else(|| variable("VEILQL_TLS_CA"));
        let token = self.token.as_deref().cloned().or_else(|| std::env::var("VEILQL_TOKEN").ok());
        Ok(Credentials {
            token,
            danger_plain_token: self.danger_plain_token,
            authorities: authorities.map(read).transpose()?,
        })
    }

    pub(crate) fn for_joint_host(&self) -> Result<Self> {
        let token =
            self.joint_token.as_deref().cloned().or(std::env::var("VEILQL_JOINT_TOKEN").ok());
        let none = || Error::invalid("the agreement's host needs a token: set VEILQL_JOINT_TOKEN");
        Ok(self.clone().token(token.ok_or_else(none)?))
    }

    /// With whatever a test has put in front of it.
    pub(crate) fn wrapped(&self, host: Arc<dyn Host>) -> Arc<dyn Host> {
        self.host_wrapper.as_ref().map_or(host.clone(), |wrap| wrap(host))
    }

    pub(crate) fn runner_path(&self) -> PathBuf {
        self.runner.clone().unwrap_or_else(|| "veilql".into())
    }

    pub(crate) fn thread_count(&self) -> u32 {
        let cores = || std::thread::available_parallelism().ok()?.get().try_into().ok();
        self.threads.or_else(cores).unwrap_or(1)
    }

    pub(crate) fn credential(&self) -> Credential {
        let command = || Some(variable("VEILQL_KEY_COMMAND")?.to_string_lossy().into_owned());
        let unset = |_| std::io::Error::other("set VEILQL_PASSPHRASE or VEILQL_KEY_COMMAND");
        let passphrase = move || {
            let recovery = |_| std::env::var("VEILQL_RECOVERY_KEY");
            std::env::var("VEILQL_PASSPHRASE").or_else(recovery).map_err(unset)
        };
        (self.credential.clone().or_else(|| command().map(Credential::Command)))
            .unwrap_or_else(|| Credential::Passphrase(Arc::new(passphrase)))
    }
}

/// For the project's own tests. No release has these.
#[cfg(feature = "test-hooks")]
impl Options {
    /// So that each query reads from the host, whatever `veilql.cache` says.
    pub fn without_cache(mut self) -> Self {
        self.never_caches = true;
        self
    }

    /// Lets a test play the cluster.
    pub fn own_cluster(mut self, cluster: Arc<dyn Cluster>) -> Self {
        self.cluster = Some(Arc::new(move |_| Ok(cluster.clone())));
        self
    }

    /// Lets a test trust a root certificate other than Intel's.
    pub fn danger_sgx_root(mut self, certificate: Vec<u8>) -> Self {
        self.sgx_root = Some(certificate);
        self
    }

    /// Lets a test have many splits with few rows.
    pub fn split_rows(mut self, rows: usize) -> Self {
        self.split_rows = Some(rows.max(1));
        self
    }

    /// Lets a test have a cluster read the manifest's parts for a table of more splits than this.
    pub fn listed_splits(mut self, splits: usize) -> Self {
        self.listed_splits = Some(splits);
        self
    }

    /// Lets a test watch and play the host.
    pub fn wrap_host(
        mut self,
        wrap: impl Fn(Arc<dyn Host>) -> Arc<dyn Host> + Send + Sync + 'static,
    ) -> Self {
        self.host_wrapper = Some(Arc::new(wrap));
        self
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Options");
        fields
            .field("keyring", &self.keyring)
            .field("state", &self.state)
            .field("placement", &self.placement);
        fields.finish_non_exhaustive()
    }
}

/// A path that names a folder means the usual file inside it.
fn client_file(
    chosen: Option<&Path>,
    name: &str,
    folder: (&str, &str),
    file: &str,
) -> Result<PathBuf> {
    match chosen.map(Path::to_owned).or_else(|| variable(name)) {
        Some(path) if path.is_dir() => Ok(path.join(file)),
        Some(path) => Ok(path),
        None => user_folder(folder)
            .map(|folder| folder.join(file))
            .ok_or_else(|| Error::invalid(format!("there is no home folder: set {name}"))),
    }
}

fn user_folder((name, under_home): (&str, &str)) -> Option<PathBuf> {
    Some(variable(name).or_else(|| Some(std::env::home_dir()?.join(under_home)))?.join("veilql"))
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Half of the enclave's heap, which `edp-runner/build-enclave` sets. The rest is for batches in
/// flight.
pub(crate) const ENCLAVE_MEMORY_MIB: u32 = 2048;
pub(crate) const ENCLAVE_MEMORY_BYTES: u64 = (ENCLAVE_MEMORY_MIB as u64) << 20;

impl Options {
    /// The default of `veilql.memory_limit`.
    pub(crate) fn usual_memory(&self) -> u64 {
        let in_enclave = (self.placement != Placement::Client).then_some(ENCLAVE_MEMORY_BYTES);
        let bounds = in_enclave.into_iter().chain(self.limits.map(|it| it.memory_bytes as u64));
        bounds.fold(*machine::MEMORY_BYTES / 2, u64::min) >> 20 << 20
    }
}
