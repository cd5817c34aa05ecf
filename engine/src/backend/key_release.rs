//! Checks an enclave's offer before a job's keys are sealed to it. A [`Recipient`] for an enclave
//! comes only of such a check, so no other code can send one keys.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::OnceCell;
use veilql_cryptoboxes::attestation::{Appraiser, Policy};
use veilql_cryptoboxes::handover::{OwnerKey, Principal, Recipient};
use veilql_cryptoboxes::random_id;
use veilql_edp_runner::{Isolation, measure};
use veilql_protocol::Id;
use veilql_protocol::stage::{Offer, Owner, TrustedStage};

use crate::error::OrError;
use crate::keyring::State;
use crate::{Attestation, Error, Options, Result, runtime};

/// Decides whether an enclave may have a job's keys.
pub(super) enum KeyRelease {
    Sgx(Appraiser),
    Emulated {
        /// The client's copy, which says what measurement to expect.
        image: PathBuf,
        measurement: OnceCell<[u8; 32]>,
    },
}

/// A stage that has asked for one job, and may have its keys.
pub(crate) struct Invitation<P = OwnerKey> {
    /// `None` if it is a server's enclave.
    pub stage: Option<Arc<dyn TrustedStage>>,
    pub recipient: Recipient<P>,
    pub nonce: Id,
    pub measurement: Option<[u8; 32]>,
    pub attestation: Option<Attestation>,
}

/// With the enclave that made it, if that is this process's own.
pub(super) type Offered = (Offer, Option<Arc<dyn TrustedStage>>);

impl KeyRelease {
    pub async fn new(options: &Options, isolation: Isolation, is_remote: bool) -> Result<Self> {
        Ok(match isolation {
            Isolation::Hardware => Self::Sgx(appraiser(options, is_remote).await?),
            Isolation::Emulated => Self::Emulated {
                image: options.enclave_image_path()?,
                measurement: OnceCell::new(),
            },
        })
    }

    /// Checks what `offer` gives for a fresh nonce.
    pub async fn invitation<P: Principal, F: Future<Output = Result<Offered>>>(
        &self,
        key: P,
        offer: impl FnOnce(Owner, Id) -> F,
    ) -> Result<Invitation<P>> {
        let nonce = random_id();
        // The image is measured while the enclave starts.
        let (_, offered) = futures::try_join!(self.own_measurement(), offer(key.owner(), nonce))?;
        self.check(offered, key, nonce, SystemTime::now()).await
    }

    /// Of the image that an emulator must run. A policy has SGX's.
    async fn own_measurement(&self) -> Result<[u8; 32]> {
        match self {
            Self::Sgx(_) => Ok([0; 32]),
            Self::Emulated { image, measurement } => {
                measurement.get_or_try_init(|| measured(image.clone())).await.copied()
            }
        }
    }

    pub async fn check<P: Principal>(
        &self,
        (offer, stage): Offered,
        key: P,
        nonce: Id,
        now: SystemTime,
    ) -> Result<Invitation<P>> {
        match self {
            Self::Sgx(appraiser) => {
                let (recipient, attested) =
                    Recipient::attested(&offer, key, nonce, appraiser, now).or_error()?;
                Ok(Invitation {
                    stage,
                    recipient,
                    nonce,
                    measurement: Some(attested.measurement),
                    attestation: Some(Attestation {
                        platform: hex::encode(attested.platform),
                        tcb_status: attested.tcb_status,
                        advisories: attested.advisories,
                        lvi_hardened: attested.lvi_hardened,
                    }),
                })
            }
            Self::Emulated { .. } => {
                let measurement = self.own_measurement().await?;
                Ok(Invitation {
                    stage,
                    nonce,
                    recipient: Recipient::danger_emulated(&offer, key, nonce, &measurement)
                        .or_error()?,
                    measurement: Some(measurement),
                    attestation: None,
                })
            }
        }
    }
}

async fn appraiser(options: &Options, is_remote: bool) -> Result<Appraiser> {
    let mut policy = match options.sgx_policy_path() {
        Some(path) => {
            let json = std::fs::read(&path).map_err(|error| Error::file(&path, error))?;
            Policy::parse(&json).or_error().map_err(|error| error.within(path.display()))?
        }
        None => Policy::default(),
    };
    if !policy.names_images() {
        policy = policy.with_image(measured(options.enclave_image_path()?).await?);
    }
    policy = match is_remote {
        true => policy.with_accepted(State::at(options.state_path()?).platforms()?),
        false => policy.for_this_machine(),
    };
    Ok(match options.sgx_root.clone() {
        #[cfg(feature = "test-hooks")]
        Some(root) => Appraiser::danger_with_root(policy, root),
        _ => Appraiser::new(policy),
    })
}

async fn measured(image: PathBuf) -> Result<[u8; 32]> {
    runtime::blocking(move || measure(&image).map_err(|error| Error::file(&image, error))).await
}
