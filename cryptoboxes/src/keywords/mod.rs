//! KEYWORDS: an index from keyword to rows, in the layout Π2lev of Cash et al. (NDSS 2014). Each
//! split has its own, under its own key.
//!
//! ```text
//! dictionary entry:  label | count | up to 11 numbers
//!     a rare keyword:     its rows
//!     a commoner one:     pointers to blocks of rows
//!     the commonest:      pointers to blocks of pointers to blocks of rows
//! ```
//!
//! In the paper the server walks the index with a keyword's keys. Here the trusted stage does, so
//! the host never has a label or a key, and the index can be authenticated: each bucket of the
//! dictionary and each block is sealed whole, under its own number. A label can be in one of two
//! buckets. Opening both thus proves how many rows a keyword has, also if that is none.

mod build;
mod keyword;
mod lists;
mod walk;

use aes::Aes256Enc;
use aes::cipher::KeyInit;
use serde::{Deserialize, Serialize};
use veilql_protocol::Fault;
use veilql_protocol::layout::{self, Format, IndexShape, ObjectKind};

pub use keyword::Keyword;
pub use walk::{List, Walker};

use crate::aead::{Cipher, Secret, TAG};
use crate::s2v::S2v;

/// An entry's numbers: the label, the count of rows, and those that it holds itself.
const LABEL: usize = 4;
const INLINE: usize = 11;
const ENTRY: usize = LABEL + 1 + INLINE;
const BUCKET: usize = IndexShape::BUCKET_NUMBERS as usize;

type Label = [u32; LABEL];

/// The key of one column's index in one split.
#[derive(Clone, Serialize, Deserialize)]
pub struct IndexKey(pub(crate) Secret);

impl IndexKey {
    /// Whether every byte of a stored index is authentic.
    pub fn is_whole(&self, shape: IndexShape, stored: &[u8]) -> bool {
        let (cells, mut rest) = (Cells::new(self, shape), stored);
        (0..shape.cells()).all(|cell| cells.open_next(cell, &mut rest).is_some()) && rest.is_empty()
    }

    fn labels<'a>(&self, keywords: impl ExactSizeIterator<Item = &'a [u8]>) -> Vec<Label> {
        let function = S2v::new(Aes256Enc::new((&self.0.derive("labels", &[]).0).into()));
        let labels = numbers(&function.of_each(keywords));
        labels.as_chunks().0.to_vec()
    }
}

fn buckets_of(label: &Label, buckets: u32) -> [u32; 2] {
    [label[0] % buckets, label[1] % buckets]
}

fn narrow(count: usize) -> Result<u32, Fault> {
    count.try_into().map_err(|_| Fault::internal("a split is too large to index"))
}

fn numbers(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect()
}

/// Seals and opens the buckets and blocks of one index.
struct Cells {
    cipher: Cipher,
    shape: IndexShape,
    context: Vec<u8>,
}

impl Cells {
    fn new(key: &IndexKey, shape: IndexShape) -> Self {
        let sizes = [shape.buckets, shape.blocks, shape.block_numbers].map(u32::to_be_bytes);
        // Cells are the same in every format.
        let header = layout::header(Format::One, ObjectKind::Sealed);
        let context = [&header, sizes.as_flattened()].concat();
        Self { cipher: Cipher::new(&key.0.derive("cells", &[])), shape, context }
    }

    fn seal(&self, cell: u32, numbers: &[u32], output: &mut Vec<u8>) {
        let bytes: Vec<_> = numbers.iter().map(|number| number.to_be_bytes()).collect();
        self.cipher.seal(cell.into(), &self.context, bytes.as_flattened(), output);
    }

    /// Takes the cell off the front of `stored`.
    fn open_next(&self, cell: u32, stored: &mut &[u8]) -> Option<Vec<u32>> {
        let sealed = stored.split_off(..layout::span(&self.shape.place(cell)))?;
        let mut bytes = vec![0; sealed.len() - TAG];
        self.cipher.open(cell.into(), &self.context, sealed, &mut bytes)?;
        Some(numbers(&bytes))
    }
}

#[cfg(test)]
mod tests;
