//! Ed25519 (RFC 8032) over a message's BLAKE3 hash. A manifest is signed, so that the right to read
//! one is not the right to write one.

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use veilql_protocol::Digest;

use crate::MasterKey;

pub const SIGNATURE_BYTES: usize = Signature::BYTE_SIZE;

impl MasterKey {
    /// The public key of [`Self::sign_manifest`].
    pub fn manifest_signer(&self) -> [u8; 32] {
        self.signing_key().verifying_key().to_bytes()
    }

    pub fn sign_manifest(&self, manifest: &[u8]) -> [u8; SIGNATURE_BYTES] {
        self.signing_key().sign(&Digest::of(manifest).0).to_bytes()
    }

    fn signing_key(&self) -> SigningKey {
        SigningKey::from_bytes(&self.secret.derive("manifest signer", &[&self.database.0]).0)
    }
}

pub fn is_signed_by(signer: &[u8; 32], message: &[u8], signature: &[u8; SIGNATURE_BYTES]) -> bool {
    let (digest, signature) = (Digest::of(message), Signature::from_bytes(signature));
    VerifyingKey::from_bytes(signer)
        .is_ok_and(|key| key.verify_strict(&digest.0, &signature).is_ok())
}
