//! Damaged, missing, swapped and older objects.

use std::fs;

use veilql::{ErrorKind, Placement};
use veilql_protocol::name::ObjectName;

use crate::support::{ALWAYS_SELECT, Message, Reader, Scratch, copy_folder, refused, rows};

const SETUP: &str = "CREATE TABLE t (k INT ENCRYPTED WITH DET, v TEXT); INSERT INTO t VALUES (1, 'a'); INSERT INTO t VALUES (2, 'b')";
const QUERY: &str = "SELECT k, v FROM t WHERE k <> 3";

fn populated() -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&["init", "db"]).succeeded();
    scratch.sql(SETUP).succeeded();
    scratch
}

#[tokio::test]
async fn any_flipped_byte_of_a_split_is_noticed() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    // The query then reads all but the hash tree's nodes.
    rows(&database, &format!("{SETUP}; {ALWAYS_SELECT}")).await;
    for object in [&scratch.objects_of_kind("sealed")[0], &scratch.objects_of_kind("tokens")[0]] {
        let whole = fs::read(object).unwrap();
        let is_sealed = object.extension().unwrap() == "sealed";
        let contents =
            Reader::of(&scratch).manifest().splits().next().unwrap().tree.unwrap().length;
        for position in (0..12).chain((12..whole.len()).step_by(23)).chain([whole.len() - 1]) {
            let mut altered = whole.clone();
            altered[position] ^= 0x10;
            fs::write(object, altered).unwrap();
            let kinds = (
                database.sql(QUERY).await.err().map(|error| error.kind()),
                database.verify().await.err().map(|error| error.kind()),
            );
            assert_eq!(
                kinds,
                (
                    (!is_sealed || (position as u64) < contents).then_some(ErrorKind::Integrity),
                    Some(ErrorKind::Integrity)
                ),
                "byte {position} of {object:?}"
            );
        }
        fs::write(object, whole).unwrap();
    }
    assert_eq!(database.verify().await.unwrap().rows, 2);
}

#[test]
fn a_damaged_missing_or_swapped_object_gives_status_3_and_no_rows() {
    let scratch = populated();
    let query = format!("{ALWAYS_SELECT}; {QUERY}");
    let manifests: Vec<_> =
        scratch.objects().into_iter().filter(|path| path.extension().is_none()).rev().collect();
    for objects in [scratch.objects_of_kind("sealed"), scratch.objects_of_kind("tokens"), manifests]
    {
        let (object, whole) = (&objects[0], fs::read(&objects[0]).unwrap());
        let flipped = |position: usize| {
            let mut altered = whole.clone();
            altered[position] ^= 1;
            altered
        };
        // In a manifest, byte 7 is the format's version and byte 12 is in the database's id.
        let replacements = [
            flipped(7),
            flipped(12),
            flipped(whole.len() / 2),
            whole[..whole.len() / 2].to_vec(),
            Vec::new(),
            fs::read(&objects[1]).unwrap(),
        ];
        for replacement in replacements {
            fs::write(object, replacement).unwrap();
            scratch.sql(&query).failed(3, "integrity check failed");
        }
        fs::remove_file(object).unwrap();
        scratch.sql(&query).failed(3, "integrity check failed");
        scratch.run(&["verify", "db"]).failed(3, "integrity check failed");
        fs::write(object, whole).unwrap();
    }
    scratch.run(&["verify", "db"]).succeeded();

    fs::remove_dir_all(scratch.path("db/manifests")).unwrap();
    scratch.sql(QUERY).failed(3, "manifests are missing");
}

#[test]
fn a_forged_manifest_with_a_good_checksum_is_refused() {
    let scratch = populated();
    let newest = scratch.objects().pop().unwrap();
    let whole = fs::read(&newest).unwrap();
    let forge = |position: usize| {
        let mut forged = whole[..whole.len() - 32].to_vec();
        forged[position] ^= 1;
        forged.extend(veilql_protocol::Digest::of(&forged).0);
        fs::write(&newest, forged).unwrap();
        scratch.sql(QUERY)
    };
    forge(200).failed(3, "fails authentication");
    forge(40).failed(3, "not sealed under this database's key");
    forge(7).failed(1, "is in format 3");
}

#[test]
fn a_rollback_is_caught_even_after_the_history_has_grown_again() {
    let scratch = populated();
    copy_folder(&scratch.store(), &scratch.path("backup"));
    scratch.sql("INSERT INTO t VALUES (1, 'c')").succeeded();
    copy_folder(&scratch.path("backup"), &scratch.store());
    scratch.sql(QUERY).failed(3, "rolled back");

    // A client with no pin cannot tell, and says so.
    let fork = "INSERT INTO t VALUES (1, 'x'); INSERT INTO t VALUES (1, 'y')";
    let fresh = |sql| scratch.run(&["sql", "db", "--state", "fresh", "--receipt", "r", "-c", sql]);
    for (sql, is_first) in [(fork, true), (QUERY, false)] {
        assert_eq!(fresh(sql).succeeded().err.contains("no pin"), is_first);
        let receipt = fs::read_to_string(scratch.path("r")).unwrap();
        assert!(receipt.contains(&format!("\"trusted_on_first_use\":{is_first}")), "{receipt}");
    }
    scratch.sql(QUERY).failed(3, "is not the one that this client saw");
}

#[test]
fn a_database_can_move_but_cannot_take_anothers_place() {
    let scratch = populated();
    scratch.run(&["init", "other"]).succeeded();
    fs::rename(scratch.store(), scratch.path("moved")).unwrap();
    let count =
        |at| scratch.run(&["sql", at, "--format", "csv", "-c", "SELECT count(*) AS n FROM t"]);
    let refusal = count("moved");
    refusal.failed(3, "this address is new");
    let accept = refusal.err.split('`').nth(1).unwrap();
    let id = accept.rsplit(' ').next().unwrap();
    copy_folder(&scratch.path("other"), &scratch.path("swapped"));
    scratch.run(&["accept", "swapped", id]).failed(3, &format!("and not {id}"));
    count("swapped").failed(3, "this address is new");
    scratch.run(&["accept", "moved", "1234"]).failed(1, "32 hexadecimal digits");

    scratch.shell(accept).succeeded();
    let moved = count("moved").succeeded();
    assert_eq!((moved.out.as_str(), moved.err.as_str()), ("n\n2\n", ""));

    std::os::unix::fs::symlink("other", scratch.store()).unwrap();
    scratch.sql("SELECT 1").failed(3, "now holds");
    fs::remove_file(scratch.store()).unwrap();
    fs::rename(scratch.path("other"), scratch.store()).unwrap();
    scratch.sql("SELECT 1").failed(3, "now holds");
}

#[test]
fn a_new_machine_is_not_rolled_back_past_the_keyrings_floor() {
    for raise in [
        &["keys", "refresh", "db"][..],
        &["keys", "add", "db", "paper", "--recovery"],
        &["sql", "db", "-c", "ALTER DATABASE SET POLICY 'no PLAIN'"],
        &["sql", "db", "-c", "ALTER TABLE t ALTER k SET SEALED"],
    ] {
        let scratch = populated();
        let old = scratch.copy();
        scratch.sql("INSERT INTO t VALUES (3, 'c')").succeeded();
        scratch.run(raise).succeeded();
        copy_folder(&old.store(), &scratch.store());
        scratch.run(&["sql", "db", "--state", "fresh", "-c", QUERY]).failed(3, "rolled back");
    }
}

#[test]
fn a_stray_file_is_not_taken_for_a_manifest() {
    let scratch = populated();
    scratch.write("db/manifests/999", "");
    scratch.sql(QUERY).succeeded();
}

#[tokio::test]
async fn a_running_client_notices_a_fork_even_if_its_state_file_is_lost() {
    let scratch = populated();
    let (fork, database) = (scratch.copy(), scratch.open().await);
    rows(&database, "DELETE FROM t").await;
    fork.sql("INSERT INTO t VALUES (3, 'x'); INSERT INTO t VALUES (4, 'y')").succeeded();
    copy_folder(&fork.store(), &scratch.store());
    fs::remove_file(scratch.path("state")).unwrap();
    refused(database.sql(QUERY).await, ErrorKind::Integrity, "rolled back");
}

#[test]
fn verify_notices_what_no_query_reads() {
    let scratch = populated();
    let [sealed, tokens] = ["sealed", "tokens"].map(|kind| scratch.objects_of_kind(kind).remove(0));
    for object in [sealed, tokens, scratch.manifests().remove(1)] {
        let whole = fs::read(&object).unwrap();
        fs::write(&object, [&whole[..], &[0]].concat()).unwrap();
        scratch.run(&["verify", "db"]).failed(3, "is altered");
        fs::write(&object, whole).unwrap();
    }
}

#[tokio::test]
async fn a_store_that_claims_to_have_a_new_split_is_not_believed() {
    let scratch = populated();
    let (database, host) = scratch.open_watched().await;
    host.cheat(|message| {
        if let Message::Created(ObjectName::Sealed(_), created) = message {
            *created = false;
        }
    });
    refused(database.sql("INSERT INTO t VALUES (3, 'c')").await, ErrorKind::Integrity, "already");
}

#[test]
fn damage_gives_status_3_when_emulated() {
    let scratch = populated();
    fs::write(&scratch.objects_of_kind("sealed")[0], b"").unwrap();
    scratch.run(&["sql", "db", "--enclave", "emulated", "-c", QUERY]).failed(3, "cut short");
}
