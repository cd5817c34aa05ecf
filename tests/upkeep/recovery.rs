//! A lost keyring, made again from the store and a recovery key.

use std::fs;

use super::{COUNT, populated};
use crate::support::{Ran, Scratch, contains, copy_folder, keys_of};

fn add_key(scratch: &Scratch, slot: &str) -> String {
    scratch.run(&["keys", "add", "db", slot, "--recovery"]).succeeded().out.trim().to_owned()
}

/// A new machine, which has only the store.
fn recover(from: &Scratch, key: &str) -> (Scratch, Ran) {
    let new = Scratch::new();
    copy_folder(&from.store(), &new.store());
    let mut command = new.command(&["keys", "recover", "db"]);
    let ran = Ran::of(command.env_remove("VEILQL_PASSPHRASE").env("VEILQL_RECOVERY_KEY", key));
    (new, ran)
}

#[test]
fn the_store_and_the_paper_are_enough_whatever_has_happened_since() {
    let scratch = populated();
    let key = add_key(&scratch, "paper");
    for change in [
        "true",
        "veilql keys rotate db",
        "veilql keys rotate db; veilql vacuum db --now; veilql keys forget-retired db --yes",
        "veilql keys add db other --recovery; veilql keys remove db other",
    ] {
        scratch.shell(change).succeeded();
        let (new, ran) = recover(&scratch, &key);
        ran.succeeded();
        assert_eq!(new.run(&COUNT).succeeded().out, "n\n2\n", "{change}");
        new.run(&["keys", "rotate", "db"]).succeeded();
        assert_eq!(scratch.objects_of_kind("recovery").len(), 1);
    }
}

#[test]
fn the_copy_in_the_store_shows_no_key_and_no_name() {
    let scratch = populated();
    let paper = add_key(&scratch, "in-the-safe");
    let [copy] = scratch.objects_of_kind("recovery").try_into().unwrap();
    let copy = fs::read(copy).unwrap();
    let keys =
        keys_of(&scratch).into_iter().flat_map(|key| [key.to_vec(), hex::encode(key).into()]);
    let mut secrets = keys.chain([paper.into(), "in-the-safe".into()]);
    assert_eq!(secrets.find(|secret| contains(&copy, secret)), None);
}

#[test]
fn a_forgotten_passphrase_is_replaced_and_no_keyring_is_overwritten() {
    let scratch = populated();
    let (key, new) = (add_key(&scratch, "paper"), ("VEILQL_PASSPHRASE", "some words that are new"));
    let recover = || {
        Ran::of(
            scratch.command(&["keys", "recover", "db"]).envs([("VEILQL_RECOVERY_KEY", &*key), new]),
        )
    };
    recover().failed(1, "it has this database already");
    fs::remove_file(scratch.path("keyring")).unwrap();
    scratch.run(&COUNT).failed(1, "veilql keys recover");
    recover().succeeded();
    assert_eq!(Ran::of(scratch.command(&COUNT).envs([new])).succeeded().out, "n\n2\n");
}

#[test]
fn another_key_a_removed_one_or_an_altered_copy_recovers_nothing() {
    let scratch = populated();
    let [key, removed] = ["paper", "leaver"].map(|slot| add_key(&scratch, slot));
    scratch.run(&["keys", "remove", "db", "leaver"]).succeeded();
    let refused = |key: &str, reason| {
        let (new, ran) = recover(&scratch, key);
        ran.failed(1, reason);
        assert!(!new.path("keyring").exists());
    };
    refused("a passphrase", "a recovery key is VEILQL-RECOVERY-");
    refused(&add_key(&populated(), "paper"), "no keyring for that recovery key");
    refused(&removed, "no keyring for that recovery key");

    let [copy] = scratch.objects_of_kind("recovery").try_into().unwrap();
    let mut bytes = fs::read(&copy).unwrap();
    bytes[100] ^= 1;
    fs::write(copy, bytes).unwrap();
    refused(&key, "no keyring for that recovery key");
}
