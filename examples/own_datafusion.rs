//! Joins encrypted claims to a public file of members' regions, in the program's own DataFusion.
//!
//! ```sh
//! VEILQL_PASSPHRASE=... cargo run --example own_datafusion -- DB regions.csv
//! ```

use std::error::Error;

use veilql::arrow::array::RecordBatch;
use veilql::arrow::util::pretty::print_batches;
use veilql::datafusion::prelude::{CsvReadOptions, SessionContext};
use veilql::{Database, Options};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, store, regions] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: own_datafusion DB FILE".into());
    };
    let database = Database::open(store, &Options::new()).await?;
    Ok(print_batches(&paid_by_region(&database, regions).await?)?)
}

async fn paid_by_region(
    database: &Database,
    regions: &str,
) -> Result<Vec<RecordBatch>, Box<dyn Error>> {
    let (context, claims) = (SessionContext::new(), database.table("claims").await?);
    context.register_table("claims", claims.clone())?;
    context.register_csv("regions", regions, CsvReadOptions::new()).await?;
    let query = "SELECT region, sum(paid) AS paid FROM claims JOIN regions USING (member)
        WHERE paid > 0 GROUP BY region ORDER BY paid DESC";
    let batches = context.sql(query).await?.collect().await?;
    claims.take_receipts().iter().for_each(|receipt| eprintln!("the scan of claims: {receipt}"));
    Ok(batches)
}

#[cfg(test)]
mod scratch;

#[tokio::test]
async fn the_region_that_was_paid_most_comes_first() -> Result<(), Box<dyn Error>> {
    let (folder, database) = scratch::database().await?;
    database
        .sql("CREATE TABLE claims AS SELECT paid, paid % 2 AS member FROM range(-3, 5) r(paid)")
        .await?;
    let regions = folder.path().join("regions.csv");
    std::fs::write(&regions, "member,region\n0,north\n1,south\n")?;
    let paid = paid_by_region(&database, &regions.to_string_lossy()).await?;
    assert_eq!(scratch::first_row(&paid)?, ["north", "6"]);
    Ok(())
}
