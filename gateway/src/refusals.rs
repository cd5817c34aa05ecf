//! Puts refused tokens into the audit log. Anyone can send those, so they are counted, and written
//! no more than once a second.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use veilql::service::{self, AuditLog, Entry, Session};
use veilql_protocol::lock;

use crate::callers::Refusal;

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Refusals {
    /// Each with its number of calls, and the address of the last.
    unwritten: Mutex<BTreeMap<Refusal, (u64, Option<SocketAddr>)>>,
    has_more: Notify,
}

impl Refusals {
    pub fn note(&self, refusal: Refusal, peer: Option<SocketAddr>) {
        let mut unwritten = lock(&self.unwritten);
        let (calls, last) = unwritten.entry(refusal).or_default();
        (*calls, *last) = (*calls + 1, peer);
        self.has_more.notify_one();
    }

    pub async fn write_for_ever(self: Arc<Self>, session: Session, log: Arc<AuditLog>) {
        loop {
            self.has_more.notified().await;
            let unwritten = std::mem::take(&mut *lock(&self.unwritten));
            for (Refusal { who, why }, (calls, peer)) in unwritten {
                let entry = Entry {
                    outcome: Some("denied".to_owned()),
                    error: Some(why.to_owned()),
                    peer: peer.map(|peer| peer.to_string()),
                    calls: Some(calls),
                    ..Entry::new(&who, "connect")
                };
                if service::log(&session, log.clone(), entry).await.is_err() {
                    tracing::error!("cannot write the audit log");
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
