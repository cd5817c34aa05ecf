//! `docs/joint.md`, and the command's messages.

use std::process::Command;

use crate::support::{BINARY, IMAGE, Ran, Scratch, repository};

/// Runs `bash` in the scratch folder, with only what a reader of the guide has.
fn shell(scratch: &Scratch, script: &str) -> Ran {
    let folder = std::path::Path::new(BINARY).parent().unwrap().display();
    let path = format!("{folder}:{}", std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-ec", script]).env_clear().env("PATH", path).env("VEILQL_ENCLAVE_IMAGE", &*IMAGE);
    Ran::of(bash.env("HOME", "/nonexistent").current_dir(scratch.path("")))
}

#[test]
fn the_guide_runs_as_pasted_and_prints_what_it_shows() {
    let guide = std::fs::read_to_string(repository().join("docs/joint.md")).unwrap();
    let blocks = guide.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap());
    let of = |kind| Vec::from_iter(blocks.clone().filter(|it| it.0 == kind).map(|it| it.1));
    let scratch = Scratch::new();
    let ran = shell(&scratch, &of("sh").concat()).succeeded();
    let printed = ran.out + &ran.err;
    assert!(of("text").len() >= 4);
    for line in of("text").concat().lines() {
        assert!(line.split('…').all(|part| printed.contains(part)), "{line}\n{printed}");
    }

    let helper = of("sh")[0].split("\n\n").next().unwrap();
    let run = |command: &str| shell(&scratch, &format!("{helper}\n{command}"));
    let approve = "by north joint approve study.json north.db";
    run(&format!("{approve} --yes")).failed(1, "that takes --danger-trust-emulated");
    run(&format!("{approve} --danger-trust-emulated")).failed(1, "nothing was signed");
    run("by south joint approve study.json north.db").failed(1, "it has no key for database");
    run("by ann joint run study.json north.approval").failed(1, "south has not approved");
    run("by ann joint run study.json *.approval --receipt south.db/rows")
        .failed(1, "where the host would read it");
    run("by ann joint run north.source north.approval").failed(1, "its kind is source");
    run("by south joint run study.json *.approval")
        .failed(1, "not among the agreement's recipients");
    run("by south joint source south.db --as south --columns labs -o labs.csv")
        .failed(1, "is no source");
    run("by south joint source south.db --as south --columns labs -o south.keys")
        .failed(1, "the keyring");
    run("by south grant south.db --to ann.id --columns 'labs(levle)'")
        .failed(1, "did you mean level?");
    run("by south grant south.db --to veilql-id-00 --columns labs").failed(2, "mistyped");
    run("by bob sql north.db --grant ann.grant -c 'SELECT 1'")
        .failed(1, "make one with `veilql identity`");
    run("veilql receipt verify study.receipt --owner north.id --owner south.id")
        .failed(3, "proves nothing");

    let key = std::fs::read_to_string(scratch.path("ann.id")).unwrap();
    let changed =
        "VEILQL_NEW_PASSPHRASE='another long passphrase' by ann identity --change-passphrase";
    assert_eq!(run(changed).succeeded().out, key);
    run("by ann identity").failed(1, "wrong passphrase");
    let again = "VEILQL_PASSPHRASE='another long passphrase' veilql identity --keyring ann.keys";
    assert_eq!(run(again).succeeded().out, key);
}
