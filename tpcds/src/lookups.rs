//! Look-ups of one row by a DET key, beside DuckDB with an index.

use veilql::Database;

use crate::duckdb::DuckDb;
use crate::error::{Error, Result};
use crate::report::{Lookups, Times};
use crate::timed;

const KEYS: u64 = 200;
/// A prime, which puts the keys in no order.
const STEP: u64 = 15_485_863;

/// With only what look-ups leave in the caches, and then after a scan.
pub(crate) async fn measure(
    thousands: u64,
    database: &Database,
    duckdb: &mut DuckDb,
) -> Result<Vec<Lookups>> {
    let rows = thousands * 1000;
    let values = format!(
        "SELECT n * {STEP} % {rows} AS k, n, md5(n::TEXT) AS note
         FROM (SELECT a * 1000 + b AS n FROM range({thousands}) x(a), range(1000) y(b)) numbers"
    );
    let columns = "k BIGINT ENCRYPTED WITH DET, n BIGINT, note TEXT";
    database.sql(&format!("CREATE TABLE lookups ({columns}) AS {values}")).await?;
    duckdb.time(&format!(
        "CREATE TABLE lookups AS {values}; CREATE INDEX by_k ON lookups (k); CHECKPOINT"
    ))?;

    let before = look_up(rows, database, duckdb).await?;
    let scan = "SELECT max(k), max(n), max(note) FROM lookups";
    database.sql(scan).await?;
    duckdb.time(scan)?;
    Ok(vec![before, Lookups { after_scan: true, ..look_up(rows, database, duckdb).await? }])
}

/// Each key is looked up twice, and the second time counts.
async fn look_up(rows: u64, database: &Database, duckdb: &mut DuckDb) -> Result<Lookups> {
    let mut lookups =
        Lookups { rows, after_scan: false, veilql: Times::default(), duckdb: Times::default() };
    for turn in 0..2 * KEYS {
        let query = format!("SELECT * FROM lookups WHERE k = {}", turn % KEYS * rows / KEYS);
        let (seconds, output) = timed(database.sql(&query)).await;
        if output?.batches.iter().map(|batch| batch.num_rows()).sum::<usize>() != 1 {
            return Err(Error::other(format!("{query} did not give one row")));
        }
        let theirs = duckdb.time(&query)?;
        if turn >= KEYS {
            lookups.veilql.0.push(seconds);
            lookups.duckdb.0.push(theirs);
        }
    }
    Ok(lookups)
}
