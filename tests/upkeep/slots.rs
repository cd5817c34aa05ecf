//! The ways to open a keyring.

use std::fs;

use super::{COUNT, populated};
use crate::support::{Ran, Scratch};

/// Runs a command with one variable in place of the usual passphrase.
fn with(scratch: &Scratch, (name, secret): (&str, &str), arguments: &[&str]) -> Ran {
    Ran::of(scratch.command(arguments).env_remove("VEILQL_PASSPHRASE").env(name, secret))
}

#[test]
fn every_slot_outlasts_a_rotation_made_through_another() {
    let scratch = populated();
    let add = |arguments: &[&str]| scratch.command(&[&["keys", "add", "db"], arguments].concat());
    scratch.write("secret", b"from a KMS \xff\n");
    Ran::of(add(&["colleague"]).env("VEILQL_NEW_PASSPHRASE", "another one")).succeeded();
    Ran::of(&mut add(&["cron", "--command", "cat secret"])).succeeded();
    let recovery = Ran::of(&mut add(&["paper", "--recovery"])).succeeded().out;
    let listed = scratch.run(&["keys", "list", "db"]).succeeded().out;
    assert_eq!(
        listed,
        "passphrase\tpassphrase\ncolleague\tpassphrase\ncron\tcommand\npaper\trecovery\n"
    );
    let keyring = fs::read_to_string(scratch.path("keyring")).unwrap();
    assert!(!keyring.contains("cat secret") && !keyring.to_uppercase().contains(&recovery[16..24]));

    Ran::of(&mut add(&["cron", "--recovery"])).failed(1, "has a slot named cron already");
    Ran::of(&mut add(&["none"])).failed(1, "set VEILQL_NEW_PASSPHRASE");
    Ran::of(&mut add(&["broken", "--command", "exit 3"])).failed(1, "the key command failed");
    Ran::of(&mut add(&["silent", "--command", "true"])).failed(1, "it printed nothing");
    scratch.run(&["keys", "remove", "db", "passphrase"]).failed(1, "is in use");
    scratch.run(&["keys", "remove", "db", "absent"]).failed(1, "no slot named absent");
    assert_eq!(fs::read_to_string(scratch.path("keyring")).unwrap(), keyring);

    let retyped = recovery.trim().to_lowercase().replace('-', " ").replacen(' ', "-", 1);
    let (colleague, cron) =
        (("VEILQL_PASSPHRASE", "another one"), ("VEILQL_KEY_COMMAND", "cat secret"));
    scratch.run(&["keys", "rotate", "db"]).succeeded();
    for secret in [colleague, cron, ("VEILQL_PASSPHRASE", &retyped)] {
        assert_eq!(with(&scratch, secret, &COUNT).succeeded().out, "n\n2\n");
    }
    with(&scratch, ("VEILQL_KEY_COMMAND", "echo other"), &COUNT).failed(1, "opens no slot");

    with(&scratch, cron, &["keys", "remove", "db", "colleague"]).succeeded();
    with(&scratch, colleague, &COUNT).failed(1, "wrong passphrase");
}

#[test]
fn a_nightly_job_needs_no_terminal_and_does_not_write_the_keyring() {
    let (scratch, cron) = (Scratch::new(), ("VEILQL_KEY_COMMAND", "echo a secret"));
    let init = with(&scratch, cron, &["init", "db", "--keyring", "safe/keyring"]).succeeded();
    assert!(init.err.contains("back that file up"));
    // Permissions would not stop root, so the lock that every change takes is made impossible.
    fs::remove_file(scratch.path("safe/keyring.lock")).unwrap();
    fs::create_dir(scratch.path("safe/keyring.lock")).unwrap();
    let run = |arguments: &[&str]| {
        with(&scratch, cron, &[arguments, &["--keyring", "safe/keyring"]].concat())
    };

    scratch.write("t.csv", "x\n1\n2\n");
    run(&["load", "db", "t", "t.csv"]).succeeded();
    run(&["load", "db", "t", "t.csv", "--mode", "upsert", "--key", "x"]).succeeded();
    run(&["keys", "rotate", "db", "--column", "t.x"]).succeeded();
    run(&["compact", "db"]).succeeded();
    run(&["vacuum", "db", "--retain", "30d"]).succeeded();
    run(&["keys", "rotate", "db"]).failed(1, "cannot use the keyring");
    assert_eq!(run(&COUNT).succeeded().out, "n\n2\n");
}
