//! A writer's claim on the store: a lease, which keeps a vacuum from its snapshot and its splits.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use veilql_cryptoboxes::random_id;
use veilql_protocol::host::Host;
use veilql_protocol::name::{Lease, ObjectName};
use veilql_protocol::{Id, lock};

use super::catalog::CommitError;
use super::{Catalog, Draft, Note, Snapshot, store_new};
use crate::error::OrError;
use crate::{Error, Result, runtime};

/// A writer that has not renewed its lease for this long is taken for dead.
pub(crate) const LEASE_TIME: Duration = Duration::from_secs(600);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(60);
/// A split's id starts with this much of its writer's.
const WRITER_BYTES: usize = 8;

pub(crate) fn is_written_by(split: Id, writer: Id) -> bool {
    split.0[..WRITER_BYTES] == writer.0[..WRITER_BYTES]
}

/// If it is dropped, as when a write is cancelled, it cleans up in the background.
pub(crate) struct Claim {
    pub writer: Id,
    host: Arc<dyn Host>,
    splits: Vec<ObjectName>,
    /// All stay until the end, so that a listing that races with a renewal cannot miss the writer.
    leases: Arc<Mutex<Vec<ObjectName>>>,
    renewing: Option<SpawnedTask<()>>,
}

impl Claim {
    pub async fn take(catalog: &Catalog, base: &Snapshot) -> Result<Self> {
        catalog.keyring()?;
        let (host, leases) = (catalog.host.clone(), Arc::<Mutex<Vec<_>>>::default());
        let (base, writer) = (base.manifest.number(), random_id());
        let mut claim = Self {
            writer,
            host: host.clone(),
            splits: Vec::new(),
            leases: leases.clone(),
            renewing: None,
        };
        let renew = move |renewal| {
            let (host, name) = (host.clone(), ObjectName::Lease(Lease { base, writer, renewal }));
            lock(&leases).push(name);
            async move { host.create(name, Bytes::new()).await }
        };
        renew(0).await.or_error()?;
        claim.renewing = Some(SpawnedTask::spawn(async move {
            for renewal in 1.. {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                // At worst the writer is evicted, which it learns when it commits.
                let _ = renew(renewal).await;
            }
        }));
        Ok(claim)
    }

    /// Makes ids by which a vacuum knows this writer's splits and parts.
    pub fn ids(&self) -> impl Fn() -> Id + use<> {
        let writer = self.writer;
        move || {
            let mut id = random_id();
            id.0[..WRITER_BYTES].copy_from_slice(&writer.0[..WRITER_BYTES]);
            id
        }
    }

    /// Stores an object of a split.
    pub async fn store(&mut self, name: ObjectName, bytes: Bytes) -> Result<()> {
        self.splits.push(name);
        store_new(self.host.as_ref(), name, bytes).await
    }

    /// As [`Catalog::commit`]. Objects that the commit does not name are then deleted.
    pub async fn commit(
        mut self,
        catalog: &Catalog,
        note: &Note,
        change: impl Fn(&mut Draft) -> Result<()>,
    ) -> Result<Snapshot> {
        let writer = self.writer;
        let unless_evicted = |draft: &mut Draft| {
            if draft.manifest.retention.evicted.contains(&writer) {
                return Err(Error::conflict("a vacuum took this writer for dead"));
            }
            change(draft)
        };
        // From here on the commit may land, even if this future is dropped.
        let mut unused = std::mem::take(&mut self.splits);
        let outcome = catalog.commit(note, (&self.ids(), &mut unused), unless_evicted).await;
        match &outcome {
            Ok(committed) => {
                let history = committed.manifest.history.earlier.iter().map(|link| link.part.id);
                let named = BTreeSet::from_iter(committed.objects().chain(history));
                unused.retain(|name| name.data_id().is_some_and(|id| !named.contains(&id)));
            }
            Err(CommitError::Uncertain(_)) => unused.clear(),
            Err(CommitError::NotCommitted(_)) => {}
        }
        self.splits = unused;
        self.release().await;
        Ok(outcome?)
    }

    /// Deletes all that was stored.
    pub async fn release(mut self) {
        self.clean_up().await;
    }

    fn clean_up(&mut self) -> impl Future<Output = ()> + use<> {
        self.renewing = None;
        let host = self.host.clone();
        // A token that may not erase splits still deletes its leases.
        let kinds = [&mut self.splits, &mut lock(&self.leases)].map(std::mem::take);
        async move {
            for names in kinds {
                for name in names {
                    // A vacuum removes what stays behind. A store that has gone would make each further
                    // try wait out its timeout.
                    if host.delete(name).await.is_err() {
                        break;
                    }
                }
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        runtime::detach(self.clean_up());
    }
}
