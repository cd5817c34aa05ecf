//! The threads that all work runs on. They are VeilQL's own because planning recurses over the
//! query, and a caller's threads may have small stacks.

use std::sync::LazyLock;

use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};
use veilql_dialect::interrupt::Interrupt;

use crate::{Error, ErrorKind, Result};

/// Address space only: pages are used as they are touched.
const STACK_BYTES: usize = 256 << 20;

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .enable_all()
        .thread_name("veilql")
        .thread_stack_size(STACK_BYTES)
        .build()
});

/// Work that starts when it is first polled. A function that returns this, and is not `async`, has
/// the work compiled once, and not again in each crate that awaits it.
pub type Pending<T> = BoxFuture<'static, Result<T>>;

/// Runs `work` to its end, or until the returned future is dropped.
pub(crate) fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Pending<T> {
    Box::pin(async {
        let runtime = RUNTIME.as_ref().map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("cannot start threads: {error}"))
        })?;
        let interrupt = CancelOnDrop(Interrupt::default());
        let task = {
            let _entered = runtime.enter();
            SpawnedTask::spawn(interrupt.0.clone().applied_to(work))
        };
        task.join().await.map_err(Error::unexpected)?
    })
}

/// Starts a clean-up that nobody waits for.
pub(crate) fn detach(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = &*RUNTIME {
        runtime.spawn(work);
    }
}

struct CancelOnDrop(Interrupt);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Runs work that blocks, from inside [`run`]. It starts at once.
pub(crate) fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn_blocking(work);
    async { task.join().await.map_err(Error::unexpected)? }
}
