//! What a database costs as it ages and grows. An argument, `commits` or `memory`, chooses one part.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

mod commits;
mod memory;

use std::fs;
use std::path::Path;

use veilql::{Database, Options};

const PASSPHRASE: &str = "only for made-up data";

#[tokio::main]
async fn main() {
    let chosen = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let is_chosen = |part| chosen.as_ref().is_none_or(|chosen| chosen == part);
    if is_chosen("commits") {
        commits::compare().await;
    }
    if is_chosen("memory") {
        memory::compare().await;
    }
}

/// It is `db` in the folder, beside `keys` and `pins`.
async fn create_in(folder: &Path) -> Database {
    let options = Options::new()
        .passphrase(PASSPHRASE)
        .keyring(folder.join("keys"))
        .state(folder.join("pins"));
    Database::create(folder.join("db"), &options).await.unwrap()
}

fn stored_bytes(folder: &Path) -> u64 {
    let folders = fs::read_dir(folder.join("db")).unwrap();
    let objects = folders.flat_map(|it| fs::read_dir(it.unwrap().path()).unwrap());
    objects.map(|object| object.unwrap().metadata().unwrap().len()).sum()
}
