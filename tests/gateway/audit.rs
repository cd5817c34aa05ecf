//! The record of who read or changed what.

use std::fs;

use serde_json::{Value, json};

use super::roles::{READER, SETUP, WRITER, start};
use super::{Client, database, numbers};
use crate::support::{Ran, Scratch, eventually, keys_of, repository};

fn serve(scratch: &Scratch) -> Ran {
    scratch.run(&["serve", "db", "--listen", "127.0.0.1:0", "--audit-log", "audit"])
}

fn audit(scratch: &Scratch) -> Ran {
    scratch.run(&["audit", "db", "--audit-log", "audit"])
}

fn entries(audit: Ran) -> Vec<Value> {
    audit.succeeded().out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each statement has two entries.
async fn record(scratch: &Scratch, statements: usize) {
    let gateway = start(scratch);
    let mut reader = Client::of(&gateway, READER).await;
    for _ in 0..statements {
        reader.rows("SELECT count(*) FROM notes").await;
    }
}

#[tokio::test]
async fn the_audit_log_says_who_read_what_and_shows_a_change() {
    let scratch = database(SETUP);
    let gateway = start(&scratch);
    serve(&scratch).failed(1, "another gateway");
    let mut reader = Client::of(&gateway, READER).await;
    reader.rows("SELECT dept FROM staff WHERE id = 1").await;
    reader.rows("SELECT count(*) FROM staff").await;
    drop(gateway);

    // As a crash in the middle of an append leaves it.
    let log = || fs::read_to_string(scratch.path("audit")).unwrap();
    scratch.write("audit", log() + "0123");
    let gateway = start(&scratch);
    Client::of(&gateway, WRITER).await.ingest("notes", numbers([1])).await.unwrap();
    drop(gateway);

    let accesses =
        entries(audit(&scratch)).into_iter().filter(|entry| entry["action"] != "statement");
    let entries = accesses.map(|entry| {
        assert!(entry["time"].as_str().unwrap().ends_with('Z'));
        json!(["who", "action", "tables", "columns"].map(|name| &entry[name]))
    });
    let expected = [
        json!(["reader", "read", ["staff"], ["staff.dept", "staff.id"]]),
        json!(["reader", "read", ["staff"], []]),
        json!(["writer", "append", ["notes"], []]),
    ];
    assert_eq!(entries.collect::<Vec<_>>(), expected);

    let whole = log();
    let [header, first, second, third] =
        whole.split_inclusive('\n').take(4).collect::<Vec<_>>().try_into().unwrap();
    assert!(!whole.contains("reader") && !whole.contains(&hex::encode("reader")));
    scratch.write("audit", whole.trim_end());
    assert_eq!(audit(&scratch).succeeded().out.lines().count(), 6);
    for changed in [[header, second, third], [header, second, first], [header, "00", first]] {
        scratch.write("audit", changed.concat());
        audit(&scratch).failed(3, "line 2 is damaged");
    }
    serve(&scratch).failed(3, "line 2 is damaged");
    scratch.write("audit", whole.replacen("log 2", "log 3", 1));
    audit(&scratch).failed(1, "it is in format 3");
    scratch.write("audit", "some other file");
    serve(&scratch).failed(1, "not an audit log");
    assert_eq!(log(), "some other file");
}

#[tokio::test]
async fn an_auditors_key_shows_each_statement_and_its_outcome() {
    let scratch = database(SETUP);
    let gateway = start(&scratch);
    let mut reader = Client::of(&gateway, READER).await;
    let mut look_up =
        reader.0.prepare("SELECT * FROM staff WHERE id = ?".into(), None).await.unwrap();
    look_up.set_parameters(numbers([2])).unwrap();
    reader.fetch(&look_up.execute().await.unwrap()).await.unwrap();
    for refused in ["DELETE FROM notes", "SELECT 1 / (id - 1) FROM staff"] {
        reader.start(refused).await.unwrap_err();
    }
    Client::without_token(&gateway).await.0.handshake("", "not-anybodys-token").await.unwrap_err();
    eventually(|| audit(&scratch).out.contains("connect"));
    drop(gateway);

    scratch
        .run(&["audit", "db", "--audit-log", "audit", "--export-key", "auditor.key"])
        .succeeded();
    let elsewhere = Scratch::new();
    for name in ["audit", "auditor.key"] {
        fs::copy(scratch.path(name), elsewhere.path(name)).unwrap();
    }
    let read = || elsewhere.run(&["audit", "audit", "--key", "auditor.key"]);
    let ended = entries(read()).into_iter().filter(|entry| entry["outcome"].is_string());
    let ended =
        ended.map(|it| json!(["statement", "parameters", "outcome", "rows"].map(|name| &it[name])));
    let expected = [
        json!(["SELECT * FROM staff WHERE id = ?", [["2"]], "done", 1]),
        json!(["DELETE FROM notes", null, "denied", null]),
        json!(["SELECT 1 / (id - 1) FROM staff", null, "failed", null]),
        json!([null, null, "denied", null]),
    ];
    assert_eq!(Vec::from_iter(ended), expected);
    assert!(!read().out.contains("anybody"));

    let key = fs::read_to_string(scratch.path("auditor.key")).unwrap();
    assert!(keys_of(&scratch).iter().all(|data_key| !key.contains(&hex::encode(data_key))));
    let log = fs::read_to_string(scratch.path("audit")).unwrap();
    elsewhere.write("audit", log.split_inclusive('\n').take(3).collect::<String>());
    assert_eq!(read().status, 3);
}

#[tokio::test]
async fn a_log_cannot_be_cut_short_or_taken_away_unnoticed() {
    let scratch = database(SETUP);
    record(&scratch, 3).await;
    let whole = fs::read_to_string(scratch.path("audit")).unwrap();
    scratch.write("audit", whole.split_inclusive('\n').take(3).collect::<String>());
    let cut = audit(&scratch);
    assert!(cut.status == 3 && cut.err.contains("it has 2 of its 6 entries"), "{cut:?}");
    serve(&scratch).failed(3, "its tail is lost");

    let start_new = || scratch.run(&["audit", "db", "--audit-log", "audit", "--start-new"]);
    start_new().failed(1, "first move");
    scratch.write("audit", "");
    serve(&scratch).failed(3, "is missing");
    fs::remove_file(scratch.path("audit")).unwrap();
    serve(&scratch).failed(3, "is missing");
    start_new().succeeded();
    record(&scratch, 1).await;
    assert_eq!(audit(&scratch).succeeded().out.lines().count(), 2);

    scratch.write("audit", whole);
    audit(&scratch).failed(3, "another log has taken");
}

#[tokio::test]
async fn a_retired_key_can_neither_add_to_the_log_nor_write_it_again() {
    let scratch = database(SETUP);
    record(&scratch, 1).await;
    let thief = scratch.copy();
    scratch.run(&["keys", "rotate", "db"]).succeeded();
    record(&thief, 1).await;
    let with_forgery = || {
        let victim = scratch.copy();
        fs::copy(thief.path("audit"), victim.path("audit")).unwrap();
        audit(&victim)
    };
    let added = with_forgery();
    assert!(added.status == 3 && added.err.contains("under a retired key"), "{added:?}");
    record(&scratch, 1).await;
    let replaced = with_forgery();
    assert!(replaced.status == 3 && replaced.err.contains("written again"), "{replaced:?}");
}

#[tokio::test]
async fn a_log_outlives_the_keys_that_erasure_forgets() {
    let own = database(SETUP);
    record(&own, 2).await;
    for scratch in [own, Scratch::copy_of(&repository().join("tests/format/1"))] {
        let before = audit(&scratch).succeeded().out;
        for _ in 0..2 {
            scratch.run(&["keys", "rotate", "db"]).succeeded();
            scratch.run(&["vacuum", "db", "--now"]).succeeded();
            let forget = ["keys", "forget-retired", "db", "--yes", "--audit-log", "audit"];
            scratch.run(&forget).succeeded();
        }
        record(&scratch, 1).await;
        let after = audit(&scratch).succeeded().out;
        assert_eq!(after.strip_prefix(&before).map(|rest| rest.lines().count()), Some(2));
    }
}
