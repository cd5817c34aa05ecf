//! What the gateway needs to serve one database to many callers. Not part of the API.

mod audit_log;
mod log_reader;
mod role;
mod session;

pub use audit_log::{AuditLog, Entry};
pub use role::{Allowed, Role};
pub use session::{Description, Existing, Relation, Session};

/// Bounds on each statement.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most that `veilql.memory_limit` may be. Host operators in this process share as much.
    pub memory_bytes: usize,
    pub result_bytes: usize,
    /// Of nested expressions, and also the number of tables and SELECTs.
    pub depth: usize,
}
