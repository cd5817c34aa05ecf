//! A party's key pair, which its keyring holds beside any databases' keys.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use veilql_protocol::identity;

use crate::keyring::{Keyring, Secret, Unlocked};
use crate::runtime::{self, Pending};
use crate::{Error, Options, Result};

/// The keys by which other parties know you. A keyring has one, under a passphrase of its own.
#[derive(Clone)]
pub struct Identity {
    pub(super) keys: Arc<veilql_cryptoboxes::Identity>,
    keyring: Arc<Unlocked>,
}

/// The public part of an [`Identity`]. As text it starts with `veilql-id-`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublicKey(pub(super) identity::PublicKey);

impl Identity {
    /// Whether the keyring of `options` has one.
    pub fn exists(options: &Options) -> Result<bool> {
        Keyring::at(options.keyring_path()?).has_identity()
    }

    /// That of the keyring, which is made first if there is none.
    pub async fn open_or_create(options: &Options) -> Result<Self> {
        Self::start(options.clone(), !Self::exists(options)?).await
    }

    /// That of the keyring.
    pub async fn open(options: &Options) -> Result<Self> {
        Self::start(options.clone(), false).await
    }

    /// To give to other parties, by a way that nobody can tamper with.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(self.keys.public_key())
    }

    /// Puts it under another passphrase. Copies of the keyring keep the old one.
    pub async fn change_passphrase(self, passphrase: &str) -> Result<()> {
        let secret = Secret::of_passphrase(passphrase);
        runtime::run(async { runtime::blocking(move || self.keyring.replace_slots(&secret)).await })
            .await
    }

    fn start(options: Options, create: bool) -> Pending<Self> {
        let open = move || {
            let (keyring, credential) =
                (Keyring::at(options.keyring_path()?), options.credential());
            let keyring = match create {
                true => keyring.start_identity(&credential)?,
                false => keyring.identity(&credential)?,
            };
            let keys = veilql_cryptoboxes::Identity::of(&*keyring.current_master()?);
            Ok(Self { keys: keys.into(), keyring: keyring.into() })
        };
        runtime::run(async { runtime::blocking(open).await })
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Identity({})", self.public_key())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(Error::invalid)
    }
}
