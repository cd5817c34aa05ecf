//! Databases that releases wrote. Every later release must open them, so no file in the numbered
//! folders may ever change. `1.sql` made the tables in `1/`, and `1-types.sql` those in `1-types/`.

mod upgrade;

use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use veilql::Integrity;
use veilql_protocol::manifest::Index;

use crate::support::{Ran, Reader, Scratch, TRUST_HOST, cells, field, repository, rows};

const RECOVERY_KEY: &str =
    "VEILQL-RECOVERY-C326DDC4-28B29352-7E0EC14A-21F46D5A-BDC05185-E6E025F0-F9EF9C27-DD75D870";
const PEOPLE: [&str; 3] = [
    "1|Zoë|28|5100.50|lab|1996-02-29|0.5|true|[1, 2]|NULL",
    "2|ann|41|NULL|law|1969-12-31|-0.0|false|NULL|NULL",
    "4|NULL|-3|0.01|NULL|NULL|NaN|NULL|[]|late",
];

fn format_1() -> Scratch {
    Scratch::copy_of(&repository().join("tests/format/1"))
}

#[tokio::test]
async fn format_1_opens_whole_and_can_be_changed() {
    let scratch = format_1();
    let database = scratch.open().await;
    assert!(!database.trusted_on_first_use());
    assert_eq!(database.verify().await.unwrap().rows, 9);
    assert_eq!(rows(&database, "SELECT * FROM people ORDER BY id").await, PEOPLE);
    assert_eq!(rows(&database, "SELECT * FROM visits_of ORDER BY 1").await, ["1|2", "4|1"]);
    // Today's tokens must match the stored ones.
    rows(&database, TRUST_HOST).await;
    for (test, id) in [
        ("id = 4", "4"),
        ("lower(name) = 'zoë'", "1"),
        ("age > 30", "2"),
        ("pay < 1", "4"),
        ("site = 'law'", "2"),
        ("born < DATE '1970-01-01'", "2"),
        ("score = 0.5", "1"),
        ("active = true", "1"),
    ] {
        let output = database.sql(&format!("SELECT id FROM people WHERE {test}")).await.unwrap();
        assert_eq!(cells(&output.batches), [[id]], "{test}");
        assert_eq!(output.receipt.integrity, Integrity::HostComputed, "{test}");
    }
    // So must today's labels and left ciphertexts. Words need the Unicode versions of their day.
    let notes = Reader::of(&scratch).manifest().table("notes").unwrap().splits[0].clone();
    let by_word =
        if notes.columns.iter().flat_map(|it| &it.index).all(Index::is_usable) { 1 } else { 3 };
    for (test, id, read) in [
        ("id = 3", "3", 1),
        ("body = 'Straße'", "1", by_word),
        ("matches(body, 'STRASSE')", "1", by_word),
        ("matches(body, 'late refund')", "2", by_word),
        ("cost = 0.5", "1", 1),
        ("cost < 0.49", "2", 1),
    ] {
        let output = database.sql(&format!("SELECT id FROM notes WHERE {test}")).await.unwrap();
        assert_eq!(cells(&output.batches), [[id]], "{test}");
        assert_eq!(output.receipt.rows_to_trusted_stage, read, "{test}");
    }
    let history = database.history().await.unwrap();
    assert_eq!((history[0].action.as_str(), history[0].author.as_str()), ("init", "owner"));

    // This batch has no digest, until its own rows come again.
    let again = |people: &str| {
        scratch.write("visits.csv", format!("person\n{people}"));
        scratch.run(&["load", "db", "visits", "visits.csv", "--batch-id", "first"])
    };
    again("1\n").failed(1, "kept no digest");
    again("1\n4\n4\n").failed(1, "kept no digest");
    assert!(again("1\n1\n4\n").succeeded().err.contains("nothing was loaded"));
    again("1\n4\n4\n").failed(1, "with other contents");
    assert!(
        scratch.run(&["audit", "db", "--audit-log", "audit"]).succeeded().out.contains("people.id")
    );
    for secret in [("VEILQL_PASSPHRASE", RECOVERY_KEY), ("VEILQL_KEY_COMMAND", "echo a secret")] {
        Ran::of(scratch.command(&["keys", "rotate", "db"]).env(secret.0, secret.1)).succeeded();
    }
    scratch.run(&["vacuum", "db", "--now"]).succeeded();
    assert_eq!(
        rows(&database, "DELETE FROM people WHERE id = 4; SELECT * FROM people ORDER BY id").await,
        PEOPLE[..2]
    );
}

#[test]
fn the_specification_is_enough_to_read_the_rows() {
    let scratch = format_1();
    for format in [1, 2] {
        let reader = Reader::of(&scratch);
        let table = &field(&reader.body, "tables").as_array().unwrap()[0];
        assert_eq!(field(table, "name").as_text(), Some("people"));
        let mut found = Vec::new();
        for split in field(table, "splits").as_array().unwrap() {
            let files = reader.parquet(&scratch, table, split).into_iter().map(|file| {
                let file = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(file)).unwrap();
                cells(&Vec::from_iter(file.build().unwrap().map(Result::unwrap)))
            });
            let files = Vec::from_iter(files);
            assert_eq!(files.len(), if format == 1 { 1 } else { 10 });
            found.extend((0..files[0].len()).map(|row| {
                let mut row = Vec::from_iter(files.iter().flat_map(|file| file[row].clone()));
                row.resize(10, "NULL".to_owned());
                row.join("|")
            }));
        }
        assert_eq!(found, PEOPLE);
        scratch.run(&["upgrade", "db"]).succeeded();
    }
}

#[test]
fn a_newer_keyring_or_state_file_is_refused_by_name() {
    for name in ["keyring", "state"] {
        let scratch = format_1();
        let text = std::fs::read_to_string(scratch.path(name)).unwrap();
        scratch.write(name, text.replace("\"format\": 1", "\"format\": 3"));
        scratch.sql("SELECT 1").failed(1, "is in format 3, and this release reads up to format 2");
    }
}
