//! Key rotation, whole and interrupted.

use std::collections::BTreeSet;

use veilql::{Database, ErrorKind, LoadOptions, Placement, Rotation};
use veilql_protocol::Fault;
use veilql_protocol::name::ObjectName;

use super::{COUNT, now, populated};
use crate::support::{
    ALWAYS_SELECT, Call, Message, Reader, Scratch, TRUST_HOST, cells, copy_folder, keys_of,
    refused, rows,
};

const SETUP: &str = "
    CREATE TABLE a (k INT ENCRYPTED WITH DET(d), r INT ENCRYPTED WITH OPE, v INT);
    CREATE TABLE b (k BIGINT ENCRYPTED WITH DET(d));
    INSERT INTO a SELECT value % 3, value, value FROM generate_series(1, 30);
    INSERT INTO b SELECT value % 3 FROM generate_series(1, 27)";
const QUERIES: [(&str, &str); 4] = [
    ("SELECT count(*) FROM a JOIN b ON a.k = b.k WHERE a.k = 1", "90"),
    ("SELECT count(*) FROM (SELECT k FROM a GROUP BY k)", "3"),
    ("SELECT count(DISTINCT k) FROM b WHERE k IN (0, 1)", "2"),
    ("SELECT sum(v) FROM a WHERE r BETWEEN 10 AND 25", "280"),
];

/// Returns how many of the queries used the host, when it was trusted.
async fn check_answers(database: &Database) -> usize {
    let mut hosted = 0;
    for (query, expected) in QUERIES {
        let selected = format!("SET veilql.integrity = 'default'; {ALWAYS_SELECT}; {query}");
        assert_eq!(rows(database, &selected).await, [expected], "{query}");
        rows(database, TRUST_HOST).await;
        let output = database.sql(query).await.unwrap();
        assert_eq!(cells(&output.batches), [[expected]], "{query}");
        hosted += usize::from(!output.receipt.host_operators.is_empty());
    }
    hosted
}

#[tokio::test]
async fn answers_are_right_at_every_commit_of_a_rotation_that_is_cut_short_each_time() {
    let column = |name: &str| Rotation::Column("a".into(), name.into());
    for rotation in [Rotation::Everything, Rotation::Domain("d".into()), column("k"), column("R")] {
        let scratch = Scratch::new();
        let reader = scratch.create_with(3, SETUP).await;
        let (database, host) = scratch.open_watched().await;
        let (mut runs, mut least_hosted) = (0, QUERIES.len());
        let done = loop {
            let second = ObjectName::Manifest(reader.history().await.unwrap().len() as u64 + 1);
            let mut pause = host.pause_before(move |call| call == Call::Create(second));
            tokio::select! {
                done = database.rotate_keys(&rotation) => break done.unwrap(),
                () = pause.reached() => runs += 1,
            }
            // The run's future has been dropped, and its task must not go on.
            std::mem::forget(pause);
            least_hosted = least_hosted.min(check_answers(&reader).await);
        };
        assert!(done.resumed && runs >= 4 && least_hosted < QUERIES.len(), "{rotation}: {runs}");
        assert_eq!(check_answers(&reader).await, QUERIES.len());
        let history = reader.history().await.unwrap();
        assert_eq!(history.iter().filter(|it| it.action.starts_with("start to rotate")).count(), 1);
    }
}

#[tokio::test]
async fn the_keys_that_were_named_are_replaced_and_no_others() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    let ids = || Reader::of(&scratch).manifest().keys.into_keys().collect::<BTreeSet<_>>();
    for (rotation, replaced) in [
        (Rotation::Column("a".into(), "v".into()), 1),
        (Rotation::Column("a".into(), "r".into()), 2),
        (Rotation::Column("b".into(), "k".into()), 3),
        (Rotation::Domain("d".into()), 3),
    ] {
        let before = ids();
        assert!(!database.rotate_keys(&rotation).await.unwrap().resumed);
        assert_eq!((before.difference(&ids()).count(), ids().len()), (replaced, 6), "{rotation}");
    }
    let absent = database.rotate_keys(&Rotation::Domain("absent".into())).await;
    refused(absent, ErrorKind::Invalid, "there is no domain absent");

    let (keys, objects) = (keys_of(&scratch), scratch.objects());
    assert_eq!(database.rotate_keys(&Rotation::Everything).await.unwrap().splits, 6);
    database.vacuum(&now()).await.unwrap();
    assert!(keys_of(&scratch).iter().all(|key| !keys.contains(key)));
    // Only the history stays as it was.
    let kept = Vec::from_iter(scratch.objects().into_iter().filter(|it| objects.contains(it)));
    assert!(kept.len() <= 1 && kept.iter().all(|it| it.extension().unwrap() == "part"), "{kept:?}");
    scratch.open().await.verify().await.unwrap();
}

#[tokio::test]
async fn writers_go_on_during_a_rotation_and_none_lands_under_an_old_key() {
    let scratch = Scratch::new();
    let other = scratch.create_with(10, SETUP).await;
    let (database, host) = scratch.open_watched().await;
    let domain = Rotation::Domain("d".into());

    let pause = host.pause_before(|call| matches!(call, Call::Create(ObjectName::Sealed(_))));
    let writes = "UPDATE a SET v = 0 WHERE r = 1; INSERT INTO b VALUES (7)";
    pause.between(database.rotate_keys(&domain), rows(&other, writes)).await.0.unwrap();
    assert_eq!(rows(&other, "SELECT v FROM a WHERE r = 1").await, ["0"]);

    let files = [scratch.write("b.csv", "k\n7\n")];
    for (table, rotation) in [("b", &domain), ("new", &domain), ("new", &Rotation::Everything)] {
        let load = async {
            database.load(table, &files, &LoadOptions::new().protect("k", "det(d)")).await
        };
        let (loaded, _) =
            host.pause_before(Call::is_commit).between(load, other.rotate_keys(rotation)).await;
        refused(loaded, ErrorKind::Conflict, "try again");
    }
    let insert = rows(&database, "INSERT INTO b VALUES (7)");
    host.pause_before(Call::is_commit).between(insert, other.rotate_keys(&domain)).await.1.unwrap();
    assert_eq!(rows(&other, "SELECT count(*) FROM b WHERE k = 7").await, ["2"]);
    assert_eq!(check_answers(&other).await, QUERIES.len());

    // Of two rotations of the master key, the one that loses must not use a key that is retired.
    let both =
        (database.rotate_keys(&Rotation::Everything), other.rotate_keys(&Rotation::Everything));
    let (late, _) = host.pause_before(Call::is_commit).between(both.0, both.1).await;
    refused(late, ErrorKind::Conflict, "rotated meanwhile");
    assert_eq!(scratch.open().await.forget_retired_keys().await.unwrap(), 4);
    assert_eq!(
        std::fs::read_to_string(scratch.path("keyring")).unwrap().matches("commitment").count(),
        1
    );
}

#[tokio::test]
async fn once_old_keys_are_forgotten_no_manifest_that_still_opens_has_one() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    let old = Reader::of(&scratch).manifest().keys;
    database.rotate_keys(&Rotation::Everything).await.unwrap();
    database.forget_retired_keys().await.unwrap();

    // The host has kept every manifest.
    let mut opened = 0;
    for manifest in scratch.manifests().iter().rev() {
        if Database::inspect_backup(scratch.store(), &scratch.options(Placement::Client))
            .await
            .is_ok()
        {
            assert!(Reader::of(&scratch).manifest().keys.keys().all(|key| !old.contains_key(key)));
            opened += 1;
        }
        std::fs::remove_file(manifest).unwrap();
    }
    assert_eq!(opened, 1);
}

#[tokio::test]
async fn a_rotation_starts_again_if_a_slot_was_removed_on_the_way() {
    let scratch = Scratch::new();
    let other = scratch.create_with(10, SETUP).await;
    other.add_recovery_key("leaver").await.unwrap();
    let (database, host) = scratch.open_watched().await;
    host.cheat(|message| {
        if let Message::Before(Call::Create(ObjectName::Sealed(_)), answer) = message {
            *answer = Err(Fault::unavailable("the disk is full"));
        }
    });
    refused(database.rotate_keys(&Rotation::Everything).await, ErrorKind::Unavailable, "full");
    let known = keys_of(&scratch);
    other.remove_slot("leaver").await.unwrap();
    assert!(keys_of(&scratch).iter().all(|key| !known.contains(key)));
}

#[tokio::test]
async fn a_client_from_which_a_rotation_is_withheld_stops_using_the_old_keys() {
    let scratch = populated();
    let (before, database) = (scratch.copy(), scratch.open().await);
    scratch.run(&["keys", "rotate", "db", "--state", "elsewhere"]).succeeded();
    copy_folder(&before.store(), &scratch.store());
    refused(database.sql("INSERT INTO t VALUES (3)").await, ErrorKind::Integrity, "retired key");
    assert_eq!(scratch.objects().len(), before.objects().len());
}

#[test]
fn an_old_keyring_can_neither_read_nor_forge_after_a_rotation() {
    let scratch = populated();
    let thief = scratch.copy();
    assert!(scratch.run(&["keys", "rotate", "db"]).succeeded().err.contains("back it up again"));
    let stolen = thief.copy();
    copy_folder(&scratch.store(), &stolen.store());
    stolen.run(&COUNT).failed(3, "a copy of its keyring");

    // A client with no pin has only the keyring to tell it that the key is retired.
    thief.sql("DELETE FROM t").succeeded();
    copy_folder(&thief.store(), &scratch.store());
    scratch.run(&[&COUNT[..], &["--state", "fresh"]].concat()).failed(3, "under a retired key");
}
