//! What a vacuum removes, and what it must keep.

use std::fs::File;
use std::time::{Duration, SystemTime};

use veilql::{ErrorKind, LoadOptions, VacuumOptions};
use veilql_protocol::name::Directory;

use super::{now, populated};
use crate::support::{Call, Message, Reader, Scratch, contains, copy_folder, refused, rows};

const SETUP: &str = "
    CREATE TABLE t (x INT, name TEXT PLAIN) WITH (compression = false);
    INSERT INTO t VALUES (1, 'stays'), (2, 'stays'), (987654, 'erase me')";

fn store_has(scratch: &Scratch, text: &str) -> bool {
    scratch.objects().iter().any(|it| contains(&std::fs::read(it).unwrap(), text.as_bytes()))
}

#[tokio::test]
async fn a_deleted_row_stays_for_the_retention_time_and_then_leaves_no_trace() {
    let scratch = Scratch::new();
    let database = scratch.create_with(10, SETUP).await;
    rows(&database, "DELETE FROM t WHERE x > 2").await;
    scratch.write("db/data/notes.txt", "not VeilQL's");

    assert_eq!(database.vacuum(&VacuumOptions::new()).await.unwrap().objects, 0);
    assert!(store_has(&scratch, "erase me"));
    let done = database.vacuum(&VacuumOptions::new().retain(Duration::from_millis(1))).await;
    assert!(done.unwrap().oldest_snapshot >= 2);
    database.vacuum(&now()).await.unwrap();
    assert!(!store_has(&scratch, "erase me") && store_has(&scratch, "not VeilQL's"));
    assert_eq!(rows(&database, "SELECT x FROM t").await, ["1", "2"]);
    database.verify().await.unwrap();

    // Statistics and keys are in manifests, so each that is left is opened.
    let copy = scratch.copy();
    for manifest in copy.manifests().iter().rev() {
        assert_eq!(Reader::of(&copy).bounds(&copy), [(1, 2)]);
        std::fs::remove_file(manifest).unwrap();
    }

    let keys = Reader::of(&scratch).manifest().keys.len();
    rows(&database, "ALTER TABLE t DROP COLUMN name").await;
    database.vacuum(&now()).await.unwrap();
    assert!(!store_has(&scratch, "stays"));
    assert_eq!(Reader::of(&scratch).manifest().keys.len(), keys - 1);
}

#[tokio::test]
async fn a_running_writer_keeps_its_splits_and_its_snapshot() {
    let scratch = Scratch::new();
    let other = scratch.create_with(10, SETUP).await;
    let (database, host) = scratch.open_watched().await;
    let files = [scratch.write("t.csv", "x\n3\n")];
    let purge = async {
        rows(&other, "CREATE TABLE u (x INT); INSERT INTO u VALUES (1); DROP TABLE u").await;
        other.vacuum(&now()).await.unwrap()
    };
    let load = async { database.load("t", &files, &LoadOptions::new()).await };
    let (loaded, purged) = host.pause_before(Call::is_commit).between(load, purge).await;
    assert_eq!(
        (loaded.unwrap().rows_written, purged.writers, purged.oldest_snapshot),
        (Some(1), 1, 2)
    );
    assert_eq!(database.verify().await.unwrap().rows, 4);
}

#[tokio::test]
async fn a_writer_that_commits_during_the_survey_loses_nothing() {
    for directory in [Directory::Staged, Directory::Leases] {
        let scratch = Scratch::new();
        scratch.create_with(10, SETUP).await;
        let ((writer, its_host), (cleaner, host)) =
            (scratch.open_watched().await, scratch.open_watched().await);
        let (insert, options) = (writer.sql("INSERT INTO t VALUES (3, 'new')"), now());
        let (mut insert, mut vacuum) = (Box::pin(insert), Box::pin(cleaner.vacuum(&options)));
        let mut before_commit = its_host.pause_before(Call::is_commit);
        before_commit.reach(&mut insert).await;
        let mut in_survey = host.pause_before(move |call| call == Call::List(directory));
        in_survey.reach(&mut vacuum).await;
        drop(before_commit);
        insert.await.unwrap();
        drop(in_survey);
        assert!(vacuum.await.unwrap().objects > 0);
        assert_eq!(writer.verify().await.unwrap().rows, 4);
    }
}

#[tokio::test]
async fn a_writer_that_was_taken_for_dead_cannot_commit() {
    for has_expired in [true, false] {
        let scratch = Scratch::new();
        let other = scratch.create_with(10, SETUP).await;
        let (database, host) = scratch.open_watched().await;
        let files = [scratch.write("t.csv", "x\n3\n")];
        let purge = async {
            let earlier =
                SystemTime::now() - Duration::from_secs(if has_expired { 601 } else { 0 });
            for lease in scratch.objects_of_kind("0") {
                File::open(lease).unwrap().set_modified(earlier).unwrap();
            }
            // The second frees the name of the manifest that the writer is about to store.
            for _ in 0..3 {
                other
                    .vacuum(&if has_expired { now() } else { now().evict_writers() })
                    .await
                    .unwrap();
            }
            assert_eq!(scratch.objects_of_kind("sealed").len(), 1);
        };
        let load = async { database.load("t", &files, &LoadOptions::new()).await };
        let (loaded, ()) = host.pause_before(Call::is_commit).between(load, purge).await;
        refused(loaded, ErrorKind::Conflict, "took this writer for dead");
        assert_eq!(database.verify().await.unwrap().rows, 3);
    }
}

#[tokio::test]
async fn a_reader_keeps_its_snapshot_and_a_purge_is_not_taken_for_tampering() {
    let scratch = Scratch::new();
    let other = scratch.create_with(10, SETUP).await;
    let (database, host) = scratch.open_watched().await;
    for (options, expected) in [(VacuumOptions::new(), "1"), (now(), "201")] {
        let change = async {
            rows(&other, "UPDATE t SET x = x + 100").await;
            other.vacuum(&options).await.unwrap();
        };
        let pause = host.pause_before(|call| call == Call::Request);
        let (seen, ()) = pause.between(rows(&database, "SELECT x FROM t"), change).await;
        assert_eq!(seen[0], expected);
    }
}

#[tokio::test]
async fn a_client_that_slept_through_a_vacuum_sees_the_newest_commit() {
    let scratch = Scratch::new();
    let sleeper = scratch.create_with(10, SETUP).await;
    for arguments in [
        &["sql", "db", "-c", "DELETE FROM t"][..],
        &["vacuum", "db", "--now"],
        &["vacuum", "db", "--now"],
    ] {
        scratch.run(&[arguments, &["--state", "elsewhere"]].concat()).succeeded();
    }
    assert_eq!(rows(&sleeper, "SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test]
async fn a_purge_that_could_not_erase_fails() {
    let scratch = Scratch::new();
    let other = scratch.create_with(10, SETUP).await;
    let (database, host) = scratch.open_watched().await;
    let purge = async {
        rows(&other, "DELETE FROM t WHERE x > 2").await;
        scratch.run(&["vacuum", "db", "--now"])
    };
    let write = database.sql("CREATE TABLE u AS SELECT 1 AS x");
    let (_, ran) = host.pause_before(Call::is_commit).between(write, purge).await;
    ran.failed(4, "not all was erased");
    assert!(store_has(&scratch, "erase me"));

    // This store says that it has deleted, and has not.
    let (kept, data) = (scratch.copy(), scratch.path("db/data"));
    host.cheat(move |message| {
        if let Message::Before(Call::List(Directory::Data), _) = message {
            copy_folder(&kept.path("db/data"), &data);
        }
    });
    refused(database.vacuum(&now()).await, ErrorKind::Unavailable, "did not delete");
}

#[test]
fn nothing_is_deleted_through_a_symbolic_link() {
    let (scratch, other) = (populated(), populated());
    let (before, link) = (other.objects(), scratch.path("db/data"));
    let name = other.objects_of_kind("sealed")[0].file_name().unwrap().to_owned();
    std::os::unix::fs::symlink(other.path("db/data").join(&name), link.join(&name)).unwrap();
    scratch.run(&["vacuum", "db", "--now"]).succeeded();

    std::fs::remove_dir_all(&link).unwrap();
    std::os::unix::fs::symlink(other.path("db/data"), link).unwrap();
    scratch.run(&["vacuum", "db", "--now"]).failed(1, "is a symbolic link");
    assert_eq!(other.objects(), before);
}
