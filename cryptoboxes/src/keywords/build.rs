//! Makes one split's index.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use rand::seq::SliceRandom;
use veilql_protocol::layout::{IndexShape, index};
use veilql_protocol::manifest::{Encoding, Index};
use veilql_protocol::{Fault, words};

use super::lists::Lists;
use super::{BUCKET, Cells, ENTRY, INLINE, IndexKey, LABEL, Label, buckets_of, narrow};

/// Of a bucket's 16 entries. With two buckets to choose from, a full one is then very rare.
const MEAN_ENTRIES: usize = 12;
const LEAST_BUCKETS: usize = 4;
const LEAST_BLOCKS: usize = 16;
const LEAST_BLOCK_NUMBERS: usize = 16;

impl IndexKey {
    /// Appends the index of a split's column to `output`. It takes the key, which seals only once.
    pub fn seal(
        self,
        batches: &[ArrayRef],
        encoding: Encoding,
        output: &mut Vec<u8>,
    ) -> Result<Index, Fault> {
        let rows: usize = batches.iter().map(|batch| batch.len()).sum();
        let mut lists = Lists::of(batches, encoding)?;
        // Two levels must reach every row.
        let block = LEAST_BLOCK_NUMBERS.max((rows / INLINE).isqrt() + 1);
        let blocks = class(lists.lengths().map(|it| blocks_for(it, block)).sum(), LEAST_BLOCKS);
        let labels = self.labels(lists.keywords());
        let (buckets, places) = place(&labels)?;
        let shape = IndexShape { buckets, blocks: narrow(blocks)?, block_numbers: narrow(block)? };

        // What stays zero is sealed like the rest, and so looks as random.
        let (mut dictionary, mut array) =
            (vec![0; buckets as usize * BUCKET], vec![0; blocks * block]);
        let (mut random, mut free) = (rand::rng(), Vec::from_iter(0..shape.blocks));
        free.shuffle(&mut random);
        for ((rows, label), place) in lists.rows_mut().zip(labels).zip(places) {
            let entry = &mut dictionary[place * ENTRY..];
            entry[..LABEL].copy_from_slice(&label);
            entry[LABEL] = narrow(rows.len())?;
            rows.shuffle(&mut random);
            let mut numbers = Cow::Borrowed(&*rows);
            while numbers.len() > INLINE {
                let pointers = free.split_off(free.len() - numbers.len().div_ceil(block));
                for (part, &pointer) in numbers.chunks(block).zip(&pointers) {
                    array[pointer as usize * block..][..part.len()].copy_from_slice(part);
                }
                numbers = pointers.into();
            }
            entry[LABEL + 1..][..numbers.len()].copy_from_slice(&numbers);
        }
        drop(lists);

        let cells = Cells::new(&self, shape);
        output.reserve_exact(index(shape.stored_length()));
        for (cell, numbers) in (0..).zip(dictionary.chunks(BUCKET).chain(array.chunks(block))) {
            cells.seal(cell, numbers, output);
        }
        Ok(Index { shape, word_rules: (encoding == Encoding::Text).then(words::rules) })
    }
}

fn blocks_for(numbers: usize, block: usize) -> usize {
    let blocks = numbers.div_ceil(block);
    if numbers <= INLINE { 0 } else { blocks + blocks_for(blocks, block) }
}

/// The number of buckets, and each label's entry: the next in the emptier of its two.
fn place(labels: &[Label]) -> Result<(u32, Vec<usize>), Fault> {
    let mut buckets = narrow(class(labels.len().div_ceil(MEAN_ENTRIES), LEAST_BUCKETS))?;
    loop {
        let mut used = vec![0; buckets as usize];
        let entry = |label| {
            let [one, other] = buckets_of(label, buckets).map(|bucket| bucket as usize);
            let bucket = if used[other] < used[one] { other } else { one };
            used[bucket] += 1;
            (used[bucket] <= BUCKET / ENTRY).then(|| bucket * (BUCKET / ENTRY) + used[bucket] - 1)
        };
        match labels.iter().map(entry).collect() {
            Some(places) => return Ok((buckets, places)),
            None => buckets = narrow(buckets as usize * 2)?,
        }
    }
}

/// All that the stored index shows of a count.
fn class(count: usize, least: usize) -> usize {
    count.max(least).next_power_of_two()
}
