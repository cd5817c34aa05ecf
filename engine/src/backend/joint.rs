//! The enclave that an agreement names: on a `veilql host`, or on this machine over the sources' stores.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;
use veilql_cryptoboxes::joint::Party;
use veilql_edp_runner::Isolation;
use veilql_host::LocalHost;
use veilql_protocol::agreement::{Agreement, EnclaveKind};
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::host::{Host, HostPlan};
use veilql_protocol::stage::{Offer, Owner, TrustedStage};
use veilql_protocol::{Id, lock};

use super::Location;
use super::key_release::{Invitation, KeyRelease};
use super::single_host::Site;
use crate::error::OrError;
use crate::{Error, Options, Result};

pub(crate) struct JointEnclave {
    site: Site,
    key_release: KeyRelease,
}

impl JointEnclave {
    pub async fn of(agreement: &Agreement, options: &Options) -> Result<Self> {
        let isolation = match agreement.enclave {
            EnclaveKind::Sgx => Isolation::Hardware,
            EnclaveKind::Emulated => Isolation::Emulated,
        };
        let site = match &agreement.host {
            None => Site::here(options, isolation)?,
            Some(host) => match Location::parse(host.as_ref(), &options.for_joint_host()?).await? {
                Location::Server(server) => Site::Server(server),
                _ => {
                    return Err(Error::invalid(
                        "a host's address starts with grpc:// or grpc+tls://",
                    ));
                }
            },
        };
        let key_release = KeyRelease::new(options, isolation, agreement.host.is_some()).await?;
        Ok(Self { site, key_release })
    }

    pub async fn invitation(&self, party: Party) -> Result<Invitation<Party>> {
        self.key_release.invitation(party, |owner, nonce| self.site.offer(owner, nonce)).await
    }

    /// What serves the sources' splits to the enclave.
    pub async fn host(&self, agreement: &Agreement, options: &Options) -> Result<Arc<dyn Host>> {
        let host: Arc<dyn Host> = match &self.site {
            Site::Server(server) => server.clone(),
            Site::Here(_) => {
                let named = agreement.sources.iter().map(|source| PathBuf::from(&source.store));
                let given = options.stores.clone();
                let mut stores = Vec::new();
                for store in if given.is_empty() { named.collect() } else { given } {
                    let opened = Location::parse(&store, options).await?.store(false);
                    stores.push(opened.map_err(|error| {
                        error.with_remedy("give option `store` for each source's folder or bucket")
                    })?);
                }
                Arc::new(LocalHost::new(stores.remove(0).with_others(stores), None).or_error()?)
            }
        };
        Ok(options.wrapped(host))
    }
}

/// Gives the one frame that a run ends with.
pub(crate) async fn send_run(
    host: &dyn Host,
    stage: Option<Arc<dyn TrustedStage>>,
    sealed: Vec<u8>,
) -> Result<Bytes> {
    let nothing = HostPlan { inputs: Vec::new(), tables: Vec::new(), partitions: 1 };
    let (nothing, frames) = (to_cbor(&nothing).or_error()?, Arc::new(Mutex::new(Vec::new())));
    host.execute(nothing.into(), sealed.into(), stage, frames.clone()).await.or_error()?;
    lock(&frames).pop().ok_or_else(|| Error::integrity("the host returned no output"))
}

/// Checks an offer that an SGX enclave made to someone else, as of the time `then`. Gives its measurement.
pub(crate) async fn check_past_offer(
    (offer, nonce, then): (Offer, Id, SystemTime),
    owner: Owner,
    options: &Options,
) -> Result<[u8; 32]> {
    let key_release = KeyRelease::new(options, Isolation::Hardware, true).await?;
    let checked = key_release.check((offer, None), owner, nonce, then).await?;
    Ok(checked.measurement.unwrap_or_default())
}
