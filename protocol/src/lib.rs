//! The messages and formats that cross one of VeilQL's trust boundaries. Nothing here holds a key.
//!
//! | Boundary | Module | Versioned by |
//! |---|---|---|
//! | client and store | [`name`], [`manifest`], [`parts`], [`history`], [`layout`], [`hash_tree`], [`canonical`], [`counts`], [`words`], [`ore`] | [`layout::Format`] |
//! | one party and another | [`agreement`], [`identity`] | the format in each file |
//! | client and host | [`host`] | [`PROTOCOL_VERSION`] |
//! | client and cluster | [`cluster`] | [`PROTOCOL_VERSION`] |
//! | host and trusted stage | [`stage`] and [`selection`], carried by [`link`] for an enclave | [`PROTOCOL_VERSION`] |
//!
//! Stored formats are kept readable for ever. The protocol is not: client, host and enclave must
//! have the same [`PROTOCOL_VERSION`].

#![forbid(unsafe_code)]

pub mod agreement;
pub mod canonical;
pub mod cluster;
pub mod counts;
pub mod encoding;
mod fault;
pub mod hash_tree;
pub mod history;
pub mod host;
mod id;
pub mod identity;
pub mod layout;
pub mod link;
pub mod manifest;
pub mod name;
pub mod ore;
mod part_ref;
pub mod parts;
pub mod selection;
pub mod stage;
pub mod values;
pub mod words;

pub use fault::{Fault, FaultKind, with_causes};
pub use id::{Digest, Id};

/// Raised whenever a message, or the DataFusion version that plans are serialised with, changes.
pub const PROTOCOL_VERSION: u32 = 8;

/// Locks a mutex whose contents stay consistent even if a holder panicked.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
