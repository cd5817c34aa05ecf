//! An executor's store and enclave, and the jobs that clients have handed to that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use tokio::sync::Notify;
use veilql_edp_runner::Supervisor;
use veilql_host::LocalHost;
use veilql_protocol::cluster::Admission;
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::{Fault, Id, lock};

use crate::actions::{Answers, Call};
use crate::resident::Resident;

/// What an executor's operators find in their session.
pub(crate) struct Node {
    pub host: LocalHost,
    enclave: Supervisor,
    /// Each is kept by the call that admitted it.
    jobs: Mutex<HashMap<Id, Weak<Resident>>>,
    pub admitted: Notify,
}

impl Node {
    pub fn new(host: LocalHost, enclave: Supervisor) -> Self {
        Self { host, enclave, jobs: Mutex::default(), admitted: Notify::new() }
    }

    pub fn has_jobs(&self) -> bool {
        lock(&self.jobs).values().any(|job| job.strong_count() > 0)
    }

    pub fn of(context: &TaskContext) -> Result<Arc<Self>> {
        let node = context.session_config().get_extension();
        node.ok_or_else(|| internal_datafusion_err!("this is not a VeilQL executor"))
    }

    pub fn resident(&self, job: Id) -> Result<Arc<Resident>, Fault> {
        let resident = lock(&self.jobs).get(&job).and_then(Weak::upgrade);
        resident.ok_or_else(|| Fault::unavailable("this executor's enclave does not hold the job"))
    }
}

#[async_trait]
impl Answers for Node {
    async fn answer(self: Arc<Self>, call: Call) -> Result<(Vec<u8>, Option<Admission>), Fault> {
        match call {
            Call::Executors => Err(Fault::unavailable("it is an executor, and not the scheduler")),
            Call::Offer { owner, nonce } => {
                Ok((to_cbor(&self.enclave.offer(owner, nonce).await?.0)?, None))
            }
            Call::Admit { job, sealed } => {
                let (enclave, sealed) =
                    (self.enclave.enclave_for(&sealed)?, sealed.into_vec().into());
                let resident = Arc::new(Resident::admit(enclave, sealed, self.host.port()).await?);
                let mut jobs = lock(&self.jobs);
                jobs.retain(|_, job| job.strong_count() > 0);
                jobs.insert(job, Arc::downgrade(&resident));
                self.admitted.notify_one();
                Ok((Vec::new(), Some(Box::new(resident))))
            }
        }
    }
}
