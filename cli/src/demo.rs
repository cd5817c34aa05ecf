//! A tour on a made-up table, in a temporary folder, with a keyring of its own.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use arrow::util::display::array_value_to_string;
use veilql::command::random_token;
use veilql::{Database, ErrorKind, Options};

use crate::arguments::StageFlags;
use crate::failure::Failure;
use crate::render::Printer;

const CREATE: &str = "\
CREATE TABLE staff (
    id     BIGINT ENCRYPTED WITH DET,
    dept   TEXT   ENCRYPTED WITH DET,
    age    INT    ENCRYPTED WITH OPE,
    salary DECIMAL(12,2))";
const FILL: &str = "\
INSERT INTO staff
SELECT value, ['Legal', 'Research', 'Sales', 'Support'][value % 4 + 1], 21 + value * 7 % 43, 3000 + value * 7919 % 500000 * 0.01
FROM generate_series(1, 1000)";
const QUERY: &str = "SELECT dept, avg(salary) AS average FROM staff WHERE age BETWEEN 25 AND 30 GROUP BY dept ORDER BY dept";
/// Inside the sealed footers, which every query of the split reads.
const ALTERED_BYTE: usize = 42;

pub async fn run(stage: &StageFlags) -> Result<(), Failure> {
    let scratch = tempfile::tempdir()?;
    let [store, keyring, state] =
        ["store", "keyring.json", "state.json"].map(|name| scratch.path().join(name));
    let options =
        stage.apply(Options::new().passphrase(random_token()).keyring(keyring).state(state))?;
    let database = Database::create(&store, &options).await?;
    let (out, printer) = (&mut io::stdout(), Printer::default().whole());

    writeln!(
        out,
        "1. Encrypt a table of 1,000 made-up rows. A column is SEALED unless it says otherwise.\n\n{CREATE}\n"
    )?;
    database.sql(CREATE).await?;
    database.sql(FILL).await?;
    printer.print(&database.sql("SELECT * FROM staff ORDER BY id LIMIT 3").await?).await?;

    writeln!(out, "\n2. This is all that the host has: no values and no names.\n")?;
    let mut sealed = None;
    for folder in ["manifests", "data"] {
        let mut paths = fs::read_dir(store.join(folder))?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        for path in paths {
            show(&path, &store, out)?;
            sealed =
                path.extension().is_some_and(|kind| kind == "sealed").then_some(path).or(sealed);
        }
    }

    writeln!(
        out,
        "\n3. Run a query. The host filters on ciphertext, and the trusted stage checks that no row is missing.\n\n{QUERY}\n"
    )?;
    // So few rows would otherwise just be read.
    database.sql("SET veilql.host_filters = 'always'").await?;
    // The second query would otherwise answer from what the first had checked, and read nothing.
    database.sql("SET veilql.cache = false").await?;
    let plan = database.sql(&format!("EXPLAIN {QUERY}")).await?;
    writeln!(out, "{}\n", array_value_to_string(plan.batches[0].column(1), 0)?)?;
    let output = database.sql(QUERY).await?;
    printer.print(&output).await?;
    writeln!(out, "receipt: {}", output.receipt)?;

    writeln!(out, "\n4. Now the host alters one stored byte, and the same query is run again.\n")?;
    let sealed = sealed.ok_or_else(|| Failure::other("the store has no sealed split"))?;
    let mut bytes = fs::read(&sealed)?;
    bytes[ALTERED_BYTE] ^= 1;
    fs::write(&sealed, bytes)?;
    match database.sql(QUERY).await {
        Err(error) if error.kind() == ErrorKind::Integrity => {
            Ok(writeln!(out, "refused, with no rows: {error}")?)
        }
        Err(error) => Err(error.into()),
        Ok(_) => Err(Failure::other("the altered byte went unnoticed")),
    }
}

fn show(path: &Path, store: &Path, out: &mut impl Write) -> io::Result<()> {
    let bytes = fs::read(path)?;
    let name = path.strip_prefix(store).unwrap_or(path).display().to_string();
    writeln!(out, "{name:44} {:6} bytes  ..{}..", bytes.len(), hex::encode(&bytes[80..100]))
}
