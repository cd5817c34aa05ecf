//! What the gateway needs to serve one database to many callers. Not part of the API.

use std::sync::Arc;

pub use crate::access::{Allowed, AuditLog, Auditor, Entry, Role};
pub use crate::options::StatementLimits;
pub use crate::session::Session;
pub use crate::sql::{Description, Existing};

use crate::Database;
use crate::runtime::{self, Pending};
use crate::storage::Catalog;

pub fn session(database: &Database, role: Arc<Role>, log: Arc<AuditLog>) -> Session {
    database.session.of_client(role, log)
}

/// Adds an entry that is of no statement.
pub fn log(session: &Session, log: Arc<AuditLog>, entry: Entry) -> Pending<()> {
    let engine = session.engine.clone();
    runtime::run(async move {
        let master = engine.catalog.master().await;
        runtime::blocking(move || log.record(entry, &master)).await
    })
}

/// What [`AuditLog`]'s functions need of a database.
pub fn catalog(database: &Database) -> &Catalog {
    &database.engine().catalog
}
