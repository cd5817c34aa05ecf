//! A nightly job: upserts a file of claims, and notes the run, in one transaction.
//!
//! ```sh
//! VEILQL_PASSPHRASE=... cargo run --example nightly_load -- DB claims.csv
//! ```

use std::error::Error;
use std::path::Path;

use veilql::{Database, ErrorKind, LoadMode, LoadOptions, Options, Output, Parameters};

const TABLES: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS claims (id BIGINT PRIMARY KEY, member BIGINT NOT NULL, paid DECIMAL(12,2) CHECK (paid >= 0))",
    "CREATE TABLE IF NOT EXISTS runs (file TEXT, claims BIGINT, at TIMESTAMPTZ DEFAULT now())",
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, store, file] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: nightly_load DB FILE".into());
    };
    let database = Database::open(store, &Options::new()).await?;
    loop {
        match load(&database, file.as_ref()).await {
            Err(error) if error.kind() == ErrorKind::Conflict => eprintln!("{error}"),
            outcome => {
                println!("{}", outcome?.receipt);
                return Ok(());
            }
        }
    }
}

async fn load(database: &Database, file: &Path) -> veilql::Result<Output> {
    let night = database.begin().await?;
    for table in TABLES {
        night.sql(table).await?;
    }
    let loaded = night
        .load("claims", &[file], &LoadOptions::new().mode(LoadMode::Upsert).last_wins())
        .await?;
    loaded.notices.iter().for_each(|notice| eprintln!("{notice}"));
    let run = Parameters::new().with(file.display().to_string()).with(loaded.rows_written);
    night.sql_with("INSERT INTO runs (file, claims) VALUES (?, ?)", &run).await?;
    night.commit().await
}

#[cfg(test)]
mod scratch;

#[tokio::test]
async fn a_bad_file_leaves_no_trace_and_a_repeated_one_no_duplicates() -> Result<(), Box<dyn Error>>
{
    let (folder, database) = scratch::database().await?;
    let file = folder.path().join("claims.csv");
    for (paid, is_good) in [("5", true), ("-5", false), ("6", true)] {
        std::fs::write(&file, format!("id,member,paid\n1,17,{paid}\n"))?;
        assert_eq!(load(&database, &file).await.is_ok(), is_good);
    }
    let totals = database.sql("SELECT sum(paid), (SELECT count(*) FROM runs) FROM claims").await?;
    assert_eq!(scratch::first_row(&totals.batches)?, ["6.00", "2"]);
    Ok(())
}
