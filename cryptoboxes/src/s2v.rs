//! S2V, the first half of AES-SIV (RFC 5297), with no associated data.
//!
//! It is written out here because the `aes-siv` crate takes one value at a time, which leaves AES's
//! pipeline empty. A test of `det` holds the two equal.

use aes::Block;
use aes::cipher::BlockCipherEncrypt;
use aes::cipher::consts::U16;
use zeroize::Zeroizing;

/// Values encrypted together: a multiple of every AES backend's width.
const LANES: usize = 240;

/// A pseudorandom function from byte strings to 16 bytes.
pub(crate) struct S2v<C> {
    cipher: C,
    /// CMAC's two subkeys, then S2V's running value D.
    secrets: Zeroizing<[u128; 3]>,
}

impl<C: BlockCipherEncrypt<BlockSize = U16>> S2v<C> {
    pub fn new(cipher: C) -> Self {
        let encrypt = |value: u128| {
            let mut block = Block::from(value.to_be_bytes());
            cipher.encrypt_block(&mut block);
            u128::from_be_bytes(block.0)
        };
        let whole = double(encrypt(0));
        let secrets = Zeroizing::new([whole, double(whole), encrypt(whole)]);
        Self { cipher, secrets }
    }

    pub fn of_each<'a>(&self, mut messages: impl ExactSizeIterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut output = Vec::with_capacity(messages.len() * 16);
        let mut lanes = Vec::with_capacity(LANES);
        while messages.len() > 0 {
            lanes.clear();
            lanes.extend(messages.by_ref().take(LANES));
            self.append(&lanes, &mut output);
        }
        output
    }

    /// Appends the IV of each of at most [`LANES`] messages. Round `n` takes block `n` of every
    /// message that has one.
    fn append(&self, messages: &[&[u8]], output: &mut Vec<u8>) {
        let (mut states, mut blocks) = ([0_u128; LANES], [Block::default(); LANES]);
        let mut active: Vec<usize> = (0..messages.len()).collect();
        let mut round = 0;
        while !active.is_empty() {
            for (block, &lane) in blocks.iter_mut().zip(&active) {
                block.0 = (states[lane] ^ self.block(messages[lane], round)).to_be_bytes();
            }
            self.cipher.encrypt_blocks(&mut blocks[..active.len()]);
            for (block, &lane) in blocks.iter().zip(&active) {
                states[lane] = u128::from_be_bytes(block.0);
            }
            round += 1;
            active.retain(|&lane| messages[lane].len() > round * 16);
        }
        for state in &states[..messages.len()] {
            output.extend_from_slice(&state.to_be_bytes());
        }
    }

    /// Block `round` of CMAC's input, after S2V has mixed D into the end of the message.
    #[inline]
    fn block(&self, message: &[u8], round: usize) -> u128 {
        let [whole, partial, d] = *self.secrets;
        let rest = &message[round * 16..];
        let Some(block) = rest.first_chunk().copied().map(u128::from_be_bytes) else {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded[rest.len()] = 0x80;
            let mask = if round == 0 {
                double(d) ^ whole
            } else {
                (d << (8 * (16 - rest.len()))) ^ partial
            };
            return u128::from_be_bytes(padded) ^ mask;
        };
        match rest.len() - 16 {
            0 => block ^ d ^ whole,
            after @ 1..16 => block ^ (d >> (8 * after)),
            _ => block,
        }
    }
}

/// Multiplication by x in GF(2^128), without a branch.
fn double(value: u128) -> u128 {
    (value << 1) ^ ((value >> 127) * 0x87)
}

#[cfg(test)]
mod tests {
    use aes::Aes128;
    use aes::cipher::KeyInit;

    use super::*;

    /// RFC 5297's examples have associated data, so each starts from the value that the RFC gives
    /// for D after its last string of that.
    #[test]
    fn matches_rfc_5297() {
        for (key, first_d, last_d, plaintext, iv) in [
            (
                "fffefdfcfbfaf9f8f7f6f5f4f3f2f1f0",
                0x0e04dfafc1efbf040140582859bf073a,
                0xedf09de876c642ee4d78bce4ceedfc4f,
                "112233445566778899aabbccddee",
                "85632d07c6e8f37f950acd320a2ecc93",
            ),
            (
                "7f7e7d7c7b7a79787776757473727170",
                0xc8b43b5974960e7ce6a5dd85231e591a,
                0x16592c17729a5a725567636168b48376,
                "7468697320697320736f6d6520706c61696e7465787420746f20656e6372797074207573696e67205349562d414553",
                "7bdb6e3b432667eb06f4d14bff2fbd0f",
            ),
        ] {
            let mut s2v = S2v::new(Aes128::new_from_slice(&hex::decode(key).unwrap()).unwrap());
            assert_eq!(s2v.secrets[2], first_d);
            s2v.secrets[2] = last_d;
            let mut output = Vec::new();
            s2v.append(&[&hex::decode(plaintext).unwrap()], &mut output);
            assert_eq!(hex::encode(output), iv);
        }
    }
}
