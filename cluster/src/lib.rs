//! The untrusted side of a cluster, on unmodified Apache DataFusion Ballista. Nothing here holds a
//! key.
//!
//! Ballista schedules, shuffles and retries as it always does. VeilQL adds three operators and
//! their codec, and three Flight actions by which a client hands its job to each enclave.

#![forbid(unsafe_code)]

mod access;
mod actions;
mod client;
mod codec;
mod executor;
mod frames;
mod host_plan;
mod job_ids;
mod node;
mod resident;
mod scheduler;
mod session;
mod token_scan_exec;
mod trusted_exec;
mod windows_exec;

pub use access::Connector;
pub use client::{Ballista, plaintext_session};
pub use executor::{ExecutorOptions, run_executor};
pub use resident::Resident;
pub use scheduler::{SchedulerOptions, run_scheduler};

/// As it stands in a URL, where IPv6 takes brackets.
fn host_of(address: std::net::SocketAddr) -> String {
    let text = address.to_string();
    text.rsplit_once(':').map_or(text.clone(), |(host, _)| host.to_owned())
}
