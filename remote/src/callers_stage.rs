//! A trusted stage in the client's process, as the server sees it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use veilql_protocol::Fault;
use veilql_protocol::layout::span;
use veilql_protocol::stage::{HostPort, Request, TrustedStage};

use crate::wire::{Down, Incoming, Outgoing, Up, out_of_turn, too_large};

/// How many of one query's requests are worked on at once.
const OPEN_REQUESTS: usize = 32;

pub(crate) struct CallersStage {
    requests: Mutex<Incoming<Up>>,
    answers: Outgoing<Down>,
}

impl CallersStage {
    pub fn new(requests: Incoming<Up>, answers: Outgoing<Down>) -> Self {
        Self { requests: Mutex::new(requests), answers }
    }
}

#[async_trait]
impl TrustedStage for CallersStage {
    /// Answers until the caller has no more to ask. What is still open then is dropped.
    async fn run(&self, _: Bytes, port: Arc<dyn HostPort>) -> Result<(), Fault> {
        let (mut requests, mut open) = (self.requests.lock().await, JoinSet::new());
        while let Some((header, payload)) = requests.next().await? {
            let Up::Ask(number, request) = header else { return Err(out_of_turn()) };
            vet(&request, requests.limit)?;
            if open.len() == OPEN_REQUESTS {
                open.join_next().await;
            }
            let (port, answers) = (port.clone(), self.answers.clone());
            open.spawn(async move {
                match without_panic(port.call(request, payload)).await {
                    Ok(answer) => answers.send(Down::Answer(number, None), answer).await,
                    Err(fault) => {
                        answers.send(Down::Answer(number, Some(fault)), Bytes::new()).await
                    }
                }
            });
        }
        Ok(())
    }
}

/// The caller waits for an answer, so a panic must become one.
pub(crate) async fn without_panic<T>(
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let caught = AssertUnwindSafe(work).catch_unwind().await;
    caught.unwrap_or_else(|_| Err(Fault::internal("the host panicked")))
}

fn vet(request: &Request, limit: usize) -> Result<(), Fault> {
    match request {
        Request::Read { ranges, .. }
            if ranges.iter().map(span).fold(0, usize::saturating_add) > limit =>
        {
            Err(too_large(limit))
        }
        Request::Read { .. }
        | Request::Select { .. }
        | Request::Tokens { .. }
        | Request::Estimate { .. }
        | Request::Pull { .. } => Ok(()),
        // The caller keeps its own spills and output.
        _ => Err(out_of_turn()),
    }
}

#[cfg(test)]
mod tests {
    use veilql_protocol::Id;

    use super::*;

    #[test]
    fn a_read_beyond_the_limit_is_refused_before_it_is_made() {
        let read =
            |ranges: &[_]| vet(&Request::Read { split: Id([0; 16]), ranges: ranges.into() }, 10);
        assert_eq!(read(&[0..5, 20..25]), Ok(()));
        assert_eq!(read(&[0..5, 20..26]), Err(too_large(10)));
        assert_eq!(read(&[0..u64::MAX, 0..2]), Err(too_large(10)));
    }
}
