//! Searches the store, and every byte that the host is given, for what it must not learn.

use std::fs;

use arrow::array::RecordBatch;
use veilql::{Database, Integrity, Placement, Rotation};

use crate::support::{
    ALWAYS_SELECT, FileTap, MARK, Nodes, PLACEMENTS, Scratch, Server, TRUST_HOST, Wiretap, cells,
    contains, leak, rows,
};

/// Uncompressed, so that a value stored in the clear would show.
const SETUP: &str = "
    CREATE TABLE zq9x_table (zq9x_det TEXT ENCRYPTED WITH DET(zq9x_domain), zq9x_ope BIGINT ENCRYPTED WITH OPE,
        zq9x_sealed TEXT, zq9x_plain TEXT PLAIN, zq9x_count BIGINT ENCRYPTED WITH DET) WITH (compression = false);
    INSERT INTO zq9x_table VALUES ('zq9x key', 7312905518224617, 'zq9x a sealed value', 'in the open', 7312905518224617),
        ('zq9x other', 1, 'zq9x another sealed value', 'also open', 1);
    CREATE TABLE zq9x_notes (zq9x_words TEXT ENCRYPTED WITH KEYWORDS, zq9x_atom BIGINT ENCRYPTED WITH KEYWORDS,
        zq9x_ore BIGINT ENCRYPTED WITH ORE, zq9x_plain TEXT PLAIN) WITH (compression = false)
        AS VALUES ('zq9x and zq9xword', 7312905518224617, 7312905518224617, 'open')";

const QUERIES: [&str; 26] = [
    "SELECT * FROM zq9x_notes WHERE matches(zq9x_words, 'zq9x zq9xword') OR zq9x_atom = 7312905518224617",
    "SELECT * FROM zq9x_notes WHERE zq9x_ore <= 7312905518224617 AND zq9x_ore IN (1, 2, 3, 7312905518224617)",
    "SELECT 1 FROM zq9x_notes a JOIN zq9x_table b ON a.zq9x_words = b.zq9x_plain AND matches(a.zq9x_words, 'zq9x')",
    "SELECT 1 FROM zq9x_notes WHERE zq9x_ore = length(zq9x_plain) AND zq9x_ore = 7312905518224617",
    "SELECT * FROM zq9x_table WHERE zq9x_det = 'zq9x key' AND zq9x_ope <= 7312905518224617",
    "SELECT zq9x_sealed AS zq9x_alias FROM zq9x_table zq9x_t WHERE zq9x_det IN ('zq9x 1', 'zq9x 2', 'zq9x 3', 'zq9x key')",
    "SELECT zq9x_det, count(*) AS zq9x_n, max(zq9x_ope) FROM zq9x_table GROUP BY 1 HAVING max(zq9x_ope) = 7312905518224617",
    "SELECT 'zq9x constant', zq9x_sealed || 'zq9x' FROM zq9x_table ORDER BY zq9x_ope LIMIT 1",
    "SELECT 1 FROM zq9x_table WHERE zq9x_ope > 0 AND zq9x_sealed LIKE 'zq9x%'",
    "SELECT 1 FROM zq9x_table WHERE CASE WHEN zq9x_ope > 5 THEN 'zq9x yes' ELSE zq9x_plain END = 'zq9x yes'",
    // The optimiser copies each of these constants onto something that the host can read.
    "SELECT 1 FROM zq9x_table a JOIN zq9x_table b ON a.zq9x_det = b.zq9x_plain AND a.zq9x_det = 'zq9x key'",
    "SELECT 1 FROM zq9x_table a, zq9x_table b WHERE a.zq9x_sealed = b.zq9x_plain AND a.zq9x_sealed > 'zq9x'",
    "SELECT 1 FROM zq9x_table WHERE zq9x_det = 'zq9x key' AND zq9x_det IN (SELECT zq9x_plain FROM zq9x_table)",
    "SELECT 1 FROM zq9x_table a WHERE zq9x_det = 'zq9x key' AND EXISTS (SELECT 1 FROM zq9x_table b WHERE b.zq9x_plain = a.zq9x_det)",
    "SELECT 1 FROM (SELECT zq9x_det AS u FROM zq9x_table UNION ALL SELECT zq9x_plain FROM zq9x_table) WHERE u = 'zq9x key'",
    "SELECT 1 FROM (SELECT zq9x_det AS u FROM zq9x_table INTERSECT SELECT zq9x_plain FROM zq9x_table) WHERE u = 'zq9x key'",
    "SELECT 1 FROM (SELECT zq9x_det AS k FROM zq9x_table) a JOIN (SELECT zq9x_plain AS k FROM zq9x_table) b USING (k) WHERE a.k = 'zq9x key'",
    "SELECT 1 FROM zq9x_table JOIN (SELECT count(*) AS n FROM zq9x_table GROUP BY zq9x_det) ON n = zq9x_count WHERE zq9x_count = 7312905518224617",
    // These are rewritten, and gain columns and names, before the optimiser sees them.
    "SELECT * FROM zq9x_table zq9x_b LEFT JOIN zq9x_table zq9x_a USING (zq9x_det) FULL JOIN zq9x_table USING (zq9x_det) WHERE zq9x_b.zq9x_ope > 0",
    "SELECT 1 FROM (SELECT zq9x_det AS u FROM zq9x_table INTERSECT ALL SELECT zq9x_plain FROM zq9x_table) WHERE u = 'zq9x key'",
    "SELECT 1 FROM zq9x_table a WHERE zq9x_det = 'zq9x key' AND EXISTS (SELECT 1 FROM (SELECT zq9x_ope FROM zq9x_table b WHERE b.zq9x_plain = a.zq9x_det) zq9x_s WHERE zq9x_s.zq9x_ope > 0)",
    "SELECT 1 FROM zq9x_table WHERE zq9x_det = 'zq9x key' AND zq9x_det = ANY (SELECT zq9x_plain FROM zq9x_table)",
    "SELECT 1 FROM zq9x_table a JOIN zq9x_table b ON a.zq9x_det = 'zq9x key' AND a.zq9x_det IN (SELECT max(c.zq9x_plain) FROM zq9x_table c WHERE c.zq9x_det = b.zq9x_det)",
    // A subquery's result and a join's dynamic filter are protected values.
    "SELECT 1 FROM zq9x_table WHERE zq9x_plain < (SELECT max(zq9x_sealed) FROM zq9x_table)",
    "SELECT 1 FROM zq9x_table a JOIN zq9x_table b ON a.zq9x_sealed = b.zq9x_plain WHERE b.zq9x_ope > 0",
    "EXPLAIN ANALYZE SELECT zq9x_sealed FROM zq9x_table WHERE zq9x_det = 'zq9x key'",
];

const WRITES: &str = "
    SET veilql.allow_weakening = true;
    UPDATE zq9x_table SET zq9x_det = 'zq9x new' WHERE upper(zq9x_plain) <> 'zq9x' AND zq9x_ope = 7312905518224617;
    CREATE VIEW zq9x_view AS SELECT zq9x_det AS zq9x_k FROM zq9x_table WHERE zq9x_sealed > 'zq9x';
    MERGE INTO zq9x_table USING zq9x_view ON zq9x_det = zq9x_k || 'zq9x' WHEN MATCHED THEN DELETE
        WHEN NOT MATCHED THEN INSERT (zq9x_sealed) VALUES (zq9x_k);
    CREATE TABLE zq9x_copy WITH (compression = false) AS SELECT * FROM zq9x_view;
    ALTER TABLE zq9x_table ALTER zq9x_sealed SET ENCRYPTED WITH OPE, ADD zq9x_more INT;
    DELETE FROM zq9x_table WHERE zq9x_det = 'zq9x other'";

/// Definitions, checks of keys, listed rows, temporary rows and the past.
const RECORDS: &str = "
    BEGIN;
    CREATE TABLE zq9x_keyed (zq9x_id TEXT ENCRYPTED WITH DET CONSTRAINT zq9x_key PRIMARY KEY,
        zq9x_v TEXT DEFAULT 'zq9x default' CHECK (zq9x_v <> 'zq9x barred')) WITH (compression = false);
    CREATE TEMP TABLE zq9x_own AS SELECT 'zq9x ' || v AS zq9x_id FROM range(200) r(v);
    INSERT INTO zq9x_keyed (zq9x_id) SELECT zq9x_id FROM zq9x_own;
    COMMIT;
    INSERT INTO zq9x_keyed VALUES ('zq9x 1', 'zq9x') ON CONFLICT (zq9x_id) DO UPDATE SET zq9x_v = 'zq9x new' RETURNING *;
    DELETE FROM zq9x_keyed WHERE zq9x_id = 'zq9x 2';
    SELECT * FROM zq9x_table AT (VERSION => 2) WHERE zq9x_det = 'zq9x key'";

/// It ends with a host that is trusted.
fn in_both_modes() -> impl Iterator<Item = &'static str> {
    [ALWAYS_SELECT, TRUST_HOST]
        .into_iter()
        .flat_map(|setting| std::iter::once(setting).chain(QUERIES))
}

#[tokio::test]
async fn the_host_is_given_no_value_constant_or_name() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let (database, host) = scratch.create_watched(placement).await;
        rows(&database, SETUP).await;
        let written = host.take_seen();
        assert!(contains(&written, b"in the open"), "the search cannot see what is stored");
        assert_eq!(leak(&written), None);

        for query in in_both_modes() {
            database.sql(query).await.unwrap_or_else(|error| panic!("{query}: {error}"));
            assert_eq!(leak(&host.take_seen()), None, "{query}");
        }

        let failing = "SELECT CAST(zq9x_sealed AS INT) FROM zq9x_table WHERE zq9x_ope > 0";
        assert!(database.sql(failing).await.unwrap_err().to_string().contains(MARK));
        assert_eq!(leak(&host.take_seen()), None);

        // A constant that is compared with PLAIN values alone is the host's, and is found.
        let open = database
            .sql("SELECT 1 FROM zq9x_table WHERE length(zq9x_plain) + 7312905518224617 > 0")
            .await
            .unwrap();
        assert_eq!(
            (open.receipt.integrity, leak(&host.take_seen())),
            (Integrity::HostComputed, Some("varint"))
        );

        let selected =
            "SET veilql.integrity = 'default'; SELECT 1 FROM zq9x_table WHERE zq9x_plain < 'zq9x'";
        rows(&database, selected).await;
        assert!(leak(&host.take_seen()).is_some());

        for write in [WRITES, RECORDS].into_iter().flat_map(veilql::statements) {
            rows(&database, write).await;
            assert_eq!(leak(&host.take_seen()), None, "{write}");
        }
        let reader = veilql::Identity::open_or_create(&scratch.options(placement)).await.unwrap();
        database.grant(reader.public_key(), Some("zq9x_keyed(zq9x_v)")).await.unwrap();
        let (seen, key) = (host.take_seen(), reader.public_key().to_string());
        assert!(!seen.is_empty() && leak(&seen).is_none() && !contains(&seen, key.as_bytes()));

        database.rotate_keys(&Rotation::Domain("zq9x_domain".into())).await.unwrap();
        database.compact(None).await.unwrap();
        assert_eq!(leak(&host.take_seen()), None);
        assert!(!scratch.objects_of_kind("part").is_empty(), "no part was searched");
    }
}

#[tokio::test]
async fn a_server_receives_and_writes_no_value_constant_or_name() {
    for placement in PLACEMENTS {
        let scratch = Scratch::new();
        let server = Server::start(&scratch, &["--enclave", "emulated"]);
        let wiretap = Wiretap::before(server.address());
        let options = scratch.options(placement).danger_trust_emulated();
        let database = Database::create(wiretap.url(), &options).await.unwrap();
        rows(&database, SETUP).await;
        for query in in_both_modes() {
            database.sql(query).await.unwrap_or_else(|error| panic!("{query}: {error}"));
        }
        for column in ["zq9x_sealed", "zq9x_plain"] {
            let failing = format!("SELECT 1 FROM zq9x_table WHERE CAST({column} AS INT) > 0");
            database.sql(&failing).await.unwrap_err();
        }

        let (heard, log) = (wiretap.heard(), server.log());
        assert!(contains(&heard, b"in the open"), "the wiretap cannot see what is sent");
        assert!(log.contains("query done") && !log.contains("open"), "{log}");
        let stored = scratch.objects().into_iter().map(|object| fs::read(object).unwrap());
        for bytes in stored.chain([heard, log.into()]) {
            assert_eq!(leak(&bytes), None);
        }
    }
}

#[tokio::test]
async fn a_cluster_receives_and_writes_no_value_constant_or_name() {
    let scratch = Scratch::new();
    scratch.create_with(1, SETUP).await;
    let (nodes, wiretaps) = Nodes::tapped(&scratch, &[], &[]);
    let (database, files) = (nodes.open(&scratch).await, FileTap::of(&scratch));
    for query in in_both_modes() {
        database.sql(query).await.unwrap_or_else(|error| panic!("{query}: {error}"));
    }
    for shuffle in ["ordinary", "private"] {
        let distinct = "SELECT DISTINCT zq9x_sealed, zq9x_ope + 0 FROM zq9x_table";
        rows(&database, &format!("SET veilql.shuffle = '{shuffle}'; {distinct}")).await;
        let failing = database.sql("SELECT DISTINCT zq9x_sealed::INT FROM zq9x_table").await;
        assert!(failing.unwrap_err().to_string().contains(MARK));
    }
    // Each run shuffles a PLAIN value, in a file that the tap may be too slow for.
    let open = "SELECT count(*) FROM zq9x_table WHERE zq9x_plain NOT LIKE '%a plain constant' GROUP BY zq9x_plain;";
    rows(&database, &open.repeat(10)).await;

    let (heard, written) = (wiretaps.map(|tap| tap.heard()), files.written());
    assert!(heard.iter().all(|it| it.len() > 10_000), "something goes past a wiretap");
    assert!(contains(&heard[0], b"a plain constant"), "the wiretaps cannot see what is sent");
    for open in [&b"in the open"[..], b"ran a trusted task"] {
        assert!(written.iter().any(|it| contains(it, open)), "shuffle files or logs are missed");
    }
    for bytes in heard.iter().chain(&written) {
        assert_eq!(leak(bytes), None);
    }
}

#[tokio::test]
async fn a_compressed_store_holds_no_value_or_name() {
    let scratch = Scratch::new();
    rows(
        &scratch.create(Placement::Client).await,
        &SETUP.replace("WITH (compression = false)", ""),
    )
    .await;
    for object in scratch.objects() {
        assert_eq!(
            leak(&[object.to_str().unwrap().as_bytes(), &fs::read(&object).unwrap()].concat()),
            None
        );
    }

    let describe = |batch: RecordBatch| format!("{:?} {:?}", batch.schema(), cells(&[batch]));
    let decoded: String = scratch.stored_tokens().into_iter().map(describe).collect();
    assert!(decoded.contains("in the open") && !decoded.contains(&hex::encode(MARK)));
    assert_eq!(leak(decoded.as_bytes()), None);
}

#[tokio::test]
async fn tokens_are_shared_only_within_a_domain() {
    let scratch = Scratch::new();
    let script = "CREATE TABLE t (a INT ENCRYPTED WITH DET(d), b BIGINT ENCRYPTED WITH DET(d), c BIGINT ENCRYPTED WITH DET,
        e BIGINT ENCRYPTED WITH DET, f BIGINT ENCRYPTED WITH DET(other)); INSERT INTO t VALUES (1, 1, 1, 1, 1)";
    rows(&scratch.create(Placement::Client).await, script).await;
    let row = cells(&scratch.stored_tokens()).remove(0);
    assert_eq!(row[0], row[1]);
    assert_eq!(row.iter().collect::<std::collections::HashSet<_>>().len(), 4);
}
