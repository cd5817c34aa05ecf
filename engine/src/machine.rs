//! What the operating system says of this process.

use std::sync::LazyLock;

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind, Users};

/// The machine's memory, or the limit of this process's cgroup if that is less.
pub(crate) static MEMORY_BYTES: LazyLock<u64> = LazyLock::new(|| {
    let mut system = System::new();
    system.refresh_memory();
    let limit = of_process(Process::cgroup_limits).map(|limits| limits.total_memory);
    limit.into_iter().fold(system.total_memory(), u64::min)
});

/// The account that runs it. Jobs that a scheduler starts often have no `USER`.
pub(crate) static USER: LazyLock<String> = LazyLock::new(|| {
    let account = |process: &Process| {
        let (id, users) = (process.user_id()?, Users::new_with_refreshed_list());
        Some(users.get_user_by_id(id).map_or(format!("user {}", **id), |it| it.name().to_owned()))
    };
    let named = std::env::var("USER").ok().filter(|name| !name.is_empty());
    named.or_else(|| of_process(account)).unwrap_or_else(|| "unknown".to_owned())
});

fn of_process<T>(read: impl FnOnce(&Process) -> Option<T>) -> Option<T> {
    let (mut system, own) = (System::new(), sysinfo::get_current_pid().ok()?);
    let wanted = ProcessRefreshKind::nothing().with_user(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, wanted);
    read(system.process(own)?)
}
