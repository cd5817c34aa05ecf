//! A reader with a grant, honest and not.

use veilql::{Database, ErrorKind, Integrity, Options, Placement, Rotation, VacuumOptions};
use veilql_cryptoboxes::{GrantedKeys, Identity, MasterKey, random_id};
use veilql_protocol::encoding::to_cbor;
use veilql_protocol::layout::padded;

use super::{Party, altered, json};
use crate::support::{
    PLACEMENTS, Reader, Scratch, cells, contains, copy_folder, keys_of, refused, repository, rows,
};

const TABLES: &str = "CREATE TABLE visits (member INT PRIMARY KEY, name TEXT, age INT ENCRYPTED WITH OPE,
        dx TEXT ENCRYPTED WITH DET, note TEXT ENCRYPTED WITH KEYWORDS);
    INSERT INTO visits SELECT n, 'name ' || n, n % 90, 'dx' || (n % 3), 'word' || (n % 40) FROM range(120) r(n);
    CREATE TABLE pay (amount INT); CREATE VIEW names AS SELECT name FROM visits";
const COLUMNS: &str = "VISITS(Age, dx, note)";

async fn granted(
    owner: &Party,
    reader: &Party,
    columns: Option<&str>,
    placement: Placement,
) -> Options {
    let grant = owner.database.grant(reader.identity.public_key(), columns).await.unwrap();
    grant.write(reader.scratch.path("grant")).unwrap();
    reader.scratch.options(placement).grant(reader.scratch.path("grant"))
}

async fn open(owner: &Party, options: &Options) -> veilql::Result<Database> {
    Database::open(owner.scratch.store(), options).await
}

#[tokio::test]
async fn a_reader_queries_its_columns_and_their_later_rows_and_can_do_nothing_else() {
    let (owner, reader) = (Party::with(TABLES).await, Party::with("").await);
    for placement in PLACEMENTS {
        let database =
            open(&owner, &granted(&owner, &reader, Some(COLUMNS), placement).await).await.unwrap();
        let query = "SELECT * FROM visits WHERE age > 40 AND dx = 'dx0' AND matches(note, 'word5')";
        let output = database.sql(query).await.unwrap();
        assert_eq!(cells(&output.batches), [["45", "dx0", "word5"]]);
        assert_eq!(output.receipt.integrity, Integrity::Verified);
    }
    let database =
        open(&owner, &granted(&owner, &reader, None, Placement::Client).await).await.unwrap();
    let before = owner.database.history().await.unwrap().len() - 1;
    rows(
        &owner.database,
        "INSERT INTO visits VALUES (500, 'x', 200, 'new', ''); DELETE FROM visits WHERE member < 2",
    )
    .await;
    assert_eq!(rows(&database, "SELECT count(*), max(age) FROM visits").await, ["119|200"]);
    assert_eq!(
        rows(&database, &format!("SELECT count(dx) FROM visits AT (VERSION => {before})")).await,
        ["120"]
    );
    assert_eq!(
        rows(
            &database,
            "CREATE TEMP TABLE mine AS SELECT dx FROM visits; SELECT count(*) FROM mine"
        )
        .await,
        ["119"]
    );

    for hidden in ["SELECT name FROM visits", "SELECT 1 FROM pay", "SELECT * FROM names"] {
        assert_eq!(database.sql(hidden).await.unwrap_err().kind(), ErrorKind::Invalid, "{hidden}");
    }
    let objects = owner.scratch.objects();
    let denied = |outcome| refused(outcome, ErrorKind::Denied, "a grant allows queries");
    for write in [
        "DELETE FROM visits",
        "INSERT INTO visits (age) VALUES (1)",
        "CREATE TABLE t (x INT)",
        "DROP TABLE visits",
        "ALTER DATABASE SET POLICY 'no OPE'",
    ] {
        denied(database.sql(write).await.map(drop));
    }
    denied(database.vacuum(&VacuumOptions::default()).await.map(drop));
    denied(database.rotate_keys(&Rotation::Everything).await.map(drop));
    denied(database.grant(reader.identity.public_key(), Some("visits")).await.map(drop));
    denied(database.source("mine", "visits", reader.identity.public_key()).await.map(drop));
    denied(database.add_passphrase("mine", "a passphrase of my own").await);
    denied(database.verify().await.map(drop));
    assert_eq!(owner.scratch.objects(), objects);
}

#[tokio::test]
async fn a_grant_has_no_key_but_its_columns_and_the_manifest_only_padded_sizes_of_the_others() {
    let (owner, reader) =
        (Party::with(TABLES).await, Identity::of(&MasterKey::generate(random_id())));
    let key = reader.public_key().to_string().parse().unwrap();
    let file = json(&owner.database.grant(key, Some("visits(dx)")).await.unwrap());
    let [pin, columns, keys] = ["pin", "columns", "keys"].map(|it| file[it].as_str().unwrap());
    let keys = GrantedKeys::open(
        &reader,
        format!("{pin} {columns}").as_bytes(),
        &hex::decode(keys).unwrap(),
    );
    let held = to_cbor(&keys.unwrap()).unwrap();

    let stored = Reader::of(&owner.scratch);
    let own = stored.key("column key", &stored.manifest().tables[0].columns[3].key.0);
    let found = keys_of(&owner.scratch).into_iter().filter(|key| contains(&held, key));
    assert_eq!(Vec::from_iter(found), [own]);
    let lengths = stored.listed_lengths(&owner.scratch);
    assert!(lengths.len() >= 10 && lengths.iter().all(|&it| it == padded(it)), "{lengths:?}");
}

#[tokio::test]
async fn a_reader_accepts_nothing_that_another_reader_or_the_host_could_make() {
    let (owner, reader) = (Party::with(TABLES).await, Party::with("").await);
    let [earlier, whole] = ["earlier", "whole"].map(|name| owner.scratch.path(name));
    copy_folder(&owner.scratch.store(), &earlier);
    let options = granted(&owner, &reader, Some(COLUMNS), Placement::Client).await;
    copy_folder(&owner.scratch.store(), &whole);
    let stored = Reader::of(&owner.scratch);

    stored.replace_as(&[1; 32], &owner.scratch, &stored.manifest());
    refused(open(&owner, &options).await, ErrorKind::Integrity, "fails authentication");
    stored.replace_unsigned(&owner.scratch);
    refused(open(&owner, &options).await, ErrorKind::Integrity, "fails authentication");
    copy_folder(&earlier, &owner.scratch.store());
    refused(open(&owner, &options).await, ErrorKind::Integrity, "rolled back");
    refused(
        Database::open(reader.scratch.store(), &options).await,
        ErrorKind::Integrity,
        "the grant: that is a pin of",
    );

    copy_folder(&whole, &owner.scratch.store());
    let database = open(&owner, &options).await.unwrap();
    for split in owner.scratch.objects_of_kind("sealed") {
        let flipped = std::fs::read(&split).unwrap().into_iter().map(|byte| byte ^ 1);
        std::fs::write(split, Vec::from_iter(flipped)).unwrap();
    }
    refused(
        database.sql("SELECT max(dx) FROM visits").await,
        ErrorKind::Integrity,
        "fails authentication",
    );

    let path = reader.scratch.path("grant");
    let others = owner.scratch.options(Placement::Client).grant(&path);
    refused(open(&owner, &others).await, ErrorKind::Keys, "another identity");
    altered(&veilql::Grant::read(&path).unwrap(), "/columns", "visits(name)").write(&path).unwrap();
    refused(open(&owner, &options).await, ErrorKind::Keys, "was altered");
}

#[tokio::test]
async fn revoking_changes_every_key_that_the_reader_had() {
    let (owner, gone, kept) =
        (Party::with(TABLES).await, Party::with("").await, Party::with("").await);
    let database = open(&owner, &granted(&owner, &gone, Some(COLUMNS), Placement::Client).await)
        .await
        .unwrap();
    granted(&owner, &kept, Some("visits(dx)"), Placement::Client).await;
    let (options, before) =
        (granted(&owner, &kept, Some("pay"), Placement::Client).await, keys_of(&owner.scratch));

    owner.database.revoke(gone.identity.public_key()).await.unwrap();
    rows(&owner.database, "INSERT INTO visits VALUES (500, 'x', 200, 'new', '')").await;
    assert!(keys_of(&owner.scratch).iter().all(|key| !before.contains(key)));
    refused(
        database.sql("SELECT count(*) FROM visits").await,
        ErrorKind::Keys,
        "the grant has ended",
    );
    refused(
        owner.database.revoke(gone.identity.public_key()).await,
        ErrorKind::Invalid,
        "not a reader's",
    );
    let [listed] = owner.database.readers().await.unwrap().try_into().unwrap();
    assert_eq!(
        (listed.key, &*listed.columns),
        (kept.identity.public_key(), "visits(dx), pay(amount)")
    );

    refused(open(&owner, &options).await, ErrorKind::Keys, "the grant has ended");
    let renewed =
        open(&owner, &granted(&owner, &kept, None, Placement::Client).await).await.unwrap();
    assert_eq!(rows(&renewed, "SELECT max(dx) FROM visits").await, ["new"]);
    // A new column of the same name is not the one that was granted.
    rows(
        &owner.database,
        "ALTER TABLE visits DROP COLUMN dx; ALTER TABLE visits ADD COLUMN dx TEXT",
    )
    .await;
    assert!(renewed.sql("SELECT dx FROM visits").await.is_err());
    owner.database.rotate_keys(&Rotation::Column("pay".into(), "amount".into())).await.unwrap();
    refused(renewed.sql("SELECT * FROM pay").await, ErrorKind::Keys, "pay.amount has a new key");
}

#[tokio::test]
async fn splits_of_format_1_are_shared_only_once_they_are_upgraded() {
    let (scratch, reader) =
        (Scratch::copy_of(&repository().join("tests/format/1")), Party::with("").await);
    let (database, key) = (scratch.open().await, reader.identity.public_key());
    let table =
        database.relations().await.unwrap().into_iter().find(|it| !it.is_view).unwrap().name;
    refused(database.grant(key, Some(&table)).await, ErrorKind::Invalid, "format 1");
    refused(database.source("old", &table, key).await, ErrorKind::Invalid, "format 1");
    database.upgrade(|_| {}).await.unwrap();
    database.grant(key, Some(&table)).await.unwrap().write(scratch.path("grant")).unwrap();
    let options = reader.scratch.options(Placement::Client).grant(scratch.path("grant"));
    let (granted, all) = (
        Database::open(scratch.store(), &options).await.unwrap(),
        format!("SELECT * FROM {table} ORDER BY 1"),
    );
    assert_eq!(rows(&granted, &all).await, rows(&database, &all).await);
}
