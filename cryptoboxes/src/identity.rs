//! The keys by which a party, or an enclave, is known to others: Ed25519 to sign, and X25519 to be
//! sealed to with HPKE.

use ed25519_dalek::{Signer, SigningKey};
use veilql_protocol::Digest;
use veilql_protocol::identity::PublicKey;
use veilql_protocol::stage::Owner;

use crate::aead::Secret;
use crate::{MasterKey, SIGNATURE_BYTES, SlotKey, is_signed_by};

pub struct Identity {
    pub(crate) secret: Secret,
    signing: SigningKey,
    pub(crate) receiving: SlotKey,
}

/// What a signature is of. One kind never passes for another.
#[derive(Clone, Copy)]
pub enum Signed {
    Approval,
    Run,
    Claim,
}

impl Signed {
    fn message(self, bytes: &[u8]) -> Vec<u8> {
        let kind = match self {
            Self::Approval => "VeilQL 2 approval",
            Self::Run => "VeilQL 2 run",
            Self::Claim => "VeilQL 2 claim",
        };
        [kind.as_bytes(), &Digest::of(bytes).0].concat()
    }

    pub fn is_by(self, key: &PublicKey, bytes: &[u8], signature: &[u8; SIGNATURE_BYTES]) -> bool {
        is_signed_by(&key.signing, &self.message(bytes), signature)
    }
}

impl Identity {
    /// A keyring keeps `root` as it does a database's master key.
    pub fn of(root: &MasterKey) -> Self {
        Self::from(root.secret.derive("identity", &[]))
    }

    /// `sealing_key` is SGX's, which only this image on this processor can get. So the enclave has the
    /// same identity each time that it is started for `owner`.
    pub fn of_enclave(sealing_key: [u8; 16], owner: Owner) -> Self {
        let mut secret = Secret([0; 32]);
        secret.0[..16].copy_from_slice(&sealing_key);
        Self::from(secret.derive("enclave identity", &[&owner.0]))
    }

    fn from(secret: Secret) -> Self {
        let signing = SigningKey::from_bytes(&secret.derive("signing", &[]).0);
        Self { signing, receiving: SlotKey::from_seed(&secret.derive("receiving", &[]).0), secret }
    }

    pub fn public_key(&self) -> PublicKey {
        let signing = self.signing.verifying_key().to_bytes();
        PublicKey { signing, receiving: self.receiving.public_key() }
    }

    pub fn sign(&self, kind: Signed, bytes: &[u8]) -> [u8; SIGNATURE_BYTES] {
        self.signing.sign(&Digest::of(&kind.message(bytes)).0).to_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_one_kind_and_an_enclave_has_one_identity_for_each_lock() {
        let of = |key, lock| Identity::of_enclave([key; 16], Owner([lock; 32]));
        let (key, signature) = (of(1, 1).public_key(), of(1, 1).sign(Signed::Run, b"text"));
        assert!(Signed::Run.is_by(&key, b"text", &signature));
        assert!(!Signed::Claim.is_by(&key, b"text", &signature));
        assert!(of(1, 2).public_key() != key && of(2, 1).public_key() != key);
    }
}
