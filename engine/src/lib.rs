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
#![warn(missing_docs)]

// In the order of a statement's way. Each module uses only those after it, as a test checks.
mod api;

mod advice;

mod sharing;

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

mod document;

mod machine;

mod runtime;

mod error;

/// The version of Arrow that results and loads use.
pub use arrow;

/// The version of DataFusion that a [`Table`] is for.
pub use datafusion;

pub use api::{Database, Parameters, Prepared, Table, Transaction};
#[doc(hidden)]
pub use api::{command, service};
pub use error::{Error, ErrorKind, Result};
pub use keyring::{KeySlot, SlotKind};
pub use options::{Options, Placement};
pub use output::{
    Answer, Attestation, ClusterWork, Delivery, ExecutorWork, Integrity, Output, Receipt,
};
pub use sharing::{Checked, Grant, Identity, PublicKey, Reader, Signed, SignedReceipt};
pub use spool::Batches;
pub use sql::{LoadMode, LoadOptions, Relation, statements};
pub use upkeep::{
    Audit, Backup, Commit, Compacted, Restored, Rotated, Rotation, Upgraded, VacuumOptions,
    Vacuumed,
};
pub use veilql_files::read::{Progress, RejectLimit};

/// One statement over several owners' tables, in an enclave; or a search that an owner delegates.
///
/// ```no_run
/// # use veilql::{Database, Identity, Options, Result};
/// use veilql::joint::{Proposal, Query};
///
/// # async fn study(north: &Database, south: &Database, [a, b, analyst]: [Identity; 3], options: Options) -> Result<()> {
/// let sql = "SELECT dx, count(*) FROM north.visits JOIN south.labs USING (member) GROUP BY dx";
/// let proposal = Proposal::new(sql)
///     .source(north.source("north", "visits(member, dx)", a.public_key()).await?)
///     .source(south.source("south", "labs(member)", b.public_key()).await?)
///     .recipient(analyst.public_key());
/// let agreement = proposal.subject("member").min_group(5).agreement().await?;
///
/// // Each owner does this on its own machine, and in its own time.
/// let mut approvals = Vec::new();
/// for (database, owner) in [(north, a), (south, b)] {
///     let review = database.review(&agreement, &owner).await?;
///     println!("{review}");
///     approvals.push(review.approve(&options).await?);
/// }
///
/// let signed = Query::new(&agreement, &approvals, &analyst, &options).await?.run(&[]).await?;
/// signed.receipt.write("study.receipt")
/// # }
/// ```
pub mod joint {
    pub use crate::sharing::{Agreement, Approval, Proposal, Query, Review, Source};
}

/// Runs an example in the docs on an empty database.
#[doc(hidden)]
#[macro_export]
macro_rules! doc_example {
    ($database:ident { $($body:tt)* }) => {
        let folder = tempfile::tempdir().unwrap();
        let [store, keyring, state] = ["db", "keys", "pins"].map(|name| folder.path().join(name));
        let options = $crate::Options::new().passphrase("correct horse").keyring(keyring).state(state);
        let example = async {
            let $database = $crate::Database::create(store, &options).await?;
            $($body)*
            Ok::<_, Box<dyn std::error::Error>>(())
        };
        tokio::runtime::Runtime::new().unwrap().block_on(example).unwrap();
    };
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
