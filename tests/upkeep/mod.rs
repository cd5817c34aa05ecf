//! What a database needs over the years.

mod loads;
mod recovery;
mod restore;
mod rotation;
mod slots;
mod vacuum;

use std::time::Duration;

use veilql::VacuumOptions;

use crate::support::Scratch;

fn now() -> VacuumOptions {
    VacuumOptions::new().retain(Duration::ZERO)
}

/// A folder `db` whose table `t` has the rows 1 and 2.
fn populated() -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&["init", "db"]).succeeded();
    scratch
        .sql("CREATE TABLE t (x INT ENCRYPTED WITH DET); INSERT INTO t VALUES (1), (2)")
        .succeeded();
    scratch
}

const COUNT: [&str; 6] = ["sql", "db", "--format", "csv", "-c", "SELECT count(*) AS n FROM t"];
