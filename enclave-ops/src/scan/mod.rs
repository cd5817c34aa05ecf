//! A scan of a table inside the trusted stage.
//!
//! `table` plans it, and `ledger` finds the rows that an index or a selection leaves. As `exec` runs,
//! its partitions take splits from a `queue`. Each is fetched and decoded by `split_rows`, as far as
//! `pruning` allows, and `stream` drops the rows that a join above has no key for.
//!
//! No SEALED value decides which bytes the host serves. Only the statistics of `CLUSTER BY` columns
//! choose what is fetched; any may choose what is decoded.

mod exec;
mod ledger;
mod parted;
mod pruning;
mod queue;
mod run;
mod split_rows;
mod stream;
mod table;

pub(crate) use exec::SealedScanExec;
pub(crate) use ledger::{Files, Narrowing, ScanLedger, Scanned, SplitRead};
pub(crate) use parted::PartedFiles;
pub(crate) use table::SealedTable;
