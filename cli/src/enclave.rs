//! `veilql enclave` and `veilql doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Subcommand;
use veilql::{Database, Options};
use veilql_edp_runner::measure;

use crate::failure::Failure;
use crate::terminal::say;

#[derive(Subcommand)]
pub enum EnclaveCommand {
    /// Print an image's measurement, MRENCLAVE, as a quote and a policy give it
    Measure {
        /// [default: VEILQL_ENCLAVE_IMAGE, or where edp-runner/build-enclave leaves it]
        image: Option<PathBuf>,
    },
    /// Let enclaves on an SGX machine have your keys. Have its operator confirm the PPID first
    Accept {
        /// The machine's id, as a refused quote gives it
        ppid: String,
        /// [default: VEILQL_STATE, or ~/.local/state/veilql/state.json]
        #[arg(long, value_name = "FILE")]
        state: Option<PathBuf>,
    },
    /// Run an image for a parent on standard input
    #[cfg(feature = "enclave")]
    #[command(hide = true)]
    Run {
        image: PathBuf,
        #[arg(long)]
        threads: usize,
        #[arg(long)]
        hardware: bool,
    },
}

impl EnclaveCommand {
    pub fn run(self) -> Result<(), Failure> {
        match self {
            Self::Measure { image } => {
                let image = image.iter().fold(Options::new(), Options::enclave_image);
                let image = image.enclave_image_path()?;
                let measurement = measure(&image).map_err(|error| Failure::file(&image, error))?;
                Ok(writeln!(io::stdout(), "{}", hex::encode(measurement))?)
            }
            Self::Accept { ppid, state } => {
                Database::accept_platform(
                    &state.iter().fold(Options::new(), Options::state),
                    &ppid,
                )?;
                say!("accepted platform {ppid}");
                Ok(())
            }
            #[cfg(feature = "enclave")]
            Self::Run { image, threads, hardware } => {
                use veilql_edp_runner::Isolation;
                let isolation = if hardware { Isolation::Hardware } else { Isolation::Emulated };
                veilql_edp_runner::run(&image, threads, isolation).map_err(Failure::other)
            }
        }
    }
}

/// Lists all that an attested enclave needs, and fails if any of it is missing.
#[cfg(feature = "enclave")]
pub async fn doctor() -> Result<(), Failure> {
    use veilql_edp_runner::{Aesm, Pccs, platform};
    let image = Options::new().enclave_image_path();
    let collateral = async { Pccs::from_environment()?.check().await };
    let of_machine = [
        ("instructions", platform::instructions()),
        ("processor", platform::processor()),
        ("driver", platform::driver()),
        ("quotes", Aesm::from_environment().check().await),
        ("collateral", collateral.await),
    ];
    let image = image.map(|path| path.display().to_string()).map_err(|error| error.to_string());
    let findings = of_machine.map(|(name, found)| (name, found.map_err(|fault| fault.message)));

    let mut ready = true;
    for (name, finding) in findings.into_iter().chain([("image", image)]) {
        ready &= finding.is_ok();
        let verdict = if finding.is_ok() { "ok" } else { "missing" };
        let (Ok(detail) | Err(detail)) = finding;
        writeln!(io::stdout(), "{verdict:8}{name:14}{detail}")?;
    }
    if !ready {
        return Err(Failure::other(
            "this machine cannot run an SGX enclave yet; as a client it needs none",
        ));
    }
    say!("nothing is missing: try `veilql demo --enclave sgx`");
    Ok(())
}
