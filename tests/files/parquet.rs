//! Parquet files that other programs wrote. `write_parquet.py` makes them.

use std::sync::LazyLock;

use veilql::{ErrorKind, LoadMode, LoadOptions};

use super::Loader;
use crate::support::{Scratch, refused, run_script};

static FILES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let scratch = Scratch::new();
    let folder = scratch.path("");
    run_script("scripts/python", &["tests/files/write_parquet.py", folder.to_str().unwrap()]);
    let read = |file: std::fs::DirEntry| {
        (file.file_name().into_string().unwrap(), std::fs::read(file.path()).unwrap())
    };
    folder.read_dir().unwrap().map(Result::unwrap).map(read).collect()
});

fn file(stem: &str) -> &'static [u8] {
    &FILES.iter().find(|(name, _)| *name == format!("{stem}.parquet")).unwrap().1
}

#[tokio::test]
async fn int96_timestamps_keep_their_years_and_their_digits() {
    let loader = Loader::new().await;
    loader.create(file("spark"), "").await.unwrap();
    let row = |time: &str| [time; 3].join("|");
    assert_eq!(
        loader.rows("SELECT at, nested['all'][1], named['k'] FROM t ORDER BY n").await,
        [row("9999-12-31T23:59:59.999999"), row("0001-01-01T00:00:00"), row("NULL")]
    );
    let error = loader.append(file("nanoseconds"), "").await.unwrap_err();
    assert!(error.contains("row 1, column at") && error.contains("would change"), "{error}");

    loader.create(file("nanoseconds"), "").await.unwrap();
    assert_eq!(loader.table().await[1..], ["1970-01-01T00:00:01.000000001"]);
}

#[tokio::test]
async fn the_row_groups_say_how_many_rows_there_are() {
    let loader = Loader::new().await;
    for stem in ["zero", "fewer"] {
        loader.create(file(stem), "").await.unwrap();
        assert_eq!(loader.rows("SELECT n FROM t ORDER BY n").await, ["1", "2", "3"], "{stem}");
    }
    let error = loader.append(file("more"), "").await.unwrap_err();
    assert!(error.contains("its footer counts 4 rows, and its row groups 3"), "{error}");

    let (empty, replace) = ([loader.scratch.write("e", file("empty"))], LoadMode::Replace);
    let replaced = loader.database.load("t", &empty, &LoadOptions::new().mode(replace)).await;
    refused(replaced, ErrorKind::Invalid, "would leave t empty");
}

#[tokio::test]
async fn an_interval_keeps_its_months() {
    let loader = Loader::new().await;
    for (stem, span) in [("months", "1 years 2 mons"), ("days", "2 days")] {
        loader.create(file(stem), "").await.unwrap();
        assert_eq!(loader.rows("SELECT * FROM t").await, [span]);
    }
    let error = loader.create(file("both"), "").await.unwrap_err();
    assert!(error.contains("column span: its intervals have months, and days"), "{error}");
}

#[tokio::test]
async fn an_encrypted_file_is_refused_as_one() {
    let loader = Loader::new().await;
    for stem in ["sealed_footer", "plain_footer"] {
        let error = loader.create(file(stem), "").await.unwrap_err();
        assert!(error.contains("it is an encrypted Parquet file"), "{stem}: {error}");
    }
    loader.create("PARENT,n\nx,1\n", "").await.unwrap();
}

#[tokio::test]
async fn a_column_may_have_gigabytes_of_text() {
    let loader = Loader::new().await;
    loader.create(file("long"), "").await.unwrap();
    assert_eq!(loader.rows("SELECT count(*) FROM t").await, ["8192"]);
}
