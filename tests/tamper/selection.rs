//! A host that lies in a selection meets an integrity error, before any other column is read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use rand::prelude::*;
use veilql::{Database, ErrorKind, Integrity, Placement};
use veilql_protocol::Id;
use veilql_protocol::selection::{pack_rows, unpack_rows};
use veilql_protocol::stage::Request;

use crate::support::{
    ALWAYS_SELECT, Message, PLACEMENTS, Reader, Scratch, TestHost, cells, refused, rows, seeds,
};

const SPLIT_ROWS: u32 = 300;
/// Uncompressed, so that `secret` has leaves of the hash tree to itself.
const SETUP: &str = "
    CREATE TABLE t (d INT ENCRYPTED WITH DET(k), o INT ENCRYPTED WITH OPE, r SMALLINT ENCRYPTED WITH ORE, p TEXT PLAIN,
        secret TEXT) WITH (compression = false);
    INSERT INTO t SELECT nullif(value % 50, 0), value * 7 % 200, value * 11 % 100, concat('p', value % 30),
        lpad(value::TEXT, 40, '0') FROM generate_series(1, 600);
    CREATE TABLE u (k INT ENCRYPTED WITH DET(k), name TEXT ENCRYPTED WITH DET)
        AS SELECT value, concat('n', value % 20) FROM generate_series(1, 50)";

/// Each with the operator that the host runs. In every split at least two rows pass, and two do not.
const STATEMENTS: [(&str, &str); 12] = [
    ("filter", "SELECT max(secret), count(*) FROM t WHERE d = 7"),
    ("filter", "SELECT max(secret), count(*) FROM t WHERE d IN (3, 9, 11, 40, 77)"),
    ("filter", "SELECT max(secret), count(*) FROM t WHERE d IS NULL"),
    ("filter", "SELECT max(secret), count(*) FROM t WHERE o BETWEEN 10 AND 19"),
    ("filter", "SELECT max(secret), count(*) FROM t WHERE r < 4"),
    ("filter", "SELECT max(secret), count(*) FROM t WHERE p = 'p3'"),
    ("filter", "SELECT max(secret), count(*) FROM t WHERE o < 100 AND d = 8"),
    ("filter", "SELECT max(secret), count(*) FROM t WHERE r = 5 OR p > 'p8'"),
    ("semi-join", "SELECT max(secret), count(*) FROM t JOIN u ON d = k WHERE name = 'n4'"),
    ("top-k", "SELECT secret FROM t ORDER BY o DESC, secret LIMIT 20"),
    ("min-max", "SELECT min(p) FROM t"),
    ("filter", "UPDATE t SET secret = secret WHERE d = 12"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lie {
    Omit,
    Add,
    /// One row twice, in the place of another.
    Repeat,
    Reorder,
    /// A row that does not pass, in the place of one that does.
    Swap,
    Invent,
    Nothing,
    Garble,
    /// The reply to another query, split or snapshot.
    Replay,
}

const LIES: [(Lie, &str); 9] = [
    (Lie::Omit, "has too few or too many rows"),
    (Lie::Add, "has too few or too many rows"),
    (Lie::Repeat, "repeats a row, or is out of order"),
    (Lie::Reorder, "repeats a row, or is out of order"),
    (Lie::Swap, "has a row that does not pass"),
    (Lie::Invent, "names a row that does not exist"),
    (Lie::Nothing, "has too few or too many rows"),
    (Lie::Garble, "is malformed"),
    (Lie::Replay, "the host's "),
];

struct Liar {
    /// It is told of each split of `t` but the spared one.
    lie: Option<Lie>,
    spared: Option<Id>,
    random: StdRng,
    earlier: Vec<Bytes>,
    /// In each split of `t`, bytes that only a read of `secret` takes.
    secrets: BTreeMap<Id, Range<u64>>,
    has_read_secrets: bool,
}

impl Liar {
    fn handle(&mut self, message: Message) {
        match message {
            Message::Ask(Request::Read { split, ranges }) => {
                let overlaps = |it: &Range<u64>| {
                    ranges.iter().any(|read| read.start < it.end && it.start < read.end)
                };
                self.has_read_secrets |= self.secrets.get(split).is_some_and(overlaps);
            }
            Message::Reply(Request::Select { tokens, .. }, reply)
                if tokens.split.rows == SPLIT_ROWS =>
            {
                let honest = reply.clone();
                if let Some(lie) = self.lie.filter(|_| self.spared != Some(tokens.split.id)) {
                    *reply = self.told_as(lie, &honest);
                    assert_ne!(*reply, honest);
                }
                if !self.earlier.contains(&honest) {
                    self.earlier.push(honest);
                }
            }
            _ => {}
        }
    }

    fn told_as(&mut self, lie: Lie, honest: &Bytes) -> Bytes {
        let (mut rows, random) = (unpack_rows(honest).unwrap(), &mut self.random);
        let (at, last) = (random.random_range(1..rows.len()), rows.len() - 1);
        let other = (0..SPLIT_ROWS).filter(|row| !rows.contains(row)).choose(random).unwrap();
        match lie {
            Lie::Omit => _ = rows.remove(at),
            Lie::Add => rows.push(other),
            Lie::Repeat => rows[at] = rows[at - 1],
            Lie::Reorder => rows.swap(at, at - 1),
            Lie::Swap => rows[at] = other,
            Lie::Invent => rows[last] = SPLIT_ROWS + other,
            Lie::Nothing => rows.clear(),
            Lie::Garble => return [&honest[..], &[0]].concat().into(),
            Lie::Replay => {
                let others = || self.earlier.iter().filter(|it| *it != honest);
                let alike = others().filter(|it| it.len() == honest.len()).choose(random);
                return alike.or_else(|| others().choose(random)).unwrap().clone();
            }
        }
        if lie != Lie::Reorder {
            rows.sort_unstable();
        }
        pack_rows(&rows).into()
    }
}

struct World {
    database: Database,
    host: TestHost,
    liar: Arc<Mutex<Liar>>,
    _scratch: Scratch,
}

impl World {
    async fn new(placement: Placement) -> Self {
        let (scratch, host) = (Scratch::new(), TestHost::default());
        let honest = scratch.create_with(SPLIT_ROWS as usize, SETUP).await;
        rows(&honest, "SET veilql.integrity = 'strict'").await;
        let options = host.install(scratch.options(placement)).split_rows(SPLIT_ROWS as usize);
        let database = Database::open(scratch.store(), &options).await.unwrap();
        rows(&database, ALWAYS_SELECT).await;
        let (lie, spared, earlier, secrets, has_read_secrets) = Default::default();
        let liar = Liar {
            lie,
            random: StdRng::seed_from_u64(0),
            spared,
            earlier,
            secrets,
            has_read_secrets,
        };
        let liar = Arc::new(Mutex::new(liar));
        let handler = liar.clone();
        host.cheat(move |message| handler.lock().unwrap().handle(message));

        // The first round gives the host the replies of a snapshot that the UPDATE then ends.
        for (operator, statement) in STATEMENTS {
            let (ours, strict) =
                (database.sql(statement).await.unwrap(), honest.sql(statement).await.unwrap());
            let named = format!("{operator}: counted and rechecked");
            assert!(ours.receipt.host_operators.contains(&named), "{statement}: {}", ours.receipt);
            assert_eq!(
                (ours.receipt.integrity, cells(&ours.batches)),
                (Integrity::Verified, cells(&strict.batches))
            );
        }
        let manifest = Reader::of(&scratch).manifest();
        let secrets = manifest.table("t").unwrap().splits.iter().map(|split| {
            let (stored, leaf) =
                (split.layout().columns[4].pages.stored_whole(), split.tree.unwrap().leaf_bytes);
            (split.id, stored.start + leaf..stored.end - leaf)
        });
        liar.lock().unwrap().secrets = secrets.collect();
        rows(&database, STATEMENTS[0].1).await;
        assert!(liar.lock().unwrap().has_read_secrets);
        Self { database, host, liar, _scratch: scratch }
    }

    /// The host lies about one split of `t` or both, so the statement must fail.
    async fn try_out(&self, statement: usize, (lie, reason): (Lie, &str), seed: u64) {
        {
            let (mut liar, mut random) = (self.liar.lock().unwrap(), StdRng::seed_from_u64(seed));
            let spared = liar.secrets.keys().nth(random.random_range(0..3)).copied();
            (liar.lie, liar.spared, liar.random) = (Some(lie), spared, random);
            liar.has_read_secrets = false;
        }
        let outcome = self.database.sql(STATEMENTS[statement].1).await;
        self.host.take_seen();
        let trial = format!("seed {seed}, {lie:?}, statement {statement}");
        let error = outcome.err().unwrap_or_else(|| panic!("{trial}: the lie was accepted"));
        let is_caught = error.kind() == ErrorKind::Integrity && error.to_string().contains(reason);
        assert!(is_caught && !self.liar.lock().unwrap().has_read_secrets, "{trial}: {error}");
    }
}

#[tokio::test]
async fn each_lie_in_each_operator_is_caught() {
    for placement in PLACEMENTS {
        let world = World::new(placement).await;
        for statement in 0..STATEMENTS.len() {
            for lie in LIES {
                world.try_out(statement, lie, statement as u64).await;
            }
        }
    }
}

#[tokio::test]
async fn at_random() {
    let (world, seeds) = (World::new(Placement::Client).await, seeds(0..400));
    for seed in seeds.clone() {
        let mut random = StdRng::seed_from_u64(!seed);
        let (statement, lie) = (random.random_range(0..STATEMENTS.len()), LIES.choose(&mut random));
        world.try_out(statement, *lie.unwrap(), seed).await;
    }
    println!("{} lies, and each was refused", seeds.count());
}

#[tokio::test]
async fn wrong_tokens_for_a_joins_keys_are_caught() {
    let world = World::new(Placement::Client).await;
    for (forged, reason) in [(&[0x80][..], "too few or too many rows"), (&[0xff], "malformed")] {
        world.host.cheat(move |message| {
            if let Message::Reply(Request::Tokens { .. }, reply) = message {
                *reply = forged.into();
            }
        });
        refused(world.database.sql(STATEMENTS[8].1).await, ErrorKind::Integrity, reason);
    }
}

/// A write never takes the host's word, whatever the session allows a query.
#[tokio::test]
async fn a_write_is_checked_even_if_the_host_is_trusted() {
    let world = World::new(Placement::Client).await;
    rows(&world.database, crate::support::TRUST_HOST).await;
    world.try_out(STATEMENTS.len() - 1, LIES[0], 0).await;
}
