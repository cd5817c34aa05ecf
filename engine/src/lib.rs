//! VeilQL runs SQL over tables that are kept, encrypted, on a machine that you do not trust.
//!
//! ```
//! use veilql::{Database, Integrity, Options};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # let [store, keyring, state] = ["db", "keyring.json", "state.json"].map(|name| scratch.path().join(name));
//! let options = Options::new().passphrase("correct horse").keyring(keyring).state(state);
//! let database = Database::create(&store, &options).await?;
//! database.sql("CREATE TABLE staff (age INT ENCRYPTED WITH OPE, salary DECIMAL(12,2))").await?;
//! database.sql("INSERT INTO staff VALUES (28, 5100.50), (29, 4000), (41, 7200)").await?;
//!
//! let output = database.sql("SELECT sum(salary) FROM staff WHERE age < 30").await?;
//! let total = veilql::arrow::util::display::array_value_to_string(output.batches[0].column(0), 0)?;
//! assert_eq!(total, "9100.50");
//! // Whatever the host did, the answer is right and complete.
//! assert_eq!(output.receipt.integrity, Integrity::Verified);
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Database`]. Its methods work under any async runtime: the work is done on threads of
//! VeilQL's own, and dropping a future cancels it.

#![forbid(unsafe_code)]

// In the order of a statement's way. Each module uses only those after it, as a test checks.
mod api;

mod advice;

mod session;

mod sql;

mod upkeep;

mod transaction;

mod leakage;

mod access;

mod engine;

mod backend;

mod storage;

mod output;

mod spool;

mod options;

mod keyring;

mod machine;

mod runtime;

mod error;

/// The version of Arrow that results and loads use.
pub use arrow;

pub use api::Database;
#[doc(hidden)]
pub use api::{command, service};
pub use error::{Error, ErrorKind, Result};
pub use keyring::{KeySlot, SlotKind};
pub use options::{Options, Placement};
pub use output::{Answer, Attestation, ClusterWork, ExecutorWork, Integrity, Output, Receipt};
pub use spool::Batches;
pub use sql::{LoadMode, LoadOptions, statements};
pub use upkeep::{
    Audit, Backup, Commit, Compacted, Restored, Rotated, Rotation, Upgraded, VacuumOptions,
    Vacuumed,
};
pub use veilql_files::read::RejectLimit;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
