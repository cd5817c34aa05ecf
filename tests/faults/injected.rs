//! Each call to the store fails in its turn.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use veilql::{Database, ErrorKind};
use veilql_protocol::Fault;

use super::{Template, Work};
use crate::support::{BINARY, Call, Message, Ran, TestHost};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Failure {
    /// The call is carried out, and its answer is lost.
    AnswerLost,
    /// The call and all after it fail, so nothing is cleaned up.
    Outage,
    /// From this call on, nothing can be stored.
    DiskFull,
}

async fn fail_each_call(work: Work) {
    let template = Template::new().await;
    for failure in [Failure::AnswerLost, Failure::Outage, Failure::DiskFull] {
        for turn in 0.. {
            let (copy, host) = (template.scratch.copy(), TestHost::default());
            let options = host.install(template.options(&copy));
            let database = Database::open(copy.store(), &options).await.unwrap();
            let calls = Arc::new(AtomicUsize::new(0));
            let counted = calls.clone();
            host.cheat(move |message| {
                let next = || counted.fetch_add(1, Ordering::Relaxed);
                let answer = match (failure, message) {
                    // A job's own requests are many and alike, and fail it in one way.
                    (Failure::AnswerLost, Message::After(Call::Request, _)) => return,
                    (Failure::AnswerLost, Message::After(_, answer)) if next() == turn => answer,
                    (Failure::Outage, Message::Before(_, answer)) if next() >= turn => answer,
                    (Failure::DiskFull, Message::Before(Call::Create(_), answer))
                        if next() >= turn =>
                    {
                        answer
                    }
                    _ => return,
                };
                *answer = Err(Fault::unavailable("the store failed"));
            });

            let trial = format!("{work:?}, {failure:?} at call {turn}");
            let outcome = work.run(&database, &copy).await;
            let has_landed = template.check(&copy, work, &trial).await;
            match outcome {
                Ok(()) => assert!(has_landed, "{trial}"),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Unavailable, "{trial}: {error}");
                    let changes_rows =
                        matches!(work, Work::Load | Work::Update | Work::Transaction);
                    let is_certain = changes_rows && !error.to_string().contains("may or may not");
                    assert!(!(is_certain && has_landed), "{trial}: {error}");
                }
            }
            if calls.load(Ordering::Relaxed) <= turn {
                assert!(turn >= 2, "{trial}");
                println!("{work:?}, {failure:?}: {turn} calls");
                break;
            }
        }
    }
}

#[tokio::test]
async fn during_a_load() {
    fail_each_call(Work::Load).await;
}

#[tokio::test]
async fn during_an_update() {
    fail_each_call(Work::Update).await;
}

#[tokio::test]
async fn during_a_transaction() {
    fail_each_call(Work::Transaction).await;
}

#[tokio::test]
async fn during_a_rotation() {
    fail_each_call(Work::Rotation).await;
}

#[tokio::test]
async fn during_a_vacuum() {
    fail_each_call(Work::Vacuum).await;
}

#[tokio::test]
async fn during_a_compaction() {
    fail_each_call(Work::Compaction).await;
}

/// The system itself cuts a write short: of a split, a manifest or the keyring, by the limit.
#[tokio::test]
async fn when_a_file_cannot_grow() {
    let template = Template::new().await;
    for (work, blocks) in
        [(Work::Update, 0), (Work::Update, 1), (Work::Load, 4), (Work::Rotation, 1)]
    {
        let copy = template.scratch.copy();
        let mut limited = Command::new("sh");
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$@\"");
        limited.args(["-c", &script, "sh", BINARY]).args(work.arguments());
        Ran::of(copy.wrap(&mut limited)).failed(1, "File too large");
        assert!(copy.objects_of_kind("0").is_empty(), "a lease is left");
        template.check(&copy, work, &format!("{work:?} within {blocks} blocks")).await;
    }
}
