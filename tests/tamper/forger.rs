//! Someone who has a column's key, or the key that reads manifests, and controls the store.

use std::fs;

use veilql::ErrorKind;
use veilql_protocol::hash_tree::HashTree;
use veilql_protocol::layout::{ColumnLayout, Extent, index};

use crate::support::{ALWAYS_SELECT, Reader, Scratch, apply_stream, refused, rows};

const SETUP: &str = "
    CREATE TABLE t (k INT ENCRYPTED WITH OPE, pay BIGINT) WITH (compression = false);
    INSERT INTO t VALUES (1, 100), (2, 7777), (3, 9000)";
const QUERY: &str = "SELECT sum(pay) FROM t WHERE k = 2";

/// Changes `from` to `to` inside an extent, and hashes the object anew. Shows that the pinned
/// manifest refuses that, and returns the answer that one with the forger's hash would have given.
async fn forged(
    column: usize,
    extent: fn(ColumnLayout) -> Extent,
    from: &[u8],
    to: &[u8],
) -> Vec<String> {
    let scratch = Scratch::new();
    let database = scratch
        .create_with(1000, &format!("{SETUP}; {ALWAYS_SELECT}; SET veilql.cache = false"))
        .await;
    assert_eq!(rows(&database, QUERY).await, ["7777"]);
    let reader = Reader::of(&scratch);
    let mut manifest = reader.manifest();
    let (table, split) =
        (manifest.tables[0].id, std::sync::Arc::make_mut(&mut manifest.tables[0].splits[0]));
    let (stored, tree) = (&split.columns[column], split.tree.unwrap());
    let key = reader.extent_key(&stored.key.0, &table.0, Some(stored.column), &split.id.0);

    let path = &scratch.objects_of_kind("sealed")[0];
    let (mut object, place) =
        (fs::read(path).unwrap(), extent(split.layout().columns.remove(column)).stored_whole());
    object.truncate(index(tree.length));
    let bytes = &mut object[index(place.start)..index(place.end)];
    apply_stream(&key, index(place.start), bytes);
    let at = bytes.windows(from.len()).position(|it| it == from).unwrap();
    bytes[at..][..to.len()].copy_from_slice(to);
    apply_stream(&key, index(place.start), bytes);
    split.tree = Some(HashTree::append_to(&mut object, tree.leaf_bytes));
    fs::write(path, object).unwrap();

    for statement in [QUERY, "UPDATE t SET pay = 0 WHERE k >= 1"] {
        refused(database.sql(statement).await, ErrorKind::Integrity, "fails authentication");
    }
    refused(database.verify().await, ErrorKind::Integrity, "is altered");
    reader.replace(&scratch, &manifest);
    rows(&scratch.open().await, &format!("{ALWAYS_SELECT}; {QUERY}")).await
}

#[tokio::test]
async fn a_columns_key_does_not_forge_its_values() {
    let [from, to] = [7777_i64, 8888].map(i64::to_le_bytes);
    assert_eq!(forged(1, |it| it.pages, &from, &to).await, ["8888"]);
}

#[tokio::test]
async fn a_columns_key_does_not_forge_its_counts() {
    // The entry of `k = 2`, with no more rows than that of `k = 1`.
    let [from, to] = [2, 1].map(|rows| [0x80, 0, 0, 2, 4, 0, 0, 0, rows]);
    assert_eq!(forged(0, |it| it.counts.unwrap(), &from, &to).await, ["NULL"]);
}

#[tokio::test]
async fn the_key_that_reads_a_manifest_does_not_write_one() {
    let scratch = Scratch::new();
    scratch.create_with(1000, SETUP).await;
    let reader = Reader::of(&scratch);
    let mut manifest = reader.manifest();
    manifest.tables[0].splits.clear();
    reader.replace(&scratch, &manifest);
    assert_eq!(rows(&scratch.open().await, QUERY).await, ["NULL"]);
    reader.replace_as(&[7; 32], &scratch, &manifest);
    scratch.sql(QUERY).failed(3, "fails authentication");
}
