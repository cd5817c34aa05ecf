//! The keyring's slots, rotation and recovery, as a caller asks for them.

use std::path::Path;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::Database;
use crate::access::AuditLog;
use crate::engine::Engine;
use crate::keyring::{Credential, Secret, forget_history};
use crate::runtime::{self, Pending};
use crate::upkeep::{self, Rotated, Rotation};
use crate::{Error, ErrorKind, KeySlot, Options, Result};

impl Database {
    /// The slots of this database in the keyring.
    pub async fn slots(&self) -> Result<Vec<KeySlot>> {
        self.blocking(|engine| engine.catalog.keyring()?.slots()).await
    }

    /// Adds a slot to the keyring, which this passphrase opens.
    pub async fn add_passphrase(&self, slot: &str, passphrase: &str) -> Result<()> {
        let passphrase = Zeroizing::new(passphrase.to_owned());
        let ask = move || Ok(String::clone(&passphrase));
        self.add_slot(slot, Credential::Passphrase(Arc::new(ask))).await
    }

    /// Adds a slot for [`Options::key_command`](crate::Options::key_command). The command is run
    /// now, and must print the same secret each time.
    pub async fn add_key_command(&self, slot: &str, command: &str) -> Result<()> {
        self.add_slot(slot, Credential::Command(command.to_owned())).await
    }

    /// Returns a key that works in place of a passphrase, and with which [`Self::recover`] makes a
    /// lost keyring again from the store.
    pub async fn add_recovery_key(&self, slot: &str) -> Result<String> {
        let ((secret, text), [added, undone]) =
            (Secret::generate(), [slot, slot].map(str::to_owned));
        self.blocking(move |engine| engine.catalog.keyring()?.add_slot(&added, &secret)).await?;
        if let Err(error) = self.refresh_keyring().await {
            // Nobody has seen its key.
            self.blocking(move |engine| engine.catalog.keyring()?.remove_slot(&undone)).await?;
            return Err(error);
        }
        Ok(text)
    }

    /// Removes a slot, and then [rotates](Self::rotate_keys) everything: its holder has had the keys,
    /// and may have a copy of the keyring. The slot by which the database was opened cannot be removed.
    pub async fn remove_slot(&self, slot: &str) -> Result<()> {
        let name = slot.to_owned();
        let removed =
            self.blocking(move |engine| engine.catalog.keyring()?.remove_slot(&name)).await?;
        let revoked = async {
            self.refresh(removed).await?;
            self.rotate_keys(&Rotation::Everything).await.map(drop)
        };
        revoked.await.map_err(|error| {
            error.within(format!(
                "slot {slot} is gone, but is shut out only once `veilql keys rotate` has run"
            ))
        })
    }

    /// How many master keys rotations have replaced, and the keyring still has.
    pub async fn retired_keys(&self) -> Result<usize> {
        self.blocking(|engine| engine.catalog.keyring()?.retired_keys()).await
    }

    /// Deletes the master keys that rotations have replaced, and returns their number. **Backups from
    /// before those rotations can then no longer be read** with this keyring. The shell's history of
    /// the database goes too.
    ///
    /// Audit logs stay readable, but for those of release 0.1.0 outside their usual place.
    pub async fn forget_retired_keys(&self) -> Result<usize> {
        let forgotten = self.blocking(|Engine { catalog, .. }| {
            let log = AuditLog::usual_path(catalog);
            if log.exists() {
                AuditLog::convert(catalog, &log)?;
            }
            forget_history(catalog.keyring()?, &catalog.pins.state)?;
            catalog.keyring()?.forget_retired()
        });
        let count = forgotten.await?;
        self.refresh_keyring().await.map(|()| count)
    }

    /// Raises the keyring's floor to the newest commit, so that a machine with a copy of the keyring
    /// accepts no earlier state, and stores the copies that [`Self::recover`] needs. Every change of
    /// slots or of the master key does this too.
    pub async fn refresh_keyring(&self) -> Result<()> {
        self.refresh(None).await
    }

    /// Replaces keys, while others read and write. If it is interrupted, call it again to go on.
    ///
    /// Older snapshots keep the old keys until [`Self::vacuum`] removes them. A new master key is
    /// written to the keyring, so other copies of that must be replaced.
    pub async fn rotate_keys(&self, rotation: &Rotation) -> Result<Rotated> {
        upkeep::rotate(self.engine().clone(), rotation.normalised()).await
    }

    /// Makes the keyring of `options` again from the store and a recovery key, and opens the
    /// database. The keyring gets back all its slots.
    ///
    /// A `passphrase` that opens none of them is given a new slot.
    pub async fn recover(
        location: impl AsRef<Path>,
        options: &Options,
        recovery_key: &str,
        passphrase: Option<&str>,
    ) -> Result<Self> {
        let Secret::Recovery(seed) = Secret::of_passphrase(recovery_key) else {
            let form = "a recovery key is VEILQL-RECOVERY- and 64 hexadecimal digits";
            return Err(Error::new(ErrorKind::Keys, form));
        };
        let (location, options) = (location.as_ref(), options.clone().passphrase(recovery_key));
        let passphrase = passphrase.map(Secret::of_passphrase);
        upkeep::recover(location.to_owned(), options.clone(), seed, passphrase).await?;
        Self::open(location, &options).await
    }

    async fn add_slot(&self, slot: &str, credential: Credential) -> Result<()> {
        let slot = slot.to_owned();
        self.blocking(move |it| it.catalog.keyring()?.add_slot(&slot, &credential.secret()?))
            .await?;
        self.refresh_keyring().await
    }

    fn refresh(&self, removed: Option<[u8; 32]>) -> Pending<()> {
        let engine = self.engine().clone();
        runtime::run(async move { upkeep::refresh(&engine.catalog, removed).await })
    }

    fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Engine) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let engine = self.engine().clone();
        runtime::run(async { runtime::blocking(move || work(&engine)).await })
    }
}
