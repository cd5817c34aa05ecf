//! The client's handle on the trusted stage, wherever it runs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::OnceCell;
use veilql_cryptoboxes::attestation::{Appraiser, Policy};
use veilql_cryptoboxes::handover::{OwnerKey, Recipient};
use veilql_cryptoboxes::random_id;
use veilql_edp_runner::{Isolation, Keeper, measure};
use veilql_enclave_ops::Stage;
use veilql_protocol::Id;
use veilql_protocol::stage::{Offer, Owner, TrustedStage};
use veilql_remote::RemoteHost;

use crate::client::State;
use crate::cluster::ClusterHandle;
use crate::error::OrError;
use crate::location::Location;
use crate::{Attestation, Error, Options, Placement, Result, runtime};

pub(crate) enum StageHandle {
    Alone(LoneStage),
    Cluster(Box<ClusterHandle>),
}

/// A stage that runs the whole of each job.
pub(crate) enum LoneStage {
    /// With a key of its own, so that it outlasts a rotation.
    Client(Arc<Stage>, Box<OwnerKey>),
    Enclave(Site, Box<Judge>),
}

pub(crate) enum Site {
    Here(Box<Keeper>),
    Server(Arc<RemoteHost>),
}

/// Decides whether an enclave may have a job's keys.
pub(crate) enum Judge {
    Sgx(Appraiser),
    Emulated {
        /// The client's copy, which says what measurement to expect.
        image: PathBuf,
        measurement: OnceCell<[u8; 32]>,
    },
}

/// A stage that has asked for one job, and may have its keys.
pub(crate) struct Invitation {
    /// `None` if it is a server's enclave.
    pub stage: Option<Arc<dyn TrustedStage>>,
    pub recipient: Recipient,
    pub measurement: Option<[u8; 32]>,
    pub attestation: Option<Attestation>,
}

/// With the enclave that made it, if that is this process's own.
type Offered = (Offer, Option<Arc<dyn TrustedStage>>);

impl StageHandle {
    pub async fn new(location: &Location, options: &Options) -> Result<Self> {
        let cluster = options.cluster.as_ref().map(|connect| connect().or_error()).transpose()?;
        let is_remote = is_remote(location, options);
        let isolation = match options.placement {
            Placement::Client if cluster.is_some() => {
                return Err(Error::invalid(
                    "a cluster runs the trusted stage in its executors' enclaves: choose --enclave sgx or emulated",
                ));
            }
            Placement::Client => {
                let key = Box::new(OwnerKey::generate());
                let stage = Arc::new(Stage::locked_to(key.owner()));
                return Ok(Self::Alone(LoneStage::Client(stage, key)));
            }
            Placement::Emulated if is_remote && !options.danger_trust_emulated => {
                return Err(Error::invalid(
                    "an emulated enclave would show the host your keys: that takes --danger-trust-emulated",
                ));
            }
            Placement::Emulated => Isolation::Emulated,
            Placement::Sgx => Isolation::Hardware,
        };
        let judge = Judge::new(options, isolation, is_remote);
        Ok(match cluster {
            Some(cluster) => Self::Cluster(Box::new(ClusterHandle::new(cluster, judge.await?))),
            None => Self::Alone(LoneStage::Enclave(
                Site::new(location, options, isolation)?,
                Box::new(judge.await?),
            )),
        })
    }
}

/// Whether an enclave would be on a host's machine.
fn is_remote(location: &Location, options: &Options) -> bool {
    options.cluster.is_some() || matches!(location, Location::Server(_))
}

/// Whether a host could read the keys of a job, and so forge its answer.
pub(crate) fn shows_keys_to_host(location: &Location, options: &Options) -> bool {
    match options.placement {
        Placement::Client => false,
        Placement::Sgx => options.sgx_root.is_some(),
        Placement::Emulated => is_remote(location, options),
    }
}

impl LoneStage {
    /// `key` is the database's.
    pub async fn invitation(&self, key: impl FnOnce() -> OwnerKey) -> Result<Invitation> {
        match self {
            Self::Client(stage, own) => Ok(Invitation {
                stage: Some(stage.clone()),
                recipient: Recipient::in_process(stage.inbox(), OwnerKey::clone(own)).or_error()?,
                measurement: None,
                attestation: None,
            }),
            Self::Enclave(site, judge) => {
                judge.invitation(key(), |owner, nonce| site.offer(owner, nonce)).await
            }
        }
    }
}

impl Judge {
    async fn new(options: &Options, isolation: Isolation, is_remote: bool) -> Result<Self> {
        Ok(match isolation {
            Isolation::Hardware => Self::Sgx(appraiser(options, is_remote).await?),
            Isolation::Emulated => Self::Emulated {
                image: options.enclave_image_path()?,
                measurement: OnceCell::new(),
            },
        })
    }

    /// Judges what `offer` gives for a fresh nonce.
    pub async fn invitation<F: Future<Output = Result<Offered>>>(
        &self,
        key: OwnerKey,
        offer: impl FnOnce(Owner, Id) -> F,
    ) -> Result<Invitation> {
        let nonce = random_id();
        let offered = offer(key.owner(), nonce);
        match self {
            Self::Sgx(appraiser) => {
                let (offer, stage) = offered.await?;
                let (recipient, attested) =
                    Recipient::attested(&offer, key, nonce, appraiser, SystemTime::now())
                        .or_error()?;
                Ok(Invitation {
                    stage,
                    recipient,
                    measurement: Some(attested.measurement),
                    attestation: Some(Attestation {
                        platform: hex::encode(attested.platform),
                        tcb_status: attested.tcb_status,
                        advisories: attested.advisories,
                        lvi_hardened: attested.lvi_hardened,
                    }),
                })
            }
            Self::Emulated { image, measurement } => {
                let measurement = measurement.get_or_try_init(|| measured(image.clone()));
                let (&measurement, (offer, stage)) = futures::try_join!(measurement, offered)?;
                Ok(Invitation {
                    stage,
                    recipient: Recipient::danger_emulated(&offer, key, nonce, &measurement)
                        .or_error()?,
                    measurement: Some(measurement),
                    attestation: None,
                })
            }
        }
    }
}

impl Site {
    fn new(location: &Location, options: &Options, isolation: Isolation) -> Result<Self> {
        if let Location::Server(server) = location {
            return Ok(Self::Server(server.clone()));
        }
        let (runner, image) = (options.runner_path(), options.enclave_image_path()?);
        let keeper = Keeper::new(runner, image, options.thread_count(), isolation).or_error()?;
        Ok(Self::Here(Box::new(keeper)))
    }

    async fn offer(&self, owner: Owner, nonce: Id) -> Result<Offered> {
        Ok(match self {
            Self::Here(keeper) => {
                let (offer, enclave) = keeper.offer(owner, nonce).await.or_error()?;
                (offer, Some(enclave as _))
            }
            Self::Server(server) => (server.offer(owner, nonce).await.or_error()?, None),
        })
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
        Some(root) => Appraiser::danger_with_root(policy, root),
        None => Appraiser::new(policy),
    })
}

async fn measured(image: PathBuf) -> Result<[u8; 32]> {
    runtime::blocking(move || measure(&image).map_err(|error| Error::file(&image, error))).await
}
