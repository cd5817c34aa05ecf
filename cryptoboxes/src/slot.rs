//! The slots of a keyring. Each is a key pair that is derived from a secret, and master keys are
//! sealed to it with HPKE (RFC 9180). So a new master key can be put in every slot by someone who
//! can open just one.

use argon2::{Algorithm, Argon2, Params, Version};
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use subtle::ConstantTimeEq;
use veilql_protocol::Id;
use zeroize::Zeroizing;

use crate::MasterKey;
use crate::aead::{Secret, pad, random, unpadded_length};

const RECOVERY: &[u8] = b"VeilQL 2 recovery";
const ENCAPSULATED_BYTES: usize = 32;
/// A damaged keyring must not exhaust the machine.
const MAX_MEMORY_KIB: u32 = 4 << 20;
const MAX_PASSES: u32 = 1000;

/// The parameters of Argon2id (RFC 9106).
#[derive(Clone, Debug)]
pub struct Stretching {
    pub memory_kib: u32,
    pub passes: u32,
    pub lanes: u32,
    pub salt: Vec<u8>,
}

impl Stretching {
    /// RFC 9106's second recommended setting.
    pub fn generate() -> Self {
        Self { memory_kib: 64 << 10, passes: 3, lanes: 4, salt: random::<16>().to_vec() }
    }
}

/// Whether a keyring's entry must have tags. Its wrapped keys say so, in HPKE's `info`, since anything
/// else that said so could be taken out with the tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tagging {
    /// Format 1.
    Optional,
    Required,
}

impl Tagging {
    fn info(self) -> &'static [u8] {
        match self {
            Self::Optional => b"VeilQL 1 slot",
            Self::Required => b"VeilQL 2 slot",
        }
    }
}

/// Opens one slot, or whatever else is sealed to its public key.
pub struct SlotKey {
    private_key: <X25519 as Kem>::PrivateKey,
    public_key: [u8; 32],
}

impl SlotKey {
    /// `None` if the parameters are unusable.
    pub fn from_passphrase(passphrase: &[u8], stretching: &Stretching) -> Option<Self> {
        let Stretching { memory_kib, passes, lanes, salt } = stretching;
        if *memory_kib > MAX_MEMORY_KIB || *passes > MAX_PASSES || lanes > memory_kib {
            return None;
        }
        let cost = Params::new(*memory_kib, *passes, *lanes, None).ok()?;
        let (argon, mut seed) =
            (Argon2::new(Algorithm::Argon2id, Version::V0x13, cost), Secret([0; 32]));
        argon.hash_password_into(passphrase, salt, &mut seed.0).ok()?;
        Some(Self::from_seed(&seed.0))
    }

    /// A seed that is too random to need stretching: a recovery key.
    pub fn random_seed() -> Zeroizing<[u8; 32]> {
        Zeroizing::new(random())
    }

    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let (private_key, public_key) = X25519::derive_keypair(seed);
        Self { private_key, public_key: public_key.to_bytes().into() }
    }

    pub fn public_key(&self) -> [u8; 32] {
        self.public_key
    }

    /// Gives the key only if it is the one that `commitment` names.
    pub fn open(
        &self,
        wrapped: &[u8],
        database: Id,
        commitment: &[u8; 32],
    ) -> Option<(MasterKey, Tagging)> {
        let (bytes, tagging) =
            [Tagging::Required, Tagging::Optional].into_iter().find_map(|tagging| {
                Some((self.open_as(tagging.info(), &database.0, wrapped)?, tagging))
            })?;
        let master = MasterKey { secret: Secret::from_slice(&bytes)?, database };
        bool::from(master.commitment()[..].ct_eq(commitment)).then_some((master, tagging))
    }

    /// Undoes [`seal_for_recovery`].
    pub fn recover(&self, database: Id, sealed: &[u8]) -> Option<Vec<u8>> {
        let padded = self.open_as(RECOVERY, &database.0, sealed)?;
        Some(padded[..unpadded_length(&padded)?].to_vec())
    }

    pub(crate) fn open_as(
        &self,
        info: &[u8],
        context: &[u8],
        sealed: &[u8],
    ) -> Option<Zeroizing<Vec<u8>>> {
        let (encapsulated, ciphertext) = sealed.split_at_checked(ENCAPSULATED_BYTES)?;
        let opened = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, X25519>(
            &OpModeR::Base,
            &self.private_key,
            &Deserializable::from_bytes(encapsulated).ok()?,
            info,
            ciphertext,
            context,
        );
        opened.ok().map(Zeroizing::new)
    }
}

impl MasterKey {
    /// `None` if that is no usable public key.
    pub fn wrap_for_slot(&self, public_key: &[u8; 32]) -> Option<Vec<u8>> {
        seal_to(public_key, Tagging::Required.info(), &self.database.0, &self.secret.0)
    }
}

/// A keyring's entry, for the store. Only a slot whose secret is random may be given, since the host
/// could otherwise try passphrases on it.
pub fn seal_for_recovery(public_key: &[u8; 32], database: Id, entry: &[u8]) -> Option<Vec<u8>> {
    seal_to(public_key, RECOVERY, &database.0, &pad(entry))
}

pub(crate) fn seal_to(
    public_key: &[u8; 32],
    info: &[u8],
    context: &[u8],
    message: &[u8],
) -> Option<Vec<u8>> {
    let sealed = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, X25519>(
        &OpModeS::Base,
        &Deserializable::from_bytes(public_key).ok()?,
        info,
        message,
        context,
    );
    let (encapsulated, ciphertext) = sealed.ok()?;
    Some([&encapsulated.to_bytes()[..], &ciphertext].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_id;

    #[test]
    fn a_slot_opens_with_its_passphrase_database_and_commitment() {
        let master = MasterKey::generate(random_id());
        let (database, commitment) = (master.database, master.commitment());
        let stretching = Stretching::generate();
        let key = |passphrase| SlotKey::from_passphrase(passphrase, &stretching).unwrap();
        let wrapped = master.wrap_for_slot(&key(b"right").public_key()).unwrap();

        let right = key(b"right");
        assert_eq!(
            right.open(&wrapped, database, &commitment).unwrap().0.secret.0,
            master.secret.0
        );
        assert!(key(b"wrong").open(&wrapped, database, &commitment).is_none());
        assert!(right.open(&wrapped, random_id(), &commitment).is_none());
        assert!(right.open(&wrapped, database, &[0; 32]).is_none());
    }

    #[test]
    fn a_cost_that_would_exhaust_the_machine_is_refused() {
        for greedy in [
            Stretching { memory_kib: u32::MAX, ..Stretching::generate() },
            Stretching { passes: u32::MAX, ..Stretching::generate() },
            Stretching { lanes: u32::MAX, ..Stretching::generate() },
        ] {
            assert!(SlotKey::from_passphrase(b"right", &greedy).is_none());
        }
    }
}
