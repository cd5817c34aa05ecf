//! The flags that several commands share: the database, its keys, and the trusted stage.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::OnceLock;

use clap::{Args, ValueEnum};
use veilql::{Database, Identity, Options, Placement};
use zeroize::Zeroizing;

use crate::failure::Failure;
use crate::terminal::{ask, say};

#[derive(Args)]
pub struct Target {
    /// A folder, s3://BUCKET/PREFIX, or a host's grpc:// or grpc+tls:// address
    #[arg(value_name = "DB")]
    pub database: PathBuf,
    #[command(flatten)]
    files: KeyFiles,
    /// Open it as a reader, with this file from its owner and your identity
    #[arg(long, value_name = "FILE")]
    grant: Option<PathBuf>,
    /// Whom the history names for your commits [default: VEILQL_AUTHOR, or your user name]
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
    #[command(flatten)]
    reach: Reach,
}

#[derive(Args)]
pub struct KeyFiles {
    /// Your keys [default: VEILQL_KEYRING, or ~/.config/veilql/keyring.json]
    #[arg(long, value_name = "FILE")]
    keyring: Option<PathBuf>,
    /// Your rollback pins [default: VEILQL_STATE, or ~/.local/state/veilql/state.json]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
}

/// How a server is reached.
#[derive(Args)]
pub struct Reach {
    /// The authorities to trust for grpc+tls://, in PEM [default: VEILQL_TLS_CA, or the system's]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Send a token over grpc:// beyond loopback, where others can read it
    #[arg(long)]
    danger_plain_token: bool,
}

/// Which enclaves are accepted, where an agreement says what kind it has.
#[derive(Args)]
pub struct Acceptance {
    #[command(flatten)]
    expected: ExpectedEnclave,
    /// Accept an emulated enclave, which protects nothing and proves nothing
    #[arg(long)]
    danger_trust_emulated: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Consent {
    /// At a terminal, do not ask before storing tokens that give a column away
    #[arg(short, long)]
    yes: bool,
}

/// A stage that may be on a host.
#[derive(Args)]
pub struct HostedStageFlags {
    #[command(flatten)]
    stage: StageFlags,
    /// Send keys to an emulated enclave on a host or a cluster, which can then read them
    #[arg(long)]
    danger_trust_emulated: bool,
    /// Run queries on the executors of the scheduler at [grpc+tls://]HOST:PORT; takes --enclave
    #[cfg(feature = "cluster")]
    #[arg(long, value_name = "ADDR")]
    cluster: Option<String>,
}

#[derive(Args)]
pub struct StageFlags {
    /// Where the trusted stage runs
    #[arg(long, value_enum, default_value = "client")]
    pub enclave: Enclave,
    #[command(flatten)]
    expected: ExpectedEnclave,
}

#[derive(Args)]
struct ExpectedEnclave {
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

impl Reach {
    pub fn apply(&self, options: Options) -> Options {
        let options = self.tls_ca.iter().fold(options, Options::tls_ca);
        if self.danger_plain_token { options.danger_plain_token() } else { options }
    }
}

impl KeyFiles {
    /// With `confirm`, a typed passphrase is asked for twice.
    pub fn options(&self, confirm: bool) -> Options {
        let mut options = self.keyring.iter().fold(Options::new(), Options::keyring);
        options = self.state.iter().fold(options, Options::state);
        let is_given = ["VEILQL_PASSPHRASE", "VEILQL_RECOVERY_KEY"]
            .iter()
            .any(|it| std::env::var_os(it).is_some())
            || std::env::var_os("VEILQL_KEY_COMMAND").is_some_and(|command| !command.is_empty());
        if !is_given && io::stderr().is_terminal() {
            // A database and an identity are opened with one answer.
            let typed = OnceLock::<Zeroizing<String>>::new();
            options = options.passphrase_from(move || match typed.get() {
                Some(passphrase) => Ok(String::clone(passphrase)),
                None => {
                    prompt("Passphrase: ", confirm).inspect(|it| _ = typed.set(it.clone().into()))
                }
            });
        }
        options
    }
}

impl Target {
    /// With `confirm`, a typed passphrase is asked for twice.
    pub fn options(&self, confirm: bool) -> Options {
        let options = self.author.iter().fold(self.files.options(confirm), Options::author);
        self.reach.apply(self.grant.iter().fold(options, Options::grant))
    }

    pub async fn open_with_identity(
        &self,
        options: &Options,
    ) -> Result<(Database, Identity), Failure> {
        Ok((self.open_with(options).await?, Identity::open(options).await?))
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

impl ExpectedEnclave {
    fn apply(&self, options: Options) -> Options {
        let options = self.enclave_image.iter().fold(options, Options::enclave_image);
        self.sgx_policy.iter().fold(options, Options::sgx_policy)
    }
}

impl Acceptance {
    pub fn apply(&self, options: Options) -> Result<Options, Failure> {
        let options = self.expected.apply(options).enclave_runner(enclave_runner()?);
        Ok(if self.danger_trust_emulated { options.danger_trust_emulated() } else { options })
    }
}

impl StageFlags {
    pub fn apply(&self, options: Options) -> Result<Options, Failure> {
        if self.expected.sgx_policy.is_some() && self.enclave != Enclave::Sgx {
            return Err(Failure::other("--sgx-policy applies only with --enclave sgx"));
        }
        let options = self.expected.apply(options);
        let placement = match self.enclave {
            Enclave::Client => return Ok(options),
            Enclave::Sgx => Placement::Sgx,
            Enclave::Emulated => {
                say!("warning: the enclave is emulated, which protects nothing");
                Placement::Emulated
            }
        };
        Ok(options.placement(placement).enclave_runner(enclave_runner()?))
    }
}

impl HostedStageFlags {
    pub fn apply(&self, options: Options) -> Result<Options, Failure> {
        let options = self.stage.apply(options)?;
        #[cfg(feature = "cluster")]
        let options = self.cluster.iter().fold(options, Options::cluster);
        Ok(if self.danger_trust_emulated { options.danger_trust_emulated() } else { options })
    }
}

/// Without the loader, this program can still use an enclave that a host runs.
pub fn enclave_runner() -> io::Result<PathBuf> {
    if cfg!(feature = "enclave") { std::env::current_exe() } else { Ok(PathBuf::new()) }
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
