//! Answers a member's request for their data: streams their claims as CSV, and then the receipt.
//!
//! ```sh
//! VEILQL_PASSPHRASE=... cargo run --example member_export -- DB 17 > claims.csv
//! ```

use std::error::Error;
use std::io::{self, Write};

use futures::TryStreamExt;
use veilql::arrow::csv::Writer;
use veilql::{Database, Delivery, Options, Parameters, Receipt};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [_, store, member] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: member_export DB MEMBER".into());
    };
    let database = Database::open(store, &Options::new()).await?;
    eprintln!("{}", export(&database, member.parse()?, io::stdout()).await?);
    Ok(())
}

async fn export(
    database: &Database,
    member: i64,
    out: impl Write,
) -> Result<Receipt, Box<dyn Error>> {
    let claims =
        database.prepare("SELECT * FROM claims WHERE member = $member ORDER BY id").await?;
    let answer = claims.stream(&Parameters::new().named("member", member)).await?;
    let (mut deliveries, mut csv) = (answer.into_stream(), Writer::new(out));
    while let Some(delivery) = deliveries.try_next().await? {
        match delivery {
            Delivery::Rows(batch) => csv.write(&batch)?,
            Delivery::Receipt(receipt) => return Ok(*receipt),
        }
    }
    Err("the rows ended without a receipt".into())
}

#[cfg(test)]
mod scratch;

#[tokio::test]
async fn only_that_members_claims_are_written() -> Result<(), Box<dyn Error>> {
    let ((_folder, database), mut csv) = (scratch::database().await?, Vec::new());
    database.sql("CREATE TABLE claims AS SELECT id, id % 2 AS member FROM range(4) r(id)").await?;
    assert_eq!(export(&database, 1, &mut csv).await?.integrity, veilql::Integrity::Verified);
    assert_eq!(csv, b"id,member\n1,1\n3,1\n");
    assert_eq!(
        scratch::first_row(&database.sql("SELECT count(*) FROM claims").await?.batches)?,
        ["4"]
    );
    Ok(())
}
