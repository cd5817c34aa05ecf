//! What the gateway needs to serve one database to many callers. Not part of the API.

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use crate::access::{Allowed, AuditLog, Entry, Role};
pub use crate::options::StatementLimits;
pub use crate::session::Session;
pub use crate::sql::{Description, Existing, Relation};

use crate::{Database, Error, Result};

pub fn session(database: &Database, role: Arc<Role>, log: Arc<AuditLog>) -> Session {
    database.session.of_client(role, log)
}

pub fn usual_log_path(database: &Database) -> PathBuf {
    AuditLog::usual_path(&database.engine().catalog)
}

pub fn open_log(database: &Database, path: &Path) -> Result<AuditLog> {
    AuditLog::open(&database.engine().catalog, path)
}

pub fn read_log<E: From<Error>>(
    database: &Database,
    path: &Path,
    each: impl FnMut(Entry) -> Result<(), E>,
) -> Result<bool, E> {
    AuditLog::read(&database.engine().catalog, path, each)
}

pub fn start_new_log(database: &Database, path: &Path) -> Result<()> {
    AuditLog::start_new(&database.engine().catalog, path)
}

pub fn convert_log(database: &Database, path: &Path) -> Result<()> {
    AuditLog::convert(&database.engine().catalog, path)
}
