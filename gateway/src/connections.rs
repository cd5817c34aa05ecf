//! The session of each connection that has settings, temporary tables or a transaction.
//!
//! A socket is no guide: gRPC reconnects unseen, and `strict` would lapse with it. Each client
//! carries an id instead, and one that the gateway may have forgotten is refused.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tonic::Status;
use veilql::service::Session;
use veilql_cryptoboxes::random_id;
use veilql_protocol::lock;

use crate::token_file::TokenHash;

pub(crate) const COOKIE: &str = "veilql-connection";
/// Connections with settings of their own. Beyond this many, the oldest lapses.
const CAPACITY: usize = 1 << 16;

pub(crate) struct Connections<S = Session> {
    /// Tells this run of the gateway from earlier ones.
    prefix: String,
    capacity: usize,
    state: Mutex<State<S>>,
}

struct State<S> {
    live: std::ops::Range<u64>,
    sessions: BTreeMap<Key, Kept<S>>,
}

struct Kept<S> {
    session: S,
    /// For a transaction, the connection that began it.
    parent: Option<Key>,
    used: Instant,
}

/// With its caller, so that no token can reach another's settings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    number: u64,
    caller: TokenHash,
}

impl<S: Clone + PartialEq> Connections<S> {
    pub fn new() -> Self {
        let state = Mutex::new(State { live: 0..0, sessions: BTreeMap::new() });
        Self { prefix: format!("{}-", random_id()), capacity: CAPACITY, state }
    }

    pub fn open(&self) -> String {
        let live = &mut lock(&self.state).live;
        live.end += 1;
        format!("{}{}", self.prefix, live.end - 1)
    }

    /// There is no session for a connection that has only the default settings.
    pub fn find(&self, id: &str, caller: TokenHash) -> Result<(Key, Option<S>), Status> {
        let mut state = lock(&self.state);
        let number = id.strip_prefix(&self.prefix).and_then(|number| number.parse().ok());
        let number = number.filter(|number| state.live.contains(number)).ok_or_else(|| {
            Status::failed_precondition(
                "the gateway has restarted, or this connection has lapsed: connect again",
            )
        })?;
        let key = Key { number, caller };
        Ok((key, state.sessions.get_mut(&key).map(Kept::take_up)))
    }

    /// The connection's transaction, if it has just one.
    pub fn only_child(&self, parent: Key) -> Option<S> {
        let mut state = lock(&self.state);
        let mut children =
            state.sessions.range_mut(parent..).filter(|it| it.1.parent == Some(parent));
        children.next().filter(|_| children.next().is_none()).map(|(_, kept)| kept.take_up())
    }

    /// Those that no call has used for so long.
    pub fn idle(&self, time: Duration) -> Vec<S> {
        let state = lock(&self.state);
        state
            .sessions
            .values()
            .filter(|it| it.used.elapsed() >= time)
            .map(|it| it.session.clone())
            .collect()
    }

    pub fn keep(&self, key: Key, session: S, parent: Option<Key>) -> Result<(), Status> {
        let mut state = lock(&self.state);
        let new = || Kept { session: session.clone(), parent, used: Instant::now() };
        if state.sessions.entry(key).or_insert_with(new).take_up() != session {
            return Err(Status::aborted(
                "another statement changed the session at the same time: try again",
            ));
        }
        if state.sessions.len() > self.capacity
            && let Some((oldest, _)) = state.sessions.pop_first()
        {
            state.live.start = state.live.start.max(oldest.number + 1);
        }
        Ok(())
    }

    /// Its transactions are rolled back.
    pub fn close(&self, key: Key) {
        lock(&self.state).sessions.retain(|own, kept| *own != key && kept.parent != Some(key));
    }
}

impl<S: Clone> Kept<S> {
    fn take_up(&mut self) -> S {
        self.used = Instant::now();
        self.session.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_kept_or_their_connection_is_refused() {
        let connections = Connections { capacity: 2, ..Connections::new() };
        let ids = [(); 3].map(|()| connections.open());
        let found = |id: &str, caller| connections.find(id, [caller; 32]).map(|found| found.1).ok();
        for (settings, id) in ids.iter().enumerate() {
            assert_eq!(found(id, 0), Some(None));
            let (key, _) = connections.find(id, [0; 32]).unwrap();
            connections.keep(key, settings, None).unwrap();
            assert!(connections.keep(key, 9, None).is_err());
        }
        assert_eq!(ids.each_ref().map(|id| found(id, 0)), [None, Some(Some(1)), Some(Some(2))]);
        assert_eq!(found(&ids[2], 1), Some(None));
        assert_eq!(found(&format!("{}0", ids[2]), 0), None);
        assert_eq!(found(&Connections::<usize>::new().open(), 0), None);
    }
}
