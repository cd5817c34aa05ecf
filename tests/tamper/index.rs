//! A host cannot withhold a match, or any part of the way to one.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use veilql::{ErrorKind, Integrity, Placement};
use veilql_protocol::stage::Request;

use crate::support::{Message, PLACEMENTS, Reader, Scratch, TRUST_HOST, cells, refused, rows};

const SETUP: &str = "
    CREATE TABLE t (body TEXT ENCRYPTED WITH KEYWORDS, n INT ENCRYPTED WITH ORE)
        AS SELECT concat('w', value % 2, ' m', value % 20, ' r', value), value FROM generate_series(1, 1000)";

/// Each word, with its count of rows and the number of reads that lead to them.
const WORDS: [(&str, &str, usize); 4] =
    [("none", "0", 1), ("r7", "1", 1), ("m7", "50", 2), ("w1", "500", 3)];

/// Of a cell or more, given the same reply in the search for another word.
type Forgery = fn(&Bytes, &Bytes) -> Vec<u8>;

#[tokio::test]
async fn no_reply_on_the_way_to_a_list_or_its_absence_can_be_forged() {
    let forgeries: [(Forgery, &str); 5] = [
        (|_, _| Vec::new(), "wrong number of bytes"),
        (|own, _| own[..own.len() - 80].to_vec(), "wrong number of bytes"),
        (|own, _| vec![0; own.len()], "fails authentication"),
        (|own, _| [&own[..own.len() - 1], &[!own[own.len() - 1]]].concat(), "fails authentication"),
        (
            |own, other| other.iter().copied().cycle().take(own.len()).collect(),
            "fails authentication",
        ),
    ];
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let (database, host) = scratch.create_watched(placement).await;
        rows(&database, SETUP).await;
        let search = async |word: &str| {
            database.sql(&format!("SELECT count(*) FROM t WHERE matches(body, '{word}')")).await
        };
        let replies = Arc::new(Mutex::new(Vec::new()));
        let noted = replies.clone();
        host.cheat(move |message| {
            if let Message::Reply(Request::Read { .. }, bytes) = message {
                noted.lock().unwrap().push(bytes.clone());
            }
        });
        search("w0").await.unwrap();
        let others = replies.lock().unwrap().clone();

        for (word, count, reads) in WORDS {
            for (read, (forge, reason)) in
                (0..reads).flat_map(|read| forgeries.map(|it| (read, it)))
            {
                let (mut number, other) = (0, others[read].clone());
                host.cheat(move |message| {
                    if let Message::Reply(Request::Read { .. }, bytes) = message {
                        if number == read {
                            // Two words can have the same buckets.
                            let other = if other.starts_with(bytes) {
                                other.slice(1..)
                            } else {
                                other.clone()
                            };
                            *bytes = forge(bytes, &other).into();
                        }
                        number += 1;
                    }
                });
                refused(search(word).await, ErrorKind::Integrity, reason);
            }
            host.cheat(|_| {});
            let output = search(word).await.unwrap();
            assert_eq!(cells(&output.batches), [[count]]);
            assert_eq!(output.receipt.integrity, Integrity::Verified);
        }
    }
}

#[tokio::test]
async fn the_index_of_an_earlier_version_does_not_stand_in() {
    let scratch = Scratch::new();
    let database = scratch.create_with(1000, SETUP).await;
    let index = || {
        let split = Reader::of(&scratch).manifest().tables[0].splits[0].clone();
        let (path, place) =
            (format!("db/data/{}.sealed", split.id), split.layout().columns.remove(0).index);
        let (stored, place) = (std::fs::read(scratch.path(&path)).unwrap(), place.unwrap());
        let [start, end] = [place.start, place.end].map(veilql_protocol::layout::index);
        (path, [&stored[..start], &stored[end..]].map(<[u8]>::to_vec), stored[start..end].to_vec())
    };
    let (_, _, old) = index();
    // So many rows are changed in their split.
    rows(
        &database,
        "SET veilql.allow_weakening = true; UPDATE t SET body = if(n = 7, 'urgent', body)",
    )
    .await;
    let (path, [before, after], new) = index();
    assert_eq!(old.len(), new.len());

    let query = "SELECT n FROM t WHERE matches(body, 'urgent')";
    assert_eq!(rows(&database, query).await, ["7"]);
    scratch.write(&path, [&before[..], &old, &after].concat());
    refused(database.sql(query).await, ErrorKind::Integrity, "fails authentication");
    // No search reads every block, and `verify` does.
    for place in [0, new.len() / 2, new.len() - 1] {
        let mut altered = new.clone();
        altered[place] ^= 1;
        scratch.write(&path, [&before[..], &altered, &after].concat());
        refused(database.verify().await, ErrorKind::Integrity, "is altered");
    }
}

#[tokio::test]
async fn ore_rests_on_a_host_that_is_trusted() {
    let scratch = Scratch::new();
    let (database, host) = scratch.create_watched(Placement::Client).await;
    rows(&database, SETUP).await;
    rows(&database, TRUST_HOST).await;
    let query = "SELECT n FROM t WHERE n < 2";
    host.cheat(|message| {
        if let Message::Reply(Request::Pull { .. }, bytes) = message {
            bytes.clear();
        }
    });
    let withheld = database.sql(query).await.unwrap();
    assert_eq!((withheld.batches.len(), withheld.receipt.integrity), (0, Integrity::HostComputed));

    host.cheat(|_| {});
    let path = &scratch.objects_of_kind("tokens")[0];
    let mut stored = std::fs::read(path).unwrap();
    stored[1000] ^= 1;
    std::fs::write(path, stored).unwrap();
    refused(database.sql(query).await, ErrorKind::Integrity, "does not match the manifest");
    assert_eq!(rows(&database, &format!("SET veilql.integrity = 'strict'; {query}")).await, ["1"]);
}
