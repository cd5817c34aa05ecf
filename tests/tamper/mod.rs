//! A host that misbehaves in each way that VC3 names. `checks.toml` lists the checks that these
//! tests must notice the loss of.

mod cheats;
mod forger;
mod host_computed;
mod index;
mod selection;
mod shuffle;
mod storage;
mod verified;
mod world;

#[test]
fn every_listed_check_is_still_in_the_source() {
    let listed =
        crate::support::run_script("scripts/python", &["tests/tamper/remove_checks.py", "--list"]);
    assert!(listed.lines().count() > 20, "{listed}");
}
