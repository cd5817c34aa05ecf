//! The ways to open a keyring.

use std::fs;

use serde_json::Value;

use super::{COUNT, populated};
use crate::support::{Ran, Scratch, Terminal, copy_folder, repository};

/// Runs a command with one variable in place of the usual passphrase.
fn with(scratch: &Scratch, (name, secret): (&str, &str), arguments: &[&str]) -> Ran {
    Ran::of(scratch.command(arguments).env_remove("VEILQL_PASSPHRASE").env(name, secret))
}

#[test]
fn every_slot_outlasts_a_rotation_made_through_another() {
    let scratch = populated();
    let add = |arguments: &[&str]| scratch.command(&[&["keys", "add", "db"], arguments].concat());
    scratch.write("secret", b"from a KMS \xff\n");
    Ran::of(add(&["colleague"]).env("VEILQL_NEW_PASSPHRASE", "the colleague's own words"))
        .succeeded();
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
        (("VEILQL_PASSPHRASE", "the colleague's own words"), ("VEILQL_KEY_COMMAND", "cat secret"));
    scratch.run(&["keys", "rotate", "db"]).succeeded();
    for secret in [colleague, cron, ("VEILQL_PASSPHRASE", &retyped)] {
        assert_eq!(with(&scratch, secret, &COUNT).succeeded().out, "n\n2\n");
    }
    with(&scratch, ("VEILQL_KEY_COMMAND", "echo other"), &COUNT).failed(1, "opens no slot");

    let leaver = scratch.copy();
    with(&scratch, cron, &["keys", "remove", "db", "colleague"]).succeeded();
    with(&scratch, colleague, &COUNT).failed(1, "wrong passphrase");
    copy_folder(&scratch.store(), &leaver.store());
    with(&leaver, colleague, &COUNT).failed(3, "not sealed under this database's key");
}

#[test]
fn a_trivial_passphrase_is_refused() {
    let scratch = Scratch::new();
    for weak in ["a", "seven c", "password", "12345678", "aaaaaaaaaaaa", "qwertyuiop"] {
        with(&scratch, ("VEILQL_PASSPHRASE", weak), &["init", "db"]).failed(1, "too weak");
    }
    with(&scratch, ("VEILQL_KEY_COMMAND", "echo a"), &["init", "db"]).failed(1, "too weak");
    assert!(!scratch.path("keyring").exists());
    scratch.run(&["init", "db"]).succeeded();
    let mut add = scratch.command(&["keys", "add", "db", "second"]);
    Ran::of(add.env("VEILQL_NEW_PASSPHRASE", "a")).failed(1, "too weak");
}

/// Changes the entry of the keyring's only database.
fn edit_entry(scratch: &Scratch, edit: impl FnOnce(&mut Value)) {
    let mut keyring: Value =
        serde_json::from_slice(&fs::read(scratch.path("keyring")).unwrap()).unwrap();
    edit(keyring["databases"].as_object_mut().unwrap().values_mut().next().unwrap());
    scratch.write("keyring", keyring.to_string());
}

#[test]
fn an_entry_that_is_altered_without_its_keys_is_refused() {
    let mut slot = Value::Null;
    edit_entry(&populated(), |entry| slot = entry["slots"][0].clone());
    slot["name"] = "stranger".into();
    let paste = |entry: &mut Value| entry["slots"].as_array_mut().unwrap().push(slot.clone());
    let remove = |entry: &mut Value, field| _ = entry.as_object_mut().unwrap().remove(field);
    let rotate = |scratch: &Scratch| scratch.run(&["keys", "rotate", "db"]);

    let released = Scratch::copy_of(&repository().join("tests/format/1"));
    let (pasted, migrated) = (released.copy(), released);
    edit_entry(&pasted, paste);
    rotate(&pasted).failed(1, "slot stranger was never given the keys");
    rotate(&migrated).succeeded();

    let own = populated();
    rotate(&own).succeeded();
    let edits: [&dyn Fn(&mut Value); 4] = [
        &paste,
        &|entry| _ = (paste(entry), remove(entry, "tags")),
        &|entry| remove(entry, "floor"),
        &|entry| entry["keys"][0]["state"] = "active".into(),
    ];
    for (scratch, edit) in
        [&own, &migrated].into_iter().flat_map(|it| edits.map(|edit| (it.copy(), edit)))
    {
        edit_entry(&scratch, edit);
        rotate(&scratch).failed(1, "altered without its keys");
    }
}

#[test]
fn forgetting_keys_says_what_is_lost_and_asks_first() {
    let scratch = populated();
    let shell = Terminal::shell(&scratch.command(&["sql", "db"]));
    shell.enter("DELETE FROM t WHERE x = 2;");
    drop(shell);
    scratch.run(&["keys", "rotate", "db"]).succeeded();
    let (forget, keyring) =
        (["keys", "forget-retired", "db"], || fs::read(scratch.path("keyring")).unwrap());
    let (before, unasked) = (keyring(), scratch.run(&forget));
    unasked.failed(1, "nothing was forgotten");
    unasked.failed(1, "every backup of the store");

    let history = || fs::metadata(scratch.path("state.history")).unwrap().len();
    for (answer, is_kept) in [("no\r", true), ("yes\r", false)] {
        let mut terminal = Terminal::start(&scratch.command(&forget));
        terminal.wait_for("Forget them?");
        terminal.press(answer);
        assert_eq!(terminal.status(), Some(is_kept.into()));
        assert_eq!([keyring() == before, history() > 100], [is_kept; 2]);
    }
}

#[test]
fn a_nightly_job_needs_no_terminal_and_does_not_write_the_keyring() {
    let (scratch, cron) = (Scratch::new(), ("VEILQL_KEY_COMMAND", "echo a secret from a vault"));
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
