//! ORE: the large-domain scheme of Lewi and Wu (CCS 2016), with blocks of 8 bits. Only right
//! ciphertexts are stored, and those show nothing. [`veilql_protocol::ore`] has their layout.
//!
//! The bytes before a block choose a permutation of its 256 values among its slots, and a key for
//! each slot. A slot holds how the block compares with the slot's value, under a mask that is made
//! from its key and the ciphertext's nonce.
//!
//! The paper's outcomes are three, and are masked by addition modulo 3. Here NULL is a fourth, so
//! that stored bytes hide it too, and masks are added by XOR. A NULL has it in every slot of its
//! first block, and random bytes for the rest.
//!
//! The paper's two pseudorandom functions are AES-256-CBC-MAC over a prefix-free encoding: one
//! `PREFIX` block for each byte before, then one `SLOT` or `SHUFFLE` block.

use aes::cipher::{BlockCipherEncrypt, KeyInit};
use aes::{Aes256Enc, Block};
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use rand::Rng;
use veilql_protocol::Fault;
use veilql_protocol::manifest::Encoding;
use veilql_protocol::ore::{Masks, NONCE_BYTES, Outcome, RIGHT_BLOCK_BYTES, SLOTS, right_length};

use crate::aead::Secret;
use crate::{Cryptobox, Reveals, binary_array};
use veilql_protocol::canonical::{Canonical, bits};

const PREFIX: u128 = 0;
const SLOT: u128 = 1 << 8;
const SHUFFLE: u128 = 2 << 8;

/// For one column of one split.
pub struct Ore {
    cipher: Aes256Enc,
    encoding: Encoding,
}

/// The slots of a block after one prefix.
struct Slots {
    /// The MAC's state after the prefix. `None` until they are filled.
    chain: Option<u128>,
    /// Each slot's key, then the shuffle's draws. Each call to AES has a high fixed cost.
    outputs: [Block; SLOTS + SLOTS / 2],
    values: [u8; SLOTS],
    /// The byte that followed last, and the MAC's state after that.
    next: Option<(u8, u128)>,
}

impl Slots {
    fn new() -> Self {
        let outputs = std::array::from_fn(|_| Block::default());
        Self { chain: None, outputs, values: [0; SLOTS], next: None }
    }

    #[expect(clippy::cast_possible_truncation, reason = "slots are numbered below 256")]
    fn fill(&mut self, cipher: &Aes256Enc, chain: u128) {
        if self.chain.replace(chain) == Some(chain) {
            return;
        }
        self.next = None;
        let (keys, draws) = self.outputs.split_at_mut(SLOTS);
        for (blocks, state) in [(keys, chain ^ SLOT), (draws, chain ^ SHUFFLE)] {
            for (number, block) in blocks.iter_mut().enumerate() {
                block.0 = (state ^ number as u128).to_le_bytes();
            }
        }
        cipher.encrypt_blocks(&mut self.outputs);
        // Fisher–Yates. Each draw scales 64 bits, with a bias below 2^-56.
        let draws = Block::slice_as_flattened(&self.outputs[SLOTS..]).as_chunks().0;
        for (slot, draw) in (0..SLOTS).zip(draws) {
            let other = (u128::from(u64::from_le_bytes(*draw)) * (slot as u128 + 1)) >> 64;
            self.values[slot] = self.values[usize::from(other as u8)];
            self.values[usize::from(other as u8)] = slot as u8;
        }
    }

    fn keys(&self) -> &[Block; SLOTS] {
        self.outputs.first_chunk().expect("the keys come first")
    }

    /// The MAC's state after the prefix and `byte`.
    fn chained(&mut self, cipher: &Aes256Enc, chain: u128, byte: u8) -> u128 {
        self.next.take_if(|next| next.0 != byte);
        let next = self.next.get_or_insert_with(|| {
            let mut block = Block::from((chain ^ (PREFIX | u128::from(byte))).to_le_bytes());
            cipher.encrypt_block(&mut block);
            (byte, u128::from_le_bytes(block.0))
        });
        next.1
    }
}

impl Ore {
    pub(crate) fn new(key: &Secret, encoding: Encoding) -> Self {
        Self { cipher: Aes256Enc::new((&key.0).into()), encoding }
    }

    /// Of a right ciphertext. `None` if values vary in length, which their ciphertexts would show.
    pub fn stored_length(encoding: Encoding) -> Option<usize> {
        Some(right_length(bits(encoding)?.div_ceil(8).into()))
    }

    /// The left ciphertext of `constant`, which is an array of one value, not NULL.
    pub fn left(&self, constant: &ArrayRef) -> Result<Vec<u8>, Fault> {
        let (canonical, mut slots) = (Canonical::new(constant, self.encoding)?, Vec::new());
        self.find_slots(canonical.value(0), &mut slots);
        let mut left = Vec::new();
        for (&byte, slots) in canonical.value(0).iter().zip(&slots) {
            for (slot, _) in (0..=u8::MAX).zip(slots.values).filter(|(_, value)| *value == byte) {
                left.extend(slots.keys()[usize::from(slot)]);
                left.push(slot);
            }
        }
        Ok(left)
    }

    /// Fills in the slots of each of the value's blocks. Those that were the last value's serve
    /// again as far as the two begin alike.
    fn find_slots(&self, value: &[u8], slots: &mut Vec<Slots>) {
        slots.resize_with(value.len(), Slots::new);
        let mut chain = 0;
        for block in 0..value.len() {
            if let Some(before) = block.checked_sub(1) {
                chain = slots[before].chained(&self.cipher, chain, value[before]);
            }
            slots[block].fill(&self.cipher, chain);
        }
    }
}

/// `value` is `None` for NULL. `keys` is only room to work in.
fn write_right(value: Option<&[u8]>, slots: &[Slots], keys: &mut Vec<Block>, right: &mut [u8]) {
    let nonce: [u8; NONCE_BYTES] = rand::rng().random();
    right[..NONCE_BYTES].copy_from_slice(&nonce);
    let blocks = right[NONCE_BYTES..].as_chunks_mut::<RIGHT_BLOCK_BYTES>().0;
    if value.is_none() {
        rand::rng().fill(blocks.as_flattened_mut());
    }
    keys.clear();
    slots.iter().for_each(|slots| keys.extend_from_slice(slots.keys()));
    let masks = Masks::new(&nonce).of_blocks(keys);
    let null = if value.is_none() { Outcome::Null as u8 } else { 0 };
    let bytes = value.unwrap_or(&[0]).iter().zip(slots);
    for (((&byte, slots), mut masked), block) in bytes.zip(masks).zip(blocks) {
        for (masked, &other) in masked.iter_mut().zip(&slots.values) {
            *masked ^= (u8::from(byte < other) * Outcome::Less as u8)
                | (u8::from(byte > other) * Outcome::Greater as u8)
                | null;
        }
        for (packed, four) in block.iter_mut().zip(masked.as_chunks().0) {
            let four = u32::from_le_bytes(*four);
            *packed = (four | four >> 6 | four >> 12 | four >> 18).to_le_bytes()[0];
        }
    }
}

impl Cryptobox for Ore {
    fn reveals(&self) -> Reveals {
        Reveals::Nothing
    }

    fn token_type(&self) -> Option<DataType> {
        Some(DataType::BinaryView)
    }

    fn tokens(&self, values: &ArrayRef) -> Result<ArrayRef, Fault> {
        let length = Self::stored_length(self.encoding)
            .ok_or_else(|| Fault::internal("ORE is for values of one length"))?;
        let (canonical, nulls) = (Canonical::new(values, self.encoding)?, values.logical_nulls());
        let (mut slots, mut keys, mut rights) =
            (Vec::new(), Vec::new(), vec![0; values.len() * length]);
        // In this order, neighbours share the most slots.
        let mut rows = Vec::from_iter(0..values.len());
        rows.sort_unstable_by_key(|&row| canonical.value(row));
        for row in rows {
            let (value, is_null) = (canonical.value(row), nulls.iter().any(|it| it.is_null(row)));
            self.find_slots(value, &mut slots);
            let right = &mut rights[row * length..][..length];
            write_right((!is_null).then_some(value), &slots, &mut keys, right);
        }
        binary_array(rights, std::iter::repeat_n(length, values.len()), None)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::Arc;

    use arrow::array::{AsArray, Int32Array};
    use rand::prelude::*;
    use veilql_protocol::ore::{LEFT_BLOCK_BYTES, Right};

    use super::*;

    fn ore() -> Ore {
        Ore::new(&Secret::generate(), Encoding::Number { scale: 0, bits: 32 })
    }

    fn left(ore: &Ore, value: i32) -> Vec<u8> {
        ore.left(&(Arc::new(Int32Array::from(vec![value])) as _)).unwrap()
    }

    fn rights(ore: &Ore, values: Vec<Option<i32>>) -> Vec<Vec<u8>> {
        let rights = ore.tokens(&(Arc::new(Int32Array::from(values)) as _)).unwrap();
        rights.as_binary_view().iter().map(|right| right.unwrap().to_vec()).collect()
    }

    /// The chi-squared statistic against all being equally likely.
    fn unevenness(counts: &[u32]) -> f64 {
        let expected = f64::from(counts.iter().sum::<u32>()) / counts.len() as f64;
        counts.iter().map(|&count| (f64::from(count) - expected).powi(2) / expected).sum()
    }

    /// Chance passes this once in 10^9 times, with three degrees of freedom.
    const UNEVEN_OF_FOUR: f64 = 45.0;

    #[test]
    fn every_pair_compares_as_its_values_do() {
        let edges = [i32::MIN, -65_536, -257, -256, -1, 0, 1, 255, 256, 65_535, 65_536, i32::MAX];
        let mut random = StdRng::seed_from_u64(3);
        let values: Vec<_> = (0..200).map(|n| random.random::<i32>() >> (n % 32)).collect();
        let values = [&edges, &values[..]].concat();
        let stored: Vec<_> = values.iter().copied().map(Some).chain([None]).collect();
        let ore = ore();
        let rights = rights(&ore, stored.clone());
        for constant in values {
            let left = left(&ore, constant);
            for (value, right) in stored.iter().zip(&rights) {
                let expected = match value {
                    None => Outcome::Null,
                    Some(value) if *value < constant => Outcome::Less,
                    Some(value) if *value > constant => Outcome::Greater,
                    Some(_) => Outcome::Equal,
                };
                assert_eq!(Right::parse(right).unwrap().compare(&left), expected, "{value:?}");
            }
        }
    }

    /// With a function that forgot any byte of the prefix, later blocks would still compare.
    #[test]
    fn blocks_after_the_first_difference_reveal_nothing() {
        let (ore, constant) = (ore(), 0x4040_4040);
        let left = left(&ore, constant);
        for first in 0..3 {
            for later in [0, 0x40, 0x7f] {
                let mut bytes = [0x40; 4];
                bytes[first] += 1;
                bytes[first + 1..].fill(later);
                let mut seen = [[0; 4]; 4];
                for right in rights(&ore, vec![Some(i32::from_be_bytes(bytes)); 1000]) {
                    for (block, outcome) in
                        Right::parse(&right).unwrap().unmasked(&left).enumerate()
                    {
                        seen[block][outcome as usize] += 1;
                    }
                }
                assert!(seen[..first].iter().all(|block| *block == [1000, 0, 0, 0]));
                assert_eq!(seen[first], [0, 0, 1000, 0]);
                assert!(
                    seen[first + 1..].iter().all(|it| unevenness(it) < UNEVEN_OF_FOUR),
                    "{seen:?}"
                );
            }
        }
    }

    /// Arrow keeps some value under a NULL, such as the one that `NULLIF` was given.
    #[test]
    fn a_null_shows_nothing_of_the_value_under_it_or_of_the_constant() {
        let ore = ore();
        for hidden in [0x4040_4040, 0, i32::MIN] {
            let nulls = Int32Array::new(vec![hidden; 1000].into(), Some(vec![false; 1000].into()));
            let (rights, left) = (ore.tokens(&(Arc::new(nulls) as _)).unwrap(), left(&ore, hidden));
            let mut seen = [[0; 4]; 4];
            for right in rights.as_binary_view().iter().flatten() {
                for (block, outcome) in Right::parse(right).unwrap().unmasked(&left).enumerate() {
                    seen[block][outcome as usize] += 1;
                }
            }
            assert_eq!(seen[0], [0, 0, 0, 1000]);
            assert!(seen[1..].iter().all(|it| unevenness(it) < UNEVEN_OF_FOUR), "{seen:?}");
        }
    }

    #[test]
    fn left_ciphertexts_share_only_their_common_prefix_and_slots_hide_order() {
        let ore = ore();
        let mut slots = [0; SLOTS];
        let mut keys = HashSet::new();
        let first = left(&ore, 7)[..LEFT_BLOCK_BYTES].to_vec();
        for prefix in 0..8192 {
            let left = left(&ore, prefix << 8 | 7);
            assert!(left.starts_with(&first));
            let (key, slot) = left[3 * LEFT_BLOCK_BYTES..].split_at(16);
            assert!(keys.insert(key.to_vec()));
            slots[usize::from(slot[0])] += 1;
        }
        // As rare as above, with 255 degrees of freedom.
        assert!(unevenness(&slots) < 420.0);
    }

    #[test]
    fn stored_values_look_alike_and_equal_ones_differ() {
        let ore = ore();
        for value in [None, Some(0), Some(i32::MAX)] {
            let rights = rights(&ore, vec![value; 1000]);
            assert_eq!(rights.iter().collect::<HashSet<_>>().len(), 1000);
            assert!(rights.iter().all(|right| right.len() == 272));
            for place in (0..272).step_by(9) {
                let mut counts = [0; 4];
                rights.iter().for_each(|right| counts[usize::from(right[place] & 3)] += 1);
                assert!(unevenness(&counts) < UNEVEN_OF_FOUR, "byte {place} of {value:?}");
            }
        }
    }

    #[test]
    fn a_left_ciphertext_opens_nothing_under_another_key() {
        let (left, mut seen) = (left(&ore(), 5), [0; 4]);
        for right in rights(&ore(), vec![Some(5); 1000]) {
            seen[Right::parse(&right).unwrap().unmasked(&left).next().unwrap() as usize] += 1;
        }
        assert!(unevenness(&seen) < UNEVEN_OF_FOUR, "{seen:?}");
    }
}
