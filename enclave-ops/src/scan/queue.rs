//! Hands a scan's splits to its partitions, and has the next ones fetched meanwhile.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use veilql_exec::raise;
use veilql_protocol::{Fault, lock};

use super::ledger::SplitRead;
use super::run::Run;
use super::split_rows::{Fetched, SplitRows};
use crate::sealed_file::SPLITS_AT_ONCE;

type Fetching = SpawnedTask<Result<Option<Fetched>, Fault>>;

pub(super) struct Queue {
    pub run: Arc<Run>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<SplitRead>,
    /// Each with its size.
    fetching: VecDeque<(Fetching, usize)>,
    /// How many may be fetched before they are wanted. It grows as more are, so a LIMIT wastes little.
    ahead: usize,
    /// Those that a partition is reading.
    open: Vec<Weak<Mutex<SplitRows>>>,
}

impl Queue {
    pub fn new(run: Run, reads: Vec<SplitRead>) -> Self {
        Self { run: run.into(), state: State { waiting: reads.into(), ..State::default() }.into() }
    }

    pub fn fetch_ahead(&self) {
        let mut state = lock(&self.state);
        state.ahead = SPLITS_AT_ONCE;
        // What is fetched under `CLUSTER BY` depends on filters that are not ready yet.
        if state.waiting.iter().all(|read| read.split.file.split.prunable.is_empty()) {
            self.fill(&mut state);
        }
    }

    /// A split with rows left. Once each has been taken, it is one that another partition has too.
    pub async fn next(&self) -> Result<Option<Arc<Mutex<SplitRows>>>> {
        for (_, filter) in &self.run.pruning.keys {
            filter.wait().await;
        }
        while let Some(task) = self.take() {
            let fetched = task.join_unwind().await.map_err(Fault::internal).flatten();
            let Some(fetched) = fetched.map_err(raise)? else { continue };
            let rows = Arc::new(Mutex::new(SplitRows::new(self.run.clone(), fetched)?));
            let mut state = lock(&self.state);
            state.open.retain(|it| it.strong_count() > 0);
            state.open.push(Arc::downgrade(&rows));
            return Ok(Some(rows));
        }
        let open = Vec::from_iter(lock(&self.state).open.iter().filter_map(Weak::upgrade));
        Ok(open.into_iter().find(|rows| !lock(rows).is_done()))
    }

    fn take(&self) -> Option<Fetching> {
        let mut state = lock(&self.state);
        let next = match state.fetching.pop_front() {
            Some((task, _)) => task,
            None => self.start(state.waiting.pop_front()?),
        };
        self.fill(&mut state);
        state.ahead = SPLITS_AT_ONCE.min(state.ahead + 1);
        Some(next)
    }

    fn fill(&self, state: &mut State) {
        let mut bytes: usize = state.fetching.iter().map(|(_, size)| size).sum();
        while state.fetching.len() < state.ahead
            && let Some(size) = state.waiting.front().map(|read| read.size(&self.run.scan))
            && bytes + size <= self.run.scan.ahead_bytes
            && let Some(read) = state.waiting.pop_front()
        {
            bytes += size;
            state.fetching.push_back((self.start(read), size));
        }
    }

    fn start(&self, read: SplitRead) -> Fetching {
        let run = self.run.clone();
        SpawnedTask::spawn(async move { read.fetch(&run).await })
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Queue")
    }
}
