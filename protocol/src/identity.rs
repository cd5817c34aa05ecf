//! The public half of a party's identity, or of an enclave's.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const PREFIX: &str = "veilql-id-";
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey {
    /// Ed25519.
    pub signing: [u8; 32],
    /// X25519.
    pub receiving: [u8; 32],
}

impl PublicKey {
    pub fn to_bytes(self) -> Vec<u8> {
        [self.signing, self.receiving].concat()
    }

    fn with_checksum(self) -> Vec<u8> {
        let bytes = self.to_bytes();
        [&bytes[..], &blake3::hash(&bytes).as_bytes()[..CHECKSUM_BYTES]].concat()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", hex::encode(self.with_checksum()))
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// It is pasted from messages, so letter case, spaces and line breaks do not count.
impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.split_whitespace().collect::<String>().to_ascii_lowercase();
        let digits = text.strip_prefix(PREFIX);
        let digits =
            digits.ok_or("a public key starts with veilql-id-, as `veilql identity` prints")?;
        let bytes = hex::decode(digits).unwrap_or_default();
        match *bytes.as_chunks().0 {
            [signing, receiving] if (Self { signing, receiving }).with_checksum() == bytes => {
                Ok(Self { signing, receiving })
            }
            _ => Err("that public key is mistyped, or cut short"),
        }
    }
}

impl TryFrom<String> for PublicKey {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_survives_being_pasted_and_a_slip_is_found() {
        let key = PublicKey { signing: [0xab; 32], receiving: [7; 32] };
        let text = key.to_string();
        assert_eq!(
            format!(" {}\r\n{}\n", &text[..70], &text[70..]).to_uppercase().parse(),
            Ok(key)
        );
        for slip in
            [text.replacen("ab", "ba", 1), text[..text.len() - 2].into(), text.clone() + "00"]
        {
            assert!(slip.parse::<PublicKey>().unwrap_err().contains("mistyped"), "{slip}");
        }
    }
}
