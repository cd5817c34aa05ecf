//! Serves a VeilQL database to stock clients, as Arrow Flight SQL. It holds the keys, and so runs
//! on the trusted side.
//!
//! A statement runs to its end, and is verified, during `GetFlightInfo`. `DoGet` only hands over
//! the finished result, so no row comes before a failure.

#![forbid(unsafe_code)]

mod call;
mod callers;
mod connections;
mod flight;
mod ingest;
mod metadata;
mod portable;
mod refusals;
mod results;
mod session_options;
mod sql_info;
mod statements;
mod token_file;
mod transactions;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use veilql::Database;
use veilql::service::{AuditLog, Role, Session};

pub use callers::Callers;
use connections::Connections;
use refusals::Refusals;
use results::Results;
pub use token_file::token_hash;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct GatewayLimits {
    /// Of one message, and of all of a statement's parameters.
    pub message_bytes: usize,
    /// How many statements run at once, and how many ingests. The others wait their turn.
    pub concurrency: usize,
    /// Of all the results that wait to be fetched.
    pub result_bytes: usize,
    /// After so long without a call, a transaction is rolled back and temporary tables are dropped.
    pub idle: Duration,
}

pub struct Gateway {
    database: Database,
    callers: Callers,
    log: Arc<AuditLog>,
    limits: GatewayLimits,
    turns: Semaphore,
    /// Apart, since an ingest waits on its client, which may wait on a statement.
    ingests: Semaphore,
    connections: Arc<Connections>,
    results: Arc<Results>,
    refusals: Arc<Refusals>,
    _upkeep: JoinSet<()>,
}

impl Gateway {
    /// Must be called inside a Tokio runtime.
    pub fn new(database: Database, callers: Callers, log: AuditLog, limits: GatewayLimits) -> Self {
        let (log, refusals, mut upkeep) =
            (Arc::new(log), Arc::<Refusals>::default(), JoinSet::new());
        let (connections, results) =
            (Arc::new(Connections::new()), Arc::new(Results::new(limits.result_bytes)));
        let own = veilql::service::session(&database, Role::owner().into(), log.clone());
        upkeep.spawn(refusals.clone().write_for_ever(own, log.clone()));
        upkeep.spawn(sweep(connections.clone(), results.clone(), limits.idle));
        Self {
            database,
            callers,
            log,
            limits,
            turns: Semaphore::new(limits.concurrency),
            ingests: Semaphore::new(limits.concurrency),
            connections,
            results,
            refusals,
            _upkeep: upkeep,
        }
    }
}

/// gRPC does not say when a client has gone, so what it left is freed by age.
async fn sweep(connections: Arc<Connections>, results: Arc<Results>, idle: Duration) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        connections.idle(idle).iter().for_each(Session::expire);
        results.drop_old();
    }
}
