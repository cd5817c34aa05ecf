//! Keeps a machine's enclaves running, one for each owner.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use veilql_protocol::stage::{Offer, Owner};
use veilql_protocol::{Fault, Id, lock};

use crate::launch::Launch;
use crate::{Enclave, Isolation, platform};

/// Each reader and each agreement has its own, and a database's owner changes with its master key.
const MOST_ENCLAVES: usize = 4;

/// Starts an enclave for an owner's first job, keeps it for the next, and starts another if it dies.
pub struct Supervisor {
    launch: Launch,
    #[cfg(feature = "quotes")]
    quoter: Option<crate::Quoter>,
    /// The one that was asked for last comes first.
    running: Mutex<Vec<Arc<Enclave>>>,
}

impl Supervisor {
    /// On hardware, it fails at once if this machine lacks it.
    pub fn new(
        runner: PathBuf,
        image: PathBuf,
        threads: u32,
        isolation: Isolation,
    ) -> Result<Self, Fault> {
        if runner.as_os_str().is_empty() {
            return Err(Fault::unavailable(
                "this build cannot run an enclave: it lacks the feature `enclave`",
            ));
        }
        let launch = Launch { runner, image, threads, isolation };
        let supervisor = Self {
            launch,
            #[cfg(feature = "quotes")]
            quoter: None,
            running: Mutex::default(),
        };
        if isolation == Isolation::Emulated {
            return Ok(supervisor);
        }
        platform::processor().and_then(|_| platform::driver()).map_err(|why| {
            Fault::unavailable(format!("cannot use SGX hardware here: {why}; see `veilql doctor`"))
        })?;
        supervisor.quoting()
    }

    /// Has each offer quoted. Intel's quoting enclave refuses an emulator's reports.
    pub fn quoting(self) -> Result<Self, Fault> {
        #[cfg(feature = "quotes")]
        return Ok(Self { quoter: Some(crate::Quoter::from_environment()?), ..self });
        #[cfg(not(feature = "quotes"))]
        Err(Fault::unavailable(
            "this build cannot use this machine's SGX: it lacks the feature `sgx`",
        ))
    }

    /// Invites one job. `nonce` is the client's, and makes the evidence fresh. Must be called inside
    /// a Tokio runtime, which then serves the enclave's requests.
    pub async fn offer(&self, owner: Owner, nonce: Id) -> Result<(Offer, Arc<Enclave>), Fault> {
        let enclave = self.enclave_of(owner)?;
        Ok((self.offer_of(&enclave, nonce).await?, enclave))
    }

    /// Fails if no job could be invited, as when the image does not load.
    pub async fn check(&self) -> Result<(), Fault> {
        self.offer_of(&Enclave::start(&self.launch, Owner([0; 32]))?, Id([0; 16])).await.map(drop)
    }

    /// The enclave of the owner that a sealed job names.
    pub fn enclave_for(&self, job: &[u8]) -> Result<Arc<Enclave>, Fault> {
        let found = lock(&self.running).iter().find(|it| job.starts_with(&it.owner.0)).cloned();
        found.ok_or_else(|| Fault::integrity("the host's enclaves did not invite the job"))
    }

    async fn offer_of(&self, enclave: &Enclave, nonce: Id) -> Result<Offer, Fault> {
        #[cfg(feature = "quotes")]
        if let Some(quoter) = &self.quoter {
            return quoter.quoted_offer(enclave, nonce).await;
        }
        enclave.offer(nonce, &[]).await
    }

    fn enclave_of(&self, owner: Owner) -> Result<Arc<Enclave>, Fault> {
        let mut running = lock(&self.running);
        running.retain(|enclave| !enclave.has_stopped());
        match running.iter().position(|enclave| enclave.owner == owner) {
            Some(position) => running[..=position].rotate_right(1),
            None => {
                running.truncate(MOST_ENCLAVES - 1);
                running.insert(0, Arc::new(Enclave::start(&self.launch, owner)?));
            }
        }
        Ok(running[0].clone())
    }
}
