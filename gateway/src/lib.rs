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
mod results;
mod statements;
mod upload;

use std::sync::Arc;

use tokio::sync::Semaphore;
use veilql::Database;
use veilql::service::AuditLog;

pub use callers::Callers;
use connections::Connections;
use results::Results;

#[derive(Clone, Copy, Debug)]
pub struct GatewayLimits {
    /// Of one message, and of all of a statement's parameters.
    pub message_bytes: usize,
    /// How many statements run at once, and how many ingests. The others wait their turn.
    pub concurrency: usize,
    /// Of all the results that wait to be fetched.
    pub result_bytes: usize,
}

pub struct Gateway {
    database: Database,
    callers: Callers,
    log: Arc<AuditLog>,
    limits: GatewayLimits,
    turns: Semaphore,
    /// Apart, since an ingest waits on its client, which may wait on a statement.
    ingests: Semaphore,
    connections: Connections,
    results: Results,
}

impl Gateway {
    /// Its listener must have [`Callers::tokens`].
    pub fn new(database: Database, callers: Callers, log: AuditLog, limits: GatewayLimits) -> Self {
        Self {
            database,
            callers,
            log: Arc::new(log),
            limits,
            turns: Semaphore::new(limits.concurrency),
            ingests: Semaphore::new(limits.concurrency),
            connections: Connections::new(),
            results: Results::new(limits.result_bytes),
        }
    }
}
