//! The query texts. They are the TPC's, so they are fetched and not shipped.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::error::{AtPath, Error, Result};

const PACKAGE: (&str, &str) = ("datafusion-distributed", "4.0.0");
const FOLDER: &str = "testdata/tpcds/queries";
/// The SHA-256 of that folder's 99 files, one after another.
const DIGEST: &str = "f4f8bf5ff2c12f745d2a5b0e59511a3de5356ef05f2f1da71412bf30747cea24";

/// Texts by number.
pub(crate) type Queries = BTreeMap<u32, String>;

/// All of the folder's queries, or those that `only` lists.
pub fn load(folder: Option<&Path>, only: &[u32]) -> Result<Queries> {
    let mut queries = folder.map_or_else(pinned, read)?;
    if let Some(missing) = only.iter().find(|number| !queries.contains_key(number)) {
        return Err(Error::other(format!("there is no query {missing}")));
    }
    queries.retain(|number, _| only.is_empty() || only.contains(number));
    for (number, text) in &mut queries {
        let [statement] = veilql::statements(text)[..] else {
            return Err(Error::other(format!(
                "the file of query {number} must hold one statement"
            )));
        };
        *text = statement.to_owned();
    }
    Ok(queries)
}

fn read(folder: &Path) -> Result<Queries> {
    let mut queries = Queries::new();
    for entry in std::fs::read_dir(folder).at(folder)? {
        let path = entry.at(folder)?.path();
        if path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("sql")) {
            continue;
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let number = stem.trim_start_matches(|c: char| !c.is_ascii_digit()).parse();
        let number = number.map_err(|_| "name it by its number, as q7.sql").at(&path)?;
        if queries.insert(number, std::fs::read_to_string(&path).at(&path)?).is_some() {
            return Err(format!("there are two files for query {number}")).at(folder);
        }
    }
    if queries.is_empty() { Err("there is no .sql file").at(folder) } else { Ok(queries) }
}

fn pinned() -> Result<Queries> {
    let folder = match unpacked() {
        Some(folder) => folder,
        None => fetch()?,
    };
    let queries = read(&folder)?;
    let digest = queries.values().fold(Sha256::new(), Sha256::chain_update).finalize();
    if hex::encode(digest) != DIGEST {
        return Err("these are not the pinned queries").at(&folder);
    }
    Ok(queries)
}

/// `cargo info` leaves the package in Cargo's cache, by way of whatever registry Cargo is set to use.
fn fetch() -> Result<PathBuf> {
    let package = format!("{}@{}", PACKAGE.0, PACKAGE.1);
    let ran =
        Command::new("cargo").args(["info", &package]).current_dir(std::env::temp_dir()).output();
    unpacked().ok_or_else(|| {
        let why = ran.map_or_else(
            |error| error.to_string(),
            |ran| String::from_utf8_lossy(&ran.stderr).into(),
        );
        Error::other(format!(
            "cargo could not fetch the queries, from {package}; give --queries DIR: {}",
            why.trim()
        ))
    })
}

fn unpacked() -> Option<PathBuf> {
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".cargo")))?;
    let registries = std::fs::read_dir(home.join("registry/src")).ok()?.flatten();
    let package = format!("{}-{}", PACKAGE.0, PACKAGE.1);
    registries
        .map(|registry| registry.path().join(&package).join(FOLDER))
        .find(|folder| folder.is_dir())
}
