//! Tokens that give a column away are attacked, and asked about, before the host gets them.

use std::sync::{Arc, Mutex};

use veilql::{Database, ErrorKind, Placement};

use super::staff;
use crate::support::{Scratch, Terminal, refused, rows};

const AGES: &str = "SELECT 20 + value * 7 % 40 FROM range(2000)";

#[tokio::test]
async fn every_way_in_asks_before_a_token_is_stored() {
    let (scratch, asked) = (Scratch::new(), Arc::new(Mutex::new(Vec::new())));
    let (noted, store) = (asked.clone(), scratch.path("db/data"));
    let options = scratch.options(Placement::Client).confirm_leaks(move |warnings| {
        noted.lock().unwrap().push((warnings.concat(), store.read_dir().unwrap().count()));
        false
    });
    let database = Database::create(scratch.store(), &options).await.unwrap();
    let setup = format!(
        "CREATE TABLE t (age INT ENCRYPTED WITH OPE); INSERT INTO t VALUES (30);
        CREATE TABLE u (age INT) AS {AGES}; ALTER TABLE u ADD n INT ENCRYPTED WITH OPE"
    );
    rows(&database, &setup).await;
    let stored = scratch.path("db/data").read_dir().unwrap().count();
    for write in [
        format!("INSERT INTO t {AGES}"),
        format!("CREATE TABLE v (age INT ENCRYPTED WITH OPE) AS {AGES}"),
        format!(
            "MERGE INTO t USING ({AGES}) s(a) ON false WHEN NOT MATCHED THEN INSERT VALUES (a)"
        ),
        "ALTER TABLE u ALTER age SET ENCRYPTED WITH OPE".to_owned(),
        "UPDATE u SET n = floor(random() * 40)".to_owned(),
    ] {
        refused(database.sql(&write).await, ErrorKind::Denied, "was declined");
        let [(warning, objects)] = std::mem::take(&mut *asked.lock().unwrap()).try_into().unwrap();
        assert!(warning.contains("OPE gives column") && objects == stored, "{write}: {warning}");
    }
}

#[tokio::test]
async fn a_column_that_grows_row_by_row_is_attacked_as_it_does() {
    let scratch = Scratch::new();
    let database = scratch.create_with(1000, "CREATE TABLE t (x INT ENCRYPTED WITH OPE)").await;
    let mut warned = Vec::new();
    for row in 1..=70 {
        let output = database.sql(&format!("INSERT INTO t VALUES ({})", row % 4)).await.unwrap();
        warned.extend(output.notices.iter().any(|it| it.contains("gives column x")).then_some(row));
    }
    assert_eq!(warned, [32, 64]);
}

#[test]
fn a_terminal_is_asked() {
    let scratch = Scratch::initialised();
    staff(&scratch);
    let load = |flags: &[&str]| {
        let fixed = ["load", "db", "t", "staff.csv", "--protect", "age=ope"];
        Terminal::start(&scratch.command(&[&fixed, flags].concat()))
    };
    for (answer, status, files) in [("\r", 1, 0), ("y\r", 0, 1)] {
        let mut terminal = load(&[]);
        assert!(terminal.wait_for("[y/N]").contains("OPE gives column age away"));
        assert!(scratch.objects_of_kind("tokens").is_empty());
        terminal.press(answer);
        assert_eq!(
            (terminal.status(), scratch.objects_of_kind("tokens").len()),
            (Some(status), files)
        );
    }
    assert_eq!(load(&["--yes"]).status(), Some(0));
}
