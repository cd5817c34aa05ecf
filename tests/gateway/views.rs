//! A role that has a view without its tables, and tokens that change.

use serde_json::json;
use tonic::Code::{InvalidArgument, PermissionDenied, Unauthenticated};

use super::roles::READER;
use super::{Client, database};
use crate::support::{Scratch, Server, leak};

const SETUP: &str = "
    CREATE TABLE zq9x_members (id INT ENCRYPTED WITH OPE, zq9x_zip TEXT, plan TEXT, code TEXT);
    INSERT INTO zq9x_members VALUES (1, '021zq9x', 'open', '7'), (0, '945zq9x', 'zq9x vip', 'zq9x');
    CREATE VIEW members AS SELECT id, left(zq9x_zip, 3) AS area, code FROM zq9x_members WHERE plan <> 'zq9x vip';
    CREATE VIEW zips AS SELECT zq9x_zip::INT AS zip FROM zq9x_members;
    CREATE VIEW zq9x_all AS FROM zq9x_members";

fn grant(scratch: &Scratch, mut entry: serde_json::Value) {
    (entry["name"], entry["token"]) = (json!("reader"), json!(READER));
    scratch.write("tokens", json!([entry]).to_string());
}

fn start(scratch: &Scratch) -> Server {
    Server::gateway(scratch, "db", &["--token-file", "tokens", "--audit-log", "audit"])
}

#[tokio::test]
async fn nothing_shows_what_a_view_hides() {
    let scratch = database(SETUP);
    grant(&scratch, json!({"views": ["members", "zips"], "write": true}));
    let gateway = start(&scratch);
    let mut reader = Client::of(&gateway, READER).await;
    // Each of these would fail on the hidden row.
    for condition in [
        "1 / id = 1",
        "code::INT = 7",
        "id IN (SELECT 1 / id FROM members)",
        "EXISTS (SELECT 1 FROM range(2) r(n) WHERE n = 1 / members.id)",
    ] {
        let query = format!("SELECT * FROM members WHERE {condition}");
        assert_eq!(reader.rows(&query).await, ["1|021|7"], "{query}");
    }
    let mut told = Vec::new();
    for query in [
        "SHOW TABLES",
        "DESCRIBE members",
        "FROM information_schema.columns",
        "SUMMARIZE members",
        "FROM members",
    ] {
        told.extend(reader.rows(query).await);
    }
    let info = reader.start("FROM members").await.unwrap();
    told.push(format!("{:?}", reader.fetch(&info).await.unwrap()[0].schema()));
    told.push(String::from_utf8_lossy(&[info.schema, info.app_metadata].concat()).into());
    for query in [
        "FROM zips",
        "SELECT zip FROM members",
        "FROM member",
        "SHOW CREATE VIEW members",
        "FROM members AT (VERSION => 3)",
    ] {
        told.push(reader.start(query).await.expect_err(query).message().to_owned());
    }
    assert_eq!(leak(told.concat().as_bytes()), None, "{told:?}");

    for query in ["FROM zq9x_members", "FROM zq9x_all"] {
        reader.refused(query, InvalidArgument, "not found").await;
    }
    reader.refused("FROM zq9x_members AT (VERSION => 2)", InvalidArgument, "no table").await;
    for query in [
        "EXPLAIN FROM members",
        "EXPLAIN ANALYZE FROM members",
        "EXPLAIN LEAKAGE FROM members",
        "CREATE OR REPLACE VIEW members AS SELECT 1",
        "DROP VIEW members",
    ] {
        reader.refused(query, PermissionDenied, "").await;
    }
}

#[tokio::test]
async fn a_role_applies_to_the_past_and_changes_without_a_restart() {
    let scratch = database(&format!(
        "{SETUP}; DROP VIEW members; ALTER TABLE zq9x_members DROP code; ALTER TABLE zq9x_members ADD code TEXT"
    ));
    grant(&scratch, json!({"tables": {"zq9x_members": ["id", "code"]}}));
    let gateway = start(&scratch);
    let mut reader = Client::of(&gateway, READER).await;
    assert_eq!(reader.rows("FROM zq9x_members AT (VERSION => 2) ORDER BY 1").await, ["0", "1"]);

    grant(&scratch, json!({"tables": {}, "expires": "2999-01-01"}));
    reader.refused("FROM zq9x_members", InvalidArgument, "not found").await;
    grant(&scratch, json!({"tables": "*", "expires": "2020-01-01T00:00:00Z"}));
    reader.refused("SELECT 1", Unauthenticated, "expired").await;

    let made = scratch.run(&["token", "new"]).succeeded();
    scratch.write("tokens", format!("[{}]", made.err.lines().last().unwrap()));
    assert!(!made.err.contains(made.out.trim()));
    reader.refused("SELECT 1", Unauthenticated, "").await;
    let mut new = Client::of(&gateway, made.out.trim()).await;
    assert_eq!(new.rows("SELECT 1").await, ["1"]);
    scratch.write("tokens", "[{");
    new.start("SELECT 1").await.unwrap_err();
}
