//! The sealed copy of a column: its pages, its footer and its counts, each padded and encrypted.
//!
//! They are encrypted with AES-256-CTR, and then hashed. The manifest holds the
//! hash, so unlike a tag it cannot be forged by someone who has the key. Nothing is decrypted before
//! its hash has been checked. Format 1 has frames of AES-256-GCM-SIV instead.

use std::ops::Range;

use aes::cipher::{KeyInit, KeyIvInit, StreamCipher, StreamCipherSeek};
use aes::{Aes256, Aes256Enc};
use serde::{Deserialize, Serialize};
use veilql_protocol::hash_tree::Fetched;
use veilql_protocol::layout::{self, Extent, FRAME_BYTES, Format, ObjectKind, index, padded, span};
use veilql_protocol::{Fault, Id};

use crate::aead::{Cipher, Secret, TAG};
use crate::s2v::S2v;

/// Two values with one label would make a count too high, and so fail a query. They could not
/// make a wrong answer pass.
pub const LABEL_BYTES: usize = 8;

/// What a split's key is for. With the database's id it goes into the key, which so serves nowhere
/// else.
#[derive(Clone, Copy)]
pub struct KeyAddress {
    pub table: Id,
    /// `None` for the footer of format 1.
    pub column: Option<u32>,
    pub split: Id,
}

/// The key of one column of one split.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExtentKey(pub(crate) Secret);

impl ExtentKey {
    /// Appends an extent to the split's object. Its place there is its place in the key stream, so no
    /// part of that is used twice.
    pub fn seal(&self, extent: &[u8], object: &mut Vec<u8>) {
        let start = object.len();
        object.extend_from_slice(extent);
        object.resize(start + index(padded(extent.len() as u64)), 0);
        self.stream_from(start as u64).apply_keystream(&mut object[start..]);
    }

    /// Opens `covering` of an extent, given its stored bytes.
    pub fn open(
        &self,
        extent: &Extent,
        covering: &Range<u64>,
        stored: &Fetched,
    ) -> Result<Vec<u8>, Fault> {
        let place = extent.stored(covering);
        if stored.len() != span(&place) {
            return Err(Fault::integrity("sealed data is cut short"));
        }
        let mut plaintext = vec![0; span(covering)];
        let is_authentic = match extent.format {
            Format::One => self.open_frames(extent, covering, stored, &mut plaintext).is_some(),
            Format::Two if stored.is_checked() => {
                self.stream_from(place.start).apply_keystream_b2b(stored, &mut plaintext);
                true
            }
            Format::Two => false,
        };
        let forged = || Fault::integrity("sealed data fails authentication");
        is_authentic.then_some(plaintext).ok_or_else(forged)
    }

    /// What stands for each key in a table of counts that must not be in the values' order.
    pub fn labels<'a>(
        &self,
        keys: impl ExactSizeIterator<Item = &'a [u8]>,
    ) -> Vec<[u8; LABEL_BYTES]> {
        let function = S2v::new(Aes256Enc::new((&self.0.derive("labels", &[]).0).into()));
        function.of_each(keys).as_chunks().0.iter().step_by(16 / LABEL_BYTES).copied().collect()
    }

    fn stream_from(&self, position: u64) -> ctr::Ctr64BE<Aes256> {
        let key = self.0.derive("stream", &[]);
        let mut stream = ctr::Ctr64BE::<Aes256>::new((&key.0).into(), &[0; 16].into());
        stream.seek(position);
        stream
    }

    fn open_frames(
        &self,
        extent: &Extent,
        covering: &Range<u64>,
        stored: &[u8],
        plaintext: &mut [u8],
    ) -> Option<()> {
        let header = layout::header(Format::One, ObjectKind::Sealed);
        let context = [&header[..], &extent.length().to_be_bytes()].concat();
        let (cipher, frame) = (Cipher::new(&self.0), index(FRAME_BYTES));
        let frames = stored.chunks(frame + TAG).zip(plaintext.chunks_mut(frame));
        (covering.start / FRAME_BYTES..).zip(frames).try_for_each(|(number, (sealed, output))| {
            cipher.open(number, &context, sealed, output)
        })
    }
}

#[cfg(test)]
mod tests {
    use veilql_protocol::hash_tree::HashTree;

    use super::*;

    const FORGED: &str = "sealed data fails authentication";

    #[test]
    fn any_part_of_an_extent_opens_once_it_is_checked() {
        let (key, plaintext) =
            (ExtentKey(Secret::generate()), Vec::from_iter((1..=251).cycle().take(5000)));
        let mut object = vec![0; 7];
        key.seal(&plaintext, &mut object);
        let extent = Extent { plain: 4..5004, offset: object.len() as u64, format: Format::Two };
        key.seal(&plaintext, &mut object);
        assert_eq!(extent.stored_whole().end, object.len() as u64);
        assert_ne!(object[7..39], object[index(extent.offset)..][..32]);
        let tree = HashTree::append_to(&mut object, 1024);
        let object = object.into();
        let (checked, unchecked) = (tree.check_whole(&object).unwrap(), Fetched::unchecked(object));

        for range in [4..5, 21..1500, 4999..5004] {
            let covering = extent.covering(&range);
            let open = |all: &Fetched| {
                key.open(&extent, &covering, &all.slice(&extent.stored(&covering)).unwrap())
            };
            assert_eq!(
                open(&checked).unwrap()[..span(&range)],
                plaintext[index(range.start - 4)..][..span(&range)]
            );
            assert_eq!(open(&unchecked).unwrap_err().message, FORGED);
        }
    }

    #[test]
    fn a_frame_of_format_1_opens_only_unaltered_and_in_its_place() {
        let (key, plaintext) = (ExtentKey(Secret::generate()), vec![7; 65_536]);
        let extent = Extent { plain: 0..200_000, offset: 0, format: Format::One };
        let (context, mut second) =
            ([&b"VEILQL\0\x01\x01\x02"[..], &200_000_u64.to_be_bytes()].concat(), Vec::new());
        Cipher::new(&key.0).seal(1, &context, &plaintext, &mut second);
        let open = |key: &ExtentKey, extent: &Extent, range, stored: &[u8]| {
            let stored = Fetched::unchecked(stored.to_vec().into());
            key.open(extent, &extent.covering(&range), &stored).map_err(|fault| fault.message)
        };
        assert_eq!(open(&key, &extent, 70_000..70_001, &second).unwrap(), plaintext);

        let mut altered = second.clone();
        altered[100] ^= 1;
        let resized = Extent { plain: 0..199_999, ..extent.clone() };
        let other = ExtentKey(Secret::generate());
        assert_eq!(open(&key, &extent, 70_000..70_001, &altered).unwrap_err(), FORGED);
        assert_eq!(open(&key, &extent, 0..1, &second).unwrap_err(), FORGED);
        assert_eq!(open(&key, &resized, 70_000..70_001, &second).unwrap_err(), FORGED);
        assert_eq!(open(&other, &extent, 70_000..70_001, &second).unwrap_err(), FORGED);
        let cut_short = open(&key, &extent, 70_000..140_000, &second);
        assert_eq!(cut_short.unwrap_err(), "sealed data is cut short");
    }
}
