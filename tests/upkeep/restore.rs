//! Pins that machines compare, and backups that are put back on purpose.

use veilql::{Database, ErrorKind, Placement};

use super::{COUNT, populated};
use crate::support::{Call, Scratch, TestHost, copy_folder, refused};

fn pin(scratch: &Scratch) -> String {
    scratch.run(&["pin", "db"]).succeeded().out.trim().to_owned()
}

#[test]
fn two_machines_find_a_fork_or_a_withheld_commit_by_their_pins() {
    let here = populated();
    let there = here.copy();
    let compare = |own: &Scratch, other| own.run(&["pin", "db", "--compare", &pin(other)]);
    here.sql("INSERT INTO t VALUES (3)").succeeded();
    compare(&here, &there).succeeded();
    compare(&there, &here).failed(3, "withholds commits");
    there.sql("INSERT INTO t VALUES (4)").succeeded();
    compare(&here, &there).failed(3, "different histories");
    let stranger = populated();
    compare(&here, &stranger).failed(3, "a pin of database");
    here.run(&["pin", "db", "--compare", &pin(&here)[..60]]).failed(1, "not a pin");
}

#[test]
fn a_backup_is_accepted_only_by_its_pin_and_only_if_whole() {
    let scratch = populated();
    let (backup, its_pin) = (scratch.copy(), pin(&scratch));
    scratch.sql("DELETE FROM t").succeeded();
    let (later, later_pin) = (scratch.copy(), pin(&scratch));
    let restore = |pin: &str| scratch.run(&["restore", "db", "--accept", pin]);

    copy_folder(&backup.store(), &scratch.store());
    scratch.run(&["restore", "db"]).failed(1, &its_pin);
    restore(&later_pin).failed(3, "does not hold the backup of that pin");
    std::fs::remove_file(&scratch.objects_of_kind("sealed")[0]).unwrap();
    restore(&its_pin).failed(3, "is missing");
    scratch.run(&COUNT).failed(3, "run `veilql restore`");

    copy_folder(&backup.store(), &scratch.store());
    let restored = restore(&its_pin).succeeded();
    assert!(!restored.err.contains("warning"));
    assert_eq!(scratch.sql("INSERT INTO t VALUES (3); SELECT count(*) AS n FROM t").out, "n\n3\n");

    // Another client had seen the commit that was given up.
    let (other, trust) = (later.copy(), ["pin", "db", "--trust", restored.out.trim()]);
    other.run(&trust).failed(3, "different histories");
    copy_folder(&scratch.store(), &other.store());
    other.run(&COUNT).failed(3, "rolled back");
    other.run(&trust).succeeded();
    assert_eq!(other.run(&COUNT).succeeded().out, "n\n3\n");

    copy_folder(&later.store(), &scratch.store());
    scratch.run(&COUNT).failed(3, "rolled back");
}

#[test]
fn trusting_a_pin_does_not_go_back() {
    let scratch = populated();
    let (old, old_pin) = (scratch.copy(), pin(&scratch));
    scratch.sql("DELETE FROM t").succeeded();
    let trust = |pin: &str| scratch.run(&["pin", "db", "--trust", pin]);
    trust(&old_pin).failed(1, "only a restore goes back");
    copy_folder(&old.store(), &scratch.store());
    trust(&old_pin).failed(3, "rolled back");

    // Nor onto a fork that has grown longer.
    old.sql("INSERT INTO t VALUES (3); INSERT INTO t VALUES (4)").succeeded();
    copy_folder(&old.store(), &scratch.store());
    trust(&pin(&old)).failed(3, "rolled back");
    scratch.run(&COUNT).failed(3, "rolled back");
}

#[tokio::test]
async fn a_restore_does_not_land_on_the_history_that_it_gives_up() {
    let scratch = populated();
    let (backup, its_pin) = (scratch.copy(), pin(&scratch));
    scratch.sql("DELETE FROM t").succeeded();
    let (later, host) = (scratch.copy(), TestHost::default());
    copy_folder(&backup.store(), &scratch.store());

    let options = host.install(scratch.options(Placement::Client));
    let pause = host.pause_before(|call| matches!(call, Call::Create(_)));
    let restore = Database::restore(scratch.store(), &options, &its_pin);
    let (outcome, ()) =
        pause.between(restore, async { copy_folder(&later.store(), &scratch.store()) }).await;
    refused(outcome, ErrorKind::Conflict, "has changed");
    copy_folder(&backup.store(), &scratch.store());
    scratch.run(&COUNT).failed(3, "rolled back");
}

#[test]
fn a_backup_from_before_a_rotation_opens_until_its_key_is_forgotten() {
    let scratch = populated();
    let (backup, its_pin) = (scratch.copy(), pin(&scratch));
    scratch.run(&["keys", "rotate", "db"]).succeeded();
    let restore = || {
        copy_folder(&backup.store(), &scratch.store());
        scratch.run(&["restore", "db", "--accept", &its_pin])
    };
    copy_folder(&backup.store(), &scratch.store());
    scratch.run(&["restore", "db"]).failed(1, "could have forged it");
    assert!(restore().succeeded().err.contains("run `veilql keys rotate`"));
    assert!(
        scratch
            .run(&["keys", "forget-retired", "db", "--yes"])
            .succeeded()
            .err
            .contains("deleted: 2")
    );
    assert_eq!(scratch.run(&COUNT).succeeded().out, "n\n2\n");
    restore().failed(3, "not sealed under this database's key");
}
