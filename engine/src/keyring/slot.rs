//! A keyring's slots, and the secrets that open them.

use std::process::{Command, Stdio};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilql_cryptoboxes::{SlotKey, Stretching};
use zeroize::Zeroizing;

use super::hexadecimal;
use crate::{Error, ErrorKind, Result};

const RECOVERY_PREFIX: &str = "VEILQL-RECOVERY";
/// The least that NIST SP 800-63B allows.
const SHORTEST_PASSPHRASE: usize = 8;
/// By zxcvbn's estimate. Below this lies one common word, repeat or run of keys, by itself.
const FEWEST_GUESSES: u64 = 10_000;

/// One way to open a database's keys.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeySlot {
    /// As it was given when the slot was added.
    pub name: String,
    /// What opens it.
    pub kind: SlotKind,
}

/// What opens a slot of the keyring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SlotKind {
    /// Something that a person types.
    Passphrase,
    /// A secret that a command prints.
    Command,
    /// A random key that was shown once.
    Recovery,
}

impl std::fmt::Display for SlotKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Passphrase => "passphrase",
            Self::Command => "command",
            Self::Recovery => "recovery",
        })
    }
}

/// Where a secret comes from.
#[derive(Clone)]
pub(crate) enum Credential {
    Passphrase(Arc<dyn Fn() -> std::io::Result<String> + Send + Sync>),
    /// For `sh -c`. It is never kept in the keyring, so that reading a keyring runs nothing.
    Command(String),
}

pub(crate) enum Secret {
    Stretched(SlotKind, Zeroizing<Vec<u8>>),
    Recovery(Zeroizing<[u8; 32]>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Slot {
    pub name: String,
    pub kind: SlotKind,
    argon2id: Option<Argon2id>,
    #[serde(with = "hexadecimal")]
    pub public_key: [u8; 32],
}

#[derive(Clone, Serialize, Deserialize)]
struct Argon2id(#[serde(with = "StoredStretching")] Stretching);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Stretching")]
struct StoredStretching {
    memory_kib: u32,
    passes: u32,
    lanes: u32,
    #[serde(with = "hexadecimal")]
    salt: Vec<u8>,
}

impl Credential {
    pub fn secret(&self) -> Result<Secret> {
        let (kind, bytes) = match self {
            Self::Passphrase(ask) => {
                let none = |why| Error::new(ErrorKind::Keys, format!("no passphrase: {why}"));
                (SlotKind::Passphrase, Zeroizing::new(ask().map_err(none)?.into_bytes()))
            }
            Self::Command(command) => (SlotKind::Command, printed_by(command)?),
        };
        Ok(Secret::of(kind, bytes))
    }
}

/// Without its line end.
fn printed_by(command: &str) -> Result<Zeroizing<Vec<u8>>> {
    let failed = |why| Error::new(ErrorKind::Keys, format!("the key command failed: {why}"));
    let [shell, flag] = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };
    let mut shell = Command::new(shell);
    let output = shell.args([flag, command]).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.map_err(|error| failed(error.to_string()))?;
    let mut bytes = Zeroizing::new(output.stdout);
    bytes.pop_if(|last| *last == b'\n');
    bytes.pop_if(|last| *last == b'\r');
    match output.status.success() {
        true if bytes.is_empty() => Err(failed("it printed nothing".to_owned())),
        true => Ok(bytes),
        false => Err(failed(output.status.to_string())),
    }
}

/// It is copied by hand, so letter case, spaces and hyphens do not count.
fn recovery_key(text: &[u8]) -> Option<Zeroizing<[u8; 32]>> {
    let (prefix, rest) = text.trim_ascii().split_at_checked(RECOVERY_PREFIX.len())?;
    let digits = rest.iter().copied().filter(|byte| *byte != b'-' && !byte.is_ascii_whitespace());
    let mut seed = Zeroizing::new([0; 32]);
    hex::decode_to_slice(Zeroizing::new(digits.collect::<Vec<_>>()), &mut *seed).ok()?;
    prefix.eq_ignore_ascii_case(RECOVERY_PREFIX.as_bytes()).then_some(seed)
}

/// Whoever copies a keyring can try passphrases on it at leisure.
fn check_strength(secret: &[u8]) -> Result<()> {
    let text = Zeroizing::new(String::from_utf8_lossy(secret).into_owned());
    let why = match text.chars().count() {
        0 => "is empty",
        1..SHORTEST_PASSPHRASE => "is too weak: it has under 8 characters",
        _ if zxcvbn::zxcvbn(&text, &["veilql"]).guesses() < FEWEST_GUESSES => {
            "is too weak: it is among the first that anyone would try"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("the passphrase {why}")).with_remedy("use several random words"))
}

impl Secret {
    pub fn of_passphrase(text: &str) -> Self {
        Self::of(SlotKind::Passphrase, Zeroizing::new(text.as_bytes().to_vec()))
    }

    fn of(kind: SlotKind, bytes: Zeroizing<Vec<u8>>) -> Self {
        recovery_key(&bytes).map_or(Self::Stretched(kind, bytes), Self::Recovery)
    }

    /// A recovery key, and how it is written.
    pub fn generate() -> (Self, String) {
        let seed = SlotKey::random_seed();
        let groups: Vec<_> = seed.chunks(4).map(hex::encode_upper).collect();
        (Self::Recovery(seed), format!("{RECOVERY_PREFIX}-{}", groups.join("-")))
    }

    pub(super) fn kind(&self) -> SlotKind {
        match self {
            Self::Stretched(kind, _) => *kind,
            Self::Recovery(_) => SlotKind::Recovery,
        }
    }

    fn key(&self, stretching: Option<&Argon2id>) -> Option<SlotKey> {
        match self {
            Self::Stretched(_, bytes) => SlotKey::from_passphrase(bytes, &stretching?.0),
            Self::Recovery(seed) => Some(SlotKey::from_seed(seed)),
        }
    }
}

impl Slot {
    pub fn new(name: &str, secret: &Secret) -> Result<(Self, SlotKey)> {
        let argon2id = match secret {
            Secret::Stretched(_, bytes) => {
                check_strength(bytes).map(|()| Some(Argon2id(Stretching::generate())))?
            }
            Secret::Recovery(_) => None,
        };
        let key = secret.key(argon2id.as_ref()).ok_or_else(|| Error::internal("Argon2 failed"))?;
        let (name, kind) = (name.to_owned(), secret.kind());
        Ok((Self { name, kind, argon2id, public_key: key.public_key() }, key))
    }

    pub fn open(&self, secret: &Secret) -> Option<SlotKey> {
        secret.key(self.argon2id.as_ref()).filter(|key| key.public_key() == self.public_key)
    }
}
