//! Shows the owner what the host learns: from a query, from stored rows, and from a schema.

mod advice;
mod attacks;
mod inspect;
mod report;
mod tallies;
mod watch;

pub use advice::{Advice, AdviceRequest, AdvisedColumn, advise};
pub use attacks::Recovery;
pub use inspect::inspect;
pub(crate) use report::{COLUMNS, report};
pub(crate) use watch::Watch;
