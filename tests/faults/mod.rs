//! After a crash or a failure of the store, the database is the old one or the new one, and whole.

mod injected;
mod killed;
mod synced;

use std::time::Duration;

use veilql::{Database, LoadMode, LoadOptions, Placement, Rotation, VacuumOptions};

use crate::support::{Reader, Scratch, rows};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Load,
    Update,
    Transaction,
    Rotation,
    Vacuum,
    Compaction,
}

const SPLITS: usize = 5;
const UPDATE: &str = "UPDATE t SET v = v + 1 WHERE k <= 3";
/// No part of it alone gives the contents that the whole does.
const TRANSACTION: &str =
    "BEGIN; UPDATE t SET v = v + 1 WHERE k <= 3; CREATE TABLE moved AS SELECT * FROM t WHERE k = 10;
    DELETE FROM t WHERE k = 10; INSERT INTO t SELECT 11, v * 5 FROM moved; COMMIT";
/// The host filters and groups, so tokens under mixed keys would show.
const CONTENTS: &str =
    "SELECT count(*), sum(v) FROM t WHERE k > 0 AND k IN (SELECT k FROM t GROUP BY k)";

/// A database with small splits and some history, and a recovery key, which opens it quickly.
struct Template {
    scratch: Scratch,
    key: String,
    keys: Reader,
}

impl Template {
    async fn new() -> Self {
        let scratch = Scratch::new();
        let setup = "CREATE TABLE t (k BIGINT ENCRYPTED WITH OPE, v BIGINT);
            INSERT INTO t SELECT value, 0 FROM generate_series(1, 10);
            UPDATE t SET v = 10 WHERE k = 10";
        let key = scratch.create_with(2, setup).await.add_recovery_key("quick").await.unwrap();
        scratch.write("new.csv", "k,v\n1,100\n11,100\n");
        Self { keys: Reader::of(&scratch), scratch, key }
    }

    fn options(&self, copy: &Scratch) -> veilql::Options {
        copy.options(Placement::Client).passphrase(&self.key)
    }

    /// Opens the copy afresh, and says whether the work took effect. Whatever was cut short can then
    /// be done again, and a vacuum leaves no trace of it.
    async fn check(&self, copy: &Scratch, work: Work, trial: &str) -> bool {
        let opened = Database::open(copy.store(), &self.options(copy)).await;
        let database = opened.unwrap_or_else(|error| panic!("{trial}: {error}"));
        database.verify().await.unwrap_or_else(|error| panic!("{trial}: {error}"));
        let bare = self.options(copy).keyring(copy.path("recovered"));
        let recovered = Database::recover(copy.store(), &bare, &self.key, None).await;
        recovered.unwrap_or_else(|error| panic!("{trial}: {error}"));
        let contents = rows(&database, CONTENTS).await.remove(0);
        let has_landed = contents == work.result();
        assert!(has_landed || contents == "10|10", "{trial}: {contents}");

        if work == Work::Transaction {
            assert_eq!(database.sql("FROM moved").await.is_ok(), has_landed, "{trial}");
        }

        if !matches!(work, Work::Update | Work::Transaction) || !has_landed {
            work.run(&database, copy).await.unwrap_or_else(|error| panic!("{trial}: {error}"));
        }
        let purge = VacuumOptions::new().retain(Duration::ZERO).evict_writers();
        database.vacuum(&purge).await.unwrap();
        let stored = database.verify().await.unwrap().objects;
        let copies = copy.objects_of_kind("recovery").len();
        assert_eq!((copy.objects().len() - copies) as u64, stored, "{trial}");
        if work == Work::Rotation {
            let (old, new) = (&self.keys, Reader::of(copy));
            assert_ne!(old.master, new.master);
            let old = old.manifest().keys;
            assert!(new.manifest().keys.keys().all(|key| !old.contains_key(key)), "{trial}");
        }
        has_landed
    }
}

impl Work {
    async fn run(self, database: &Database, scratch: &Scratch) -> veilql::Result<()> {
        let upsert = LoadOptions::new().mode(LoadMode::Upsert).key("k");
        match self {
            Self::Load => database.load("t", &[scratch.path("new.csv")], &upsert).await.map(drop),
            Self::Update => database.sql(UPDATE).await.map(drop),
            Self::Transaction => {
                for statement in veilql::statements(TRANSACTION) {
                    database.sql(statement).await?;
                }
                Ok(())
            }
            Self::Rotation => database.rotate_keys(&Rotation::Everything).await.map(drop),
            Self::Vacuum => {
                database.vacuum(&VacuumOptions::new().retain(Duration::ZERO)).await.map(drop)
            }
            Self::Compaction => {
                database.compact(None).await.map(|done| assert!(done.splits_after < SPLITS as u64))
            }
        }
    }

    fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Load => &["load", "db", "t", "new.csv", "--mode", "upsert", "--key", "k"],
            Self::Update => &["sql", "db", "-c", UPDATE],
            Self::Transaction => &["sql", "db", "-c", TRANSACTION],
            Self::Rotation => &["keys", "rotate", "db"],
            Self::Vacuum => &["vacuum", "db", "--now"],
            Self::Compaction => &["compact", "db"],
        }
    }

    /// What [`CONTENTS`] gives afterwards.
    fn result(self) -> &'static str {
        match self {
            Self::Load => "11|210",
            Self::Update => "10|13",
            Self::Transaction => "10|53",
            Self::Rotation | Self::Vacuum | Self::Compaction => "10|10",
        }
    }
}
