//! Runs a query as one job on one host, with the trusted stage in the client or in an enclave.

use std::sync::Arc;

use async_trait::async_trait;
use veilql_cryptoboxes::handover::{OwnerKey, Recipient};
use veilql_edp_runner::{Isolation, Supervisor};
use veilql_enclave_ops::JobRunner;
use veilql_planner::{Assembled, Placed};
use veilql_protocol::Id;
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::host::Executed;
use veilql_protocol::stage::Owner;
use veilql_remote::RemoteHost;
use zeroize::Zeroizing;

use super::key_release::{Invitation, KeyRelease, Offered};
use super::verifier::{Verified, Verifier};
use super::{Backend, Location, Request};
use crate::error::OrError;
use crate::{Options, Receipt, Result};

pub(super) enum SingleHost {
    /// With a key of its own, so that it outlasts a rotation.
    Client(Arc<JobRunner>, Box<OwnerKey>),
    Enclave(Site, Box<KeyRelease>),
}

pub(super) enum Site {
    Here(Box<Supervisor>),
    Server(Arc<RemoteHost>),
}

#[async_trait]
impl Backend for SingleHost {
    fn shuffles(&self) -> bool {
        false
    }

    async fn run(
        &self,
        request: &Request<'_>,
        _: Placed,
        Assembled { job, host, due, .. }: Assembled,
        receipt: Receipt,
    ) -> Result<(Verified, Receipt)> {
        let verifier = Verifier::new(&job, due);
        let Invitation { stage, recipient, measurement, attestation, .. } =
            self.invitation(request).await?;
        let job = recipient.seal(&Zeroizing::new(to_cbor(&job).or_error()?)).or_error()?;
        let (plan, output) =
            (to_cbor(&host).or_error()?, Arc::new(verifier.output(request.held_bytes)));
        let executed = request.host.execute(plan.into(), job.into(), stage, output.clone()).await;
        let Executed { bytes_fetched } = output.failure().and(executed.or_error())?;
        let verified = verifier.verify(&output)?;
        let receipt = Receipt {
            measurement: measurement.map(hex::encode),
            attestation,
            bytes_to_client: bytes_fetched.unwrap_or(match self {
                Self::Client(..) => verified.account.bytes_in,
                Self::Enclave(..) => output.bytes(),
            }),
            ..receipt.counting(&verified.account)
        };
        Ok((verified, receipt))
    }

    async fn explain(
        &self,
        request: &Request<'_>,
        _: Placed,
        whole: Assembled,
    ) -> Result<(&'static str, String)> {
        let never_run = Arc::new(JobRunner::locked_to(request.owner_key().owner()));
        Ok(("host_physical_plan", veilql_host::explain(whole.host, never_run).await.or_error()?))
    }
}

impl SingleHost {
    pub fn in_client() -> Self {
        let key = Box::new(OwnerKey::generate());
        Self::Client(Arc::new(JobRunner::locked_to(key.owner())), key)
    }

    async fn invitation(&self, request: &Request<'_>) -> Result<Invitation> {
        match self {
            Self::Client(stage, own) => Ok(Invitation {
                stage: Some(stage.clone()),
                recipient: Recipient::in_process(stage.inbox(), OwnerKey::clone(own)).or_error()?,
                nonce: Id([0; 16]),
                measurement: None,
                attestation: None,
            }),
            Self::Enclave(site, key_release) => {
                key_release
                    .invitation(request.owner_key(), |owner, nonce| site.offer(owner, nonce))
                    .await
            }
        }
    }
}

impl Site {
    pub fn new(location: &Location, options: &Options, isolation: Isolation) -> Result<Self> {
        if let Location::Server(server) = location {
            return Ok(Self::Server(server.clone()));
        }
        Self::here(options, isolation)
    }

    pub fn here(options: &Options, isolation: Isolation) -> Result<Self> {
        let (runner, image) = (options.runner_path(), options.enclave_image_path()?);
        let supervisor =
            Supervisor::new(runner, image, options.thread_count(), isolation).or_error()?;
        Ok(Self::Here(Box::new(supervisor)))
    }

    pub async fn offer(&self, owner: Owner, nonce: Id) -> Result<Offered> {
        Ok(match self {
            Self::Here(supervisor) => {
                let (offer, enclave) = supervisor.offer(owner, nonce).await.or_error()?;
                (offer, Some(enclave as _))
            }
            Self::Server(server) => (server.offer(owner, nonce).await.or_error()?, None),
        })
    }
}
