//! Files that stay with the client. They are trusted, and can still be damaged.

use std::fs;

use veilql::service::{AuditLog, Auditor, catalog};
use veilql::{Database, LoadOptions, Placement};

use super::{assert_no_bug, bytes_like};
use crate::support::{Scratch, repository};

#[tokio::test]
async fn keyrings_state_files_pins_and_audit_logs() {
    let scratch = Scratch::copy_of(&repository().join("tests/format/1"));
    let database = scratch.open().await;
    // It needs no Argon2, whose cost a mutation could raise to minutes.
    let options = scratch
        .options(Placement::Client)
        .passphrase(database.add_recovery_key("quick").await.unwrap());
    for name in ["keyring", "state"] {
        let whole = fs::read(scratch.path(name)).unwrap();
        for (seed, mutated) in bytes_like(std::slice::from_ref(&whole), 0..150) {
            scratch.write(name, mutated);
            assert_no_bug(&Database::open(scratch.store(), &options).await, (name, seed));
        }
        scratch.write(name, whole);
    }

    let pin = database.pin().await.unwrap();
    for (_, mutated) in bytes_like(&[pin.clone().into_bytes()], 0..300) {
        let mutated = String::from_utf8_lossy(&mutated);
        let compared = database.compare_pin(&mutated).await;
        assert_no_bug(&compared, &mutated);
        assert!(compared.is_err() || mutated.contains(&pin[pin.len() - 64..]), "{mutated}");
    }

    let entries = |log: &[u8]| {
        let mut entries = Vec::new();
        let note = |entry| {
            entries.push(format!("{entry:?}"));
            Ok::<_, veilql::Error>(())
        };
        assert_no_bug(
            &AuditLog::read(
                Auditor::of(catalog(&database)).unwrap(),
                &scratch.write("mutated", log),
                note,
            ),
            log,
        );
        entries
    };
    let log = [fs::read(scratch.path("audit")).unwrap()];
    let whole = entries(&log[0]);
    for (seed, mutated) in bytes_like(&log, 0..300) {
        assert!(whole.starts_with(&entries(&mutated)), "seed {seed}");
    }
}

#[tokio::test]
async fn text_files() {
    let scratch = Scratch::new();
    let database = scratch.create(Placement::Client).await;
    let sample = "id,name,paid,day\r\n1,\"é, \"\"b\"\"\",12.50,2024-02-29\r\n2,NA,1e3,2024-03-01 08:00:00Z\r\n";
    let messy = "sep=;\nTitle\n\na;b;c\n(1.234,50 €);29.2.2024 8:05 PM +01;1-Feb-24\nTotal;1;\n";
    let json = "{\"a\":1e3,\"b\":\"\\u00e9\",\"c\":[1,{}]}\n{\"a\":\"2024-02-29\",\"b\":null}\n";
    for (seed, mutated) in bytes_like(&[sample, messy, json].map(Vec::from), 0..450) {
        let files = [scratch.write("mutated", &mutated)];
        let loaded = database.load(&format!("t{seed}"), &files, &LoadOptions::new()).await;
        assert_no_bug(&loaded, String::from_utf8_lossy(&mutated));
        database.sql(&format!("DROP TABLE IF EXISTS t{seed}")).await.unwrap();
    }
}
