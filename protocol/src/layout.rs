//! Where things lie inside the store's objects. `docs/format.md` describes the same.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Every format is read, and the newest is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// Whoever has a column's key can forge its rows, and no split has counts.
    One = 1,
    Two = 2,
}

impl Format {
    pub const NEWEST: Self = Self::Two;

    pub fn numbered(number: u16) -> Option<Self> {
        [Self::One, Self::Two].into_iter().find(|format| *format as u16 == number)
    }
}

/// AES-256, HKDF-SHA-256, BLAKE3 and Ed25519, in the modes that the format gives.
pub const ALGORITHM: u8 = 1;

pub const HEADER_BYTES: usize = 10;
/// Format 1 seals an extent in frames, each with a tag.
pub const FRAME_BYTES: u64 = 64 << 10;
pub const TAG_BYTES: u64 = 16;
/// Parquet's leading magic number, which is not stored.
pub const PARQUET_MAGIC_BYTES: u64 = 4;
/// The rows of a *block*, by which a scan skips, decodes and caches. A page has no more.
pub const BLOCK_ROWS: usize = 8192;
/// The most rows in a page of a table whose rows are looked up.
pub const LOOKUP_PAGE_ROWS: u32 = 1024;

#[derive(Clone, Copy)]
pub enum ObjectKind {
    Manifest = 1,
    Sealed = 2,
    Part = 3,
}

/// The first bytes of a manifest, one of its parts or a sealed split.
pub fn header(format: Format, kind: ObjectKind) -> [u8; HEADER_BYTES] {
    let mut header = *b"VEILQL\0\0\0\0";
    header[6..8].copy_from_slice(&(format as u16).to_be_bytes());
    header[8] = ALGORITHM;
    header[9] = kind as u8;
    header
}

/// The format version in a header, if it is one of ours.
pub fn header_version(bytes: &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.strip_prefix(b"VEILQL")?.first_chunk()?))
}

/// A column's name inside Parquet files: real names stay in the manifest.
pub fn stored_column_name(column: u32) -> String {
    format!("c{column}")
}

/// The size class of `length`, by the Padmé rule (Nikitin et al., PETS 2019): at most 12% larger,
/// and it keeps only O(log log length) bits of the true size.
pub fn padded(length: u64) -> u64 {
    let length = length.max(256);
    let exponent = length.ilog2();
    length.next_multiple_of(1 << (exponent - exponent.ilog2() - 1))
}

/// A run of a sealed split that is padded and encrypted by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// Its place in the Parquet file, or in the table of counts, that it is part of.
    pub plain: Range<u64>,
    /// Where it starts in the stored object.
    pub offset: u64,
    pub format: Format,
}

impl Extent {
    pub fn length(&self) -> u64 {
        self.plain.end - self.plain.start
    }

    /// What must be opened to get `range`, counted from the extent's start. A read of the last byte
    /// takes all the padding with it, so that reads do not show where the data ends.
    pub fn covering(&self, range: &Range<u64>) -> Range<u64> {
        let (start, whole) = (range.start - self.plain.start, padded(self.length()));
        let end = if range.end == self.plain.end { whole } else { range.end - self.plain.start };
        match self.format {
            Format::One => {
                start - start % FRAME_BYTES..whole.min(end.next_multiple_of(FRAME_BYTES))
            }
            Format::Two => start..end,
        }
    }

    /// Where a result of [`Self::covering`] lies in the stored object.
    pub fn stored(&self, covering: &Range<u64>) -> Range<u64> {
        let position = |at: u64| match self.format {
            Format::One => self.offset + at + at.div_ceil(FRAME_BYTES) * TAG_BYTES,
            Format::Two => self.offset + at,
        };
        position(covering.start)..position(covering.end)
    }

    pub fn stored_whole(&self) -> Range<u64> {
        self.stored(&self.covering(&self.plain))
    }
}

/// Where the parts of a sealed split lie.
pub struct SplitLayout {
    /// In format 1 the columns share one.
    pub footer: Option<Extent>,
    pub columns: Vec<ColumnLayout>,
    pub end: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnLayout {
    /// Placed as if the split were one Parquet file.
    pub pages: Extent,
    /// Placed in the column's own Parquet file.
    pub footer: Option<Extent>,
    pub counts: Option<Extent>,
    /// The stored bytes of its keyword index.
    pub index: Option<Range<u64>>,
}

/// The sizes of a keyword index: a dictionary of buckets, then an array of blocks. Each of those is
/// a *cell* of 4-byte numbers that is sealed by itself, and cells are numbered in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexShape {
    pub buckets: u32,
    pub blocks: u32,
    /// How many rows or pointers a block holds.
    pub block_numbers: u32,
}

impl IndexShape {
    pub const BUCKET_NUMBERS: u32 = 256;

    pub fn cells(self) -> u32 {
        self.buckets + self.blocks
    }

    /// From the start of the index.
    pub fn place(self, cell: u32) -> Range<u64> {
        self.start_of(cell)..self.start_of(cell + 1)
    }

    pub fn stored_length(self) -> u64 {
        self.start_of(self.cells())
    }

    fn start_of(self, cell: u32) -> u64 {
        let bytes = |cells, numbers| u64::from(cells) * (u64::from(numbers) * 4 + TAG_BYTES);
        bytes(cell.min(self.buckets), Self::BUCKET_NUMBERS)
            + bytes(cell.saturating_sub(self.buckets), self.block_numbers)
    }
}

/// The size of a byte range, as an index.
pub fn span(range: &Range<u64>) -> usize {
    index(range.end.saturating_sub(range.start))
}

/// An offset into something that is in memory. It saturates, so a bounds check still fails.
pub fn index(offset: u64) -> usize {
    usize::try_from(offset).unwrap_or(usize::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_bounded_and_merges_sizes() {
        for length in (256..5_000_000).step_by(997) {
            assert!((length..=length + length * 12 / 100).contains(&padded(length)));
        }
        assert_eq!([0, 255, 1000, 1_000_000].map(padded), [256, 256, 1024, 1_015_808]);
    }
}
