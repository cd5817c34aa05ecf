//! Shows the owner what the host learns: from a query (`report`), from stored rows (`inspect`), and
//! from a column's tokens (`attacks`, which `watch` runs on each write).

mod attacks;
mod inspect;
mod report;
mod tallies;
mod watch;

pub use attacks::Recovery;
pub(crate) use attacks::percent;
pub(crate) use inspect::inspect;
pub(crate) use report::{CLUSTERING_SHOWS, COLUMNS, Circumstances, report};
pub(crate) use tallies::Tallies;
pub(crate) use watch::Watch;
