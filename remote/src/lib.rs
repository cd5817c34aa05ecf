//! A [`Host`](veilql_protocol::host::Host) on another machine, over Arrow Flight. Nothing here holds
//! a key.
//!
//! A [`Service`] offers any host, and [`RemoteHost`] is that host as its clients see it. TLS and bearer
//! tokens keep strangers from the store. They do not make the server trusted.

#![forbid(unsafe_code)]

mod access;
mod address;
mod answer;
mod callers_stage;
mod client;
mod remote_port;
mod server;
mod transport;
mod wire;

pub use access::{Access, Listener, Scope, TlsIdentity, Tokens};
pub use address::{Address, Credentials};
pub use answer::{ServerLimits, Service};
pub use client::RemoteHost;
pub use transport::{Guarded, serve};
