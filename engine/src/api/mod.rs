//! What programs call. [`Database`] is the library's API; `command` and `service` are what the
//! project's own command and gateway need beyond it.

mod accept;
#[doc(hidden)]
pub mod command;
mod database;
mod keys;
mod parameters;
mod prepared;
mod provider;
#[doc(hidden)]
pub mod service;
mod sharing;
mod transaction;
mod upkeep;

pub use database::Database;
pub use parameters::Parameters;
pub use prepared::Prepared;
pub use provider::Table;
pub use transaction::Transaction;
