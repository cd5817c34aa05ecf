//! Who may do what, and the record of it. All that a statement reads or changes is put as an
//! [`Access`] to [`Caller::authorise`] and to its [`Record`] before it is done.

mod audit_log;
mod auditor;
mod log_reader;
mod record;
mod role;

use std::sync::{Arc, LazyLock};

use veilql_protocol::manifest::Manifest;

pub use audit_log::{AuditLog, Entry};
pub use auditor::Auditor;
pub(crate) use record::Record;
pub use role::{Allowed, Role};

use crate::{Error, ErrorKind, Result};

/// What a statement, or one of its jobs, is about to do.
#[derive(Clone)]
pub(crate) struct Access {
    pub action: Action,
    /// Those that are read, for [`Action::Read`], and else those that are changed.
    pub tables: Vec<String>,
    /// Those that are read, as `table.column`.
    pub columns: Vec<String>,
    /// Whether it reads or writes this machine's files.
    pub uses_files: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Read,
    Append,
    Update,
    Delete,
    Merge,
    Create,
    Alter,
    Drop,
    SetPolicy,
}

#[derive(Clone)]
pub(crate) enum Caller {
    /// Whoever opened the database, and so has its keys.
    Owner,
    /// A gateway's client. Whatever its role, it is logged, and has no say over files or the policy.
    Client(Arc<Role>, Arc<AuditLog>),
}

impl Action {
    /// As the audit log has it.
    pub fn name(self) -> &'static str {
        ["read", "append", "update", "delete", "merge", "create", "alter", "drop", "set policy"]
            [self as usize]
    }
}

impl Caller {
    pub fn role(&self) -> &Arc<Role> {
        static OWNER: LazyLock<Arc<Role>> = LazyLock::new(|| Role::owner().into());
        match self {
            Self::Owner => &OWNER,
            Self::Client(role, _) => role,
        }
    }

    /// Whom the history names, if not the user who runs this process.
    pub fn author(&self) -> Option<String> {
        matches!(self, Self::Client(..)).then(|| self.role().name.clone())
    }

    pub fn authorise(&self, access: &Access, manifest: &Manifest) -> Result<()> {
        let Self::Client(role, _) = self else { return Ok(()) };
        let denial =
            |what| Error::new(ErrorKind::Denied, format!("a gateway's clients cannot {what}"));
        match access.action {
            _ if access.uses_files => Err(denial("use its files")),
            Action::SetPolicy => Err(denial("change the policy")),
            Action::Read => role.may_read(access, manifest),
            _ => access.tables.iter().try_for_each(|table| role.may_write(table)),
        }
    }
}
