//! Tokens, and what each allows.

use arrow_flight::sql::CommandGetTables;
use serde_json::json;
use tonic::Code::{InvalidArgument, NotFound, PermissionDenied, Unauthenticated};

use super::{Client, database, numbers};
use crate::support::{Ran, Scratch, Server, cells, leak};

pub const SETUP: &str = "
    CREATE TABLE staff (zq9x_pay INT ENCRYPTED WITH OPE, id INT ENCRYPTED WITH DET(d), dept TEXT);
    INSERT INTO staff VALUES (100, 1, 'lab'), (200, 2, 'law');
    CREATE TABLE zq9x_secrets (id INT ENCRYPTED WITH DET(d)); CREATE TABLE notes (v BIGINT)";
pub const READER: &str = "the-token-of-the-reader";
pub const WRITER: &str = "the-token-of-the-writer";

pub fn start(scratch: &Scratch) -> Server {
    let tables = json!({"staff": ["id", "dept"], "notes": "*"});
    let tokens = json!([
        {"name": "reader", "token": READER, "tables": tables},
        {"name": "writer", "token": WRITER, "tables": tables, "write": true, "protect": true},
    ]);
    scratch.write("tokens", tokens.to_string());
    Server::gateway(scratch, "db", &["--token-file", "tokens", "--audit-log", "audit"])
}

#[tokio::test]
async fn no_part_of_a_statement_reaches_beyond_the_role() {
    let scratch = database(SETUP);
    let gateway = start(&scratch);
    let mut reader = Client::of(&gateway, READER).await;
    for (sql, expected) in [
        ("SELECT * FROM staff WHERE id = 1", &["1|lab"][..]),
        ("SELECT count(*) FROM public.staff", &["2"]),
        ("SELECT b.* FROM staff a NATURAL JOIN staff b WHERE a.id = 2", &["2|law"]),
        ("SELECT pay FROM staff s(pay, other) ORDER BY 1", &["1", "2"]),
        ("SELECT column_name FROM information_schema.columns ORDER BY 1", &["dept", "id", "v"]),
        ("DESCRIBE staff", &["id|Int32|YES|DET(d)", "dept|Utf8View|YES|SEALED"]),
    ] {
        assert_eq!(reader.rows(sql).await, expected, "{sql}");
    }
    for sql in [
        "SELECT zq9x_pay FROM staff",
        "SELECT id FROM staff WHERE zq9x_pay > 150",
        "SELECT id FROM staff ORDER BY zq9x_pay",
        "SELECT count(*) FROM staff GROUP BY staff.zq9x_pay",
        "SELECT rank() OVER (ORDER BY zq9x_pay) FROM staff",
        "SELECT 1 FROM staff a JOIN staff b USING (zq9x_pay)",
        "WITH s AS (SELECT * FROM datafusion.public.staff) SELECT zq9x_pay FROM s",
        "SELECT id FROM staff s WHERE EXISTS (SELECT 1 FROM notes WHERE v = s.zq9x_pay)",
        "EXPLAIN ANALYZE SELECT max(zq9x_pay) FROM staff",
    ] {
        reader.refused(sql, InvalidArgument, "No field named").await;
    }
    reader.refused("SELECT count(*) FROM zq9x_secrets", InvalidArgument, "not found").await;
    reader.refused("DESCRIBE zq9x_secrets", InvalidArgument, "there is no table").await;

    let listing = CommandGetTables { include_schema: true, ..CommandGetTables::default() };
    let listing = reader.0.get_tables(listing).await.unwrap();
    let listing = cells(&reader.fetch(&listing).await.unwrap());
    assert_eq!(listing.iter().map(|row| &row[2]).collect::<Vec<_>>(), ["notes", "staff"]);
    let told = [
        hex::decode(&listing[1][4]).unwrap(),
        reader.rows("SHOW TABLES").await.concat().into(),
        reader.rows("SHOW CREATE TABLE staff").await.concat().into(),
        reader.rows("EXPLAIN LEAKAGE SELECT * FROM staff WHERE id = 1").await.concat().into(),
        reader.rows("EXPLAIN ANALYZE SELECT * FROM staff WHERE id = 1").await.concat().into(),
        reader.start("SELECT absent FROM staff").await.unwrap_err().message().into(),
    ];
    assert_eq!(leak(&told.concat()), None);
}

#[tokio::test]
async fn a_write_takes_the_right_to_a_whole_table_and_reaches_no_file() {
    let scratch = database(SETUP);
    let gateway = start(&scratch);
    Client::without_token(&gateway)
        .await
        .refused("SELECT 1", Unauthenticated, "needs a token")
        .await;
    let [mut reader, mut writer] =
        [Client::of(&gateway, READER).await, Client::of(&gateway, WRITER).await];
    for sql in ["INSERT INTO notes VALUES (1)", "DROP TABLE notes", "CREATE TABLE t (x INT)"] {
        reader.refused(sql, PermissionDenied, "is read-only").await;
    }
    assert_eq!(reader.ingest("notes", numbers([1])).await.unwrap_err().code(), PermissionDenied);
    for sql in
        ["INSERT INTO staff VALUES (3, 'x')", "DROP TABLE notes, staff", "CREATE TABLE t (x INT)"]
    {
        writer.refused(sql, PermissionDenied, "may not change table").await;
    }
    writer
        .refused("INSERT INTO notes SELECT zq9x_pay FROM staff", InvalidArgument, "No field")
        .await;
    writer.rows("DROP TABLE notes").await;
    let in_domain = "CREATE TABLE notes (v BIGINT ENCRYPTED WITH DET(d))";
    writer.refused(in_domain, PermissionDenied, "may not use the domain d").await;
    writer.rows(&in_domain.replace("(d)", "(own)")).await;
    writer.rows("INSERT INTO notes SELECT id FROM staff").await;

    scratch.write("local.csv", "v\n1\n");
    for sql in [
        "COPY notes TO 'copy.csv'",
        "COPY (SELECT 1) TO 'copy.csv' STORED AS CSV",
        "COPY notes FROM 'local.csv'",
        "SELECT * FROM 'local.csv'",
        "INSERT INTO notes SELECT (SELECT max(v) FROM read_csv('local.csv'))",
        "MERGE INTO notes USING 'local.csv' f ON true WHEN MATCHED THEN DELETE",
        "ALTER DATABASE SET POLICY 'none'",
    ] {
        writer.refused(sql, PermissionDenied, "a gateway's clients cannot").await;
    }
    let external = "CREATE EXTERNAL TABLE notes STORED AS CSV LOCATION 'local.csv'";
    writer.refused(external, InvalidArgument, "not supported").await;
    assert!(!scratch.path("copy.csv").exists());

    let result = writer.start("SELECT sum(v) FROM notes").await.unwrap();
    assert_eq!(reader.fetch(&result).await.unwrap_err().code(), NotFound);
    assert_eq!(cells(&writer.fetch(&result).await.unwrap()), [["3"]]);
    assert_eq!(writer.fetch(&result).await.unwrap_err().code(), NotFound);

    let mut shared =
        scratch.command(&["serve", "db", "--listen", "127.0.0.1:0", "--token-file", "tokens"]);
    Ran::of(shared.env("VEILQL_TOKEN", READER)).failed(1, "which the host knows");
    // An address for documentation, which no machine has.
    let far = scratch.run(&["serve", "db", "--listen", "192.0.2.1:0", "--token-file", "tokens"]);
    far.failed(1, "takes TLS");
}

#[tokio::test]
async fn views_and_changes_reach_no_further_than_the_role() {
    let scratch = database(&format!(
        "{SETUP}; CREATE VIEW everything AS SELECT * FROM staff; CREATE VIEW unlisted AS SELECT 1;
        CREATE VIEW rich AS SELECT id FROM staff WHERE zq9x_pay > 150;
        CREATE VIEW zq9x_over_notes AS SELECT v FROM notes"
    ));
    let tables = json!({"staff": ["id", "dept"], "everything": ["dept"], "rich": "*", "notes": "*", "own": "*"});
    scratch.write(
        "tokens",
        json!([{"name": "w", "token": WRITER, "tables": tables, "write": true, "protect": true}])
            .to_string(),
    );
    let gateway = Server::gateway(&scratch, "db", &["--token-file", "tokens"]);
    let mut writer = Client::of(&gateway, WRITER).await;

    assert_eq!(writer.rows("SELECT * FROM everything ORDER BY 1").await, ["lab", "law"]);
    let listing = writer.0.get_tables(CommandGetTables::default()).await.unwrap();
    let listing = cells(&writer.fetch(&listing).await.unwrap());
    let listing: Vec<_> = listing.iter().map(|row| row[2..].join(" ")).collect();
    assert_eq!(listing, ["everything VIEW", "notes TABLE", "staff TABLE"]);
    for (sql, code, reason) in [
        ("SELECT * FROM rich", InvalidArgument, "not found"),
        ("SELECT * FROM unlisted", InvalidArgument, "not found"),
        ("CREATE VIEW own AS SELECT zq9x_pay FROM staff", InvalidArgument, "No field named"),
        ("CREATE TABLE own AS SELECT zq9x_pay FROM staff", InvalidArgument, "No field named"),
        ("DELETE FROM notes USING staff WHERE zq9x_pay > 1", InvalidArgument, "No field named"),
        ("SELECT * FROM veilql_write.target", InvalidArgument, "not found"),
        ("UPDATE staff SET dept = 'x'", PermissionDenied, "may not change table staff"),
        ("DELETE FROM staff", PermissionDenied, "may not change table staff"),
        ("ALTER TABLE notes RENAME TO other", PermissionDenied, "may not change table other"),
        ("ALTER TABLE notes ALTER v SET ENCRYPTED WITH DET(d)", PermissionDenied, "the domain d"),
        ("DROP TABLE notes CASCADE", InvalidArgument, "a view would stop working"),
    ] {
        writer.refused(sql, code, reason).await;
    }
    let prepared = writer.0.prepare("UPDATE staff SET id = ? WHERE absent".into(), None).await;
    assert_eq!(super::status(prepared.unwrap_err()).code(), PermissionDenied);
    let views = writer.rows("SELECT * FROM information_schema.views").await;
    assert_eq!(leak(views.concat().as_bytes()), None);

    // Each set of parameters sees what those before it did, and all are one commit.
    writer.ingest("notes", numbers([1, 5])).await.unwrap();
    let mut update =
        writer.0.prepare("UPDATE notes SET v = v + 1 WHERE v = ?".into(), None).await.unwrap();
    update.set_parameters(numbers([1, 2, 9])).unwrap();
    assert_eq!(update.execute_update().await.unwrap(), 2);
    let assign = writer.0.prepare("UPDATE notes SET v = ?".into(), None).await.unwrap();
    assert_eq!(assign.parameter_schema().unwrap().field(0).data_type().to_string(), "Int64");
    assert_eq!(writer.rows("SELECT v FROM notes ORDER BY v").await, ["3", "5"]);
    let last = scratch.run(&["history", "db", "--last", "1", "--format", "csv"]).succeeded().out;
    assert!(last.ends_with(",w,update notes,2\n"), "{last}");

    // The gateway follows a new master key with no restart, and its log stays readable.
    scratch.run(&["keys", "rotate", "db"]).succeeded();
    assert_eq!(writer.rows("SELECT dept FROM staff WHERE id = 2").await, ["law"]);
    let log = scratch.run(&["audit", "db"]).succeeded().out;
    assert!(
        log.contains("\"update\"") && log.lines().last().unwrap().contains("staff.dept"),
        "{log}"
    );
}

#[tokio::test]
async fn a_writer_of_rows_cannot_change_what_the_host_sees() {
    let scratch = database(SETUP);
    let tokens = json!([{"name": "w", "token": WRITER, "tables": "*", "write": true}]);
    scratch.write("tokens", tokens.to_string());
    let gateway = Server::gateway(&scratch, "db", &["--token-file", "tokens"]);
    let mut writer = Client::of(&gateway, WRITER).await;
    for sql in [
        "ALTER TABLE staff ALTER dept SET PLAIN",
        "ALTER TABLE staff ALTER id SET SEALED",
        "ALTER TABLE staff ADD open TEXT PLAIN",
        "ALTER TABLE staff CLUSTER BY (dept)",
        "ALTER TABLE staff DROP dept, RENAME id TO dept",
        "CREATE OR REPLACE TABLE notes (v BIGINT ENCRYPTED WITH DET)",
        "CREATE TABLE sorted (v BIGINT) CLUSTER BY (v)",
        "SET veilql.allow_weakening = true",
    ] {
        writer.refused(sql, PermissionDenied, "that takes \"protect\"").await;
    }
    writer.rows("INSERT INTO staff VALUES (300, 3, 'lab')").await;
    writer.rows("CREATE TABLE own AS SELECT * FROM staff").await;
    assert_eq!(writer.rows("SELECT count(*) FROM own").await, ["3"]);
}
