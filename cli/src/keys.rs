//! `veilql keys`: rotation, the keyring's slots, and recovery.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use veilql::service::{AuditLog, catalog};
use veilql::{Database, Rotation};

use crate::arguments::{Target, announced, prompt};
use crate::failure::Failure;
use crate::render::print_line;
use crate::terminal::{ask, say};

#[derive(Subcommand)]
pub enum KeysCommand {
    /// Replace keys, while others read and write. If it is interrupted, run it again
    Rotate(Rotate),
    /// List the slots: the ways to open this database's keys
    List(Target),
    /// Add a slot: by default a passphrase, asked for or taken from VEILQL_NEW_PASSPHRASE
    Add(Add),
    /// Remove a slot, other than the one that you open the keyring with, and rotate every key
    Remove {
        #[command(flatten)]
        target: Target,
        slot: String,
    },
    /// Delete the master keys that rotations replaced. Older backups need them
    ForgetRetired(ForgetRetired),
    /// Make a lost keyring again, from the store and the key in VEILQL_RECOVERY_KEY
    Recover(Target),
    /// Raise the keyring's floor to the newest commit, and store its copies for recovery keys
    Refresh(Target),
}

#[derive(Args)]
pub struct ForgetRetired {
    #[command(flatten)]
    target: Target,
    /// An audit log of release 0.1.0, outside its usual place, that is to stay readable
    #[arg(long, value_name = "FILE")]
    audit_log: Vec<PathBuf>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

#[derive(Args)]
pub struct Rotate {
    #[command(flatten)]
    target: Target,
    /// Only this column's keys, or its domain's [default: everything, the master key included]
    #[arg(long, value_name = "TABLE.COLUMN", value_parser = column, conflicts_with = "domain")]
    column: Option<Rotation>,
    /// Only the keys of this domain's columns
    #[arg(long, value_name = "NAME")]
    domain: Option<String>,
}

#[derive(Args)]
pub struct Add {
    #[command(flatten)]
    target: Target,
    /// A name for it
    slot: String,
    /// For a secret that this shell command prints, as VEILQL_KEY_COMMAND will
    #[arg(long, value_name = "COMMAND", conflicts_with = "recovery")]
    command: Option<String>,
    /// For a random key, which is printed once. It works in place of a passphrase, and recovers a
    /// lost keyring
    #[arg(long)]
    recovery: bool,
}

impl KeysCommand {
    pub async fn run(&self) -> Result<(), Failure> {
        match self {
            Self::Rotate(rotate) => rotate.run().await?,
            Self::Add(add) => add.run().await?,
            Self::List(target) => {
                for slot in target.open().await?.slots().await? {
                    print_line(&format!("{}\t{}", slot.name, slot.kind))?;
                }
            }
            Self::Remove { target, slot } => {
                let database = target.open().await?;
                database.remove_slot(slot).await?;
                say!("removed slot {slot}, and rotated everything");
                after_rotating_everything(&database).await?;
            }
            Self::ForgetRetired(forget) => forget.run().await?,
            Self::Recover(target) => recover(target).await?,
            Self::Refresh(target) => {
                target.open().await?.refresh_keyring().await?;
                say!("a copy of the keyring from now on accepts no earlier state of the database");
            }
        }
        Ok(())
    }
}

async fn slot_names(database: &Database) -> Result<String, Failure> {
    Ok(Vec::from_iter(database.slots().await?.into_iter().map(|slot| slot.name)).join(", "))
}

pub async fn after_rotating_everything(database: &Database) -> Result<(), Failure> {
    say!("slots that have the new master key: {}", slot_names(database).await?);
    say!(
        "the keyring has changed: back it up again, and give this database's other clients a new copy"
    );
    for reader in database.readers().await? {
        say!(
            "this reader's grant has ended; `veilql grant` with no --columns makes it anew: {}",
            reader.key
        );
    }
    Ok(())
}

async fn recover(target: &Target) -> Result<(), Failure> {
    let key = secret_in("VEILQL_RECOVERY_KEY", "Recovery key", false)?;
    let variables = ["VEILQL_NEW_PASSPHRASE", "VEILQL_PASSPHRASE"];
    let passphrase = variables.iter().find_map(|name| std::env::var(name).ok());
    let options = target.options(false);
    let database = Database::recover(&target.database, &options, &key, passphrase.as_deref());
    let database = announced(database.await?);
    say!(
        "{} is back, with the slots: {}",
        options.keyring_path()?.display(),
        slot_names(&database).await?
    );
    Ok(())
}

pub fn secret_in(variable: &str, name: &str, confirm: bool) -> Result<String, Failure> {
    match std::env::var(variable) {
        Ok(secret) => Ok(secret),
        Err(_) if io::stderr().is_terminal() => Ok(prompt(&format!("{name}: "), confirm)?),
        Err(_) => Err(Failure::other(format!("no {}: set {variable}", name.to_lowercase()))),
    }
}

impl ForgetRetired {
    async fn run(&self) -> Result<(), Failure> {
        let database = self.target.open().await?;
        let count = database.retired_keys().await?;
        if count == 0 {
            say!("there are no retired master keys");
            return Ok(());
        }
        let history = database.history().await?;
        let last = history.iter().rfind(|commit| commit.action == "finish the rotation");
        let when = last
            .map(|it| format!(", which ended at {}", humantime::format_rfc3339_seconds(it.time)));
        say!(
            "retired master keys: {count}. With them these are lost for good:
  every backup of the store from before the last rotation of everything{}
  the shell's history of this database
  each audit log of release 0.1.0 that is neither in its usual place nor given with --audit-log",
            when.unwrap_or_default()
        );
        if !self.yes && ask("Forget them?") != Some(true) {
            return Err(Failure::other(
                "nothing was forgotten: answer yes at a terminal, or give --yes",
            ));
        }
        self.audit_log.iter().try_for_each(|log| AuditLog::convert(catalog(&database), log))?;
        say!("retired master keys deleted: {}", database.forget_retired_keys().await?);
        Ok(())
    }
}

impl Rotate {
    async fn run(&self) -> Result<(), Failure> {
        let domain = self.domain.clone().map(Rotation::Domain);
        let rotation = self.column.clone().or(domain).unwrap_or(Rotation::Everything);
        let database = self.target.open().await?;
        let done = database.rotate_keys(&rotation).await?;
        let verb = if done.resumed { "finished an earlier rotation of" } else { "rotated" };
        say!("{verb} {rotation}; splits stored anew: {}; snapshot {}", done.splits, done.snapshot);
        say!("older snapshots keep the old keys, until `veilql vacuum` removes them");
        if rotation == Rotation::Everything {
            after_rotating_everything(&database).await?;
        }
        Ok(())
    }
}

impl Add {
    async fn run(&self) -> Result<(), Failure> {
        let database = self.target.open().await?;
        if self.recovery {
            print_line(&database.add_recovery_key(&self.slot).await?)?;
            say!("that key is shown once; with it and the store, anyone can read the database");
        } else if let Some(command) = &self.command {
            database.add_key_command(&self.slot, command).await?;
        } else {
            let passphrase = secret_in("VEILQL_NEW_PASSPHRASE", "New passphrase", true)?;
            database.add_passphrase(&self.slot, &passphrase).await?;
        }
        say!("added slot {}; back the keyring up again", self.slot);
        Ok(())
    }
}

/// A table's name has no dot.
fn column(text: &str) -> Result<Rotation, &'static str> {
    let (table, column) = text.split_once('.').ok_or("write TABLE.COLUMN")?;
    Ok(Rotation::Column(table.to_owned(), column.to_owned()))
}
