//! The primitives under every sealed thing: AES-256-GCM-SIV (RFC 8452) and HKDF-SHA-256 (RFC 5869).

use aes_gcm_siv::aead::inout::InOutBuf;
use aes_gcm_siv::{AeadInOut, Aes256GcmSiv, KeyInit};
use hkdf::Hkdf;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use veilql_protocol::layout::{index, padded};
use zeroize::{Zeroize, ZeroizeOnDrop, Zeroizing};

pub(crate) const TAG: usize = 16;
const SALT: usize = 32;

/// Key bytes: wiped on drop, and with no way to print them.
#[derive(Clone, Zeroize, ZeroizeOnDrop, Serialize, Deserialize)]
pub(crate) struct Secret(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl Secret {
    pub fn generate() -> Self {
        Self(random())
    }

    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    /// A key for one purpose and context. Each part is prefixed by its length, so that no two
    /// contexts run together.
    pub fn derive(&self, purpose: &str, context: &[&[u8]]) -> Self {
        let mut info = Vec::new();
        for part in [purpose.as_bytes()].iter().chain(context) {
            info.extend((part.len() as u64).to_be_bytes());
            info.extend_from_slice(part);
        }
        let mut key = Self([0; 32]);
        Hkdf::<Sha256>::new(Some(b"VeilQL 1"), &self.0)
            .expand(&info, &mut key.0)
            .expect("32 bytes is within HKDF's limit");
        key
    }

    /// Seals one message under a key of its own: a random salt, the ciphertext, the tag.
    pub fn seal_once(&self, purpose: &str, context: &[u8], plaintext: &[u8]) -> Vec<u8> {
        let salt: [u8; SALT] = random();
        let mut sealed = salt.to_vec();
        Cipher::new(&self.derive(purpose, &[&salt])).seal(0, context, plaintext, &mut sealed);
        sealed
    }

    pub fn open_once(
        &self,
        purpose: &str,
        context: &[u8],
        sealed: &[u8],
    ) -> Option<Zeroizing<Vec<u8>>> {
        let (salt, sealed) = sealed.split_at_checked(SALT)?;
        let mut plaintext = Zeroizing::new(vec![0; sealed.len().checked_sub(TAG)?]);
        Cipher::new(&self.derive(purpose, &[salt])).open(0, context, sealed, &mut plaintext)?;
        Some(plaintext)
    }
}

/// Seals numbered messages. The number is the nonce, so each key must serve one sequence.
pub(crate) struct Cipher(Aes256GcmSiv);

impl Cipher {
    pub fn new(key: &Secret) -> Self {
        Self(Aes256GcmSiv::new((&key.0).into()))
    }

    /// Appends the ciphertext and its tag to `output`.
    pub fn seal(&self, number: u64, context: &[u8], plaintext: &[u8], output: &mut Vec<u8>) {
        let start = output.len();
        output.reserve(plaintext.len() + TAG);
        output.extend_from_slice(plaintext);
        let tag = self
            .0
            .encrypt_inout_detached(&nonce(number).into(), context, (&mut output[start..]).into())
            .expect("messages are far below AES-GCM-SIV's limit of 64 GiB");
        output.extend_from_slice(&tag);
    }

    /// `output` must be [`TAG`] bytes shorter than `sealed`.
    #[must_use]
    pub fn open(
        &self,
        number: u64,
        context: &[u8],
        sealed: &[u8],
        output: &mut [u8],
    ) -> Option<()> {
        let (ciphertext, tag) = sealed.split_last_chunk::<TAG>()?;
        let buffer = InOutBuf::new(ciphertext, output).ok()?;
        self.0.decrypt_inout_detached(&nonce(number).into(), context, buffer, tag.into()).ok()
    }
}

fn nonce(number: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&number.to_be_bytes());
    nonce
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system's random generator failed");
    bytes
}

/// Pads a message to its size class, as ISO/IEC 7816-4 does: 0x80, then zeros.
pub(crate) fn pad(message: &[u8]) -> Vec<u8> {
    pad_as(message, 0)
}

/// Pads a message as if it had at least `length` bytes.
pub(crate) fn pad_as(message: &[u8], length: usize) -> Vec<u8> {
    let mut padded = vec![0; index(padded(message.len().max(length) as u64 + 1))];
    padded[..message.len()].copy_from_slice(message);
    padded[message.len()] = 0x80;
    padded
}

/// The length of the message in `padded`.
pub(crate) fn unpadded_length(padded: &[u8]) -> Option<usize> {
    // A private shuffle's frames can be all padding.
    let zeros = padded.as_rchunks::<64>().1.iter().rev().take_while(|run| **run == [0; 64]).count();
    padded[..padded.len() - 64 * zeros]
        .iter()
        .rposition(|&byte| byte != 0)
        .filter(|&end| padded[end] == 0x80)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contexts_do_not_run_together() {
        let key = Secret([7; 32]);
        assert_ne!(key.derive("a", &[b"b", b"c"]).0, key.derive("a", &[b"bc"]).0);
        assert_ne!(key.derive("ab", &[]).0, key.derive("a", &[b"b"]).0);
    }

    #[test]
    fn a_message_opens_only_whole_and_in_its_context() {
        let key = Secret::generate();
        let sealed = key.seal_once("test", b"here", b"message");
        assert_ne!(sealed, key.seal_once("test", b"here", b"message"));
        assert_eq!(**key.open_once("test", b"here", &sealed).unwrap(), *b"message");
        assert!(key.open_once("test", b"there", &sealed).is_none());
        assert!(key.open_once("other", b"here", &sealed).is_none());
        for position in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[position] ^= 1;
            assert!(key.open_once("test", b"here", &altered).is_none());
            assert!(key.open_once("test", b"here", &sealed[..position]).is_none());
        }
    }

    #[test]
    fn padding_comes_off_messages_that_look_like_it() {
        for message in [&[][..], &[0], &[0x80], &[0x80, 0], &[1; 255], &[0; 256]] {
            assert_eq!(unpadded_length(&pad(message)), Some(message.len()));
        }
    }
}
