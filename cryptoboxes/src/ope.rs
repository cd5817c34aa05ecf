//! OPE: the construction of Chenette, Lewi, Weis and Wu (FSE 2016), in its order-preserving form.
//!
//! Each bit of a value becomes one byte: a pseudorandom function of the bits before it, plus the
//! bit. Two tokens first differ where their values do, and by one. The paper reduces the sum
//! modulo the base, which misorders a pair whenever it wraps. Here the function's range is
//! 0..=254, so nothing wraps and the order is exact. The price is that a byte of 0 or 255 shows
//! its bit, as one byte in 255 does.
//!
//! The function is AES-256-CBC-MAC over a prefix-free encoding of the bits before: one `WORD`
//! block for each whole 64 bits, then one `DIGIT` block with the rest and their count.

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes256, Block};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use veilql_protocol::Fault;
use veilql_protocol::manifest::Encoding;

use crate::{Cryptobox, Reveals, TokenKey, token_array};
use veilql_protocol::canonical::{Canonical, bits};

const DIGIT: u128 = 0;
const WORD: u128 = 1 << 8;

pub struct Ope {
    cipher: Aes256,
    encoding: Encoding,
}

impl Ope {
    pub fn new(key: &TokenKey, encoding: Encoding) -> Self {
        Self { cipher: Aes256::new((&key.0.derive("ope", &[]).0).into()), encoding }
    }

    /// Appends the digits of the first `bits` bits of `value`.
    fn append(&self, value: &[u8], bits: usize, output: &mut Vec<u8>) {
        let mut chain = 0;
        let mut blocks = [Block::default(); 65];
        for (done, word) in (0..bits).step_by(64).zip(value.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..word.len()].copy_from_slice(word);
            let word = u64::from_be_bytes(bytes);
            let count = (bits - done).min(64);

            for (position, block) in blocks[..count].iter_mut().enumerate() {
                let before = word & !(u64::MAX >> position);
                block.0 =
                    (chain ^ (u128::from(before) << 64 | DIGIT | position as u128)).to_le_bytes();
            }
            let continues = bits - done > 64;
            blocks[64].0 = (chain ^ (u128::from(word) << 64 | WORD)).to_le_bytes();
            self.cipher.encrypt_blocks(&mut blocks[..count + usize::from(continues)]);

            output.extend(
                blocks[..count]
                    .iter()
                    .enumerate()
                    .map(|(position, block)| digit(block) + u8::from(word << position >> 63 == 1)),
            );
            chain = u128::from_le_bytes(blocks[64].0);
        }
    }
}

/// Scales 64 pseudorandom bits to 0..=254, with a bias below 2^-56.
#[expect(clippy::cast_possible_truncation, reason = "the product's top half is below 255")]
fn digit(block: &Block) -> u8 {
    (((u128::from_le_bytes(block.0) >> 64) * 255) >> 64) as u8
}

impl Cryptobox for Ope {
    fn reveals(&self) -> Reveals {
        Reveals::Order
    }

    fn token_type(&self) -> Option<DataType> {
        Some(DataType::BinaryView)
    }

    fn tokens(&self, values: &ArrayRef) -> Result<ArrayRef, Fault> {
        let canonical = Canonical::new(values, self.encoding)?;
        let fixed = bits(self.encoding);
        let length = |row| fixed.map_or_else(|| canonical.value(row).len() * 8, usize::from);
        let mut tokens = Vec::with_capacity((0..values.len()).map(length).sum());
        for row in 0..values.len() {
            self.append(canonical.value(row), length(row), &mut tokens);
        }
        token_array(values, tokens, length)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::aead::Secret;

    fn token(ope: &Ope, value: &[u8]) -> Vec<u8> {
        let mut token = Vec::new();
        ope.append(value, value.len() * 8, &mut token);
        token
    }

    /// The scheme's promise: digits after the first difference are unrelated. A function that
    /// forgot earlier words would repeat them.
    #[test]
    fn tokens_agree_up_to_the_first_difference_and_by_chance_after_it() {
        let ope = Ope::new(&TokenKey(Secret([5; 32])), Encoding::Binary);
        let mut random = StdRng::seed_from_u64(2);
        let (mut after, mut agreeing) = (0, 0);
        for bit in (0..192).cycle().take(1920) {
            let mut value: [u8; 24] = random.random();
            let first = token(&ope, &value);
            value[bit / 8] ^= 0x80 >> (bit % 8);
            let second = token(&ope, &value);

            assert_eq!(first[..bit], second[..bit]);
            assert_eq!(first[bit].abs_diff(second[bit]), 1);
            after += 191 - bit;
            agreeing += first.iter().zip(&second).skip(bit + 1).filter(|(a, b)| a == b).count();
        }
        assert!((after / 300..after / 215).contains(&agreeing), "{agreeing} of {after}");
    }
}
