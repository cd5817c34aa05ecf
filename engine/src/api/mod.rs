//! What programs call. [`Database`] is the library's API; `command` and `service` are what the
//! project's own command and gateway need beyond it.

mod accept;
pub mod command;
mod database;
mod keys;
pub mod service;
mod upkeep;

pub use database::Database;
