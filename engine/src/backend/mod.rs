//! Runs a placed plan, on one host or on a cluster, and gives only what has been verified.

mod cluster;
mod joint;
mod key_release;
mod location;
mod single_host;
mod subqueries;
mod verifier;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use veilql_cryptoboxes::MasterKey;
use veilql_cryptoboxes::handover::OwnerKey;
use veilql_edp_runner::Isolation;
use veilql_enclave_ops::job::{Distance, Settings};
use veilql_planner::{Assembled, Placed};
use veilql_protocol::host::Host;
use veilql_protocol::manifest::Manifest;

pub(crate) use cluster::Shuffle;
pub(crate) use joint::{JointEnclave, check_past_offer, send_run};
pub(crate) use key_release::Invitation;
pub(crate) use location::{Location, OwnFiles};
pub(crate) use verifier::Verified;

use crate::error::OrError;
use crate::{Error, Options, Placement, Receipt, Result};
use cluster::OnCluster;
use key_release::KeyRelease;
use single_host::SingleHost;

/// Where a query runs. `whole` is `placed` as one job, which the caller has authorised: a backend may
/// run parts of it apart, but reads nothing beyond it.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Whether rows pass between machines, which loses their order and shows the host their amounts.
    fn shuffles(&self) -> bool;

    /// Adds what was done to `receipt`.
    async fn run(
        &self,
        request: &Request<'_>,
        placed: Placed,
        whole: Assembled,
        receipt: Receipt,
    ) -> Result<(Verified, Receipt)>;

    /// A row for EXPLAIN, with the untrusted side's plan. No job is sent.
    async fn explain(
        &self,
        request: &Request<'_>,
        placed: Placed,
        whole: Assembled,
    ) -> Result<(&'static str, String)>;
}

/// What one query's jobs are made from.
pub(crate) struct Request<'a> {
    pub host: &'a dyn Host,
    pub state: &'a SessionState,
    pub manifest: &'a Manifest,
    pub master: &'a MasterKey,
    pub settings: Settings,
    pub shuffle: Shuffle,
    /// A larger result is set aside in a file.
    pub held_bytes: u64,
}

impl Request<'_> {
    pub async fn assemble(&self, placed: &Placed) -> Result<Assembled> {
        placed.assemble(self.state, self.master.keys(self.manifest), self.settings).await.or_error()
    }

    fn owner_key(&self) -> OwnerKey {
        OwnerKey::of(self.master)
    }
}

/// The backend that `options` choose. It never falls back to another.
pub(crate) async fn connect(location: &Location, options: &Options) -> Result<Box<dyn Backend>> {
    let cluster = options
        .cluster
        .as_ref()
        .map(|connect| connect(options.credentials()?).or_error())
        .transpose()?;
    let is_remote = is_remote(location, options);
    let isolation = match options.placement {
        Placement::Client if cluster.is_some() => {
            return Err(Error::invalid(
                "a cluster runs the trusted stage in its executors' enclaves: choose option `placement` sgx or emulated",
            ));
        }
        Placement::Client => return Ok(Box::new(SingleHost::in_client())),
        Placement::Emulated if is_remote && !options.danger_trust_emulated => {
            return Err(Error::invalid(
                "an emulated enclave would show the host your keys: that takes option `danger_trust_emulated`",
            ));
        }
        Placement::Emulated => Isolation::Emulated,
        Placement::Sgx => Isolation::Hardware,
    };
    let key_release = KeyRelease::new(options, isolation, is_remote);
    Ok(match cluster {
        Some(cluster) => Box::new(OnCluster::new(cluster, key_release.await?)),
        None => Box::new(SingleHost::Enclave(
            single_host::Site::new(location, options, isolation)?,
            Box::new(key_release.await?),
        )),
    })
}

/// Whether an enclave would be on a host's machine.
fn is_remote(location: &Location, options: &Options) -> bool {
    options.cluster.is_some() || matches!(location, Location::Server(_))
}

/// A server is taken to keep its store near by.
pub(crate) fn distance(location: &Location, options: &Options) -> Distance {
    match location {
        Location::Bucket(..) => Distance::FarFromStore,
        Location::Server(_) if options.placement == Placement::Client => Distance::FarFromHost,
        Location::Server(_) | Location::Folder(_) => Distance::Beside,
    }
}

/// Whether a host could read the keys of a job, and so forge its answer.
pub(crate) fn shows_keys_to_host(location: &Location, options: &Options) -> bool {
    match options.placement {
        Placement::Client => false,
        Placement::Sgx => options.sgx_root.is_some(),
        Placement::Emulated => is_remote(location, options),
    }
}
