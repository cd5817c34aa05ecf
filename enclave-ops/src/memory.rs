//! Holds a job's operators to its memory limit.

use std::sync::Arc;

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use crate::cache::Lease;

/// One job's memory.
#[derive(Debug)]
pub(crate) struct JobMemory {
    pub limit: usize,
    /// Its decoded blocks give way to the operators.
    lease: Arc<Lease>,
    set_aside: usize,
    /// Until this much is in use, operators take what they like. With equal shares from the start, a
    /// plan of a hundred operators would spill a table of a hundredth of the limit.
    unshared: usize,
    operators: FairSpillPool,
    /// Batches on their way between partitions. They may not spill, so they have room of their own.
    exchanges: GreedyMemoryPool,
}

impl JobMemory {
    pub fn new(lease: Arc<Lease>, set_aside: usize, frugal: bool) -> Self {
        let limit = lease.free_bytes - set_aside;
        Self {
            limit,
            lease,
            set_aside,
            unshared: if frugal { 0 } else { limit / 2 },
            operators: FairSpillPool::new(limit),
            exchanges: GreedyMemoryPool::new(limit / 2),
        }
    }

    fn pool(&self, consumer: &MemoryConsumer) -> &dyn MemoryPool {
        if is_exchange(consumer) { &self.exchanges } else { &self.operators }
    }
}

fn is_exchange(consumer: &MemoryConsumer) -> bool {
    consumer.can_spill() && consumer.name().starts_with("RepartitionExec")
}

impl MemoryPool for JobMemory {
    fn name(&self) -> &str {
        "job"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool(consumer).register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool(consumer).unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.pool(reservation.consumer()).grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.pool(reservation.consumer()).shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if is_exchange(reservation.consumer()) {
            return self.exchanges.try_grow(reservation, additional);
        }
        let total = self.operators.reserved().saturating_add(additional);
        if total > self.limit {
            let name = reservation.consumer().name();
            return resources_err!("{name} needs {additional} bytes more");
        }
        self.lease.leave_to_operators(total + self.set_aside);
        if total <= self.unshared {
            self.operators.grow(reservation, additional);
            return Ok(());
        }
        self.operators.try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.operators.reserved() + self.exchanges.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl std::fmt::Display for JobMemory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.operators.fmt(f)
    }
}
