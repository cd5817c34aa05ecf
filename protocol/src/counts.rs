//! How often each value of one column occurs in one split. The table is stored sealed, and tells the
//! trusted stage how many rows the host must return.
//!
//! An entry is a key and the number of rows with that key or a lesser one, so a range takes two
//! look-ups. Above the entries are levels that repeat every 64th, up to one that is read whole.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::buffer::NullBuffer;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::Fault;
use crate::canonical::{Canonical, Encoding, lowered};
use crate::layout::index;
use crate::values::{Side, Values};

/// Where order counts, a longer key is cut to this length. It still compares with any shorter
/// constant as its value does.
pub const LONGEST_KEY: usize = 64;
const CELL_ENTRIES: u64 = 64;
const MOST_TOP_ENTRIES: u64 = 512;
/// The key's length, and the count.
const ENTRY_END_BYTES: usize = 5;

/// How a column's values become the keys that are counted and tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keying {
    pub encoding: Encoding,
    pub lower: bool,
    /// If not, the table holds pseudorandom labels, and the place of an entry says nothing.
    pub ordered: bool,
}

/// The keys of an array's values.
pub struct RowKeys {
    canonical: Canonical,
    nulls: Option<NullBuffer>,
    longest: usize,
}

impl Keying {
    pub fn keys(self, values: &ArrayRef) -> Result<RowKeys, Fault> {
        let values = if self.lower { &lowered(values)? } else { values };
        Ok(RowKeys {
            canonical: Canonical::new(values, self.encoding)?,
            nulls: values.logical_nulls(),
            longest: if self.ordered { LONGEST_KEY } else { usize::MAX },
        })
    }

    /// For constants, and for values that are in lower case already.
    pub fn exact(self) -> Self {
        Self { lower: false, ..self }
    }
}

impl RowKeys {
    #[inline]
    pub fn get(&self, row: usize) -> Option<&[u8]> {
        let key = self.canonical.value(row);
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| &key[..key.len().min(self.longest)])
    }
}

/// What the manifest says of a table of counts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counts {
    pub keying: Keying,
    pub entries: u32,
    /// Of the longest key.
    pub key_bytes: u8,
    /// How many runs of equal values the column has. With few, a value's rows share their pages.
    pub runs: u32,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    key: &'a [u8],
    rows_so_far: u32,
}

impl Counts {
    /// `tally` has each key with its rows. With `fixed`, there are so many entries whatever the
    /// values: one for each row, and then copies of the last.
    pub fn build(
        keying: Keying,
        mut tally: Vec<(&[u8], u32)>,
        runs: u32,
        fixed: Option<(u32, usize)>,
    ) -> Result<(Self, Vec<u8>), Fault> {
        tally.sort_unstable();
        let (mut entries, mut rows_so_far) = (Vec::<Entry>::new(), 0);
        for equal in tally.chunk_by(|a, b| a.0 == b.0) {
            let (key, before) = (equal[0].0, rows_so_far);
            rows_so_far += equal.iter().map(|(_, rows)| rows).sum::<u32>();
            let first = if fixed.is_some() { before + 1 } else { rows_so_far };
            entries.extend((first..=rows_so_far).map(|rows_so_far| Entry { key, rows_so_far }));
        }
        let longest = entries.iter().map(|entry| entry.key.len()).max().unwrap_or(0);
        let (count, key_bytes) =
            fixed.map_or((entries.len().max(1), longest), |(rows, bytes)| (rows as usize, bytes));
        entries.resize(count, *entries.last().unwrap_or(&Entry { key: &[], rows_so_far: 0 }));
        let counts = Self {
            keying,
            entries: count.try_into().map_err(Fault::internal)?,
            key_bytes: key_bytes.try_into().map_err(Fault::internal)?,
            runs,
        };

        let mut bytes = Vec::new();
        for _ in counts.levels() {
            for Entry { key, rows_so_far } in &entries {
                bytes.extend_from_slice(key);
                bytes.resize(bytes.len() + key_bytes - key.len(), 0);
                bytes.push(key.len().try_into().map_err(Fault::internal)?);
                bytes.extend(rows_so_far.to_be_bytes());
            }
            let cells = entries.chunks(index(CELL_ENTRIES));
            entries = cells.map(|cell| cell[cell.len() - 1]).collect();
        }
        Ok((counts, bytes))
    }

    /// In bytes.
    pub fn length(self) -> u64 {
        self.levels().last().map_or(0, |top| top.end) * self.entry_bytes()
    }

    /// About how many bytes it takes to count a set of so many cuts, if `least` can be read at once.
    pub fn cost(self, cuts: usize, least: u64) -> u64 {
        let cell = least.max(CELL_ENTRIES * self.entry_bytes());
        self.length().min(cell * (1 + cuts as u64 * (self.levels().count() as u64 - 1)))
    }

    /// How many rows have one of `values`, NULL aside. `read` gives ranges of the table.
    pub async fn count<B: AsRef<[u8]>, F: Future<Output = Result<Vec<B>, Fault>>>(
        self,
        values: &Values,
        valid_rows: u32,
        read: impl Fn(Vec<Range<u64>>) -> F,
    ) -> Result<u32, Fault> {
        // For each cut, the rows known to be below it, and the cell of the next level that it is in.
        let mut searches = vec![(0, Some(0)); values.cuts().len()];
        let levels = Vec::from_iter(self.levels());
        for (depth, level) in levels.into_iter().rev().enumerate() {
            let cell_entries = if depth == 0 { MOST_TOP_ENTRIES } else { CELL_ENTRIES };
            let cells = Vec::from_iter(BTreeSet::from_iter(searches.iter().filter_map(|it| it.1)));
            if cells.is_empty() {
                break;
            }
            let place = |cell: &u64| {
                let start = level.start + cell * cell_entries;
                self.bytes_of(start..level.end.min(start + cell_entries))
            };
            let stored = read(cells.iter().map(place).collect()).await?;
            let entries = Vec::from_iter(stored.iter().map(|cell| self.parse(cell.as_ref())));
            for ((value, side), (rows, next)) in values.cuts().iter().zip(&mut searches) {
                let Some(cell) = *next else { continue };
                let entries = &entries[cells.partition_point(|it| *it < cell)];
                let below = entries.partition_point(|it| !side.is_passed_by(it.key.cmp(value)));
                *rows = entries[..below].last().map_or(*rows, |entry| entry.rows_so_far);
                *next = (below < entries.len()).then(|| cell * cell_entries + below as u64);
            }
        }
        let ends = searches.into_iter().map(|(rows, _)| rows).chain([valid_rows]);
        let (mut start, mut count) = (0, 0);
        for (cuts, end) in ends.enumerate() {
            count += if values.has_after(cuts) { end - start } else { 0 };
            start = end;
        }
        Ok(count)
    }

    /// The least or greatest keys, each with its rows: enough to make up `rows`, if there are so many.
    pub async fn extremes<B: AsRef<[u8]>, F: Future<Output = Result<Vec<B>, Fault>>>(
        self,
        rows: u32,
        greatest: bool,
        valid_rows: u32,
        read: impl Fn(Vec<Range<u64>>) -> F,
    ) -> Result<Vec<(ByteBuf, u32)>, Fault> {
        let (all, rows) = (u64::from(self.entries.min(valid_rows)), u64::from(rows));
        let wanted = if greatest { all.saturating_sub(rows)..all } else { 0..rows.min(all) };
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let stored = read(vec![self.bytes_of(wanted.start.saturating_sub(1)..wanted.end)]).await?;
        let (mut found, mut before) = (Vec::new(), 0);
        for entry in stored.iter().flat_map(|bytes| self.parse(bytes.as_ref())) {
            found.push((ByteBuf::from(entry.key), entry.rows_so_far - before));
            before = entry.rows_so_far;
        }
        Ok(found.split_off(usize::from(wanted.start > 0)))
    }

    /// The entries of each level, from the lowest.
    fn levels(self) -> impl Iterator<Item = Range<u64>> {
        std::iter::successors(Some(0..u64::from(self.entries)), |level| {
            let entries = level.end - level.start;
            (entries > MOST_TOP_ENTRIES)
                .then(|| level.end..level.end + entries.div_ceil(CELL_ENTRIES))
        })
    }

    fn entry_bytes(self) -> u64 {
        u64::from(self.key_bytes) + ENTRY_END_BYTES as u64
    }

    fn bytes_of(self, entries: Range<u64>) -> Range<u64> {
        entries.start * self.entry_bytes()..entries.end * self.entry_bytes()
    }

    fn parse(self, bytes: &[u8]) -> Vec<Entry<'_>> {
        let entries = bytes.chunks(usize::from(self.key_bytes) + ENTRY_END_BYTES);
        let entries = entries.filter_map(<[u8]>::split_last_chunk::<ENTRY_END_BYTES>);
        let parsed = entries.map(|(key, [length, rows @ ..])| Entry {
            key: &key[..usize::from(*length)],
            rows_so_far: u32::from_be_bytes(*rows),
        });
        parsed.collect()
    }
}

/// The values that come no later than the `rows`th, of those that [`Counts::extremes`] found in some
/// splits. `None` if there are fewer rows.
pub fn first_values(mut found: Vec<(ByteBuf, u32)>, rows: u32, greatest: bool) -> Option<Values> {
    found.sort_unstable_by(|a, b| if greatest { b.cmp(a) } else { a.cmp(b) });
    let mut missing = rows;
    let (last, _) = found.into_iter().find(|(_, count)| {
        missing = missing.saturating_sub(*count);
        missing == 0
    })?;
    Some(match greatest {
        true => Values::up_to(last, Side::Below).others(),
        false => Values::up_to(last, Side::Above),
    })
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    const KEYING: Keying = Keying { encoding: Encoding::Text, lower: false, ordered: true };

    #[test]
    fn counts_and_extremes_are_those_of_the_rows() {
        let key = |number: u32| ByteBuf::from((number * 7919 % 50_021).to_string());
        // From no rows to three levels.
        for (rows, distinct) in
            [(0, 1), (1, 1), (900, 7), (512, 512), (2000, 513), (40_000, 33_000)]
        {
            for fixed in [None, Some((rows + 70, 5))] {
                let mut keys = Vec::from_iter((0..rows).map(|row| key(row % distinct)));
                let tally = keys.iter().map(|key| (&key[..], 1)).collect();
                let (counts, table) = Counts::build(KEYING, tally, rows, fixed).unwrap();
                assert_eq!(table.len() as u64, counts.length());
                let read = |ranges: Vec<Range<u64>>| {
                    let parts = ranges.iter().map(|it| &table[index(it.start)..index(it.end)]);
                    std::future::ready(Ok(Vec::from_iter(parts)))
                };
                let passing = |keys: &[ByteBuf], values: &Values| {
                    keys.iter().filter(|key| values.contains(Some(key))).count()
                };

                let mut sets = vec![Values::none(), Values::among((0..200).map(key).collect())];
                for bound in (0..9).map(|it| key(it * 97)).chain(["", ":"].map(ByteBuf::from)) {
                    sets.extend(
                        [Side::Below, Side::Above].map(|it| Values::up_to(bound.clone(), it)),
                    );
                }
                for values in sets.iter().flat_map(|set| [set.clone(), set.clone().others()]) {
                    let counted = block_on(counts.count(&values, rows, read)).unwrap();
                    assert_eq!(counted as usize, passing(&keys, &values));
                }

                keys.sort();
                for greatest in [false, true] {
                    for wanted in [1, 10, 600] {
                        let found =
                            block_on(counts.extremes(wanted, greatest, rows, read)).unwrap();
                        let values = first_values(found, wanted, greatest);
                        let last = keys.get(wanted as usize - 1);
                        let due = last.and_then(|last| keys.iter().rposition(|it| it == last));
                        assert_eq!(values.map(|it| passing(&keys, &it) - 1), due);
                    }
                    keys.reverse();
                }
            }
        }
    }
}
