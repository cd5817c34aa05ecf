//! A cluster that cheats in the shuffle gets no wrong answer accepted.

use std::collections::HashSet;

use bytes::Bytes;
use veilql::{ErrorKind, Integrity};

use crate::support::{Attempt, PlayedCluster, Scratch, cells, refused, rows};

/// Each of the four mappers sends each of the four reducers more than one frame.
const TABLE: &str =
    "CREATE TABLE t AS SELECT v AS k, repeat('x', 2400) || v AS text FROM range(2400) r(v)";
const QUERY: &str = "SELECT count(*), sum(k) FROM (SELECT k, text FROM t GROUP BY k, text)";
const ANSWER: [[&str; 2]; 1] = [["2400", "2878800"]];

const FRAME: &str = "is altered, missing or out of place";
const STRAY: &str = "of no stream that is still open";
const CUT_SHORT: &str = "missing or cut short";
const REPORTS: &str = "is missing for a task, or comes twice";
const SENDERS: &str = "other senders than those that reported";

/// With this job's mappers, another attempt at each, and an earlier job's.
type Cheat = fn(&mut Vec<Attempt>, Vec<Attempt>, &[Attempt]);

/// Where the attempt has its frames for a reducer.
fn to(attempt: &Attempt, reducer: u32) -> Vec<usize> {
    (0..attempt.frames.len()).filter(|&index| attempt.frames[index].0 == reducer).collect()
}

fn with_byte(bytes: &Bytes, index: usize, change: fn(u8) -> u8) -> Bytes {
    let mut bytes = bytes.to_vec();
    bytes[index] = change(bytes[index]);
    bytes.into()
}

/// Its name, what it does, and the words of its refusal.
const CHEATS: [(&str, Cheat, &str); 19] = [
    (
        "a dropped batch",
        |it, _, _| {
            let first = to(&it[0], 1)[0];
            it[0].frames.remove(first);
        },
        FRAME,
    ),
    (
        "a dropped last batch",
        |it, _, _| {
            let last = to(&it[0], 1).pop().unwrap();
            it[0].frames.remove(last);
        },
        CUT_SHORT,
    ),
    (
        "a stream that is ended early",
        |it, _, _| {
            let own = to(&it[0], 1);
            it[0].frames[own[0]].1 = with_byte(&it[0].frames[own[0]].1, 4, |_| 1);
            own[1..].iter().rev().for_each(|&index| _ = it[0].frames.remove(index));
        },
        FRAME,
    ),
    (
        "a duplicated batch",
        |it, _, _| {
            let first = it[0].frames[0].clone();
            it[0].frames.insert(0, first);
        },
        FRAME,
    ),
    ("a duplicated stream", |it, _, _| it[0].frames.extend_from_within(..), STRAY),
    ("reordered batches", |it, _, _| it[0].frames.reverse(), FRAME),
    (
        "an altered batch",
        |it, _, _| it[0].frames[0].1 = with_byte(&it[0].frames[0].1, 99, |byte| !byte),
        FRAME,
    ),
    (
        "misrouted streams",
        |it, _, _| it[0].frames.iter_mut().for_each(|(reducer, _)| *reducer ^= 1),
        FRAME,
    ),
    (
        "streams replayed from another job",
        |it, _, earlier| it[0].frames = earlier[0].frames.clone(),
        FRAME,
    ),
    (
        "a report replayed from another job",
        |it, _, earlier| it[0].report = earlier[0].report.clone(),
        FRAME,
    ),
    ("a withheld mapper", |it, _, _| _ = it.pop(), REPORTS),
    ("a mapper whose streams are withheld", |it, _, _| it[0].frames.clear(), CUT_SHORT),
    ("a withheld report", |it, _, _| it[0].report.clear(), REPORTS),
    ("splits mapped twice", |it, again, _| it.push(again[0].clone()), REPORTS),
    (
        "splits mapped twice and reported once",
        |it, again, _| it[0].frames.extend(again[0].frames.clone()),
        STRAY,
    ),
    (
        "splits mapped twice in the place of others",
        |it, again, _| {
            let as_second =
                |(reducer, frame): &(u32, Bytes)| (*reducer, with_byte(frame, 3, |_| 1));
            it[1].frames = again[0].frames.iter().map(as_second).collect();
        },
        FRAME,
    ),
    (
        "two reports of one task",
        |it, again, _| it.push(Attempt { frames: Vec::new(), ..again[0].clone() }),
        REPORTS,
    ),
    (
        "the report of an attempt that nobody heard",
        |it, again, _| it[0].report = again[0].report.clone(),
        SENDERS,
    ),
    (
        "reducers that heard different attempts",
        |it, again, _| {
            it[0].frames.retain(|(reducer, _)| *reducer != 2);
            it[0]
                .frames
                .extend(again[0].frames.iter().filter(|(reducer, _)| *reducer == 2).cloned());
        },
        SENDERS,
    ),
];

async fn each_cheat_is_caught(shuffle: &str) {
    let scratch = Scratch::new();
    scratch.create_with(600, TABLE).await;
    let (database, cluster) = PlayedCluster::open(&scratch).await;
    rows(&database, &format!("SET veilql.shuffle = '{shuffle}'")).await;
    assert_eq!(cells(&database.sql(QUERY).await.unwrap().batches), ANSWER);
    let earlier = cluster.runs().pop().unwrap().attempts.remove(0);
    assert!(earlier.len() == 4 && to(&earlier[0], 1).len() > 1);

    for (name, cheat, reason) in CHEATS {
        println!("{name}");
        let earlier = earlier.clone();
        cluster.cheat(move |mappers, again| cheat(mappers, again, &earlier));
        refused(database.sql(QUERY).await, ErrorKind::Integrity, reason);
        assert_eq!(HashSet::<_>::from_iter(cluster.runs().iter().map(|run| run.job)).len(), 3);
    }
}

#[tokio::test]
async fn in_the_ordinary_shuffle_between_emulated_enclaves() {
    each_cheat_is_caught("ordinary").await;
}

#[tokio::test]
async fn in_the_private_shuffle_between_emulated_enclaves() {
    each_cheat_is_caught("private").await;
}

#[tokio::test]
async fn a_retried_task_counts_once_and_a_muddled_job_is_run_again_in_emulated_enclaves() {
    let scratch = Scratch::new();
    scratch.create_with(600, TABLE).await;
    let (database, cluster) = PlayedCluster::open(&scratch).await;
    let reruns = async || {
        let output = database.sql(QUERY).await.unwrap();
        assert_eq!(cells(&output.batches), ANSWER);
        assert_eq!(
            (output.receipt.integrity, output.receipt.splits_read),
            (Integrity::HostTrusted, 4)
        );
        output.receipt.cluster.unwrap().reruns
    };
    cluster.cheat(|mappers, again| mappers[0] = again[0].clone());
    assert_eq!(reruns().await, 0);

    let (mut muddles, (_, muddle, _)) = (0..2, CHEATS[CHEATS.len() - 1]);
    cluster.cheat(move |mappers, again| _ = muddles.next().map(|_| muddle(mappers, again, &[])));
    assert_eq!(reruns().await, 2);
}
