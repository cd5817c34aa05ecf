//! Stops planning that is no longer wanted.
//!
//! Planning never waits, so dropping its task does not stop it. It asks here between its steps.

use std::cell::RefCell;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use datafusion::common::{Result, exec_err};

pub const TIMED_OUT: &str = "the statement was stopped, since it exceeded veilql.statement_timeout";

thread_local! {
    static CURRENT: RefCell<Vec<Interrupt>> = const { RefCell::new(Vec::new()) };
}

/// Its clones share whether it was cancelled.
#[derive(Clone, Default)]
pub struct Interrupt {
    is_cancelled: Arc<AtomicBool>,
    deadline: Option<Instant>,
}

impl Interrupt {
    pub fn at(deadline: Option<Instant>) -> Self {
        Self { deadline, ..Self::default() }
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// The planning in `work` fails once this is cancelled, or past its deadline.
    pub async fn applied_to<T>(self, work: impl Future<Output = T>) -> T {
        struct Leave;
        impl Drop for Leave {
            fn drop(&mut self) {
                CURRENT.with_borrow_mut(Vec::pop);
            }
        }
        let mut work = pin!(work);
        std::future::poll_fn(|context| {
            CURRENT.with_borrow_mut(|all| all.push(self.clone()));
            let _even_on_a_panic = Leave;
            work.as_mut().poll(context)
        })
        .await
    }
}

pub(crate) fn check() -> Result<()> {
    CURRENT.with_borrow(|all| {
        if all.iter().any(|it| it.is_cancelled.load(Ordering::Relaxed)) {
            return exec_err!("the statement was cancelled");
        }
        match all.iter().filter_map(|it| it.deadline).any(|deadline| Instant::now() > deadline) {
            true => exec_err!("{TIMED_OUT}"),
            false => Ok(()),
        }
    })
}
