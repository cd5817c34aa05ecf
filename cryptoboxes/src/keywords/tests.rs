//! Builds indexes, and searches them as the trusted stage does.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, StringArray};
use futures::executor::block_on;
use futures::future::ready;
use veilql_protocol::Fault;
use veilql_protocol::layout::index;
use veilql_protocol::manifest::Encoding;

use super::*;

const INT: Encoding = Encoding::Number { scale: 0, bits: 32 };

struct Stored {
    key: IndexKey,
    shape: IndexShape,
    bytes: Vec<u8>,
}

struct Found {
    /// As the index gave them.
    rows: Vec<u32>,
    reads: Vec<Vec<Range<u64>>>,
}

impl Stored {
    fn of(values: ArrayRef, encoding: Encoding) -> Self {
        let (key, mut bytes, half) = (IndexKey(Secret::generate()), Vec::new(), values.len() / 2);
        let batches = [values.slice(0, half), values.slice(half, values.len() - half)];
        let shape = key.clone().seal(&batches, encoding, &mut bytes).unwrap().shape;
        assert_eq!(bytes.len() as u64, shape.stored_length());
        Self { key, shape, bytes }
    }

    /// The value `n` is in `counts[n]` rows, which are neighbours.
    fn with_counts(counts: &[usize]) -> Self {
        let values = (0..).zip(counts).flat_map(|(value, &count)| vec![value; count]);
        Self::of(Arc::new(Int32Array::from_iter_values(values)), INT)
    }

    fn find(&self, keyword: &Keyword) -> Result<Found, Fault> {
        let reads = RefCell::new(Vec::new());
        let walker = Walker::new(&self.key, self.shape, |ranges: Vec<Range<u64>>| {
            let parts = ranges.iter().map(|it| &self.bytes[index(it.start)..index(it.end)]);
            let bytes = parts.collect::<Vec<_>>().concat();
            reads.borrow_mut().push(ranges);
            ready(Ok(bytes))
        });
        let rows = block_on(async { walker.rows(walker.look_up(&[keyword]).await?).await })?;
        Ok(Found { rows, reads: reads.take() })
    }
}

fn number(value: i32) -> Keyword {
    Keyword::of_equal(&(Arc::new(Int32Array::from(vec![value])) as _), INT).unwrap().remove(0)
}

#[test]
fn lists_come_back_whole_on_each_side_of_each_level() {
    // So few rows have blocks of 16.
    let (counts, reads) = ([0, 1, 11, 12, 16, 17, 176, 177, 257], [1, 1, 1, 2, 2, 2, 2, 3, 3]);
    let (stored, mut first) = (Stored::with_counts(&counts), 0);
    for (value, (count, reads)) in (0..).zip(counts.into_iter().zip(reads)) {
        let mut found = stored.find(&number(value)).unwrap();
        assert_eq!(found.reads.len(), reads, "{count} rows");
        found.rows.sort_unstable();
        assert!(found.rows.iter().map(|&row| row as usize).eq(first..first + count), "{count}");
        first += count;
    }
}

#[test]
fn two_levels_reach_every_row_of_any_split() {
    for rows in [2816, 2817, 3179, 3180, 1 << 18, 1 << 20] {
        let found = Stored::with_counts(&[rows]).find(&number(0)).unwrap();
        assert_eq!(found.rows.iter().collect::<HashSet<_>>().len(), rows);
        assert!(found.reads[1].len() <= INLINE && found.reads[2].len() > INLINE, "{rows}");
    }
}

#[test]
fn every_keyword_of_a_full_dictionary_is_found_and_no_other() {
    let stored = Stored::with_counts(&[1; 12 * 256]);
    for value in 0..4000_u32 {
        let expected = Vec::from_iter((value < 12 * 256).then_some(value));
        assert_eq!(stored.find(&number(value.cast_signed())).unwrap().rows, expected);
    }
}

#[test]
fn rows_and_blocks_lie_in_no_order() {
    let [one, other] =
        [(); 2].map(|()| Stored::with_counts(&[170, 2000]).find(&number(0)).unwrap());
    assert!(!one.rows.is_sorted() && one.rows != other.rows);
    assert_ne!(one.reads[1], other.reads[1]);
    assert!(one.reads[1].windows(2).any(|pair| pair[0].end < pair[1].start));
}

#[test]
fn stored_bytes_show_two_size_classes_and_no_frequencies() {
    let mut skewed = vec![1; 40];
    skewed[0] = 2000 - 39;
    let [even, skewed] = [&[50; 40], &skewed[..]].map(Stored::with_counts);
    assert_eq!(even.shape, IndexShape { buckets: 4, blocks: 256, block_numbers: 16 });
    assert_eq!(even.shape, skewed.shape);
    // Unused entries and blocks would repeat, if they could be told from the rest.
    let pieces = skewed.bytes.as_chunks::<16>().0;
    assert_eq!(pieces.iter().collect::<HashSet<_>>().len(), pieces.len());
}

#[test]
fn no_cell_on_the_way_can_be_altered_moved_or_taken_from_another_index() {
    let counts = [0, 5, 100, 600];
    let (mut stored, other) = (Stored::with_counts(&counts), Stored::with_counts(&counts));
    let honest = stored.bytes.clone();
    assert!(stored.key.is_whole(stored.shape, &honest));
    for keyword in (0..4).map(number) {
        for place in stored.find(&keyword).unwrap().reads.concat() {
            let (start, end) = (index(place.start), index(place.end));
            let neighbour = if start % (4 * 1040) == 0 { end } else { start - (end - start) };
            let mut flipped = honest[start..end].to_vec();
            flipped[20] ^= 1;
            for forged in [&flipped, &honest[neighbour..][..end - start], &other.bytes[start..end]]
            {
                stored.bytes[start..end].copy_from_slice(forged);
                let fault = stored.find(&keyword).err().unwrap();
                assert_eq!(fault, Fault::integrity("its index fails authentication"));
                assert!(!stored.key.is_whole(stored.shape, &stored.bytes));
            }
            stored.bytes.clone_from(&honest);
        }
    }
}

#[test]
fn a_short_text_is_found_whole_and_a_long_one_by_its_words() {
    let texts = [Some("Ann Lee"), Some("ann lee"), None, Some(""), Some("a b a b c"), Some("ann")];
    let stored = Stored::of(Arc::new(StringArray::from(texts.to_vec())), Encoding::Text);
    let rows = |keywords: Vec<Keyword>| {
        let mut each: Vec<_> = keywords.iter().map(|it| stored.find(it).unwrap().rows).collect();
        each.iter_mut().for_each(|rows| rows.sort_unstable());
        each
    };
    let equal = |text: &str| {
        rows(
            Keyword::of_equal(&(Arc::new(StringArray::from(vec![text])) as _), Encoding::Text)
                .unwrap(),
        )
    };
    assert_eq!(rows(Keyword::of_words("ANN")), [[0, 1, 5]]);
    assert_eq!([equal("Ann Lee"), equal(""), equal("ann")], [[[0]], [[3]], [[5]]]);
    assert_eq!(equal("a b a b c"), [[4]; 5]);
}
