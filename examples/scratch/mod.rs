//! What the examples' tests share.

use std::error::Error;

use tempfile::TempDir;
use veilql::arrow::array::RecordBatch;
use veilql::arrow::error::ArrowError;
use veilql::arrow::util::display::array_value_to_string;
use veilql::{Database, Options};

pub async fn database() -> Result<(TempDir, Database), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let [store, keyring, state] = ["db", "keys", "pins"].map(|name| folder.path().join(name));
    let options = Options::new().passphrase("correct horse").keyring(keyring).state(state);
    Ok((folder, Database::create(store, &options).await?))
}

pub fn first_row(batches: &[RecordBatch]) -> Result<Vec<String>, ArrowError> {
    batches[0].columns().iter().map(|column| array_value_to_string(column, 0)).collect()
}
