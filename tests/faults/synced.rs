//! What is on the disk before a commit is acknowledged, as the system calls show it.

use std::process::Command;

use super::{Template, Work};
use crate::support::{BINARY, Ran};

#[tokio::test]
async fn each_file_is_synced_before_it_is_named_and_its_folder_before_the_next() {
    let scratch = Template::new().await.scratch;
    let mut strace = Command::new("strace");
    strace.args(["-f", "-y", "-o", "trace", "-e", "trace=fsync,linkat,/^rename", BINARY]);
    Ran::of(scratch.wrap(strace.args(Work::Rotation.arguments()))).succeeded();

    let trace = std::fs::read_to_string(scratch.path("trace")).unwrap();
    let (mut last_synced, mut due, mut named) = ("", None, Vec::new());
    for line in trace.lines() {
        if let Some((_, rest)) = line.split_once("fsync(") {
            last_synced = rest.split(['<', '>']).nth(1).unwrap();
            due.take_if(|folder| *folder == last_synced);
        } else if let [_, from, _, to, _] = line.split('"').collect::<Vec<_>>()[..] {
            assert_eq!((from, due), (last_synced, None), "{line}");
            due = Some(to.rsplit_once('/').unwrap().0);
            named.push(to);
        }
    }
    assert_eq!(due, None);
    let first = |part| named.iter().position(|name| name.contains(part)).unwrap();
    assert!(first("/keyring") < first("/manifests/") && first("/state") < first(".sealed"));
}
