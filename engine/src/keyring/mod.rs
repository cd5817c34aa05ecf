//! The files that stay with the client: the keyring, the state file and the shell's history.

mod entry;
mod file;
mod history;
mod pins;
mod slot;
mod state;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilql_protocol::encoding::hexadecimal;

pub(crate) use entry::{KeyState, Retired};
pub(crate) use file::{Keyring, RecoveryCopy, Unlocked};
pub(crate) use history::{forget_history, remember};
pub(crate) use pins::{Pin, Pins, parse_id};
pub(crate) use slot::{Credential, Secret};
pub use slot::{KeySlot, SlotKind};
pub(crate) use state::{LogHead, State};

const FORMAT: u64 = 2;

/// Reads one of the files, or gives `None` if it is absent or empty.
fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other?,
    };
    if bytes.is_empty() {
        return Ok(None);
    }
    let damaged = |error| io::Error::other(format!("the file is damaged: {error}"));
    let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    match json["format"].as_u64() {
        Some(1..=FORMAT) => serde_json::from_value(json).map(Some).map_err(damaged),
        Some(format) => Err(io::Error::other(format!(
            "the file is in format {format}, and this release reads up to format {FORMAT}"
        ))),
        None => Err(io::Error::other("the file is not VeilQL's")),
    }
}

/// Changes one of the files under a lock, and replaces it atomically. Only its owner can read it.
/// If `change` fails, the file stays as it was.
fn update<T: Default + Serialize + DeserializeOwned, R>(
    path: &Path,
    change: impl FnOnce(&mut T) -> io::Result<R>,
) -> io::Result<R> {
    // A link is followed, so that it stays a link.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let lock = File::create(path.with_added_extension("lock"))?;
    lock.lock()?;

    let mut contents = read(&path)?.unwrap_or_default();
    let outcome = change(&mut contents)?;
    let mut json = serde_json::to_value(contents)?;
    json["format"] = FORMAT.into();

    // Under a fixed name, so that a crash leaves no copy of a removed slot for good.
    let staged = path.with_added_extension("new");
    let _ = fs::remove_file(&staged);
    let mut staged = tempfile::Builder::new()
        .prefix(staged.file_name().unwrap_or_default())
        .rand_bytes(0)
        .tempfile_in(folder)?;
    staged.write_all(format!("{json:#}\n").as_bytes())?;
    staged.as_file().sync_all()?;
    staged.persist(&path)?;
    veilql_host::sync_folder(folder)?;
    Ok(outcome)
}

#[derive(Clone, Serialize, Deserialize)]
struct Hex(#[serde(with = "hexadecimal")] Vec<u8>);
