use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use veilql::{Database, Options, Placement};

use crate::failure::Failure;
use crate::terminal::{ask, say};
use crate::upkeep;

/// SQL over encrypted tables on machines that you do not trust
#[derive(Parser)]
#[command(name = "veilql", version, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

const AFTER_HELP: &str = "\
The passphrase is asked for, or taken from VEILQL_KEY_COMMAND's output or VEILQL_PASSPHRASE.
A host's token is in VEILQL_TOKEN.

Exit status: 0 success, 1 error, 2 usage, 3 integrity failure, 4 a conflict that is safe to retry.";

#[derive(Subcommand)]
pub enum Command {
    /// Encrypt a sample table, query it, tamper with it, and see the refusal
    Demo(Stage),
    /// Make an empty database, and add its key to your keyring
    Init(Init),
    /// Load files into a table, creating it if need be
    Load(crate::load::Load),
    /// Start the SQL shell, or run statements up to the first error
    Sql(crate::sql::Sql),
    /// Show a table's first rows as the host sees them, beside the plaintext
    Inspect(crate::leakage::Inspect),
    /// Propose protections for some files and queries, and attack them
    Advise(crate::leakage::Advise),
    /// Read and authenticate everything that the database holds
    Verify(Target),
    /// List the commits
    History(upkeep::History),
    /// Merge small splits
    Compact(upkeep::Compact),
    /// Delete old snapshots, and what dead writers left
    Vacuum(upkeep::Vacuum),
    /// Rotate keys, add or remove ways to open the keyring, and recover a lost one
    #[command(subcommand)]
    Keys(crate::keys::KeysCommand),
    /// Print the newest commit's pin, or compare another machine's
    Pin(upkeep::Pin),
    /// Say which of your databases a new address holds
    Accept(upkeep::Accept),
    /// Accept a backup that you have put back in the store
    Restore(upkeep::Restore),
    /// Serve a store to clients, and compute on its ciphertext. This side has no keys
    Host(crate::host::Server),
    /// Run a node of a cluster, on Apache DataFusion Ballista. This side has no keys
    #[cfg(feature = "cluster")]
    #[command(subcommand)]
    Cluster(crate::cluster::Node),
    /// Serve a database to Flight SQL clients, such as ADBC and JDBC. This side has the keys
    Serve(crate::gateway::Server),
    /// Check a gateway's audit log, and print its entries as lines of JSON
    Audit(crate::gateway::Audit),
    /// Measure what encryption costs on a workload derived from TPC-DS, checking every answer
    Tpcds(veilql_tpcds::Benchmark),
    /// Say whether this machine can run an SGX enclave, and what it lacks
    Doctor,
    /// Measure an enclave image, or accept an SGX machine
    #[command(subcommand)]
    Enclave(crate::enclave::EnclaveCommand),
    /// Print a script that lets your shell complete this command
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Target {
    /// A folder, s3://BUCKET/PREFIX, or a host's grpc:// or grpc+tls:// address
    #[arg(value_name = "DB")]
    pub database: PathBuf,
    /// Your keys [default: VEILQL_KEYRING, or ~/.config/veilql/keyring.json]
    #[arg(long, value_name = "FILE")]
    keyring: Option<PathBuf>,
    /// Your rollback pins [default: VEILQL_STATE, or ~/.local/state/veilql/state.json]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// The authorities to trust for grpc+tls://, in PEM [default: VEILQL_TLS_CA, or the system's]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Send VEILQL_TOKEN over grpc:// beyond loopback, where others can read it
    #[arg(long)]
    danger_plain_token: bool,
}

#[derive(Args)]
pub struct Init {
    #[command(flatten)]
    pub target: Target,
    /// Rules for every client, such as 'no OPE, no PLAIN' or 'always strict'
    #[arg(long, value_name = "RULES", value_parser = policy)]
    pub policy: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Consent {
    /// At a terminal, do not ask before storing tokens that give a column away
    #[arg(short, long)]
    yes: bool,
}

/// A stage that may be on a host.
#[derive(Args)]
pub struct HostedStage {
    #[command(flatten)]
    stage: Stage,
    /// Send keys to an emulated enclave on a host or a cluster, which can then read them
    #[arg(long)]
    danger_trust_emulated: bool,
    /// Run queries on the executors of the scheduler at HOST:PORT; takes --enclave
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "ADDR")]
    cluster: Option<String>,
}

#[derive(Args)]
pub struct Stage {
    /// Where the trusted stage runs
    #[arg(long, value_enum, default_value = "client")]
    pub enclave: Enclave,
    /// The image [default: VEILQL_ENCLAVE_IMAGE, or where edp-runner/build-enclave leaves it]
    #[arg(long, value_name = "FILE")]
    enclave_image: Option<PathBuf>,
    /// The enclaves and platforms to accept, in JSON [default: VEILQL_SGX_POLICY, or this image on
    /// a patched platform that you have accepted]
    #[arg(long, value_name = "FILE")]
    sgx_policy: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Enclave {
    /// In this process
    Client,
    /// In an attested SGX enclave
    Sgx,
    /// In the enclave image, under an emulator that protects nothing
    Emulated,
}

impl Target {
    /// With `confirm`, a typed passphrase is asked for twice.
    pub fn options(&self, confirm: bool) -> Options {
        let mut options = Options::new();
        if let Some(keyring) = &self.keyring {
            options = options.keyring(keyring);
        }
        if let Some(state) = &self.state {
            options = options.state(state);
        }
        options = self.tls_ca.iter().fold(options, Options::tls_ca);
        if self.danger_plain_token {
            options = options.danger_plain_token();
        }
        let is_given = ["VEILQL_PASSPHRASE", "VEILQL_RECOVERY_KEY"]
            .iter()
            .any(|it| std::env::var_os(it).is_some())
            || std::env::var_os("VEILQL_KEY_COMMAND").is_some_and(|command| !command.is_empty());
        if !is_given && io::stderr().is_terminal() {
            options = options.passphrase_from(move || prompt("Passphrase: ", confirm));
        }
        options
    }

    pub async fn open(&self) -> Result<Database, Failure> {
        self.open_with(&self.options(false)).await
    }

    pub async fn open_with(&self, options: &Options) -> Result<Database, Failure> {
        Ok(announced(Database::open(&self.database, options).await?))
    }
}

/// Says so if the database was opened with no pin.
pub fn announced(database: Database) -> Database {
    if database.trusted_on_first_use() {
        say!(
            "warning: no pin for this database yet, so its present state is trusted; a rollback is caught from now on"
        );
    }
    database
}

impl Consent {
    /// Shows the warnings of a write's attacks, and says whether it is to go on.
    pub fn to_leaks(self, warnings: &[String]) -> bool {
        warnings.iter().for_each(|warning| say!("{warning}"));
        self.yes || ask("Send these tokens to the host?").unwrap_or(true)
    }
}

impl Stage {
    pub fn apply(&self, mut options: Options) -> Result<Options, Failure> {
        if let Some(image) = &self.enclave_image {
            options = options.enclave_image(image);
        }
        if self.sgx_policy.is_some() && self.enclave != Enclave::Sgx {
            return Err(Failure::other("--sgx-policy applies only with --enclave sgx"));
        }
        options = self.sgx_policy.iter().fold(options, Options::sgx_policy);
        let placement = match self.enclave {
            Enclave::Client => return Ok(options),
            Enclave::Sgx => Placement::Sgx,
            Enclave::Emulated => {
                say!("warning: the enclave is emulated, which protects nothing");
                Placement::Emulated
            }
        };
        Ok(options.placement(placement).enclave_runner(std::env::current_exe()?))
    }
}

impl HostedStage {
    pub fn apply(&self, options: Options) -> Result<Options, Failure> {
        let options = self.stage.apply(options)?;
        #[cfg(feature = "cluster")]
        let options = self.cluster.iter().fold(options, Options::cluster);
        Ok(if self.danger_trust_emulated { options.danger_trust_emulated() } else { options })
    }
}

pub fn prompt(question: &str, confirm: bool) -> io::Result<String> {
    let passphrase = rpassword::prompt_password(question)?;
    if confirm && rpassword::prompt_password("Again: ")? != passphrase {
        return Err(io::Error::other("the two differ"));
    }
    Ok(passphrase)
}

pub fn policy(rules: &str) -> veilql::Result<String> {
    veilql::command::check_policy(rules).map(|()| rules.to_owned())
}
